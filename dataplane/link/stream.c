#include "dataplane/link/stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "dataplane/link/memory.h"

#define KB 1024UL
#define LENGTH_SIZE 2
#define INPUT_SIZE (192 * KB)

// The kernel's own buffer grows to cover the round trip. Ours is the queue in front of it, which
// the TCP connections inside the tunnel need in order to keep a long link full.
#define DATA_LIMIT (1024 * KB)
#define CONTROL_RESERVE (256 * KB)
#define OUTPUT_SIZE (2 * (DATA_LIMIT + CONTROL_RESERVE))

// What streams hold beyond their own allowance comes from one budget, however many have stalled.
#define ALLOWANCE (64 * KB)
#define SHARED_BUDGET (KB * KB * 128)

// The buffers are mapped, so only what traffic touches is resident. A quiet stream gives it back.
#define RESIDENT_WHEN_QUIET (4 * KB)
#define QUIET_MS 2000

struct buffer {
    uint8_t *bytes;
    size_t start, end;
    size_t touched;
    uint64_t busy_ms; // when it last held more than a quiet stream does
};

struct stream {
    int fd;
    int error; // from writing
    bool exported;
    size_t borrowed;
    struct buffer input, output;
};

static _Atomic size_t all_borrowed;

static size_t buffer_size(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

// Moves what is left to the front, once that costs no more than was consumed.
static void buffer_tidy(struct buffer *buffer)
{
    size_t size = buffer_size(buffer);

    if (buffer->end > RESIDENT_WHEN_QUIET) {
        buffer->touched = RTE_MAX(buffer->touched, buffer->end);
        buffer->busy_ms = clock_ms();
    } else if (buffer->touched && clock_ms() - buffer->busy_ms > QUIET_MS) {
        madvise(buffer->bytes + RESIDENT_WHEN_QUIET, buffer->touched - RESIDENT_WHEN_QUIET,
                MADV_DONTNEED);
        buffer->touched = 0;
    }
    if (size <= buffer->start) {
        memcpy(buffer->bytes, buffer->bytes + buffer->start, size);
        buffer->start = 0;
        buffer->end = size;
    }
}

int stream_open(struct stream **stream, int fd)
{
    struct stream *opened = calloc(1, sizeof(*opened));
    uint8_t *bytes = opened ? mmap(NULL, INPUT_SIZE + OUTPUT_SIZE, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                            : MAP_FAILED;
    int on = 1;

    if (bytes == MAP_FAILED) {
        free(opened);
        close(fd);
        return -ENOMEM;
    }
    madvise(bytes, INPUT_SIZE + OUTPUT_SIZE, MADV_NOHUGEPAGE);
    // Writes are batched here already, so Nagle's algorithm could only add delay.
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    opened->fd = fd;
    opened->input.bytes = bytes;
    opened->output.bytes = bytes + INPUT_SIZE;
    *stream = opened;
    return 0;
}

static void settle_budget(struct stream *stream)
{
    size_t backlog = stream_backlog(stream);
    size_t borrowed = backlog > ALLOWANCE ? backlog - ALLOWANCE : 0;

    if (borrowed != stream->borrowed)
        atomic_fetch_add_explicit(&all_borrowed, borrowed - stream->borrowed, memory_order_relaxed);
    stream->borrowed = borrowed;
}

void stream_close(struct stream *stream)
{
    if (!stream)
        return;
    stream_flush(stream);
    // Closing with unread input resets the connection, which would lose those last packets.
    if (!stream->exported)
        recv(stream->fd, stream->input.bytes, INPUT_SIZE, MSG_DONTWAIT | MSG_TRUNC);
    close(stream->fd);
    atomic_fetch_sub_explicit(&all_borrowed, stream->borrowed, memory_order_relaxed);
    munmap(stream->input.bytes, INPUT_SIZE + OUTPUT_SIZE);
    free(stream);
}

// The size of the input, then the input, then the output.
int stream_export(struct stream *stream, uint8_t *to, size_t room)
{
    struct buffer *input = &stream->input, *output = &stream->output;
    int error = stream_flush(stream);
    size_t unread = buffer_size(input), size = sizeof(uint32_t) + unread + buffer_size(output);

    if (error && error != -EAGAIN)
        return error;
    if (size > room)
        return -ENOBUFS;
    store_be32(to, (uint32_t)unread);
    memcpy(to + sizeof(uint32_t), input->bytes + input->start, unread);
    memcpy(to + sizeof(uint32_t) + unread, output->bytes + output->start, buffer_size(output));
    output->start = output->end;
    stream->exported = true;
    return (int)size;
}

int stream_resume(struct stream *stream, const uint8_t *exported, size_t size)
{
    if (size < sizeof(uint32_t) || size > INPUT_SIZE ||
        load_be32(exported) > size - sizeof(uint32_t))
        return -EPROTO;
    stream->input.end = load_be32(exported);
    stream->output.end = size - sizeof(uint32_t) - stream->input.end;
    memcpy(stream->input.bytes, exported + sizeof(uint32_t), stream->input.end);
    memcpy(stream->output.bytes, exported + sizeof(uint32_t) + stream->input.end,
           stream->output.end);
    stream_flush(stream); // the rest goes with the next packet
    return 0;
}

int stream_fd(const struct stream *stream)
{
    return stream->fd;
}

// Returns the size of the packet at the front, 0 if it is not all there, or -EPROTO.
static int whole_packet(const struct buffer *input)
{
    if (buffer_size(input) < LENGTH_SIZE)
        return 0;

    unsigned size = load_be16(input->bytes + input->start);

    if (size == 0 || size > PACKET_MAX)
        return -EPROTO;
    return buffer_size(input) - LENGTH_SIZE >= size ? (int)size : 0;
}

static int read_more(struct stream *stream)
{
    struct buffer *input = &stream->input;

    // Less than a packet is left, and no more than that lies before it, so there is room.
    buffer_tidy(input);

    ssize_t size =
        recv(stream->fd, input->bytes + input->end, INPUT_SIZE - input->end, MSG_DONTWAIT);

    if (size == 0)
        return stream->error ? stream->error : -ESHUTDOWN;
    if (size < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : -errno;
    input->end += (size_t)size;
    return 0;
}

int stream_receive(struct stream *stream, struct rte_mbuf **packets, unsigned max,
                   struct worker_counters *counters)
{
    struct buffer *input = &stream->input;
    int size = whole_packet(input);
    unsigned count = 0;

    if (size == 0) {
        int error = read_more(stream);

        if (error < 0)
            return error;
        size = whole_packet(input);
    }
    for (; size > 0 && count < max; size = whole_packet(input)) {
        packets[count] = packet_from_bytes(input->bytes + input->start + LENGTH_SIZE, size);
        input->start += LENGTH_SIZE + size;
        if (packets[count]) {
            traffic_add(&counters->received[WAY_STREAM], 1, size);
            count++;
        } else {
            counter_add(&counters->drops[DROP_NO_BUFFER], 1);
        }
    }
    if (size >= 0)
        return (int)count;
    // The caller comes back for the error only if the descriptor is readable.
    shutdown(stream->fd, SHUT_RD);
    return count > 0 ? (int)count : size;
}

static bool append(struct stream *stream, const void *packet, size_t size, size_t limit,
                   struct worker_counters *counters)
{
    struct buffer *output = &stream->output;

    // One packet always fits in an empty buffer. buffer_tidy() keeps `start` below the backlog, so
    // twice the limit is room enough.
    if (stream->error ||
        (buffer_size(output) && buffer_size(output) + LENGTH_SIZE + size > limit)) {
        counter_add(&counters->drops[DROP_STREAM_FULL], 1);
        return false;
    }
    store_be16(output->bytes + output->end, (uint16_t)size);
    memcpy(output->bytes + output->end + LENGTH_SIZE, packet, size);
    output->end += LENGTH_SIZE + size;
    traffic_add(&counters->sent[WAY_STREAM], 1, size);
    return true;
}

void stream_send(struct stream *stream, struct rte_mbuf *const *packets, unsigned count,
                 struct worker_counters *counters)
{
    bool may_borrow = atomic_load_explicit(&all_borrowed, memory_order_relaxed) < SHARED_BUDGET;

    // A healthy stream must not lose packets because others have spent the budget.
    if (!may_borrow)
        stream_flush(stream);
    for (unsigned i = 0; i < count; i++)
        append(stream, packet_data(packets[i]), packets[i]->data_len,
               may_borrow ? DATA_LIMIT : 2 * ALLOWANCE, counters);
    settle_budget(stream);
    packet_free_bulk(packets, count);
}

int stream_send_control(struct stream *stream, const void *packet, size_t size,
                        struct worker_counters *counters)
{
    if (size == 0 || size > UINT16_MAX)
        return -EMSGSIZE;
    return append(stream, packet, size, DATA_LIMIT + CONTROL_RESERVE, counters) ? 0 : -ENOBUFS;
}

int stream_flush(struct stream *stream)
{
    struct buffer *output = &stream->output;

    if (buffer_size(output) == 0)
        return stream->error;

    ssize_t size = send(stream->fd, output->bytes + output->start, buffer_size(output),
                        MSG_DONTWAIT | MSG_NOSIGNAL);

    if (size >= 0) {
        output->start += (size_t)size;
    } else if (errno != EAGAIN && errno != EINTR && errno != ENOBUFS && errno != ENOMEM) {
        stream->error = -errno;
        output->start = output->end;
    }
    buffer_tidy(output);
    settle_budget(stream);
    return buffer_size(output) > 0 ? -EAGAIN : stream->error;
}

size_t stream_backlog(const struct stream *stream)
{
    return buffer_size(&stream->output);
}

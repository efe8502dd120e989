#include "dataplane/link/stream.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "dataplane/link/memory.h"

#define KB 1024UL
#define LENGTH_SIZE 2
#define INPUT_SIZE (192 * KB)

// The TCP connections inside the tunnel need about a round trip of queue to keep a link full, and
// any more is only delay. So that much may wait here, and half as much unsent in the kernel.
#define DATA_LIMIT (1024 * KB)
#define LEAST_GOAL (32 * KB)
#define LEAST_ROUND_TRIP_US 10000
#define REVIEW_MS 50
#define REVIEW_BYTES (8 * KB) // so that a quiet stream is spared the system call
#define ROOM_MAX (256 * KB)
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
    bool paced;
    bool full; // the kernel did not take all of the last write
    size_t borrowed;
    size_t goal; // of the bytes that wait
    size_t unsent_limit;
    size_t written; // since the goal was reviewed
    uint64_t reviewed_ms;
    unsigned packet_limit; // or 0
    unsigned packets;      // that wait, whole or in part
    size_t front_end;      // how far into the output the first of them reaches, or 0 if not known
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
    opened->goal = DATA_LIMIT;
    opened->unsent_limit = SIZE_MAX;
    opened->input.bytes = bytes;
    opened->output.bytes = bytes + INPUT_SIZE;
    *stream = opened;
    return 0;
}

void stream_limit_packets(struct stream *stream, unsigned packets)
{
    stream->packet_limit = packets;
}

void stream_set_paced(struct stream *stream)
{
    stream->paced = true;
}

// 0 is the host's default.
static void limit_unsent(struct stream *stream, size_t limit)
{
    if (limit != stream->unsent_limit)
        setsockopt(stream->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){(int)limit}, sizeof(int));
    stream->unsent_limit = limit;
}

// Gives the kernel as much as it can hold, before the stream is let go.
static int flush_last(struct stream *stream)
{
    stream->reviewed_ms = clock_ms();
    limit_unsent(stream, 0);
    return stream_flush(stream);
}

// The goal rises at once and falls slowly, since one loss can spoil a sample of the rate.
static void review_goal(struct stream *stream)
{
    uint64_t now_ms = clock_ms(), goal;
    struct tcp_info info = {0};

    if (now_ms < stream->reviewed_ms + REVIEW_MS ||
        getsockopt(stream->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) < 0 ||
        !info.tcpi_delivery_rate)
        return;
    stream->reviewed_ms = now_ms;
    stream->written = 0;
    goal = info.tcpi_delivery_rate / 1000 *
           RTE_MAX(info.tcpi_min_rtt, (uint32_t)LEAST_ROUND_TRIP_US) / 1000;
    if (info.tcpi_snd_cwnd < info.tcpi_snd_ssthresh && !info.tcpi_total_retrans)
        goal *= 4; // in slow start, the rate is far below what it is about to be
    goal = RTE_MAX(goal, info.tcpi_delivery_rate_app_limited ? stream->goal : stream->goal / 4 * 3);
    stream->goal = RTE_MIN(RTE_MAX(goal, LEAST_GOAL), DATA_LIMIT);
    limit_unsent(stream, stream->goal < DATA_LIMIT ? stream->goal / 2 : 0);
}

// Takes bytes that have been written off the front of the output.
static void consume(struct stream *stream, size_t size)
{
    struct buffer *output = &stream->output;

    if (size == buffer_size(output)) {
        stream->packets = stream->front_end = 0;
    } else {
        for (;; stream->packets--) {
            size_t end = stream->front_end;

            if (end == 0)
                end = LENGTH_SIZE + load_be16(output->bytes + output->start);
            stream->front_end = end > size ? end - size : 0;
            if (end > size)
                break;
            output->start += end;
            size -= end;
        }
    }
    output->start += size;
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
    flush_last(stream);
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
    int error = flush_last(stream);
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
    stream->front_end = stream->output.end; // it may start in the middle of a packet
    stream->packets = stream->output.end > 0;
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

// One packet always fits in an empty buffer. buffer_tidy() keeps `start` below the backlog, so
// twice the limit is room enough.
static bool fits(const struct stream *stream, size_t size, size_t limit)
{
    size_t backlog = stream_backlog(stream);

    return !stream->error && (!backlog || backlog + LENGTH_SIZE + size <= limit);
}

static bool data_fits(const struct stream *stream, size_t size, size_t limit)
{
    return fits(stream, size, limit) &&
           (!stream->packet_limit || stream->packets < stream->packet_limit);
}

static void append(struct stream *stream, const void *packet, size_t size,
                   struct worker_counters *counters)
{
    struct buffer *output = &stream->output;

    stream->packets++;
    store_be16(output->bytes + output->end, (uint16_t)size);
    memcpy(output->bytes + output->end + LENGTH_SIZE, packet, size);
    output->end += LENGTH_SIZE + size;
    traffic_add(&counters->sent[WAY_STREAM], 1, size);
}

void stream_send(struct stream *stream, struct rte_mbuf *const *packets, unsigned count,
                 struct worker_counters *counters)
{
    bool may_borrow = atomic_load_explicit(&all_borrowed, memory_order_relaxed) < SHARED_BUDGET;
    size_t limit = stream->paced ? DATA_LIMIT : RTE_MAX(stream->goal, ALLOWANCE);

    if (!may_borrow)
        limit = RTE_MIN(limit, 2 * ALLOWANCE);
    for (unsigned i = 0; i < count; i++) {
        size_t size = packets[i]->data_len;

        // Only what the kernel refuses counts against the limit.
        if (!stream->full && !data_fits(stream, size, limit))
            stream_flush(stream);
        if (data_fits(stream, size, limit))
            append(stream, packet_data(packets[i]), size, counters);
        else
            counter_add(&counters->drops[DROP_STREAM_FULL], 1);
    }
    settle_budget(stream);
    packet_free_bulk(packets, count);
}

int stream_send_control(struct stream *stream, const void *packet, size_t size,
                        struct worker_counters *counters)
{
    if (size == 0 || size > UINT16_MAX)
        return -EMSGSIZE;
    if (!fits(stream, size, DATA_LIMIT + CONTROL_RESERVE)) {
        counter_add(&counters->drops[DROP_STREAM_FULL], 1);
        return -ENOBUFS;
    }
    append(stream, packet, size, counters);
    return 0;
}

int stream_flush(struct stream *stream)
{
    struct buffer *output = &stream->output;

    if (buffer_size(output) == 0)
        return stream->error;

    ssize_t size = send(stream->fd, output->bytes + output->start, buffer_size(output),
                        MSG_DONTWAIT | MSG_NOSIGNAL);

    if (size >= 0) {
        consume(stream, (size_t)size);
        stream->written += (size_t)size;
    } else if (errno != EAGAIN && errno != EINTR && errno != ENOBUFS && errno != ENOMEM) {
        stream->error = -errno;
        consume(stream, buffer_size(output));
    }
    stream->full = buffer_size(output) > 0;
    if (stream->written >= REVIEW_BYTES && !stream->packet_limit)
        review_goal(stream);
    buffer_tidy(output);
    settle_budget(stream);
    return stream->full ? -EAGAIN : stream->error;
}

size_t stream_backlog(const struct stream *stream)
{
    return buffer_size(&stream->output);
}

size_t stream_room(const struct stream *stream)
{
    size_t most = RTE_MIN(stream->goal, ROOM_MAX), backlog = stream_backlog(stream);

    return backlog < most ? most - backlog : 0;
}

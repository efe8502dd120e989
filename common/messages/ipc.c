#include "common/messages/ipc.h"

#include <assert.h>
#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "common/process/descriptors.h"

#define MAX_TABLES 24
#define RECEIVE_BATCH 64
#define QUEUE_CONGESTED (1U << 20)
#define QUEUE_LIMIT (64U << 20)

static_assert(IPC_MAX_FDS <= DESCRIPTORS_MAX, "a message's descriptors go in one call");

struct header {
    uint32_t version;
    uint32_t type;
};

struct queued {
    STAILQ_ENTRY(queued) next;
    struct ipc_message message; // its body and descriptors are in `storage`
    int storage[];
};

struct ipc {
    int fd;
    struct event *readable, *writable;
    void (*closed)(void *context, int error);
    void *context;
    struct {
        const struct ipc_route *routes;
        void *context;
    } tables[MAX_TABLES];
    unsigned table_count;
    STAILQ_HEAD(, queued) queue;
    size_t queued_bytes, queue_limit;
    int error; // a failure to send, reported from the event loop
    bool dispatching, close_wanted, deaf;
    alignas(max_align_t) uint8_t buffer[IPC_MAX_SIZE + 1];
};

static void close_all(const int *fds, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

static int transmit(int fd, const struct ipc_message *message, int flags)
{
    struct header header = {IPC_VERSION, message->type};
    struct iovec parts[] = {{&header, sizeof(header)},
                            {(void *)message->body, message->size},
                            {(void *)message->tail, message->tail_size}};
    int error = descriptors_send(fd, parts, 3, message->fds, message->fd_count, flags);

    return error == -ECONNRESET ? -EPIPE : error;
}

int ipc_send_and_wait(int fd, const struct ipc_message *message)
{
    return transmit(fd, message, 0);
}

static void dequeue(struct ipc *ipc)
{
    struct queued *first = STAILQ_FIRST(&ipc->queue);

    STAILQ_REMOVE_HEAD(&ipc->queue, next);
    ipc->queued_bytes -= sizeof(*first) + first->message.size;
    close_all(first->message.fds, first->message.fd_count);
    explicit_bzero((void *)first->message.body, first->message.size);
    free(first);
}

static int enqueue(struct ipc *ipc, const struct ipc_message *message)
{
    size_t size = message->size + message->tail_size;
    struct queued *entry;

    if (ipc->queued_bytes > ipc->queue_limit)
        return -ENOBUFS;
    entry = malloc(sizeof(*entry) + message->fd_count * sizeof(int) + size);
    if (!entry)
        return -ENOMEM;
    for (unsigned i = 0; i < message->fd_count; i++) {
        entry->storage[i] = fcntl(message->fds[i], F_DUPFD_CLOEXEC, 0);
        if (entry->storage[i] < 0) {
            close_all(entry->storage, i);
            free(entry);
            return -EMFILE;
        }
    }

    uint8_t *body = (uint8_t *)(entry->storage + message->fd_count);

    if (message->size)
        memcpy(body, message->body, message->size);
    if (message->tail_size)
        memcpy(body + message->size, message->tail, message->tail_size);
    entry->message = (struct ipc_message){.type = message->type,
                                          .body = body,
                                          .size = size,
                                          .fds = entry->storage,
                                          .fd_count = message->fd_count};
    STAILQ_INSERT_TAIL(&ipc->queue, entry, next);
    ipc->queued_bytes += sizeof(*entry) + size;
    event_add(ipc->writable, NULL);
    return 0;
}

static int flush(struct ipc *ipc)
{
    while (!STAILQ_EMPTY(&ipc->queue)) {
        int error = transmit(ipc->fd, &STAILQ_FIRST(&ipc->queue)->message, MSG_DONTWAIT);

        if (error)
            return error;
        dequeue(ipc);
    }
    return 0;
}

static void fail_later(struct ipc *ipc, int error)
{
    ipc->error = error;
    event_active(ipc->readable, EV_READ, 0);
}

static void on_writable(evutil_socket_t fd, short events, void *argument)
{
    struct ipc *ipc = argument;
    int error = flush(ipc);

    if (error == -EAGAIN)
        event_add(ipc->writable, NULL);
    else if (error && !ipc->error)
        fail_later(ipc, error);
}

static int dispatch(struct ipc *ipc, struct ipc_message *message, size_t size)
{
    for (unsigned i = 0; i < ipc->table_count; i++) {
        for (const struct ipc_route *route = ipc->tables[i].routes; route->handle; route++) {
            if (route->type != message->type && route->type != IPC_ANY_TYPE)
                continue;
            if (size < route->size)
                return -EBADMSG;
            ipc->buffer[size] = '\0';
            message->body = ipc->buffer;
            message->size = route->size;
            message->tail = ipc->buffer + route->size;
            message->tail_size = size - route->size;
            route->handle(ipc->tables[i].context, message);
            return 0;
        }
    }
    return -ENOMSG;
}

// Returns 0 after a message, -EAGAIN if there is none, and -EPIPE at end of file.
static int receive(struct ipc *ipc)
{
    struct header header;
    struct iovec parts[] = {{&header, sizeof(header)}, {ipc->buffer, IPC_MAX_SIZE}};
    int fds[IPC_MAX_FDS];
    struct ipc_message message = {.fds = fds, .fd_count = IPC_MAX_FDS};
    ssize_t size = descriptors_receive(ipc->fd, parts, 2, fds, &message.fd_count);
    int error;

    // A reset says that the other side left messages unread. It comes once, ahead of its last
    // words.
    if (size < 0)
        return size == -ECONNRESET ? 0 : (int)size;
    if (size == 0) {
        error = -EPIPE;
    } else if ((size_t)size < sizeof(header) || (size_t)size > sizeof(header) + IPC_MAX_SIZE) {
        error = -EBADMSG;
    } else if (header.version != IPC_VERSION) {
        error = -EPROTONOSUPPORT;
    } else {
        message.type = header.type;
        error = dispatch(ipc, &message, (size_t)size - sizeof(header));
        explicit_bzero(ipc->buffer, (size_t)size - sizeof(header));
    }
    close_all(fds, message.fd_count);
    return error;
}

static void on_readable(evutil_socket_t fd, short events, void *argument)
{
    struct ipc *ipc = argument;
    // After EPIPE the other side is gone, but its last words are still to be read.
    int error = ipc->error == -EPIPE ? 0 : ipc->error;

    ipc->dispatching = true;
    for (int i = 0; i < RECEIVE_BATCH && !error && !ipc->deaf; i++)
        error = receive(ipc);
    if (error && error != -EAGAIN && !ipc->deaf) {
        ipc->error = error;
        event_del(ipc->readable);
        event_del(ipc->writable);
        ipc->closed(ipc->context, error == -EPIPE ? 0 : error);
    }
    ipc->dispatching = false;
    if (ipc->close_wanted)
        ipc_close(ipc);
}

struct ipc *ipc_open(struct event_base *base, int fd, void (*closed)(void *context, int error),
                     void *context)
{
    struct ipc *ipc = calloc(1, sizeof(*ipc));

    if (!ipc) {
        close(fd);
        return NULL;
    }
    ipc->fd = fd;
    ipc->queue_limit = QUEUE_LIMIT;
    ipc->closed = closed;
    ipc->context = context;
    STAILQ_INIT(&ipc->queue);
    ipc->readable = event_new(base, fd, EV_READ | EV_PERSIST, on_readable, ipc);
    ipc->writable = event_new(base, fd, EV_WRITE, on_writable, ipc);
    if (!ipc->readable || !ipc->writable || event_add(ipc->readable, NULL) < 0) {
        ipc_close(ipc);
        return NULL;
    }
    return ipc;
}

int ipc_add_routes(struct ipc *ipc, const struct ipc_route *routes, void *context)
{
    if (ipc->table_count == MAX_TABLES)
        return -ENOSPC;
    ipc->tables[ipc->table_count].routes = routes;
    ipc->tables[ipc->table_count++].context = context;
    return 0;
}

void ipc_stop_receiving(struct ipc *ipc)
{
    ipc->deaf = true;
    event_del(ipc->readable);
}

void ipc_close(struct ipc *ipc)
{
    if (!ipc)
        return;
    if (ipc->dispatching) {
        ipc->close_wanted = ipc->deaf = true;
        return;
    }
    flush(ipc);
    while (!STAILQ_EMPTY(&ipc->queue))
        dequeue(ipc);
    if (ipc->readable)
        event_free(ipc->readable);
    if (ipc->writable)
        event_free(ipc->writable);
    close(ipc->fd);
    free(ipc);
}

int ipc_send_message(struct ipc *ipc, const struct ipc_message *message)
{
    int error = -EAGAIN;

    if (!ipc || ipc->error)
        return -EPIPE;
    if (message->size + message->tail_size > IPC_MAX_SIZE || message->fd_count > IPC_MAX_FDS)
        return -EMSGSIZE;
    if (STAILQ_EMPTY(&ipc->queue))
        error = transmit(ipc->fd, message, MSG_DONTWAIT);
    if (error == -EAGAIN)
        error = enqueue(ipc, message);
    if (error)
        fail_later(ipc, error);
    return error;
}

int ipc_send(struct ipc *ipc, uint32_t type, const void *body, size_t size)
{
    return ipc_send_message(ipc, &(struct ipc_message){.type = type, .body = body, .size = size});
}

void ipc_raise_queue_limit(struct ipc *ipc, size_t bytes)
{
    ipc->queue_limit += bytes;
}

bool ipc_is_congested(const struct ipc *ipc)
{
    return ipc && ipc->queued_bytes > QUEUE_CONGESTED;
}

bool ipc_is_flushed(const struct ipc *ipc)
{
    return STAILQ_EMPTY(&ipc->queue) || ipc->error;
}

int ipc_take_fd(struct ipc_message *message, unsigned index)
{
    int fd;

    if (index >= message->fd_count)
        return -1;
    fd = message->fds[index];
    message->fds[index] = -1;
    return fd;
}

// Giving TCP connections to workers, and taking them back.
#include <stdlib.h>
#include <sys/epoll.h>

#include "common/messages/msg_export.h"
#include "dataplane/commands/commands.h"
#include "dataplane/forward/connection.h"
#include "dataplane/link/stream.h"
#include "dataplane/shared/reclaim.h"
#include "dataplane/shared/table.h"
#include "dataplane/workers/workers.h"

#define CLOSE_MS 1000 // for a worker to write the last packets

static LIST_HEAD(, connection) connections;
static unsigned next_worker;

static struct connection *find(uint32_t id)
{
    return table_get_pointer(dataplane.streams, &id);
}

static void release(void *object)
{
    struct connection *connection = object;

    stream_close(connection->stream);
    free(connection);
}

static void report_closed(uint32_t id, int error)
{
    ipc_send(dataplane.supervisor, MSG_STREAM_CLOSE, &(struct msg_stream){id, error},
             sizeof(struct msg_stream));
}

static void retire(struct connection *connection)
{
    epoll_ctl(worker_stream_poll(connection->worker), EPOLL_CTL_DEL, stream_fd(connection->stream),
              NULL);
    table_delete(dataplane.streams, &connection->id);
    LIST_REMOVE(connection, next);
    reclaim_defer(release, connection);
}

static int adopt(uint32_t id, struct stream *stream)
{
    struct epoll_event event = {EPOLLIN, {.u32 = id}};
    struct connection *connection = calloc(1, sizeof(*connection));

    if (!connection || table_set(dataplane.streams, &id, (uintptr_t)connection) < 0) {
        free(connection);
        stream_close(stream);
        return -ENOSPC;
    }
    if (!dataplane.settings.server)
        stream_set_paced(stream);
    else if (dataplane.settings.tcp_queue_limit)
        stream_limit_packets(stream, dataplane.settings.tcp_queue_limit);
    connection->id = id;
    connection->stream = stream;
    connection->worker =
        dataplane.settings.server ? next_worker++ % dataplane.settings.worker_count : 0;
    LIST_INSERT_HEAD(&connections, connection, next);
    if (epoll_ctl(worker_stream_poll(connection->worker), EPOLL_CTL_ADD, stream_fd(stream),
                  &event) < 0) {
        retire(connection);
        return -ENOSPC;
    }
    return 0;
}

static void on_stream_new(void *context, struct ipc_message *message)
{
    uint32_t id = ((const struct msg_stream *)message->body)->stream;
    struct stream *stream;
    int error = -EMFILE;

    if (id == 0 || find(id))
        return;
    if (message->fd_count)
        error = stream_open(&stream, ipc_take_fd(message, 0));
    if (!error && message->tail_size) {
        error = stream_resume(stream, message->tail, message->tail_size);
        if (error)
            stream_close(stream);
    }
    if (!error)
        error = adopt(id, stream);
    if (error)
        report_closed(id, -error);
}

// A packet that is lost here is sent again by the reliability layer, which also runs over TCP.
static void on_stream_packet(void *context, struct ipc_message *message)
{
    const struct connection *connection = find(((const struct msg_stream *)message->body)->stream);
    struct rte_mbuf *packet;

    if (!connection || message->tail_size == 0)
        return;
    packet = packet_from_bytes(message->tail, (unsigned)message->tail_size);
    if (packet)
        events_to_worker(connection->worker,
                         (struct handoff_item){packet, connection->id, 0, ITEM_STREAM_PACKET});
}

static void on_stream_close(void *context, struct ipc_message *message)
{
    struct connection *connection = find(((const struct msg_stream *)message->body)->stream);

    if (!connection || connection->close_by_ms)
        return;
    connection->close_by_ms = clock_ms() + CLOSE_MS;
    events_to_worker(connection->worker,
                     (struct handoff_item){NULL, connection->id, 0, ITEM_STREAM_END});
}

const struct ipc_route stream_routes[] = {
    {MSG_STREAM_NEW, sizeof(struct msg_stream), on_stream_new},
    {MSG_STREAM_PACKET, sizeof(struct msg_stream), on_stream_packet},
    {MSG_STREAM_CLOSE, sizeof(struct msg_stream), on_stream_close},
    {0},
};

int streams_set_peer(uint32_t id, uintptr_t old_peer, uintptr_t peer)
{
    struct connection *connection = find(id);

    if (!connection)
        return -ENOENT;
    if (!old_peer || connection->peer == old_peer)
        connection->peer = peer;
    return (int)connection->worker;
}

static void reap(struct connection *connection, uint64_t now_ms)
{
    int ended = connection->ended;

    if (!ended && (!connection->close_by_ms || now_ms < connection->close_by_ms))
        return;
    if (!connection->close_by_ms)
        report_closed(connection->id, ended == ESHUTDOWN ? 0 : ended);
    retire(connection);
}

void streams_reap(uint32_t id)
{
    struct connection *connection = find(id);

    if (connection)
        reap(connection, 0);
}

void streams_tick(uint64_t now_ms)
{
    struct connection *next;

    for (struct connection *connection = LIST_FIRST(&connections); connection; connection = next) {
        next = LIST_NEXT(connection, next);
        reap(connection, now_ms);
    }
}

// A stream with more of a backlog than one message holds is left to close, and its peer reconnects.
void streams_export(void)
{
    static uint8_t buffered[IPC_MAX_SIZE - sizeof(struct msg_stream)];
    struct connection *connection;

    LIST_FOREACH (connection, &connections, next) {
        struct msg_stream head = {connection->id};
        int fd = stream_fd(connection->stream), size = -1;

        if (!connection->ended && !connection->close_by_ms)
            size = stream_export(connection->stream, buffered, sizeof(buffered));
        if (size >= 0)
            ipc_send_message(dataplane.supervisor,
                             &(struct ipc_message){MSG_EXPORT_STREAM, &head, sizeof(head), buffered,
                                                   (size_t)size, &fd, 1});
    }
}

void streams_free(void)
{
    while (!LIST_EMPTY(&connections)) {
        struct connection *connection = LIST_FIRST(&connections);

        table_delete(dataplane.streams, &connection->id);
        LIST_REMOVE(connection, next);
        release(connection);
    }
}

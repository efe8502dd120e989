#include "dataplane/forward/connection.h"

#include <sys/epoll.h>

#include "dataplane/forward/to_main.h"
#include "dataplane/link/stream.h"

// The item only hurries the main thread, which also looks for ended streams by itself.
void connection_end(struct worker *worker, struct connection *connection, int error)
{
    epoll_ctl(worker->stream_poll, EPOLL_CTL_DEL, stream_fd(connection->stream), NULL);
    connection->ended = error;
    send_to_main(worker,
                 (struct handoff_item){.generation = connection->id, .kind = ITEM_STREAM_END});
}

void connection_flush(struct worker *worker, struct connection *connection)
{
    int error = stream_flush(connection->stream);

    if (error && error != -EAGAIN) {
        connection_end(worker, connection, -error);
    } else if (connection->blocked != (error == -EAGAIN)) {
        struct epoll_event event = {EPOLLIN | (error ? EPOLLOUT : 0), {.u32 = connection->id}};

        connection->blocked = error == -EAGAIN;
        epoll_ctl(worker->stream_poll, EPOLL_CTL_MOD, stream_fd(connection->stream), &event);
    }
}

void connection_send(struct worker *worker, uint32_t id, struct rte_mbuf *const *mbufs,
                     unsigned count)
{
    struct connection *connection = connection_find_open(id);

    if (!connection) {
        worker_count_drops(worker, DROP_STREAM_FULL, count);
        packet_free_bulk(mbufs, count);
        return;
    }
    stream_send(connection->stream, mbufs, count, worker->counters);
    if (!connection->blocked)
        connection_flush(worker, connection);
}

void connection_command(struct worker *worker, const struct handoff_item *item)
{
    struct connection *connection = connection_find_open(item->generation);

    if (connection && item->mbuf) {
        stream_send_control(connection->stream, packet_data(item->mbuf), item->mbuf->data_len,
                            worker->counters);
        connection_flush(worker, connection);
    } else if (connection) {
        connection_end(worker, connection, ESHUTDOWN);
    }
    if (item->mbuf)
        packet_free(item->mbuf);
}

size_t connection_room(uint32_t id)
{
    const struct connection *connection = connection_find_open(id);

    return connection ? stream_room(connection->stream) : SIZE_MAX;
}

#include "dataplane/forward/connection.h"

#include <sys/epoll.h>

#include "dataplane/channel/channel.h"
#include "dataplane/forward/inbound.h"
#include "dataplane/forward/table.h"
#include "dataplane/link/stream.h"

#define STREAM_BURST 64
#define CONTROL_BYTES_PER_SECOND (256 * 1024)
#define CONTROL_PACKET_COST 512 // on top of its own bytes

static struct connection *find_open(uint32_t id)
{
    struct connection *connection = table_get_pointer(dataplane.streams, &id);

    return connection && !connection->ended ? connection : NULL;
}

// The item only hurries the main thread, which also looks for ended streams by itself.
static void end(struct worker *worker, struct connection *connection, int error)
{
    epoll_ctl(worker->stream_poll, EPOLL_CTL_DEL, stream_fd(connection->stream), NULL);
    connection->ended = error;
    egress_main(worker,
                (struct handoff_item){.generation = connection->id, .kind = ITEM_STREAM_END});
}

static void flush(struct worker *worker, struct connection *connection)
{
    int error = stream_flush(connection->stream);

    if (error && error != -EAGAIN) {
        end(worker, connection, -error);
    } else if (connection->blocked != (error == -EAGAIN)) {
        struct epoll_event event = {EPOLLIN | (error ? EPOLLOUT : 0), {.u32 = connection->id}};

        connection->blocked = error == -EAGAIN;
        epoll_ctl(worker->stream_poll, EPOLL_CTL_MOD, stream_fd(connection->stream), &event);
    }
}

// Anybody can connect, and all streams' handshakes share one way to control.
static void to_control(struct worker *worker, struct connection *connection, struct rte_mbuf *mbuf)
{
    if (quota_spend(&connection->control, worker->now_ms, CONTROL_PACKET_COST + mbuf->data_len,
                    CONTROL_BYTES_PER_SECOND))
        egress_main(worker, (struct handoff_item){mbuf, connection->id, 0, ITEM_STREAM_PACKET});
    else
        worker_drop(worker, mbuf, DROP_CONTROL_BUSY);
}

static unsigned receive(struct worker *worker, struct connection *connection)
{
    const struct peer *peer = peer_from_handle(connection->peer);
    struct rte_mbuf *mbufs[STREAM_BURST];
    int count = stream_receive(connection->stream, mbufs, STREAM_BURST, worker->counters);
    uint32_t peer_id, key_id;

    if (count < 0) {
        end(worker, connection, -count);
        return 0;
    }
    for (int i = 0; i < count; i++) {
        bool is_data =
            (peer && peer->static_key) ||
            channel_parse_header(packet_data(mbufs[i]), mbufs[i]->data_len, &peer_id, &key_id);

        if (!is_data)
            to_control(worker, connection, mbufs[i]);
        else if (peer)
            inbound_packet(worker, peer, mbufs[i], false);
        else
            worker_drop(worker, mbufs[i], DROP_UNKNOWN_PEER);
    }
    if (count == STREAM_BURST)
        worker->stream_again[worker->stream_again_count++] = connection->id;
    return (unsigned)count;
}

unsigned connections_poll(struct worker *worker)
{
    struct epoll_event events[STREAM_EVENTS];
    int again = (int)worker->stream_again_count;
    int count = 0;
    unsigned packets = 0;

    // Streams with packets in their own buffers come first: the descriptor does not show those.
    for (int i = 0; i < again; i++)
        events[i] = (struct epoll_event){EPOLLIN, {.u32 = worker->stream_again[i]}};
    worker->stream_again_count = 0;
    if (again < STREAM_EVENTS)
        count = epoll_wait(worker->stream_poll, events + again, STREAM_EVENTS - again, 0);
    for (int i = 0; i < again + RTE_MAX(count, 0); i++) {
        struct connection *connection = find_open(events[i].data.u32);
        bool served = false;

        for (int earlier = 0; i >= again && earlier < again; earlier++)
            served |= events[earlier].data.u32 == events[i].data.u32;
        if (connection && (events[i].events & EPOLLOUT))
            flush(worker, connection);
        if (connection && !connection->ended && !served && (events[i].events & ~EPOLLOUT))
            packets += receive(worker, connection);
    }
    return packets;
}

void connection_send(struct worker *worker, uint32_t id, struct rte_mbuf *const *mbufs,
                     unsigned count)
{
    struct connection *connection = find_open(id);

    if (!connection) {
        worker_count_drops(worker, DROP_STREAM_FULL, count);
        packet_free_bulk(mbufs, count);
        return;
    }
    stream_send(connection->stream, mbufs, count, worker->counters);
    if (!connection->blocked)
        flush(worker, connection);
}

void connection_command(struct worker *worker, const struct handoff_item *item)
{
    struct connection *connection = find_open(item->generation);

    if (connection && item->mbuf) {
        stream_send_control(connection->stream, packet_data(item->mbuf), item->mbuf->data_len,
                            worker->counters);
        flush(worker, connection);
    } else if (connection) {
        end(worker, connection, ESHUTDOWN);
    }
    if (item->mbuf)
        packet_free(item->mbuf);
}

bool connection_is_congested(uint32_t id)
{
    const struct connection *connection = find_open(id);

    return connection && stream_backlog(connection->stream) > STREAM_CONGESTED;
}

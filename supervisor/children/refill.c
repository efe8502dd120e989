#include "supervisor/children/refill.h"

#include "common/messages/msg_dataplane.h"
#include "supervisor/paths/paths.h"
#include "supervisor/supervisor.h"

#define KEYS_A_MESSAGE 96
#define PATHS_A_TURN 128

struct key_batch {
    size_t count;
    struct msg_kept_key items[KEYS_A_MESSAGE];
};

static void send_routes(struct ipc *dataplane, const struct kept_peer *peer, bool own)
{
    const struct msg_peer_record *record = &peer->state.record;
    const struct peer_route *route;

    LIST_FOREACH (route, &peer->routes, next)
        if (own == (ip_equal(&route->prefix.addr, &record->address4) ||
                    ip_equal(&route->prefix.addr, &record->address6)))
            ipc_send(dataplane, MSG_ROUTE_ADD,
                     &(struct msg_route){peer->state.peer.peer, route->prefix},
                     sizeof(struct msg_route));
}

static void send_peer(struct ipc *dataplane, const struct kept_peer *peer)
{
    ipc_send(dataplane, MSG_PEER_NEW, &peer->state.peer, sizeof(peer->state.peer));
    // The dataplane takes a peer's first host routes for its own addresses.
    send_routes(dataplane, peer, true);
    send_routes(dataplane, peer, false);
}

static bool is_reachable(const struct supervisor *supervisor, const struct kept_peer *peer)
{
    uint32_t stream = peer->state.peer.stream;

    return !peer->state.gone && (!stream || peers_find_stream(&supervisor->peers, stream));
}

void refill_peers(struct supervisor *supervisor)
{
    struct ipc *dataplane = supervisor->dataplane.child.ipc;
    const struct kept_peer *peer;

    ipc_raise_queue_limit(dataplane, supervisor->peers.max_peers * QUEUED_PER_PEER +
                                         supervisor->peers.route_count * QUEUED_PER_ROUTE);
    for (uint32_t slot = 0; (peer = peers_next(&supervisor->peers, &slot));)
        if (!peer->state.peer.stream && !peer->state.gone)
            send_peer(dataplane, peer);
}

void refill_early_keys(struct supervisor *supervisor)
{
    struct msg_key keys[KEYS_A_MESSAGE];
    const struct kept_peer *peer;
    uint32_t slot = 0;

    do {
        size_t count = 0;

        while (count + 2 <= KEYS_A_MESSAGE && (peer = peers_next(&supervisor->peers, &slot)))
            for (int i = 0; i < 2; i++)
                if (peer->state.keys[i].key.key.serial)
                    keys[count++] = peer->state.keys[i].key;
        ipc_send(supervisor->dataplane.child.ipc, MSG_EARLY_KEYS, keys, count * sizeof(*keys));
    } while (peer);
    explicit_bzero(keys, sizeof(keys));
}

static void send_streams(struct ipc *dataplane, struct peers *peers)
{
    struct kept_stream *parked;

    LIST_FOREACH (parked, &peers->streams, next) {
        ipc_raise_queue_limit(dataplane, parked->buffered_size);
        ipc_send_message(dataplane,
                         &(struct ipc_message){MSG_STREAM_NEW, &(struct msg_stream){parked->id},
                                               sizeof(struct msg_stream), parked->buffered,
                                               parked->buffered_size, &parked->fd, 1});
        stream_unpark(parked);
    }
}

static void send_keys(struct ipc *dataplane, struct key_batch *batch)
{
    ipc_send(dataplane, MSG_DP_KEYS, batch->items, batch->count * sizeof(*batch->items));
    batch->count = 0;
}

static void add_key(struct ipc *dataplane, struct key_batch *batch, struct peer_key *key,
                    uint32_t sending_serial, uint64_t now_ms)
{
    struct msg_kept_key *item = &batch->items[batch->count];

    if (!peer_key_give(key, &item->key, now_ms))
        return;
    item->sends = key->key.key.serial == sending_serial;
    item->answers = !key->ready_told;
    item->used = key->used_told;
    if (++batch->count == KEYS_A_MESSAGE)
        send_keys(dataplane, batch);
}

void refill_keys(struct supervisor *supervisor)
{
    struct ipc *dataplane = supervisor->dataplane.child.ipc;
    struct key_batch batch = {0};
    uint64_t now_ms = clock_ms();
    struct kept_peer *peer;

    send_streams(dataplane, &supervisor->peers);
    for (uint32_t slot = 0; (peer = peers_next(&supervisor->peers, &slot));) {
        struct kept_peer_state *state = &peer->state;
        unsigned newest = state->last_serial & 1;

        if (!is_reachable(supervisor, peer))
            continue;
        if (state->peer.stream)
            send_peer(dataplane, peer);
        add_key(dataplane, &batch, &state->keys[!newest], state->sending_serial, now_ms);
        add_key(dataplane, &batch, &state->keys[newest], state->sending_serial, now_ms);
    }
    if (batch.count)
        send_keys(dataplane, &batch);
    ipc_send(dataplane, MSG_DP_KEYS, NULL, 0);
    explicit_bzero(&batch, sizeof(batch));
}

bool refill_paths(struct supervisor *supervisor, uint32_t *slot)
{
    for (unsigned i = 0; i < PATHS_A_TURN; i++) {
        const struct kept_peer *peer = peers_next(&supervisor->peers, slot);

        if (!peer)
            return false;
        if (is_reachable(supervisor, peer))
            paths_peer_set(supervisor->paths, &peer->state.peer);
    }
    return true;
}

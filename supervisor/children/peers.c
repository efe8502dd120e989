#include "supervisor/children/peers.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/cipher.h"
#include "common/wire.h"
#include "supervisor/children/allowance.h"

#define MAX_ROUTES (1U << 20)
#define MAX_OPAQUE_BYTES (1U << 30)
#define RECORD_SHARES 4 // a per-client file may push thousands of routes

static int compare_prefixes(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct ip_prefix));
}

static int compare_streams(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint32_t));
}

int peers_init(struct peers *peers, uint32_t max_peers)
{
    *peers = (struct peers){.slots = calloc(max_peers, sizeof(struct kept_peer *))};
    if (!peers->slots)
        return -ENOMEM;
    peers->max_peers = peers->allowed = max_peers;
    return 0;
}

int peers_reserve(struct peers *peers, uint32_t max_peers)
{
    struct kept_peer **slots;

    if (max_peers <= peers->max_peers)
        return 0;
    slots = calloc(max_peers, sizeof(struct kept_peer *));
    if (!slots)
        return -ENOMEM;
    free(peers->slots);
    peers->slots = slots;
    peers->max_peers = max_peers;
    return 0;
}

void peers_free(struct peers *peers)
{
    struct kept_peer *peer;

    for (uint32_t slot = 0; (peer = peers_next(peers, &slot));)
        peers_delete(peers, peer);
    while (!LIST_EMPTY(&peers->streams))
        peers_delete_stream(peers, LIST_FIRST(&peers->streams)->id);
    ipc_parts_clear(&peers->record_parts);
    free(peers->slots);
    *peers = (struct peers){0};
}

struct kept_peer *peers_find(const struct peers *peers, struct peer_ref ref)
{
    struct kept_peer *peer = ref.slot < peers->max_peers ? peers->slots[ref.slot] : NULL;

    return peer && peer->state.peer.peer.generation == ref.generation ? peer : NULL;
}

struct kept_peer *peers_next(const struct peers *peers, uint32_t *slot)
{
    while (*slot < peers->max_peers)
        if (peers->slots[(*slot)++])
            return peers->slots[*slot - 1];
    return NULL;
}

static void drop_opaque(struct peers *peers, struct kept_peer *peer)
{
    if (peer->opaque)
        explicit_bzero(peer->opaque, peer->opaque_size);
    free(peer->opaque);
    peers->opaque_bytes -= peer->opaque_size;
    peer->opaque = NULL;
    peer->opaque_size = 0;
}

static void drop_route(struct peers *peers, struct peer_route *route)
{
    if (peers->route_dropped)
        peers->route_dropped(peers->context, route);
    tdelete(route, &peers->route_index, compare_prefixes);
    LIST_REMOVE(route, next);
    peers->route_count--;
    free(route);
}

void peers_delete(struct peers *peers, struct kept_peer *peer)
{
    while (!LIST_EMPTY(&peer->routes))
        drop_route(peers, LIST_FIRST(&peer->routes));
    drop_opaque(peers, peer);
    peers->slots[peer->state.peer.peer.slot] = NULL;
    peers->count--;
    explicit_bzero(peer, sizeof(*peer));
    free(peer);
}

int peers_add(struct peers *peers, const struct msg_peer *message)
{
    const struct data_format *format = &message->format;
    uint32_t slot = message->peer.slot;
    struct kept_peer *peer;

    if (slot >= peers->max_peers || !message->peer.generation || format->cipher >= CIPHER_COUNT ||
        format->digest >= DIGEST_COUNT || format->framing >= FRAMING_COUNT ||
        format->peer_id > WIRE_PEER_ID_NONE || message->nat_count > MAX_NAT_RULES ||
        peers_find(peers, message->peer))
        return -EINVAL;
    peer = calloc(1, sizeof(*peer));
    if (!peer)
        return -ENOMEM;
    if (peers->slots[slot])
        peers_delete(peers, peers->slots[slot]);
    peer->state.peer = *message;
    peers->slots[slot] = peer;
    peers->count++;
    peers->last_generation = MAX(peers->last_generation, message->peer.generation);
    return 0;
}

int peer_update(struct kept_peer *peer, const struct msg_peer *message)
{
    struct msg_peer updated = *message;

    if (message->nat_count > MAX_NAT_RULES)
        return -EINVAL;
    updated.format = peer->state.peer.format;
    updated.stream = peer->state.peer.stream;
    peer->state.peer = updated;
    return 0;
}

int peers_add_route(struct peers *peers, struct kept_peer *peer, const struct ip_prefix *prefix)
{
    struct peer_route *route, **found;

    if (!prefix_is_valid(prefix))
        return -EINVAL;
    route = peers->route_count < MAX_ROUTES ? malloc(sizeof(*route)) : NULL;
    if (!route)
        return -ENOMEM;
    *route = (struct peer_route){prefix_network(prefix)};
    found = tsearch(route, &peers->route_index, compare_prefixes);
    if (found && *found == route) {
        peers->route_count++;
    } else {
        free(route);
        if (!found)
            return -ENOMEM;
        route = *found;
        LIST_REMOVE(route, next);
    }
    route->owner = peer;
    LIST_INSERT_HEAD(&peer->routes, route, next);
    return 0;
}

struct peer_route *peers_find_route(const struct peers *peers, const struct ip_prefix *prefix)
{
    struct ip_prefix network = prefix_network(prefix);
    struct peer_route **found = tfind(&network, &peers->route_index, compare_prefixes);

    return found ? *found : NULL;
}

void peers_delete_route(struct peers *peers, struct kept_peer *peer, const struct ip_prefix *prefix)
{
    struct peer_route *route = peers_find_route(peers, prefix);

    if (route && route->owner == peer)
        drop_route(peers, route);
}

int peers_set_record(struct peers *peers, struct kept_peer *peer,
                     const struct msg_peer_record *record, const void *opaque, size_t size)
{
    if (size > IPC_PARTS_MAX)
        return -EINVAL;
    drop_opaque(peers, peer);
    peer->state.record = *record;
    peer->state.record.common_name[RECORD_NAME_SIZE - 1] = '\0';
    peer->state.record.username[RECORD_NAME_SIZE - 1] = '\0';
    peer->state.recorded = true;
    if (!size)
        return 0;
    if (peers->opaque_bytes >= allowance(RECORD_SHARES * peers->allowed, MAX_OPAQUE_BYTES))
        return -ENOMEM;
    peer->opaque = malloc(size);
    if (!peer->opaque)
        return -ENOMEM;
    memcpy(peer->opaque, opaque, size);
    peer->opaque_size = size;
    peers->opaque_bytes += size;
    return 0;
}

int peer_add_key(struct kept_peer *peer, const struct msg_key *key, uint64_t now_ms,
                 uint64_t date_ns)
{
    struct kept_peer_state *state = &peer->state;
    uint32_t serial = key->key.serial;
    const struct msg_key *other = &state->keys[!(serial & 1)].key;

    // A serial that came twice would start a counter twice.
    if (serial <= state->last_serial || key->key_id > WIRE_KEY_ID_MASK ||
        key->use > KEY_RECEIVE_ONLY)
        return -EINVAL;
    if (other->key_id == key->key_id)
        peer_delete_key(peer, other->key.serial);
    if (!state->last_serial)
        state->login_date = (int64_t)(date_ns / 1000000000);
    state->last_serial = serial;
    state->keys[serial & 1] = (struct peer_key){
        .key = *key,
        .created_ms = now_ms,
        .expires_ms = key->lifetime ? now_ms + key->lifetime * 1000ULL : 0,
        .date_ns = date_ns,
    };
    return 0;
}

struct peer_key *peer_find_key(struct kept_peer *peer, uint32_t serial)
{
    struct peer_key *key = peer ? &peer->state.keys[serial & 1] : NULL;

    return key && serial && key->key.key.serial == serial ? key : NULL;
}

void peer_delete_key(struct kept_peer *peer, uint32_t serial)
{
    struct peer_key *key = peer_find_key(peer, serial);

    if (key)
        explicit_bzero(key, sizeof(*key));
}

static bool has_expired(const struct peer_key *key, uint64_t now_ms)
{
    return key->expires_ms && key->expires_ms <= now_ms;
}

void peers_expire_keys(struct peers *peers, uint64_t now_ms)
{
    struct kept_peer *peer;

    for (uint32_t slot = 0; (peer = peers_next(peers, &slot));)
        for (int i = 0; i < 2; i++)
            if (has_expired(&peer->state.keys[i], now_ms))
                explicit_bzero(&peer->state.keys[i], sizeof(struct peer_key));
}

bool peer_key_give(struct peer_key *key, struct msg_key *out, uint64_t now_ms)
{
    if (!key->key.key.serial || key->exposed || has_expired(key, now_ms))
        return false;
    key->exposed = true;
    *out = key->key;
    out->lifetime = key->expires_ms ? (uint32_t)((key->expires_ms - now_ms + 999) / 1000) : 0;
    return true;
}

static void seal_key(struct peer_key *key, const struct msg_peer *peer,
                     const struct peer_counters *counters, uint64_t now_ms, uint64_t date_ns)
{
    uint32_t serial = key->key.key.serial;

    if (counters->generation == peer->peer.generation &&
        counters->accepted_serial[serial & 1] == serial)
        key->key.accepted = MAX(key->key.accepted, counter_get(&counters->accepted[serial & 1]));
    if (peer->format.static_key) {
        // Beyond all that can have been used, even if the date was set back, and yet not ahead of
        // the date, where the next daemon will start. The millisecond is for rounding.
        key->date_ns = MAX(key->date_ns + (now_ms - key->created_ms + 1) * 1000000, date_ns);
        key->created_ms = now_ms;
        key->key.sent = MAX(key->key.sent, wire_static_position(key->date_ns));
    } else {
        key->key.use = KEY_RECEIVE_ONLY;
        explicit_bzero(&key->key.send, sizeof(key->key.send));
    }
    key->exposed = false;
}

void peers_seal(struct peers *peers, const struct counters *counters, uint64_t now_ms,
                uint64_t date_ns)
{
    struct kept_peer *peer;

    for (uint32_t slot = 0; (peer = peers_next(peers, &slot));)
        for (int i = 0; i < 2; i++)
            if (peer->state.keys[i].exposed)
                seal_key(&peer->state.keys[i], &peer->state.peer, &counters->peers[slot - 1],
                         now_ms, date_ns);
}

void peer_take_export(struct kept_peer *peer, const struct exported_peer *exported)
{
    uint32_t sending = (uint32_t)exported->sending_serial;

    peer->exported = true;
    // A swap may have been on its way to that dataplane.
    if (sending > peer->state.sending_serial && peer_find_key(peer, sending))
        peer->state.sending_serial = sending;
    for (int i = 0; i < 2; i++) {
        const struct exported_key *last = &exported->keys[i];
        struct peer_key *key = peer_find_key(peer, (uint32_t)last->serial);

        if (!key || !key->exposed)
            continue;
        key->key.sent = MAX(key->key.sent, last->sent);
        key->key.accepted = MAX(key->key.accepted, last->accepted);
        key->key.sent_usage = last->sent_usage;
        key->exposed = false;
    }
}

struct kept_stream *peers_find_stream(const struct peers *peers, uint32_t id)
{
    struct kept_stream **found = tfind(&id, &peers->stream_index, compare_streams);

    return found ? *found : NULL;
}

int peers_add_stream(struct peers *peers, uint32_t id)
{
    struct kept_stream *stream;

    if (!id || peers_find_stream(peers, id))
        return -EINVAL;
    stream = calloc(1, sizeof(*stream));
    if (stream)
        *stream = (struct kept_stream){.id = id, .fd = -1};
    if (!stream || !tsearch(stream, &peers->stream_index, compare_streams)) {
        free(stream);
        return -ENOMEM;
    }
    LIST_INSERT_HEAD(&peers->streams, stream, next);
    return 0;
}

int peers_park_stream(struct peers *peers, uint32_t id, int fd, const void *buffered, size_t size)
{
    struct kept_stream *stream = peers_find_stream(peers, id);
    void *copy = stream && fd >= 0 ? malloc(size + 1) : NULL;

    if (!copy) {
        if (fd >= 0)
            close(fd);
        return stream ? -ENOMEM : -ENOENT;
    }
    stream_unpark(stream);
    stream->fd = fd;
    stream->buffered = memcpy(copy, buffered, size);
    stream->buffered_size = size;
    return 0;
}

void stream_unpark(struct kept_stream *stream)
{
    if (stream->fd >= 0)
        close(stream->fd);
    free(stream->buffered);
    stream->fd = -1;
    stream->buffered = NULL;
    stream->buffered_size = 0;
}

void peers_delete_stream(struct peers *peers, uint32_t id)
{
    struct kept_stream *stream = peers_find_stream(peers, id);

    if (!stream)
        return;
    stream_unpark(stream);
    tdelete(stream, &peers->stream_index, compare_streams);
    LIST_REMOVE(stream, next);
    free(stream);
}

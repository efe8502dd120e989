// Peers coming, changing, moving and going, and their routes.
#include <stdlib.h>

#include "common/cipher.h"
#include "common/log.h"
#include "common/wire.h"
#include "dataplane/channel/channel.h"
#include "dataplane/commands/commands.h"
#include "dataplane/forward/send/shaper_queue.h"
#include "dataplane/shared/reclaim.h"
#include "dataplane/shared/routes.h"
#include "dataplane/shared/table.h"

#define CONTEST_MS 1000 // between reports that a peer wants another's endpoint

static struct peer_record **records;
static bool *draining; // by slot: workers may still hold the peer that had it
static uint64_t arrivals;

int peers_init(void)
{
    records = calloc(dataplane.settings.max_peers, sizeof(*records));
    draining = calloc(dataplane.settings.max_peers, sizeof(*draining));
    dataplane.peers = calloc(dataplane.settings.max_peers, sizeof(*dataplane.peers));
    return records && draining && dataplane.peers ? 0 : -ENOMEM;
}

struct peer_record *record_in_slot(uint32_t slot)
{
    return slot < dataplane.settings.max_peers ? records[slot] : NULL;
}

struct peer_record *record_find(struct peer_ref ref)
{
    struct peer_record *record = record_in_slot(ref.slot);

    return record && record->draft.ref.generation == ref.generation ? record : NULL;
}

static void replace_snapshot(uint32_t slot, const struct peer *snapshot)
{
    reclaim_defer(free, (void *)atomic_exchange(&dataplane.peers[slot], snapshot));
}

static void leave_endpoint(const struct peer_record *record)
{
    struct endpoint key = endpoint_key(&record->draft.settings.remote);

    if (table_get(dataplane.endpoints, &key) == peer_handle(record->draft.ref))
        table_delete(dataplane.endpoints, &key);
}

static void record_release(void *object)
{
    struct peer_record *record = object;

    draining[record->draft.ref.slot] = false;
    channel_key_free(record->draft.keys[0]);
    channel_key_free(record->draft.keys[1]);
    if (record->draft.shaper)
        shaper_free(record->draft.shaper);
    free(record->routes);
    explicit_bzero(record, sizeof(*record));
    free(record);
}

static void record_delete(struct peer_record *record)
{
    struct peer_ref ref = record->draft.ref;

    for (unsigned i = 0; i < record->route_count; i++)
        if (routes_owner(dataplane.routes, &record->routes[i]) == peer_handle(ref))
            routes_delete(dataplane.routes, &record->routes[i]);
    learning_forget(record);
    leave_endpoint(record);
    if (record->draft.stream)
        streams_set_peer(record->draft.stream, peer_handle(ref), 0);
    records[ref.slot] = NULL;
    draining[ref.slot] = true;
    replace_snapshot(ref.slot, NULL);
    reclaim_defer(record_release, record);
}

static void report_gone(struct peer_ref ref, const char *what, int error)
{
    log_warning("The dataplane cannot hold peer %u: %s: %s", ref.slot, what, strerror(-error));
    ipc_send(dataplane.supervisor, MSG_PEER_GONE, &ref, sizeof(ref));
}

void record_abandon(struct peer_record *record, const char *what, int error)
{
    report_gone(record->draft.ref, what, error);
    record_delete(record);
}

bool record_publish(struct peer_record *record)
{
    struct peer *draft = &record->draft;
    const struct msg_peer *settings = &draft->settings;
    struct peer *snapshot = aligned_alloc(CACHE_LINE, sizeof(*snapshot));
    bool reachable = draft->stream || ip_is_set(&settings->remote.addr);

    if (settings->shaper && !draft->shaper)
        draft->shaper = shaper_new();
    if (!snapshot || (settings->shaper && !draft->shaper)) {
        free(snapshot);
        record_abandon(record, "its settings", -ENOMEM);
        return false;
    }
    draft->send_key =
        record->send_serial && reachable ? draft->keys[record->send_serial & 1] : NULL;
    draft->mss = (uint16_t)RTE_MIN(settings->mss, (uint32_t)UINT16_MAX);
    draft->untagged = settings->format.cipher < CIPHER_COUNT &&
                      !cipher_table[settings->format.cipher].aead &&
                      settings->format.digest == DIGEST_NONE;
    draft->plain = !draft->untagged && !settings->format.framing && !settings->format.fragment &&
                   !settings->nat_count && !settings->block_ipv6 && !settings->takes_router &&
                   !draft->shaper && !dataplane.settings.pass_tos;
    if (draft->stream)
        draft->outer = (struct outer){.link.port = PORT_NONE};
    else
        outer_init(&draft->outer, &settings->remote, &settings->local, &record->hop,
                   &record->style);
    *snapshot = *draft;
    replace_snapshot(draft->ref.slot, snapshot);
    return true;
}

// Returns false if the peer is gone.
static bool apply_settings(struct peer_record *record, struct msg_peer settings)
{
    struct msg_peer *current = &record->draft.settings;
    struct endpoint key = endpoint_key(&settings.remote);
    bool moved = !endpoint_equal(&settings.remote, &current->remote);

    if (moved || !endpoint_equal(&settings.local, &current->local))
        leases_revoke(record);
    if (moved)
        leave_endpoint(record);
    if (settings.vlan != current->vlan && dataplane.settings.tap)
        learning_expire(record);
    settings.nat_count = RTE_MIN(settings.nat_count, (uint32_t)MAX_NAT_RULES);
    *current = settings;
    if (!settings.stream && ip_is_set(&settings.remote.addr) &&
        table_set(dataplane.endpoints, &key, peer_handle(settings.peer)) < 0) {
        record_abandon(record, "its endpoint", -ENOSPC);
        return false;
    }
    return record_publish(record);
}

// A slot that keeps its generation belongs to the same peer, after a new dataplane has started.
static void reset_counters(struct peer_ref ref)
{
    struct peer_counters *counters = &dataplane.counters->peers[ref.slot];

    if (counters->generation == ref.generation)
        return;
    counters->generation = 0;
    memset(counters, 0, sizeof(*counters));
    counters->generation = ref.generation;
}

// The two directions go to neighbouring workers, so that one busy tunnel can use both.
static void choose_workers(struct peer *peer)
{
    unsigned count = dataplane.settings.worker_count;
    int stream_worker =
        peer->stream ? streams_set_peer(peer->stream, 0, peer_handle(peer->ref)) : -1;

    if (stream_worker >= 0) {
        peer->receiver = peer->sender = (uint8_t)stream_worker;
        return;
    }
    peer->receiver = (uint8_t)(peer->ref.slot % count); // whose socket gets its datagrams
    peer->sender = (uint8_t)((peer->receiver + 1U) % count);
}

static void on_peer_new(void *context, struct ipc_message *message)
{
    const struct msg_peer *settings = message->body;
    struct peer_ref ref = settings->peer;
    struct peer_record *record;

    if (ref.slot >= dataplane.settings.max_peers || ref.generation == 0 ||
        settings->format.framing >= FRAMING_COUNT) {
        report_gone(ref, "its description", -EINVAL);
        return;
    }
    if (records[ref.slot])
        record_delete(records[ref.slot]);
    // The slot's counters have one writer at a time.
    if (draining[ref.slot])
        reclaim_now();
    record = aligned_alloc(CACHE_LINE, sizeof(*record));
    if (!record) {
        report_gone(ref, "its record", -ENOMEM);
        return;
    }
    *record = (struct peer_record){
        .draft = {.ref = ref,
                  .key_ids = {KEY_ID_NONE, KEY_ID_NONE},
                  .static_key = settings->format.static_key,
                  .stream = settings->stream,
                  .arrival = ++arrivals,
                  .state = &record->state},
    };
    records[ref.slot] = record;
    if (ref.slot >= dataplane.slots_used)
        dataplane.slots_used = ref.slot + 1;
    reset_counters(ref);
    // What it has sent through an earlier dataplane does not make it busy.
    record->lease.sent = counter_get(&peer_counters(&record->draft)->sent.wire.packets);
    record->lease.received = counter_get(&peer_counters(&record->draft)->received.wire.packets);
    leases_revoke(record);
    choose_workers(&record->draft);
    apply_settings(record, *settings);
}

static void on_peer_set(void *context, struct ipc_message *message)
{
    struct msg_peer settings = *(const struct msg_peer *)message->body;
    struct peer_record *record = record_find(settings.peer);

    if (!record)
        return;
    settings.format = record->draft.settings.format;
    settings.stream = record->draft.stream;
    apply_settings(record, settings);
}

static void on_peer_delete(void *context, struct ipc_message *message)
{
    struct peer_record *record = record_find(*(const struct peer_ref *)message->body);

    if (record)
        record_delete(record);
}

bool record_float(struct peer_record *record, const struct endpoint *remote,
                  const struct endpoint *local)
{
    struct msg_peer settings = record->draft.settings;
    struct endpoint key = endpoint_key(remote);
    uintptr_t resident = table_get(dataplane.endpoints, &key);
    struct msg_float report = {settings.peer, *remote, *local,
                               !resident || resident == peer_handle(settings.peer)};

    if (endpoint_equal(remote, &settings.remote) && endpoint_equal(local, &settings.local))
        return true;
    // Every move has to be reported, so none is made while reports pile up.
    if (ipc_is_congested(dataplane.supervisor))
        return false;
    if (report.moved) {
        settings.remote = *remote;
        settings.local = *local;
        if (!apply_settings(record, settings))
            return false;
    } else if (clock_ms() - record->contested_ms < CONTEST_MS) {
        return false;
    } else {
        record->contested_ms = clock_ms();
    }
    ipc_send(dataplane.supervisor, MSG_PEER_FLOATED, &report, sizeof(report));
    return report.moved;
}

// Notes a host route in the peer itself, or takes it out. Returns true if the draft has changed.
static bool note_own_address(struct peer *peer, const struct ip_prefix *prefix, bool owned)
{
    bool v4 = ip_is_v4(&prefix->addr);
    uint8_t *own = v4 ? (uint8_t *)&peer->own_v4 : peer->own_v6.bytes;
    static const uint8_t none[16];
    unsigned size = ip_size(&prefix->addr);

    if (prefix->length != size * 8 ||
        memcmp(own, owned ? none : ip_bytes(&prefix->addr), size) != 0)
        return false;
    memcpy(own, owned ? ip_bytes(&prefix->addr) : none, size);
    return true;
}

static void on_route_add(void *context, struct ipc_message *message)
{
    const struct msg_route *route = message->body;
    struct peer_record *record = record_find(route->peer);
    struct ip_prefix prefix, *routes;
    struct peer_record *earlier;
    uintptr_t owner;

    if (!record || !prefix_is_valid(&route->prefix))
        return;
    prefix = prefix_network(&route->prefix);
    owner = routes_owner(dataplane.routes, &prefix);
    if (owner == peer_handle(route->peer))
        return;
    earlier = owner ? record_in_slot((uint32_t)owner) : NULL;
    if (earlier && note_own_address(&earlier->draft, &prefix, false))
        record_publish(earlier);
    routes = reallocarray(record->routes, record->route_count + 1, sizeof(*routes));
    if (routes)
        record->routes = routes;
    if (!routes || routes_set(dataplane.routes, &prefix, peer_handle(route->peer)) < 0) {
        record_abandon(record, "its routes", -ENOSPC);
        return;
    }
    routes[record->route_count++] = prefix;
    learning_yield(&prefix);
    if (note_own_address(&record->draft, &prefix, true))
        record_publish(record);
}

static void on_route_delete(void *context, struct ipc_message *message)
{
    const struct msg_route *route = message->body;
    struct peer_record *record = record_find(route->peer);
    struct ip_prefix prefix;
    unsigned kept = 0;

    if (!record || !prefix_is_valid(&route->prefix))
        return;
    prefix = prefix_network(&route->prefix);
    for (unsigned i = 0; i < record->route_count; i++)
        if (memcmp(&record->routes[i], &prefix, sizeof(prefix)) != 0)
            record->routes[kept++] = record->routes[i];
    record->route_count = kept;
    if (routes_owner(dataplane.routes, &prefix) == peer_handle(route->peer))
        routes_delete(dataplane.routes, &prefix);
    learning_review(record);
    if (note_own_address(&record->draft, &prefix, false))
        record_publish(record);
}

const struct ipc_route peer_routes[] = {
    {MSG_PEER_NEW, sizeof(struct msg_peer), on_peer_new},
    {MSG_PEER_SET, sizeof(struct msg_peer), on_peer_set},
    {MSG_PEER_DELETE, sizeof(struct peer_ref), on_peer_delete},
    {MSG_ROUTE_ADD, sizeof(struct msg_route), on_route_add},
    {MSG_ROUTE_DELETE, sizeof(struct msg_route), on_route_delete},
    {0},
};

void peers_tick(uint64_t now_ms, uint64_t elapsed_ms)
{
    for (uint32_t slot = 0; slot < dataplane.slots_used; slot++) {
        if (records[slot] && keys_tick(records[slot], now_ms, elapsed_ms)) {
            learning_tick(records[slot], now_ms);
            events_ping(records[slot], now_ms);
            leases_consider(records[slot], now_ms);
        }
    }
    leases_flush();
}

void peers_free(void)
{
    for (uint32_t slot = 0; slot < dataplane.slots_used; slot++)
        if (records[slot])
            record_delete(records[slot]);
}

#include "supervisor/upgrade/restore.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "supervisor/device/dns.h"
#include "supervisor/scripts/kept.h"
#include "supervisor/scripts/scripts.h"
#include "supervisor/supervisor.h"
#include "supervisor/upgrade/handed_plan.h"

static int restore_device(struct device *device, const struct handed_device *handed)
{
    const struct routes *routes = &handed->routes;
    struct route *items;

    device->tun = handed->tun;
    device->peer = handed->peer;
    device->link = handed->link;
    device->dhcp_router = handed->dhcp_router;
    device->routed = handed->routed;
    device->paused = handed->paused;
    if (!handed->plan)
        return 0;
    for (unsigned i = 0; i < routes->count; i++)
        if (routes->items[i].prefix.length > 8 * ip_size(&routes->items[i].prefix.addr))
            return -EBADMSG;
    device->plan = plan_from_handed(handed->plan);
    if (!device->plan)
        return -EBADMSG;
    items = calloc(routes->count + 1, sizeof(*items));
    if (!items)
        return -ENOMEM;
    device->routes = *routes;
    device->routes.items = memcpy(items, routes->items, routes->count * sizeof(*items));
    return 0;
}

static int restore_stream(struct peers *peers, const struct handed_stream *stream)
{
    int error = peers_add_stream(peers, stream->id);

    if (error || stream->fd < 0)
        return error;
    return peers_park_stream(peers, stream->id, stream->fd, stream->buffered, stream->size);
}

static bool keys_are_in_place(const struct kept_peer_state *state)
{
    for (uint32_t i = 0; i < ARRAY_SIZE(state->keys); i++) {
        const struct key_ref *key = &state->keys[i].key.key;

        if (key->serial && ((key->serial & 1) != i || key->serial > state->last_serial ||
                            memcmp(&key->peer, &state->peer.peer, sizeof(key->peer)) != 0))
            return false;
    }
    return true;
}

static int restore_peer(struct peers *peers, const struct handed_peer *handed)
{
    const struct kept_peer_state *state = &handed->state;
    int error = keys_are_in_place(state) ? peers_add(peers, &state->peer) : -EBADMSG;
    struct kept_peer *peer = peers_find(peers, state->peer.peer);

    if (error)
        return error;
    error = peers_set_record(peers, peer, &state->record, handed->record, handed->record_size);
    peer->state = *state;
    peer->state.record.peer = state->peer.peer;
    for (size_t i = 0; i < handed->route_count && !error; i++)
        error = peers_add_route(peers, peer, &handed->routes[i]);
    return error;
}

int restore_counters(struct supervisor *supervisor, const struct handed_totals *totals)
{
    uint32_t slots = supervisor->peers.max_peers;
    struct counters *counters;

    for (size_t i = 0; i < totals->peer_count; i++)
        if (totals->peers[i].slot >= slots)
            return -EBADMSG;
    counters = counters_map(supervisor->counters_fd, slots, PROT_READ | PROT_WRITE);
    if (!counters)
        return -ENOMEM;
    memcpy(counters->workers, totals->workers, sizeof(counters->workers));
    for (size_t i = 0; i < totals->peer_count; i++) {
        const struct handed_counters *handed = &totals->peers[i];
        struct peer_counters *slot = &counters->peers[handed->slot];

        // The new dataplane may have given the slot to a peer that the old one never heard of.
        if (slot->generation == handed->counters.generation ||
            !peers_find(&supervisor->peers, (struct peer_ref){handed->slot, slot->generation}))
            *slot = handed->counters;
    }
    counters_unmap(counters, slots);
    return 0;
}

// The shared counters are made anew, since their layout is this version's own.
static int restore_totals(struct supervisor *supervisor, const struct handed_totals *totals)
{
    supervisor->handshakes = totals->handshakes;
    supervisor->rekeys = totals->rekeys;
    supervisor->control.child.restarts = totals->control_restarts;
    supervisor->dataplane.child.restarts = totals->dataplane_restarts;
    supervisor->counters_fd = counters_create(supervisor->peers.max_peers);
    return supervisor->counters_fd < 0 ? supervisor->counters_fd
                                       : restore_counters(supervisor, totals);
}

// Reloads may have lowered max-clients below the slots in use, and taken every script away.
static int make_room(struct supervisor *supervisor, const struct handed_state *state)
{
    struct scripts *scripts = &supervisor->scripts;

    if (state->slots > CONFIG_MAX_CLIENTS)
        return -EBADMSG;
    if (peers_reserve(&supervisor->peers, state->slots) < 0 ||
        (state->scripts && !scripts->relay && supervisor->config->server.enabled &&
         !(scripts->relay = scripts_new_relay(supervisor, supervisor->config))))
        return -ENOMEM;
    supervisor_bound_memory(supervisor, (uint32_t)state->peer_count);
    return 0;
}

int restore_state(struct supervisor *supervisor, const struct handed_state *state)
{
    struct peers *peers = &supervisor->peers;
    int error = restore_device(&supervisor->device, &state->device);

    peers->last_generation = state->last_generation;
    peers->last_stream = state->last_stream;
    supervisor->dataplane.keys_sealed = state->keys_sealed;
    supervisor->process->drain = state->drain;
    watch_restore(&supervisor->process->watch, &state->logins);
    supervisor->sockets = state->sockets;
    for (unsigned i = 0; i < state->more_socket_count; i++)
        supervisor->more_sockets[i] = state->more_sockets[i];
    if (!error)
        error = make_room(supervisor, state);
    if (!error)
        error = restore_totals(supervisor, &state->totals);
    for (size_t i = 0; i < state->stored_count && !error; i++) {
        const struct handed_entry *entry = &state->stored[i];

        error = store_put(&supervisor->process->store, &entry->key, entry->data, entry->size,
                          entry->fd);
    }
    for (size_t i = 0; i < state->stream_count && !error; i++)
        error = restore_stream(peers, &state->streams[i]);
    for (size_t i = 0; i < state->peer_count && !error; i++)
        error = restore_peer(peers, &state->peers[i]);
    if (!error && state->scripts)
        error = hook_relay_restore(supervisor->scripts.relay, state->scripts);
    if (!error)
        dns_adopt(supervisor, &state->dns_process);
    supervisor->scripts.child.restarts = state->hooks_process.restarts;
    return error ? error : scripts_adopt(supervisor, &state->hooks_process);
}

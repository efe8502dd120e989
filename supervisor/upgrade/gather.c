#include "supervisor/upgrade/gather.h"

#include <errno.h>
#include <fcntl.h>

#include "supervisor/scripts/kept.h"
#include "supervisor/supervisor.h"
#include "supervisor/upgrade/handed_plan.h"

static bool gather_device(struct codec_memory *memory, struct handed_device *handed,
                          const struct device *device)
{
    *handed = (struct handed_device){.tun = device->tun,
                                     .peer = device->peer,
                                     .link = device->link,
                                     .dhcp_router = device->dhcp_router,
                                     .routed = device->routed,
                                     .paused = device->paused};
    if (!device->plan)
        return true;
    handed->routes = device->routes;
    handed->plan = plan_to_handed(memory, device->plan);
    return handed->plan;
}

static bool gather_store(struct codec_memory *memory, struct handed_state *state,
                         const struct store *store)
{
    const struct stored *entry;
    size_t count = 0;

    TAILQ_FOREACH (entry, &store->entries, next)
        count++;
    state->stored = codec_allocate(memory, count, sizeof(*state->stored));
    if (!state->stored)
        return false;
    TAILQ_FOREACH (entry, &store->entries, next)
        state->stored[state->stored_count++] =
            (struct handed_entry){entry->key, entry->data, entry->size, entry->fd};
    return true;
}

static bool gather_streams(struct codec_memory *memory, struct handed_state *state,
                           const struct peers *peers)
{
    const struct kept_stream *stream;
    size_t count = 0;

    LIST_FOREACH (stream, &peers->streams, next)
        count++;
    state->streams = codec_allocate(memory, count, sizeof(*state->streams));
    if (!state->streams)
        return false;
    LIST_FOREACH (stream, &peers->streams, next)
        state->streams[state->stream_count++] =
            (struct handed_stream){stream->id, stream->fd, stream->buffered, stream->buffered_size};
    return true;
}

static bool gather_peers(struct codec_memory *memory, struct handed_state *state,
                         const struct peers *peers)
{
    struct ip_prefix *prefixes = codec_allocate(memory, peers->route_count, sizeof(*prefixes));
    const struct peer_route *route;
    const struct kept_peer *peer;

    state->peers = codec_allocate(memory, peers->count, sizeof(*state->peers));
    if (!state->peers || !prefixes)
        return false;
    for (uint32_t slot = 0; (peer = peers_next(peers, &slot));) {
        struct handed_peer *handed = &state->peers[state->peer_count++];

        handed->state = peer->state;
        handed->record = peer->opaque;
        handed->record_size = peer->opaque_size;
        handed->routes = prefixes;
        LIST_FOREACH (route, &peer->routes, next)
            handed->routes[handed->route_count++] = route->prefix;
        prefixes += handed->route_count;
    }
    return true;
}

bool gather_totals(struct codec_memory *memory, struct handed_totals *totals,
                   const struct supervisor *supervisor)
{
    const struct counters *counters = supervisor->counters;
    uint32_t slots = supervisor->peers.max_peers;
    size_t count = 0;

    memcpy(totals->workers, counters->workers, sizeof(totals->workers));
    totals->handshakes = supervisor->handshakes;
    totals->rekeys = supervisor->rekeys;
    totals->control_restarts = supervisor->control.child.restarts;
    totals->dataplane_restarts = supervisor->dataplane.child.restarts;
    for (uint32_t slot = 0; slot < slots; slot++)
        count += counters->peers[slot].generation != 0;
    totals->peers = codec_allocate(memory, count, sizeof(*totals->peers));
    if (!totals->peers)
        return false;
    for (uint32_t slot = 0; slot < slots && totals->peer_count < count; slot++)
        if (counters->peers[slot].generation)
            totals->peers[totals->peer_count++] =
                (struct handed_counters){slot, counters->peers[slot]};
    return true;
}

static void pass_on(int fd)
{
    if (fd >= 0)
        fcntl(fd, F_SETFD, 0);
}

static void pass_sockets_on(const struct sockets *sockets)
{
    pass_on(sockets->data_fd);
    pass_on(sockets->probe_fd);
    for (unsigned i = 0; i < sockets->more_count; i++)
        pass_on(sockets->more_fds[i]);
    for (int kind = 0; kind < SOCKET_KIND_COUNT; kind++)
        pass_on(sockets->held[kind].fd);
}

static void pass_descriptors_on(const struct handed_state *state)
{
    pass_sockets_on(&state->sockets);
    for (unsigned i = 0; i < state->more_socket_count; i++)
        pass_sockets_on(&state->more_sockets[i]);
    pass_on(state->hooks_process.channel);
    pass_on(state->hooks_process.output);
    pass_on(state->dns_process.channel);
    pass_on(state->dns_process.output);
    pass_on(state->dataplane.process.channel);
    pass_on(state->dataplane.process.output);
    for (unsigned i = 0; i < state->device.tun.queue_count; i++)
        pass_on(state->device.tun.queues[i]);
    for (size_t i = 0; i < state->stored_count; i++)
        pass_on(state->stored[i].fd);
    for (size_t i = 0; i < state->stream_count; i++)
        pass_on(state->streams[i].fd);
    for (size_t i = 0; state->scripts && i < state->scripts->call_count; i++)
        pass_on(state->scripts->calls[i].pidfd);
}

int gather_state(struct codec_memory *memory, struct handed_state *state,
                 const struct supervisor *supervisor)
{
    const struct hook_relay *relay = supervisor->scripts.relay;

    state->start_time = supervisor->process->start_time;
    state->last_generation = supervisor->peers.last_generation;
    state->last_stream = supervisor->peers.last_stream;
    state->slots = supervisor->peers.max_peers;
    state->keys_sealed = supervisor->dataplane.keys_sealed;
    state->drain = supervisor->process->drain;
    state->sockets = supervisor->sockets;
    state->more_socket_count = config_listeners(supervisor->config) - 1;
    memcpy(state->more_sockets, supervisor->more_sockets, sizeof(state->more_sockets));
    state->hooks_process = child_keep(&supervisor->scripts.child);
    state->dns_process = child_keep(&supervisor->device.dns.child);
    state->dataplane = (struct handed_dataplane){child_keep(&supervisor->dataplane.child),
                                                 supervisor->upgrade.overlap.tally};
    state->scripts = relay ? hook_relay_save(memory, relay) : NULL;
    if ((relay && !state->scripts) || !gather_device(memory, &state->device, &supervisor->device) ||
        !gather_store(memory, state, &supervisor->process->store) ||
        !gather_streams(memory, state, &supervisor->peers) ||
        !gather_peers(memory, state, &supervisor->peers) ||
        !watch_save(memory, &state->logins, &supervisor->process->watch) ||
        !gather_totals(memory, &state->totals, supervisor))
        return -ENOMEM;
    pass_descriptors_on(state);
    return 0;
}

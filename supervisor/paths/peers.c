// Peers coming, moving and going, and their leases on the fast path. A peer costs nothing while it
// is idle: the dataplane asks for those that are busy, about once a second.
#include <linux/rtnetlink.h>
#include <stdlib.h>

#include "supervisor/paths/paths.h"
#include "supervisor/paths/peer.h"
#include "xdp/lease.h"

#define UNSERVED_PROBE_MS 10000 // between probes for a peer that no probe would help

// Answers on their way to the dataplane.
struct grants {
    struct paths *paths;
    uint32_t rules_version;
    uint64_t now_ms;
    unsigned count;
    struct msg_peer_path items[LEASES_A_MESSAGE];
};

static struct peer_path *find(const struct paths *paths, struct peer_ref ref)
{
    struct peer_path *peer = ref.slot < paths->settings.max_peers ? paths->peers[ref.slot] : NULL;

    return peer && peer->ref.generation == ref.generation ? peer : NULL;
}

// For at most LEASES_A_MESSAGE peers.
static void begin_grants(struct grants *grants, struct paths *paths)
{
    grants->paths = paths;
    grants->now_ms = clock_ms();
    grants->rules_version = verdict_prepare(paths);
    grants->count = 0;
}

static void send_grants(const struct grants *grants)
{
    struct paths *paths = grants->paths;

    if (!grants->count)
        return;
    if (paths->steering && !paths->leases_shared) {
        int map = steering_lease_map(paths->steering);

        paths->leases_shared = true;
        ipc_send_message(paths->dataplane,
                         &(struct ipc_message){MSG_DP_LEASES, .fds = &map, .fd_count = 1});
    }
    ipc_send_message(paths->dataplane,
                     &(struct ipc_message){MSG_PEER_PATHS, .tail = grants->items,
                                           .tail_size = grants->count * sizeof(*grants->items)});
}

static struct msg_peer_path *grant(struct grants *grants, const struct peer_path *peer)
{
    struct msg_peer_path *item = &grants->items[grants->count++];

    *item = (struct msg_peer_path){.peer = peer->ref,
                                   .remote = peer->remote,
                                   .local = peer->local,
                                   .hop = peer->hop,
                                   .style = peer->probe.style,
                                   .ports = peer->inspection.ports,
                                   .merges = peer->merges,
                                   .send_until_ms = peer->probed_ms + LEASE_MS,
                                   .receive_until_ms = peer->wanted_ms + LEASE_MS};
    return item;
}

static void unsteer(struct paths *paths, struct peer_path *peer)
{
    if (peer->steered)
        steering_delete_flow(paths->steering, &peer->remote, &peer->local, peer->ref.slot);
    peer->steered = false;
}

static void steer(struct paths *paths, struct peer_path *peer)
{
    struct steer_flow flow = {.slot = peer->ref.slot, .no_opcode = peer->static_key};

    if (paths->steering)
        peer->steered |= steering_add_flow(paths->steering, &peer->remote, &peer->local, flow) == 0;
}

// An IPv4 look-up fails by itself once its source address has gone. An IPv6 one does not.
static bool source_is_gone(struct paths *paths, const struct peer_path *peer)
{
    struct endpoint own = {.addr = peer->local.addr, .scope = peer->remote.scope};
    struct kernel_route route;

    return !ip_is_v4(&own.addr) &&
           (route_get(paths, &own, NULL, &route) < 0 || route.type != RTN_LOCAL);
}

// With no `local`, OpenVPN sends from whichever address the kernel picks, and so a client moves
// when its host does. Returns true if the dataplane is told to move.
static bool roam(struct grants *grants, struct peer_path *peer, bool routed)
{
    struct paths *paths = grants->paths;
    struct kernel_route route;

    if (ip_is_set(&paths->outers[0].local) || !ip_is_set(&paths->outers[0].remote) ||
        route_get(paths, &peer->remote, &(struct endpoint){.port = peer->local.port}, &route) < 0 ||
        route.ifindex == paths->tunnel || !ip_is_set(&route.source))
        return false;

    // An address that the peer chose to talk to is kept for as long as it works.
    bool was_preferred = ip_equal(&peer->preferred, &peer->local.addr);

    peer->preferred = route.source;
    if (ip_equal(&route.source, &peer->local.addr) ||
        (routed && !was_preferred && !source_is_gone(paths, peer)))
        return false;
    verdict_refuse(peer, "this host's address is changing");
    grant(grants, peer)->new_local = route.source;
    return true;
}

static bool has_addresses(const struct peer_path *peer)
{
    return ip_is_set(&peer->remote.addr) && ip_is_set(&peer->local.addr) &&
           ip_family(&peer->remote.addr) == ip_family(&peer->local.addr);
}

// Returns true if the answer is not the same as before.
static bool look_up_route(struct paths *paths, struct peer_path *peer)
{
    struct kernel_route old = peer->route;

    peer->routed_in_sweep = paths->sweep_number;
    peer->marked_ifindex = 0;
    if (route_get(paths, &peer->remote, &peer->local, &peer->route) < 0)
        peer->route = (struct kernel_route){.type = RTN_UNREACHABLE};
    return peer->route.type != old.type || peer->route.ifindex != old.ifindex ||
           !ip_equal(&peer->route.next, &old.next);
}

// Returns why no probe is of any use, or NULL.
static const char *rule_out(const struct peer_path *peer, const struct udp_group *prober)
{
    if (peer->route.type == RTN_LOCAL)
        return "it is on this host";
    return prober ? NULL : "it has no socket";
}

// With `probes`, the kernel is asked anew. A peer whose route has changed is probed in any case.
static void serve(struct grants *grants, struct peer_path *peer, bool probes)
{
    struct paths *paths = grants->paths;
    bool routes_again = peer->routed_in_sweep != paths->sweep_number;

    if (peer->stream) {
        verdict_refuse(peer, NULL);
        return;
    }
    // A static-key caller has had no packet from which to learn its own address.
    if (ip_is_set(&peer->remote.addr) && !ip_is_set(&peer->local.addr) && roam(grants, peer, false))
        return;
    if (!has_addresses(peer)) {
        verdict_refuse(peer, "its addresses are not known yet");
        return;
    }
    if (routes_again) {
        probes |= look_up_route(paths, peer);
        if (roam(grants, peer, peer->route.type != RTN_UNREACHABLE))
            return;
    }

    const struct udp_group *prober = outer_prober(paths, &peer->local);
    const char *reason = rule_out(peer, prober);

    if (reason) {
        verdict_refuse(peer, reason);
        verdict_place(paths, peer);
    } else {
        if (probes || !peer->probed_ms) {
            peer->probed_ms = grants->now_ms;
            probe_send(prober->probe_fd, prober->family, &peer->local, &peer->remote, paths->stack,
                       &peer->probe);
        }
        verdict_reach(paths, peer, grants->rules_version);
        if (peer->wanted_ms == grants->now_ms && (peer->hop.port == PORT_NONE || peer->inlet))
            merging_renew(paths, grants->rules_version);
    }
    // Now and then again, in case a peer that briefly shared the endpoint has taken the flow away.
    if (peer->inspection.ports && (routes_again || !peer->steered))
        steer(paths, peer);
    // An idle peer gets no lease, but one that it may still hold is taken back.
    if (grants->now_ms < peer->wanted_ms + 2ULL * LEASE_MS)
        grant(grants, peer);
}

// A probe spends a little of a quota, and tells little where the NIC or a rule is in the way.
static bool is_worth_a_probe(const struct grants *grants, const struct peer_path *peer)
{
    return !(peer->inspection.obstructed || !grants->paths->port_serial) ||
           grants->now_ms >= peer->probed_ms + UNSERVED_PROBE_MS;
}

void peers_on_wanted(void *context, struct ipc_message *message)
{
    struct msg_lease_wanted wanted;
    size_t count = message->tail_size / sizeof(wanted);
    struct grants grants;

    begin_grants(&grants, context);
    for (size_t i = 0; i < count && i < LEASES_A_MESSAGE; i++) {
        memcpy(&wanted, (const char *)message->tail + i * sizeof(wanted), sizeof(wanted));

        struct peer_path *peer = find(context, wanted.peer);

        if (!peer)
            continue;
        peer->wanted_ms = grants.now_ms;
        peer->sending = wanted.sending;
        if (wanted.heard_on && wanted.heard_on != peer->ifindex)
            peer->inlet = wanted.heard_on;
        // A probe must not keep a firewall open for a peer to which OpenVPN would send nothing.
        serve(&grants, peer, peer->sending && is_worth_a_probe(&grants, peer));
    }
    send_grants(&grants);
}

bool peers_sweep(struct paths *paths, uint32_t *slot, bool changed, bool probes)
{
    struct grants grants;
    unsigned served = 0;

    for (; *slot < paths->peer_slots && served < LEASES_A_MESSAGE; ++*slot) {
        struct peer_path *peer = paths->peers[*slot];

        // A path MTU that was learned expires without any event.
        if (!peer || (!changed && !peer->route.mtu))
            continue;
        if (served++ == 0)
            begin_grants(&grants, paths);

        bool busy = grants.now_ms < peer->wanted_ms + LEASE_MS;

        serve(&grants, peer, probes && busy && peer->sending);
    }
    if (served)
        send_grants(&grants);
    return *slot < paths->peer_slots;
}

static void forget(struct paths *paths, struct peer_path *peer)
{
    unsteer(paths, peer);
    merging_object(paths, &peer->objects, false);
    paths->peers[peer->ref.slot] = NULL;
    free(peer->reason);
    free(peer);
}

// A peer that has just come or moved is taken to be busy, so that its first packets are fast.
static void move(struct paths *paths, struct peer_path *peer, const struct endpoint *remote,
                 const struct endpoint *local)
{
    struct grants grants;

    if (endpoint_equal(remote, &peer->remote) && endpoint_equal(local, &peer->local) &&
        peer->wanted_ms)
        return;
    unsteer(paths, peer);
    verdict_refuse(peer, NULL);
    begin_grants(&grants, paths);
    peer->remote = *remote;
    peer->local = *local;
    peer->probe = (struct probe){.result = PROBE_UNSEEN};
    peer->probed_ms = peer->inlet = 0;
    peer->wanted_ms = grants.now_ms;
    peer->sending = true;
    peer->routed_in_sweep = paths->sweep_number - 1;
    serve(&grants, peer, true);
    send_grants(&grants);
}

void paths_peer_set(struct paths *paths, const struct msg_peer *message)
{
    struct peer_path *peer = find(paths, message->peer);
    uint32_t slot = message->peer.slot;

    if (slot >= paths->settings.max_peers)
        return;
    if (!peer) {
        if (paths->peers[slot])
            forget(paths, paths->peers[slot]);
        peer = malloc(sizeof(*peer));
        if (!peer)
            return; // it stays on the socket
        *peer = (struct peer_path){.ref = message->peer,
                                   .stream = message->stream != 0,
                                   .static_key = message->format.static_key};
        paths->peers[slot] = peer;
        if (slot >= paths->peer_slots)
            paths->peer_slots = slot + 1;
    }
    move(paths, peer, &message->remote, &message->local);
}

void paths_peer_floated(struct paths *paths, const struct msg_float *floated)
{
    struct peer_path *peer = find(paths, floated->peer);

    if (peer && floated->moved)
        move(paths, peer, &floated->remote, &floated->local);
}

void paths_peer_delete(struct paths *paths, struct peer_ref ref)
{
    struct peer_path *peer = find(paths, ref);

    if (peer)
        forget(paths, peer);
}

void peers_forget(struct paths *paths)
{
    for (; paths->peer_slots; paths->peer_slots--)
        if (paths->peers[paths->peer_slots - 1])
            forget(paths, paths->peers[paths->peer_slots - 1]);
    paths->leases_shared = false;
}

bool paths_peer_status(const struct paths *paths, struct peer_ref ref,
                       struct paths_peer_status *status)
{
    const struct peer_path *peer = find(paths, ref);

    if (!peer)
        return false;

    const struct link *link = link_find(paths, peer->ifindex);

    *status = (struct paths_peer_status){.way = peer->stream ? "tcp" : "socket",
                                         .interface = link ? link->is.name : "",
                                         .reason = peer->reason ? peer->reason : "",
                                         .mtu = peer->mtu};
    if (peer->hop.port != PORT_NONE)
        status->way = paths->ports[peer->hop.port].dpdk ? "dpdk" : "af_xdp";
    return true;
}

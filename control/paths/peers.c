// Each peer's path out, and its flow in the XDP program for the way in.
#include <linux/rtnetlink.h>
#include <stdlib.h>

#include "common/log.h"
#include "control/paths/conntrack.h"
#include "control/paths/state.h"

struct peer_path {
    struct path path;
    struct peer_ref ref;
    struct endpoint remote, local;
    struct ip_addr preferred; // the source that the kernel last chose for it
    struct tracked_flow flow;
    unsigned renewal_number;
    bool stream, static_key;
    bool steered;
};

static struct peer_path *find(const struct paths *paths, struct peer_ref ref)
{
    struct peer_path *peer = ref.slot < paths->settings.max_peers ? paths->peers[ref.slot] : NULL;

    return peer && peer->ref.generation == ref.generation ? peer : NULL;
}

static void announce(struct paths *paths, struct path *path)
{
    const struct peer_path *peer = CONTAINER_OF(path, struct peer_path, path);
    struct msg_peer_path message = {.peer = peer->ref, .remote = peer->remote, .hop = path->hop};

    ipc_send(paths->dataplane, MSG_PEER_PATH, &message, sizeof(message));
}

static void unsteer(struct paths *paths, struct peer_path *peer)
{
    if (peer->steered)
        steering_delete_flow(paths->steering, &peer->remote, &peer->local, peer->ref.slot);
    peer->steered = false;
}

// Repeated at each sweep, in case a peer that briefly shared the endpoint has taken it away.
static void steer(struct paths *paths, struct peer_path *peer)
{
    struct steer_flow flow = {.slot = peer->ref.slot, .no_opcode = peer->static_key};

    if (peer->flow.rewritten)
        unsteer(paths, peer);
    else if (paths->steering)
        peer->steered |= steering_add_flow(paths->steering, &peer->remote, &peer->local, flow) == 0;
}

static void track(struct paths *paths, struct peer_path *peer)
{
    if (!paths->steering && !paths->settings.dpdk_count &&
        (paths->settings.mode == PATHS_SOCKET || paths->steering_error))
        return;
    if (peer->renewal_number == paths->renewal_number)
        return;
    peer->renewal_number = paths->renewal_number;
    conntrack_keep(paths->conntrack, &peer->local, &peer->remote, &peer->flow);
    if (peer->flow.rewritten && !paths->rewriting_logged) {
        paths->rewriting_logged = true;
        log_warning("%s: using kernel sockets for this peer and any like it: the host's NAT "
                    "rewrites its packets",
                    endpoint_text(&peer->remote).text);
    }
}

// An IPv4 look-up fails by itself once its source address has gone. An IPv6 one does not.
static bool source_is_gone(struct paths *paths, const struct peer_path *peer)
{
    struct endpoint own = {.addr = peer->local.addr, .scope = peer->remote.scope};
    struct route route;

    return !ip_is_v4(&own.addr) &&
           (route_get(paths, &own, NULL, &route) < 0 || route.type != RTN_LOCAL);
}

// With no `local`, OpenVPN sends from whichever address the kernel picks, and so a client moves
// when its host does. Returns true if the dataplane has been told to move.
static bool roam(struct paths *paths, struct peer_path *peer, bool routed)
{
    struct msg_peer_path message = {.peer = peer->ref, .remote = peer->remote};
    struct route route;

    if (ip_is_set(&paths->outer.local) || !ip_is_set(&paths->outer.remote) ||
        route_get(paths, &peer->remote, &(struct endpoint){.port = peer->local.port}, &route) < 0 ||
        route.ifindex == paths->tunnel || !ip_is_set(&route.source))
        return false;

    // An address that the peer chose to talk to is kept for as long as it works.
    bool was_preferred = ip_equal(&peer->preferred, &peer->local.addr);

    peer->preferred = route.source;
    if (ip_equal(&route.source, &peer->local.addr) || (routed && !was_preferred))
        return false;
    path_block(paths, &peer->path, "this host's address is changing");
    message.new_local = route.source;
    message.hop = peer->path.hop;
    ipc_send(paths->dataplane, MSG_PEER_PATH, &message, sizeof(message));
    return true;
}

// A full-size path through a port changes only with some event. A learned MTU just expires.
static bool is_settled(const struct paths *paths, const struct peer_path *peer)
{
    const struct link *link = link_find(paths, peer->path.ifindex);

    return peer->path.port_serial && !peer->flow.rewritten && link &&
           peer->path.mtu == link->is.mtu;
}

static void refresh(struct paths *paths, struct path *path)
{
    struct peer_path *peer = CONTAINER_OF(path, struct peer_path, path);
    struct route route;

    if (peer->stream) {
        path_block(paths, path, "");
        return;
    }
    // A static-key caller has had no packet from which to learn its own address.
    if (ip_is_set(&peer->remote.addr) && !ip_is_set(&peer->local.addr) && roam(paths, peer, false))
        return;
    if (!ip_is_set(&peer->remote.addr) || !ip_is_set(&peer->local.addr) ||
        ip_family(&peer->remote.addr) != ip_family(&peer->local.addr)) {
        path_block(paths, path, "its addresses are not known yet");
        return;
    }
    track(paths, peer);
    if (paths->quiet && is_settled(paths, peer)) {
        steer(paths, peer);
        return;
    }
    if (route_get(paths, &peer->remote, &peer->local, &route) < 0 || source_is_gone(paths, peer))
        route = (struct route){.type = RTN_UNREACHABLE};
    if (roam(paths, peer, route.type != RTN_UNREACHABLE))
        return;
    path->obstacle = peer->flow.rewritten ? "the host's NAT rewrites its packets" : NULL;
    path_follow(paths, path, &route);
    steer(paths, peer);
}

static void forget(struct paths *paths, struct peer_path *peer)
{
    unsteer(paths, peer);
    path_remove(paths, &peer->path);
    paths->peers[peer->ref.slot] = NULL;
    free(peer);
}

static void move(struct paths *paths, struct peer_path *peer, const struct endpoint *remote,
                 const struct endpoint *local)
{
    if (!endpoint_equal(remote, &peer->remote) || !endpoint_equal(local, &peer->local)) {
        unsteer(paths, peer);
        peer->remote = *remote;
        peer->local = *local;
        peer->flow = (struct tracked_flow){0};
    }
    // The dataplane may have put it back on the socket, so even the same hop is sent again.
    peer->path.port_serial = 0;
    peer->renewal_number = paths->renewal_number - 1;
    refresh(paths, &peer->path);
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
        *peer = (struct peer_path){.path = {.refresh = refresh, .announce = announce},
                                   .ref = message->peer,
                                   .static_key = message->format.static_key};
        path_add(paths, &peer->path);
        paths->peers[slot] = peer;
    }
    peer->stream = message->stream != 0;
    if (peer->stream)
        unsteer(paths, peer);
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
    for (uint32_t slot = 0; paths->peers && slot < paths->settings.max_peers; slot++)
        if (paths->peers[slot])
            forget(paths, paths->peers[slot]);
}

bool paths_peer_status(const struct paths *paths, struct peer_ref ref,
                       struct paths_peer_status *status)
{
    const struct peer_path *peer = find(paths, ref);

    if (!peer)
        return false;

    const struct link *link = link_find(paths, peer->path.ifindex);
    unsigned port = peer->path.hop.port;

    *status = (struct paths_peer_status){.way = peer->stream ? "tcp" : "socket",
                                         .interface = link ? link->is.name : "",
                                         .reason = path_reason(paths, &peer->path),
                                         .mtu = peer->path.mtu};
    if (port != PORT_NONE)
        status->way = paths->ports[port].dpdk ? "dpdk" : "af_xdp";
    return true;
}

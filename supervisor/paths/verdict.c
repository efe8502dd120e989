// Whether the fast path may repeat what the kernel did with a peer's probe, and on which ports it
// may take the peer's packets.
#include <linux/rtnetlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "common/log.h"
#include "supervisor/paths/peer.h"

static void set_reason(struct peer_path *peer, const char *reason)
{
    if (reason && peer->reason && strcmp(reason, peer->reason) == 0)
        return;
    free(peer->reason);
    peer->reason = reason ? strdup(reason) : NULL;
}

void verdict_refuse(struct peer_path *peer, const char *reason)
{
    peer->hop = (struct next_hop){.port = PORT_NONE};
    peer->inspection = (struct inspection){0};
    peer->merges = false;
    set_reason(peer, reason);
}

// For a reason that lasts until the operator does something. Each is logged once.
static const char *tell(struct paths *paths, const struct peer_path *peer, const char *reason)
{
    for (size_t i = 0; i < ARRAY_SIZE(paths->told); i++) {
        if (!paths->told[i]) {
            paths->told[i] = strdup(reason);
            log_warning("%s: using kernel sockets for this peer and any like it: %s",
                        endpoint_text(&peer->remote).text, reason);
        }
        if (!paths->told[i] || strcmp(paths->told[i], reason) == 0)
            break;
    }
    return reason;
}

uint32_t verdict_prepare(struct paths *paths)
{
    return inspector_refresh(paths->inspector);
}

static bool finds_device_obstacle(struct paths *paths, const struct inspected_flow *flow,
                                  enum inspected_direction direction, char *reason)
{
    const struct inspected_device *devices = direction == INSPECT_IN ? flow->in : flow->out;
    unsigned count = direction == INSPECT_IN ? flow->in_count : flow->out_count;

    for (unsigned i = 0; i < count; i++)
        if (inspect_device(paths->inspector, &devices[i], direction, flow, reason))
            return true;
    return false;
}

// `dataplane xdp` gives up quotas and shapers, but never lets a packet past IPsec.
static bool finds_obstacle(struct paths *paths, struct inspected_flow *flow,
                           const struct path_port *port, bool sends, char *reason)
{
    if (paths->settings.mode == PATHS_XDP)
        return inspect_ipsec(paths->inspector, flow, reason);
    return !stack_ascend(paths->stack, port->about.ifindex, &flow->in, &flow->in_count, reason) ||
           finds_device_obstacle(paths, flow, INSPECT_IN, reason) ||
           (sends && finds_device_obstacle(paths, flow, INSPECT_OUT, reason)) ||
           inspect_flow(paths->inspector, flow, reason);
}

// An obstacle at the port by which a peer sends keeps it off every port.
static void inspect(struct paths *paths, struct peer_path *peer, const struct descent *descent,
                    const struct path_port *out)
{
    struct inspected_flow flow = {.local = peer->local,
                                  .remote = peer->remote,
                                  .out = descent->devices,
                                  .out_count = descent->count,
                                  .pass_tos = paths->settings.pass_tos};
    struct inspection *inspection = &peer->inspection;
    char reason[INSPECT_REASON_SIZE];

    for (const struct path_port *port = paths->ports; port < paths->ports + MAX_PORTS; port++) {
        if (port->state != PORT_OPEN)
            continue;
        if (!finds_obstacle(paths, &flow, port, port == out, reason)) {
            inspection->ports |= 1U << port->about.port;
        } else if (port == out) {
            inspection->ports = 0;
            inspection->obstructed = true;
            set_reason(peer, tell(paths, peer, reason));
            return;
        }
    }
    flow.in_count = 0;
    inspection->watched = !out && paths->settings.mode != PATHS_XDP &&
                          (finds_device_obstacle(paths, &flow, INSPECT_OUT, reason) ||
                           inspect_flow(paths->inspector, &flow, reason));
}

static bool is_watched_at_nic(struct paths *paths, struct inspected_flow *flow, unsigned nic)
{
    char reason[INSPECT_REASON_SIZE];

    return !stack_ascend(paths->stack, nic, &flow->in, &flow->in_count, reason) ||
           finds_device_obstacle(paths, flow, INSPECT_IN, reason);
}

static bool is_watched_below(struct paths *paths, struct inspected_flow *flow, unsigned ifindex)
{
    uint32_t nics[MAX_PORTS];
    unsigned count = stack_nics(paths->stack, ifindex, nics, MAX_PORTS);
    bool watched = count == MAX_PORTS;

    for (unsigned i = 0; i < count && !watched; i++)
        watched = is_watched_at_nic(paths, flow, nics[i]);
    return watched;
}

// Its packets come in by the way that ours leave, or by the one on which they have been heard.
static bool is_watched_coming_in(struct paths *paths, const struct peer_path *peer,
                                 const struct descent *descent)
{
    struct inspected_flow flow = {.local = peer->local,
                                  .remote = peer->remote,
                                  .out = descent->devices,
                                  .out_count = descent->count};
    char reason[INSPECT_REASON_SIZE];

    if (paths->settings.mode == PATHS_XDP ||
        (peer->inspection.ports && !peer->inlet && peer->inspection.out != PORT_NONE))
        return false;
    return inspect_flow(paths->inspector, &flow, reason) ||
           (descent->count &&
            is_watched_at_nic(paths, &flow, descent->devices[descent->count - 1].ifindex)) ||
           is_watched_below(paths, &flow, peer->ifindex) ||
           (peer->inlet && is_watched_below(paths, &flow, peer->inlet));
}

static void inspect_if_changed(struct paths *paths, struct peer_path *peer,
                               const struct descent *descent, const struct path_port *out,
                               uint32_t rules_version)
{
    struct inspection now = {.rules_version = rules_version,
                             .stack_version = stack_version(paths->stack),
                             .port_serial = paths->port_serial,
                             .out = out ? out->about.port : PORT_NONE,
                             .inlet = peer->inlet,
                             .trail = peer->probe.trail};

    if (memcmp(&now, &peer->inspection, offsetof(struct inspection, ports)) == 0)
        return;
    peer->inspection = now;
    // A bond may receive on any member, and fail over to it.
    if (descent->bond)
        ports_for_interface(paths, descent->bond, false);
    inspect(paths, peer, descent, out);
    peer->inspection.watched_in = is_watched_coming_in(paths, peer, descent);
}

static const char *fault_of_probe(struct paths *paths, const struct peer_path *peer)
{
    const struct link *link = link_get(paths, peer->ifindex);

    if (peer->probe.result == PROBE_UNROUTABLE)
        return "there is no route to it";
    if (peer->probe.result == PROBE_FORBIDDEN)
        return "the host's firewall drops its packets";
    for (unsigned i = 0; i < peer->probe.trail.count; i++)
        if (peer->probe.trail.ifindexes[i] == paths->tunnel)
            return "it is routed into the tunnel itself";
    if (link && !link->is.carrier)
        return "the link is down";
    if (peer->probe.result == PROBE_UNSEEN)
        return "the next hop's MAC address is not known, or IPsec takes its packets";
    if (peer->probe.result == PROBE_REWRITTEN)
        return tell(paths, peer, "the host's NAT rewrites its packets");
    return peer->route.encapsulated ? "its route encapsulates packets" : NULL;
}

static const char *find_port(struct paths *paths, const struct descent *descent,
                             struct path_port **port, char reason[INSPECT_REASON_SIZE])
{
    struct link *nic = link_get(paths, descent->devices[descent->count - 1].ifindex);

    if (!nic || !nic->is.carrier)
        return "the link is down";
    *port = port_for_link(paths, nic, false);
    if (!*port && paths->settings.mode == PATHS_SOCKET)
        return nic->refusal;
    if (!*port && nic->refusal[0]) {
        snprintf(reason, INSPECT_REASON_SIZE, "%s: %.140s", nic->is.name, nic->refusal);
        return reason;
    }
    return *port && (*port)->state == PORT_OPEN ? NULL : "the port is not open yet";
}

static uint32_t mtu_of(struct paths *paths, struct peer_path *peer, const struct descent *descent)
{
    const struct link *link = link_get(paths, peer->ifindex);
    uint32_t mtu = link ? link->is.mtu : 0;

    if (peer->marked_ifindex != peer->ifindex) {
        peer->marked_ifindex = peer->ifindex;
        peer->marked_mtu = routes_marked_mtu(paths, &peer->remote, &peer->local, peer->ifindex);
    }
    mtu = MIN(mtu, peer->marked_mtu);
    if (descent->count)
        mtu = MIN(mtu, descent->mtu);
    return peer->route.mtu ? MIN(mtu, peer->route.mtu) : mtu;
}

void verdict_place(struct paths *paths, struct peer_path *peer)
{
    peer->ifindex = peer->route.ifindex;
    peer->mtu = mtu_of(paths, peer, &(struct descent){0});
}

static const char *fault_of_frame(struct paths *paths, const struct peer_path *peer,
                                  const struct descent *descent)
{
    const struct probe *probe = &peer->probe;

    if (probe->result != PROBE_SEEN)
        return "the kernel wraps its packets";

    bool switched = stack_is_switched(paths->stack, descent, probe->destination);

    if (descent->bridge.ifindex)
        hints_expect_member(paths, probe->destination, switched ? descent->bridge.member : 0);
    return switched ? NULL : "the bridge has not learned where the next hop is";
}

void verdict_reach(struct paths *paths, struct peer_path *peer, uint32_t rules_version)
{
    const struct probe *probe = &peer->probe;
    struct descent descent = {0};
    char oddity[INSPECT_REASON_SIZE];
    struct path_port *port = NULL;
    const char *fault;

    peer->hop = (struct next_hop){.port = PORT_NONE};
    peer->ifindex = probe->trail.count ? probe->trail.ifindexes[0] : peer->route.ifindex;
    fault = fault_of_probe(paths, peer);
    if (probe->trail.count && !stack_descend(paths->stack, &probe->trail, &descent, oddity)) {
        descent = (struct descent){0};
        fault = fault ? fault : oddity;
    }
    if (!fault)
        fault = find_port(paths, &descent, &port, oddity);
    if (!fault)
        fault = fault_of_frame(paths, peer, &descent);
    if (peer->ifindex == peer->route.ifindex &&
        (probe->result == PROBE_SEEN || probe->result == PROBE_UNSEEN))
        hints_expect_mac(paths, peer->ifindex, &peer->route.next, probe->destination);
    peer->mtu = mtu_of(paths, peer, &descent);
    inspect_if_changed(paths, peer, &descent, fault ? NULL : port, rules_version);
    merging_object(paths, &peer->objects, peer->inspection.watched_in);
    // Linux spoils the checksums of merged datagrams that NAT rewrites for a device with no
    // offload.
    peer->merges = probe->result == PROBE_SEEN && descent.count && !peer->inspection.obstructed &&
                   !peer->inspection.watched;
    if (fault)
        set_reason(peer, fault);
    if (fault || peer->inspection.obstructed)
        return;
    set_reason(peer, NULL);
    peer->hop = (struct next_hop){.port = (uint16_t)port->about.port,
                                  .vlan = descent.vlan,
                                  .mtu = MIN(peer->mtu, port->report.max_mtu)};
    peer->hop.may_detour = peer->merges && paths->settings.mode == PATHS_AUTO && !port->dpdk &&
                           !port->report.zero_copy;
    memcpy(peer->hop.source, probe->source, MAC_SIZE);
    memcpy(peer->hop.destination, probe->destination, MAC_SIZE);
}

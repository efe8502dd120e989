// The daemon's UDP listeners. It attaches to the interface that each one's peers will evidently use
// before any of them does: attaching resets the link of many NICs.
#include <errno.h>
#include <stdlib.h>

#include "common/log.h"
#include "supervisor/paths/paths.h"
#include "supervisor/paths/probe.h"
#include "supervisor/paths/state.h"

#define MAX_CANDIDATES 64

// The Ethernet interfaces that hold `local`, or without it any address.
struct candidates {
    const struct paths *paths;
    const struct ip_addr *local;
    unsigned ifindexes[MAX_CANDIDATES];
    unsigned count;
};

static bool is_specific(const struct ip_addr *addr)
{
    return addr && ip_is_set(addr) && !(ip_is_v4(addr) && ip_to_v4(addr) == 0);
}

static void consider_address(const struct link_address *address, void *context)
{
    struct candidates *found = context;
    const struct ip_addr *local = found->local, *addr = &address->prefix.addr;

    if (address->ifindex == found->paths->tunnel || !ip_is_set(addr))
        return;
    if (ip_is_set(local) ? !ip_equal(addr, local) : address->scope != RT_SCOPE_UNIVERSE)
        return;
    for (unsigned i = 0; i < found->count; i++)
        if (found->ifindexes[i] == address->ifindex)
            return;
    if (found->count < MAX_CANDIDATES)
        found->ifindexes[found->count++] = address->ifindex;
}

// A service address on lo, say, tells nothing of where its packets arrive.
static struct candidates find_candidates(struct paths *paths, const struct outer_socket *outer)
{
    struct candidates all = {paths, &outer->local}, ethernet = {paths};

    link_dump_addresses(paths->netlink, consider_address, &all);
    for (unsigned i = 0; i < all.count; i++) {
        const struct link *link = link_get(paths, all.ifindexes[i]);

        if (link && link->is.ethernet)
            ethernet.ifindexes[ethernet.count++] = all.ifindexes[i];
    }
    return ethernet;
}

static unsigned by_default_route(struct paths *paths)
{
    struct table_route *routes, best = {0};
    int count = routes_dump(paths, &routes);

    for (int i = 0; i < count; i++) {
        const struct table_route *route = &routes[i];

        if (route->prefix.length == 0 && route->type == RTN_UNICAST &&
            route->ifindex != paths->tunnel && (!best.ifindex || route->metric < best.metric))
            best = *route;
    }
    free(routes);
    return best.ifindex;
}

static struct link *find_outer(struct paths *paths, const struct outer_socket *outer)
{
    struct endpoint from = {.addr = outer->local};
    struct kernel_route route;

    if (paths->settings.bind_device[0])
        return link_get_by_name(paths, paths->settings.bind_device);
    if (ip_is_set(&outer->remote)) {
        if (route_get(paths, &(struct endpoint){.addr = outer->remote}, &from, &route) < 0)
            return NULL;
        return link_get(paths, route.ifindex);
    }
    if (prefix_contains(&(struct ip_prefix){ip_from_v4(0x7f000000), 8}, &outer->local))
        return link_get_by_name(paths, "lo");
    if (paths->settings.dpdk_count && !ip_is_set(&outer->local))
        return NULL;

    struct candidates found = find_candidates(paths, outer);

    return link_get(paths, found.count == 1 ? found.ifindexes[0] : by_default_route(paths));
}

// With no evident interface, `dataplane xdp` is satisfied by any that peers might use.
static int require_any(struct paths *paths, const struct outer_socket *outer)
{
    struct candidates found = find_candidates(paths, outer);
    bool refused = false;

    for (unsigned i = 0; i < found.count; i++) {
        if (!link_get(paths, found.ifindexes[i])->is.up)
            continue;
        if (ports_for_interface(paths, found.ifindexes[i], false) == 0)
            return 0;
        refused = true;
    }
    if (ports_load_steering(paths) < 0)
        log_error("dataplane xdp: cannot load a BPF program: %s", strerror(-paths->steering_error));
    else if (refused)
        log_error("dataplane xdp: cannot use AF_XDP on any interface");
    return paths->steering_error || refused ? -ENODEV : 0;
}

static int attach(struct paths *paths, struct outer_socket *outer, bool required)
{
    struct link *link = outer->wanted ? find_outer(paths, outer) : NULL;

    if (link && link->is.ifindex == paths->tunnel)
        link = NULL;
    // An interface that is down gets another try when it comes up.
    outer->wanted = link && !link->is.up;
    if (link && link->is.up)
        return ports_for_interface(paths, link->is.ifindex, required) && required ? -ENODEV : 0;
    return required && !paths->settings.dpdk_count ? require_any(paths, outer) : 0;
}

int outer_attach(struct paths *paths, bool required)
{
    int error = 0;

    for (unsigned i = 0; i < MAX_LISTENERS && !error; i++)
        if (paths->outers[i].wanted)
            error = attach(paths, &paths->outers[i], required);
    return error;
}

int paths_prepare(struct paths *paths, unsigned listener, const struct ip_addr *local,
                  const struct ip_addr *remote)
{
    struct outer_socket *outer = &paths->outers[listener];

    outer->wanted = paths->settings.mode != PATHS_SOCKET;
    outer->local = is_specific(local) ? *local : (struct ip_addr){{0}};
    outer->remote = is_specific(remote) ? *remote : (struct ip_addr){{0}};
    links_refresh(paths);
    stack_outdate(paths->stack);
    return attach(paths, outer, paths->settings.mode == PATHS_XDP);
}

void paths_set_sockets(struct paths *paths, unsigned listener, const struct udp_group *group)
{
    struct outer_socket *outer = &paths->outers[listener];
    int error = group->probe_fd < 0 ? 0 : probe_prepare(group->probe_fd);

    if (error)
        log_warning("Using kernel sockets for all peers of %s: cannot probe their paths: %s",
                    endpoint_text(&group->local).text, strerror(-error));
    outer->group = *group;
    outer->probes = group->probe_fd >= 0 && !error;
    merging_follow_sockets(paths);
    ports_witness_samples(paths);
}

// Chosen as the dataplane chooses its socket, so that a probe takes the way of the peer's packets.
const struct udp_group *outer_prober(const struct paths *paths, const struct endpoint *local)
{
    const struct outer_socket *best = NULL;
    unsigned best_fit = 0;

    for (unsigned i = 0; i < MAX_LISTENERS; i++) {
        const struct udp_group *group = &paths->outers[i].group;
        unsigned fit;

        if (!group->data_count)
            continue;
        fit = listener_fit(&group->local, group->family, local);
        if (!best || fit > best_fit) {
            best = &paths->outers[i];
            best_fit = fit;
        }
    }
    return best && best->probes ? &best->group : NULL;
}

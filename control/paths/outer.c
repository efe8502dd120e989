// Attaches to the interface that peers will evidently use, before any of them does: attaching
// resets the link of many NICs.
#include <errno.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>

#include "common/log.h"
#include "control/paths/state.h"

struct search {
    const struct paths *paths;
    unsigned ifindex;
    bool ambiguous;
};

static bool is_specific(const struct ip_addr *addr)
{
    return addr && ip_is_set(addr) && !(ip_is_v4(addr) && ip_to_v4(addr) == 0);
}

static void consider_address(const struct nlmsghdr *message, void *context)
{
    const struct nlattr *fields[IFA_LOCAL + 1];
    const struct ifaddrmsg *header =
        netlink_parse(message, sizeof(*header), fields, ARRAY_SIZE(fields));
    struct search *search = context;
    const struct ip_addr *local = &search->paths->outer.local;
    struct ip_addr addr;

    if (!header || header->ifa_index == search->paths->tunnel ||
        !(netlink_get_ip(fields[IFA_LOCAL], &addr) || netlink_get_ip(fields[IFA_ADDRESS], &addr)))
        return;
    if (ip_is_set(local) ? ip_equal(&addr, local) : header->ifa_scope == RT_SCOPE_UNIVERSE) {
        search->ambiguous |= search->ifindex && search->ifindex != header->ifa_index;
        search->ifindex = header->ifa_index;
    }
}

// The one interface that holds `local`, or without it the only one that has an address.
static unsigned by_address(struct paths *paths)
{
    struct search search = {paths};

    netlink_begin(paths->netlink, RTM_GETADDR, NLM_F_DUMP, &(struct ifaddrmsg){0},
                  sizeof(struct ifaddrmsg));
    netlink_request(paths->netlink, consider_address, &search);
    return search.ambiguous ? 0 : search.ifindex;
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

static struct link *find_outer(struct paths *paths)
{
    const struct outer *outer = &paths->outer;
    struct endpoint from = {.addr = outer->local};
    struct route route;

    if (paths->settings.bind_device[0])
        return link_get_by_name(paths, paths->settings.bind_device);
    if (ip_is_set(&outer->remote)) {
        if (route_get(paths, &(struct endpoint){.addr = outer->remote}, &from, &route) < 0)
            return NULL;
        return link_get(paths, route.ifindex);
    }
    if (ip_is_set(&outer->local)) {
        struct link *link = link_get(paths, by_address(paths));
        bool loopback = prefix_contains(&(struct ip_prefix){ip_from_v4(0x7f000000), 8}, &from.addr);

        // A service address on lo says nothing of where its packets arrive.
        return link && (link->is.ethernet || loopback) ? link : NULL;
    }
    if (paths->settings.dpdk_count)
        return NULL;

    unsigned ifindex = by_address(paths);

    return link_get(paths, ifindex ? ifindex : by_default_route(paths));
}

int outer_attach(struct paths *paths, bool required)
{
    struct link *link = paths->outer.wanted ? find_outer(paths) : NULL;

    if (link && link->is.ifindex == paths->tunnel)
        link = NULL;
    // An interface that is down gets another try when it comes up.
    paths->outer.wanted = link && !link->is.up;
    if (link && link->is.up)
        return port_for_link(paths, link_carrier(paths, link), required) || !required ? 0 : -ENODEV;
    if (!required || paths->settings.dpdk_count || ports_load_steering(paths) == 0)
        return 0;
    log_error("dataplane xdp: cannot load a BPF program: %s", strerror(-paths->steering_error));
    return paths->steering_error;
}

int paths_prepare(struct paths *paths, const struct ip_addr *local, const struct ip_addr *remote)
{
    paths->outer = (struct outer){.wanted = paths->settings.mode != PATHS_SOCKET};
    if (is_specific(local))
        paths->outer.local = *local;
    if (is_specific(remote))
        paths->outer.remote = *remote;
    links_refresh(paths);
    return outer_attach(paths, paths->settings.mode == PATHS_XDP);
}

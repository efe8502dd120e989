#include "supervisor/device/routes.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/messages/msg_control.h"
#include "config/settings.h"
#include "kernel/gateway.h"
#include "supervisor/device/default_route.h"
#include "supervisor/device/route_claims.h"

#define REDIRECT_ROUTES 5 // the most that redirect-gateway adds

// Its `ifindex` is 0 if there is none.
static struct kernel_route default_route(const struct routes_setting *setting, int family)
{
    struct kernel_route way;

    gateway_find(setting->netlink, family, setting->ifindex, ASIDE_TABLE, &way);
    return way;
}

// The way to the peer that does not lead through the tunnel. The host's own addresses have none.
static struct kernel_route way_out(const struct routes_setting *setting)
{
    struct route_question question = {.to.addr = setting->remote};
    struct kernel_route way;

    if (route_look_up(setting->netlink, &question, &way) < 0 || way.type != RTN_UNICAST)
        return (struct kernel_route){0};
    return way.ifindex == setting->ifindex ? default_route(setting, way.family) : way;
}

static uint32_t metric_of(const struct route *route)
{
    return route->metric > 0 ? (uint32_t)route->metric : 0;
}

// A claim has no room for the route's table, which is therefore spread over its metric.
static struct route_claim claim_on(const struct route *route)
{
    uint32_t table = route->table == RT_TABLE_MAIN ? 0 : route->table;

    return (struct route_claim){route->prefix, metric_of(route) + table * 2654435761U};
}

static struct kernel_route for_kernel(const struct route *route)
{
    return (struct kernel_route){.prefix = route->prefix,
                                 .gateway = route->direct ? (struct ip_addr){{0}} : route->gateway,
                                 .ifindex = route->ifindex,
                                 .table = route->table ? route->table : RT_TABLE_MAIN,
                                 .metric = metric_of(route),
                                 .protocol = route->outside ? OWN_PROTOCOL : RTPROT_BOOT};
}

// A new route goes in front of any other with the same prefix and metric. But one that only keeps
// a host reachable leaves that to any that is there.
static int add(struct netlink *netlink, const struct route *route)
{
    bool asked_for = route->listed && ip_is_v4(&route->prefix.addr);
    struct kernel_route added = for_kernel(route);

    return route_add(netlink, &added, route->outside && !asked_for);
}

// One outside goes by whatever gateway: another daemon, or a killed one, may have added it.
static void delete_own(struct netlink *netlink, const struct route *route)
{
    struct route any = {
        .prefix = route->prefix, .metric = route->metric, .outside = true, .table = route->table};
    struct kernel_route deleted = for_kernel(route->outside ? &any : route);

    route_delete(netlink, &deleted);
}

static void note_error(struct routes *routes, const char *network, const char *cause, bool complain)
{
    snprintf(routes->last_error, sizeof(routes->last_error), "Cannot add the route to %s: %s",
             network, cause);
    routes->errors++;
    if (complain)
        log_warning("ERROR: %s", routes->last_error);
}

static void install(struct routes *routes, struct netlink *netlink, struct route *route)
{
    bool has_gateway = !route->direct && ip_is_set(&route->gateway);
    int error;

    if (route->outside) {
        route_claim(netlink, claim_on(route), routes->tunnel);
        delete_own(netlink, route);
    }
    error = add(netlink, route);
    route->installed = !error;
    if (error && route->outside)
        route_release(netlink, claim_on(route), routes->tunnel);
    if (error && error != -EEXIST) {
        note_error(routes, prefix_text(&route->prefix).text, netlink_error(netlink), true);
    } else {
        log_info("Route to %s%s%s %s", prefix_text(&route->prefix).text, has_gateway ? " via " : "",
                 has_gateway ? ip_text(&route->gateway).text : "",
                 error ? "exists already" : "added");
    }
}

static bool is_shared(const struct route *route)
{
    return route->installed && route->outside;
}

// Deletes those that no other daemon claims, before or in that very moment.
static void leave_outside(const struct routes *routes, struct netlink *netlink, struct route *items,
                          unsigned count)
{
    struct evbuffer *claims;

    for (unsigned i = 0; i < count; i++)
        if (is_shared(&items[i]))
            route_release(netlink, claim_on(&items[i]), routes->tunnel);
    claims = route_claims_read(netlink, routes->tunnel);
    for (unsigned i = 0; i < count; i++) {
        if (is_shared(&items[i]) && route_claims_hold(claims, claim_on(&items[i])))
            items[i].installed = false;
        else if (is_shared(&items[i]))
            delete_own(netlink, &items[i]);
    }
    route_claims_free(claims);
    claims = route_claims_read(netlink, routes->tunnel);
    for (unsigned i = 0; i < count; i++)
        if (is_shared(&items[i]) && route_claims_hold(claims, claim_on(&items[i])))
            add(netlink, &items[i]);
    route_claims_free(claims);
}

static void uninstall(const struct routes *routes, struct netlink *netlink, struct route *items,
                      unsigned count)
{
    bool any_shared = false;

    for (unsigned i = count; i > 0; i--) {
        any_shared |= is_shared(&items[i - 1]);
        if (items[i - 1].installed && !items[i - 1].outside)
            delete_own(netlink, &items[i - 1]);
    }
    if (any_shared)
        leave_outside(routes, netlink, items, count);
    for (unsigned i = 0; i < count; i++)
        items[i].installed = false;
}

static void append(struct routes *routes, const struct routes_setting *setting, struct route route)
{
    const struct plan *plan = setting->plan;
    bool v4 = ip_is_v4(&route.prefix.addr);
    const struct ip_prefix *own = v4 ? &plan->address4 : &plan->address6;

    // Any other gateway is left for the kernel to find: a script may have set the addresses.
    if (!route.outside && ip_is_set(&own->addr) &&
        (prefix_contains(own, &route.gateway) || ip_equal(&route.gateway, &plan->peer4)))
        route.ifindex = setting->ifindex;
    routes->items[routes->count++] = route;
}

static void append_halves(struct routes *routes, const struct routes_setting *setting,
                          struct ip_prefix whole)
{
    struct route half = {{whole.addr, whole.length + 1},
                         routes->vpn_gateway,
                         .metric = -1,
                         .listed = whole.length > 0};

    half.prefix.addr = ip_add(&whole.addr, 1U << (31 - whole.length));
    append(routes, setting, half);
    half.prefix.addr = whole.addr;
    append(routes, setting, half);
}

static void append_block_local(struct routes *routes, const struct routes_setting *setting,
                               const struct kernel_route *way)
{
    struct kernel_route lan;

    if (!ip_is_set(&way->gateway) || !gateway_find_network(setting->netlink, way, &lan))
        return;
    append(routes, setting,
           (struct route){prefix_of_host(&way->gateway), way->gateway, way->ifindex, .metric = -1,
                          .outside = true});
    append_halves(routes, setting, lan.prefix);
}

static const char *append_redirect(struct routes *routes, const struct routes_setting *setting,
                                   const struct kernel_route *way)
{
    struct ip_prefix everything = {ip_from_v4(0), 0};
    unsigned flags = setting->plan->redirect;

    if (!(flags & REDIRECT_ENABLED) || !(flags & (REDIRECT_IPV4 | REDIRECT_BLOCK_LOCAL)))
        return NULL;
    if (!ip_is_set(&routes->vpn_gateway))
        return setting->plan->gateway4.kind == ADDRESS_DHCP ? "DHCP has named no router yet"
                                                            : "it needs route-gateway or ifconfig";
    if (flags & REDIRECT_BLOCK_LOCAL)
        append_block_local(routes, setting, way);
    if ((flags & REDIRECT_IPV4) && (flags & REDIRECT_DEF1))
        append_halves(routes, setting, everything);
    else if (flags & REDIRECT_IPV4)
        append(routes, setting, (struct route){everything, routes->vpn_gateway, .metric = -1});
    return NULL;
}

// Returns the name's next address, its first after NULL, and NULL after its last.
static const struct route_name *next_of_name(const struct route_names *names,
                                             const struct plan_address *name,
                                             const struct route_name *last)
{
    for (size_t i = last ? (size_t)(last - names->items) + 1 : 0; i < names->count; i++)
        if (names->items[i].name == name)
            return &names->items[i];
    return NULL;
}

static struct ip_addr address_of(const struct routes_setting *setting,
                                 const struct plan_address *address)
{
    const struct route_name *first;

    if (address->kind != ADDRESS_NAME)
        return address->ip;
    first = next_of_name(setting->names, address, NULL);
    return first ? first->ip : (struct ip_addr){{0}};
}

static struct ip_addr value_of(const struct routes_setting *setting,
                               const struct plan_address *address,
                               const struct ip_addr *vpn_gateway, const struct kernel_route *way)
{
    switch (address->kind) {
    case ADDRESS_DEFAULT:
    case ADDRESS_VPN_GATEWAY:
        return *vpn_gateway;
    case ADDRESS_NET_GATEWAY:
        return way->gateway;
    case ADDRESS_REMOTE_HOST:
        return setting->remote;
    default:
        return address_of(setting, address);
    }
}

static void append_each_address(struct routes *routes, const struct routes_setting *setting,
                                struct route route, const struct plan_address *name)
{
    for (const struct route_name *one = NULL; (one = next_of_name(setting->names, name, one));) {
        route.prefix.addr = one->ip;
        append(routes, setting, route);
    }
}

// Returns what is wrong with the route, or NULL. `way` is the host's own default route.
static const char *append_listed(struct routes *routes, const struct routes_setting *setting,
                                 const struct plan_route *wanted, const struct kernel_route *way)
{
    const struct plan *plan = setting->plan;
    const struct ip_addr *vpn6 = ip_is_set(&plan->gateway6) ? &plan->gateway6 : &plan->peer6;
    const struct ip_addr *vpn = wanted->ipv6 ? vpn6 : &routes->vpn_gateway;
    struct route route = {{value_of(setting, &wanted->network, vpn, way), wanted->length},
                          value_of(setting, &wanted->gateway, vpn, way),
                          .metric = wanted->metric,
                          .listed = true,
                          .table = wanted->table};

    if (ip_is_v4(&route.prefix.addr) == !!wanted->ipv6 ||
        (wanted->network.kind != ADDRESS_IP && !ip_is_set(&route.prefix.addr)))
        return "its network is not known";
    if (wanted->gateway.kind == ADDRESS_NET_GATEWAY) {
        if (!way->ifindex)
            return "the host has no default gateway";
        route.outside = true;
        route.ifindex = way->ifindex;
    } else if (wanted->ipv6) {
        route.direct = !setting->tap; // a TUN device has no neighbours to choose among
        route.ifindex = setting->ifindex;
    } else if (!ip_is_v4(&route.gateway)) {
        return "it needs a gateway, route-gateway or ifconfig";
    }
    if (wanted->network.kind == ADDRESS_NAME)
        append_each_address(routes, setting, route, &wanted->network);
    else
        append(routes, setting, route);
    return NULL;
}

static struct ip_addr find_vpn_gateway(const struct routes_setting *setting)
{
    const struct plan *plan = setting->plan;
    struct ip_addr gateway = address_of(setting, &plan->gateway4);

    if (plan->gateway4.kind == ADDRESS_DHCP)
        return setting->dhcp_router;
    return ip_is_set(&gateway) ? gateway : plan->peer4;
}

static bool needs_pin(const struct routes *routes, const struct routes_setting *setting)
{
    unsigned flags = setting->plan->redirect;

    if (ip_is_v4(&setting->remote))
        return (flags & REDIRECT_ENABLED) && !(flags & REDIRECT_LOCAL);
    for (unsigned i = 0; ip_is_set(&setting->remote) && i < routes->count; i++)
        if (!routes->items[i].outside &&
            prefix_contains(&routes->items[i].prefix, &setting->remote))
            return true;
    return false;
}

// As in OpenVPN, the one for IPv6 counts among the tunnel's routes, and comes before any of them.
static void work_out_pin(struct routes *routes, const struct routes_setting *setting)
{
    bool ipv6 = !ip_is_v4(&setting->remote);
    struct kernel_route way =
        needs_pin(routes, setting) ? way_out(setting) : (struct kernel_route){0};

    routes->pin = (struct route){0};
    if (!way.ifindex ||
        ((setting->plan->redirect & REDIRECT_AUTOLOCAL) && !ip_is_set(&way.gateway)))
        return;
    routes->pin = (struct route){prefix_of_host(&setting->remote), way.gateway,    way.ifindex,
                                 .metric = ipv6 ? 1 : -1,          .listed = ipv6, .outside = true};
}

int routes_work_out(struct routes *routes, const struct routes_setting *setting, bool complain)
{
    const struct plan *plan = setting->plan;
    struct kernel_route way4 = default_route(setting, AF_INET);
    struct kernel_route way6 = default_route(setting, AF_INET6);
    const char *problem;

    routes_free(routes);
    routes->items =
        calloc(plan->route_count + setting->names->count + REDIRECT_ROUTES, sizeof(struct route));
    if (!routes->items)
        return -ENOMEM;
    routes->vpn_gateway = find_vpn_gateway(setting);
    routes->net_gateway = way4.gateway;
    routes->net_gateway6 = way6.gateway;
    for (uint32_t i = 0; i < plan->route_count; i++) {
        const struct plan_route *wanted = &plan->routes[i];

        problem = append_listed(routes, setting, wanted, wanted->ipv6 ? &way6 : &way4);
        if (problem)
            note_error(routes,
                       wanted->network.kind == ADDRESS_NAME ? plan_text(plan, wanted->network.name)
                                                            : ip_text(&wanted->network.ip).text,
                       problem, complain);
    }
    problem = append_redirect(routes, setting, &way4);
    routes->errors += problem != NULL;
    if (problem && complain)
        log_warning("ERROR: Cannot redirect the default gateway: %s", problem);
    work_out_pin(routes, setting);
    return 0;
}

void routes_pin(struct routes *routes, const struct routes_setting *setting)
{
    uninstall(routes, setting->netlink, &routes->pin, 1);
    work_out_pin(routes, setting);
    if (routes->pin.outside)
        install(routes, setting->netlink, &routes->pin);
}

static bool is_default(const struct route *route)
{
    return !route->prefix.length && !route->listed;
}

void routes_install(struct routes *routes, const struct routes_setting *setting)
{
    routes->tunnel = setting->ifindex;
    routes_pin(routes, setting);
    for (unsigned i = 0; i < routes->count; i++) {
        struct route *route = &routes->items[i];

        if (is_default(route)) {
            default_route_set_aside(setting->netlink, routes->tunnel);
            routes->replaces_default = true;
        }
        install(routes, setting->netlink, route);
    }
}

// Routes are equal if the kernel is told the same. One outside is known by its claim alone.
static int compare_routes(const void *one, const void *other)
{
    const struct route *routes[] = {one, other};
    struct {
        struct ip_prefix prefix;
        struct ip_addr gateway;
        uint32_t ifindex, table, metric, protocol;
    } keys[2];

    for (int i = 0; i < 2; i++) {
        struct kernel_route told = for_kernel(routes[i]);

        memset(&keys[i], 0, sizeof(keys[i]));
        keys[i].prefix = told.prefix;
        keys[i].table = told.table;
        keys[i].metric = told.metric;
        keys[i].protocol = told.protocol;
        if (!routes[i]->outside) {
            keys[i].gateway = told.gateway;
            keys[i].ifindex = told.ifindex;
        }
    }
    return memcmp(&keys[0], &keys[1], sizeof(keys[0]));
}

// Of equal routes, the one in the tree stands for all.
static int index_routes(struct routes *routes, void **tree)
{
    for (struct route *route = routes->items; route < routes->items + routes->count; route++) {
        struct route **first = tsearch(route, tree, compare_routes);

        if (!first)
            return -ENOMEM;
        (*first)->installed |= route->installed;
        route->installed &= *first == route;
    }
    return 0;
}

static void install_missing(struct routes *routes, struct netlink *netlink, void *const *others)
{
    for (unsigned i = 0; i < routes->count && !routes->errors; i++)
        if (!routes->items[i].installed && !tfind(&routes->items[i], others, compare_routes))
            install(routes, netlink, &routes->items[i]);
}

static void keep_node(void *route)
{
}

// Makes `to` the owner of the installed routes that both have.
static void inherit(struct routes *to, void *const *old)
{
    for (struct route *route = to->items; route < to->items + to->count; route++) {
        struct route **same = tfind(route, old, compare_routes);

        if (same && (*same)->installed) {
            route->installed = true;
            (*same)->installed = false;
        }
    }
}

int routes_move(struct routes *from, struct routes *to, struct netlink *netlink)
{
    void *old = NULL;
    int error = index_routes(from, &old);

    to->tunnel = from->tunnel;
    to->errors = 0;
    if (error)
        snprintf(to->last_error, sizeof(to->last_error), "%s", strerror(-error));
    else
        install_missing(to, netlink, &old);
    if (error || to->errors) {
        uninstall(to, netlink, to->items, to->count);
        tdestroy(old, keep_node);
        return error ? error : -EINVAL;
    }
    inherit(to, &old);
    uninstall(from, netlink, from->items, from->count);
    // The kernel may have taken a new route for one that has gone now, though it is spelt
    // otherwise.
    install_missing(to, netlink, &old);
    tdestroy(old, keep_node);
    return 0;
}

// A route that has just been deleted may have been the same to the kernel.
static void mend(const struct routes *routes, struct netlink *netlink, struct route *route)
{
    struct kernel_route again = for_kernel(route);

    if (!route->installed && !route->outside) {
        route->installed = add(netlink, route) == 0;
    } else if (route->outside) {
        route->installed |= route_add(netlink, &again, true) == 0;
        if (route->installed)
            route_claim(netlink, claim_on(route), routes->tunnel);
    }
}

int routes_replace(struct routes *from, struct routes *to, struct netlink *netlink)
{
    void *old = NULL;
    int error = index_routes(from, &old);

    if (!error)
        inherit(to, &old);
    tdestroy(old, keep_node);
    if (error)
        return error;
    to->tunnel = from->tunnel;
    if (from->pin.installed && compare_routes(&to->pin, &from->pin) == 0) {
        to->pin.installed = true;
        from->pin.installed = false;
    } else if (to->pin.outside) {
        install(to, netlink, &to->pin);
    }
    for (struct route *route = to->items; route < to->items + to->count; route++) {
        if (is_default(route) && !from->replaces_default)
            default_route_set_aside(netlink, to->tunnel);
        to->replaces_default |= is_default(route);
        if (!route->installed)
            install(to, netlink, route);
    }
    from->replaces_default &= !to->replaces_default;
    routes_remove(from, netlink);
    if (to->pin.outside)
        mend(to, netlink, &to->pin);
    for (unsigned i = 0; i < to->count; i++)
        mend(to, netlink, &to->items[i]);
    return 0;
}

void route_names_add(struct route_names *names, const struct plan *plan,
                     const struct msg_resolved *answer)
{
    const struct plan_address *name = plan_address_at(plan, answer->id);
    struct route_name *items =
        reallocarray(names->items, names->count + answer->count + 1, sizeof(*items));

    if (!items)
        return;
    names->items = items;
    for (uint32_t i = 0; i < answer->count; i++)
        if (ip_family(&answer->addresses[i].addr) == route_names_family(plan, answer->id))
            items[names->count++] = (struct route_name){name, answer->addresses[i].addr};
    if (answer->count == RESOLVE_MAX_ADDRESSES)
        log_warning("WARNING: Only the first %d addresses of %s are routed", RESOLVE_MAX_ADDRESSES,
                    plan_text(plan, name->name));
}

int route_names_family(const struct plan *plan, unsigned index)
{
    return index / 2 < plan->route_count && plan->routes[index / 2].ipv6 ? AF_INET6 : AF_INET;
}

void routes_remove(struct routes *routes, struct netlink *netlink)
{
    if (routes->replaces_default)
        default_route_put_back(netlink, routes->tunnel);
    routes->replaces_default = false;
    uninstall(routes, netlink, routes->items, routes->count);
    uninstall(routes, netlink, &routes->pin, 1);
}

void routes_free(struct routes *routes)
{
    free(routes->items);
    *routes = (struct routes){0};
}

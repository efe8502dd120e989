// Questions to the kernel's routing tables.
#include <errno.h>
#include <stdlib.h>

#include "supervisor/paths/state.h"

#define DUMP_TRIES 3

static int look_up(struct paths *paths, const struct endpoint *to, const struct endpoint *from,
                   uint32_t mark, struct kernel_route *route)
{
    struct route_question question = {*to, from, mark};

    if (from && from->scope)
        question.to.scope = from->scope;
    else if (from && paths->bound_ifindex)
        question.to.scope = paths->bound_ifindex;
    return route_look_up(paths->netlink, &question, route);
}

// A VRF's routes lead through its members.
static bool avoids_bound_device(struct paths *paths, const struct kernel_route *route)
{
    const struct link *bound = link_get(paths, paths->bound_ifindex);

    return bound && !bound->is.vrf && route->ifindex != bound->is.ifindex;
}

int route_get(struct paths *paths, const struct endpoint *to, const struct endpoint *from,
              struct kernel_route *route)
{
    // A socket whose device has gone sends nothing.
    if (from && paths->settings.bind_device[0] && !paths->bound_ifindex)
        return -ENODEV;

    int error = look_up(paths, to, from, paths->settings.mark, route);

    // IPv6 holds a bound socket to its device, but a look-up only if it names no source.
    if (!error && from && !ip_is_v4(&to->addr) && avoids_bound_device(paths, route))
        error =
            look_up(paths, to, &(struct endpoint){.port = from->port}, paths->settings.mark, route);
    return error;
}

static void note_mark(const struct routing_rule *rule, void *context)
{
    struct marks *marks = context;
    uint32_t mark = rule->mark;

    for (unsigned i = 0; i < marks->count; i++)
        if (marks->values[i] == mark)
            return;
    if (mark && marks->count < ARRAY_SIZE(marks->values))
        marks->values[marks->count++] = mark;
}

static const struct marks *known_marks(struct paths *paths)
{
    struct marks *marks = &paths->marks;

    if (marks->sweep_number != paths->sweep_number) {
        *marks = (struct marks){.sweep_number = paths->sweep_number};
        route_dump_rules(paths->netlink, note_mark, marks);
    }
    return marks;
}

uint32_t routes_marked_mtu(struct paths *paths, const struct endpoint *to,
                           const struct endpoint *from, unsigned ifindex)
{
    const struct marks *marks = known_marks(paths);
    uint32_t least = UINT32_MAX;
    struct kernel_route route;

    for (unsigned i = 0; i < marks->count; i++)
        if (look_up(paths, to, from, marks->values[i], &route) == 0 && route.ifindex == ifindex &&
            route.mtu && route.mtu < least)
            least = route.mtu;
    return least;
}

unsigned routes_forward(struct paths *paths, const struct route_question *question, uint32_t *mtu)
{
    const struct marks *marks = known_marks(paths);
    struct route_question marked = *question;
    struct kernel_route route, other;

    if (route_look_up(paths->netlink, question, &route) < 0 || route.type != RTN_UNICAST ||
        route.encapsulated)
        return 0;
    *mtu = route.mtu ? route.mtu : UINT32_MAX;
    for (unsigned i = 0; i <= marks->count; i++) {
        marked.mark = i < marks->count ? marks->values[i] : 0;
        if (marked.mark != question->mark && route_look_up(paths->netlink, &marked, &other) == 0 &&
            other.ifindex == route.ifindex && other.mtu && other.mtu < *mtu)
            *mtu = other.mtu;
    }
    return route.ifindex;
}

struct dump {
    struct table_route *routes;
    int count, capacity;
    bool failed;
};

static void append(struct dump *dump, const struct table_route *route)
{
    if (dump->count == dump->capacity) {
        int capacity = dump->capacity * 2 + 64;
        struct table_route *larger = reallocarray(dump->routes, (size_t)capacity, sizeof(*larger));

        if (!larger) {
            dump->failed = true;
            return;
        }
        dump->routes = larger;
        dump->capacity = capacity;
    }
    dump->routes[dump->count++] = *route;
}

static void collect_route(const struct kernel_route *route, void *context)
{
    // A route that holds only for some sources or classes is not simply "through" its interface.
    bool simple = !route->multipath && !route->by_source && !route->by_tos;

    if (ip_family(&route->prefix.addr) == route->family &&
        (route->table == RT_TABLE_MAIN || route->table == RT_TABLE_LOCAL))
        append(context, &(struct table_route){route->prefix, route->table, route->type,
                                              route->metric, simple ? route->ifindex : 0});
}

int routes_dump(struct paths *paths, struct table_route **routes)
{
    struct dump dump = {0};
    int error = -EINTR;

    for (int i = 0; i < DUMP_TRIES && error == -EINTR; i++) {
        dump.count = 0;
        error = route_dump(paths->netlink, AF_UNSPEC, 0, collect_route, &dump);
    }
    *routes = dump.routes;
    if (dump.failed)
        return -ENOMEM;
    return error ? error : dump.count;
}

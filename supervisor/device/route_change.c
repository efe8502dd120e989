#include "supervisor/device/route_change.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>

#include "supervisor/device/device.h"
#include "supervisor/supervisor.h"

#define RESOLVE_WAIT_MS 10000

struct route_change {
    struct supervisor *supervisor;
    void (*ready)(struct supervisor *supervisor);
    struct resolver resolver;
    struct event *next;
    unsigned next_name;
    bool applied;
    // What the device does not have: the new ones, and once they are applied the old.
    struct plan *plan;
    struct route_names names;
    struct routes routes;
};

bool route_change_is_needed(const struct config *old, const struct config *new)
{
    struct plan *one = plan_build(old), *other = plan_build(new);
    bool is_same = one && other && plan_equal(one, other);

    free(one);
    free(other);
    return !is_same;
}

static void on_resolved(void *context, const struct msg_resolved *answer)
{
    struct route_change *change = context;

    if (!answer->error)
        route_names_add(&change->names, change->plan, answer);
    else // the change is bound to fail, so the other names need not be waited for
        change->next_name = UINT_MAX;
    evtimer_add(change->next, &(struct timeval){0});
}

static void on_next(evutil_socket_t fd, short events, void *argument)
{
    struct route_change *change = argument;
    const struct plan_address *address;

    while ((address = plan_address_at(change->plan, change->next_name))) {
        unsigned index = change->next_name++;
        struct msg_resolve question = {index, route_names_family(change->plan, index),
                                       RESOLVE_WAIT_MS};

        if (address->kind == ADDRESS_NAME) {
            resolver_start(&change->resolver, &question, plan_text(change->plan, address->name));
            return;
        }
    }
    change->ready(change->supervisor);
}

struct route_change *route_change_new(struct supervisor *supervisor, const struct config *config,
                                      void (*ready)(struct supervisor *supervisor))
{
    struct route_change *change = malloc(sizeof(*change));

    if (!change)
        return NULL;
    *change = (struct route_change){
        .supervisor = supervisor,
        .ready = ready,
        .resolver = {supervisor->base, supervisor->device.resolver.sandbox, on_resolved, change},
        .next = evtimer_new(supervisor->base, on_next, change),
        .plan = plan_build(config),
    };
    if (change->plan && change->next && evtimer_add(change->next, &(struct timeval){0}) == 0)
        return change;
    route_change_free(change);
    return NULL;
}

static bool is_at_rest(const struct device *device)
{
    return device->routed && device->tun.ifindex && !device->request_count;
}

const char *route_change_check(struct route_change *change)
{
    struct routes_setting setting = device_routes_setting(change->supervisor);

    if (!is_at_rest(&change->supervisor->device))
        return "routes cannot change until the device is up";
    if (!plan_is_valid(change->plan, change->plan->size))
        return "the routes are not valid";
    setting.plan = change->plan;
    setting.names = &change->names;
    if (routes_work_out(&change->routes, &setting, false) < 0)
        return strerror(ENOMEM);
    return change->routes.last_error[0] ? change->routes.last_error : NULL;
}

static const char *swap(struct route_change *change)
{
    struct device *device = &change->supervisor->device;
    const struct route_change wanted = *change;

    if (routes_move(&device->routes, &change->routes, device->netlink) < 0)
        return change->routes.last_error;
    change->plan = device->plan;
    change->names = device->names;
    device->plan = wanted.plan;
    device->names = wanted.names;

    const struct routes installed = change->routes;

    change->routes = device->routes;
    device->routes = installed;
    change->applied = !change->applied;
    return NULL;
}

const char *route_change_apply(struct route_change *change)
{
    const char *problem = route_change_check(change);

    return problem ? problem : swap(change);
}

// A device that is on its way down comes up again as the configuration says.
void route_change_undo(struct route_change *change)
{
    if (change && change->applied && is_at_rest(&change->supervisor->device) && swap(change))
        log_error("ERROR: The earlier routes could not be put back");
}

void route_change_free(struct route_change *change)
{
    if (!change)
        return;
    resolver_cancel(&change->resolver);
    if (change->next)
        event_free(change->next);
    routes_free(&change->routes);
    free(change->names.items);
    free(change->plan);
    free(change);
}

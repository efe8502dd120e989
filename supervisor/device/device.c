#include "supervisor/device/device.h"

#include <errno.h>
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernel/netlink.h"
#include "supervisor/children/dataplane_supply.h"
#include "supervisor/device/device_script.h"
#include "supervisor/device/dns.h"
#include "supervisor/network/export.h"
#include "supervisor/scripts/relay.h"
#include "supervisor/supervisor.h"

#define MAX_REQUESTS 16
#define MAX_STEPS 24
#define RESOLVE_WAIT_MS 30000

// A step returns 0 to go on, a negative errno to give up, or this; serve() is then called later.
#define STEP_WAITS 1

typedef int device_step(struct supervisor *supervisor, struct device_request *request);

struct device_request {
    STAILQ_ENTRY(device_request) next;
    bool up, last;
    bool unanswered;
    bool kept;
    bool without_routes; // they wait for the peer
    struct msg_device peer;
    struct plan *plan;
    struct msg_device_down down;

    device_step *steps[MAX_STEPS];
    unsigned step_count, steps_done;
    unsigned next_name;
    bool script_failed;
};

static void serve(struct supervisor *supervisor);

struct routes_setting device_routes_setting(const struct supervisor *supervisor)
{
    const struct device *device = &supervisor->device;

    return (struct routes_setting){device->netlink,
                                   device->plan,
                                   &device->names,
                                   device->tun.ifindex,
                                   supervisor->config->tunnel.tap,
                                   device->peer.remote.addr,
                                   device->dhcp_router};
}

static void resume(struct supervisor *supervisor)
{
    supervisor->device.waiting = false;
    serve(supervisor);
}

static int hold_traffic(struct supervisor *supervisor, struct device_request *request)
{
    supervisor->device.changing = true;
    dataplane_send_hold(supervisor);
    return 0;
}

static int pass_traffic(struct supervisor *supervisor, struct device_request *request)
{
    supervisor->device.changing = false;
    dataplane_send_hold(supervisor);
    return 0;
}

static void on_script_done(void *context, bool accepted, const char *text)
{
    struct supervisor *supervisor = context;

    supervisor->device.script = NULL;
    STAILQ_FIRST(&supervisor->device.requests)->script_failed = !accepted;
    resume(supervisor);
}

static int run_script(struct supervisor *supervisor, struct device_request *request, enum hook hook)
{
    bool leaving = hook == HOOK_DOWN || hook == HOOK_ROUTE_PRE_DOWN;
    bool restart = hook != HOOK_ROUTE_UP && (request->kept || request->down.keep);

    if (!supervisor->scripts.relay)
        return 0;
    supervisor->device.script = device_run_script(
        supervisor, hook, restart ? "restart" : "init",
        leaving && request->down.reason[0] ? request->down.reason : NULL, on_script_done);
    request->script_failed = !supervisor->device.script;
    return supervisor->device.script ? STEP_WAITS : 0;
}

static int run_up(struct supervisor *supervisor, struct device_request *request)
{
    return run_script(supervisor, request, HOOK_UP);
}

static int check_up(struct supervisor *supervisor, struct device_request *request)
{
    if (request->script_failed)
        log_error("ERROR: The up script or plugin failed");
    return request->script_failed ? -ECANCELED : 0;
}

static int run_route_up(struct supervisor *supervisor, struct device_request *request)
{
    return supervisor->device.routed ? run_script(supervisor, request, HOOK_ROUTE_UP) : 0;
}

static int run_route_pre_down(struct supervisor *supervisor, struct device_request *request)
{
    return supervisor->device.routed ? run_script(supervisor, request, HOOK_ROUTE_PRE_DOWN) : 0;
}

static int run_down(struct supervisor *supervisor, struct device_request *request)
{
    return run_script(supervisor, request, HOOK_DOWN);
}

static int apply_dns(struct supervisor *supervisor, struct device_request *request)
{
    return dns_change(supervisor, true) ? STEP_WAITS : 0;
}

static int undo_dns(struct supervisor *supervisor, struct device_request *request)
{
    return dns_change(supervisor, false) ? STEP_WAITS : 0;
}

// The resolver may answer before it returns, so the next step is always taken from the timer.
static void on_resolved(void *context, const struct msg_resolved *answer)
{
    struct device *device = &((struct supervisor *)context)->device;

    if (!answer->error)
        route_names_add(&device->names, device->plan, answer);
    evtimer_add(device->delay, &(struct timeval){0});
}

static void on_delay(evutil_socket_t fd, short events, void *supervisor)
{
    resume(supervisor);
}

static int resolve_names(struct supervisor *supervisor, struct device_request *request)
{
    const struct plan *plan = supervisor->device.plan;
    const struct plan_address *address;

    if (!request->next_name)
        supervisor->device.names.count = 0;
    while (!supervisor->stopping && (address = plan_address_at(plan, request->next_name))) {
        unsigned index = request->next_name++;
        int family = route_names_family(plan, index);

        if (address->kind != ADDRESS_NAME)
            continue;
        request->steps_done--; // and come back for the next
        resolver_start(&supervisor->device.resolver,
                       &(struct msg_resolve){index, family, RESOLVE_WAIT_MS},
                       plan_text(plan, address->name));
        return STEP_WAITS;
    }
    return supervisor->stopping ? -ECANCELED : 0;
}

static int adopt_plan(struct supervisor *supervisor, struct device_request *request)
{
    if (!request->plan) {
        log_error("ERROR: The device's addresses, MTU or routes are not valid");
        return -EINVAL;
    }
    free(supervisor->device.plan);
    supervisor->device.plan = request->plan;
    supervisor->device.peer = request->peer;
    request->plan = NULL;
    return 0;
}

static int create(struct supervisor *supervisor, struct device_request *request)
{
    const struct config_tunnel *settings = &supervisor->config->tunnel;
    struct device *device = &supervisor->device;
    struct routes_setting setting;
    int error;

    if (settings->null_device) {
        snprintf(device->tun.name, sizeof(device->tun.name), "null");
        return 0;
    }
    error = tun_open(&device->tun, device->netlink, settings, supervisor->dataplane.worker_count);
    if (error)
        return error;
    if (device->tun.borrowed && supervisor->config->server.export_table) {
        log_error("ERROR: export-routes cannot use the persistent device %s, whose routes would "
                  "outlive a killed daemon",
                  device->tun.name);
        return -EEXIST;
    }
    dataplane_send_host(supervisor);
    error = tun_configure(&device->tun, device->netlink, settings, device->plan);
    setting = device_routes_setting(supervisor);
    return error ? error : routes_work_out(&device->routes, &setting, false);
}

static int wait_for_routes(struct supervisor *supervisor, struct device_request *request)
{
    if (STAILQ_NEXT(request, next))
        return 0;
    evtimer_add(supervisor->device.delay, &(struct timeval){supervisor->device.plan->route_delay});
    return STEP_WAITS;
}

// Worked out afresh, since `up` or a DHCP client may have changed the host's own routes.
static int add_routes(struct supervisor *supervisor, struct device_request *request)
{
    struct routes_setting setting = device_routes_setting(supervisor);
    struct device *device = &supervisor->device;
    int error = 0;

    if (supervisor->stopping)
        return 0;
    if (device->tun.ifindex)
        error = routes_work_out(&device->routes, &setting, true);
    if (device->tun.ifindex && !error && !supervisor->config->routes.noexec)
        routes_install(&device->routes, &setting);
    device->routed = true;
    export_update(supervisor);
    return error;
}

static int replace_routes(struct supervisor *supervisor, struct device_request *request)
{
    struct routes_setting setting = device_routes_setting(supervisor);
    struct device *device = &supervisor->device;
    struct routes fresh = {0}, old;
    int error = routes_work_out(&fresh, &setting, true);

    if (!error)
        error = routes_replace(&device->routes, &fresh, device->netlink);
    old = error ? fresh : device->routes;
    if (!error)
        device->routes = fresh;
    routes_free(&old);
    return error;
}

static int remove_routes(struct supervisor *supervisor, struct device_request *request)
{
    routes_remove(&supervisor->device.routes, supervisor->device.netlink);
    return 0;
}

static int destroy(struct supervisor *supervisor, struct device_request *request)
{
    struct device *device = &supervisor->device;
    struct tun tun = device->tun;

    if (!tun.ifindex)
        return 0;
    log_info("Closing TUN/TAP interface");
    device->tun.ifindex = device->tun.queue_count = 0;
    dataplane_send_host(supervisor);
    tun_close(&tun, device->netlink, device->plan);
    export_update(supervisor);
    return 0;
}

static int drop_plan(struct supervisor *supervisor, struct device_request *request)
{
    struct device *device = &supervisor->device;

    routes_free(&device->routes);
    free(device->plan);
    device->plan = NULL;
    free(device->names.items);
    device->names = (struct route_names){0};
    device->dhcp_router = (struct ip_addr){{0}};
    device->routed = device->paused = false;
    return 0;
}

static void abandon(struct supervisor *supervisor)
{
    dns_abandon(supervisor);
    remove_routes(supervisor, NULL);
    destroy(supervisor, NULL);
    drop_plan(supervisor, NULL);
}

static void send_answer(struct supervisor *supervisor, struct device_request *request, int error)
{
    const struct device *device = &supervisor->device;
    struct ipc *control = request->unanswered ? supervisor->control.child.ipc : NULL;
    struct msg_device_ready ready = {-error, device->routes.errors, request->kept};
    bool described = request->up && !error && supervisor->config->management.up_down;
    int fd = described ? device_description(supervisor) : -1;

    request->unanswered = false;
    memcpy(ready.name, device->tun.name, sizeof(ready.name));
    memcpy(ready.mac, device->tun.mac, sizeof(ready.mac));
    if (request->up)
        ipc_send_message(control, &(struct ipc_message){MSG_DEVICE_READY, &ready, sizeof(ready),
                                                        .fds = &fd, .fd_count = fd >= 0});
    else
        ipc_send(control, MSG_DEVICE_CLOSED, NULL, 0);
    if (fd >= 0)
        close(fd);
}

static int answer(struct supervisor *supervisor, struct device_request *request)
{
    send_answer(supervisor, request, 0);
    if (request->up)
        supervisor_announce(supervisor);
    return 0;
}

static void add_step(struct device_request *request, device_step *step, bool needed)
{
    if (needed)
        request->steps[request->step_count++] = step;
}

static void plan_closing(const struct config *config, struct device_request *request)
{
    add_step(request, hold_traffic, true);
    add_step(request, undo_dns, true);
    add_step(request, run_route_pre_down, true);
    add_step(request, remove_routes, true);
    add_step(request, run_down, config->hooks.down_pre);
    add_step(request, destroy, true);
    add_step(request, run_down, !config->hooks.down_pre);
    add_step(request, drop_plan, true);
}

static void plan_opening(struct device_request *request)
{
    add_step(request, adopt_plan, true);
    add_step(request, resolve_names, true);
    add_step(request, hold_traffic, true);
    add_step(request, create, true);
    add_step(request, apply_dns, true);
    add_step(request, run_up, true);
    add_step(request, check_up, true);
}

static void plan_routing(const struct config *config, struct device_request *request)
{
    bool delayed = request->plan && request->plan->route_delay;

    add_step(request, resolve_names, request->kept);
    // The delay is there for DHCP, which needs a tunnel that works. A server's does once it has the
    // answer. Elsewhere that only makes control say that it is connected.
    add_step(request, pass_traffic, delayed);
    add_step(request, answer, delayed && config->server.enabled);
    add_step(request, wait_for_routes, delayed);
    add_step(request, hold_traffic, true);
    add_step(request, add_routes, true);
    add_step(request, run_route_up, true);
}

// While a device is opened afresh, its traffic leaves by the host's own routes. So a client's
// update does that only if it must, or for scripts, which count on a new device as under OpenVPN.
static bool changes_in_place(const struct supervisor *supervisor, const struct plan *plan)
{
    const struct device *device = &supervisor->device;

    return plan && supervisor->config->client.pull && device->routed && !device->paused &&
           device->tun.ifindex && !supervisor->scripts.relay &&
           !supervisor->config->routes.noexec && plan_has_same_device(device->plan, plan);
}

static void plan_changing(struct device_request *request)
{
    add_step(request, adopt_plan, true);
    add_step(request, resolve_names, true);
    add_step(request, replace_routes, true);
    add_step(request, apply_dns, true);
    add_step(request, answer, true);
}

static void plan_steps(struct supervisor *supervisor, struct device_request *request)
{
    struct device *device = &supervisor->device;
    bool up_restart = supervisor->config->hooks.up_restart;

    request->kept = device->plan && request->plan && plan_equal(device->plan, request->plan);
    if (!request->kept && changes_in_place(supervisor, request->plan)) {
        plan_changing(request);
        return;
    }
    if (request->kept) {
        if (device->paused || device->routed)
            log_notice("Preserving previous TUN/TAP instance: %s", device->tun.name);
        if (!endpoint_equal(&device->peer.remote, &request->peer.remote))
            device_set_remote(supervisor, &request->peer.remote);
        device->peer = request->peer;
        add_step(request, hold_traffic, device->paused && up_restart);
        add_step(request, apply_dns, device->paused);
        add_step(request, run_up, device->paused && up_restart);
        add_step(request, check_up, true);
        device->paused = false;
    } else if (request->down.keep) {
        add_step(request, hold_traffic, up_restart);
        add_step(request, undo_dns, true); // or the server's name would be asked of a dead tunnel
        add_step(request, run_down, device->plan && !device->paused && up_restart);
        device->paused = device->plan;
    } else if (device->plan) {
        plan_closing(supervisor->config, request);
    }
    if (request->up && !request->kept)
        plan_opening(request);
    if (request->up && !request->without_routes && !(request->kept && device->routed))
        plan_routing(supervisor->config, request);
    add_step(request, pass_traffic, true);
    add_step(request, answer, true);
}

static void drop_first(struct device *device)
{
    struct device_request *request = STAILQ_FIRST(&device->requests);

    STAILQ_REMOVE_HEAD(&device->requests, next);
    device->request_count--;
    free(request->plan);
    free(request);
}

static void serve(struct supervisor *supervisor)
{
    struct device *device = &supervisor->device;
    struct device_request *request;

    while (!device->waiting && (request = STAILQ_FIRST(&device->requests))) {
        int result = 0;

        if (!request->step_count)
            plan_steps(supervisor, request);
        while (!result && request->steps_done < request->step_count)
            result = request->steps[request->steps_done++](supervisor, request);
        device->waiting = result == STEP_WAITS;
        if (device->waiting)
            return;
        if (result) {
            abandon(supervisor);
            pass_traffic(supervisor, request);
            send_answer(supervisor, request, result);
        }
        if (request->last)
            device->finished(supervisor);
        drop_first(device);
    }
}

static int enqueue(struct supervisor *supervisor, const struct device_request *wanted)
{
    struct device *device = &supervisor->device;
    struct device_request *request = NULL;

    if (device->request_count < MAX_REQUESTS || wanted->last)
        request = malloc(sizeof(*request));
    if (!request) {
        free(wanted->plan);
        return -ENOBUFS;
    }
    *request = *wanted;
    request->peer.common_name[sizeof(request->peer.common_name) - 1] = '\0';
    request->down.reason[sizeof(request->down.reason) - 1] = '\0';
    STAILQ_INSERT_TAIL(&device->requests, request, next);
    device->request_count++;
    // Nobody should wait behind route-delay.
    if (evtimer_pending(device->delay, NULL))
        evtimer_add(device->delay, &(struct timeval){0});
    serve(supervisor);
    return 0;
}

int device_up(struct supervisor *supervisor, const struct msg_device *request, struct plan *plan)
{
    const struct config *config = supervisor->config;
    bool early = config->routes.delay && !config->server.enabled && !config->client.pull &&
                 !supervisor->device.link.peer_is_there;

    return enqueue(supervisor, &(struct device_request){.up = true,
                                                        .unanswered = true,
                                                        .without_routes = early,
                                                        .peer = *request,
                                                        .plan = plan});
}

int device_down(struct supervisor *supervisor, const struct msg_device_down *request)
{
    return enqueue(supervisor, &(struct device_request){.unanswered = true, .down = *request});
}

void device_finish(struct supervisor *supervisor, void (*finished)(struct supervisor *supervisor))
{
    struct device *device = &supervisor->device;
    struct device_request request = {.last = true};

    if (device->resolver.count) {
        resolver_cancel(&device->resolver);
        evtimer_add(device->delay, &(struct timeval){0});
    }
    memcpy(request.down.reason, supervisor->exit.reason, sizeof(request.down.reason));
    device->finished = finished;
    if (enqueue(supervisor, &request) < 0)
        finished(supervisor);
}

void device_forget_control(struct supervisor *supervisor)
{
    struct device_request *request;

    STAILQ_FOREACH (request, &supervisor->device.requests, next)
        request->unanswered = false;
}

void device_set_remote(struct supervisor *supervisor, const struct endpoint *remote)
{
    struct device *device = &supervisor->device;
    struct routes_setting setting;

    if (!device->routed || !device->tun.ifindex || supervisor->config->server.enabled ||
        supervisor->config->routes.noexec)
        return;
    device->peer.remote = *remote;
    setting = device_routes_setting(supervisor);
    routes_pin(&device->routes, &setting);
}

void device_set_link(struct supervisor *supervisor, const struct msg_device_link *link)
{
    bool changes = link->hold != supervisor->device.link.hold;

    supervisor->device.link = *link;
    if (changes)
        dataplane_send_hold(supervisor);
}

void device_set_router(struct supervisor *supervisor, uint32_t router)
{
    struct device *device = &supervisor->device;

    if (!device->plan || device->plan->gateway4.kind != ADDRESS_DHCP)
        return;
    device->dhcp_router = ip_from_v4(router);
}

int device_init(struct supervisor *supervisor)
{
    struct device *device = &supervisor->device;

    STAILQ_INIT(&device->requests);
    dns_init(supervisor, resume);
    device->resolver =
        (struct resolver){.base = supervisor->base, .done = on_resolved, .context = supervisor};
    device->delay = evtimer_new(supervisor->base, on_delay, supervisor);
    device->netlink = netlink_open(NETLINK_ROUTE);
    return device->delay && device->netlink ? 0 : -ENOMEM;
}

void device_free(struct supervisor *supervisor)
{
    struct device *device = &supervisor->device;

    hooks_cancel(device->script);
    resolver_cancel(&device->resolver);
    while (!STAILQ_EMPTY(&device->requests))
        drop_first(device);
    dns_free(supervisor);
    abandon(supervisor);
    if (device->delay)
        event_free(device->delay);
    netlink_close(device->netlink);
}

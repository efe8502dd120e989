#include "supervisor/children/dataplane.h"

#include <errno.h>
#include <event2/event.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "common/process/task_limit.h"
#include "supervisor/children/dataplane_supply.h"
#include "supervisor/children/refill.h"
#include "supervisor/children/relay.h"
#include "supervisor/device/device.h"
#include "supervisor/paths/bypass.h"
#include "supervisor/paths/mirror.h"
#include "supervisor/paths/paths.h"
#include "supervisor/process/account.h"
#include "supervisor/supervisor.h"

#define EXIT_GRACE_MS 5000
#define PATH_PAUSE_US 1000
#define HUNG_SECONDS 20        // longer than a driver takes to restart a port
#define HUNG_START_SECONDS 120 // for a replacement

static void on_started(void *context, struct ipc_message *message)
{
    struct supervisor *supervisor = context;

    supervisor->dataplane.running = supervisor->dataplane.has_run = true;
    watchdog_set_patience(&supervisor->dataplane.watchdog, HUNG_SECONDS);
    relay_catch_up(supervisor);
    supervisor->child_ready(supervisor);
}

static void on_dhcp_router(void *supervisor, struct ipc_message *message)
{
    device_set_router(supervisor, *(const uint32_t *)message->body);
}

static enum vlan_mode vlan_mode_of(const struct config_tunnel *tunnel)
{
    static const enum vlan_mode modes[] = {[VLAN_FRAMES_ALL] = VLAN_ACCEPT_ALL,
                                           [VLAN_FRAMES_TAGGED] = VLAN_ACCEPT_TAGGED,
                                           [VLAN_FRAMES_UNTAGGED] = VLAN_ACCEPT_UNTAGGED};

    return tunnel->vlan_tagging ? modes[tunnel->vlan_accept] : VLAN_OFF;
}

static bool asks_first(const struct config *config)
{
    return config->hooks.scripts[SCRIPT_LEARN_ADDRESS].argv || config->hooks.plugins.count;
}

static void send_start(struct supervisor *supervisor)
{
    const struct config *config = supervisor->config;
    const struct config_dataplane *settings = &config->dataplane;
    struct dataplane_child *dataplane = &supervisor->dataplane;
    struct msg_dp_start start = {
        .sandbox = dataplane->child.sandbox,
        .verb = config->process.verb,
        .server = config->server.enabled,
        .tap = config->tunnel.tap,
        .client_to_client = config->server.client_to_client,
        .pass_tos = config->socket.passtos,
        .tcp_queue_limit = (uint32_t)config->server.tcp_queue_limit,
        .same_interface = config->socket.same_interface,
        .vlan_mode = vlan_mode_of(&config->tunnel),
        .vlan = (uint32_t)config->tunnel.vlan_pvid,
        .stale_seconds = (uint32_t)config->server.stale_routes_age,
        .asks_first = asks_first(config),
        .replay_window = (uint32_t)config->data.replay_window,
        .max_peers = supervisor->peers.max_peers,
        .max_mtu = dataplane->max_mtu,
        .worker_count = dataplane->worker_count,
        .dpdk_count = settings->dpdk_ports.count,
    };

    for (unsigned i = 0; i < start.worker_count; i++)
        start.cpus[i] = settings->cores.count ? settings->cores.items[i] : -1;
    for (unsigned i = 0; i < start.dpdk_count; i++) {
        start.dpdk[i] = mirror_describe(supervisor->paths, i);
        start.dpdk[i].replaces = dataplane->has_run;
    }
    ipc_send_message(dataplane->child.ipc,
                     &(struct ipc_message){MSG_DP_START, &start, sizeof(start),
                                           .fds = &supervisor->counters_fd, .fd_count = 1});
}

int dataplane_spawn_idle(struct supervisor *supervisor)
{
    static const struct ipc_route routes[] = {
        {MSG_DP_STARTED, 0, on_started},
        {MSG_DHCP_ROUTER, sizeof(uint32_t), on_dhcp_router},
        {0},
    };
    struct child *child = &supervisor->dataplane.child;
    int error = child_spawn(child);

    if (error)
        return error;
    ipc_add_routes(child->ipc, relay_dataplane_routes, supervisor);
    ipc_add_routes(child->ipc, routes, supervisor);
    watchdog_attach(&supervisor->dataplane.watchdog,
                    supervisor->dataplane.has_run ? HUNG_START_SECONDS : 0);
    send_start(supervisor);
    refill_peers(supervisor);
    return 0;
}

// Each path takes a probe. Peers are on the socket meanwhile, and the keys go first.
static void on_path_turn(evutil_socket_t fd, short events, void *argument)
{
    struct supervisor *supervisor = argument;
    struct dataplane_child *dataplane = &supervisor->dataplane;

    if (!ipc_is_flushed(dataplane->child.ipc) || refill_paths(supervisor, &dataplane->path_slot))
        evtimer_add(dataplane->path_timer, &(struct timeval){.tv_usec = PATH_PAUSE_US});
}

void dataplane_put_to_work(struct supervisor *supervisor)
{
    struct child *child = &supervisor->dataplane.child;

    dataplane_supply(supervisor);
    paths_set_dataplane(supervisor->paths, child->ipc);
    supervisor->dataplane.path_slot = 0;
    on_path_turn(-1, 0, supervisor);
}

int dataplane_spawn(struct supervisor *supervisor)
{
    int error = dataplane_spawn_idle(supervisor);

    if (!error)
        dataplane_put_to_work(supervisor);
    return error;
}

void dataplane_let_go(struct supervisor *supervisor)
{
    supervisor->dataplane.running = false;
    event_del(supervisor->dataplane.path_timer);
    paths_set_dataplane(supervisor->paths, NULL);
}

void dataplane_forget(struct supervisor *supervisor)
{
    dataplane_let_go(supervisor);
    supervisor->dataplane.keys_sealed = true;
    relay_dataplane_lost(supervisor);
}

static void on_retry(void *context)
{
    struct supervisor *supervisor = context;

    if (supervisor->stopping)
        return;
    if (dataplane_spawn(supervisor) < 0)
        child_retry(&supervisor->dataplane.child);
    else
        log_notice("Replacing penstock-dataplane");
}

static void on_paths_failed(void *supervisor)
{
    supervisor_fail(supervisor);
}

static bool on_renewal_wanted(void *context)
{
    struct supervisor *supervisor = context;

    return supervisor->renew_dataplane(supervisor);
}

static struct paths_dpdk_port dpdk_port_of(const struct config_dpdk_port *given)
{
    struct paths_dpdk_port port = {{.bond = given->bond},
                                   given->addresses.items,
                                   given->addresses.count,
                                   {given->gateways[0], given->gateways[1]}};

    snprintf(port.about.name, IFNAMSIZ, "%s", given->name);
    for (unsigned i = 0; i < bond_device_count(given->bond); i++)
        snprintf(port.about.devices[i], PORT_DEVICE_SIZE, "%s", given->devices[i]);
    return port;
}

// From malloc(), or NULL.
static struct paths_bypass *bypass_of(const struct config_dataplane *wanted)
{
    struct paths_bypass *bypass = calloc(wanted->bypass.count + 1, sizeof(*bypass));

    for (unsigned i = 0; bypass && i < wanted->bypass.count; i++) {
        snprintf(bypass[i].interface, IFNAMSIZ, "%s", wanted->bypass.items[i].interface);
        bypass[i].prefix = wanted->bypass.items[i].prefix;
    }
    return bypass;
}

void dataplane_reload(struct supervisor *supervisor, const struct config *old)
{
    const struct config *config = supervisor->config;
    struct msg_dp_reload body = {config->process.verb, asks_first(config)};
    struct paths_bypass *bypass;

    ipc_send(supervisor->dataplane.child.ipc, MSG_DP_RELOAD, &body, sizeof(body));
    if (!config_differs(old, config, "bypass"))
        return;
    bypass = bypass_of(&config->dataplane);
    if (!bypass)
        log_error("bypass: out of memory");
    bypass_replace(supervisor->paths, bypass, bypass ? config->dataplane.bypass.count : 0);
    free(bypass);
}

static struct paths *open_paths(struct supervisor *supervisor, const struct paths_kept *kept)
{
    static const enum paths_mode modes[] = {[DATAPLANE_AUTO] = PATHS_AUTO,
                                            [DATAPLANE_XDP] = PATHS_XDP,
                                            [DATAPLANE_SOCKET] = PATHS_SOCKET};
    const struct config *config = supervisor->config;
    const struct config_dataplane *wanted = &config->dataplane;
    struct paths_bypass *bypass = bypass_of(wanted);
    struct paths_dpdk_port ports[MAX_PORTS];
    struct paths_settings settings = {.mode = modes[wanted->mode],
                                      .pinned_workers = wanted->cores.count,
                                      .max_peers = supervisor->peers.max_peers,
                                      .mark = config->socket.mark,
                                      .pass_tos = config->socket.passtos,
                                      .export_table = (uint32_t)config->server.export_table,
                                      .dpdk = ports,
                                      .dpdk_count = wanted->dpdk_ports.count,
                                      .bypass = bypass,
                                      .bypass_count = wanted->bypass.count,
                                      .offload = wanted->flow_offload.items,
                                      .offload_count = wanted->flow_offload.count,
                                      .kept = kept,
                                      .failed = on_paths_failed,
                                      .renew_dataplane = on_renewal_wanted,
                                      .context = supervisor,
                                      .folder = supervisor->process->folder};
    struct paths *paths;

    if (!bypass)
        return NULL;
    if (config->socket.bind_dev)
        snprintf(settings.bind_device, IFNAMSIZ, "%s", config->socket.bind_dev);
    for (unsigned i = 0; i < settings.dpdk_count; i++)
        ports[i] = dpdk_port_of(&wanted->dpdk_ports.items[i]);
    paths = paths_open(supervisor->base, &settings);
    free(bypass);
    return paths;
}

int dataplane_open_paths(struct supervisor *supervisor, const struct paths_kept *kept)
{
    struct paths_kept *attached = &supervisor->process->attached;

    supervisor->paths = open_paths(supervisor, kept ? kept : attached);
    attached->count = 0;
    return supervisor->paths ? 0 : -EINVAL;
}

static unsigned count_workers(const struct config_dataplane *settings)
{
    cpu_set_t allowed;

    if (settings->cores.count)
        return settings->cores.count;
    if (task_limit_tight()) {
        log_notice("Few tasks are allowed (TasksMax or LimitNPROC), so there is one worker, and "
                   "scripts run one at a time");
        return 1;
    }
    if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
        return 4; // more CPUs than the set holds
    return (unsigned)MAX(1, MIN(4, CPU_COUNT(&allowed) / 2));
}

int dataplane_init(struct supervisor *supervisor, void (*ended)(void *supervisor))
{
    const struct config *config = supervisor->config;
    struct dataplane_child *dataplane = &supervisor->dataplane;
    struct child *child = &dataplane->child;

    dataplane->worker_count = count_workers(&config->dataplane);
    if (dataplane->worker_count > MAX_WORKERS || config->dataplane.dpdk_ports.count > MAX_PORTS) {
        log_error("Options error: at most %d dataplane-cores and %d dpdk-port lines are allowed",
                  MAX_WORKERS, MAX_PORTS);
        return -E2BIG;
    }
    for (unsigned i = 0; i < config->connections.count; i++) {
        const struct config_link *link = &config->connections.items[i];
        int mtu = config->client.pull ? MAX(link->tun_mtu, link->tun_mtu_max) : link->tun_mtu;

        dataplane->max_mtu = MAX(dataplane->max_mtu, (uint32_t)mtu);
    }
    *child = (struct child){
        .name = "penstock-dataplane", .ended = ended, .start = on_retry, .context = supervisor};
    if (account_sandbox(&child->sandbox, &config->process, SANDBOX_DATAPLANE) < 0)
        return -EINVAL;
    if (child_init(child, supervisor->base, supervisor->process->folder) < 0)
        return -EINVAL;
    dataplane->path_timer = evtimer_new(supervisor->base, on_path_turn, supervisor);
    if (!dataplane->path_timer) {
        log_error("Cannot start: out of memory");
        return -ENOMEM;
    }
    return watchdog_init(&dataplane->watchdog, child);
}

void dataplane_free(struct supervisor *supervisor)
{
    if (supervisor->paths)
        paths_set_dataplane(supervisor->paths, NULL);
    child_stop(&supervisor->dataplane.child, EXIT_GRACE_MS);
    if (supervisor->dataplane.path_timer)
        event_free(supervisor->dataplane.path_timer);
    watchdog_free(&supervisor->dataplane.watchdog);
    child_free(&supervisor->dataplane.child);
    if (supervisor->paths && supervisor->exit.restart)
        paths_keep_attached(supervisor->paths, &supervisor->process->attached);
    paths_close(supervisor->paths);
    supervisor->paths = NULL;
}

#include "supervisor/paths/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "common/log.h"
#include "supervisor/paths/offload.h"
#include "supervisor/paths/state.h"

static const struct ipc_route dataplane_routes[] = {
    {MSG_PORT_STATE, sizeof(struct msg_port_state), ports_on_state},
    {MSG_HOP_WANTED, sizeof(struct ip_addr), bypass_on_hop_wanted},
    {MSG_LEASES_WANTED, 0, peers_on_wanted},
    {0},
};

static void on_rules_changed(void *paths)
{
    watch_sweep_soon(paths);
}

static struct paths *create(struct event_base *base, const struct paths_settings *settings)
{
    struct paths *paths = calloc(1, sizeof(*paths));

    if (paths) {
        paths->base = base;
        paths->settings = *settings;
        paths->settings.dpdk = NULL;
        paths->settings.bypass = NULL;
        paths->settings.offload = NULL;
        paths->settings.kept = NULL;
        TAILQ_INIT(&paths->all);
        paths->peers = calloc(settings->max_peers, sizeof(struct peer_path *));
        paths->netlink = netlink_open(NETLINK_ROUTE);
        paths->stack = stack_open(paths->netlink);
    }
    if (paths && paths->peers && paths->netlink && paths->stack && watch_open(paths) == 0 &&
        merging_open(paths) == 0 &&
        (paths->inspector = inspector_open(base, on_rules_changed, paths)))
        return paths;
    log_error("cannot watch the host's network: %s", strerror(errno));
    paths_close(paths);
    return NULL;
}

struct paths *paths_open(struct event_base *base, const struct paths_settings *settings)
{
    struct paths *paths = create(base, settings);
    int error = 0;

    if (!paths)
        return NULL;
    for (unsigned i = 0; i < settings->dpdk_count && i < MAX_PORTS && !error; i++)
        error = mirror_open(paths, &paths->ports[i], &settings->dpdk[i], settings->kept);
    // Its filter for the socket keeps leases through a flood, on DPDK ports too.
    if (!error && settings->dpdk_count && ports_load_steering(paths) < 0)
        log_info("A flood may take peers off the fast path: cannot load a BPF program: %s",
                 strerror(-paths->steering_error));
    if (!error && settings->kept)
        ports_adopt(paths, settings->kept);
    if (!error)
        error = bypass_open(paths, settings->bypass, settings->bypass_count);
    if (!error && settings->offload_count &&
        !(paths->offload = offload_open(paths, settings->offload, settings->offload_count)))
        error = -EINVAL;
    if (!error)
        return paths;
    paths_close(paths);
    return NULL;
}

void paths_close(struct paths *paths)
{
    if (!paths)
        return;
    paths->dataplane = NULL;
    peers_forget(paths);
    bypass_free(paths);
    offload_close(paths->offload);
    paths->offload = NULL;
    mirrors_free(paths);
    ports_free(paths);
    links_free(paths);
    inspector_close(paths->inspector);
    watch_free(paths);
    merging_free(paths);
    stack_close(paths->stack);
    netlink_close(paths->netlink);
    for (size_t i = 0; i < ARRAY_SIZE(paths->told); i++)
        free(paths->told[i]);
    free(paths->peers);
    free(paths);
}

void paths_keep(struct paths *paths, struct paths_kept *kept)
{
    *kept = (struct paths_kept){0};
    offload_hand_back(paths->offload);
    for (const struct path_port *port = paths->ports; port < paths->ports + MAX_PORTS; port++) {
        if (port->state == PORT_FREE || port->fd < 0)
            continue;
        fcntl(port->fd, F_SETFD, 0);
        kept->ports[kept->count++] =
            (struct paths_kept_port){port->fd, port->about.ifindex, port->dpdk, port->about.generic,
                                     paths->mirrors[port - paths->ports].health.events};
    }
}

void paths_keep_attached(struct paths *paths, struct paths_kept *kept)
{
    *kept = (struct paths_kept){0};
    for (struct path_port *port = paths->ports; port < paths->ports + MAX_PORTS; port++) {
        if (port->state == PORT_FREE || port->dpdk || port->fd < 0)
            continue;
        kept->ports[kept->count++] =
            (struct paths_kept_port){port->fd, port->about.ifindex, false, port->about.generic};
        port->fd = -1;
    }
}

void paths_keep_undo(struct paths *paths)
{
    for (const struct path_port *port = paths->ports; port < paths->ports + MAX_PORTS; port++)
        if (port->state != PORT_FREE && port->fd >= 0)
            fcntl(port->fd, F_SETFD, FD_CLOEXEC);
}

void paths_set_dataplane(struct paths *paths, struct ipc *dataplane)
{
    paths->dataplane = NULL;
    peers_forget(paths);
    bypass_forget(paths);
    paths->dataplane = dataplane;
    if (dataplane)
        ipc_add_routes(dataplane, dataplane_routes, paths);
    offload_set_dataplane(paths->offload, dataplane);
    ports_follow_dataplane(paths);
}

void paths_set_tunnel(struct paths *paths, unsigned ifindex)
{
    paths->tunnel = ifindex;
    watch_sweep_soon(paths);
}

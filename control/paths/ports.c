// Ports: the interfaces that the dataplane reads and writes directly.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/log.h"
#include "control/paths/state.h"

struct port *port_find(const struct paths *paths, unsigned ifindex)
{
    for (unsigned i = 0; i < MAX_PORTS; i++)
        if (paths->ports[i].state != PORT_FREE && paths->ports[i].about.ifindex == ifindex)
            return (struct port *)&paths->ports[i];
    return NULL;
}

static const char *mode_of(const struct port *port)
{
    if (port->dpdk)
        return "poll-mode";
    if (port->about.generic)
        return "generic";
    return port->report.zero_copy ? "zero-copy" : "copy";
}

bool paths_port_status(const struct paths *paths, unsigned number, struct paths_port_status *status)
{
    if (number >= MAX_PORTS || paths->ports[number].state != PORT_OPEN)
        return false;

    const struct port *port = &paths->ports[number];
    const struct link *link = link_find(paths, port->about.ifindex);

    *status = (struct paths_port_status){
        .name = port->about.name,
        .kind = port->dpdk ? "dpdk" : "af_xdp",
        .mode = mode_of(port),
        .link_up = port->dpdk ? port->report.link_up : link && link->is.carrier,
        .queue_count = port->queue_count,
        .mtu = port->about.mtu,
    };
    return true;
}

bool paths_are_opening(const struct paths *paths)
{
    for (unsigned i = 0; paths && i < MAX_PORTS; i++)
        if (paths->ports[i].required)
            return true;
    return false;
}

// Each reason is logged once.
static void refuse(struct link *link, bool required, const char *what, int error)
{
    char reason[PATHS_REASON_SIZE];

    snprintf(reason, sizeof(reason), "%s%s%s", what, error ? ": " : "",
             error ? strerror(-error) : "");
    if (required)
        log_error("dataplane xdp: cannot use AF_XDP on %s: %s", link->is.name, reason);
    else if (strcmp(reason, link->refusal) != 0)
        log_warning("%s: using kernel sockets instead of AF_XDP: %s", link->is.name, reason);
    memcpy(link->refusal, reason, sizeof(reason));
}

static void drop_sockets(struct port *port)
{
    while (port->socket_count)
        close(port->sockets[--port->socket_count]);
}

// Takes the port from the dataplane, but leaves the program attached.
static void withdraw(struct paths *paths, struct port *port)
{
    steering_close_port(paths->steering, port->about.port);
    drop_sockets(port);
    ipc_send(paths->dataplane, MSG_PORT_DELETE, &port->about, sizeof(port->about));
    port->state = PORT_WAITING;
}

static void release(struct paths *paths, struct port *port)
{
    if (!port->dpdk)
        withdraw(paths, port);
    close(port->fd);
    *port = (struct port){0};
}

static void give_up(struct paths *paths, struct port *port, const char *what, int error)
{
    struct link *link = link_get(paths, port->about.ifindex);

    if (link)
        refuse(link, port->required, what, error);
    release(paths, port);
    watch_sweep_soon(paths);
}

// Making an AF_XDP socket takes a privilege that the dataplane no longer has. Binding does not.
static int make_sockets(struct paths *paths, struct port *port)
{
    const struct link *link = link_get(paths, port->about.ifindex);

    if (!link)
        return -ENODEV;
    port->queue_count = link_count_queues(paths, link);
    port->about.mtu = link->is.mtu;
    memcpy(port->about.name, link->is.name, IFNAMSIZ);
    while (port->socket_count < port->queue_count) {
        int fd = socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0);

        if (fd < 0)
            return -errno;
        port->sockets[port->socket_count++] = fd;
    }
    return 0;
}

// Hands the port to the dataplane, if there is one. Returns false if the port had to go.
static bool offer(struct paths *paths, struct port *port)
{
    int error = port->dpdk ? 0 : make_sockets(paths, port);
    struct ipc_message message = {.type = port->dpdk ? MSG_PORT_MIRROR : MSG_PORT_XDP,
                                  .body = &port->about,
                                  .size = sizeof(port->about),
                                  .fds = port->dpdk ? &port->fd : port->sockets,
                                  .fd_count = port->dpdk ? 1 : port->socket_count};

    if (error) {
        give_up(paths, port, "cannot make an AF_XDP socket", error);
        return false;
    }
    if (ipc_send_message(paths->dataplane, &message) == 0 && !port->dpdk)
        paths->answers_due[port->about.port]++;
    return true;
}

int ports_load_steering(struct paths *paths)
{
    if (!paths->steering && !paths->steering_error) {
        paths->steering = steering_load(paths->settings.max_peers + 1);
        paths->steering_error = paths->steering ? 0 : -errno;
    }
    return paths->steering_error;
}

static struct port *claim(struct paths *paths, unsigned ifindex, int fd, bool generic)
{
    for (unsigned i = paths->settings.dpdk_count; i < MAX_PORTS; i++) {
        if (paths->ports[i].state == PORT_FREE) {
            paths->ports[i] =
                (struct port){.state = PORT_WAITING,
                              .about = {.port = i, .ifindex = ifindex, .generic = generic},
                              .fd = fd};
            return &paths->ports[i];
        }
    }
    close(fd);
    return NULL;
}

static struct port *attach(struct paths *paths, struct link *link, bool required)
{
    bool generic = link_needs_generic_xdp(paths, link);
    int fd = steering_attach(paths->steering, link->is.ifindex, generic);
    struct port *port = NULL;

    if (fd < 0 && fd != -EBUSY && fd != -EEXIST && !generic) {
        log_debug("%s: no native XDP: %s", link->is.name, strerror(-fd));
        generic = true;
        fd = steering_attach(paths->steering, link->is.ifindex, generic);
    }
    if (fd >= 0)
        port = claim(paths, link->is.ifindex, fd, generic);
    if (fd == -EBUSY || fd == -EEXIST)
        refuse(link, required, "another XDP program is attached to it", 0);
    else if (fd < 0)
        refuse(link, required, "cannot attach the XDP program", fd);
    else if (!port)
        refuse(link, required, "too many interfaces are in use", 0);
    return port;
}

struct port *port_for_link(struct paths *paths, struct link *link, bool required)
{
    struct port *port = port_find(paths, link->is.ifindex);

    if (port || !link->is.up || (link->refusal[0] && !link->retry && !required))
        return port;
    link->retry = false;
    if (paths->settings.mode == PATHS_SOCKET)
        snprintf(link->refusal, sizeof(link->refusal), "`dataplane socket` is set");
    else if (!link->is.ethernet)
        refuse(link, required, "it is not an Ethernet interface", 0);
    else if (ports_load_steering(paths) < 0)
        refuse(link, required, "cannot load a BPF program", paths->steering_error);
    else
        port = attach(paths, link, required);
    if (!port)
        return NULL;
    port->required = required;
    if (!offer(paths, port))
        return NULL;
    link->refusal[0] = '\0';
    return port;
}

void ports_adopt(struct paths *paths, const struct paths_kept *kept)
{
    for (unsigned i = 0; i < MIN(kept->count, MAX_PORTS); i++) {
        const struct paths_kept_port *old = &kept->ports[i];

        if (old->mirror && port_find(paths, old->ifindex))
            continue;
        fcntl(old->fd, F_SETFD, FD_CLOEXEC);
        if (!old->mirror && paths->settings.mode != PATHS_SOCKET &&
            ports_load_steering(paths) == 0 && steering_adopt(paths->steering, old->fd) == 0)
            claim(paths, old->ifindex, old->fd, old->generic);
        else
            close(old->fd);
    }
}

void ports_follow_dataplane(struct paths *paths)
{
    for (unsigned i = 0; i < MAX_PORTS; i++) {
        struct port *port = &paths->ports[i];

        paths->answers_due[i] = 0;
        if (port->state == PORT_FREE)
            continue;
        port->state = PORT_WAITING;
        if (!port->dpdk) {
            steering_close_port(paths->steering, i);
            drop_sockets(port);
        }
        if (paths->dataplane)
            offer(paths, port);
    }
}

static int open_xdp_port(struct paths *paths, struct port *port,
                         const struct msg_port_state *report)
{
    int error = report->error > 0 ? -report->error : report->error;

    if (!error)
        error = steering_open_port(paths->steering, port->about.port, port->about.ifindex,
                                   port->sockets, port->socket_count);
    // With the dataplane as their only holder, the sockets leave the program's table if it dies.
    drop_sockets(port);
    if (error)
        give_up(paths, port, "cannot bind an AF_XDP socket", error);
    else
        steering_limit_port(paths->steering, port->about.port, report->max_mtu);
    return error;
}

void ports_on_state(void *context, struct ipc_message *message)
{
    const struct msg_port_state *report = message->body;
    struct paths *paths = context;

    if (report->port >= MAX_PORTS)
        return;

    struct port *port = &paths->ports[report->port];
    unsigned *due = &paths->answers_due[report->port];
    bool required = port->required;
    struct path *path;

    // Only the answer to the latest offer counts.
    if ((*due && --*due) || port->state == PORT_FREE)
        return;
    if ((port->dpdk ? mirror_follow : open_xdp_port)(paths, port, report) < 0) {
        if (required)
            paths->settings.failed(paths->settings.context);
        return;
    }
    if (port->state != PORT_OPEN)
        port->serial = ++paths->port_serial;
    port->state = PORT_OPEN;
    port->report = *report;
    port->required = false;
    if (!port->announced)
        log_notice("%s: %s, %s, %u queue%s", port->about.name, port->dpdk ? "DPDK" : "AF_XDP",
                   mode_of(port), port->queue_count, port->queue_count == 1 ? "" : "s");
    port->announced = true;
    // Paths that waited for it move now: on a busy host, the next sweep may be a second away.
    TAILQ_FOREACH (path, &paths->all, in_sweep)
        path_update(paths, path);
    watch_sweep_soon(paths);
}

static void refresh(struct paths *paths, struct port *port, const struct link *link)
{
    memcpy(port->about.name, link->is.name, IFNAMSIZ);
    if (port->state != PORT_OPEN)
        return;

    // Sockets are bound for a number of queues, and with or without room for jumbo frames.
    bool outgrown = link->is.mtu > MAX(port->about.mtu, port->report.max_mtu);

    if (!port->dpdk && (outgrown || link_count_queues(paths, link) != port->queue_count)) {
        withdraw(paths, port);
        port->announced = false;
        offer(paths, port);
    } else if (link->is.mtu != port->about.mtu) {
        port->about.mtu = link->is.mtu;
        ipc_send(paths->dataplane, MSG_PORT_MTU, &port->about, sizeof(port->about));
    }
}

void ports_refresh(struct paths *paths)
{
    for (struct port *port = paths->ports; port < paths->ports + MAX_PORTS; port++) {
        const struct link *link =
            port->state == PORT_FREE ? NULL : link_get(paths, port->about.ifindex);

        if (link) {
            refresh(paths, port, link);
        } else if (port->state != PORT_FREE && !port->dpdk) {
            log_notice("%s: the interface is gone", port->about.name);
            release(paths, port);
        }
    }
}

void ports_free(struct paths *paths)
{
    for (unsigned i = 0; i < MAX_PORTS; i++)
        if (paths->ports[i].state != PORT_FREE)
            release(paths, &paths->ports[i]);
    steering_free(paths->steering);
}

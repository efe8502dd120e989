// Ports: the interfaces that the dataplane reads and writes directly.
//
// Attaching or detaching a program resets the link of many NICs. So it is attached last, when the
// sockets are bound and nothing else can refuse the interface, and it stays until the daemon ends.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/log.h"
#include "supervisor/paths/paths.h"
#include "supervisor/paths/state.h"

#define BUSY_RETRY_MS 30000
#define BUSY_POLL_BUDGET 64 // frames, as many as a worker takes at once
#define TAKEN "another XDP program is attached to it"

static struct path_port *slot_of(const struct paths *paths, unsigned ifindex)
{
    for (unsigned i = 0; i < MAX_PORTS; i++)
        if (paths->ports[i].state != PORT_FREE && paths->ports[i].about.ifindex == ifindex)
            return (struct path_port *)&paths->ports[i];
    return NULL;
}

struct path_port *port_find(const struct paths *paths, unsigned ifindex)
{
    struct path_port *port = slot_of(paths, ifindex);

    return port && port->state != PORT_IDLE ? port : NULL;
}

static const char *mode_of(const struct path_port *port)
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

    const struct path_port *port = &paths->ports[number];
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
        if (paths->ports[i].required ||
            (paths->ports[i].state == PORT_WAITING && paths->ports[i].fd < 0))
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
    link->retry_ms = 0;
}

// For a cause that can go with no news from the kernel.
static void refuse_for_now(struct link *link, bool required, const char *what, unsigned pause_ms)
{
    refuse(link, required, what, 0);
    link->retry_ms = clock_ms() + pause_ms;
}

static void refuse_for_driver(struct link *link, bool required, int error)
{
    char reason[PATHS_REASON_SIZE];

    driver_explain(&link->driver, link->is.name, link->is.mtu, error, reason, sizeof(reason));
    refuse(link, required, reason, 0);
}

static void refuse_for_socket(struct link *link, bool required, int error)
{
    if (error == -EBUSY)
        refuse_for_now(link, required, "another XDP program has its queues", BUSY_RETRY_MS);
    else if (error == -EMSGSIZE)
        refuse(link, required, "its MTU is too large for this kernel's XDP sockets", 0);
    else
        refuse(link, required, "cannot bind an AF_XDP socket", error);
}

static void drop_sockets(struct path_port *port)
{
    while (port->socket_count)
        close(port->sockets[--port->socket_count]);
}

static bool set_option(int fd, int option, unsigned value)
{
    return setsockopt(fd, SOL_SOCKET, option, &value, sizeof(value)) == 0;
}

// Making an AF_XDP socket takes a privilege that the dataplane no longer has. Binding does not, so
// each is tied to its interface. Returns 0 or a negative errno.
static int add_sockets(struct path_port *port, unsigned count)
{
    while (port->socket_count < count) {
        int fd = socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0);

        if (fd < 0)
            return -errno;
        port->sockets[port->socket_count++] = fd;
        if (!set_option(fd, SO_BINDTOIFINDEX, port->about.ifindex))
            return -errno;
    }
    return 0;
}

// Takes the port from the dataplane, but leaves the program attached.
static void withdraw(struct paths *paths, struct path_port *port)
{
    steering_close_port(paths->steering, port->about.port);
    drop_sockets(port);
    // With these it learns when the kernel has let go of its buffers. Without, it never uses them.
    add_sockets(port, MIN(port->queue_count, MAX_WORKERS));
    ipc_send_message(paths->dataplane, &(struct ipc_message){.type = MSG_PORT_DELETE,
                                                             .body = &port->about,
                                                             .size = sizeof(port->about),
                                                             .fds = port->sockets,
                                                             .fd_count = port->socket_count});
    drop_sockets(port);
    port->state = PORT_WAITING;
}

static void release(struct paths *paths, struct path_port *port)
{
    if (!port->dpdk && port->state != PORT_IDLE)
        withdraw(paths, port);
    if (port->fd >= 0)
        close(port->fd);
    *port = (struct path_port){0};
}

static void give_up(struct paths *paths, struct path_port *port)
{
    if (port->fd < 0) {
        release(paths, port);
    } else {
        withdraw(paths, port);
        *port = (struct path_port){.state = PORT_IDLE, .about = port->about, .fd = port->fd};
    }
    watch_sweep_soon(paths);
}

// Without the size of the driver's ring, the host's own packets could not be sure of buffers.
static uint32_t zero_copy_ring(const struct path_port *port, const struct driver *driver)
{
    bool possible = driver->xdp == DRIVER_XDP_ZERO_COPY || driver->xdp == DRIVER_XDP_UNKNOWN;

    return possible && !port->about.generic ? driver->receive_ring : 0;
}

// Each pinned worker runs the driver for its first queue; more would each cost a call in every
// round. Unless interrupts are deferred, each call would also switch them on again.
static bool ask_for_busy_polling(const struct paths *paths, const struct path_port *port)
{
    unsigned count = MIN(paths->settings.pinned_workers, port->socket_count);
    bool busy = count && !port->about.generic && driver_defers_interrupts(port->about.name);

    for (unsigned i = 0; busy && i < count; i++)
        busy = set_option(port->sockets[i], SO_PREFER_BUSY_POLL, 1) &&
               set_option(port->sockets[i], SO_BUSY_POLL, 1) &&
               set_option(port->sockets[i], SO_BUSY_POLL_BUDGET, BUSY_POLL_BUDGET);
    return busy;
}

static bool make_sockets(struct paths *paths, struct path_port *port)
{
    struct link *link = link_get(paths, port->about.ifindex);

    if (!link)
        return false;

    uint32_t life = link->driver.life;

    driver_describe(&link->driver, link->is.name);
    if (port->fd >= 0 && life && life != link->driver.life) { // it must be attached anew
        close(port->fd);
        port->fd = -1;
        port->reads_tags = false;
    }
    port->queue_count = MIN(link->driver.receive_queues, STEER_MAX_QUEUES);
    port->about.send_queues = link->driver.send_queues;
    port->about.zero_copy_ring = zero_copy_ring(port, &link->driver);
    port->about.mtu = link->is.mtu;
    memcpy(port->about.name, link->is.name, IFNAMSIZ);

    int error = add_sockets(port, port->queue_count);

    if (error)
        refuse(link, port->required, "cannot make an AF_XDP socket", error);
    else
        port->busy = ask_for_busy_polling(paths, port);
    return !error;
}

// Hands the port to the dataplane, if there is one. Returns false if the port had to go.
static bool offer(struct paths *paths, struct path_port *port)
{
    bool ready = port->dpdk || make_sockets(paths, port);
    struct ipc_message message = {.type = port->dpdk ? MSG_PORT_MIRROR : MSG_PORT_XDP,
                                  .body = &port->about,
                                  .size = sizeof(port->about),
                                  .fds = port->dpdk ? &port->fd : port->sockets,
                                  .fd_count = port->dpdk ? 1 : port->socket_count};

    if (!ready) {
        give_up(paths, port);
        return false;
    }
    if (ipc_send_message(paths->dataplane, &message) == 0 && !port->dpdk)
        paths->answers_due[port->about.port]++;
    return true;
}

void ports_witness_samples(struct paths *paths)
{
    int error = 0;

    for (unsigned listener = 0; paths->steering && listener < MAX_LISTENERS; listener++) {
        const struct udp_group *group = &paths->outers[listener].group;

        for (unsigned i = 0; i < group->data_count && !error; i++)
            error = steering_witness(paths->steering, group->data_fds[i]);
    }
    if (error)
        log_warning("A flood may take peers off the fast path: cannot filter the socket: %s",
                    strerror(-error));
}

int ports_load_steering(struct paths *paths)
{
    if (!paths->steering && !paths->steering_error) {
        paths->steering =
            steering_load(paths->settings.max_peers + 1, paths->settings.offload_count > 0);
        paths->steering_error = paths->steering ? 0 : -errno;
        ports_witness_samples(paths);
    }
    return paths->steering_error;
}

static struct path_port *claim(struct paths *paths, unsigned ifindex, int fd, bool generic)
{
    for (unsigned i = paths->settings.dpdk_count; i < MAX_PORTS; i++) {
        if (paths->ports[i].state == PORT_FREE) {
            paths->ports[i] =
                (struct path_port){.state = PORT_WAITING,
                                   .about = {.port = i, .ifindex = ifindex, .generic = generic},
                                   .fd = fd};
            return &paths->ports[i];
        }
    }
    if (fd >= 0)
        close(fd);
    return NULL;
}

// Generic XDP switches off GRO for all of the host's traffic, and is no faster than a socket. On a
// bond it would also send through a member that the bond has not chosen.
static bool may_be_generic(const struct paths *paths, const struct link *link)
{
    return paths->settings.mode == PATHS_XDP && !link->is.aggregate;
}

// Refuses for all that can be known without the dataplane.
static struct path_port *admit(struct paths *paths, struct link *link, bool required)
{
    struct path_port *port = slot_of(paths, link->is.ifindex);

    if (port) {
        port->state = PORT_WAITING;
        return port;
    }
    driver_describe(&link->driver, link->is.name);

    bool generic = link->driver.xdp == DRIVER_XDP_NONE;

    if (generic && !may_be_generic(paths, link))
        refuse_for_driver(link, required, 0);
    else if (link->is.has_xdp)
        refuse_for_now(link, required, TAKEN, 0);
    else if (ports_load_steering(paths) < 0)
        refuse(link, required, "cannot load a BPF program", paths->steering_error);
    else if (!(port = claim(paths, link->is.ifindex, -1, generic)))
        refuse_for_now(link, required, "too many interfaces are in use", 0);
    return port;
}

struct path_port *port_for_link(struct paths *paths, struct link *link, bool required)
{
    struct path_port *port = port_find(paths, link->is.ifindex);

    // One that was kept over a restart must open too.
    if (port && !port->dpdk && !port->announced)
        port->required |= required;
    if (port || !link->is.up || (link->refusal[0] && !link->retry && !required))
        return port;
    link->retry = false;
    if (paths->settings.mode == PATHS_SOCKET)
        snprintf(link->refusal, sizeof(link->refusal), "`dataplane socket` is set");
    else if (!link->is.ethernet)
        refuse(link, required, "it is not an Ethernet interface", 0);
    else
        port = admit(paths, link, required);
    if (!port)
        return NULL;
    port->required = required;
    return offer(paths, port) ? port : NULL;
}

int ports_for_interface(struct paths *paths, unsigned ifindex, bool required)
{
    uint32_t nics[MAX_PORTS];
    unsigned count = stack_nics(paths->stack, ifindex, nics, MAX_PORTS);
    bool served = false, refused = false;

    for (unsigned i = 0; i < count; i++) {
        struct link *link = link_get(paths, nics[i]);

        if (link && port_for_link(paths, link, required && count == 1))
            served = true;
        else
            refused |= link && link->is.up;
    }
    if (required && refused && !served && count > 1)
        log_error("dataplane xdp: cannot use AF_XDP on any member of the interface");
    return refused && !served ? -ENODEV : 0;
}

void ports_adopt(struct paths *paths, const struct paths_kept *kept)
{
    for (unsigned i = 0; i < MIN(kept->count, MAX_PORTS); i++) {
        const struct paths_kept_port *old = &kept->ports[i];

        if (old->mirror && port_find(paths, old->ifindex))
            continue;
        fcntl(old->fd, F_SETFD, FD_CLOEXEC);
        if (!old->mirror && paths->settings.mode != PATHS_SOCKET &&
            (!old->generic || paths->settings.mode == PATHS_XDP) &&
            ports_load_steering(paths) == 0 && steering_adopt(paths->steering, old->fd) == 0)
            claim(paths, old->ifindex, old->fd, old->generic);
        else
            close(old->fd);
    }
}

void ports_follow_dataplane(struct paths *paths)
{
    for (unsigned i = 0; i < MAX_PORTS; i++) {
        struct path_port *port = &paths->ports[i];

        paths->answers_due[i] = 0;
        if (port->state == PORT_FREE || port->state == PORT_IDLE)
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

// Returns 0, a negative errno after refusing the link, or -EINPROGRESS after a new offer.
static int attach(struct paths *paths, struct path_port *port, struct link *link)
{
    int fd = steering_attach(paths->steering, link->is.ifindex, port->about.generic);

    if (fd >= 0) {
        port->fd = fd;
        link->driver.life = driver_life(&link->driver, link->is.name);
        return 0;
    }
    if (fd == -EBUSY || fd == -EEXIST) {
        refuse_for_now(link, port->required, TAKEN, BUSY_RETRY_MS);
    } else if (port->about.generic || fd == -EPERM) {
        refuse(link, port->required, "cannot attach the XDP program", fd);
    } else if (!may_be_generic(paths, link)) {
        refuse_for_driver(link, port->required, fd);
    } else {
        // The sockets may have been bound for zero-copy.
        log_debug("%s: no native XDP: %s", link->is.name, strerror(-fd));
        withdraw(paths, port);
        port->about.generic = true;
        return offer(paths, port) ? -EINPROGRESS : fd;
    }
    give_up(paths, port);
    return fd;
}

static int open_xdp_port(struct paths *paths, struct path_port *port,
                         const struct msg_port_state *report)
{
    struct link *link = link_get(paths, port->about.ifindex);
    int error = report->error > 0 ? -report->error : report->error;

    if (!error)
        error = steering_open_port(paths->steering, port->about.port, port->about.ifindex,
                                   port->sockets, port->socket_count);
    // With the dataplane as their only holder, the sockets leave the program's table if it dies.
    drop_sockets(port);
    if (error || !link) {
        if (link)
            refuse_for_socket(link, port->required, error);
        give_up(paths, port);
        return -ENODEV;
    }
    if (port->fd < 0 && (error = attach(paths, port, link)))
        return error;
    if (!port->reads_tags && !port->about.generic && link->driver.tells_tags)
        port->reads_tags = steering_read_tags(paths->steering, port->fd, link->is.ifindex) == 0;
    link->refusal[0] = '\0';
    steering_limit_port(paths->steering, port->about.port, report->max_mtu);
    return 0;
}

void ports_on_state(void *context, struct ipc_message *message)
{
    const struct msg_port_state *report = message->body;
    struct paths *paths = context;

    if (report->port >= MAX_PORTS)
        return;

    struct path_port *port = &paths->ports[report->port];
    unsigned *due = &paths->answers_due[report->port];
    bool required = port->required;
    struct path *path;

    // Only the answer to the latest offer counts.
    if ((*due && --*due) || port->state == PORT_FREE || port->state == PORT_IDLE)
        return;

    int error = (port->dpdk ? mirror_follow : open_xdp_port)(paths, port, report);

    if (error) {
        if (required && error != -EINPROGRESS)
            paths->settings.failed(paths->settings.context);
        return;
    }
    if (port->state != PORT_OPEN)
        port->serial = ++paths->port_serial;
    port->state = PORT_OPEN;
    port->report = *report;
    port->required = false;
    if (!port->announced)
        log_notice("%s: %s, %s, %u queue%s%s", port->about.name, port->dpdk ? "DPDK" : "AF_XDP",
                   mode_of(port), port->queue_count, port->queue_count == 1 ? "" : "s",
                   port->busy ? ", busy polling" : "");
    port->announced = true;
    // Paths that waited for it move now: on a busy host, the next sweep may be a second away.
    TAILQ_FOREACH (path, &paths->all, in_sweep)
        path_update(paths, path);
    for (uint32_t slot = 0; peers_sweep(paths, &slot, true, false);)
        continue;
    watch_sweep_soon(paths);
}

static bool driver_has_changed(const struct link *link)
{
    struct driver now;

    driver_describe(&now, link->is.name);
    return now.receive_queues != link->driver.receive_queues ||
           now.send_queues != link->driver.send_queues ||
           now.receive_ring != link->driver.receive_ring ||
           (now.life != link->driver.life && link->is.carrier);
}

static void refresh(struct paths *paths, struct path_port *port, const struct link *link)
{
    memcpy(port->about.name, link->is.name, IFNAMSIZ);
    if (port->state != PORT_OPEN)
        return;

    // Sockets are bound for a number of queues, and with or without room for jumbo frames.
    bool outgrown = link->is.mtu > MAX(port->about.mtu, port->report.max_mtu);
    // Few drivers take those without a copy.
    bool shrunk =
        link->is.mtu < port->about.mtu && port->about.zero_copy_ring && !port->report.zero_copy;

    if (!port->dpdk && (outgrown || shrunk || driver_has_changed(link))) {
        withdraw(paths, port);
        port->announced = false;
        offer(paths, port);
    } else if (link->is.mtu != port->about.mtu) {
        port->about.mtu = link->is.mtu;
        ipc_send(paths->dataplane, MSG_PORT_MTU, &port->about, sizeof(port->about));
    }
}

static void try_again(struct paths *paths, struct link *link)
{
    struct driver now;

    if (!link->refusal[0] || !link->is.ethernet || paths->settings.mode == PATHS_SOCKET ||
        port_find(paths, link->is.ifindex))
        return;
    driver_describe(&now, link->is.name);
    link->retry |= (link->retry_ms && clock_ms() >= link->retry_ms) ||
                   now.xdp != link->driver.xdp || now.lro != link->driver.lro ||
                   now.hardware_gro != link->driver.hardware_gro ||
                   now.receive_queues != link->driver.receive_queues ||
                   now.send_queues != link->driver.send_queues;
    port_for_link(paths, link, false);
}

void ports_refresh(struct paths *paths)
{
    struct link *known;

    LIST_FOREACH (known, &paths->links, next)
        try_again(paths, known);
    for (struct path_port *port = paths->ports; port < paths->ports + MAX_PORTS; port++) {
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
    for (unsigned i = 0; paths->steering && i < MAX_PORTS; i++)
        steering_close_port(paths->steering, i); // steer.bpf.c says why all go first
    for (unsigned i = 0; i < MAX_PORTS; i++)
        if (paths->ports[i].state != PORT_FREE)
            release(paths, &paths->ports[i]);
    steering_free(paths->steering);
}

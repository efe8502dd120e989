// Attaching and detaching the TUN device, the UDP sockets, ports and bypass rules.
#include <event2/event.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "dataplane/commands/commands.h"
#include "dataplane/forward/route/bypass.h"
#include "dataplane/link/loan.h"
#include "dataplane/link/port.h"
#include "dataplane/shared/reclaim.h"
#include "dataplane/shared/table.h"
#include "dataplane/workers/workers.h"

static struct devices draft = {.version = 1};
static struct devices snapshots[2];
static struct event *link_timer;
static uint64_t ticks_without_host;

// On return no worker holds anything that the draft has lost. Devices change seldom, so the main
// thread waits here; the workers do not.
static void publish(void)
{
    struct devices *snapshot = &snapshots[++draft.version & 1];

    *snapshot = draft;
    snapshot->host_readers = draft.hold == HOLD_ALL || draft.unread ? 0 : draft.host_count;
    if (draft.hold != HOLD_NOTHING)
        snapshot->bypass = NULL;
    atomic_store(&dataplane.devices, snapshot);
    workers_wake();
    reclaim_now();
}

static void report_state(const struct port *port)
{
    ipc_send(dataplane.supervisor, MSG_PORT_STATE, port_state(port), sizeof(struct msg_port_state));
}

static void report_failure(unsigned port, int error)
{
    struct msg_port_state state = {.port = port, .error = -error};

    ipc_send(dataplane.supervisor, MSG_PORT_STATE, &state, sizeof(state));
}

static void close_host(const struct devices *devices)
{
    for (unsigned i = 0; i < devices->host_count; i++)
        close(devices->host[i]);
}

static void on_host(void *context, struct ipc_message *message)
{
    const struct msg_dp_host *host = message->body;
    struct devices old = draft;
    int offloads = 0;

    ticks_without_host = 0;
    draft.unread = host->unread;
    draft.host_count = RTE_MIN(message->fd_count, dataplane.settings.worker_count);
    for (unsigned i = 0; i < draft.host_count; i++)
        draft.host[i] = ipc_take_fd(message, i);
    if (draft.host_count)
        offloads = host_enable_offloads(draft.host[0]);
    if (offloads < 0)
        log_warning("The tunnel device has no offloads: %s", strerror(-offloads));
    draft.host_offloads = offloads < 0 ? 0 : (unsigned)offloads;
    draft.host_mtu = draft.host_count ? host->mtu : 0;
    publish();
    close_host(&old);
}

static void on_hold(void *context, struct ipc_message *message)
{
    uint32_t hold = *(const uint32_t *)message->body;

    if (hold == draft.hold && !draft.unread)
        return;
    draft.unread = false;
    draft.hold = hold;
    publish();
}

static void close_listener(const struct udp_listener *listener)
{
    for (unsigned i = 0; i < listener->count; i++)
        udp_close(listener->sockets[i]);
}

static void on_socket(void *context, struct ipc_message *message)
{
    uint32_t index = ((const struct msg_dp_socket *)message->body)->listener;
    unsigned count = RTE_MIN(message->fd_count, dataplane.settings.worker_count);
    struct udp_listener old, fresh = {0};

    if (index >= MAX_LISTENERS)
        return;
    for (; fresh.count < count; fresh.count++) {
        int error = udp_open(&fresh.sockets[fresh.count], ipc_take_fd(message, fresh.count));

        if (error) {
            log_error("The dataplane cannot use its UDP socket: %s", strerror(-error));
            break;
        }
    }
    old = draft.listeners[index];
    draft.listeners[index] = fresh;
    draft.listener_count = RTE_MAX(draft.listener_count, index + 1);
    publish();
    close_listener(&old);
}

// Takes a port away from the workers.
static struct port *withdraw(uint32_t index)
{
    struct port *port = index < MAX_PORTS ? draft.ports[index] : NULL;

    if (port) {
        draft.ports[index] = NULL;
        publish();
    }
    return port;
}

static void take_sockets(struct ipc_message *message, int sockets[IPC_MAX_FDS])
{
    for (unsigned i = 0; i < message->fd_count; i++)
        sockets[i] = ipc_take_fd(message, i);
}

static void on_port_delete(void *context, struct ipc_message *message)
{
    const struct msg_port *request = message->body;
    int spares[IPC_MAX_FDS];

    port_close(withdraw(request->port));
    take_sockets(message, spares);
    loans_take_spares(request->ifindex, spares, message->fd_count);
}

static void on_port_xdp(void *context, struct ipc_message *message)
{
    const struct msg_port *request = message->body;
    int sockets[IPC_MAX_FDS];
    struct port *port;
    int error;

    if (request->port >= MAX_PORTS || message->fd_count == 0) {
        report_failure(request->port, message->fd_count ? -EINVAL : -EMFILE);
        return;
    }
    port_close(withdraw(request->port));
    take_sockets(message, sockets);
    error =
        port_open_xdp(&port, request, sockets, message->fd_count, dataplane.settings.worker_count);
    if (error) {
        report_failure(request->port, error);
        return;
    }
    draft.ports[request->port] = port;
    publish();
    report_state(port);
    // A driver may take seconds over its queues, and a roll call waits behind every port's request.
    ipc_send(dataplane.supervisor, MSG_ROLL_CALL, NULL, 0);
}

static void on_port_mirror(void *context, struct ipc_message *message)
{
    uint32_t index = ((const struct msg_port *)message->body)->port;

    if (index < MAX_PORTS && draft.ports[index] && message->fd_count &&
        port_set_mirror(draft.ports[index], ipc_take_fd(message, 0)) == 0)
        publish();
}

static void on_port_mtu(void *context, struct ipc_message *message)
{
    const struct msg_port *request = message->body;
    struct port *port = withdraw(request->port);

    if (!port)
        return;
    port_set_mtu(port, request->mtu);
    draft.ports[request->port] = port;
    publish();
}

static void on_port_uses(void *context, struct ipc_message *message)
{
    const struct msg_port_uses *uses = message->body;

    if (uses->port < dataplane.settings.dpdk_count && draft.ports[uses->port])
        port_set_uses(draft.ports[uses->port], uses);
}

static void on_bypass_rules(void *context, struct ipc_message *message)
{
    unsigned count = (unsigned)(message->tail_size / sizeof(struct bypass_rule));
    struct bypass *old = draft.bypass;

    draft.bypass = count && !dataplane.settings.tap ? bypass_new(message->tail, count) : NULL;
    publish();
    free(old);
}

// Without an entry the kernel forwards the packets, so a failure here loses nothing.
static void on_bypass_hop(void *context, struct ipc_message *message)
{
    const struct msg_bypass_hop *given = message->body;
    void *old = table_get_pointer(dataplane.hops, &given->destination);
    struct link_header *link = malloc(sizeof(*link));

    if (link)
        link_header_init(link, &given->hop, !ip_is_v4(&given->destination));
    if (!link || link->port == PORT_NONE ||
        table_set(dataplane.hops, &given->destination, (uintptr_t)link) < 0) {
        table_delete(dataplane.hops, &given->destination);
        free(link);
    }
    reclaim_defer(free, old);
}

const struct ipc_route device_routes[] = {
    {MSG_DP_HOST, sizeof(struct msg_dp_host), on_host},
    {MSG_DP_HOLD, sizeof(uint32_t), on_hold},
    {MSG_DP_SOCKET, sizeof(struct msg_dp_socket), on_socket},
    {MSG_PORT_XDP, sizeof(struct msg_port), on_port_xdp},
    {MSG_PORT_MIRROR, sizeof(struct msg_port), on_port_mirror},
    {MSG_PORT_MTU, sizeof(struct msg_port), on_port_mtu},
    {MSG_PORT_USES, sizeof(struct msg_port_uses), on_port_uses},
    {MSG_PORT_DELETE, sizeof(struct msg_port), on_port_delete},
    {MSG_BYPASS_RULES, 0, on_bypass_rules},
    {MSG_BYPASS_HOP, sizeof(struct msg_bypass_hop), on_bypass_hop},
    {0},
};

static void poll_links(evutil_socket_t fd, short events, void *argument)
{
    for (unsigned i = 0; i < dataplane.settings.dpdk_count; i++) {
        if (draft.ports[i] && port_is_dpdk(draft.ports[i]) && port_poll_link(draft.ports[i])) {
            publish();
            report_state(draft.ports[i]);
        }
    }
}

int devices_open(void)
{
    publish();
    for (unsigned i = 0; i < dataplane.settings.dpdk_count; i++) {
        int error = port_open_dpdk(&draft.ports[i], &dataplane.settings, i);

        if (error) {
            draft.ports[i] = NULL;
            report_failure(i, error);
            return error;
        }
    }
    if (dataplane.settings.dpdk_count == 0)
        return 0;
    link_timer = event_new(dataplane.base, -1, EV_PERSIST, poll_links, NULL);
    if (!link_timer || event_add(link_timer, &(struct timeval){.tv_usec = PORT_POLL_MS * 1000}) < 0)
        return -ENOMEM;
    return 0;
}

void devices_announce(void)
{
    publish();
    for (unsigned i = 0; i < dataplane.settings.dpdk_count; i++)
        report_state(draft.ports[i]);
}

// Not at the first tick: when the supervisor removes the device, its message may be on its way.
void devices_tick(void)
{
    struct pollfd host = {.fd = draft.host[0]};

    loans_collect();
    if (draft.host_count && poll(&host, 1, 0) > 0 && ++ticks_without_host == 2)
        log_error("ERROR: The TUN/TAP device has been deleted, so no packet passes. SIGHUP makes a "
                  "new one");
}

void devices_close(void)
{
    close_host(&draft);
    for (unsigned i = 0; i < draft.listener_count; i++)
        close_listener(&draft.listeners[i]);
    for (unsigned i = 0; i < MAX_PORTS; i++)
        if (draft.ports[i])
            port_close(draft.ports[i]);
    free(draft.bypass);
    draft = (struct devices){0};
}

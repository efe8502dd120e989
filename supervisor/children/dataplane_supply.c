#include "supervisor/children/dataplane_supply.h"

#include "supervisor/children/refill.h"
#include "supervisor/paths/paths.h"
#include "supervisor/supervisor.h"

void dataplane_send_listener(struct supervisor *supervisor, unsigned listener)
{
    struct udp_group group = sockets_udp_group(supervisor_sockets(supervisor, listener));
    struct msg_dp_socket body = {.listener = listener};

    ipc_send_message(supervisor->dataplane.child.ipc,
                     &(struct ipc_message){MSG_DP_SOCKET, &body, sizeof(body),
                                           .fds = group.data_fds, .fd_count = group.data_count});
    if (supervisor->paths)
        paths_set_sockets(supervisor->paths, listener, &group);
}

static void send_sockets(struct supervisor *supervisor)
{
    for (unsigned i = 0; i < MAX_LISTENERS; i++)
        if (supervisor_sockets(supervisor, i)->data_fd >= 0)
            dataplane_send_listener(supervisor, i);
}

// Scripts build firewalls, and count on OpenVPN to pass nothing while they run. A device that is
// kept over a restart waits for `up` from the start, since the peer's key may come before the
// request.
static enum hold device_hold(const struct supervisor *supervisor)
{
    const struct device *device = &supervisor->device;

    if (device->changing || (device->paused && supervisor->config->hooks.up_restart))
        return HOLD_ALL;
    return device->link.hold;
}

void dataplane_send_hold(struct supervisor *supervisor)
{
    uint32_t hold = device_hold(supervisor);

    ipc_send(supervisor->dataplane.child.ipc, MSG_DP_HOLD, &hold, sizeof(hold));
}

static void send_host(struct supervisor *supervisor, bool unread)
{
    struct device *device = &supervisor->device;
    bool present = device->plan && device->tun.ifindex;
    struct msg_dp_host host = {present ? device->plan->mtu : supervisor->dataplane.max_mtu, unread};

    dataplane_send_hold(supervisor);
    ipc_send_message(supervisor->dataplane.child.ipc,
                     &(struct ipc_message){MSG_DP_HOST, &host, sizeof(host),
                                           .fds = device->tun.queues,
                                           .fd_count = present ? device->tun.queue_count : 0});
    if (supervisor->paths)
        paths_set_tunnel(supervisor->paths, present ? device->tun.ifindex : 0);
}

void dataplane_send_host(struct supervisor *supervisor)
{
    send_host(supervisor, false);
}

// Packets have been waiting in the kernel on both sides, and none may be read before it has its key
// and somewhere to go.
void dataplane_supply(struct supervisor *supervisor)
{
    if (supervisor->device.tun.ifindex)
        send_host(supervisor, true);
    refill_keys(supervisor);
    send_sockets(supervisor);
    if (supervisor->device.tun.ifindex)
        dataplane_send_hold(supervisor);
}

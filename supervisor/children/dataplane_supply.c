#include "supervisor/children/dataplane_supply.h"

#include "supervisor/paths/paths.h"
#include "supervisor/supervisor.h"

void dataplane_send_socket(struct supervisor *supervisor)
{
    struct udp_group group = sockets_udp_group(&supervisor->sockets);
    struct msg_dp_socket body = {.listener = 0};

    ipc_send_message(supervisor->dataplane.child.ipc,
                     &(struct ipc_message){MSG_DP_SOCKET, &body, sizeof(body),
                                           .fds = group.data_fds, .fd_count = group.data_count});
    if (supervisor->paths)
        paths_set_sockets(supervisor->paths, &group);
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

void dataplane_send_host(struct supervisor *supervisor)
{
    struct device *device = &supervisor->device;
    bool present = device->plan && device->tun.ifindex;
    struct msg_dp_host host = {present ? device->plan->mtu : supervisor->dataplane.max_mtu};

    dataplane_send_hold(supervisor);
    ipc_send_message(supervisor->dataplane.child.ipc,
                     &(struct ipc_message){MSG_DP_HOST, &host, sizeof(host),
                                           .fds = device->tun.queues,
                                           .fd_count = present ? device->tun.queue_count : 0});
    if (supervisor->paths)
        paths_set_tunnel(supervisor->paths, present ? device->tun.ifindex : 0);
}

// A port on a device that DPDK drives, or on a bond of two. A bond's receive queues are those of
// its first device and then those of its second.
#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdlib.h>

#include "common/log.h"
#include "dataplane/link/dpdk/bond.h"
#include "dataplane/link/dpdk/keeper.h"
#include "dataplane/link/memory.h"
#include "dataplane/link/port.h"

struct dpdk_port {
    struct port port;
    unsigned count; // of devices
    struct ethdev ethdevs[PORT_DEVICES];
    struct bond bond;
    struct device_keeper keepers[PORT_DEVICES];
    struct msg_port_uses uses;
};

static struct dpdk_port *dpdk_port_of(const struct port *port)
{
    return CONTAINER_OF(port, struct dpdk_port, port);
}

// Makes `queue` the device's own number for it.
static struct ethdev *ethdev_of(const struct port *port, unsigned *queue)
{
    struct ethdev *ethdev = dpdk_port_of(port)->ethdevs;

    if (likely(*queue < ethdev->queue_count))
        return ethdev;
    *queue -= ethdev->queue_count;
    return ethdev + 1;
}

static unsigned dpdk_receive(struct port *port, unsigned queue, struct rte_mbuf **frames,
                             unsigned max, struct worker_counters *counters)
{
    struct dpdk_port *dpdk = dpdk_port_of(port);
    struct ethdev *ethdev = ethdev_of(port, &queue);
    unsigned count = ethdev_receive(ethdev, queue, frames, max, counters);

    if (dpdk->count == 1 || count == 0)
        return count;
    return bond_sift(&dpdk->bond, (unsigned)(ethdev - dpdk->ethdevs), frames, count, counters);
}

static unsigned dpdk_enqueue(struct port *port, unsigned queue, struct rte_mbuf **frames,
                             unsigned count)
{
    struct dpdk_port *dpdk = dpdk_port_of(port);

    if (dpdk->count > 1)
        return bond_enqueue(&dpdk->bond, queue, frames, count);
    return dpdk->ethdevs->queue_count ? ethdev_enqueue(dpdk->ethdevs, queue, frames, count) : 0;
}

static struct push_result dpdk_push(struct port *port, unsigned queue,
                                    struct worker_counters *counters)
{
    struct dpdk_port *dpdk = dpdk_port_of(port);
    struct push_result all = {0};

    for (unsigned i = 0; i < dpdk->count; i++) {
        if (queue < dpdk->ethdevs[i].queue_count) {
            struct push_result one = ethdev_push(&dpdk->ethdevs[i], queue, counters);

            all.moved += one.moved;
            all.waiting += one.waiting;
        }
    }
    return all;
}

static int dpdk_queue_fd(const struct port *port, unsigned queue)
{
    const struct ethdev *ethdev = ethdev_of(port, &queue);

    return ethdev->interrupts ? ethdev->queues[queue].wait_fd : -1;
}

static bool dpdk_arm(struct port *port, unsigned queue)
{
    struct ethdev *ethdev = ethdev_of(port, &queue);

    return ethdev_arm(ethdev, queue);
}

static void dpdk_disarm(struct port *port, unsigned queue)
{
    struct ethdev *ethdev = ethdev_of(port, &queue);

    ethdev_disarm(ethdev, queue);
}

static int dpdk_set_mtu(struct port *port, unsigned mtu)
{
    struct dpdk_port *dpdk = dpdk_port_of(port);

    for (unsigned i = 0; i < dpdk->count; i++)
        keeper_set_mtu(&dpdk->keepers[i], mtu);
    return 0;
}

void port_set_uses(struct port *port, const struct msg_port_uses *uses)
{
    struct dpdk_port *dpdk = dpdk_port_of(port);

    if (uses->group_count > PORT_GROUPS || uses->vlan_count > PORT_VLANS)
        return;
    dpdk->uses = *uses;
    for (unsigned i = 0; i < dpdk->count; i++)
        keeper_set_groups(&dpdk->keepers[i], &dpdk->uses);
}

static unsigned least_of(unsigned least, unsigned value)
{
    return value && (!least || value < least) ? value : least;
}

static bool dpdk_poll_link(struct port *port)
{
    struct dpdk_port *dpdk = dpdk_port_of(port);
    struct msg_port_state *state = &port->state, before = *state;
    unsigned active, max_mtu = 0;

    for (unsigned i = 0; i < dpdk->count; i++)
        keeper_poll(&dpdk->keepers[i]);
    if (dpdk->count > 1)
        bond_poll(&dpdk->bond);
    active = dpdk->count > 1 ? dpdk->bond.sending : dpdk->ethdevs->up;
    for (unsigned i = 0; i < dpdk->count; i++) {
        state->devices[i].condition = (uint8_t)dpdk->keepers[i].condition;
        state->devices[i].link_up = dpdk->ethdevs[i].up;
        state->devices[i].active = active >> i & 1;
        max_mtu = least_of(max_mtu, dpdk->keepers[i].max_mtu);
    }
    state->link_up = active != 0;
    state->max_mtu = max_mtu ? max_mtu : RTE_ETHER_MTU;
    if (port->mtu > state->max_mtu) // a device has refused it, and is not up yet
        port->mtu = state->max_mtu;
    return memcmp(state, &before, sizeof(before)) != 0;
}

static void dpdk_close(struct port *port)
{
    struct dpdk_port *dpdk = dpdk_port_of(port);

    for (unsigned i = 0; i < dpdk->count; i++) {
        if (dpdk->keepers[i].ethdev)
            keeper_close(&dpdk->keepers[i]);
        ethdev_free(&dpdk->ethdevs[i]);
    }
    free(dpdk);
}

static const struct port_driver dpdk_driver = {
    .receive = dpdk_receive,
    .enqueue = dpdk_enqueue,
    .push = dpdk_push,
    .queue_fd = dpdk_queue_fd,
    .arm = dpdk_arm,
    .set_mtu = dpdk_set_mtu,
    .close = dpdk_close,
    .disarm = dpdk_disarm,
    .poll_link = dpdk_poll_link,
};

// Such a device is never bound, so nothing else has checked that the host can spare it.
static bool serves_the_host(const struct ethdev *ethdev)
{
    char name[IF_NAMESIZE];
    struct ifaddrs *all;
    bool used = false;

    if (!ethdev->quirks->bifurcated || !if_indextoname(ethdev->info.if_index, name) ||
        getifaddrs(&all) < 0)
        return false;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        const struct sockaddr_in6 *address = (const struct sockaddr_in6 *)one->ifa_addr;

        if (address && strcmp(one->ifa_name, name) == 0)
            used |=
                address->sin6_family == AF_INET ||
                (address->sin6_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&address->sin6_addr));
    }
    freeifaddrs(all);
    if (used)
        log_error("dpdk-port %s: DPDK would take the frames of %s, which has addresses; move them "
                  "to this port",
                  ethdev->port_name, name);
    return used;
}

// A bond keeps its MAC for as long as the daemon runs, whichever devices come and go.
static void choose_mac(struct dpdk_port *dpdk, const struct dpdk_device *wanted)
{
    struct rte_ether_addr mac = {0};

    if (dpdk->count > 1)
        memcpy(&mac, wanted->mac, MAC_SIZE);
    for (unsigned i = 0; i < dpdk->count; i++) {
        memcpy(dpdk->port.state.devices[i].mac, &dpdk->ethdevs[i].own_mac, MAC_SIZE);
        if (rte_is_zero_ether_addr(&mac))
            mac = dpdk->ethdevs[i].own_mac;
    }
    for (unsigned i = 0; i < dpdk->count; i++)
        dpdk->ethdevs[i].mac = mac;
    memcpy(dpdk->port.state.mac, &mac, MAC_SIZE);
}

static int open_device(struct dpdk_port *dpdk, unsigned index, const struct msg_dp_start *start,
                       const struct dpdk_device *wanted)
{
    struct ethdev *ethdev = &dpdk->ethdevs[index];
    enum log_level level = wanted->replaces || dpdk->count > 1 ? LEVEL_WARNING : LEVEL_ERROR;
    int error = keeper_open(&dpdk->keepers[index], ethdev, start, wanted->mtu);

    if (!ethdev->present && memory_has_offered(wanted->devices[index]))
        log_write(level,
                  "dpdk-port %s: DPDK has no driver for %s, or the driver refused it. Is its "
                  "librte-net-* package installed, and no other program using the device?",
                  wanted->name, wanted->devices[index]);
    else if (ethdev->present && error)
        log_write(level, "dpdk-port %s: cannot start %s: %s", wanted->name, wanted->devices[index],
                  strerror(-error));
    else if (!error)
        log_info("%s: driver %s, %u queue(s), %s, checksums in %s", wanted->name,
                 ethdev->info.driver_name, ethdev->queue_count,
                 ethdev->interrupts ? "receive interrupts" : "polled",
                 ethdev->checksums ? "the device" : "software");
    return error;
}

// At the daemon's start, a port needs one device that works.
static int open_devices(struct dpdk_port *dpdk, const struct msg_dp_start *start,
                        const struct dpdk_device *wanted)
{
    unsigned receiving = 0, sending = 0;
    int error = 0;

    for (unsigned i = 0; i < dpdk->count; i++) {
        if (ethdev_find(&dpdk->ethdevs[i], dpdk->port.name, wanted->devices[i],
                        start->worker_count) == -ENOMEM)
            return -ENOMEM;
        if (!wanted->replaces && serves_the_host(&dpdk->ethdevs[i]))
            return -EBUSY;
    }
    choose_mac(dpdk, wanted);
    dpdk->port.checksums = true;
    for (unsigned i = 0; i < dpdk->count; i++) {
        const struct ethdev *ethdev = &dpdk->ethdevs[i];
        int result = open_device(dpdk, i, start, wanted);

        receiving += ethdev->queue_count;
        error = result ? result : error;
        if (result == 0) {
            sending = least_of(sending, ethdev->queue_count);
            dpdk->port.checksums &= ethdev->checksums;
        }
    }
    port_set_queue_counts(&dpdk->port, receiving, sending ? sending : 1);
    return sending || wanted->replaces ? 0 : error;
}

int port_open_dpdk(struct port **port, const struct msg_dp_start *start, unsigned index)
{
    const struct dpdk_device *wanted = &start->dpdk[index];
    struct dpdk_port *dpdk =
        port_create(sizeof(*dpdk), &dpdk_driver, index, wanted->name, start->worker_count);

    if (!dpdk)
        return -ENOMEM;
    dpdk->count = bond_device_count(wanted->bond);

    int error = open_devices(dpdk, start, wanted);

    if (error) {
        dpdk_close(&dpdk->port);
        return error;
    }
    if (dpdk->count > 1)
        bond_init(&dpdk->bond, wanted->bond, &dpdk->port, dpdk->ethdevs, &dpdk->uses);
    dpdk->port.state.zero_copy = 1;
    dpdk_poll_link(&dpdk->port);
    dpdk->port.mtu = RTE_MIN(wanted->mtu, dpdk->port.state.max_mtu);
    *port = &dpdk->port;
    return 0;
}

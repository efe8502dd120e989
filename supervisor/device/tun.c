#include "supervisor/device/tun.h"

#include <errno.h>
#include <unistd.h>

#include "common/log.h"
#include "config/settings.h"
#include "kernel/link.h"
#include "kernel/tuntap.h"

#define BUSY_WAIT_MS 1000

static struct link_facts find_link(struct netlink *netlink, const char *name)
{
    struct link_facts link;

    link_ask(netlink, 0, name, &link);
    return link;
}

static int add_queue(struct tun *tun, const char *node, int flags)
{
    int queue = tuntap_open(node, tun->name, flags);

    if (queue < 0)
        return queue;
    tun->queues[tun->queue_count++] = queue;
    return 0;
}

// The kernel lets anyone join a multi-queue device, so one that is in use must be refused here.
static int add_queues(struct tun *tun, struct netlink *netlink, const char *node, int flags,
                      unsigned count)
{
    struct link_facts link = find_link(netlink, tun->name);
    int error;

    if (link.queues_in_use)
        return -EBUSY;
    tun->borrowed = link.ifindex != 0;
    if (tun->borrowed ? link.multi_queue : count > 1)
        flags |= IFF_MULTI_QUEUE;
    error = add_queue(tun, node, flags | (tun->borrowed ? 0 : IFF_TUN_EXCL));
    while (!error && (flags & IFF_MULTI_QUEUE) && tun->queue_count < count)
        error = add_queue(tun, node, flags);
    return error;
}

static void close_queues(struct tun *tun)
{
    while (tun->queue_count)
        close(tun->queues[--tun->queue_count]);
    tun->ifindex = 0;
}

int tun_open(struct tun *tun, struct netlink *netlink, const struct config_tunnel *settings,
             unsigned queue_count)
{
    const char *node = settings->dev_node ? settings->dev_node : TUNTAP_NODE;
    int flags = (settings->tap ? IFF_TAP : IFF_TUN) | IFF_VNET_HDR;
    uint64_t deadline = clock_ms() + BUSY_WAIT_MS;
    int error;

    *tun = (struct tun){0};
    tuntap_name(tun->name, settings->dev);
    // A dataplane that has just been told to let go of the device may need a moment.
    while ((error = add_queues(tun, netlink, node, flags, queue_count)) == -EBUSY &&
           clock_ms() < deadline)
        usleep(10000);
    if (!error)
        tun->ifindex = find_link(netlink, tun->name).ifindex;
    if (!tun->ifindex) {
        log_error("ERROR: Cannot open TUN/TAP device %s through %s: %s", settings->dev, node,
                  strerror(error ? -error : ENODEV));
        close_queues(tun);
        return error ? error : -ENODEV;
    }
    log_notice("TUN/TAP device %s opened", tun->name);
    if (tun->queue_count < queue_count)
        log_notice("%s was made with one queue, so one of the %u workers reads it", tun->name,
                   queue_count);
    return 0;
}

static int add_address(const struct tun *tun, struct netlink *netlink,
                       const struct link_address *address)
{
    bool has_peer = ip_is_set(&address->peer);
    struct link_address added = *address;
    int error;

    if (!ip_is_set(&address->prefix.addr))
        return 0;
    added.broadcast = !has_peer; // programs that announce themselves look for it
    error = link_add_address(netlink, &added);
    if (error)
        log_error("ERROR: Cannot give %s the address %s: %s", tun->name,
                  prefix_text(&address->prefix).text, netlink_error(netlink));
    else
        log_notice("%s has the address %s%s%s", tun->name, prefix_text(&address->prefix).text,
                   has_peer ? " peer " : "", has_peer ? ip_text(&address->peer).text : "");
    return error;
}

static void delete_address(struct netlink *netlink, const struct link_address *address)
{
    if (ip_is_set(&address->prefix.addr))
        link_delete_address(netlink, address);
}

static bool has_lladdr(const struct plan *plan)
{
    return memcmp(plan->lladdr, (const uint8_t[MAC_SIZE]){0}, MAC_SIZE) != 0;
}

static int set_link(const struct tun *tun, struct netlink *netlink,
                    const struct config_tunnel *settings, const struct plan *plan, bool up)
{
    struct link_change change = {.up = up,
                                 .mtu = up ? plan->mtu : 0,
                                 .queue_length = (uint32_t)settings->txqueuelen,
                                 .mac = has_lladdr(plan) ? plan->lladdr : NULL};
    int error = link_change(netlink, tun->ifindex, &change);

    if (error)
        log_error("ERROR: Cannot set up %s: %s", tun->name, netlink_error(netlink));
    return error;
}

int tun_configure(struct tun *tun, struct netlink *netlink, const struct config_tunnel *settings,
                  const struct plan *plan)
{
    // As in OpenVPN, a device with no address is left down, for a script or a bridge to take.
    bool addressed = !plan->ifconfig_noexec &&
                     (ip_is_set(&plan->address4.addr) || ip_is_set(&plan->address6.addr));
    int error = 0;

    if (addressed || settings->txqueuelen || has_lladdr(plan))
        error = set_link(tun, netlink, settings, plan, addressed);
    if (!error && addressed)
        error = add_address(tun, netlink,
                            &(struct link_address){tun->ifindex, plan->address4, plan->peer4});
    if (!error && addressed)
        error = add_address(tun, netlink, &(struct link_address){tun->ifindex, plan->address6});
    memcpy(tun->mac, find_link(netlink, tun->name).mac, MAC_SIZE);
    return error;
}

void tun_close(struct tun *tun, struct netlink *netlink, const struct plan *plan)
{
    if (!tun->ifindex)
        return;
    if (!tun->borrowed) {
        link_delete(netlink, tun->ifindex);
    } else {
        // Offloads stay set on a device, and would hand the next user packets that it cannot read.
        tuntap_clear_offloads(tun->queues[0]);
    }
    if (tun->borrowed && !plan->ifconfig_noexec) {
        delete_address(netlink, &(struct link_address){tun->ifindex, plan->address4, plan->peer4});
        delete_address(netlink, &(struct link_address){tun->ifindex, plan->address6});
    }
    close_queues(tun);
}

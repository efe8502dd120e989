// What the kernel says about its interfaces.
#include <errno.h>
#include <linux/ethtool.h>
#include <linux/if_ether.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#undef PORT_NONE // ethtool.h has one of its own, for a kind of connector

#include "control/paths/state.h"

static void read_kind(struct link_facts *is, const struct nlattr **link)
{
    const struct nlattr *info[IFLA_INFO_DATA + 1], *vlan[IFLA_VLAN_PROTOCOL + 1];
    uint16_t protocol = 0;

    netlink_parse_nested(link[IFLA_LINKINFO], info, ARRAY_SIZE(info));

    const char *kind = netlink_get_string(info[IFLA_INFO_KIND]);

    is->aggregate = strcmp(kind, "bond") == 0 || strcmp(kind, "team") == 0;
    is->vrf = strcmp(kind, "vrf") == 0;
    // A VLAN device whose parent is out of reach is served as an interface in its own right.
    if (strcmp(kind, "vlan") != 0 || link[IFLA_LINK_NETNSID])
        return;
    netlink_parse_nested(info[IFLA_INFO_DATA], vlan, ARRAY_SIZE(vlan));
    netlink_get_bytes(vlan[IFLA_VLAN_PROTOCOL], &protocol, sizeof(protocol));
    if (be16toh(protocol) == ETH_P_8021Q &&
        netlink_get_bytes(vlan[IFLA_VLAN_ID], &is->vlan, sizeof(is->vlan)))
        is->parent = netlink_get_u32(link[IFLA_LINK]);
}

static void read_link(const struct nlmsghdr *message, void *context)
{
    const struct nlattr *link[IFLA_LINK_NETNSID + 1];
    const struct ifinfomsg *header =
        netlink_parse(message, sizeof(*header), link, ARRAY_SIZE(link));
    struct link_facts *is = context;
    uint8_t carrier = 0;

    if (!header)
        return;
    snprintf(is->name, sizeof(is->name), "%s", netlink_get_string(link[IFLA_IFNAME]));
    netlink_get_bytes(link[IFLA_CARRIER], &carrier, sizeof(carrier));
    is->ifindex = (uint32_t)header->ifi_index;
    is->mtu = netlink_get_u32(link[IFLA_MTU]);
    is->max_queues = netlink_get_u32(link[IFLA_NUM_RX_QUEUES]);
    is->ethernet = header->ifi_type == ARPHRD_ETHER &&
                   netlink_get_bytes(link[IFLA_ADDRESS], is->mac, MAC_SIZE);
    is->up = header->ifi_flags & IFF_UP;
    is->carrier = is->up && carrier;
    read_kind(is, link);
}

static int ask_kernel(struct paths *paths, unsigned ifindex, const char *name,
                      struct link_facts *is)
{
    struct ifinfomsg header = {.ifi_index = (int)ifindex};
    struct nlmsghdr *request =
        netlink_begin(paths->netlink, RTM_GETLINK, 0, &header, sizeof(header));

    if (name)
        mnl_attr_put_strz(request, IFLA_IFNAME, name);
    mnl_attr_put_u32(request, IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
    *is = (struct link_facts){0};
    return netlink_request(paths->netlink, read_link, is);
}

struct link *link_find(const struct paths *paths, unsigned ifindex)
{
    struct link *link;

    LIST_FOREACH (link, &paths->links, next)
        if (link->is.ifindex == ifindex)
            return link;
    return NULL;
}

struct link *link_get(struct paths *paths, unsigned ifindex)
{
    struct link *link = link_find(paths, ifindex);

    if (link || !ifindex)
        return link;
    link = calloc(1, sizeof(*link));
    if (!link || ask_kernel(paths, ifindex, NULL, &link->is) < 0) {
        free(link);
        return NULL;
    }
    LIST_INSERT_HEAD(&paths->links, link, next);
    return link;
}

struct link *link_get_by_name(struct paths *paths, const char *name)
{
    struct link_facts is;

    return ask_kernel(paths, 0, name, &is) < 0 ? NULL : link_get(paths, is.ifindex);
}

struct link *link_carrier(struct paths *paths, struct link *link)
{
    struct link *parent = link_get(paths, link->is.parent);

    // The dataplane writes one tag at most.
    return parent && !parent->is.parent ? parent : link;
}

static bool ethtool(const struct paths *paths, const struct link *link, void *command)
{
    struct ifreq request = {.ifr_data = command};

    memcpy(request.ifr_name, link->is.name, IFNAMSIZ);
    return ioctl(netlink_fd(paths->netlink), SIOCETHTOOL, &request) == 0;
}

unsigned link_count_queues(const struct paths *paths, const struct link *link)
{
    struct ethtool_channels channels = {.cmd = ETHTOOL_GCHANNELS};
    unsigned count = link->is.aggregate ? link->is.max_queues : 1;

    if (ethtool(paths, link, &channels))
        count = channels.combined_count + channels.rx_count;
    return MIN(MAX(count, 1), STEER_MAX_QUEUES);
}

// These drivers run a native program on the devices below them, and the kernel drops what is
// redirected from there to a socket that is bound to the device above.
bool link_needs_generic_xdp(const struct paths *paths, const struct link *link)
{
    struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};

    return link->is.aggregate ||
           (ethtool(paths, link, &driver) && strcmp(driver.driver, "hv_netvsc") == 0);
}

bool link_strips_vlan_tags(const struct paths *paths, const struct link *link)
{
    struct ethtool_value flags = {.cmd = ETHTOOL_GFLAGS};

    return ethtool(paths, link, &flags) && (flags.data & ETH_FLAG_RXVLAN);
}

struct vlan_search {
    uint32_t parent;
    bool found;
};

static void consider_vlan(const struct nlmsghdr *message, void *context)
{
    struct vlan_search *search = context;
    struct link_facts is = {0};

    read_link(message, &is);
    search->found |= is.parent == search->parent;
}

bool link_has_vlans(struct paths *paths, const struct link *link)
{
    struct vlan_search search = {.parent = link->is.ifindex};
    struct nlmsghdr *request = netlink_begin(paths->netlink, RTM_GETLINK, NLM_F_DUMP,
                                             &(struct ifinfomsg){0}, sizeof(struct ifinfomsg));

    mnl_attr_put_u32(request, IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);

    int error = netlink_request(paths->netlink, consider_vlan, &search);

    // A change that interrupts the dump also brings another sweep.
    return search.found || (error && error != -EINTR);
}

static void forget(struct link *link)
{
    LIST_REMOVE(link, next);
    free(link);
}

void links_refresh(struct paths *paths)
{
    for (struct link *link = LIST_FIRST(&paths->links), *following; link; link = following) {
        struct link_facts now;
        int error = ask_kernel(paths, link->is.ifindex, NULL, &now);

        following = LIST_NEXT(link, next);
        if (error == -ENODEV) {
            forget(link);
        } else if (!error) {
            link->retry |= now.mtu != link->is.mtu || now.up != link->is.up;
            link->is = now;
        }
    }
}

void links_free(struct paths *paths)
{
    for (struct link *link = LIST_FIRST(&paths->links), *following; link; link = following) {
        following = LIST_NEXT(link, next);
        forget(link);
    }
}

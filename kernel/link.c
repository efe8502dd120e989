#include "kernel/link.h"

#include <linux/if_bonding.h>
#include <linux/if_bridge.h>
#include <linux/if_ether.h>
#include <net/if_arp.h>
#include <stdio.h>

#include "common/util.h"

struct link_listing {
    union {
        link_reader *links;
        link_vlans_reader *vlans;
        link_address_reader *addresses;
    } reader;
    void *context;
};

static bool is_kind(const struct link_facts *link, const char *kind)
{
    return strcmp(link->kind, kind) == 0;
}

static void read_kind(struct link_facts *link, const struct nlattr *nest)
{
    const struct nlattr *info[IFLA_INFO_DATA + 1], *data[IFLA_TUN_NUM_DISABLED_QUEUES + 1];

    netlink_parse_nested(nest, info, ARRAY_SIZE(info));
    netlink_parse_nested(info[IFLA_INFO_DATA], data, ARRAY_SIZE(data));
    snprintf(link->kind, sizeof(link->kind), "%s", netlink_get_string(info[IFLA_INFO_KIND]));
    link->aggregate = is_kind(link, "bond") || is_kind(link, "team");
    link->vrf = is_kind(link, "vrf");
    if (is_kind(link, "vlan")) {
        link->vlan = netlink_get_u16(data[IFLA_VLAN_ID]);
        link->dot1q = be16toh(netlink_get_u16(data[IFLA_VLAN_PROTOCOL])) == ETH_P_8021Q;
        link->maps_priorities = data[IFLA_VLAN_EGRESS_QOS];
        link->parent = link->dot1q ? link->lower : 0;
    } else if (is_kind(link, "bridge")) {
        link->filters_vlans = netlink_get_u8(data[IFLA_BR_VLAN_FILTERING]);
        link->dot1q = be16toh(netlink_get_u16(data[IFLA_BR_VLAN_PROTOCOL])) == ETH_P_8021Q;
    } else if (is_kind(link, "bond")) {
        link->broadcasts = netlink_get_u8(data[IFLA_BOND_MODE]) == BOND_MODE_BROADCAST;
    } else if (is_kind(link, "tun")) {
        link->multi_queue = netlink_get_u8(data[IFLA_TUN_MULTI_QUEUE]);
        link->queues_in_use = netlink_get_u32(data[IFLA_TUN_NUM_QUEUES]) +
                              netlink_get_u32(data[IFLA_TUN_NUM_DISABLED_QUEUES]);
    }
}

bool link_parse(const struct nlmsghdr *message, struct link_facts *link)
{
    const struct nlattr *fields[IFLA_XDP + 1], *xdp[IFLA_XDP_ATTACHED + 1];
    const struct ifinfomsg *header =
        netlink_parse(message, sizeof(*header), fields, ARRAY_SIZE(fields));

    if (!header || (message->nlmsg_type != RTM_NEWLINK && message->nlmsg_type != RTM_DELLINK))
        return false;
    netlink_parse_nested(fields[IFLA_XDP], xdp, ARRAY_SIZE(xdp));

    uint8_t attached = netlink_get_u8(xdp[IFLA_XDP_ATTACHED]);

    *link = (struct link_facts){
        .ifindex = (uint32_t)header->ifi_index,
        .mtu = netlink_get_u32(fields[IFLA_MTU]),
        .master = netlink_get_u32(fields[IFLA_MASTER]),
        .lower = fields[IFLA_LINK_NETNSID] ? 0 : netlink_get_u32(fields[IFLA_LINK]),
        .up = header->ifi_flags & IFF_UP,
        .carrier = (header->ifi_flags & IFF_UP) && netlink_get_u8(fields[IFLA_CARRIER]),
        .has_xdp = attached != XDP_ATTACHED_NONE && attached != XDP_ATTACHED_HW,
        .offloads_xdp = attached == XDP_ATTACHED_HW,
    };
    snprintf(link->name, sizeof(link->name), "%s", netlink_get_string(fields[IFLA_IFNAME]));
    link->ethernet = netlink_get_bytes(fields[IFLA_ADDRESS], link->mac, MAC_SIZE) &&
                     header->ifi_type == ARPHRD_ETHER;
    read_kind(link, fields[IFLA_LINKINFO]);
    return true;
}

static struct nlmsghdr *begin_question(struct netlink *netlink, uint16_t flags,
                                       struct ifinfomsg header, uint32_t filter)
{
    struct nlmsghdr *request = netlink_begin(netlink, RTM_GETLINK, flags, &header, sizeof(header));

    mnl_attr_put_u32(request, IFLA_EXT_MASK, filter | RTEXT_FILTER_SKIP_STATS);
    return request;
}

static void read_answer(const struct nlmsghdr *message, void *link)
{
    link_parse(message, link);
}

int link_ask(struct netlink *netlink, uint32_t ifindex, const char *name, struct link_facts *link)
{
    struct nlmsghdr *request =
        begin_question(netlink, 0, (struct ifinfomsg){.ifi_index = (int)ifindex}, 0);

    if (name)
        mnl_attr_put_strz(request, IFLA_IFNAME, name);
    *link = (struct link_facts){0};
    return netlink_request(netlink, read_answer, link);
}

static void read_listed(const struct nlmsghdr *message, void *context)
{
    const struct link_listing *listing = context;
    struct link_facts link;

    if (link_parse(message, &link))
        listing->reader.links(&link, listing->context);
}

int link_dump(struct netlink *netlink, link_reader *reader, void *context)
{
    begin_question(netlink, NLM_F_DUMP, (struct ifinfomsg){0}, 0);
    return netlink_request(netlink, read_listed,
                           &(struct link_listing){{.links = reader}, context});
}

static void read_vlans(const struct nlmsghdr *message, void *context)
{
    const struct nlattr *fields[IFLA_AF_SPEC + 1], *item;
    const struct ifinfomsg *header =
        netlink_parse(message, sizeof(*header), fields, ARRAY_SIZE(fields));
    const struct link_listing *listing = context;
    struct bridge_vlan_info info;
    uint16_t first = 0;

    if (!header || !fields[IFLA_AF_SPEC])
        return;
    mnl_attr_for_each_nested (item, fields[IFLA_AF_SPEC]) {
        if (mnl_attr_get_type(item) != IFLA_BRIDGE_VLAN_INFO ||
            !netlink_get_bytes(item, &info, sizeof(info)))
            continue;
        if (!(info.flags & BRIDGE_VLAN_INFO_RANGE_END))
            first = info.vid;
        listing->reader.vlans(&(struct link_vlans){(uint32_t)header->ifi_index, first, info.vid,
                                                   info.flags & BRIDGE_VLAN_INFO_PVID,
                                                   info.flags & BRIDGE_VLAN_INFO_UNTAGGED},
                              listing->context);
    }
}

int link_dump_vlans(struct netlink *netlink, link_vlans_reader *reader, void *context)
{
    begin_question(netlink, NLM_F_DUMP, (struct ifinfomsg){.ifi_family = AF_BRIDGE},
                   RTEXT_FILTER_BRVLAN_COMPRESSED);
    return netlink_request(netlink, read_vlans, &(struct link_listing){{.vlans = reader}, context});
}

int link_change(struct netlink *netlink, uint32_t ifindex, const struct link_change *change)
{
    unsigned flags = change->up ? IFF_UP : 0;
    struct ifinfomsg header = {.ifi_index = (int)ifindex, .ifi_flags = flags, .ifi_change = flags};
    struct nlmsghdr *request = netlink_begin(netlink, RTM_SETLINK, 0, &header, sizeof(header));

    if (change->mtu)
        mnl_attr_put_u32(request, IFLA_MTU, change->mtu);
    if (change->queue_length)
        mnl_attr_put_u32(request, IFLA_TXQLEN, change->queue_length);
    if (change->mac)
        mnl_attr_put(request, IFLA_ADDRESS, MAC_SIZE, change->mac);
    return netlink_request(netlink, NULL, NULL);
}

int link_delete(struct netlink *netlink, uint32_t ifindex)
{
    struct ifinfomsg header = {.ifi_index = (int)ifindex};

    netlink_begin(netlink, RTM_DELLINK, 0, &header, sizeof(header));
    return netlink_request(netlink, NULL, NULL);
}

static int change_address(struct netlink *netlink, uint16_t type, uint16_t flags,
                          const struct link_address *address)
{
    const struct ip_addr *own = &address->prefix.addr;
    struct ifaddrmsg header = {.ifa_family = (uint8_t)ip_family(own),
                               .ifa_prefixlen = (uint8_t)address->prefix.length,
                               .ifa_flags = address->flags,
                               .ifa_index = address->ifindex};
    struct nlmsghdr *request = netlink_begin(netlink, type, flags, &header, sizeof(header));

    netlink_put_ip(request, IFA_LOCAL, own);
    if (address->broadcast && ip_is_v4(own) && address->prefix.length < 31) {
        struct ip_addr last = ip_from_v4(ip_to_v4(own) | ~netmask_of(address->prefix.length));

        netlink_put_ip(request, IFA_BROADCAST, &last);
    }
    netlink_put_ip(request, IFA_ADDRESS, ip_is_set(&address->peer) ? &address->peer : own);
    return netlink_request(netlink, NULL, NULL);
}

int link_add_address(struct netlink *netlink, const struct link_address *address)
{
    return change_address(netlink, RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, address);
}

int link_delete_address(struct netlink *netlink, const struct link_address *address)
{
    return change_address(netlink, RTM_DELADDR, 0, address);
}

static void read_address(const struct nlmsghdr *message, void *context)
{
    const struct nlattr *fields[IFA_LOCAL + 1];
    const struct ifaddrmsg *header =
        netlink_parse(message, sizeof(*header), fields, ARRAY_SIZE(fields));
    const struct link_listing *listing = context;

    if (!header)
        return;

    struct link_address address = {.ifindex = header->ifa_index,
                                   .prefix.length = header->ifa_prefixlen,
                                   .flags = header->ifa_flags,
                                   .scope = header->ifa_scope};

    netlink_get_ip(fields[fields[IFA_LOCAL] ? IFA_LOCAL : IFA_ADDRESS], &address.prefix.addr);
    listing->reader.addresses(&address, listing->context);
}

int link_dump_addresses(struct netlink *netlink, link_address_reader *reader, void *context)
{
    struct ifaddrmsg header = {0};

    netlink_begin(netlink, RTM_GETADDR, NLM_F_DUMP, &header, sizeof(header));
    return netlink_request(netlink, read_address,
                           &(struct link_listing){{.addresses = reader}, context});
}

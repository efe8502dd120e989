#include "kernel/route.h"

#include <errno.h>
#include <linux/fib_rules.h>
#include <netinet/in.h>
#include <stdalign.h>

#include "common/util.h"

// FRA_DSCP and FRA_FLOWLABEL, which came after Debian 12's headers.
#define RULE_DSCP 25
#define RULE_FLOW_LABEL 26

// Returns a route's first hop after NULL, and NULL after its last.
static struct rtnexthop *next_hop(const struct nlattr *multipath, struct rtnexthop *hop)
{
    if (!multipath)
        return NULL;
    hop = hop ? RTNH_NEXT(hop) : mnl_attr_get_payload(multipath);

    int left = (int)((const char *)multipath + multipath->nla_len - (const char *)hop);

    return left >= (int)sizeof(*hop) && RTNH_OK(hop, left) ? hop : NULL;
}

static void read_addresses(struct kernel_route *route, const struct nlattr **fields)
{
    static const uint8_t zeros[16];
    uint8_t via[sizeof(struct rtvia) + sizeof(struct in6_addr)];

    if (!netlink_get_ip(fields[RTA_DST], &route->prefix.addr))
        route->prefix.addr = ip_from_bytes(route->family, zeros);
    netlink_get_ip(fields[RTA_PREFSRC], &route->source);
    route->next =
        netlink_get_ip(fields[RTA_GATEWAY], &route->gateway) ? route->gateway : route->prefix.addr;
    // An IPv6 gateway on an IPv4 route.
    if (netlink_get_bytes(fields[RTA_VIA], via, sizeof(via)))
        route->next = ip_from_bytes(AF_INET6, via + sizeof(struct rtvia));
}

bool route_parse(const struct nlmsghdr *message, struct kernel_route *route)
{
    const struct nlattr *fields[RTA_ENCAP + 1], *metrics[RTAX_MTU + 1];
    const struct rtmsg *header =
        netlink_parse(message, sizeof(*header), fields, ARRAY_SIZE(fields));

    if (!header || (message->nlmsg_type != RTM_NEWROUTE && message->nlmsg_type != RTM_DELROUTE))
        return false;
    netlink_parse_nested(fields[RTA_METRICS], metrics, ARRAY_SIZE(metrics));

    const struct rtnexthop *hop = next_hop(fields[RTA_MULTIPATH], NULL);

    *route = (struct kernel_route){
        .prefix.length = header->rtm_dst_len,
        .ifindex = hop ? (uint32_t)hop->rtnh_ifindex : netlink_get_u32(fields[RTA_OIF]),
        .table = fields[RTA_TABLE] ? netlink_get_u32(fields[RTA_TABLE]) : header->rtm_table,
        .metric = netlink_get_u32(fields[RTA_PRIORITY]),
        .protocol = header->rtm_protocol,
        .family = header->rtm_family,
        .type = header->rtm_type,
        .mtu = netlink_get_u32(metrics[RTAX_MTU]),
        .multipath = hop,
        .encapsulated = fields[RTA_ENCAP],
        .link_down = header->rtm_flags & RTNH_F_LINKDOWN,
        .by_tos = header->rtm_tos,
        .by_source = header->rtm_src_len,
        .cached = header->rtm_flags & RTM_F_CLONED,
        .message = message,
    };
    if (hop) {
        const struct nlattr *first = (const struct nlattr *)(hop + 1);

        if (mnl_attr_ok(first, hop->rtnh_len - (int)sizeof(*hop)) && first->nla_type == RTA_GATEWAY)
            fields[RTA_GATEWAY] = first;
    }
    if (route_is_ip(route))
        read_addresses(route, fields);
    return true;
}

bool route_is_ip(const struct kernel_route *route)
{
    return route->family == AF_INET || route->family == AF_INET6;
}

bool route_leads_through(const struct kernel_route *route, uint32_t ifindex)
{
    const struct nlattr *fields[RTA_MULTIPATH + 1];

    netlink_parse(route->message, sizeof(struct rtmsg), fields, ARRAY_SIZE(fields));
    for (struct rtnexthop *hop = NULL; (hop = next_hop(fields[RTA_MULTIPATH], hop));)
        if ((uint32_t)hop->rtnh_ifindex == ifindex)
            return true;
    return route->ifindex == ifindex;
}

struct route_listing {
    uint32_t table;
    route_reader *reader;
    void *context;
};

static void read_listed(const struct nlmsghdr *message, void *context)
{
    const struct route_listing *listing = context;
    struct kernel_route route;

    if (route_parse(message, &route) && !route.cached &&
        (!listing->table || route.table == listing->table))
        listing->reader(&route, listing->context);
}

int route_dump(struct netlink *netlink, int family, uint32_t table, route_reader *reader,
               void *context)
{
    struct rtmsg header = {.rtm_family = (uint8_t)family};
    struct nlmsghdr *request =
        netlink_begin(netlink, RTM_GETROUTE, NLM_F_DUMP, &header, sizeof(header));

    if (table) // heeded only after netlink_filter_dumps()
        mnl_attr_put_u32(request, RTA_TABLE, table);
    return netlink_request(netlink, read_listed, &(struct route_listing){table, reader, context});
}

static void read_answer(const struct nlmsghdr *message, void *route)
{
    route_parse(message, route);
}

int route_look_up(struct netlink *netlink, const struct route_question *question,
                  struct kernel_route *route)
{
    const struct endpoint *to = &question->to, *from = question->from;
    bool has_source =
        from && ip_is_set(&from->addr) && ip_family(&from->addr) == ip_family(&to->addr);
    uint8_t bits = (uint8_t)(ip_size(&to->addr) * 8);
    struct rtmsg header = {.rtm_family = (uint8_t)ip_family(&to->addr),
                           .rtm_dst_len = bits,
                           .rtm_src_len = has_source ? bits : 0,
                           .rtm_flags = question->as_listed ? RTM_F_FIB_MATCH : 0};
    struct nlmsghdr *request = netlink_begin(netlink, RTM_GETROUTE, 0, &header, sizeof(header));

    netlink_put_ip(request, RTA_DST, &to->addr);
    if (to->scope)
        mnl_attr_put_u32(request, RTA_OIF, to->scope);
    if (question->arrives_by)
        mnl_attr_put_u32(request, RTA_IIF, question->arrives_by);
    // Policy rules and multipath hashing may look at any of these.
    if (has_source)
        netlink_put_ip(request, RTA_SRC, &from->addr);
    if (from) {
        mnl_attr_put_u32(request, RTA_MARK, question->mark);
        mnl_attr_put_u8(request, RTA_IP_PROTO, question->tcp ? IPPROTO_TCP : IPPROTO_UDP);
        mnl_attr_put_u16(request, RTA_SPORT, htobe16(from->port));
        mnl_attr_put_u16(request, RTA_DPORT, htobe16(to->port));
    }
    *route = (struct kernel_route){0};
    return netlink_ask(netlink, read_answer, route);
}

static int change(struct netlink *netlink, uint16_t type, uint16_t flags, uint8_t scope,
                  const struct kernel_route *route)
{
    struct rtmsg header = {.rtm_family = (uint8_t)ip_family(&route->prefix.addr),
                           .rtm_dst_len = (uint8_t)route->prefix.length,
                           .rtm_protocol = route->protocol,
                           .rtm_scope = scope,
                           .rtm_type = RTN_UNICAST};
    struct nlmsghdr *request = netlink_begin(netlink, type, flags, &header, sizeof(header));

    netlink_put_ip(request, RTA_DST, &route->prefix.addr);
    if (ip_is_set(&route->gateway))
        netlink_put_ip(request, RTA_GATEWAY, &route->gateway);
    if (route->ifindex)
        mnl_attr_put_u32(request, RTA_OIF, route->ifindex);
    mnl_attr_put_u32(request, RTA_TABLE, route->table);
    mnl_attr_put_u32(request, RTA_PRIORITY, route->metric);
    return netlink_request(netlink, NULL, NULL);
}

int route_add(struct netlink *netlink, const struct kernel_route *route, bool alone)
{
    return change(netlink, RTM_NEWROUTE, NLM_F_CREATE | (alone ? NLM_F_EXCL : 0),
                  ip_is_set(&route->gateway) ? RT_SCOPE_UNIVERSE : RT_SCOPE_LINK, route);
}

int route_delete(struct netlink *netlink, const struct kernel_route *route)
{
    return change(netlink, RTM_DELROUTE, 0, RT_SCOPE_NOWHERE, route);
}

struct first_default {
    bool found;
    alignas(struct nlmsghdr) char message[2048];
};

static void keep_first(const struct kernel_route *route, void *context)
{
    struct first_default *first = context;

    if (first->found || route->prefix.length || route->by_tos || route->type != RTN_UNICAST ||
        route->message->nlmsg_len > sizeof(first->message))
        return;
    first->found = true;
    memcpy(first->message, route->message, route->message->nlmsg_len);
}

// Asks for a listed route, with all that it had, to be added to a table or deleted from it.
static int repeat(struct netlink *netlink, struct first_default *route, uint16_t type,
                  uint16_t flags, uint32_t table)
{
    // What a route with a next-hop object has of its own.
    static const uint32_t own =
        1U << RTA_PRIORITY | 1U << RTA_PREFSRC | 1U << RTA_METRICS | 1U << RTA_NH_ID;
    const struct nlattr *fields[RTA_NH_ID + 1];
    struct rtmsg header = *(const struct rtmsg *)netlink_parse(
        (const struct nlmsghdr *)route->message, sizeof(header), fields, ARRAY_SIZE(fields));
    struct nlmsghdr *request;

    header.rtm_table = RT_TABLE_UNSPEC;
    // The kernel reports the state of each next hop, and refuses to be told it.
    header.rtm_flags &= RTNH_F_ONLINK;
    for (struct rtnexthop *hop = NULL; (hop = next_hop(fields[RTA_MULTIPATH], hop));)
        hop->rtnh_flags &= RTNH_F_ONLINK;
    request = netlink_begin(netlink, type, flags, &header, sizeof(header));
    mnl_attr_put_u32(request, RTA_TABLE, table);
    for (unsigned i = 0; i < ARRAY_SIZE(fields); i++)
        if (fields[i] && i != RTA_TABLE && (!fields[RTA_NH_ID] || (own >> i & 1)))
            mnl_attr_put(request, (uint16_t)i, mnl_attr_get_payload_len(fields[i]),
                         mnl_attr_get_payload(fields[i]));
    return netlink_request(netlink, NULL, NULL);
}

int route_move_default(struct netlink *netlink, uint32_t from, uint32_t to, bool last)
{
    struct first_default route = {0};
    int error;

    while (route_dump(netlink, AF_INET, from, keep_first, &route) == -EINTR && !route.found)
        continue;
    if (!route.found)
        return 0;
    error = repeat(netlink, &route, RTM_NEWROUTE, NLM_F_CREATE | (last ? NLM_F_APPEND : 0), to);
    if (!error || error == -EEXIST)
        error = repeat(netlink, &route, RTM_DELROUTE, 0, from);
    return error ? error : 1;
}

struct rule_listing {
    routing_rule_reader *reader;
    void *context;
};

static void read_rule(const struct nlmsghdr *message, void *context)
{
    const struct nlattr *fields[RULE_FLOW_LABEL + 1];
    const struct fib_rule_hdr *header =
        netlink_parse(message, sizeof(*header), fields, ARRAY_SIZE(fields));
    const struct rule_listing *listing = context;

    if (header)
        listing->reader(&(struct routing_rule){.family = header->family,
                                               .priority = netlink_get_u32(fields[FRA_PRIORITY]),
                                               .mark = netlink_get_u32(fields[FRA_FWMARK]),
                                               .by_tos = header->tos || fields[RULE_DSCP],
                                               .by_flow_label = fields[RULE_FLOW_LABEL]},
                        listing->context);
}

int route_dump_rules(struct netlink *netlink, routing_rule_reader *reader, void *context)
{
    struct fib_rule_hdr header = {0};
    int error;

    netlink_begin(netlink, RTM_GETRULE, NLM_F_DUMP, &header, sizeof(header));
    error = netlink_request(netlink, read_rule, &(struct rule_listing){reader, context});
    return error == -EOPNOTSUPP ? 0 : error; // a kernel with one table
}

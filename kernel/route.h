// The kernel's routes and routing rules: reading, looking up, listing and changing them. What
// returns an int returns 0 or a negative errno, as netlink_request() does.
#pragma once

#include <linux/rtnetlink.h>

#include "kernel/netlink.h"

struct kernel_route {
    struct ip_prefix prefix;
    struct ip_addr gateway; // unset on the link. With `ifindex`, it is the first of several hops
    uint32_t ifindex, table, metric;
    uint8_t protocol;

    // The rest is only reported.
    uint8_t family;        // only AF_INET and AF_INET6 have addresses here
    uint8_t type;          // RTN_UNICAST, RTN_LOCAL and so on
    struct ip_addr next;   // the gateway, which may be of the other family, or else the destination
    struct ip_addr source; // the kernel's choice, where none was given
    uint32_t mtu;          // 0 if the route has none of its own
    bool multipath, encapsulated, link_down;
    bool by_tos, by_source;         // it holds only for some packets
    bool cached;                    // it is in no table
    const struct nlmsghdr *message; // valid only while the reader runs
};

typedef void route_reader(const struct kernel_route *route, void *context);

// Returns false if the message is not about a route.
bool route_parse(const struct nlmsghdr *message, struct kernel_route *route);
bool route_is_ip(const struct kernel_route *route);
// By any of its hops. For a reader.
bool route_leads_through(const struct kernel_route *route, uint32_t ifindex);

// A `family` or `table` of 0 stands for all. The routes of one prefix come in the order in which
// the kernel would use them.
int route_dump(struct netlink *netlink, int family, uint32_t table, route_reader *reader,
               void *context);

// How the kernel would send a packet, by its rules and all of its tables.
struct route_question {
    struct endpoint to;          // its scope, if any, is the interface that must be used
    const struct endpoint *from; // for a UDP socket's packet, else NULL. The address may be unset
    uint32_t mark;               // of that socket
    bool as_listed;              // answer with the table's own entry, and so with its prefix
    uint32_t arrives_by;         // for a packet from `from` that is forwarded, its interface
    bool tcp;                    // in place of UDP
};

int route_look_up(struct netlink *netlink, const struct route_question *question,
                  struct kernel_route *route);

// It goes in front of any other with the same prefix and metric, or if `alone`, fails for one.
int route_add(struct netlink *netlink, const struct kernel_route *route, bool alone);
// A gateway, interface or metric that is not set matches any.
int route_delete(struct netlink *netlink, const struct kernel_route *route);
// Moves a table's first IPv4 default route, with all that it has, to another table: in front of its
// equals, or if `last` behind them. Returns 1, 0 if there is none, or a negative errno.
int route_move_default(struct netlink *netlink, uint32_t from, uint32_t to, bool last);

struct routing_rule {
    uint8_t family;
    uint32_t priority;
    uint32_t mark; // that it looks for, or 0
    bool by_tos, by_flow_label;
};

typedef void routing_rule_reader(const struct routing_rule *rule, void *context);

int route_dump_rules(struct netlink *netlink, routing_rule_reader *reader, void *context);

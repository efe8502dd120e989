// IPsec policies, and routes and routing rules that depend on the TOS.
#pragma once

#include "kernel/netlink.h"
#include "supervisor/inspect/flow.h"

// All zeros is an empty one.
struct policies {
    struct ipsec_policy *ipsec;
    size_t count, room;
    int error;
};

struct tos_routes {
    bool found;
    struct ip_prefix first;
    int error;
};

struct tos_rules {
    bool found[2]; // for IPv6, and for IPv4
    uint32_t priority[2];
    bool by_label; // some rule looks at IPv6's flow label
    uint32_t label_priority;
    int error;
};

void policies_read(struct policies *policies);
void policies_clear(struct policies *policies);
bool policies_find(const struct policies *policies, const struct inspected_flow *flow,
                   char reason[INSPECT_REASON_SIZE]);

// Only IPv4 has such routes.
void tos_routes_read(struct netlink *netlink, struct tos_routes *routes);
bool tos_routes_find(const struct tos_routes *routes, const struct inspected_flow *flow,
                     char reason[INSPECT_REASON_SIZE]);

void tos_rules_read(struct netlink *netlink, struct tos_rules *rules);
bool tos_rules_find(const struct tos_rules *rules, const struct inspected_flow *flow,
                    char reason[INSPECT_REASON_SIZE]);

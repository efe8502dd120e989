// Routing rules that choose a table by a packet's addresses. What returns an int returns 0 or a
// negative errno, as netlink_request() does.
#pragma once

#include "kernel/netlink.h"

struct address_rule {
    struct ip_addr from, to; // single addresses of one family; `to` may be unset
    uint32_t priority, table;
    uint8_t protocol;
    bool no_default;   // the table's default route does not count
    bool finds_source; // for IPv6: it also holds where the kernel would choose `from`
};

// -EEXIST if it is there already.
int rule_add(struct netlink *netlink, const struct address_rule *rule);
int rule_delete(struct netlink *netlink, const struct address_rule *rule);
// Lists up to `most` of a protocol's rules, without their two flags. Returns how many.
unsigned rule_list(struct netlink *netlink, uint8_t protocol, struct address_rule *rules,
                   unsigned most);

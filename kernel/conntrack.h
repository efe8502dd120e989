// The kernel's table of tracked connections, in its default zone. `netlink` is NETLINK_NETFILTER's.
// What returns an int returns 0 or a negative errno, as netlink_request() does.
#pragma once

#include "kernel/netlink.h"

struct tracked_tuple {
    struct endpoint from, to;
    uint8_t protocol; // TCP or UDP
};

struct tracked_connection {
    struct tracked_tuple other; // how the packets of the other direction arrive
    uint32_t mark, seconds_left;
    bool established;    // it has been answered, and with TCP is neither opening nor closing
    bool assisted;       // a helper, a proxy or the kernel's own flow table works on its packets
    bool strict;         // TCP segments are checked against a window
    bool unacknowledged; // TCP data, as far as the kernel has seen
};

// `tuple` may be that of either direction. Gives -ENOENT for a connection that is not tracked.
int conntrack_ask(struct netlink *netlink, const struct tracked_tuple *tuple,
                  struct tracked_connection *connection);
// Whether no connection of an address family is tracked, in any zone. To say so, the kernel has to
// search its whole table.
bool conntrack_has_none(int family);

// For a TCP connection of which the kernel does not see every segment: has it judge none by its
// sequence number, and forget what it took for unacknowledged. With `seconds`, the entry then lasts
// for that long.
int conntrack_loosen(struct netlink *netlink, const struct tracked_tuple *tuple, uint32_t seconds);
// How long an idle TCP connection is tracked, or 0 if that cannot be read.
uint32_t conntrack_idle_seconds(void);

// The host's way out, from the routing table as /proc shows it.
#pragma once

#include <net/if.h>

#include "common/address.h"

struct gateway {
    struct ip_addr address; // not set for a route on the link
    char interface[IF_NAMESIZE];
};

// The best route to `target`, or with NULL the default route. Returns 0 or -ENETUNREACH.
int gateway_find(struct gateway *gateway, int family, const struct ip_addr *target);
// The MAC address of our interface towards it. Returns 0 or a negative errno.
int gateway_own_mac(const struct gateway *gateway, uint8_t mac[MAC_SIZE]);

// A DPDK port's gateways, as routes and rules that leave the host's own default route alone.
#pragma once

#include "kernel/netlink.h"
#include "supervisor/paths/dpdk/settings.h"

struct gateways {
    uint32_t ifindex;
    struct ip_addr via[2]; // as in struct paths_dpdk_port
    struct ip_prefix *addresses;
    unsigned address_count;
    struct ip_addr remote; // that a client calls through this port, or unset
};

// Returns 0, or a negative errno after logging it. `fresh` is false for a mirror that was kept.
int gateways_open(struct gateways *gateways, struct netlink *netlink, uint32_t ifindex,
                  const struct paths_dpdk_port *settings, bool fresh);
// Puts back what has gone, as the routes do when the mirror is set down.
void gateways_restore(const struct gateways *gateways, struct netlink *netlink);
// Has this port carry what is sent to `remote` from no particular address, in place of any earlier
// one. Returns false if `remote` is NULL, or the port has no gateway for it.
bool gateways_aim(struct gateways *gateways, struct netlink *netlink, const struct ip_addr *remote);
void gateways_close(struct gateways *gateways, struct netlink *netlink);

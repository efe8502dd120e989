// What the supervisor is told about a DPDK port, and what it counts.
#pragma once

#include "common/messages/msg_dpdk.h"

struct paths_dpdk_port {
    struct dpdk_device about; // the name, the devices and the kind of bond
    const struct ip_prefix *addresses;
    unsigned address_count;
    struct ip_addr gateways[2]; // IPv4's and IPv6's; either may be unset
};

struct port_events {
    uint64_t link_losses, resets, unplugs, failovers;
};

// The multicast groups and the VLANs that the kernel has on a mirror.
#pragma once

#include "common/messages/msg_dpdk.h"
#include "kernel/netlink.h"

// Both add to `uses`, as far as it has room.
void uses_find_groups(struct msg_port_uses *uses, uint32_t ifindex);
void uses_find_vlans(struct msg_port_uses *uses, uint32_t ifindex, struct netlink *netlink);

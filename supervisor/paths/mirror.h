// What the rest of the supervisor needs of DPDK ports. `number` is below their count.
#pragma once

#include "supervisor/paths/dpdk/health.h"

struct paths;

// For MSG_DP_START, but for `replaces`.
struct dpdk_device mirror_describe(const struct paths *paths, unsigned number);
// Call before a socket is opened to call `remote`, so that it leaves by a port with a gateway.
void mirrors_aim(struct paths *paths, const struct ip_addr *remote);
// Returns NULL for a number that is not a DPDK port's.
const struct port_health *mirror_health(const struct paths *paths, unsigned number);

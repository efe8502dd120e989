// The host's connection tracking, which does not see the fast path.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/address.h"

struct conntrack;

// Starts as zeros.
struct tracked_flow {
    bool rewritten; // NAT changes its addresses or ports
    bool outgoing;  // this host sent its first packet
};

struct conntrack *conntrack_open(void);
void conntrack_close(struct conntrack *conntrack);

// Reads the host's timeouts again. Returns the milliseconds that may pass between two calls of
// conntrack_keep() for a flow, or UINT32_MAX on a host with no connection tracking.
uint32_t conntrack_read_timeouts(struct conntrack *conntrack);

// Brings `flow` up to date. Unless it is rewritten, its entry is then renewed as if a packet had
// passed, or made again if it has gone.
void conntrack_keep(struct conntrack *conntrack, const struct endpoint *local,
                    const struct endpoint *remote, struct tracked_flow *flow);

// What is known of a flow's packets at one place in the kernel, bit by bit.
#pragma once

#include "supervisor/inspect/flow.h"
#include "supervisor/inspect/rules/rules.h"

struct facts {
    struct fields value;   // 0 where it is unknown
    struct fields unknown; // includes the varying bits
    struct fields varying; // may differ from one packet to the next
    bool outgoing, ipv4;
    bool tos_passed;
    bool forwarded;
};

enum tracking {
    TRACKING_ESTABLISHED,
    TRACKING_DOUBTFUL, // established, new or untracked
    TRACKING_UNKNOWN,
};

// The packets are those that the fast path would take: whole, with no options or extension headers.
// `device` is NULL if it is not known. `stacked` says that they may be bound for a device above it.
void facts_describe(struct facts *facts, const struct inspected_flow *flow,
                    enum inspected_direction direction, const struct inspected_device *device,
                    bool stacked, enum tracking tracking);
// For a forwarded flow, at one of IP's hooks.
void facts_describe_routed(struct facts *facts, const struct inspected_flow *flow, unsigned hook,
                           enum tracking tracking);
// Makes them true of every peer, or of every forwarded flow.
void facts_forget_peer(struct facts *facts);

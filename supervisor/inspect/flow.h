// What the inspector is asked about.
#pragma once

#include <net/if.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/address.h"

#define INSPECT_REASON_SIZE 160

struct inspected_device {
    uint32_t ifindex;
    char name[IFNAMSIZ];
    bool bridge;
};

// One peer's encrypted UDP packets, in both directions, once their connection is established.
// Or, with `forwards`, one direction of a connection that this host routes from `local` to
// `remote`. `in` and `out` then both start with the device that IP sees, and TCP has no SYN, FIN,
// RST or URG.
struct inspected_flow {
    struct endpoint local, remote;
    const struct inspected_device *in; // any of these may be on the way in
    unsigned in_count;
    const struct inspected_device *out; // the way out, from the routed device to the NIC
    unsigned out_count;                 // 0 if that is not known
    bool pass_tos;                      // the TOS of outgoing packets varies

    uint8_t forwards;                         // IPPROTO_TCP, IPPROTO_UDP or 0
    bool untracked;                           // the host tracks no connections
    struct endpoint arrives_for, leaves_from; // `remote` before NAT, and `local` after it
};

enum inspected_direction {
    INSPECT_IN,
    INSPECT_OUT,
};

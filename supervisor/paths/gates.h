// The interfaces that `flow-offload` names, and what the kernel needs to judge samples on them.
#pragma once

#include "common/messages/msg_flows.h"
#include "supervisor/paths/state.h"

// What flows may rely on. All zeros while the interface can have none.
struct gate_facts {
    struct inspected_device devices[2]; // the interface, and the NIC if that is another
    uint32_t device_count;
    uint32_t mtus[2]; // for IPv6, and for IPv4
    uint32_t port, port_serial;
    uint16_t vlan;
    bool steers; // the XDP program has to be told of a flow, and can be
};

// A named interface.
struct gate {
    char name[IFNAMSIZ];
    struct gate_facts is;
    unsigned watched; // the interface that `watch_fd` is for, or 0
    int watch_fd;
    unsigned flow_count;
    char hindrance[PATHS_REASON_SIZE];  // from the interface itself
    char obstacle[INSPECT_REASON_SIZE]; // the latest that kept a flow with the kernel
    uint32_t obstacle_epoch;
};

struct gates {
    struct sampling *sampling;
    int sampling_error;
    bool announced; // to this dataplane
    struct door {
        unsigned port_serial; // or 0 if the dataplane has none
        int error;
    } doors[MAX_PORTS];
    struct gate_facts tunnel;
    unsigned count;
    struct gate items[MAX_PORTS];
};

void gates_open(struct gates *gates, const char *const *names, unsigned count);
// Returns true if the facts of any have changed.
bool gates_refresh(struct paths *paths, struct gates *gates);
struct gate *gates_find(struct gates *gates, unsigned ifindex);
void gates_forget(struct gates *gates); // what the dataplane has been told
void gates_close(struct gates *gates);

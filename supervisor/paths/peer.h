// What the supervisor knows of one peer's way in and out. For peers.c and verdict.c.
#pragma once

#include "supervisor/paths/probe.h"
#include "supervisor/paths/state.h"

// What the inspector said, and under which conditions.
struct inspection {
    uint32_t rules_version, stack_version, port_serial;
    uint32_t out; // the port by which it could send, or PORT_NONE
    uint32_t inlet;
    struct trail trail;
    uint32_t ports; // a bit for each on which it may receive
    bool obstructed;
    bool watched;    // where it has no port: something has to see each packet that it sends
    bool watched_in; // something has to see each packet that the kernel receives from it
};

struct peer_path {
    struct peer_ref ref;
    struct endpoint remote, local;
    struct ip_addr preferred; // the source that the kernel last chose for it
    bool stream, static_key;
    bool steered;
    bool sending;       // when the dataplane last asked
    uint64_t wanted_ms; // and when that was
    uint32_t inlet;     // the latest interface but `ifindex` on which a socket has heard it, or 0

    // A look-up cannot see what the firewall does, so it gives only hints and the path's MTU.
    struct kernel_route route;
    unsigned routed_in_sweep;
    uint32_t marked_mtu, marked_ifindex;

    struct probe probe;
    uint64_t probed_ms;

    // The verdict.
    struct inspection inspection;
    struct next_hop hop;
    uint32_t ifindex, mtu;
    bool merges;  // as in struct msg_peer_path
    bool objects; // to merging on the way in
    char *reason; // why it has no hop, or NULL
};

// Works out the verdict from the latest probe. `rules_version` is from verdict_prepare().
uint32_t verdict_prepare(struct paths *paths);
void verdict_reach(struct paths *paths, struct peer_path *peer, uint32_t rules_version);
// Notes only its interface and MTU, from its route.
void verdict_place(struct paths *paths, struct peer_path *peer);
// Leaves the peer to the kernel in both directions.
void verdict_refuse(struct peer_path *peer, const char *reason);

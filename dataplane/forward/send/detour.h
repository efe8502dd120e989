// In copy mode the kernel builds and sends each of AF_XDP's frames by itself, while a socket takes
// a peer's run in one piece. So a worker that long runs keep busy sends them by its socket.
//
// It changes ways for all such peers at once, and seldom, since packets that wait on one way can be
// overtaken on the other.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define DETOUR_WINDOW_NS 100000000ULL
#define DETOUR_BAR_NS 10000000000ULL
// On average: such packets are mostly of one size, and so can be merged.
#define DETOUR_PACKET_BYTES 1000

struct detour {
    bool taken;
    uint64_t barred_until_ns;
    // The window: when it began, the worker's busy time by then, and what might have gone round.
    uint64_t began_ns, busy_ns;
    uint64_t runs, packets, bytes;
};

// PENSTOCK_NO_DETOUR in the environment bars it for good, for those who measure AF_XDP.
void detour_init(struct detour *detour);

static inline bool detour_is_due(const struct detour *detour, uint64_t now_ns)
{
    return now_ns >= detour->began_ns + DETOUR_WINDOW_NS;
}

// Ends the window. `busy_ns` is the worker's total, and `port_is_full` says that frames wait there.
void detour_review(struct detour *detour, uint64_t now_ns, uint64_t busy_ns, bool port_is_full);

static inline void detour_count_run(struct detour *detour, unsigned packets, uint64_t bytes)
{
    detour->runs++;
    detour->packets += packets;
    detour->bytes += bytes;
}

// For when the socket has dropped datagrams, or would not take a run in one piece.
void detour_bar(struct detour *detour, uint64_t now_ns);

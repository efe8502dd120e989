// Whether a worker offers its cipher work to others. It does so only while packets come faster than
// it takes them, and only while that makes it faster: moving a packet to another core and back can
// cost more than the cipher does, and the other cores may be busy. So it times itself both ways.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Starts as zeros.
struct pace {
    uint64_t run, idle_ns; // packets since it last had a rest, and the time since the latest
    uint64_t window_ns, window_packets;
    uint64_t alone[2]; // nanoseconds for 1,024 packets, in the latest two windows without help
    bool sharing;
    unsigned strikes;
    unsigned windows; // since `sharing` changed
    unsigned wait;    // further windows before it tries again
};

// Takes each round: how long it lasted, how many packets entered the cipher, and whether any are
// still with it. Returns whether to share in the next.
bool pace_round(struct pace *pace, uint64_t elapsed_ns, unsigned packets, bool under_way);

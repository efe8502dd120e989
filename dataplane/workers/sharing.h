// What sharing the ciphers adds to a worker's loop: offering its own work, and doing others'.
#pragma once

#include "dataplane/forward/share/pace.h"
#include "dataplane/forward/worker.h"
#include "dataplane/workers/helping.h"

// One worker's own. But for helping.pinned, it starts as zeros.
struct sharing {
    struct pace pace;
    struct helping helping;
    bool wanted;
    bool untidy; // the worker must come back to this, even with no packet
    uint64_t settle_ns;
};

// Between rounds, while worker->now_ns is still the last one's. Returns false if the worker keeps
// snapshots from that round.
bool sharing_between_rounds(struct sharing *sharing, struct worker *worker, uint64_t now_ns);
// Once the worker has this round's snapshots.
void sharing_begin_round(struct sharing *sharing, struct worker *worker);
// After a round that took so many packets. Returns true if the worker must not sleep.
bool sharing_end_round(struct sharing *sharing, struct worker *worker, unsigned packets);
// Sends on all that is under way, and stops offering.
void sharing_settle(struct sharing *sharing, struct worker *worker);

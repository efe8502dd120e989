// Doing other workers' cipher tasks (forward/share/convoy.h). A worker does so when it has time.
// Where the workers are not pinned and leave CPUs over, there are also threads that do nothing
// else.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct crypto;

// One thread's own. The rest starts as zeros.
struct helping {
    bool pinned;
    unsigned last_owner;
    uint64_t helped_ns, checked_ns;
    uint64_t rest_ns, rest_until_ns; // after finding that its CPU is wanted
};

// Does one task for one of `owners`, which has a bit for each. Returns whether there was one.
bool helping_serve(struct helping *helping, struct crypto *crypto, uint64_t owners,
                   uint64_t now_ns);
// Whether another task is likely to come sooner than a sleep would pay.
bool helping_lingers(const struct helping *helping, uint64_t now_ns);

// How many threads only help. It reads files, so ask before the sandbox.
unsigned helpers_wanted(void);
// They are an extra, so a failure is only logged.
void helpers_start(unsigned count);
// Once dataplane.stopping is set.
void helpers_stop(void);

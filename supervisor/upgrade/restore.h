// Puts what a predecessor has left into a supervisor that has been initialised, and not started.
#pragma once

#include "supervisor/upgrade/handed.h"

struct supervisor;

// Takes copies, and the descriptors. Returns 0, -EBADMSG for state that no supervisor can have had,
// or another negative errno.
int restore_state(struct supervisor *supervisor, const struct handed_state *state);
// Overwrites the shared counters, which no dataplane may be using for packets.
int restore_counters(struct supervisor *supervisor, const struct handed_totals *totals);

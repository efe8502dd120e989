// The old dataplane counts on after the exec, in a layout that only its own version knows. So a
// fork of the old supervisor stays behind, and writes the last counters as state when it is asked
// to.
#pragma once

#include "supervisor/upgrade/state.h"

struct supervisor;

// In the old program. The descriptors stay open across an exec. Returns 0 or a negative errno.
int tally_start(struct tally *tally, const struct supervisor *supervisor);

// In the new program, once the old dataplane counts no more. Only the first call counts.
void tally_ask(struct tally *tally);
// Waits for the answer, and puts it into the shared counters. Returns 0 or a negative errno.
int tally_take(struct tally *tally, struct supervisor *supervisor);

// In either. Does nothing if there is none.
void tally_end(struct tally *tally);

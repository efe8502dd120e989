// Collects what a supervisor leaves to its successor, once control has gone.
#pragma once

#include "supervisor/upgrade/handed.h"

struct supervisor;

// Fills in all but the trial's fields, `call` and `paths`, and clears close-on-exec on each
// descriptor that it names. The result points into `memory` and the supervisor. Returns 0 or
// -ENOMEM.
int gather_state(struct codec_memory *memory, struct handed_state *state,
                 const struct supervisor *supervisor);
// Only the totals. Returns false without memory.
bool gather_totals(struct codec_memory *memory, struct handed_totals *totals,
                   const struct supervisor *supervisor);

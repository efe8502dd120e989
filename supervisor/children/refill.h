// Gives a new dataplane what the supervisor has on record, in three steps.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct supervisor;

// The UDP peers and their routes. An earlier dataplane may still be serving them.
void refill_peers(struct supervisor *supervisor);
// Between the two, while that one uses the keys: copies to work out, and not to use.
void refill_early_keys(struct supervisor *supervisor);
// The streams with their peers, and every key that is safe to give.
void refill_keys(struct supervisor *supervisor);
// Finds the paths of a few peers from *slot on, and moves it. Returns false after the last.
bool refill_paths(struct supervisor *supervisor, uint32_t *slot);

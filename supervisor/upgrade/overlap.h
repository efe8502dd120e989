// In the new program: the old dataplane forwards on while a new one starts and takes the peers.
// Only then does it stop and export its keys' positions, so the gap is the time that those take.
#pragma once

#include <stdbool.h>

struct handed_dataplane;
struct supervisor;

// Takes over the old dataplane's process. Returns 0 or a negative errno.
int overlap_adopt(struct supervisor *supervisor, const struct handed_dataplane *old);
// In place of starting a dataplane. `done` is called once the old one has given up its work.
void overlap_begin(struct supervisor *supervisor, void (*done)(struct supervisor *supervisor));
// With no exec and no overlap: has the running dataplane export, and starts one when it has gone.
void overlap_renew(struct supervisor *supervisor, void (*done)(struct supervisor *supervisor));
// Call when the new dataplane has been reaped. Returns true if that is no crash to recover from.
bool overlap_dataplane_ended(struct supervisor *supervisor);
// For the upgrade's timer.
void overlap_time_out(struct supervisor *supervisor);
void overlap_free(struct supervisor *supervisor);

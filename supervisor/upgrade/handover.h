// The state that one supervisor leaves for the next in an upgrade: a memfd, whose number is in the
// environment. state/state.proto says what is in it.
#pragma once

#include "supervisor/upgrade/state.h"

#define HANDOVER_VARIABLE "PENSTOCK_HANDOVER"
// A program refuses any other number in the trial. It stays when the schema grows.
#define HANDOVER_VERSION 3

struct config;
struct supervisor;

// These return 0 or a negative errno. They write to the memfd `fd` from its start.
int handover_write_trial(int fd, const struct supervisor *supervisor);
// Once control has gone. It clears close-on-exec on every descriptor that it names, but for
// those in `paths`.
int handover_write(int fd, const struct supervisor *supervisor, const struct paths_kept *paths,
                   int call);
int handover_write_totals(int fd, const struct supervisor *supervisor);

// Reads and closes `fd`. Returns 0, -EPROTO for another HANDOVER_VERSION, -EPROTONOSUPPORT for a
// hooks process that this version cannot talk to, -ENOPROTOOPT for such a dataplane, or another
// negative errno. *config is as config_load() leaves it.
int handover_open(struct handover *handover, int fd, struct config **config);
// Only fills in `state`, and leaves `fd` open.
int handover_read(struct handover *handover, int fd);
// Wipes `state`, with its keys.
void handover_close(struct handover *handover);

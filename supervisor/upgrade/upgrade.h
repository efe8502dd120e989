// `penstockctl upgrade`. The new program is tried first. Then control is ended, and the
// supervisor executes its successor, which replaces the dataplane (overlap.h) and starts control.
// The hooks process lives on, with the scripts and plugins that it has.
#pragma once

#include <stdbool.h>

#include "supervisor/orders/commands.h"

struct config;
struct handover;
struct supervisor;

int upgrade_init(struct supervisor *supervisor);
void upgrade_free(struct supervisor *supervisor);

void command_upgrade(struct supervisor *supervisor, struct order *call, const json_t *request);

// Replaces control and the dataplane as an upgrade does, but by this version's own. Returns false
// if the daemon is too busy for that now.
bool upgrade_renew_dataplane(struct supervisor *supervisor);

// Call for MSG_SETTLED.
void upgrade_control_settled(struct supervisor *supervisor);
// Call when control has been reaped. Returns true if the upgrade takes it from there.
bool upgrade_control_ended(struct supervisor *supervisor);
// Returns true if the signal has to wait for the old dataplane's counts. It is then raised again.
bool upgrade_holds_signal(struct supervisor *supervisor, int number);
// Call when control or the dataplane may have started. Answers penstockctl once both have.
void upgrade_note_progress(struct supervisor *supervisor);

// In the new program: answers a trial on standard output, and returns the exit status. `error` is
// handover_open()'s.
int upgrade_answer_trial(const char *folder, const struct config *config, int error);
// In the new program, in place of run_start(). Returns 0, or a negative errno after logging.
int upgrade_resume(struct supervisor *supervisor, struct handover *handover);

// The hooks process and its queue, as the supervisor sees them. They exist only if there are
// scripts or plugins.
#pragma once

#include "supervisor/children/child.h"

struct config;
struct supervisor;

// These return 0, or a negative errno after logging the cause. The second leaves a process that
// runs already.
int scripts_init(struct supervisor *supervisor);
int scripts_start(struct supervisor *supervisor);
void scripts_free(struct supervisor *supervisor);

// The steps of a stop. From the first on, systemd is asked to wait for clients' last scripts.
void scripts_note_stop(struct supervisor *supervisor);
// Control has gone for good: cuts off the clients that are left, and queues their scripts.
void scripts_see_off(struct supervisor *supervisor);
// Calls `finished` once the queue is empty.
void scripts_finish(struct supervisor *supervisor, void (*finished)(struct supervisor *supervisor));

// After an upgrade, once the relay has been restored. Returns 0 or a negative errno.
int scripts_adopt(struct supervisor *supervisor, const struct child_kept *kept);

// For a daemon that had no script at its start. Returns NULL without memory.
struct hook_relay *scripts_new_relay(struct supervisor *supervisor, const struct config *config);
// Takes up the supervisor's new configuration, and takes over `first`, which may be NULL.
void scripts_reload(struct supervisor *supervisor, struct hook_relay *first);

// The supervisor's part: it passes calls from control to the hooks process, after checking them,
// and makes the calls about the device itself. All functions accept a NULL relay.
#pragma once

#include "control/hooks/hooks.h"

struct hook_relay;

struct hook_relay_owner {
    // A hooks process has loaded its plugins. The first must have, before the host is changed and
    // before MSG_CONTROL_GO; if it dies instead, it has logged why, and the start has failed.
    void (*ready)(void *context);
    // That process broke the rules, and should be ended.
    void (*reject_control)(void *context, const char *request);
    void (*reject_hooks)(void *context, const char *request);
    void *context;
};

// Only if hooks_are_configured(). Returns NULL without memory.
struct hook_relay *hook_relay_new(struct event_base *base, const struct config *config,
                                  const struct hook_relay_owner *owner);
void hook_relay_free(struct hook_relay *relay);

// A hooks process has been spawned. `sandbox` changes the user only as far as `user` and `group`
// ask for it. Returns 0 or a negative errno.
int hook_relay_start(struct hook_relay *relay, struct ipc *hooks, int snapshot,
                     const struct sandbox *sandbox, int64_t start_time);
// Its channel has closed. Every call fails until the next one is started.
void hook_relay_lost(struct hook_relay *relay);
// A control process has been sent MSG_CONTROL_START; or, with NULL, its channel has closed.
int hook_relay_set_control(struct hook_relay *relay, struct ipc *control);

// For hooks_run(). Later hooks get the variables of HOOK_UP or HOOK_ROUTE_UP, so ask for
// those even if nobody wants them.
// Ask for HOOK_DOWN likewise: it waits for the scripts of clients that have just left.
struct hooks *hook_relay_hooks(struct hook_relay *relay);
// After an upgrade, before hook_relay_start(): the variables that HOOK_UP had.
void hook_relay_describe(struct hook_relay *relay, const struct variables *device);

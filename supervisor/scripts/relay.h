// The supervisor's part. It checks control's calls, queues them with its own about the device, and
// gives them to the hooks process in turn. It also sees off the clients that control could not. All
// of that outlives both processes. All functions accept a NULL relay.
#pragma once

#include "requests/hook_calls.h"
#include "supervisor/scripts/owner.h"

struct hook_relay;

// Only if hooks_are_configured(), or were before a reload. Returns NULL without memory.
struct hook_relay *hook_relay_new(struct event_base *base, const struct config *config,
                                  const struct hook_relay_owner *owner);
void hook_relay_free(struct hook_relay *relay);
// Sets how many clients' worth of memory it may hold. At first that is one.
void hook_relay_bound(struct hook_relay *relay, uint32_t clients);
// Calls that have not come to their script yet get the new one. The relay must not be NULL.
void hook_relay_reload(struct hook_relay *relay, const struct config *config, int snapshot);

// A hooks process has been spawned. Of `start`, give the sandbox, the start time and the numbers;
// the sandbox changes the user only as far as `user` and `group` ask for it. `fds` are those of
// MSG_HOOKS_START.
void hook_relay_start(struct hook_relay *relay, struct ipc *hooks, struct msg_hooks_start *start,
                      int *fds, unsigned fd_count);
// Its channel has closed. Calls wait for the next one.
void hook_relay_lost(struct hook_relay *relay);
// There will be no next one, so every call fails from now on.
void hook_relay_give_up(struct hook_relay *relay);
// A control process has been sent MSG_CONTROL_START; or, with NULL, its channel has closed.
int hook_relay_set_control(struct hook_relay *relay, struct ipc *control);
// While no control process is at work: sees off the clients whose peers are gone, or all.
void hook_relay_see_off(struct hook_relay *relay, bool all);

// For hooks_run(). Later hooks get the variables of HOOK_UP or HOOK_ROUTE_UP, so ask for
// those even if nobody wants them. Ask for HOOK_ROUTE_PRE_DOWN and HOOK_DOWN likewise: they wait
// for the scripts of clients that have left.
struct hooks *hook_relay_hooks(struct hook_relay *relay);
// After an upgrade: the variables that HOOK_UP had.
void hook_relay_describe(struct hook_relay *relay, const struct variables *device);

struct hook_load {
    unsigned calls;      // in the queue, under way or not
    unsigned sent;       // of those, how many the hooks process has
    unsigned of_clients; // and how many are about a client's coming and going
};

struct hook_load hook_relay_load(const struct hook_relay *relay);

struct hook_waits {
    unsigned parallel, running, waiting; // scripts
    uint64_t login_ms;                   // the longest that a login has waited for one, lately
    const char *busiest;                 // the script that has had the most time, or NULL
};

struct hook_waits hook_relay_waits(const struct hook_relay *relay);

// ---- In an upgrade ----

// Takes the channel of a hooks process that has lived on.
void hook_relay_adopt(struct hook_relay *relay, struct ipc *hooks);

// What the three processes agree on about a call.
#pragma once

#include "common/ipc.h"
#include "control/hooks/hooks.h"

#define HOOK_BIT(hook) (1U << (hook))
// Set in the ids of the supervisor's own calls.
#define HOOK_ID_SUPERVISOR (UINT64_C(1) << 63)
#define HOOK_MAX_PENDING_SECONDS 86400

// A MSG_HOOK_RUN taken apart. It points into the message.
struct hook_parts {
    const char *arguments[HOOK_MAX_ARGUMENTS + 1]; // ends with NULL
    struct variables variables;                    // not to be changed or cleared
    const char *data;
};

// Returns false if the message is malformed.
bool hook_split(const struct ipc_message *message, struct hook_parts *parts);
// The same, and false also for what control has no business asking.
bool hook_is_allowed(const struct ipc_message *message);

// A bit for each hook that has a script.
uint32_t hook_scripts(const struct config *config);
// How long a call may take.
unsigned hook_seconds(const struct config *config, enum hook hook);

// The inside of `struct hooks`, for the relay, which has a channel only now and then.
struct hooks *hooks_create(struct event_base *base, const struct config *config, uint64_t id_bits);
void hooks_set_channel(struct hooks *hooks, struct ipc *ipc); // NULL fails every call
void hooks_take_ready(void *arg, struct ipc_message *message);
void hooks_take_result(void *hooks, struct ipc_message *message);
const struct variables *hooks_device(const struct hooks *hooks); // as of the last HOOK_UP
void hooks_describe_device(struct hooks *hooks, const struct variables *variables);

// Messages about scripts and plugins. They run between control and the hooks process by way of the
// supervisor, which checks them. control/hooks/ has both ends and the relay.
#pragma once

#include <stdint.h>

#include "common/sandbox.h"

enum hook {
    // Only the supervisor may ask for these.
    HOOK_UP,
    HOOK_DOWN,
    HOOK_ROUTE_UP,
    HOOK_ROUTE_PRE_DOWN,

    HOOK_IPCHANGE,
    HOOK_TLS_VERIFY,
    HOOK_TLS_CRYPT_V2_VERIFY,
    HOOK_AUTH_USER_PASS_VERIFY,
    HOOK_CLIENT_CRRESPONSE,
    HOOK_CLIENT_CONNECT,
    HOOK_CLIENT_DISCONNECT,
    HOOK_LEARN_ADDRESS,
    HOOK_TLS_FINAL, // plugins only
    HOOK_COUNT,
};

#define HOOK_MAX_ARGUMENTS 6
#define HOOK_MAX_TEXT (64 * 1024) // of a result

enum {
    // To the hooks process.
    MSG_HOOKS_START = 0x400, // msg_hooks_start and the configuration's snapshot; always first
    MSG_HOOKS_DEVICE,        // no body; the tail is the variables that describe the device
    MSG_HOOK_RUN,            // msg_hook_run; the tail is its arguments, its variables and its data
    MSG_HOOK_CANCEL,         // msg_hook_ref with a call's id; there will be no result
    MSG_HOOK_FORGET,         // msg_hook_ref with a client's; plugins free what they hold for it
    MSG_HOOKS_ORPHANED,      // no body; control has gone, which cancels its calls under way

    // From it.
    MSG_HOOKS_READY,  // msg_hooks_ready; every plugin has been loaded
    MSG_HOOK_RESULT,  // msg_hook_result; the tail is settings for the client, or why it failed
    MSG_HOOK_PENDING, // msg_hook_pending; the tail is the method, a NUL and the text for the client

    // From the supervisor to control.
    MSG_HOOKS_LOST, // no body; the hooks process died, and every call under way has failed
};

struct msg_hooks_start {
    struct sandbox sandbox; // for scripts and plugins; the process itself keeps its privileges
    int32_t verb;
    uint32_t zero;
    int64_t start_time;
};

struct msg_hooks_ready {
    uint32_t wanted; // a bit for each hook that has a script or a plugin
    uint32_t zero;
};

struct msg_hook_run {
    uint64_t id;     // never used twice in the daemon's life
    uint64_t client; // the same in all the calls about one client; 0 if there is none
    uint32_t hook;
    uint32_t argument_count; // strings, each with its NUL
    uint32_t variables_size; // "name=value" strings, likewise
    uint32_t data_size;
};

struct msg_hook_ref {
    uint64_t id;
};

struct msg_hook_result {
    uint64_t id;
    uint32_t accepted;
    uint32_t zero;
};

struct msg_hook_pending {
    uint64_t id;
    uint32_t seconds;
    uint32_t zero;
};

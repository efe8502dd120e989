// Messages about scripts and plugins. They run between control and the hooks process by way of the
// supervisor, which checks and queues them.
#pragma once

#include <stdint.h>

#include "common/messages/msg_peer.h"
#include "common/process/sandbox.h"

// The hooks process outlives an upgrade, whose trial refuses any other number. Raise it with each
// change to what that process sends or takes, or to IPC_VERSION.
#define HOOKS_CHANNEL_VERSION 2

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
    HOOK_TLS_FINAL,    // plugins only
    HOOK_ADDRESS_FREE, // runs nothing: the supervisor answers it in its turn
    HOOK_COUNT,
};

#define HOOK_MAX_ARGUMENTS 6
#define HOOK_MAX_TEXT (2U << 20) // of a result
#define HOOK_MAX_PLUGINS 16
#define HOOK_MAX_DESCRIPTORS 127

enum {
    // To the hooks process.
    MSG_HOOKS_START = 0x400, // msg_hooks_start, the configuration's snapshot, its descriptors
    MSG_HOOKS_DEVICE,        // no body; the tail is the variables that describe the device
    MSG_HOOKS_PEER,          // no body; the tail is the variables of a tunnel that has one peer
    MSG_HOOK_RUN,            // msg_hook_run; the tail is its arguments, its variables and its data
    MSG_HOOK_CANCEL,         // msg_hook_ref with a call's id; only the supervisor gets its result
    MSG_HOOK_FORGET,         // msg_hook_ref with a client's; plugins free what they hold for it
    MSG_HOOKS_ORPHANED,      // no body; control has gone, which cancels its calls under way
    MSG_HOOK_TURN,           // msg_hook_ref; the answer to MSG_HOOK_WANTS_TURN
    MSG_HOOKS_PART,   // no body; a part of the next MSG_HOOKS_DEVICE's or MSG_HOOK_RUN's tail
    MSG_HOOKS_RELOAD, // no body; a new snapshot, with the same plugins

    // From it.
    MSG_HOOKS_READY,     // msg_hooks_ready; it takes calls. Again if a plugin comes back changed
    MSG_HOOK_RESULT,     // msg_hook_result; the tail is settings for the client, or why it failed
    MSG_HOOK_TEXT,       // no body; a part of the next result's tail
    MSG_HOOKS_RESET,     // no body; a plugin has ended, and has lost what it knew
    MSG_HOOK_PENDING,    // msg_hook_pending; the tail is the method, a NUL and the client's text
    MSG_HOOK_SPAWNED,    // msg_hook_spawned and a pidfd; the call's script has begun
    MSG_HOOK_DEFERRED,   // msg_hook_ref; the call gives up the turn that it came with
    MSG_HOOK_WANTS_TURN, // msg_hook_ref; it has deferred, and has now come to its script

    // From control to the supervisor.
    MSG_HOOK_TAKEN,   // msg_hook_ref; see hook_has_sequel()
    MSG_HOOK_ACCOUNT, // msg_hook_account; the tail is the client's variables

    // From the supervisor to a server's control.
    MSG_HOOK_DELAYED, // msg_hook_delayed
};

struct msg_hooks_ready {
    uint32_t wanted; // a bit for each hook that a plugin wants
    uint32_t zero;
    uint32_t plugin_types[HOOK_MAX_PLUGINS]; // all that each has ever asked for
};

struct msg_hooks_start {
    struct sandbox sandbox; // for scripts and plugins; the process itself keeps its privileges
    int32_t verb;
    uint32_t device_is_up; // `up` has run, and `down` has not
    int64_t start_time;
    uint32_t replaces; // 1: an earlier process has been ready, with these plugin types
    uint32_t plugin_types[HOOK_MAX_PLUGINS];
    int32_t numbers[HOOK_MAX_DESCRIPTORS]; // that scripts get the descriptors under
};

struct msg_hook_run {
    uint64_t id;     // never used twice in the daemon's life
    uint64_t client; // the same in all the calls about one client; 0 if there is none
    uint32_t hook;
    uint32_t argument_count; // strings, each with its NUL
    uint32_t variables_size; // "name=value" strings, likewise
    uint32_t data_size;
    uint32_t before_device; // set by the supervisor: a client's device had yet to be described
    uint32_t is_newcomer;   // as in hook_request
};

struct msg_hook_ref {
    uint64_t id;
};

enum hook_verdict {
    HOOK_REFUSED,
    HOOK_ACCEPTED,
    HOOK_UNDECIDED, // it took too long, or the hooks process died
};

struct msg_hook_result {
    uint64_t id;
    uint32_t verdict;
    uint32_t took_effect; // 1: a plugin or the script has accepted, or may have
};

struct msg_hook_pending {
    uint64_t id;
    uint32_t seconds;
    uint32_t zero;
};

struct msg_hook_spawned {
    uint64_t id;
    int32_t pid;
    uint32_t zero;
};

// A client is in. If control never sees it off, the supervisor does, with the latest of these.
struct msg_hook_account {
    uint64_t client;
    struct peer_ref peer;                // zeros until it has one
    uint64_t started_ms;                 // by clock_ms()
    uint64_t bytes_received, bytes_sent; // apart from what the peer's counters hold
};

// A login's call has to wait for its turn, or has got it. The login has `seconds` from now.
struct msg_hook_delayed {
    uint64_t client;
    uint32_t hook;
    uint32_t seconds;
};

// Asking for scripts and plugins to be run. Nothing here waits. Every call is answered, and
// fails if anything goes wrong. All functions accept a NULL `hooks`, which wants nothing.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/messages/msg_hooks.h"
#include "requests/hook_request.h"
#include "requests/variables.h"

struct config;
struct event_base;
struct hook_call;
struct hooks;
struct ipc;

// One call runs every plugin that wants the hook and then its script, and follows deferral through
// their files. script_type, the files' names, and the variables of the configuration and of the
// device are added to `variables`. What the caller gives, in the form that OpenVPN uses:
//
//   hook                   arguments                        data and special variables
//   UP, DOWN               dev mtu 0 local second context
//   ROUTE_UP, _PRE_DOWN    none; as DOWN for _PRE_DOWN
//   IPCHANGE               "[AF_INET]a.b.c.d port" as one
//   TLS_VERIFY             depth subject                    data: that certificate in PEM
//   TLS_CRYPT_V2_VERIFY    none                             data: metadata, from its type byte on
//   AUTH_USER_PASS_VERIFY  none                             username and password, as they came
//   CLIENT_CRRESPONSE      none                             data: the response
//   CLIENT_CONNECT         none
//   CLIENT_DISCONNECT      none
//   LEARN_ADDRESS          add|update|delete address [name]
//   TLS_FINAL              none                             exported_keying_material, if set up
//   ADDRESS_FREE           none                             the ifconfig_pool_remote_ip* alone
//   count
//
// CLIENT_CRRESPONSE settles the same client's AUTH_USER_PASS_VERIFY, whose result counts.
// ADDRESS_FREE is accepted once the addresses' earlier owners have been seen off. Ask for
// CLIENT_DISCONNECT only after hooks_account(): the supervisor cleans up by itself after a
// CLIENT_CONNECT that half succeeded or was cancelled. Scripts take turns in the order of asking.
// Where they need not, that order still holds for one client, one address and one common name.
struct hook_request {
    enum hook hook;
    uint64_t client;                           // never 0 for a client; its id plus 1 will do
    const char *arguments[HOOK_MAX_ARGUMENTS]; // up to the first NULL
    const struct variables *variables;         // may be NULL
    const void *data;
    size_t data_size;
    // It starts something new, as a login's first call does, and lets all other calls go ahead. So
    // the logins that have begun are finished, however many are waiting to begin.
    bool is_newcomer;

    // Called once, from the event loop; the call is gone by then. `text` is never NULL: when
    // CLIENT_CONNECT is accepted it is for config_apply_client(), and when a login is refused it
    // is the reason for AUTH_FAILED, free of control characters, or empty. `done` may be NULL.
    void (*done)(void *arg, bool accepted, const char *text);
    // A deferred login asks for AUTH_PENDING and has `seconds` more from now. Check `method`
    // against IV_SSO, and send `extra` as INFO_PRE. May be NULL.
    void (*pending)(void *arg, unsigned seconds, const char *method, const char *extra);
    void *arg;
};

// This very string, which is empty, is the `text` of a call that failed without a verdict.
extern const char hooks_undecided[];

// For control, which must call it while handling MSG_CONTROL_START. Returns NULL without memory.
struct hooks *hooks_new(struct event_base *base, struct ipc *ipc, const struct config *config);
// `delayed` hears when a login's call has to wait for its turn, and when it has got it.
void hooks_watch_delays(struct hooks *hooks,
                        void (*delayed)(void *arg, const struct msg_hook_delayed *delay),
                        void *arg);
// Calls under way are left to run, and are not answered.
void hooks_free(struct hooks *hooks);

// Whether a script or a plugin handles it; exact from MSG_CONTROL_GO on. A server that wants
// HOOK_AUTH_USER_PASS_VERIFY requires passwords.
bool hooks_want(const struct hooks *hooks, enum hook hook);
bool hooks_plugins_want(const struct hooks *hooks, enum hook hook);
// Takes up the scripts of a reloaded configuration.
void hooks_follow(struct hooks *hooks, const struct config *config);

// Changes whenever a plugin has lost what it knew. Never 0.
uint32_t hooks_plugin_life(const struct hooks *hooks);
// Outside a server: the device's later scripts get the certificates' variables among these.
void hooks_describe_peer(struct hooks *hooks, const struct variables *variables);

// A hook that nobody wants is accepted. Returns NULL, with no call to `done`, only without memory
// or without `hooks`. With no `done`, the result is of no use and must not be kept.
struct hook_call *hooks_run(struct hooks *hooks, const struct hook_request *request);
// `done` will not be called. A script that has begun is left to finish. Accepts NULL.
void hooks_cancel(struct hook_call *call);
// A client is owed CLIENT_DISCONNECT. Call it from the `done` of the CLIENT_CONNECT that accepted,
// or in its place, and again when something has changed.
void hooks_account(struct hooks *hooks, const struct msg_hook_account *account,
                   const struct variables *variables);
// The client is gone for good: after any CLIENT_DISCONNECT, and after a failed login too.
void hooks_forget(struct hooks *hooks, uint64_t client);

// The inside of `struct hooks`, for the relay, which takes the supervisor's calls with no channel.
struct hooks *hooks_create(struct event_base *base, const struct config *config, uint64_t id_bits,
                           int (*send)(void *context, const struct ipc_message *message),
                           void *context);
void hooks_take_ready(void *arg, struct ipc_message *message);
void hooks_take_result(void *arg, struct ipc_message *message);
const struct variables *hooks_device(const struct hooks *hooks); // as of the last HOOK_UP
void hooks_describe_device(struct hooks *hooks, const struct variables *variables);

// What the relay's files share.
#pragma once

#include "supervisor/scripts/accounts.h"
#include "supervisor/scripts/owner.h"
#include "supervisor/scripts/queue.h"

// An upgrade hands over the members that state/state.proto names.
struct relay_facts {
    struct msg_hooks_ready ready;
    uint32_t script_user;
    bool ever_ready;
    bool is_ready; // the present hooks process
    bool device_is_up;
    bool had_device;
};

struct hook_relay {
    struct hook_relay_owner owner;
    struct event_base *base;
    struct event *pump;
    struct hooks *own;
    struct ipc *hooks, *control;
    struct relay_facts facts;
    struct queue queue;
    struct accounts accounts;
    struct variables peer; // the tls_* and X509_* of a tunnel that has one
    struct ipc_parts text; // of the next result
    unsigned sent_count;
    bool given_up;

    // From the configuration, which a reload replaces.
    int verb;
    uint32_t scripts;
    bool has_plugins, is_server;
    unsigned login_seconds;

    uint64_t script_ms[HOOK_COUNT];
    uint64_t longest_wait_ms, longest_wait_at_ms;
};

// turns.c: a call's way through the queue.
// Returns NULL if it could not be queued.
struct queued_call *turns_add(struct hook_relay *relay, struct queued_facts facts, const void *tail,
                              size_t size);
void turns_pump(int fd, short what, void *arg);
void turns_wake(struct hook_relay *relay);
void turns_take_result(struct queued_call *call, struct msg_hook_result result, const char *text,
                       size_t size);
void turns_ask_again(struct queued_call *call);
void turns_end_turn(struct queued_call *call);
void turns_stop_watching(struct queued_call *call); // its script
// Nobody waits for it any more. Returns whether the hooks process has it, and should be told.
bool turns_abandon(struct queued_call *call);
// The hooks process that had it is gone.
void turns_orphan(struct queued_call *call);
void turns_free(struct queued_call *call);

// farewells.c: the calls that the supervisor makes in control's place.
// Makes a CLIENT_CONNECT's tail that of the CLIENT_DISCONNECT that would undo it.
void farewells_prepare(struct queued_call *call, const char *settings);
// Queues what the client is still owed, and then the end of its account.
void farewells_close(struct hook_relay *relay, uint64_t client);
void farewells_note_learned(struct queued_call *call, bool took_effect);
// A HOOK_FORGET has come to its turn.
void farewells_forget(struct hook_relay *relay, uint64_t client);

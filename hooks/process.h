// The hooks process. It keeps its privileges and never waits: each script and each plugin runs in a
// process of its own, with the rights that OpenVPN would give it.
#pragma once

#include <event2/event.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "common/messages/ipc.h"
#include "config/config.h"
#include "hooks/scratch.h"
#include "requests/hook_request.h"

struct plugin;

enum call_state {
    CALL_WAITING, // for a turn, or for room
    CALL_PLUGIN,  // in a plugin's queue, or in its process
    CALL_SCRIPT,
    CALL_DEFERRED, // a file will hold the result
};

enum call_file {
    FILE_RESULT, // auth_control_file or client_connect_deferred_file
    FILE_PENDING,
    FILE_REASON,
    FILE_DATA, // the password, the certificate, the client's settings and so on
    FILE_COUNT,
};

// A call goes through steps: each plugin that wants it, and then the script.
struct call {
    TAILQ_ENTRY(call) entry, queue_entry;
    struct hooks_process *process;
    uint64_t id, client;
    enum hook hook;
    enum call_state state;
    bool decides; // as in hook_decides()
    bool has_turn;
    bool abandoned;   // nobody waits for the result
    bool is_newcomer; // as in hook_request
    uint64_t asked_ms;
    bool before_device; // it was asked for before the device was first described

    char *arguments[HOOK_MAX_ARGUMENTS + 1];
    struct variables variables;
    char *data;
    size_t data_size;

    unsigned step;
    unsigned steps_passed;
    bool failed;           // for hooks whose later steps run regardless
    bool undecided;        // a step has ended with no answer
    bool deferred;         // this step
    bool announced;        // MSG_HOOK_PENDING has been sent for this step
    struct plugin *plugin; // of this step; NULL for the script
    int plugin_type;
    pid_t pid;
    struct scratch files[FILE_COUNT];
    struct evbuffer *text;
    struct event *deadline, *poll;
};

TAILQ_HEAD(call_list, call);

// The descriptors that the daemon was started with, and the numbers that it had them under.
struct inherited {
    unsigned count;
    int fds[HOOK_MAX_DESCRIPTORS], numbers[HOOK_MAX_DESCRIPTORS];
};

struct hooks_process {
    struct event_base *base;
    struct ipc *ipc;
    struct config *config;
    struct sandbox sandbox, privileged;
    struct variables common, device, peer;
    struct ipc_parts parts;
    struct inherited inherited;
    struct call_list calls;
    struct plugin *plugins;
    unsigned plugin_count;
    bool device_is_up; // `up` has run, and `down` has not
    int64_t start_time;
    int status;
};

// calls.c: the life of a call.
void calls_take_run(void *context, struct ipc_message *message);
void calls_take_cancel(void *context, struct ipc_message *message);
void calls_take_orphaned(void *context, struct ipc_message *message);
void calls_take_turn(void *context, struct ipc_message *message);
void calls_free(struct hooks_process *process);
void call_finish(struct call *call, bool accepted);
// How long each of its steps may take. 0 is for ever.
unsigned call_seconds(const struct call *call);
// Starts the deadline of a step, unless that has been done.
void call_start_clock(struct call *call);
// Sends the supervisor a msg_hook_ref.
void call_tell(const struct call *call, uint32_t type);

// steps.c: what each step is given, and what its outcome means.
void step_start_next(struct call *call);
void step_stop(struct call *call);
void step_plugin_done(struct call *call, int status, const char *settings);
void step_script_done(struct call *call, int wait_status);
// It has overstayed its deadline, or its plugin has gone.
void step_give_up(struct call *call);
void step_poll(evutil_socket_t fd, short what, void *arg);
// Whether the step would run before OpenVPN gives up its privileges.
bool step_is_privileged(const struct call *call);

// spawn.c. Both return the child's id or a negative errno. A plugin's host leads a process group.
struct script {
    uint64_t call; // its id
    const struct sandbox *sandbox;
    const char *const *argv;
    const struct variables *variables;
    bool with_password;
    bool leads_group;
};

pid_t spawn_script(const struct script *script, const struct inherited *inherited);
pid_t spawn_plugin_host(int channel, const struct inherited *inherited);

// plugins.c: one process for each plugin, and the queue in front of it.
int plugins_start(struct hooks_process *process, const struct msg_hooks_start *start);
void plugins_follow(struct hooks_process *process); // a reloaded configuration
void plugins_stop(struct hooks_process *process);
bool plugins_reap(struct hooks_process *process, pid_t pid);
void plugins_take_forget(void *context, struct ipc_message *message);
struct plugin *plugins_get(const struct hooks_process *process, unsigned index);
bool plugin_wants(const struct plugin *plugin, int type);
void plugin_enqueue(struct call *call);
void plugin_withdraw(struct call *call);
// The plugin's number for a hook, or -1.
int plugin_type_of(enum hook hook);

// The control process: what all its parts share, and the role that it plays.
// Everything here runs on the thread of the event loop.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "common/messages/counters.h"
#include "common/messages/ipc.h"
#include "common/messages/msg_control.h"
#include "common/messages/msg_reload.h"
#include "config/config.h"
#include "control/core/status.h"
#include "requests/variables.h"

struct control;
struct evbuffer;
struct tunnel;
struct tunnel_saved;

// A multi-client server, or a daemon with one peer. `check_reload` and `status` may be NULL.
struct role {
    // Checks the configuration and sets control->role_state; control->tls is there already. It may
    // ask the supervisor for files only. Returns 0, or a negative errno after logging the cause.
    int (*prepare)(struct control *control);
    // In a replacement process, once for each peer that is still connected: make a tunnel and call
    // tunnel_restore(). After a negative errno the peer is deleted. Send nothing yet.
    int (*restore)(struct control *control, const struct tunnel_saved *saved);
    // The dataplane runs: open the sockets and the device. With control->resumed, the same requests
    // as on a first start yield the existing ones.
    void (*start)(struct control *control);
    // SIGUSR1, or control_restart().
    void (*restart)(struct control *control, const char *reason);
    // Take leave of the peers, then call control_stopped(). Only after `start`, and only once.
    void (*stop)(struct control *control);
    // The last chance to refuse a reload to `config`. Returns 0, and with RELOAD_APPLY `reload`
    // follows at once; or a negative errno after logging an error. It changes nothing.
    int (*check_reload)(struct control *control, const struct config *config,
                        const struct msg_reload *order);
    // control->config and control->tls are new. The old ones are freed when this returns, so put
    // the new context in every session_params. Peers that it refuses are ended afterwards.
    void (*reload)(struct control *control, const struct config *old);
    // Adds up to `count` clients to the status text, and returns true once it is whole. Without
    // this, the totals of a client are written.
    bool (*status)(struct control *control, struct status_pass *pass, unsigned count);
    void (*destroy)(struct control *control);
};

// What this folder tells the parts of the process above it, whatever the role.
struct control_events {
    void (*stopping)(struct control *control); // just before role->stop
    // `fd` came with MSG_DEVICE_READY, or is -1. It stays the caller's.
    void (*device_opened)(struct control *control, int fd, bool kept);
    void (*device_closed)(struct control *control); // also when none was open
    void (*udp_opened)(struct control *control);    // or failed to
};

struct control {
    struct event_base *base;
    struct ipc *ipc;
    struct config *config;
    const struct counters *counters;
    uint32_t max_peers;
    time_t start_time;
    int daemon_pid; // the supervisor's
    bool resumed;   // this process replaces one that died or was upgraded
    bool running;   // the role has been started
    bool stopping;  // and told to stop

    const struct control_events *events;
    const struct role *role;
    void *role_state;

    struct tls_context *tls;       // NULL in static-key mode
    struct tls_threads *threads;   // for session_params; may be NULL
    struct management *management; // NULL without `management`
    struct hooks *hooks;

    uint64_t bytes_read, bytes_written; // of control packets

    // The state of other modules.
    struct msg_control_exit exit;
    bool exited;
    struct requests *requests;
    struct states *states;
    struct keyring *keyring;
    struct external_key *external_key;
    struct tunnels *tunnels;
    struct udp *udp;
    struct status_file *status_file;
    struct event *dates_timer;
    struct variables device_variables;
};

// Ends the daemon with `status`, once the role has taken leave. `reason` is the `signal` variable
// of the down script. Only the first call counts. The role is called back from the event loop.
void control_stop(struct control *control, int status, const char *reason);
// What SIGUSR1 does: role->restart, at once, or what remap-usr1 puts in its place.
void control_restart(struct control *control, const char *reason);
// For a role that restarts: OpenVPN's line about it.
void control_log_restart(const char *reason);
// For a role that restarts: unless persist-key is set, has the files of keys and certificates read
// again. What is new comes as a reload, ahead of the answer to any later request.
void control_read_keys(struct control *control);
// What the signal does, whether it came from the supervisor or the management interface.
void control_signal(struct control *control, int number);
// The role's answer to `stop`.
void control_stopped(struct control *control);

// The status text, in `version` 1, 2 or 3.
void control_write_status(struct control *control, struct evbuffer *out, unsigned version);
// All that has passed since the daemon started.
struct status_totals control_totals(const struct control *control);

// For small allocations that there is no going on without. The supervisor starts a new process.
_Noreturn void control_out_of_memory(void);

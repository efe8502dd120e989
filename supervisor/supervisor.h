// The state that the supervisor's parts share. It is below them all, and run.h is above them.
#pragma once

#include "config/config.h"
#include "supervisor/children/peers.h"
#include "supervisor/children/state.h"
#include "supervisor/children/store.h"
#include "supervisor/device/state.h"
#include "supervisor/network/sockets.h"
#include "supervisor/network/state.h"
#include "supervisor/orders/commands.h"
#include "supervisor/orders/state.h"
#include "supervisor/process/console.h"
#include "supervisor/scripts/state.h"
#include "supervisor/upgrade/state.h"
#include "supervisor/watch/state.h"

// What lasts as long as the process.
struct supervisor_process {
    struct event_base *base;
    char **argv;
    char program[PATH_MAX]; // our own path
    char folder[PATH_MAX];
    int64_t start_time;
    struct console console;
    struct store store;
    struct commands commands;
    struct drain drain;
    struct login_watch watch;
    struct handover handover;   // its state is there only until an upgrade has been taken up
    struct paths_kept attached; // the XDP links, from one run to the next
    bool announced;             // as ready, to whoever started us
};

struct supervisor {
    struct supervisor_process *process;
    struct event_base *base;
    struct config *config;
    int snapshot; // of `config`
    int counters_fd;
    struct counters *counters;
    uint64_t handshakes, rekeys;

    struct control_child control;
    struct dataplane_child dataplane;
    struct scripts scripts;
    struct metrics metrics;
    struct peers peers;
    struct sockets sockets, more_sockets[MAX_LISTENERS - 1]; // see supervisor_sockets()
    struct device device;
    struct exports exports;
    struct drain_pace drain_pace;
    struct upgrade upgrade;
    struct paths *paths; // NULL until the host may be changed

    struct event *tick, *stop_timer, *ready_timer;
    bool ending;   // control has been told to take leave of its peers
    bool stopping; // the rest is being taken down
    struct msg_control_exit exit;

    // How the parts tell the run, which is above them all.
    void (*child_ready)(struct supervisor *supervisor);
    void (*control_settled)(struct supervisor *supervisor);
    bool (*renew_dataplane)(struct supervisor *supervisor); // as in struct paths_settings
    // Takes everything down, from the event loop. The first call decides the status.
    void (*stop)(struct supervisor *supervisor, const struct msg_control_exit *exit);
};

// A server has one for each `local` line, and any other daemon has one.
static inline unsigned config_listeners(const struct config *config)
{
    return config->server.enabled ? config->connections.count : 1;
}

static inline uint32_t config_most_peers(const struct config *config)
{
    uint32_t most = config->server.enabled ? (uint32_t)config->server.max_clients : 1;

    return most < CONFIG_MAX_CLIENTS ? most : CONFIG_MAX_CLIENTS;
}

static inline struct sockets *supervisor_sockets(const struct supervisor *supervisor,
                                                 unsigned listener)
{
    return (struct sockets *)(listener ? &supervisor->more_sockets[listener - 1]
                                       : &supervisor->sockets);
}

// Makes the counters, unless an upgrade has brought them. Returns 0, or -ENOMEM after logging.
int supervisor_map_counters(struct supervisor *supervisor);
// Bounds what control can make us hold: by max-clients, or by the peers that are there if a reload
// has set it lower than that.
void supervisor_bound_memory(struct supervisor *supervisor, uint32_t connected);
// Calls `stop`, after an error that has been logged.
void supervisor_fail(struct supervisor *supervisor);
// Tells whoever started us that the start has worked. Only the first call counts.
void supervisor_announce(struct supervisor *supervisor);

// What the supervisor keeps about control, the dataplane and the metrics server.
#pragma once

#include "supervisor/children/child.h"
#include "supervisor/children/watchdog.h"
#include "supervisor/files/files.h"
#include "supervisor/network/resolver.h"

struct config;
struct reload;

enum control_phase {
    CONTROL_ABSENT,
    CONTROL_STARTING,
    CONTROL_READY, // it waits for the dataplane
    CONTROL_RUNNING,
};

struct control_child {
    struct child child;
    struct watchdog watchdog;
    enum control_phase phase;
    bool has_run; // so the next one is a replacement
    struct files files;
    struct resolver resolver;
    uint32_t prompt_id;
    struct reload *reload;     // while one is under way
    struct config *new_config; // its configuration, until control has taken it
};

struct dataplane_child {
    struct child child;
    struct watchdog watchdog;
    unsigned worker_count;
    uint32_t max_mtu;
    struct event *path_timer; // while a new dataplane gets its peers' paths, from `path_slot` on
    uint32_t path_slot;
    bool running;     // it has sent MSG_DP_STARTED
    bool has_run;     // so its death is no longer a failure to start
    bool keys_sealed; // and control has not been told
};

struct metrics {
    struct child child;
    int listener; // valid once `child` has been initialised
};

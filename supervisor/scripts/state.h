// What the supervisor keeps about the hooks process.
#pragma once

#include "supervisor/children/child.h"
#include "supervisor/children/watchdog.h"

struct supervisor;

struct scripts {
    struct child child;
    struct watchdog watchdog;
    struct hook_relay *relay; // or NULL
    bool has_run;             // one has loaded its plugins, or none is needed
    bool outdated;            // it is an earlier version's, or not needed, and ends when idle
    struct event *stop_timer;
    bool wait_logged;
    void (*finished)(struct supervisor *supervisor);
};

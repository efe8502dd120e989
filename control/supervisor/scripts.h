// The hooks process, as the supervisor sees it. It exists only if there are scripts or plugins.
#pragma once

#include "control/supervisor/child.h"

struct supervisor;

struct scripts {
    struct child child;
    struct hook_relay *relay; // or NULL
    bool has_run;             // one has loaded its plugins, or none is needed
};

// These return 0, or a negative errno after logging the cause.
int scripts_init(struct supervisor *supervisor);
int scripts_start(struct supervisor *supervisor);
void scripts_stop(struct supervisor *supervisor);
void scripts_free(struct supervisor *supervisor);

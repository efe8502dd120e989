// What the supervisor keeps about an upgrade, before the exec and after it.
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "state/codec.h"
#include "supervisor/children/child.h"
#include "supervisor/paths/paths.h"

struct supervisor;

enum upgrade_phase {
    UPGRADE_NONE,
    UPGRADE_TRYING,
    UPGRADE_SETTLING, // control finishes its renegotiations
    UPGRADE_ENDING_CONTROL,
    // In the successor.
    UPGRADE_PREPARING, // a new dataplane takes the peers, while the old one forwards
    UPGRADE_EXPORTING,
    UPGRADE_FILLING,  // the new one takes the keys
    UPGRADE_RESUMING, // control starts
};

struct tally {
    int32_t pid; // 0 if there is none
    int32_t channel, totals;
    bool asked;
};

struct overlap {
    struct child old; // the dataplane
    struct tally tally;
    bool exported; // its export is whole
    bool in_place; // there is no exec, and the dataplane that exports is this supervisor's own
    void (*done)(struct supervisor *supervisor);
};

struct upgrade {
    enum upgrade_phase phase;
    struct order *call;
    char program[PATH_MAX];
    int state; // the handover's memfd, until the exec
    struct job *trial;
    struct event *deadline;
    struct overlap overlap;
    uint32_t held_signals; // a bit for each
};

struct handover {
    struct codec_memory memory;
    struct handed_state *state; // in `memory`
    bool trial; // only the configuration is there: the question is whether an upgrade would work
    int64_t start_time;
    int call; // penstockctl, which waits for the result; or -1
    struct paths_kept paths;
};

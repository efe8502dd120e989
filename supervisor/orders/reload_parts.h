// What a reload changes in the supervisor's parts, but for routes. All that can fail comes before
// control is asked, and can be undone. A function that returns a string returns NULL, or why it
// has changed nothing.
#pragma once

#include <stdbool.h>

struct config;
struct supervisor;

struct reload_parts {
    struct hook_relay *relay; // for the first scripts of a daemon that had none
    bool metrics_moved;
    char why[256];
};

const char *reload_parts_check(struct reload_parts *parts, const struct supervisor *supervisor,
                               const struct config *new);
const char *reload_parts_prepare(struct reload_parts *parts, struct supervisor *supervisor,
                                 const struct config *new);
void reload_parts_undo(struct reload_parts *parts, struct supervisor *supervisor);
// The supervisor's configuration and snapshot are the new ones.
void reload_parts_commit(struct reload_parts *parts, struct supervisor *supervisor,
                         const struct config *old);
// Whether max-clients is more than the processes' tables hold, which only an upgrade makes anew.
bool reload_outgrows_tables(const struct supervisor *supervisor, const struct config *config);

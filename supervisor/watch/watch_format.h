// The totals and the history in the shape of state.proto's Logins.
#pragma once

#include "state/codec.h"
#include "supervisor/watch/state.h"

struct kept_logins {
    struct login_totals totals;
    struct visit *visits;
    size_t visit_count;
};

extern const struct codec_field logins_fields[];

// `kept` then points into the history. Returns false without memory.
bool watch_save(struct codec_memory *memory, struct kept_logins *kept,
                const struct login_watch *watch);
void watch_restore(struct login_watch *watch, const struct kept_logins *kept);

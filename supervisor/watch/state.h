// What the supervisor keeps for `status`, the metrics and `penstockctl why`.
#pragma once

#include "supervisor/watch/history.h"

#define LOGIN_TIME_STEPS 12 // of login_time_bounds_ms, and one for all that is slower

struct login_totals {
    uint64_t refused[REASON_COUNT];
    uint64_t by_time[LOGIN_TIME_STEPS]; // each login is in one
    uint64_t time_ms;                   // of them all
};

struct login_watch {
    // These last through a SIGHUP and an upgrade.
    struct login_totals totals;
    struct visit_history history;
    // Each control process tells these afresh.
    struct msg_pool_use pool;
    struct msg_expiry expiry;
};

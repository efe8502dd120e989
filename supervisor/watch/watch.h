// Takes in what control says of logins, the pool and the certificates' dates.
#pragma once

#include "common/messages/ipc.h"
#include "supervisor/watch/state.h"

// Their context is the struct supervisor.
extern const struct ipc_route watch_routes[];

// What is stored in an upgrade depends on these, so they never change.
extern const unsigned login_time_bounds_ms[LOGIN_TIME_STEPS - 1];

// The `metrics` directive. The supervisor binds the port, and an unprivileged child speaks HTTP.
#pragma once

struct endpoint;
struct supervisor;

// Does nothing without the directive. Returns 0, or a negative errno after logging the cause.
int metrics_start(struct supervisor *supervisor);
// Ends the child and frees the port. metrics_start() may follow.
void metrics_stop(struct supervisor *supervisor);

// For a reload, at an address that is not the configuration's yet. Port 0 is none.
int metrics_start_at(struct supervisor *supervisor, const struct endpoint *local);
// Whether that is likely to work. It logs nothing.
int metrics_try(const struct supervisor *supervisor, const struct endpoint *local);

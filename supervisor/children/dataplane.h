// The dataplane process, as the supervisor sees it: starting it, and starting it again.
#pragma once

struct config;
struct paths_kept;
struct supervisor;

// These return 0, or a negative errno after logging the cause. `ended` is as in struct child.
int dataplane_init(struct supervisor *supervisor, void (*ended)(void *supervisor));
// Makes the first change to the host. `kept` is NULL but after an upgrade.
int dataplane_open_paths(struct supervisor *supervisor, const struct paths_kept *kept);
int dataplane_spawn(struct supervisor *supervisor);
// The same in two steps. After the first it has the peers, but no key to use and nothing to read
// from.
int dataplane_spawn_idle(struct supervisor *supervisor);
void dataplane_put_to_work(struct supervisor *supervisor);
// Takes up the supervisor's new configuration.
void dataplane_reload(struct supervisor *supervisor, const struct config *old);
// Once the process has been reaped: seals its keys, and drops its streams.
void dataplane_forget(struct supervisor *supervisor);
// The part of that which leaves its keys and streams alone.
void dataplane_let_go(struct supervisor *supervisor);
void dataplane_free(struct supervisor *supervisor);

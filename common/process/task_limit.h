// Limits on the number of processes and threads, which OpenVPN's systemd units set to 10, and on
// the CPUs that they get.
#pragma once

#include <stdbool.h>

// Whether RLIMIT_NPROC is so low that the daemon's threads would crowd out its scripts. It counts
// all the tasks of one user on the whole host, and does not hold for root.
bool task_limit_tight_for_user(void);
// The same for that limit or the cgroup's (TasksMax). It reads files, so ask before the sandbox.
bool task_limit_tight(void);
// How many CPUs the process can keep busy, by its affinity and its cgroup's quota. It reads files
// too.
unsigned task_limit_cpus(void);

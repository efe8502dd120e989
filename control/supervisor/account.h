// Which user the children run as.
#pragma once

#include <sys/types.h>

#include "common/sandbox.h"

struct config_process;

// Returns 0, or a negative errno after logging the cause.
int account_sandbox(struct sandbox *sandbox, const struct config_process *process,
                    enum sandbox_role role);

// Sends SIGKILL to a child that may have become `uid`. This needs no CAP_KILL, which OpenVPN's
// systemd units withhold.
void account_kill(pid_t pid, uid_t uid);

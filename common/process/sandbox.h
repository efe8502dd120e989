// How a child process gives up its privileges.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/process/sandbox_role.h"

#define SANDBOX_MAX_GROUPS 32

// Worked out by the supervisor and sent in a child's first message.
struct sandbox {
    uint32_t change_user; // 0 where the supervisor itself has no right to
    uint32_t uid, gid;
    uint32_t group_count;
    uint32_t groups[SANDBOX_MAX_GROUPS];
    int32_t parent_pid;
    uint32_t lock_memory; // mlock
    uint32_t drivers;     // enum sandbox_need; the dataplane fills it in, from its devices
    char context[256];    // setcon; empty for none
    char chroot[1024];    // empty for none
};

// No core dump, and no ptrace by others who run as the same user, for a process that holds keys.
void sandbox_hide_memory(void);

// Whether it names a user that is neither root nor the one that we run as.
bool sandbox_has_other_user(const struct sandbox *sandbox);

// Enters the chroot, drops to the user, asks to die with the parent, and puts control or the
// dataplane under seccomp. It covers threads that already run. Returns 0, or a negative errno after
// logging the cause.
int sandbox_enter(const struct sandbox *sandbox, enum sandbox_role role);

// Sends SIGKILL to a child, or with a negative `pid` to a group, that may have become `uid`. This
// needs no CAP_KILL, which the systemd units withhold.
void sandbox_kill(pid_t pid, uid_t uid);

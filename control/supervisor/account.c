#include "control/supervisor/account.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/log.h"
#include "config/settings.h"

#define NOBODY 65534

static bool may_change_user(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct held[2];
    const uint32_t needed = 1U << CAP_SETUID | 1U << CAP_SETGID;

    return syscall(SYS_capget, &header, held) == 0 && (held[0].effective & needed) == needed;
}

static int choose_user(struct sandbox *sandbox, const char *name, enum sandbox_role role)
{
    const struct passwd *user;

    if (!name && (role == SANDBOX_HOOKS || geteuid() != 0))
        return 0;
    user = getpwnam(name ? name : "penstock");
    if (!user && name) {
        log_error("Options error: user %s: no such user", name);
        return -ENOENT;
    }
    sandbox->uid = user ? user->pw_uid : NOBODY;
    // Without `group`, OpenVPN leaves scripts their group.
    if (role != SANDBOX_HOOKS)
        sandbox->gid = user ? user->pw_gid : NOBODY;
    return 0;
}

int account_sandbox(struct sandbox *sandbox, const struct config_process *process,
                    enum sandbox_role role)
{
    const struct group *group = process->group ? getgrnam(process->group) : NULL;
    bool changes;

    *sandbox = (struct sandbox){.uid = geteuid(), .gid = getegid(), .parent_pid = getpid()};
    if (choose_user(sandbox, process->user, role) < 0)
        return -ENOENT;
    if (process->group && !group) {
        log_error("Options error: group %s: no such group", process->group);
        return -ENOENT;
    }
    if (group)
        sandbox->gid = group->gr_gid;
    sandbox->groups[sandbox->group_count++] = sandbox->gid;
    changes = sandbox->uid != geteuid() || sandbox->gid != getegid();
    sandbox->change_user = changes && may_change_user();
    if (changes && !sandbox->change_user && (process->user || process->group)) {
        log_error(
            "Cannot change to the configured user and group without CAP_SETUID and CAP_SETGID");
        return -EPERM;
    }
    if (process->chroot && strlen(process->chroot) >= sizeof(sandbox->chroot)) {
        log_error("Options error: chroot: the path is too long");
        return -ENAMETOOLONG;
    }
    snprintf(sandbox->chroot, sizeof(sandbox->chroot), "%s",
             process->chroot ? process->chroot : "");
    // A process with threads cannot change its SELinux context, which rules out the dataplane.
    if (process->setcon && role != SANDBOX_DATAPLANE)
        snprintf(sandbox->context, sizeof(sandbox->context), "%s", process->setcon);
    sandbox->lock_memory = process->mlock;
    return 0;
}

void account_kill(pid_t pid, uid_t uid)
{
    uid_t own = geteuid();

    if (kill(pid, SIGKILL) == 0 || errno != EPERM || seteuid(uid) < 0)
        return;
    kill(pid, SIGKILL);
    if (seteuid(own) < 0)
        log_error("Cannot regain privileges: %s", strerror(errno));
    // A change of user resets this to the system's default.
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
}

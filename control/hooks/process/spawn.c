// Starting scripts and plugin hosts. There is no shell, and no search along PATH.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "control/hooks/process/host.h"
#include "control/hooks/process/process.h"

#define STATUS_NOT_RUN 127

// Both sides set the group, so that it is there whichever of them runs first.
static pid_t fork_leader(void)
{
    pid_t pid = fork();

    if (pid < 0)
        return -errno;
    setpgid(pid, 0);
    return pid;
}

static void restore_signals(void)
{
    sigset_t none;

    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static _Noreturn void run_script(const struct sandbox *sandbox, const char *const *argv,
                                 const struct variables *variables, bool with_password)
{
    // No variable is shorter than "a=" and its NUL.
    const char **envp = (const char **)calloc(variables->size / 3 + 1, sizeof(*envp)),
               *entry = NULL;

    restore_signals();
    closefrom(STDERR_FILENO + 1);
    if (envp == NULL || sandbox_enter(sandbox, SANDBOX_HOOKS) < 0)
        _exit(STATUS_NOT_RUN);
    for (size_t i = 0; (entry = variables_next(variables, entry)) != NULL;)
        if (with_password || strncmp(entry, "password=", strlen("password=")) != 0)
            envp[i++] = entry;
    execve(argv[0], (char *const *)argv, (char *const *)envp);
    log_error("cannot run %s: %s%s", argv[0], strerror(errno),
              errno == ENOEXEC || errno == ENOENT ? " (check its #! line, and its line ends)" : "");
    _exit(STATUS_NOT_RUN);
}

pid_t spawn_script(const struct sandbox *sandbox, const char *const *argv,
                   const struct variables *variables, bool with_password)
{
    pid_t pid = fork_leader();

    if (pid == 0)
        run_script(sandbox, argv, variables, with_password);
    return pid;
}

pid_t spawn_plugin_host(int channel)
{
    char *const argv[] = {"penstock-hooks", HOST_ARGUMENT, NULL};
    pid_t pid = fork_leader();

    if (pid != 0)
        return pid;
    restore_signals();
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    if (dup2(channel, IPC_CHILD_FD) == IPC_CHILD_FD && fcntl(IPC_CHILD_FD, F_SETFD, 0) == 0) {
        closefrom(IPC_CHILD_FD + 1);
        execv("/proc/self/exe", argv);
    }
    log_error("cannot start a process for a plugin: %s", strerror(errno));
    _exit(STATUS_NOT_RUN);
}

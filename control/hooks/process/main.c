// penstock-hooks: runs scripts and plugins for the daemon, until its channel closes.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/task_limit.h"
#include "control/hooks/process/host.h"
#include "control/hooks/process/process.h"

#define MAX_SCRIPTS 512

static void on_child(evutil_socket_t fd, short what, void *arg)
{
    struct process *process = arg;
    struct call *call;
    int status;
    pid_t pid;

    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        if (plugins_reap(process, pid))
            continue;
        TAILQ_FOREACH (call, &process->calls, entry)
            if (call->state == CALL_SCRIPT && call->pid == pid)
                break;
        if (call != NULL)
            step_script_done(call, status);
    }
    event_active(process->pump, 0, 0);
}

static void take_device(void *context, struct ipc_message *message)
{
    struct process *process = context;

    variables_clear(&process->device);
    variables_merge(&process->device, message->tail, message->tail_size);
}

static int start(struct process *process, const struct msg_hooks_start *body, int snapshot)
{
    static const struct ipc_route routes[] = {
        {MSG_HOOKS_DEVICE, 0, take_device},
        {MSG_HOOK_RUN, sizeof(struct msg_hook_run), calls_take_run},
        {MSG_HOOK_CANCEL, sizeof(struct msg_hook_ref), calls_take_cancel},
        {MSG_HOOK_FORGET, sizeof(struct msg_hook_ref), calls_take_forget},
        {MSG_HOOKS_ORPHANED, 0, calls_take_orphaned},
        {0},
    };
    int error = config_snapshot_read(&process->config, snapshot);

    if (error < 0)
        return error;
    log_set_verb(body->verb);
    process->most_scripts = task_limit_tight() ? 1 : MAX_SCRIPTS;
    process->sandbox = body->sandbox;
    process->sandbox.parent_pid = getpid();
    variables_add_config(&process->common, process->config, getppid(), body->start_time);
    error = ipc_add_routes(process->ipc, routes, process);
    return error < 0 ? error : plugins_start(process);
}

static void take_start(void *context, struct ipc_message *message)
{
    struct process *process = context;
    int error = process->config == NULL && message->fd_count == 1
                    ? start(process, message->body, message->fds[0])
                    : -EPROTO;

    if (error == 0)
        return;
    log_error("cannot start running scripts and plugins: %s", strerror(-error));
    process->status = 1;
    event_base_loopbreak(process->base);
}

static void on_closed(void *context, int error)
{
    event_base_loopbreak(((struct process *)context)->base);
}

static int serve(struct process *process)
{
    static const struct ipc_route routes[] = {
        {MSG_HOOKS_START, sizeof(struct msg_hooks_start), take_start},
        {0},
    };
    struct event *child = evsignal_new(process->base, SIGCHLD, on_child, process);

    TAILQ_INIT(&process->calls);
    TAILQ_INIT(&process->accepted);
    process->pump = evtimer_new(process->base, calls_start_waiting, process);
    process->ipc = ipc_open(process->base, IPC_CHILD_FD, on_closed, process);
    if (child == NULL || process->pump == NULL || process->ipc == NULL ||
        evsignal_add(child, NULL) < 0 || ipc_add_routes(process->ipc, routes, process) < 0)
        return 1;
    event_base_dispatch(process->base);
    calls_settle(process);
    calls_free(process);
    plugins_stop(process);
    ipc_close(process->ipc);
    event_free(process->pump);
    event_free(child);
    variables_clear(&process->common);
    variables_clear(&process->device);
    config_free(process->config);
    return process->status;
}

int main(int argc, char **argv)
{
    static struct process process;

    if (fcntl(IPC_CHILD_FD, F_GETFD) < 0) {
        fputs("penstock-hooks is started by penstock.\n", stderr);
        return 2;
    }
    log_set_sink(log_to_supervisor);
    prctl(PR_SET_NAME, "penstock-hooks", 0, 0, 0);
    // Passwords pass through here.
    sandbox_hide_memory();
    if (argc == 2 && strcmp(argv[1], HOST_ARGUMENT) == 0)
        return host_main();
    process.base = event_base_new();
    return process.base != NULL ? serve(&process) : 1;
}

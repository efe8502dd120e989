// penstock-hooks: runs scripts and plugins for the daemon, until its channel closes.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hooks/plugin_host.h"
#include "hooks/process.h"

static void on_child(evutil_socket_t fd, short what, void *arg)
{
    struct hooks_process *process = arg;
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
}

static void take_part(void *process, struct ipc_message *message)
{
    ipc_parts_add(&((struct hooks_process *)process)->parts, message->tail, message->tail_size);
}

static void take_run(void *context, struct ipc_message *message)
{
    struct hooks_process *process = context;

    hook_join_text(&process->parts, message);
    calls_take_run(process, message);
    ipc_parts_clear(&process->parts);
}

static void take_device(void *context, struct ipc_message *message)
{
    struct hooks_process *process = context;

    variables_clear(&process->device);
    process->device.unlimited = true;
    process->device.failed = !hook_join_text(&process->parts, message);
    variables_merge(&process->device, message->tail, message->tail_size);
    ipc_parts_clear(&process->parts);
}

static void take_peer(void *context, struct ipc_message *message)
{
    struct hooks_process *process = context;

    variables_clear(&process->peer);
    variables_merge(&process->peer, message->tail, message->tail_size);
}

static void take_roll_call(void *process, struct ipc_message *message)
{
    ipc_send(((struct hooks_process *)process)->ipc, MSG_ROLL_CALL, NULL, 0);
}

// After a failure no call may run by the old scripts. The next process starts with the new ones.
static void take_reload(void *context, struct ipc_message *message)
{
    struct hooks_process *process = context;
    struct config *old = process->config, *config = NULL;
    int error = config_snapshot_read(&config, message->fd_count > 0 ? message->fds[0] : -1);

    if (error < 0 || config->hooks.plugins.count != process->plugin_count) {
        log_error("cannot take up the reloaded scripts");
        config_free(config);
        ipc_stop_receiving(process->ipc);
        process->status = 1;
        event_base_loopbreak(process->base);
        return;
    }
    process->config = config;
    log_set_verb(config->process.verb);
    variables_clear(&process->common);
    variables_add_config(&process->common, config, getppid(), process->start_time);
    plugins_follow(process);
    config_free(old);
}

static int start(struct hooks_process *process, struct ipc_message *message)
{
    static const struct ipc_route routes[] = {
        {MSG_HOOKS_DEVICE, 0, take_device},
        {MSG_HOOKS_RELOAD, 0, take_reload},
        {MSG_HOOKS_PEER, 0, take_peer},
        {MSG_HOOK_RUN, sizeof(struct msg_hook_run), take_run},
        {MSG_HOOKS_PART, 0, take_part},
        {MSG_HOOK_CANCEL, sizeof(struct msg_hook_ref), calls_take_cancel},
        {MSG_HOOK_FORGET, sizeof(struct msg_hook_ref), plugins_take_forget},
        {MSG_HOOK_TURN, sizeof(struct msg_hook_ref), calls_take_turn},
        {MSG_ROLL_CALL, 0, take_roll_call},
        {MSG_HOOKS_ORPHANED, 0, calls_take_orphaned},
        {0},
    };
    const struct msg_hooks_start *body = message->body;
    struct inherited *inherited = &process->inherited;
    int error = config_snapshot_read(&process->config, message->fds[0]);

    if (error < 0)
        return error;
    log_set_verb(body->verb);
    for (; inherited->count + 1 < message->fd_count; inherited->count++) {
        inherited->fds[inherited->count] = ipc_take_fd(message, inherited->count + 1);
        inherited->numbers[inherited->count] = body->numbers[inherited->count];
    }
    process->device_is_up = body->device_is_up;
    process->start_time = body->start_time;
    process->sandbox = body->sandbox;
    process->sandbox.parent_pid = process->privileged.parent_pid = getpid();
    variables_add_config(&process->common, process->config, getppid(), body->start_time);
    error = ipc_add_routes(process->ipc, routes, process);
    return error < 0 ? error : plugins_start(process, body);
}

static void take_start(void *context, struct ipc_message *message)
{
    struct hooks_process *process = context;
    int error =
        process->config == NULL && message->fd_count > 0 ? start(process, message) : -EPROTO;

    if (error == 0)
        return;
    log_error("cannot start running scripts and plugins: %s", strerror(-error));
    process->status = 1;
    event_base_loopbreak(process->base);
}

static void on_closed(void *context, int error)
{
    event_base_loopbreak(((struct hooks_process *)context)->base);
}

static int serve(struct hooks_process *process)
{
    static const struct ipc_route routes[] = {
        {MSG_HOOKS_START, sizeof(struct msg_hooks_start), take_start},
        {0},
    };
    struct event *child = evsignal_new(process->base, SIGCHLD, on_child, process);

    TAILQ_INIT(&process->calls);
    process->ipc = ipc_open(process->base, IPC_CHILD_FD, on_closed, process);
    if (child == NULL || process->ipc == NULL || evsignal_add(child, NULL) < 0 ||
        ipc_add_routes(process->ipc, routes, process) < 0)
        return 1;
    event_base_dispatch(process->base);
    calls_free(process);
    plugins_stop(process);
    ipc_close(process->ipc);
    event_free(child);
    variables_clear(&process->common);
    variables_clear(&process->device);
    variables_clear(&process->peer);
    config_free(process->config);
    return process->status;
}

int main(int argc, char **argv)
{
    static struct hooks_process process;
    bool is_host = argc == 3 && strcmp(argv[1], HOST_ARGUMENT) == 0;
    int channel = is_host ? (int)strtol(argv[2], NULL, 10) : IPC_CHILD_FD;

    if (fcntl(channel, F_SETFD, FD_CLOEXEC) < 0) {
        fputs("penstock-hooks is started by penstock.\n", stderr);
        return 2;
    }
    log_set_sink(log_to_supervisor);
    prctl(PR_SET_NAME, "penstock-hooks", 0, 0, 0);
    // Passwords pass through here.
    sandbox_hide_memory();
    if (is_host)
        return host_main(channel);
    process.base = event_base_new();
    return process.base != NULL ? serve(&process) : 1;
}

// penstock-control: handshakes, logins and everything else that is not a data packet. It is started
// by the supervisor, and holds no privilege by the time it reads anything from the network.
#include <errno.h>
#include <event2/event.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/messages/file_request.h"
#include "common/process/task_limit.h"
#include "control/client/client.h"
#include "control/core/log_limit.h"
#include "control/core/requests.h"
#include "control/core/states.h"
#include "control/core/status_file.h"
#include "control/management/management.h"
#include "control/process/dates.h"
#include "control/process/external_key.h"
#include "control/process/keyring.h"
#include "control/process/reload.h"
#include "control/process/up_down.h"
#include "control/protocol/threads.h"
#include "control/server/server.h"
#include "control/tunnel/tunnels.h"

#define TLS_THREADS_MAX 8

struct control_process {
    struct control control;
    struct sandbox sandbox;
    unsigned tls_threads_size; // for a server
    bool prepared;
    bool held; // the first hold is over
    struct tls_job roll_call;
};

static void prepare_role(struct control *control)
{
    struct control_process *process = CONTAINER_OF(control, struct control_process, control);
    unsigned threads = control->config->server.enabled ? process->tls_threads_size : 0;

    if (control->external_key)
        threads = MAX(threads, 1); // signing with such a key blocks
    if (threads)
        control->threads = tls_threads_new(control->base, threads);
    if (control->external_key && !control->threads) {
        log_error("Cannot start a thread to sign with the key; is the number of tasks limited?");
        control_stop(control, 1, "error");
        return;
    }
    process->prepared = true;
    if (control->role->prepare(control) < 0) {
        control_stop(control, 1, "error");
        return;
    }
    tunnels_restore(control);
    dates_report(control);
    ipc_send(control->ipc, MSG_CONTROL_READY, NULL, 0);
}

static void ask_for_keys(void *control)
{
    keyring_ask(control, prepare_role);
}

// A front end expects no other question before it has released the hold.
static void hold_once(struct control_process *process, void (*then)(void *control))
{
    struct control *control = &process->control;
    bool passed = control->resumed || process->held;

    process->held = true;
    if (passed || !management_ask_hold(control->management, 0, then, control))
        then(control);
}

static void on_restored(void *context, struct ipc_message *message)
{
    struct control_process *process = context;
    struct control *control = &process->control;
    int error = management_open(control, external_key_list);

    if (!error)
        error = keyring_open(control, &process->sandbox);
    if ((error && error != -ENOKEY) || sandbox_enter(&process->sandbox, SANDBOX_CONTROL) < 0)
        control_stop(control, 1, "error");
    else if (error)
        hold_once(process, ask_for_keys);
    else
        prepare_role(control);
}

static void start_role(void *arg)
{
    struct control *control = arg;

    if (control->running || control->stopping)
        return;
    control->running = true;
    control->role->start(control);
    states_close(control);
    status_file_start(control);
    tunnels_wake(control);
}

static void write_last_status(struct control *control)
{
    status_file_write(control);
    status_file_close(control);
}

static void on_go(void *context, struct ipc_message *message)
{
    hold_once(context, start_role);
}

static void on_signal(void *control, struct ipc_message *message)
{
    control_signal(control, ((const struct msg_signal *)message->body)->number);
}

static void do_nothing(struct tls_job *job)
{
}

static void answer_roll_call(struct tls_job *job)
{
    ipc_send(CONTAINER_OF(job, struct control_process, roll_call)->control.ipc, MSG_ROLL_CALL, NULL,
             0);
}

// The answer goes by way of the handshake threads, unless they may be waiting for a person. The
// supervisor does not ask again until it has come.
static void on_roll_call(void *context, struct ipc_message *message)
{
    struct control_process *process = context;
    struct control *control = &process->control;

    process->roll_call = (struct tls_job){.run = do_nothing, .finish = answer_roll_call};
    if (control->threads && !control->external_key)
        tls_threads_submit(control->threads, &process->roll_call, true);
    else
        answer_roll_call(&process->roll_call);
}

static unsigned count_cpus(void)
{
    cpu_set_t set;

    return sched_getaffinity(0, sizeof(set), &set) == 0 ? (unsigned)CPU_COUNT(&set) : 1;
}

static int open_parts(struct control_process *process, struct ipc_message *message)
{
    static const struct ipc_route process_routes[] = {
        {MSG_RESTORED, 0, on_restored},
        {MSG_CONTROL_GO, 0, on_go},
        {MSG_ROLL_CALL, 0, on_roll_call},
        {0},
    };
    static const struct ipc_route control_routes[] = {
        {MSG_SIGNAL, sizeof(struct msg_signal), on_signal},
        {MSG_RELOAD, sizeof(struct msg_reload), reload_handle},
        {0},
    };
    const struct msg_control_start *start = message->body;
    struct control *control = &process->control;
    int error;

    if (message->fd_count != START_FD_COUNT)
        return -EMFILE;
    file_request_init(ipc_take_fd(message, START_FD_FILES));
    error = config_snapshot_read(&control->config, message->fds[START_FD_SNAPSHOT]);
    if (error)
        return error;
    control->role = control->config->server.enabled ? &server_role : &client_role;
    control->counters = counters_map(message->fds[START_FD_COUNTERS], start->max_peers, PROT_READ);
    control->hooks = hooks_new(control->base, control->ipc, control->config);
    if (!control->counters || !control->hooks || requests_open(control) < 0 ||
        states_open(control) < 0 || tunnels_open(control, start) < 0 ||
        ipc_add_routes(control->ipc, udp_routes, control) < 0)
        return -ENOMEM;
    error = ipc_add_routes(control->ipc, process_routes, process);
    return error ? error : ipc_add_routes(control->ipc, control_routes, control);
}

static void on_start(void *context, struct ipc_message *message)
{
    const struct msg_control_start *start = message->body;
    struct control_process *process = context;
    struct control *control = &process->control;
    int error;

    log_set_verb(start->verb);
    process->sandbox = start->sandbox;
    process->tls_threads_size = task_limit_tight() ? 0 : MIN(count_cpus(), TLS_THREADS_MAX);
    control->daemon_pid = start->sandbox.parent_pid;
    control->max_peers = start->max_peers;
    control->resumed = start->resumed;
    control->start_time = (time_t)start->start_time;
    error = open_parts(process, message);
    if (error) {
        log_error("The control process cannot start: %s", strerror(-error));
        _exit(EXIT_FAILURE);
    }
}

static void on_closed(void *context, int error)
{
    struct control *control = &((struct control_process *)context)->control;

    if (error && error != -EPIPE)
        log_error("The channel to the supervisor broke: %s", strerror(-error));
    event_base_loopbreak(control->base);
}

// The channel is dead by now, so what the parts say as they are freed deletes no peer.
static void close_parts(struct control_process *process)
{
    struct control *control = &process->control;

    if (process->prepared)
        control->role->destroy(control);
    management_close(control);
    external_key_interrupt(control);
    if (control->threads)
        tls_threads_free(control->threads);
    hooks_free(control->hooks);
    status_file_close(control);
    variables_clear(&control->device_variables);
    udp_free(control);
    tunnels_close(control);
    dates_close(control);
    keyring_close(control);
    states_close(control);
    requests_close(control);
    ipc_close(control->ipc);
    config_free(control->config);
    event_base_free(control->base);
}

int main(void)
{
    static const struct ipc_route routes[] = {
        {MSG_CONTROL_START, sizeof(struct msg_control_start), on_start},
        {0},
    };
    static const struct control_events events = {
        .stopping = write_last_status,
        .device_opened = up_down_opened,
        .device_closed = up_down_closed,
        .udp_opened = tunnels_wake,
    };
    static struct control_process process;
    struct control *control = &process.control;
    int type;

    if (getsockopt(IPC_CHILD_FD, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) < 0) {
        fprintf(stderr, "penstock-control is started by penstock, and not by hand\n");
        return EXIT_FAILURE;
    }
    log_set_sink(log_to_supervisor);
    log_set_filter(log_limit_allows);
    tzset();
    control->events = &events;
    control->base = event_base_new();
    control->ipc =
        control->base ? ipc_open(control->base, IPC_CHILD_FD, on_closed, &process) : NULL;
    if (!control->ipc || ipc_add_routes(control->ipc, routes, &process) < 0)
        control_out_of_memory();
    event_base_dispatch(control->base);
    close_parts(&process);
    return control->exited ? EXIT_SUCCESS : EXIT_FAILURE;
}

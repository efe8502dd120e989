#include "supervisor/children/control.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "supervisor/children/relay.h"
#include "supervisor/children/requests.h"
#include "supervisor/device/device.h"
#include "supervisor/network/export.h"
#include "supervisor/orders/drain.h"
#include "supervisor/orders/reload.h"
#include "supervisor/process/account.h"
#include "supervisor/process/logger.h"
#include "supervisor/scripts/relay.h"
#include "supervisor/supervisor.h"
#include "supervisor/watch/watch.h"

#define EXIT_GRACE_MS 2000
#define ANNOUNCE_SECONDS 2
#define HUNG_SECONDS 60 // by when peers' handshakes have begun to time out

void control_go(struct supervisor *supervisor)
{
    struct control_child *control = &supervisor->control;

    control->phase = CONTROL_RUNNING;
    control->has_run = true;
    watchdog_set_patience(&control->watchdog, HUNG_SECONDS);
    drain_resume(supervisor);
    hook_relay_see_off(supervisor->scripts.relay, false); // those that it could not resume
    ipc_send(control->child.ipc, MSG_CONTROL_GO, NULL, 0);
    relay_catch_up(supervisor);
    export_review(supervisor);
    // Sooner if a socket or the device comes up, but a client may wait for a name for ever.
    if (!supervisor->config->server.enabled)
        evtimer_add(supervisor->ready_timer, &(struct timeval){ANNOUNCE_SECONDS});
}

static void on_ready(void *context, struct ipc_message *message)
{
    struct supervisor *supervisor = context;

    if (supervisor->control.phase != CONTROL_STARTING) {
        child_reject(&supervisor->control.child, "a second MSG_CONTROL_READY");
        return;
    }
    supervisor->control.phase = CONTROL_READY;
    supervisor->child_ready(supervisor);
}

static void on_exit_wanted(void *context, struct ipc_message *message)
{
    struct supervisor *supervisor = context;
    struct control_child *control = &supervisor->control;
    struct msg_control_exit exit = *(const struct msg_control_exit *)message->body;

    // A replacement that cannot start must not take the tunnels with it.
    if (control->has_run && control->phase != CONTROL_RUNNING && exit.status) {
        child_reject(&control->child, "word that it cannot start");
        return;
    }
    exit.status &= 0xff;
    supervisor->stop(supervisor, &exit);
}

static void on_state(void *context, struct ipc_message *message)
{
    struct supervisor *supervisor = context;
    int error = store_put(&supervisor->process->store, message->body, message->tail,
                          message->tail_size, ipc_take_fd(message, 0));

    if (error)
        log_warning("WARNING: cannot keep the control process's state: %s", strerror(-error));
}

static void on_settled(void *context, struct ipc_message *message)
{
    struct supervisor *supervisor = context;

    supervisor->control_settled(supervisor);
}

static void on_verb(void *context, struct ipc_message *message)
{
    log_set_verb(*(const int32_t *)message->body);
}

static void on_mute(void *context, struct ipc_message *message)
{
    logger_set_mute(*(const int32_t *)message->body);
}

static void pass_log_line(void *context, int64_t time, enum log_level level, const char *line)
{
    struct ipc *ipc = ((struct supervisor *)context)->control.child.ipc;
    struct msg_log head = {.time = time, .level = level};

    if (!ipc_is_congested(ipc))
        ipc_send_message(ipc,
                         &(struct ipc_message){MSG_LOG, &head, sizeof(head), line, strlen(line)});
}

// Control must not be able to lower the floors that keep replays out after a crash.
static int open_counters_read_only(int fd)
{
    char path[32];
    int copy;

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    copy = open(path, O_RDONLY | O_CLOEXEC);
    return copy < 0 ? -errno : copy;
}

static void send_start(struct supervisor *supervisor, int *fds)
{
    static const struct ipc_route routes[] = {
        {MSG_CONTROL_READY, 0, on_ready},
        {MSG_CONTROL_EXIT, sizeof(struct msg_control_exit), on_exit_wanted},
        {MSG_STATE, sizeof(struct msg_state), on_state},
        {MSG_SETTLED, 0, on_settled},
        {MSG_VERB, sizeof(int32_t), on_verb},
        {MSG_MUTE, sizeof(int32_t), on_mute},
        {0},
    };
    const struct ipc_route *tables[] = {relay_control_routes, routes, request_routes, reload_routes,
                                        watch_routes};
    struct control_child *control = &supervisor->control;
    struct ipc *ipc = control->child.ipc;
    struct msg_control_start start = {
        .sandbox = control->child.sandbox,
        .verb = supervisor->config->process.verb,
        .max_peers = supervisor->peers.max_peers,
        .resumed = control->has_run,
        .last_generation = supervisor->peers.last_generation,
        .last_stream = supervisor->peers.last_stream,
        .start_time = supervisor->process->start_time,
    };

    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        ipc_add_routes(ipc, tables[i], supervisor);
    ipc_send_message(ipc, &(struct ipc_message){MSG_CONTROL_START, &start, sizeof(start),
                                                .fds = fds, .fd_count = START_FD_COUNT});
    watchdog_attach(&control->watchdog, control->has_run ? HUNG_SECONDS : 0);
    hook_relay_set_control(supervisor->scripts.relay, ipc);
    store_send(&supervisor->process->store, ipc);
    relay_restore_control(supervisor);
    ipc_send(ipc, MSG_RESTORED, NULL, 0);
    if (supervisor->config->management.address)
        logger_listen(pass_log_line, supervisor);
}

int control_start(struct supervisor *supervisor)
{
    struct control_child *control = &supervisor->control;
    int fds[START_FD_COUNT] = {
        [START_FD_SNAPSHOT] = supervisor->snapshot,
        [START_FD_COUNTERS] = open_counters_read_only(supervisor->counters_fd),
        [START_FD_FILES] = files_open(&control->files, supervisor->base),
    };
    int error = fds[START_FD_COUNTERS] < 0 ? fds[START_FD_COUNTERS] : fds[START_FD_FILES];

    if (error < 0)
        log_error("Cannot start %s: %s", control->child.name, strerror(-error));
    else
        error = child_spawn(&control->child);
    if (!error) {
        control->phase = CONTROL_STARTING;
        send_start(supervisor, fds);
    } else {
        files_close(&control->files);
    }
    for (int i = START_FD_COUNTERS; i < START_FD_COUNT; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    return error;
}

void control_forget(struct supervisor *supervisor)
{
    struct control_child *control = &supervisor->control;

    control->phase = CONTROL_ABSENT;
    logger_listen(NULL, NULL);
    files_close(&control->files);
    resolver_cancel(&control->resolver);
    console_cancel(&supervisor->process->console);
    reload_abandon(supervisor, "the control process ended");
    device_forget_control(supervisor);
    hook_relay_set_control(supervisor->scripts.relay, NULL);
    for (unsigned i = 0; i < MAX_LISTENERS; i++)
        for (int kind = 0; kind < SOCKET_KIND_COUNT; kind++)
            supervisor_sockets(supervisor, i)->held[kind].inherited = true;
}

static void on_retry(void *context)
{
    struct supervisor *supervisor = context;

    if (control_start(supervisor) < 0)
        child_retry(&supervisor->control.child);
    else
        log_notice("Replacing penstock-control; established tunnels go on");
}

int control_init(struct supervisor *supervisor, void (*ended)(void *supervisor))
{
    struct control_child *control = &supervisor->control;
    struct child *child = &control->child;

    *child = (struct child){.name = "penstock-control",
                            .batched = supervisor->config->server.enabled,
                            .ended = ended,
                            .start = on_retry,
                            .context = supervisor};
    if (account_sandbox(&child->sandbox, &supervisor->config->process, SANDBOX_CONTROL) < 0)
        return -EINVAL;
    if (account_for_links(&control->files.account, &supervisor->config->process) < 0)
        return -EINVAL;
    control->files.config = &supervisor->config;
    control->files.new_config = &control->new_config;
    if (!files_are_in_reach(&control->files))
        return -EINVAL;
    control->resolver =
        (struct resolver){supervisor->base, child->sandbox, request_resolved, supervisor};
    control->resolver.sandbox.chroot[0] = '\0';
    supervisor->device.resolver.sandbox = control->resolver.sandbox;
    supervisor->process->console.done = request_answered;
    supervisor->process->console.context = supervisor;
    if (child_init(child, supervisor->base, supervisor->process->folder) < 0)
        return -EINVAL;
    return watchdog_init(&control->watchdog, child);
}

void control_stop(struct supervisor *supervisor)
{
    child_stop(&supervisor->control.child, EXIT_GRACE_MS);
    control_forget(supervisor);
}

void control_free(struct supervisor *supervisor)
{
    control_stop(supervisor);
    watchdog_free(&supervisor->control.watchdog);
    child_free(&supervisor->control.child);
}

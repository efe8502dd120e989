#include "supervisor/upgrade/upgrade.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/process/program.h"
#include "common/timer.h"
#include "supervisor/children/control.h"
#include "supervisor/children/dataplane.h"
#include "supervisor/children/metrics.h"
#include "supervisor/children/relay.h"
#include "supervisor/device/device_script.h"
#include "supervisor/process/account.h"
#include "supervisor/process/job.h"
#include "supervisor/process/service.h"
#include "supervisor/scripts/relay.h"
#include "supervisor/scripts/scripts.h"
#include "supervisor/supervisor.h"
#include "supervisor/upgrade/handed.h"
#include "supervisor/upgrade/handover.h"
#include "supervisor/upgrade/overlap.h"
#include "supervisor/upgrade/restore.h"
#include "supervisor/upgrade/tally.h"

#define TRIAL_MS 20000
#define SETTLE_MS 3000 // enough for a renegotiation over a satellite link
#define ANSWER_MS 100  // for control to answer after that
#define RESUME_SECONDS 60
// A version that ends its dataplane first looks only for the first four words.
#define TRIAL_PASSED "ready to take over a running dataplane"

static void give_up(struct supervisor *supervisor, const char *what, const char *why)
{
    struct upgrade *upgrade = &supervisor->upgrade;

    log_warning("WARNING: %s: %s", what, why);
    call_fail(upgrade->call, "%s: %s", what, why);
    job_cancel(upgrade->trial);
    if (upgrade->state >= 0)
        close(upgrade->state);
    event_del(upgrade->deadline);
    overlap_free(supervisor);
    *upgrade = (struct upgrade){.state = -1, .deadline = upgrade->deadline};
}

static void refuse(struct supervisor *supervisor, const char *why)
{
    give_up(supervisor, supervisor->upgrade.overlap.in_place ? "not replaced" : "not upgraded",
            why);
}

// Returns only on failure.
static void execute(const struct supervisor *supervisor)
{
    const struct upgrade *upgrade = &supervisor->upgrade;
    char number[16];

    snprintf(number, sizeof(number), "%d", upgrade->state);
    if (fcntl(upgrade->state, F_SETFD, 0) == 0 && setenv(HANDOVER_VARIABLE, number, 1) == 0)
        execv(upgrade->program, supervisor->process->argv);
}

static int hand_over(struct supervisor *supervisor)
{
    struct upgrade *upgrade = &supervisor->upgrade;
    struct paths_kept kept;
    sigset_t all, before;
    int error;

    paths_keep(supervisor->paths, &kept);
    error = tally_start(&upgrade->overlap.tally, supervisor);
    if (!error)
        error = handover_write(upgrade->state, supervisor, &kept, upgrade->call->fd);
    if (!error) {
        // Signals wait until the successor has its handlers.
        sigfillset(&all);
        sigprocmask(SIG_SETMASK, &all, &before);
        service_export();
        execute(supervisor);
        error = -errno;
        unsetenv(HANDOVER_VARIABLE);
        service_init();
        sigprocmask(SIG_SETMASK, &before, NULL);
    }
    paths_keep_undo(supervisor->paths);
    return error;
}

// A child that cannot be started now is tried again, like one that crashed.
static void resume_control(struct supervisor *supervisor)
{
    struct upgrade *upgrade = &supervisor->upgrade;

    upgrade->phase = UPGRADE_RESUMING;
    evtimer_add(upgrade->deadline, &(struct timeval){RESUME_SECONDS});
    if (!supervisor->stopping && control_start(supervisor) < 0)
        child_retry(&supervisor->control.child);
    for (; upgrade->held_signals; upgrade->held_signals &= upgrade->held_signals - 1)
        raise(__builtin_ctz(upgrade->held_signals));
}

bool upgrade_control_ended(struct supervisor *supervisor)
{
    struct upgrade *upgrade = &supervisor->upgrade;
    const struct ipc *hooks = supervisor->scripts.child.ipc;

    if (upgrade->phase != UPGRADE_ENDING_CONTROL)
        return false;
    relay_drop_unrecorded(supervisor);
    if (!supervisor->dataplane.running || supervisor->device.request_count ||
        (hooks && !ipc_is_flushed(hooks))) {
        refuse(supervisor, "the dataplane, the device or a plugin is busy; try again");
        child_retry(&supervisor->control.child);
        return true;
    }
    if (upgrade->overlap.in_place) {
        overlap_renew(supervisor, resume_control);
        return true;
    }
    metrics_stop(supervisor);
    // The dataplane knows nothing of all this, so it goes on as it was if the exec fails.
    refuse(supervisor, strerror(-hand_over(supervisor)));
    metrics_start(supervisor);
    child_retry(&supervisor->control.child);
    return true;
}

static bool is_settled(const struct supervisor *supervisor)
{
    return supervisor->control.phase == CONTROL_RUNNING && supervisor->dataplane.running &&
           !supervisor->device.request_count && !supervisor->control.reload &&
           !supervisor->ending && !supervisor->stopping;
}

// Its records are kept ready for a crash, so it needs no gentler end.
void upgrade_control_settled(struct supervisor *supervisor)
{
    const struct child *control = &supervisor->control.child;
    struct upgrade *upgrade = &supervisor->upgrade;

    if (upgrade->phase != UPGRADE_SETTLING)
        return;
    event_del(upgrade->deadline);
    if (!is_settled(supervisor)) {
        refuse(supervisor, "the daemon has become busy; try again");
        return;
    }
    upgrade->phase = UPGRADE_ENDING_CONTROL;
    sandbox_kill(control->pid, control->sandbox.uid);
    if (!upgrade->overlap.in_place)
        log_notice("Upgrading to %s", upgrade->program);
}

static void settle_control(struct supervisor *supervisor, uint32_t wait_ms)
{
    supervisor->upgrade.phase = UPGRADE_SETTLING;
    ipc_send(supervisor->control.child.ipc, MSG_SETTLE, &wait_ms, sizeof(wait_ms));
    timer_set_in(supervisor->upgrade.deadline, wait_ms + ANSWER_MS);
}

bool upgrade_renew_dataplane(struct supervisor *supervisor)
{
    struct upgrade *upgrade = &supervisor->upgrade;

    if (upgrade->phase != UPGRADE_NONE || !is_settled(supervisor))
        return false;
    log_notice("Replacing penstock-dataplane, since only a new one can open a DPDK device");
    upgrade->overlap.in_place = true;
    settle_control(supervisor, 0); // a link is down until this is over
    return true;
}

static void on_deadline(evutil_socket_t fd, short events, void *argument)
{
    struct supervisor *supervisor = argument;

    if (supervisor->upgrade.phase == UPGRADE_RESUMING)
        give_up(supervisor, "upgraded, but not running", "see the log");
    else if (supervisor->upgrade.phase == UPGRADE_SETTLING)
        upgrade_control_settled(supervisor);
    else
        overlap_time_out(supervisor);
}

bool upgrade_holds_signal(struct supervisor *supervisor, int number)
{
    struct upgrade *upgrade = &supervisor->upgrade;
    bool held = upgrade->phase >= UPGRADE_PREPARING && upgrade->phase < UPGRADE_RESUMING;

    upgrade->held_signals |= (uint32_t)held << number;
    return held;
}

static int run_trial(const void *supervisor)
{
    dup2(STDOUT_FILENO, STDERR_FILENO);
    execute(supervisor);
    return errno;
}

static void on_trial_done(void *context, int error, const void *output, size_t size)
{
    struct supervisor *supervisor = context;
    struct upgrade *upgrade = &supervisor->upgrade;
    const char *said = error ? strerror(error) : "it is not Penstock";
    char why[1024];

    upgrade->trial = NULL;
    if (error || !strstr(output, TRIAL_PASSED)) {
        said = size && error ? output : said;
        snprintf(why, sizeof(why), "%.400s: %.*s", upgrade->program, (int)strcspn(said, "\n"),
                 said);
        refuse(supervisor, why);
    } else {
        settle_control(supervisor, SETTLE_MS);
    }
}

void command_upgrade(struct supervisor *supervisor, struct order *call, const json_t *request)
{
    const char *program = json_string_value(json_object_get(request, "program"));
    struct upgrade *upgrade = &supervisor->upgrade;
    struct job_order order = {.work = run_trial,
                              .argument = supervisor,
                              .timeout_ms = TRIAL_MS,
                              .done = on_trial_done,
                              .context = supervisor};
    int error;

    if (upgrade->phase != UPGRADE_NONE || !is_settled(supervisor)) {
        call_fail(call, "not upgraded: the daemon is starting, stopping or busy; try again");
        return;
    }
    snprintf(upgrade->program, sizeof(upgrade->program), "%s",
             program ? program : supervisor->process->program);
    upgrade->call = call;
    upgrade->phase = UPGRADE_TRYING;
    upgrade->state = order.keep_fd = memfd_create("penstock-handover", MFD_CLOEXEC);
    error = upgrade->state < 0 ? -errno : handover_write_trial(upgrade->state, supervisor);
    if (!error)
        upgrade->trial = job_start(supervisor->base, &order);
    if (!upgrade->trial)
        refuse(supervisor, strerror(error ? -error : errno));
}

// Run by hand, a child explains itself and exits. One that lacks a library gives 127.
static bool child_runs(const char *folder, const char *name)
{
    char path[PATH_MAX];
    int status = 0;
    pid_t pid;

    if (program_find(path, folder, name) < 0)
        return false;
    pid = fork();
    if (pid == 0) {
        dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
        execl(path, path, NULL);
        _exit(127);
    }
    if (pid > 0 && waitpid(pid, &status, 0) == pid && WIFEXITED(status) &&
        WEXITSTATUS(status) < 126)
        return true;
    log_error("%s does not run", path);
    return false;
}

int upgrade_answer_trial(const char *folder, const struct config *config, int error)
{
    struct sandbox sandbox;

    log_set_verb(0);
    if (error == -EPROTO)
        log_error("it cannot read this version's state, so only a restart can move to it");
    else if (error == -EPROTONOSUPPORT)
        log_error("it cannot talk to the running penstock-hooks, so only a restart can move to it");
    else if (error == -ENOPROTOOPT)
        log_error(
            "it cannot talk to the running penstock-dataplane, so only a restart can move to it");
    else if (error && config)
        config_log_messages(config);
    else if (error)
        log_error("it cannot read the state: %s", strerror(-error));
    if (error || account_sandbox(&sandbox, &config->process, SANDBOX_CONTROL) < 0 ||
        !child_runs(folder, "penstock-control") || !child_runs(folder, "penstock-dataplane") ||
        ((hooks_are_configured(config) || config->server.enabled) &&
         !child_runs(folder, "penstock-hooks")))
        return EXIT_FAILURE;
    return puts(TRIAL_PASSED) < 0;
}

int upgrade_resume(struct supervisor *supervisor, struct handover *handover)
{
    struct upgrade *upgrade = &supervisor->upgrade;
    struct variables variables = {0};
    int error = restore_state(supervisor, handover->state);

    if (!error && handover->state->dataplane.process.pid)
        error = overlap_adopt(supervisor, &handover->state->dataplane);
    handover_close(handover);
    if (error) {
        log_error("Cannot take over from the earlier version: %s", strerror(-error));
        return error;
    }
    if (handover->call >= 0)
        upgrade->call = call_adopt(&supervisor->process->commands, handover->call);
    supervisor->control.has_run = supervisor->dataplane.has_run = true;
    // The limits may have changed since the device was made, and each queue and socket needs a
    // reader.
    supervisor->dataplane.worker_count =
        MAX(supervisor->dataplane.worker_count, supervisor->device.tun.queue_count);
    for (unsigned i = 0; i < MAX_LISTENERS; i++)
        supervisor->dataplane.worker_count = MAX(supervisor->dataplane.worker_count,
                                                 supervisor_sockets(supervisor, i)->more_count + 1);
    for (unsigned i = 0; i < MAX_LISTENERS; i++)
        sockets_add_workers(supervisor_sockets(supervisor, i), supervisor->config,
                            supervisor->dataplane.worker_count);
    if (supervisor_map_counters(supervisor) < 0 ||
        dataplane_open_paths(supervisor, &handover->paths) < 0)
        return -EINVAL;
    if (supervisor->device.plan) {
        device_describe(supervisor, &variables, "init", NULL);
        hook_relay_describe(supervisor->scripts.relay, &variables);
        variables_clear(&variables);
    }
    if (scripts_start(supervisor) < 0)
        child_retry(&supervisor->scripts.child);
    metrics_start(supervisor);
    if (upgrade->overlap.old.pid) {
        overlap_begin(supervisor, resume_control);
        return 0;
    }
    if (dataplane_spawn(supervisor) < 0)
        child_retry(&supervisor->dataplane.child);
    resume_control(supervisor);
    return 0;
}

void upgrade_note_progress(struct supervisor *supervisor)
{
    struct upgrade *upgrade = &supervisor->upgrade;

    if (upgrade->phase != UPGRADE_RESUMING || supervisor->control.phase != CONTROL_RUNNING ||
        !supervisor->dataplane.running)
        return;
    if (!upgrade->overlap.in_place)
        log_notice("Upgrade complete");
    upgrade->overlap.in_place = false;
    call_answer(upgrade->call, json_pack("{ss}", "version", PENSTOCK_VERSION));
    event_del(upgrade->deadline);
    upgrade->call = NULL;
    upgrade->phase = UPGRADE_NONE;
}

int upgrade_init(struct supervisor *supervisor)
{
    supervisor->upgrade = (struct upgrade){
        .state = -1, .deadline = evtimer_new(supervisor->base, on_deadline, supervisor)};
    return supervisor->upgrade.deadline ? 0 : -ENOMEM;
}

void upgrade_free(struct supervisor *supervisor)
{
    if (supervisor->upgrade.phase != UPGRADE_NONE)
        refuse(supervisor, "the daemon is stopping");
    overlap_free(supervisor);
    if (supervisor->upgrade.deadline)
        event_free(supervisor->upgrade.deadline);
}

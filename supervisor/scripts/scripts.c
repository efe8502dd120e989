#include "supervisor/scripts/scripts.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <unistd.h>

#include "supervisor/children/relay.h"
#include "supervisor/device/device_script.h"
#include "supervisor/process/account.h"
#include "supervisor/process/service.h"
#include "supervisor/scripts/relay.h"
#include "supervisor/supervisor.h"

#define EXIT_GRACE_MS 5000 // for its plugins to close
#define HUNG_SECONDS 60
#define LAST_TRIES 5 // to start it, once the daemon is stopping
#define STANDARD_DESCRIPTORS 3

_Static_assert(STANDARD_DESCRIPTORS + SERVICE_MAX_DESCRIPTORS <= HOOK_MAX_DESCRIPTORS &&
                   HOOK_MAX_DESCRIPTORS < IPC_MAX_FDS,
               "the descriptors for scripts go in one message");

// Scripts get the daemon's own descriptors, which outlast every process of ours.
static void send_start(struct supervisor *supervisor)
{
    struct child *child = &supervisor->scripts.child;
    struct msg_hooks_start start = {child->sandbox, .start_time = supervisor->process->start_time};
    int null = service_is_detaching() ? open("/dev/null", O_RDWR | O_CLOEXEC) : -1;
    int fds[1 + HOOK_MAX_DESCRIPTORS] = {supervisor->snapshot};
    const int *others;
    unsigned count = STANDARD_DESCRIPTORS + service_descriptors(&others);

    for (unsigned i = 0; i < count; i++) {
        bool is_standard = i < STANDARD_DESCRIPTORS;
        bool is_log = i != STDIN_FILENO && supervisor->config->process.log;

        start.numbers[i] = is_standard ? (int)i : others[i - STANDARD_DESCRIPTORS];
        fds[1 + i] = null >= 0 && is_standard && !is_log ? null : start.numbers[i];
    }
    hook_relay_start(supervisor->scripts.relay, child->ipc, &start, fds, 1 + count);
    if (null >= 0)
        close(null);
}

int scripts_start(struct supervisor *supervisor)
{
    struct scripts *scripts = &supervisor->scripts;
    int error;

    if (!hooks_are_configured(supervisor->config) || scripts->child.pid)
        return 0;
    error = child_spawn(&scripts->child);
    if (error)
        return error;
    scripts->outdated = false;
    send_start(supervisor);
    watchdog_attach(&scripts->watchdog, HUNG_SECONDS);
    return 0;
}

// A plugin keeps what it knows of the device and of each client in its process, which must stay.
int scripts_adopt(struct supervisor *supervisor, const struct child_kept *kept)
{
    struct scripts *scripts = &supervisor->scripts;

    scripts->has_run = true;
    if (!kept->pid)
        return 0;
    if (!scripts->relay || child_adopt(&scripts->child, kept) < 0)
        return -ENOMEM;
    scripts->outdated = !supervisor->config->hooks.plugins.count;
    hook_relay_adopt(scripts->relay, scripts->child.ipc);
    watchdog_attach(&scripts->watchdog, HUNG_SECONDS);
    return 0;
}

static void try_again(struct supervisor *supervisor)
{
    struct scripts *scripts = &supervisor->scripts;

    if (supervisor->stopping && scripts->child.early_deaths >= LAST_TRIES)
        hook_relay_give_up(scripts->relay);
    else
        child_retry(&scripts->child);
}

static void start_or_retry(void *supervisor)
{
    if (scripts_start(supervisor) < 0)
        try_again(supervisor);
}

static void end_process(struct scripts *scripts)
{
    child_stop(&scripts->child, EXIT_GRACE_MS);
    hook_relay_lost(scripts->relay);
}

static void on_ready(void *context)
{
    struct supervisor *supervisor = context;

    supervisor->scripts.has_run = true;
    supervisor->child_ready(supervisor);
}

static void on_moved(void *context)
{
    struct supervisor *supervisor = context;
    struct scripts *scripts = &supervisor->scripts;
    struct hook_load load = hook_relay_load(scripts->relay);

    if (scripts->finished && !load.calls) {
        scripts->finished(supervisor);
    } else if (scripts->outdated && scripts->child.pid && !load.sent) {
        end_process(scripts);
        start_or_retry(supervisor);
    }
}

static void on_ended(void *context)
{
    struct supervisor *supervisor = context;
    struct scripts *scripts = &supervisor->scripts;

    hook_relay_lost(scripts->relay);
    if (scripts->has_run || !supervisor->stopping)
        child_log_death(&scripts->child);
    if (scripts->has_run)
        try_again(supervisor);
    else
        supervisor_fail(supervisor);
}

static void reject_control(void *supervisor, const char *request)
{
    child_reject(&((struct supervisor *)supervisor)->control.child, request);
}

static void reject_hooks(void *supervisor, const char *request)
{
    child_reject(&((struct supervisor *)supervisor)->scripts.child, request);
}

static bool keeps_peer(void *supervisor, struct peer_ref ref)
{
    const struct kept_peer *peer = peers_find(&((struct supervisor *)supervisor)->peers, ref);

    return peer && peer->state.recorded;
}

// relay_drop_unrecorded() follows.
static void drop_peer(void *supervisor, struct peer_ref ref)
{
    struct kept_peer *peer = peers_find(&((struct supervisor *)supervisor)->peers, ref);

    if (peer)
        peer->state.recorded = false;
}

// A slot's counters outlast its peer, until the next one comes.
static void add_traffic(void *context, struct msg_hook_account *account)
{
    const struct supervisor *supervisor = context;
    const struct peer_counters *counters;

    if (!account->peer.generation || account->peer.slot >= supervisor->peers.max_peers)
        return;
    counters = &supervisor->counters->peers[account->peer.slot];
    if (counters->generation != account->peer.generation)
        return;
    account->bytes_received += counter_get(&counters->received.wire.bytes);
    account->bytes_sent += counter_get(&counters->sent.wire.bytes);
}

// Each of those scripts has a deadline, so this ends.
static void on_stop_timer(evutil_socket_t fd, short events, void *argument)
{
    struct scripts *scripts = argument;

    if (!hook_relay_load(scripts->relay).of_clients)
        return;
    service_notify("EXTEND_TIMEOUT_USEC=90000000");
    if (!scripts->wait_logged)
        log_notice("Waiting for the scripts of the clients that have left");
    scripts->wait_logged = true;
}

void scripts_note_stop(struct supervisor *supervisor)
{
    if (supervisor->scripts.stop_timer)
        event_add(supervisor->scripts.stop_timer, &(struct timeval){.tv_usec = 500000});
}

void scripts_see_off(struct supervisor *supervisor)
{
    hook_relay_see_off(supervisor->scripts.relay, true);
    if (supervisor->config->server.enabled)
        relay_drop_unrecorded(supervisor);
}

void scripts_finish(struct supervisor *supervisor, void (*finished)(struct supervisor *supervisor))
{
    if (hook_relay_load(supervisor->scripts.relay).calls)
        supervisor->scripts.finished = finished;
    else
        finished(supervisor);
}

struct hook_relay *scripts_new_relay(struct supervisor *supervisor, const struct config *config)
{
    struct hook_relay_owner owner = {on_ready,   on_moved,  reject_control, reject_hooks,
                                     keeps_peer, drop_peer, add_traffic,    supervisor};

    return hook_relay_new(supervisor->base, config, &owner);
}

void scripts_reload(struct supervisor *supervisor, struct hook_relay *first)
{
    struct scripts *scripts = &supervisor->scripts;
    struct variables variables = {0};

    if (first) {
        scripts->relay = first;
        hook_relay_set_control(first, supervisor->control.child.ipc);
    }
    if (!scripts->relay)
        return;
    hook_relay_reload(scripts->relay, supervisor->config, supervisor->snapshot);
    if (supervisor->device.plan && supervisor->config->server.enabled) {
        device_describe(supervisor, &variables, "init", NULL);
        hook_relay_describe(scripts->relay, &variables);
        variables_clear(&variables);
    }
    scripts->outdated |= !hooks_are_configured(supervisor->config);
    if (!evtimer_pending(scripts->child.retry, NULL))
        start_or_retry(supervisor);
}

int scripts_init(struct supervisor *supervisor)
{
    struct scripts *scripts = &supervisor->scripts;
    struct child *child = &scripts->child;

    *child = (struct child){.name = "penstock-hooks",
                            .runs_scripts = true,
                            .ended = on_ended,
                            .start = start_or_retry,
                            .context = supervisor};
    scripts->has_run = !hooks_are_configured(supervisor->config);
    // A reload may give a server its first script, and the program must then be this version's.
    if (scripts->has_run && !supervisor->config->server.enabled)
        return 0;
    if (!scripts->has_run && !(scripts->relay = scripts_new_relay(supervisor, supervisor->config)))
        return -ENOMEM;
    scripts->stop_timer = event_new(supervisor->base, -1, EV_PERSIST, on_stop_timer, scripts);
    if (!scripts->stop_timer)
        return -ENOMEM;
    if (account_sandbox(&child->sandbox, &supervisor->config->process, SANDBOX_HOOKS) < 0 ||
        child_init(child, supervisor->base, supervisor->process->folder) < 0)
        return -EINVAL;
    return watchdog_init(&scripts->watchdog, child);
}

void scripts_free(struct supervisor *supervisor)
{
    struct scripts *scripts = &supervisor->scripts;

    child_stop(&scripts->child, EXIT_GRACE_MS);
    watchdog_free(&scripts->watchdog);
    child_free(&scripts->child);
    hook_relay_free(scripts->relay);
    scripts->relay = NULL;
    if (scripts->stop_timer)
        event_free(scripts->stop_timer);
}

#include "supervisor/run.h"

#include <errno.h>
#include <event2/event.h>
#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "supervisor/children/control.h"
#include "supervisor/children/dataplane.h"
#include "supervisor/children/metrics.h"
#include "supervisor/children/relay.h"
#include "supervisor/device/device.h"
#include "supervisor/device/dns.h"
#include "supervisor/network/export.h"
#include "supervisor/orders/drain.h"
#include "supervisor/orders/reload.h"
#include "supervisor/process/service.h"
#include "supervisor/scripts/scripts.h"
#include "supervisor/upgrade/overlap.h"
#include "supervisor/upgrade/upgrade.h"

#define LEAST_SLOTS 1024 // of a server, so that a reload can raise a low max-clients in place
#define TICK_SECONDS 10
#define LEAVE_SECONDS 6

static void on_scripts_finished(struct supervisor *supervisor)
{
    event_base_loopbreak(supervisor->base);
}

static void on_device_closed(struct supervisor *supervisor)
{
    scripts_finish(supervisor, on_scripts_finished);
}

static void on_stop_timer(evutil_socket_t fd, short events, void *argument)
{
    struct supervisor *supervisor = argument;

    if (!supervisor->stopping) {
        log_warning("WARNING: penstock-control did not finish in time");
        supervisor->stopping = true;
    }
    control_stop(supervisor);
    scripts_see_off(supervisor);
    device_finish(supervisor, on_device_closed);
}

static void note_exit(struct supervisor *supervisor, const struct msg_control_exit *exit)
{
    // An order to end overrules one to start afresh.
    if ((supervisor->ending || supervisor->stopping) &&
        (exit->restart || !supervisor->exit.restart))
        return;
    supervisor->exit = *exit;
    supervisor->exit.reason[sizeof(exit->reason) - 1] = '\0';
    service_notify(exit->restart ? "RELOADING=1" : "STOPPING=1");
    scripts_note_stop(supervisor);
}

static void stop(struct supervisor *supervisor, const struct msg_control_exit *exit)
{
    note_exit(supervisor, exit);
    if (supervisor->stopping)
        return;
    supervisor->stopping = true;
    export_update(supervisor);
    evtimer_add(supervisor->stop_timer, &(struct timeval){0});
}

// The host is changed only once control and the hooks process are ready.
static void advance(struct supervisor *supervisor)
{
    if (supervisor->control.phase != CONTROL_READY || !supervisor->scripts.has_run ||
        supervisor->stopping)
        return;
    if (supervisor->dataplane.has_run)
        control_go(supervisor);
    else if (!supervisor->paths &&
             (dataplane_open_paths(supervisor, NULL) < 0 || dataplane_spawn(supervisor) < 0))
        supervisor_fail(supervisor);
}

static void on_child_ready(struct supervisor *supervisor)
{
    advance(supervisor);
    upgrade_note_progress(supervisor);
}

static void on_control_ended(void *context)
{
    struct supervisor *supervisor = context;
    struct control_child *control = &supervisor->control;

    control_forget(supervisor);
    if (supervisor->stopping || (!supervisor->ending && upgrade_control_ended(supervisor)))
        return;
    child_log_death(&control->child);
    if (supervisor->ending) {
        stop(supervisor, &supervisor->exit);
    } else if (control->has_run) {
        relay_drop_unrecorded(supervisor);
        child_retry(&control->child);
    } else {
        supervisor_fail(supervisor);
    }
}

static void on_dataplane_ended(void *context)
{
    struct supervisor *supervisor = context;
    struct dataplane_child *dataplane = &supervisor->dataplane;

    if (overlap_dataplane_ended(supervisor))
        return;
    dataplane_forget(supervisor);
    if (supervisor->stopping)
        return;
    child_log_death(&dataplane->child);
    if (dataplane->has_run)
        child_retry(&dataplane->child);
    else
        supervisor_fail(supervisor);
}

static int longest_leave(const struct config *config)
{
    int seconds = 0;

    for (unsigned i = 0; i < config->connections.count; i++)
        seconds = MAX(seconds, config->connections.items[i].explicit_exit_notify);
    return MIN(seconds, 3600) + LEAVE_SECONDS;
}

void run_signal(struct supervisor *supervisor, int number)
{
    struct msg_control_exit exit = {.restart = number == SIGHUP};
    const char *name = number == SIGHUP ? "hup" : (number == SIGINT ? "int" : "term");

    if (upgrade_holds_signal(supervisor, number))
        return;
    if (number == SIGUSR1 || number == SIGUSR2) {
        ipc_send(supervisor->control.child.ipc, MSG_SIGNAL, &(struct msg_signal){number},
                 sizeof(struct msg_signal));
        return;
    }
    snprintf(exit.reason, sizeof(exit.reason), "sig%s", name);
    if (supervisor->stopping || supervisor->control.phase != CONTROL_RUNNING) {
        stop(supervisor, &exit);
        return;
    }
    note_exit(supervisor, &exit);
    ipc_send(supervisor->control.child.ipc, MSG_SIGNAL, &(struct msg_signal){number},
             sizeof(struct msg_signal));
    if (!supervisor->ending)
        evtimer_add(supervisor->stop_timer, &(struct timeval){longest_leave(supervisor->config)});
    supervisor->ending = true;
    export_update(supervisor);
}

static void on_ready_timer(evutil_socket_t fd, short events, void *supervisor)
{
    supervisor_announce(supervisor);
}

static void on_tick(evutil_socket_t fd, short events, void *argument)
{
    struct supervisor *supervisor = argument;

    peers_expire_keys(&supervisor->peers, clock_ms());
}

int run_init(struct supervisor *supervisor, struct supervisor_process *process,
             struct config *config)
{
    uint32_t max_peers = config->server.enabled ? MAX(config_most_peers(config), LEAST_SLOTS) : 1;
    struct event_base *base = process->base;

    *supervisor = (struct supervisor){.process = process,
                                      .base = base,
                                      .config = config,
                                      .snapshot = config_snapshot_write(config),
                                      .counters_fd = -1,
                                      .child_ready = on_child_ready,
                                      .control_settled = upgrade_control_settled,
                                      .renew_dataplane = upgrade_renew_dataplane,
                                      .stop = stop,
                                      .exit = {.status = 1, .reason = "error"}};
    for (unsigned i = 0; i < MAX_LISTENERS; i++)
        sockets_init(supervisor_sockets(supervisor, i));
    supervisor->tick = event_new(base, -1, EV_PERSIST, on_tick, supervisor);
    supervisor->stop_timer = evtimer_new(base, on_stop_timer, supervisor);
    supervisor->ready_timer = evtimer_new(base, on_ready_timer, supervisor);
    if (device_init(supervisor) < 0 || upgrade_init(supervisor) < 0 || drain_init(supervisor) < 0 ||
        peers_init(&supervisor->peers, max_peers) < 0 || supervisor->snapshot < 0 ||
        !supervisor->tick || !supervisor->stop_timer || !supervisor->ready_timer) {
        log_error("Cannot start: %s", strerror(errno));
        return -ENOMEM;
    }
    event_add(supervisor->tick, &(struct timeval){TICK_SECONDS});
    if (control_init(supervisor, on_control_ended) < 0 ||
        dataplane_init(supervisor, on_dataplane_ended) < 0 || scripts_init(supervisor) < 0 ||
        export_init(supervisor) < 0)
        return -EINVAL;
    supervisor_bound_memory(supervisor, 0);
    return 0;
}

int run_start(struct supervisor *supervisor)
{
    dns_tidy(supervisor);
    if (supervisor_map_counters(supervisor) < 0 || metrics_start(supervisor) < 0 ||
        scripts_start(supervisor) < 0)
        return -EINVAL;
    return control_start(supervisor);
}

void run_free(struct supervisor *supervisor)
{
    struct event *timers[] = {supervisor->tick, supervisor->stop_timer, supervisor->ready_timer};

    reload_abandon(supervisor, "the daemon is stopping");
    metrics_stop(supervisor);
    upgrade_free(supervisor);
    drain_free(supervisor);
    export_free(supervisor);
    control_free(supervisor);
    device_free(supervisor);
    dataplane_free(supervisor);
    scripts_free(supervisor);
    for (unsigned i = 0; i < MAX_LISTENERS; i++)
        sockets_free(supervisor_sockets(supervisor, i), supervisor->config);
    counters_unmap(supervisor->counters, supervisor->peers.max_peers);
    peers_free(&supervisor->peers);
    for (size_t i = 0; i < ARRAY_SIZE(timers); i++)
        if (timers[i])
            event_free(timers[i]);
    if (supervisor->counters_fd >= 0)
        close(supervisor->counters_fd);
    if (supervisor->snapshot >= 0)
        close(supervisor->snapshot);
}

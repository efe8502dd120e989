#include "control/core/control.h"

#include <event2/buffer.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/timer.h"

void control_out_of_memory(void)
{
    log_error("The control process is out of memory");
    _exit(EXIT_FAILURE);
}

static void on_stop(evutil_socket_t fd, short events, void *argument)
{
    struct control *control = argument;

    if (!control->running) {
        control_stopped(control);
        return;
    }
    control->events->stopping(control);
    control->role->stop(control);
}

static void begin_stop(struct control *control, int status, bool restart, const char *reason)
{
    if (control->stopping) {
        control->exit.restart &= restart; // an order to end overrules one to start afresh
        return;
    }
    control->stopping = true;
    control->exit = (struct msg_control_exit){.status = status, .restart = restart};
    strncpy(control->exit.reason, reason, sizeof(control->exit.reason) - 1);
    if (event_base_once(control->base, -1, EV_TIMEOUT, on_stop, control, NULL) < 0)
        control_out_of_memory();
}

void control_stop(struct control *control, int status, const char *reason)
{
    begin_stop(control, status, false, reason);
}

void control_stopped(struct control *control)
{
    if (control->exited)
        return;
    control->exited = true;
    control->events->device_closed(control);
    ipc_send(control->ipc, MSG_CONTROL_EXIT, &control->exit, sizeof(control->exit));
}

void control_restart(struct control *control, const char *reason)
{
    int remapped = control->config->process.remap_usr1;

    if (remapped)
        begin_stop(control, 0, remapped == SIGHUP, reason);
    else if (control->running && !control->stopping)
        control->role->restart(control, reason);
}

void control_log_restart(const char *reason)
{
    bool signalled = strcmp(reason, "sigusr1") == 0;

    log_notice("SIGUSR1[%s,%s] received, process restarting", signalled ? "hard" : "soft",
               signalled ? "" : reason);
}

void control_read_keys(struct control *control)
{
    if (!control->config->tunnel.persist_key)
        ipc_send(control->ipc, MSG_READ_KEYS, NULL, 0);
}

struct status_totals control_totals(const struct control *control)
{
    struct status_totals totals = {.link_read = control->bytes_read,
                                   .link_written = control->bytes_written};

    for (unsigned i = 0; i < MAX_WORKERS; i++) {
        const struct worker_counters *worker = &control->counters->workers[i];

        totals.link_read += counter_get(&worker->fast_payload_received);
        totals.link_written += counter_get(&worker->fast_payload_sent);
        for (enum way way = WAY_SOCKET; way <= WAY_STREAM; way++) {
            totals.link_read += counter_get(&worker->received[way].bytes);
            totals.link_written += counter_get(&worker->sent[way].bytes);
        }
        for (enum way way = WAY_HOST; way <= WAY_FLOW; way++) {
            if (way == WAY_MIRROR)
                continue;
            totals.device_read += counter_get(&worker->received[way].bytes);
            totals.device_written += counter_get(&worker->sent[way].bytes);
        }
    }
    totals.authentic_read = totals.device_written;
    return totals;
}

void control_write_status(struct control *control, struct evbuffer *out, unsigned version)
{
    if (control->role->status) {
        struct status_pass pass = {out, evbuffer_new(), version};

        if (!pass.routes)
            control_out_of_memory();
        control->role->status(control, &pass, UINT_MAX);
        evbuffer_free(pass.routes);
    } else {
        struct status_totals totals = control_totals(control);

        status_write_totals(out, &totals, time(NULL));
    }
}

static void log_status(struct control *control)
{
    struct evbuffer *text = control->running ? evbuffer_new() : NULL;
    char *line;

    if (!text)
        return;
    control_write_status(control, text, (unsigned)control->config->process.status_version);
    while ((line = evbuffer_readln(text, NULL, EVBUFFER_EOL_LF))) {
        log_notice("%s", line);
        free(line);
    }
    evbuffer_free(text);
}

void control_signal(struct control *control, int number)
{
    if (number == SIGUSR2)
        log_status(control);
    else if (number == SIGUSR1)
        control_restart(control, "sigusr1");
    else if (number == SIGHUP)
        begin_stop(control, 0, true, "sighup");
    else
        control_stop(control, 0, number == SIGINT ? "sigint" : "sigterm");
}

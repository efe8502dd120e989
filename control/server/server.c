// The server's role: starting, stopping and restarting.
#include "control/server/server.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/core/requests.h"
#include "control/core/states.h"
#include "control/management/management.h"
#include "control/protocol/admission.h"
#include "state/shared.h"

#define EXIT_NOTICE_MS (2 * SECOND_MS)

void server_complain(struct server *server, const char *format, ...)
{
    char line[LOG_LINE_MAX];
    va_list arguments;

    if (!allowance_take(&server->complaints, (struct rate){10, 10}, clock_ms()))
        return;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    log_warning("%s", line);
}

static void on_device_ready(void *arg, const struct msg_device_ready *ready)
{
    struct server *server = arg;

    if (ready->error) {
        control_stop(server->control, 1, "error");
        return;
    }
    server->phase = SERVER_SERVING;
    listen_accept(server);
    memcpy(server->device_name, ready->name, sizeof(server->device_name) - 1);
    if (server->control->resumed) {
        log_notice("The new control process carries on with %u clients", server->client_count);
    } else {
        log_notice("Initialization Sequence Completed%s",
                   ready->route_errors ? " With Errors" : "");
        managed_set_state(server, "CONNECTED", ready->route_errors ? "ERROR" : "SUCCESS");
    }
    server->control->resumed = false;
}

void server_open_device(struct server *server)
{
    struct control *control = server->control;

    if (server->phase != SERVER_STARTING)
        return;
    if (!control->resumed)
        managed_set_state(server, "ASSIGN_IP", NULL);
    if (!control->resumed && control->config->routes.list.count)
        management_set_state(control->management, &(struct management_state){"ADD_ROUTES"});
    request_device(control, control->config, NULL, NULL, on_device_ready, server);
}

static void begin_again(void *arg)
{
    struct server *server = arg;

    if (server->control->stopping)
        return;
    // tls-auth and tls-crypt can change only while there is no client.
    if (listen_renew_keys(server, true) < 0) {
        control_stop(server->control, 1, "error");
        return;
    }
    server->phase = SERVER_STARTING;
    server_open_device(server);
}

static void on_device_closed(void *server)
{
    if (!management_ask_hold(((struct server *)server)->control->management, 0, begin_again,
                             server))
        begin_again(server);
}

static void finish_closing(struct server *server)
{
    struct control *control = server->control;

    event_del(server->closing_timer);
    addresses_save(server);
    if (control->stopping)
        control_stopped(control);
    else
        request_device_down(control, control->config->tunnel.persist_tun, server->restart_reason,
                            on_device_closed, server);
}

void server_note_departure(struct server *server)
{
    if (server->phase == SERVER_CLOSING && TAILQ_EMPTY(&server->instances) &&
        evtimer_pending(server->closing_timer, NULL))
        finish_closing(server);
}

static void on_closing_timer(evutil_socket_t fd, short events, void *argument)
{
    struct server *server = argument;
    struct instance *instance;

    TAILQ_FOREACH (instance, &server->instances, next)
        instance_close(instance, REASON_SERVER_STOPPED);
    finish_closing(server);
}

static void begin_closing(struct server *server)
{
    struct instance *instance;

    request_cancel(server->control, server);
    server->phase = SERVER_CLOSING;
    TAILQ_FOREACH (instance, &server->instances, next) {
        int notify = instance->config->link.explicit_exit_notify;

        if (notify && instance->admitted && instance->tunnel)
            instance_dismiss(instance, REASON_SERVER_STOPPED,
                             notify == 1 ? "RESTART" : "RESTART,[N]");
        else
            instance_close(instance, REASON_SERVER_STOPPED);
    }
    timer_set_in(server->closing_timer, EXIT_NOTICE_MS);
    server_note_departure(server);
}

static void server_stop(struct control *control)
{
    begin_closing(control->role_state);
}

static void server_restart(struct control *control, const char *reason)
{
    struct server *server = control->role_state;

    if (server->phase != SERVER_SERVING)
        return;
    control_log_restart(reason);
    control_read_keys(control);
    managed_set_state(server, "RECONNECTING", strcmp(reason, "sigusr1") == 0 ? "SIGUSR1" : reason);
    snprintf(server->restart_reason, sizeof(server->restart_reason), "%s", reason);
    if (passwords_restart(server) < 0)
        control_stop(control, 1, "error");
    else
        begin_closing(server);
}

static void server_start(struct control *control)
{
    learning_resume(control->role_state);
    if (passwords_start(control->role_state) < 0)
        control_stop(control, 1, "error");
    else
        listen_start(control->role_state);
}

static void on_drain(void *server, struct ipc_message *message)
{
    ((struct server *)server)->draining = *(const uint32_t *)message->body;
}

static void on_send_away(void *context, struct ipc_message *message)
{
    const struct server *server = context;
    struct tunnel *tunnel = tunnel_find(server->control, *(const struct peer_ref *)message->body);

    if (!tunnel)
        return;
    log_notice("%sSent away, since this server is draining", tunnel->name);
    instance_dismiss(tunnel->owner, REASON_DRAINING, GO_ELSEWHERE);
}

static int server_prepare(struct control *control)
{
    static const struct ipc_route routes[] = {
        {MSG_LEARNED, sizeof(struct msg_learned), learning_take_news},
        {MSG_REPORT_LEARNED, 0, learning_report},
        {MSG_ROUTE_TAKEN, sizeof(struct msg_route), routes_handle_taken},
        {MSG_DRAIN, sizeof(uint32_t), on_drain},
        {MSG_SEND_AWAY, sizeof(struct peer_ref), on_send_away},
        {0},
    };
    const struct state *saved = state_next(control, STATE_SERVER, NULL);
    struct server *server = calloc(1, sizeof(*server));
    struct client_ids ids;
    int error;

    if (!server)
        control_out_of_memory();
    control->role_state = server;
    server->control = control;
    TAILQ_INIT(&server->instances);
    TAILQ_INIT(&server->callers);
    if (state_load(saved, &client_ids_format, &ids, sizeof(ids)))
        server->next_id = ids.reserved;
    error = listen_prepare(server);
    if (error)
        return error;
    // What it needs is the same for all listeners.
    server->admission = admission_new(&server->listeners[0].params);
    server->limits = limits_new();
    server->slots = calloc(control->max_peers, sizeof(*server->slots));
    server->closing_timer = evtimer_new(control->base, on_closing_timer, server);
    if (!server->admission || !server->limits || !server->slots || !server->closing_timer ||
        ipc_add_routes(control->ipc, routes, server) < 0)
        control_out_of_memory();
    hooks_watch_delays(control->hooks, scripts_take_delay, server);
    managed_open(server);
    visits_open(server);
    error = passwords_open(server);
    return error ? error : addresses_open(server);
}

static void server_destroy(struct control *control)
{
    struct server *server = control->role_state;

    while (!TAILQ_EMPTY(&server->instances))
        instance_destroy(TAILQ_FIRST(&server->instances));
    management_set_role(control->management, NULL, NULL);
    listen_close(server);
    addresses_close(server);
    visits_close(server);
    timer_free(server->closing_timer);
    if (server->admission)
        admission_free(server->admission);
    limits_free(server->limits);
    free(server->slots);
    explicit_bzero(server, sizeof(*server));
    free(server);
}

const struct role server_role = {
    .prepare = server_prepare,
    .restore = record_restore,
    .start = server_start,
    .restart = server_restart,
    .stop = server_stop,
    .check_reload = reload_check,
    .reload = reload_apply,
    .status = report_status,
    .destroy = server_destroy,
};

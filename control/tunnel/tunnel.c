// A tunnel's life, and the loop that carries out what its session asks for.
#include "control/tunnel/tunnel.h"

#include <errno.h>
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "common/timer.h"
#include "control/protocol/admission.h"
#include "control/tunnel/internal.h"

#define DISMISS_MS (5 * SECOND_MS)

const char *tunnel_end_name(enum tunnel_end why)
{
    static const char *const names[TUNNEL_END_COUNT] = {
        [TUNNEL_HANDSHAKE_TIMEOUT] = "tls-error",
        [TUNNEL_HANDSHAKE_FAILED] = "tls-error",
        [TUNNEL_REVOKED] = "revoked",
        [TUNNEL_PING_RESTART] = "ping-restart",
        [TUNNEL_PING_EXIT] = "ping-exit",
        [TUNNEL_INACTIVE] = "inactive",
        [TUNNEL_SESSION_TIMEOUT] = "session-timeout",
        [TUNNEL_PEER_EXIT] = "remote-exit",
        [TUNNEL_STREAM_CLOSED] = "connection-reset",
        [TUNNEL_LOST] = "dataplane-error",
        [TUNNEL_LEFT] = "exit-with-notification",
    };

    return names[why];
}

void tunnel_enter(struct tunnel *tunnel)
{
    tunnel->calls++;
}

bool tunnel_return(struct tunnel *tunnel)
{
    bool alive = !tunnel->freed;

    if (--tunnel->calls == 0 && !alive)
        free(tunnel);
    return alive;
}

void tunnel_wake(void *tunnel)
{
    struct tunnel *self = tunnel;

    self->woken = true;
    if (self->wake)
        event_active(self->wake, EV_TIMEOUT, 0);
}

void tunnel_end_at(struct tunnel *tunnel, enum tunnel_end why, uint64_t when_ms)
{
    if (when_ms >= tunnel->end_ms)
        return;
    tunnel->end = tunnel->leaving ? TUNNEL_LEFT : why;
    tunnel->end_ms = when_ms;
    tunnel_wake(tunnel);
}

static void transmit(struct tunnel *tunnel, const uint8_t *packet, size_t size)
{
    struct control *control = tunnel->control;
    const struct config *config = tunnel->config;

    tunnel->bytes_sent += size;
    if (!tunnel->peer.stream) {
        // Whoever is called must answer from the address that was called. A caller's may change.
        bool called = config->tls.server || config->socket.multihome;

        udp_send(control, packet, size, &tunnel->peer.remote, called ? &tunnel->peer.local : NULL);
    } else if (!ipc_is_congested(control->ipc)) {
        struct msg_stream stream = {.stream = tunnel->peer.stream};

        ipc_send_message(control->ipc, &(struct ipc_message){MSG_STREAM_PACKET, &stream,
                                                             sizeof(stream), packet, size});
    }
}

static void handle_login(struct tunnel *tunnel, uint32_t attempt)
{
    // A dismissal may need a handshake to travel in, but it must yield no key.
    if (tunnel->dismissed) {
        session_verdict(tunnel->session, attempt, false);
        return;
    }
    if (!tunnel->attached)
        tunnel_compare_options(tunnel, session_peer(tunnel->session)->options);
    tunnel->attempt = attempt;
    tunnel->login_open = true;
    tunnel_check_login(tunnel);
}

static void handle_message(struct tunnel *tunnel, const char *text)
{
    char copy[SESSION_MESSAGE_MAX + 1]; // the callback may free the session

    if (tunnel->dismissed)
        return;
    if (strcmp(text, "EXIT") == 0) {
        if (tunnel->end_ms == SESSION_NEVER)
            log_notice("%sCC-EEN exit message received by peer", tunnel->name);
        tunnel_end_at(tunnel, TUNNEL_PEER_EXIT, clock_ms());
    } else if (tunnel->ops->message) {
        snprintf(copy, sizeof(copy), "%s", text);
        tunnel->ops->message(tunnel, copy);
        explicit_bzero(copy, sizeof(copy));
    }
}

static void handle_event(struct tunnel *tunnel, const struct session_event *event)
{
    switch (event->type) {
    case SESSION_PACKET:
        transmit(tunnel, event->data, event->size);
        break;
    case SESSION_METADATA:
        tunnel->attempt = event->attempt;
        tunnel_check_metadata(tunnel, event->data, event->size);
        break;
    case SESSION_CERTIFICATE:
        tunnel->attempt = event->attempt;
        tunnel_check_certificate(tunnel);
        break;
    case SESSION_LOGIN:
        handle_login(tunnel, event->attempt);
        break;
    case SESSION_KEY_NEW:
        if (tunnel->attached)
            tunnel_add_key(tunnel, event->key);
        else
            session_key_ready(tunnel->session, event->serial);
        break;
    case SESSION_KEY_SWAP:
        tunnel_send_key_ref(tunnel, MSG_KEY_SWAP, event->serial);
        break;
    case SESSION_KEY_DELETE:
        tunnel_send_key_ref(tunnel, MSG_KEY_DELETE, event->serial);
        break;
    case SESSION_MESSAGE:
        handle_message(tunnel, event->text);
        break;
    case SESSION_CHANGED:
        tunnel->unsaved = true;
        break;
    case SESSION_FAILED:
        tunnel->failed = true;
        tunnel_end_at(
            tunnel, event->error == -ETIMEDOUT ? TUNNEL_HANDSHAKE_TIMEOUT : TUNNEL_HANDSHAKE_FAILED,
            clock_ms());
        break;
    }
}

// Returns when the tunnel next has something to do.
static uint64_t catch_up(struct tunnel *tunnel)
{
    uint64_t now = clock_ms(), next;
    struct session_event event;

    while (tunnel->session && !tunnel->failed && session_next(tunnel->session, now, &event))
        handle_event(tunnel, &event);
    if (tunnel->freed)
        return SESSION_NEVER;
    if (tunnel->unsaved)
        tunnel_send_record(tunnel);
    if (tunnel->ends_when_flushed && session_is_flushed(tunnel->session))
        tunnel_end_at(tunnel, TUNNEL_LEFT, now);
    next = tunnel_check_timers(tunnel, now);
    if (tunnel->end_ms <= clock_ms()) {
        tunnel->finished = true;
        hooks_cancel(tunnel->check);
        tunnel->check = NULL;
        tunnel->ops->ended(tunnel, tunnel->end);
        return SESSION_NEVER;
    }

    uint64_t occ = tunnel_occ_advance(tunnel, now);
    uint64_t session = tunnel->session ? session_deadline(tunnel->session) : SESSION_NEVER;

    return MIN(MIN(next, occ), MIN(session, tunnel->end_ms));
}

static void on_wake(evutil_socket_t fd, short events, void *argument)
{
    struct tunnel *tunnel = argument;
    const struct control *control = tunnel->control;
    bool has_way = tunnel->peer.stream || udp_is_open(control);
    uint64_t next;

    if (tunnel->finished || !control->running || (!has_way && tunnel->end_ms == SESSION_NEVER))
        return;
    tunnel->woken = false;
    tunnel_enter(tunnel);
    next = catch_up(tunnel);
    if (tunnel_return(tunnel) && !tunnel->woken && next != SESSION_NEVER)
        timer_set(tunnel->wake, next);
}

struct tunnel *tunnel_new(struct control *control, const struct config *config,
                          const struct tunnel_ops *ops, void *owner)
{
    struct tunnel *tunnel = calloc(1, sizeof(*tunnel));

    if (!tunnel)
        return NULL;
    tunnel->wake = evtimer_new(control->base, on_wake, tunnel);
    if (!tunnel->wake) {
        free(tunnel);
        return NULL;
    }
    tunnel->control = control;
    tunnel->config = config;
    tunnel->ops = ops;
    tunnel->owner = owner;
    tunnel->hook_client = 1;
    tunnel->end_ms = SESSION_NEVER;
    tunnel->started_ms = tunnel->heard_ms = clock_ms();
    LIST_INSERT_HEAD(&control->tunnels->all, tunnel, next);
    tunnel_wake(tunnel);
    return tunnel;
}

void tunnel_free(struct tunnel *tunnel)
{
    if (!tunnel)
        return;
    tunnel_enter(tunnel);
    tunnel_detach(tunnel);
    tunnel_close_stream(tunnel);
    hooks_cancel(tunnel->check);
    hooks_forget(tunnel->control->hooks, tunnel->hook_client);
    variables_clear(&tunnel->variables);
    session_free(tunnel->session);
    tunnel->session = NULL;
    event_free(tunnel->wake);
    tunnel->wake = NULL;
    LIST_REMOVE(tunnel, next);
    tunnel->freed = true;
    tunnel_return(tunnel);
}

static void name_session(struct tunnel *tunnel)
{
    char name[TUNNEL_NAME_SIZE];

    if (!tunnel->session || !tunnel->name[0])
        return;
    snprintf(name, sizeof(name), "%.*s", (int)strlen(tunnel->name) - 1, tunnel->name);
    session_set_name(tunnel->session, name);
}

void tunnel_set_name(struct tunnel *tunnel, const char *name)
{
    snprintf(tunnel->name, sizeof(tunnel->name), "%.*s%s", TUNNEL_NAME_SIZE - 2, name,
             *name ? " " : "");
    name_session(tunnel);
}

void tunnel_use_udp(struct tunnel *tunnel, const struct endpoint *remote,
                    const struct endpoint *local)
{
    tunnel->peer.remote = remote ? *remote : (struct endpoint){0};
    tunnel->peer.local = *local;
}

static int take_session(struct tunnel *tunnel, const struct session_params *params,
                        struct session *session)
{
    tunnel->params = params;
    tunnel->session = session;
    name_session(tunnel);
    tunnel_wake(tunnel);
    return session ? 0 : -EPROTO;
}

int tunnel_connect(struct tunnel *tunnel, const struct session_params *params)
{
    return take_session(tunnel, params, session_connect(params, tunnel, clock_ms()));
}

int tunnel_accept(struct tunnel *tunnel, const struct session_params *params,
                  const struct control_datagram *datagram)
{
    tunnel->bytes_received += datagram->size;
    return take_session(tunnel, params,
                        session_accept(params, tunnel, datagram->data, datagram->size, clock_ms()));
}

void tunnel_listen(struct tunnel *tunnel, const struct session_params *params)
{
    tunnel->params = params;
    tunnel_wake(tunnel);
}

int tunnel_receive(struct tunnel *tunnel, const struct control_datagram *datagram)
{
    uint64_t now = clock_ms();
    int error;

    if (!tunnel->session || tunnel->failed || tunnel->finished)
        return -ESRCH;
    error = session_receive(tunnel->session, datagram->data, datagram->size, now);
    if (error == -ESRCH)
        return error;
    tunnel_wake(tunnel);
    if (error)
        return error;
    tunnel->heard_ms = now;
    tunnel->bytes_received += datagram->size;
    if (!tunnel->attached && !tunnel->peer.stream) {
        tunnel->peer.local = datagram->to;
        if (tunnel->config->link.may_float)
            tunnel->peer.remote = datagram->from;
    }
    return 0;
}

void tunnel_receive_relayed(struct tunnel *tunnel, const uint8_t *packet, size_t size)
{
    struct control_datagram datagram = {packet, size, tunnel->peer.remote, tunnel->peer.local};

    if (tunnel->session) {
        tunnel_receive(tunnel, &datagram);
    } else if (tunnel->params && tunnel->end_ms == SESSION_NEVER &&
               tunnel_accept(tunnel, tunnel->params, &datagram) < 0) {
        tunnel->refusal =
            admission_explain(tunnel->params, packet, size, &datagram.from, tunnel->name);
        tunnel_end_at(tunnel, TUNNEL_HANDSHAKE_FAILED, clock_ms());
    }
}

void tunnel_verdict(struct tunnel *tunnel, uint32_t attempt, bool accepted)
{
    if (attempt == tunnel->attempt)
        tunnel->login_open = false;
    session_verdict(tunnel->session, attempt, accepted);
    tunnel_wake(tunnel);
}

int tunnel_send(struct tunnel *tunnel, const char *message)
{
    if (!tunnel->session || tunnel->failed)
        return -ENOTCONN;
    tunnel_wake(tunnel);
    return session_send(tunnel->session, message);
}

void tunnel_save(struct tunnel *tunnel)
{
    tunnel->unsaved = true;
    tunnel_wake(tunnel);
}

// Takes the tunnel back from any end that it has been told of, so that it can say a last word.
static void begin_leaving(struct tunnel *tunnel)
{
    if (tunnel->finished)
        tunnel->end_ms = SESSION_NEVER;
    tunnel->finished = false;
    tunnel->leaving = true;
    tunnel->end = TUNNEL_LEFT;
}

void tunnel_leave(struct tunnel *tunnel)
{
    uint64_t wait = (uint64_t)tunnel->config->link.explicit_exit_notify * SECOND_MS;

    begin_leaving(tunnel);
    if (!tunnel->attached || !tunnel->has_key)
        wait = 0;
    else if (wait && tunnel->agreement.exit_message && tunnel_send(tunnel, "EXIT") == 0)
        tunnel->ends_when_flushed = true;
    else if (wait)
        tunnel->occ = (struct tunnel_occ){.exiting = true};
    tunnel_end_at(tunnel, TUNNEL_LEFT, clock_ms() + wait);
}

void tunnel_dismiss(struct tunnel *tunnel, const char *message)
{
    if (tunnel->dismissed && !tunnel->finished)
        return;
    begin_leaving(tunnel);
    tunnel->dismissed = true;
    tunnel_detach(tunnel);
    if (tunnel->login_open)
        tunnel_verdict(tunnel, tunnel->attempt, false);
    tunnel->ends_when_flushed = tunnel_send(tunnel, message) == 0;
    tunnel_end_at(tunnel, TUNNEL_LEFT, clock_ms() + (tunnel->ends_when_flushed ? DISMISS_MS : 0));
}

#include "control/process/reload.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/messages/file_request.h"
#include "control/auth/tls.h"
#include "control/management/management.h"
#include "control/process/dates.h"
#include "control/process/keyring.h"
#include "control/tunnel/internal.h"
#include "control/tunnel/tunnel.h"

// Between these spells of judging connected peers, the event loop does its other work.
#define SPELL_MS 20

static uint32_t next_slot; // to be judged
// What would be in force, while a preview judges the peers.
static struct config *preview_config;
static struct tls_context *preview_tls;

// The first error that this thread logs during a reload, which is what the operator is told.
static _Thread_local char first_error[LOG_LINE_MAX];

static void note_error(enum log_level level, const char *line)
{
    if (level == LEVEL_ERROR && !first_error[0])
        snprintf(first_error, sizeof(first_error), "%s", line);
    log_to_supervisor(level, line);
}

static int load(struct control *control, const struct ipc_message *message, struct config **config,
                struct tls_context **tls)
{
    int error;

    if (!control->running || control->stopping) {
        log_error("Cannot reload while the daemon is starting or stopping");
        return -EBUSY;
    }
    error = config_snapshot_read(config, message->fd_count ? message->fds[0] : -1);
    if (error) {
        log_error("Cannot read the new configuration: %s", strerror(-error));
        return error;
    }
    error = keyring_rebuild(control, *config, tls);
    if (!error && *tls && !tls_context_has_authorities(*tls))
        error = -EINVAL;
    if (!error && control->role->check_reload)
        error = control->role->check_reload(control, *config, message->body);
    return error;
}

static void answer(struct control *control, int error)
{
    struct msg_answer body = {.error = -error};

    tls_context_free(preview_tls);
    config_free(preview_config);
    preview_tls = NULL;
    preview_config = NULL;
    ipc_send_message(control->ipc,
                     &(struct ipc_message){MSG_RELOADED, &body, sizeof(body), first_error,
                                           error ? strlen(first_error) : 0});
}

static void put_out(struct tunnel *tunnel, enum end_reason why, const char *failure)
{
    tunnel_report_effect(tunnel, EFFECT_DISCONNECTED);
    if (preview_config)
        return;
    log_notice("%sThe peer's certificate is no longer accepted: %s", tunnel->name,
               failure ? failure : "it showed none");
    tunnel->refusal = why;
    tunnel_end_at(tunnel, TUNNEL_REVOKED, clock_ms());
}

// Only a new handshake can tell whether it has other algorithms to offer.
static void shake_hands_again(struct tunnel *tunnel)
{
    bool can_renegotiate = session_is_settled(tunnel->session);

    tunnel_report_effect(tunnel, can_renegotiate ? EFFECT_RENEGOTIATES : EFFECT_DISCONNECTED);
    if (preview_config)
        return;
    log_notice("%sThe peer's TLS version, suite or group is no longer allowed", tunnel->name);
    if (can_renegotiate)
        session_renegotiate(tunnel->session);
    else
        tunnel_end_at(tunnel, TUNNEL_REVOKED, clock_ms());
    tunnel_wake(tunnel);
}

// A handshake that has yet to finish meets the new settings when it does.
static void judge(struct tunnel *tunnel)
{
    const struct session_peer *peer = tunnel->session ? session_peer(tunnel->session) : NULL;
    struct tls_context *tls = preview_config ? preview_tls : tunnel->control->tls;
    char *failure = NULL;
    int error;

    if (!peer || !peer->identity.algorithms.version || tunnel->leaving)
        return;
    error = tls_context_trusts(tls, peer->certificates, peer->certificates_size, &failure);
    if (error)
        put_out(tunnel, error == -EKEYREVOKED ? REASON_REVOKED : REASON_RELOAD, failure);
    else if (!tls_context_allows(tls, &peer->identity.algorithms))
        shake_hands_again(tunnel);
    free(failure);
}

static void judge_attached(evutil_socket_t fd, short events, void *argument)
{
    struct control *control = argument;
    uint64_t end_ms = clock_ms() + SPELL_MS;

    file_request_set_reloading(true);
    for (; next_slot < control->max_peers && clock_ms() < end_ms; next_slot++)
        if (control->tunnels->by_slot[next_slot])
            judge(control->tunnels->by_slot[next_slot]);
    // The logins between the spells of a preview go by the files that are in force.
    file_request_set_reloading(!preview_config && next_slot < control->max_peers);
    if (next_slot == control->max_peers)
        answer(control, 0);
    else if (event_base_once(control->base, -1, EV_TIMEOUT, judge_attached, control,
                             &(struct timeval){.tv_usec = 1000}) < 0)
        control_out_of_memory();
}

// The operator is answered after the last.
static void judge_all(struct control *control)
{
    struct tunnel *tunnel;

    LIST_FOREACH (tunnel, &control->tunnels->all, next)
        if (!tunnel->attached)
            judge(tunnel);
    next_slot = 0;
    judge_attached(-1, EV_TIMEOUT, control);
}

static void adopt(struct control *control, struct config *config, struct tls_context *tls)
{
    struct config *old_config = control->config;
    struct tls_context *old_tls = control->tls;

    ipc_send(control->ipc, MSG_RELOAD_TAKEN, NULL, 0);
    control->config = config;
    control->tls = tls;
    hooks_follow(control->hooks, config);
    if (config->process.verb != old_config->process.verb) {
        log_set_verb(config->process.verb);
        management_note_verb(control->management, config->process.verb);
    }
    control->role->reload(control, old_config);
    dates_report(control);
    judge_all(control);
    tls_context_free(old_tls);
    config_free(old_config);
}

void reload_handle(void *control, struct ipc_message *message)
{
    const struct msg_reload *order = message->body;
    struct config *config = NULL;
    struct tls_context *tls = NULL;
    int error;

    first_error[0] = '\0';
    file_request_set_reloading(true);
    log_set_sink(note_error);
    error = load(control, message, &config, &tls);
    log_set_sink(log_to_supervisor);
    if (!error && order->kind == RELOAD_APPLY) {
        adopt(control, config, tls);
        return;
    }
    preview_config = config;
    preview_tls = tls;
    if (!error && order->kind == RELOAD_PREVIEW) {
        judge_all(control);
    } else {
        file_request_set_reloading(false);
        answer(control, error);
    }
}

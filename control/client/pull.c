#include <errno.h>
#include <event2/buffer.h>
#include <stdio.h>
#include <sys/param.h>

#include "common/timer.h"
#include "control/client/client.h"
#include "control/protocol/negotiate.h"

#define PUSH_REQUEST_MS (5 * SECOND_MS)
#define FIRST_PUSH_REQUEST_MS SECOND_MS // an old server ignores one that comes too early
#define SAME_PASSWORD_PAUSE 10          // seconds; quick repeats would lock the account
#define TOKEN_OPTION "auth-token"

// ---- Logging in ----

static void send_credentials(void *arg)
{
    struct attempt *attempt = arg;
    int error = credentials_use(&attempt->client->credentials, attempt->tunnel->session);

    tunnel_verdict(attempt->tunnel, attempt->handshake, error == 0);
}

void pull_certificate(struct attempt *attempt, uint32_t handshake)
{
    // It may have been an update, and only a new login brings the server's options again.
    if (session_has_missed(attempt->tunnel->session)) {
        log_notice("A message from the server came before this process could read it");
        client_retry(attempt->client, "message-lost");
        return;
    }
    attempt->handshake = handshake;
    attempt->handshake_ms = clock_ms();
    credentials_obtain(&attempt->client->credentials, send_credentials, attempt);
}

// The server's messages cannot be read until the next handshake. So that is made now, unless it
// might trouble a person: with a question here, or with a second factor that is meant for logins.
void pull_resume(struct attempt *attempt)
{
    const struct saved_credentials *kept = &attempt->client->credentials.kept;
    const struct config *config = attempt->config;
    bool has_password = kept->login.complete && !config->login.static_challenge;

    if (!config->login.auth_user_pass || kept->token.complete ||
        (has_password && config->tls.reneg_sec)) {
        session_renegotiate(attempt->tunnel->session);
        tunnel_wake(attempt->tunnel);
    }
}

static void request_push(evutil_socket_t fd, short events, void *arg)
{
    struct attempt *attempt = arg;
    uint64_t now = clock_ms();

    if (now >= attempt->push_deadline) {
        log_error("No reply from server to push requests");
        client_retry(attempt->client, "no-push-reply");
        return;
    }
    log_info("SENT CONTROL: 'PUSH_REQUEST'");
    tunnel_send(attempt->tunnel, "PUSH_REQUEST");
    timer_set(attempt->push_timer, MIN(now + PUSH_REQUEST_MS, attempt->push_deadline));
}

void pull_login(struct attempt *attempt, uint32_t handshake)
{
    tunnel_verdict(attempt->tunnel, handshake, true);
    if (attempt->authenticated)
        return;
    attempt->push_timer = evtimer_new(attempt->control->base, request_push, attempt);
    if (!attempt->push_timer)
        control_out_of_memory();
    attempt->push_deadline =
        MAX(attempt->push_deadline, clock_ms() + attempt->config->tls.hand_window * SECOND_MS);
    timer_set_in(attempt->push_timer, FIRST_PUSH_REQUEST_MS);
    attempt_peer_authenticated(attempt);
    frontend_state(attempt->control, "GET_CONFIG", NULL);
}

// ---- Pushed options ----

static bool is_token(const char *option)
{
    return strncmp(option + strspn(option, " ?"), TOKEN_OPTION, strlen(TOKEN_OPTION)) == 0;
}

// `options` is split at its commas. Tokens are secrets, and stay out of the log.
static void log_options(const char *kind, const char *options, size_t size)
{
    char text[LOG_LINE_MAX] = "";
    size_t length = 0;

    for (const char *at = options; at < options + size && length < sizeof(text);
         at += strlen(at) + 1)
        length += snprintf(text + length, sizeof(text) - length, ",%s",
                           is_token(at) ? TOKEN_OPTION " [hidden]" : at);
    log_info("PUSH: Received control message: '%s%s'", kind, text);
}

int pull_apply(struct attempt *attempt, const char *options, size_t size)
{
    if (evbuffer_get_length(attempt->pushed) + size > PUSHED_MAX) {
        log_error("The server has pushed more than %u bytes of options", PUSHED_MAX);
        return -E2BIG;
    }
    for (const char *at = options; at < options + size; at += strlen(at) + 1) {
        int error = *at ? config_apply_pushed(attempt->config, at) : 0;

        if (error < 0)
            return error;
        if (!is_token(at) && evbuffer_add(attempt->pushed, at, strlen(at) + 1) < 0)
            return -ENOMEM;
    }
    return 0;
}

// Once the tunnel is set up, a PUSH_REPLY can only renew the token.
static void renew_token(struct attempt *attempt, const char *options, size_t size)
{
    struct config *scratch = config_copy(attempt->control->config, 0);

    if (!scratch)
        control_out_of_memory();
    for (const char *at = options; at < options + size; at += strlen(at) + 1) {
        if (is_token(at))
            config_apply_pushed(scratch, at);
    }
    credentials_take_token(&attempt->client->credentials, scratch);
    config_free(scratch);
}

static void finish_pull(struct attempt *attempt)
{
    const struct config_data *data = &attempt->config->data;
    struct tunnel *tunnel = attempt->tunnel;
    struct agreement agreement = {
        .peer_id = data->peer_id,
        .exporter = !!(data->protocol_flags & PROTOCOL_TLS_EKM),
        .dynamic_wrap = !!(data->protocol_flags & PROTOCOL_DYN_TLS_CRYPT),
        .exit_message = !!(data->protocol_flags & PROTOCOL_CC_EXIT),
        .epoch = !!(data->protocol_flags & PROTOCOL_AEAD_EPOCH),
    };

    if (negotiate_as_client(&agreement, attempt->config,
                            data->cipher_pushed ? (int)data->cipher : -1,
                            session_peer(tunnel->session)->options) < 0) {
        client_retry(attempt->client, "process-push-msg-failed");
        return;
    }
    attempt->pulled = true;
    event_del(attempt->push_timer);
    frontend_echo(attempt->control, attempt->config, attempt->control->config->client.echo.count);
    credentials_take_token(&attempt->client->credentials, attempt->config);
    tunnel_attach(tunnel, 0, &agreement);
    attempt_open_device(attempt);
}

// Returns the size.
static size_t split_options(char options[SESSION_MESSAGE_MAX + 1], const char *text)
{
    size_t size = strnlen(text, SESSION_MESSAGE_MAX) + 1;

    for (size_t i = 0; i < size; i++)
        options[i] = text[i] == ',' || i == size - 1 ? '\0' : text[i];
    return size;
}

static void take_update(struct attempt *attempt, const char *text)
{
    char options[SESSION_MESSAGE_MAX + 1];
    size_t size = split_options(options, text);

    log_options("PUSH_UPDATE", options, size);
    if (update_take(attempt, options, size) < 0)
        client_retry(attempt->client, "process-push-msg-failed");
}

static void take_push(struct attempt *attempt, const char *text)
{
    char options[SESSION_MESSAGE_MAX + 1];
    size_t size = split_options(options, text);
    int error;

    log_options("PUSH_REPLY", options, size);
    if (attempt->pulled) {
        renew_token(attempt, options, size);
        return;
    }
    attempt->config->client.push_continuation = 0;
    error = pull_apply(attempt, options, size);
    explicit_bzero(options, size);
    if (error < 0)
        client_retry(attempt->client, "process-push-msg-failed");
    else if (attempt->config->client.push_continuation != 2)
        finish_pull(attempt);
}

// ---- Other messages ----

static void take_refusal(struct attempt *attempt, const struct notice *notice)
{
    struct client *client = attempt->client;
    enum refusal refusal = credentials_refused(&client->credentials, notice);

    log_error("AUTH: Received control message: AUTH_FAILED%s%s", *notice->text ? "," : "",
              notice->text);
    if (refusal == REFUSAL_OF_TOKEN || notice->kind == NOTICE_CHALLENGE)
        client->advance = ADVANCE_NONE;
    else if (refusal == REFUSAL_REPEAT)
        client->backoff = SAME_PASSWORD_PAUSE;
    management_notify(attempt->control->management, "PASSWORD:Verification Failed: 'Auth'%s%s%s",
                      *notice->text ? " ['" : "", notice->text, *notice->text ? "']" : "");
    if (refusal == REFUSAL_FINAL)
        client_give_up(client, 0, "auth-failure");
    else
        client_retry(client,
                     refusal == REFUSAL_OF_TOKEN ? "auth-failure (auth-token)" : "auth-failure");
}

static void take_pending(struct attempt *attempt, const struct notice *notice)
{
    const struct config_tls *tls = &attempt->config->tls;
    char detail[32];
    unsigned seconds = notice->seconds ? notice->seconds : (unsigned)tls->hand_window;

    seconds = MIN(seconds, (unsigned)MAX(tls->reneg_sec / 2, tls->hand_window));
    log_notice("AUTH_PENDING received, extending handshake timeout to %u s", seconds);
    snprintf(detail, sizeof(detail), "timeout %u", seconds);
    if (!attempt->connected)
        frontend_state(attempt->control, "AUTH_PENDING", detail);
    // Counted from the start of the handshake, so that repeating it gains a server nothing.
    attempt->push_deadline = attempt->handshake_ms + seconds * SECOND_MS;
    session_extend(attempt->tunnel->session, attempt->push_deadline);
    tunnel_wake(attempt->tunnel);
}

void pull_message(struct attempt *attempt, const char *message)
{
    struct client *client = attempt->client;
    struct notice notice = notice_parse(message);

    switch (notice.kind) {
    case NOTICE_PUSH_REPLY:
        if (attempt->authenticated)
            take_push(attempt, notice.text);
        break;
    case NOTICE_PUSH_UPDATE:
        if (attempt->pulled)
            take_update(attempt, notice.text);
        break;
    case NOTICE_AUTH_FAILED:
    case NOTICE_CHALLENGE:
        take_refusal(attempt, &notice);
        break;
    case NOTICE_TEMPORARY_FAILURE:
        log_error("AUTH: Received control message: %s", message);
        client->advance = notice.advance;
        client->backoff = notice.seconds;
        client_retry(client, "auth-temp-failure");
        break;
    case NOTICE_AUTH_PENDING:
        take_pending(attempt, &notice);
        break;
    case NOTICE_INFO:
    case NOTICE_INFO_PRE:
        log_notice("Info command was pushed by server ('%s')", notice.text);
        management_notify(attempt->control->management, "INFOMSG:%s", notice.text);
        break;
    case NOTICE_RESTART:
        log_notice("Connection reset command was pushed by server ('%s')", message);
        if (!notice.keep_password)
            credentials_forget_password(&client->credentials);
        management_notify(attempt->control->management,
                          "NOTIFY:info,server-pushed-connection-reset,%s", notice.text);
        client->advance = notice.advance;
        client_retry(client, "server-pushed-connection-reset");
        break;
    case NOTICE_HALT:
        log_notice("Halt command was pushed by server ('%s')", notice.text);
        management_notify(attempt->control->management, "NOTIFY:info,server-pushed-halt,%s",
                          notice.text);
        client_give_up(client, 0, "server-pushed-halt");
        break;
    case NOTICE_UNKNOWN:
        log_warning("Received unknown control message: %s", message);
        break;
    }
}

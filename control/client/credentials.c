#include "control/client/credentials.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/messages/file_request.h"
#include "config/text.h"
#include "control/core/states.h"
#include "control/management/management.h"
#include "control/protocol/session.h"

static void save(struct credentials *credentials)
{
    state_save_as(credentials->control, STATE_CREDENTIALS, 0, true, &credentials_format,
                  &credentials->kept, -1);
}

// In any order, since remote-random draws a new one.
static void digest_issuer(const struct config *config, uint8_t issuer[SHA256_DIGEST_LENGTH])
{
    const struct config_blob *login = &config->login.credentials;

    SHA256(login->data, login->size, issuer);
    for (unsigned i = 0; i < config->connections.count; i++) {
        const char *remote = config->connections.items[i].remote;
        uint8_t digest[SHA256_DIGEST_LENGTH];

        SHA256((const uint8_t *)remote, remote ? strlen(remote) : 0, digest);
        for (size_t at = 0; at < sizeof(digest); at++)
            issuer[at] += digest[at];
    }
}

void credentials_init(struct credentials *credentials, struct control *control)
{
    const struct state *state = state_next(control, STATE_CREDENTIALS, NULL);
    uint8_t issuer[SHA256_DIGEST_LENGTH] = {0};

    *credentials = (struct credentials){.control = control};
    if (state_load(state, &credentials_format, &credentials->kept, sizeof(credentials->kept)) &&
        control->resumed)
        return;
    // After SIGHUP the files may name another server, or another user.
    digest_issuer(control->config, issuer);
    if (memcmp(issuer, credentials->kept.issuer, sizeof(issuer)) != 0)
        login_forget(&credentials->kept.token);
    memcpy(credentials->kept.issuer, issuer, sizeof(issuer));
    if (control->config->login.credentials.data)
        login_forget(&credentials->kept.login);
}

void credentials_clear(struct credentials *credentials)
{
    credentials_cancel(credentials);
    explicit_bzero(credentials, sizeof(*credentials));
}

// A file is read afresh each time, since it may hold a password that another program renews.
static int read_configured(struct credentials *credentials)
{
    const struct config_blob *configured = &credentials->control->config->login.credentials;
    struct asked_login *login = &credentials->kept.login;
    struct config_store *scratch;
    const char *text = NULL;
    char *bytes;
    size_t size;
    int error;

    login_forget(login);
    if (!configured->data)
        return 0;
    scratch = store_new(NULL, SIZE_MAX);
    if (!scratch)
        control_out_of_memory();
    if (file_request_read(FILE_CREDENTIALS, NULL, CONFIG_MAX_FILE_SIZE, &bytes, &size) == 0) {
        text = text_decode(scratch, (const uint8_t *)bytes, size);
        explicit_bzero(bytes, size);
        free(bytes);
    }
    error = login_parse(login, text && *text ? text : (const char *)configured->data);
    store_release(scratch);
    return error;
}

static void answered(void *arg, bool success)
{
    struct credentials *credentials = arg;

    if (!success) {
        control_stop(credentials->control, 1, "auth-failure");
        return;
    }
    credentials->challenged = false;
    if (!credentials->control->config->login.auth_nocache)
        save(credentials);
    credentials->done(credentials->arg);
}

void credentials_obtain(struct credentials *credentials, void (*done)(void *arg), void *arg)
{
    const struct config_login *config = &credentials->control->config->login;
    struct asked_login *login = &credentials->kept.login;
    struct ask *ask = &credentials->ask;

    credentials_cancel(credentials);
    if (!config->auth_user_pass || login->complete || credentials->kept.token.complete) {
        done(arg);
        return;
    }
    credentials->done = done;
    credentials->arg = arg;
    *ask = (struct ask){.control = credentials->control,
                        .login = login,
                        .type = "Auth",
                        .challenge = config->static_challenge,
                        .echo = config->static_challenge_echo,
                        .concat = config->static_challenge_concat,
                        .username_only = config->username_only,
                        .done = answered,
                        .arg = credentials};
    if (credentials->challenged) {
        login_forget(login);
        memcpy(login->username, credentials->challenge.username, sizeof(login->username));
        ask->challenge = credentials->challenge.prompt;
        ask->state = credentials->challenge.state;
        ask->echo = credentials->challenge.echo;
        ask->username_only = false;
        ask_start(ask);
    } else if (read_configured(credentials) < 0) {
        answered(credentials, false);
    } else if (login->complete && !ask->challenge) {
        answered(credentials, true);
    } else {
        ask_start(ask);
    }
}

void credentials_cancel(struct credentials *credentials)
{
    ask_cancel(&credentials->ask);
}

int credentials_use(struct credentials *credentials, struct session *session)
{
    const struct config_login *config = &credentials->control->config->login;
    struct asked_login *login = &credentials->kept.login;
    const struct asked_login *used =
        credentials->kept.token.complete ? &credentials->kept.token : login;
    int error = 0;

    if (used == login && !config->auth_user_pass)
        return 0;
    error = session_set_login(session, used->username, used->password);
    if (error < 0)
        log_error("Cannot send the user name and password: %s", strerror(-error));
    if (config->auth_nocache) {
        // The name stays, to go with any token.
        explicit_bzero(login->password, sizeof(login->password));
        login->complete = false;
    }
    return error;
}

void credentials_take_token(struct credentials *credentials, const struct config *config)
{
    struct asked_login *token = &credentials->kept.token;
    const char *username = config->login.auth_token_user;

    if (!config->login.auth_token)
        return;
    if (!username && !token->complete)
        username = credentials->kept.login.username;
    if (username)
        snprintf(token->username, sizeof(token->username), "%s", username);
    snprintf(token->password, sizeof(token->password), "%s", config->login.auth_token);
    token->complete = token->username[0];
    management_notify(credentials->control->management, "PASSWORD:Auth-Token:%s", token->password);
    save(credentials);
}

void credentials_forget_password(struct credentials *credentials)
{
    login_forget(&credentials->kept.login);
    save(credentials);
}

void credentials_forget(struct credentials *credentials)
{
    login_forget(&credentials->kept.token);
    credentials_forget_password(credentials);
}

enum refusal credentials_refused(struct credentials *credentials, const struct notice *notice)
{
    const struct control *control = credentials->control;
    enum config_auth_retry retry =
        management_auth_retry(control->management, control->config->login.auth_retry);

    if (credentials->kept.token.complete) {
        login_forget(&credentials->kept.token);
        save(credentials);
        return REFUSAL_OF_TOKEN;
    }
    if (retry != AUTH_RETRY_INTERACT)
        return retry == AUTH_RETRY_NONE ? REFUSAL_FINAL : REFUSAL_REPEAT;
    credentials_forget(credentials);
    credentials->challenged = notice->kind == NOTICE_CHALLENGE &&
                              challenge_parse(&credentials->challenge, notice->text) == 0;
    return REFUSAL_ASK;
}

// Usernames and passwords: who checks them, the tokens that stand in for them, and logins that are
// finished elsewhere, in a browser or by a challenge.
#include <errno.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <sys/param.h>

#include "control/auth/keyfile.h"
#include "control/core/states.h"
#include "control/server/login.h"

#define MESSAGE_SIZE 1024 // the most that every client reads

bool passwords_would_be_required(const struct server *server, const struct config *config)
{
    return config->management.client_auth ||
           config->hooks.scripts[SCRIPT_AUTH_USER_PASS_VERIFY].argv ||
           hooks_plugins_want(server->control->hooks, HOOK_AUTH_USER_PASS_VERIFY);
}

bool passwords_are_required(const struct server *server)
{
    return passwords_would_be_required(server, server->control->config);
}

int passwords_check_config(const struct server *server, const struct config *config)
{
    if (passwords_would_be_required(server, config) ||
        (config->tls.verify_client_cert == CLIENT_CERT_REQUIRE &&
         !config->login.username_as_common_name))
        return 0;
    log_error("%s needs something that checks passwords, and no plugin here does",
              config->login.username_as_common_name ? "username-as-common-name"
                                                    : "verify-client-cert none or optional");
    return -EINVAL;
}

static bool uses_tokens(const struct instance *instance)
{
    return instance->config->login.gen_token && passwords_are_required(instance->server);
}

static int read_secret(struct token_policy *policy, const struct config_blob *file)
{
    struct keyfile key;
    const char *cause = keyfile_parse(&key, KEYFILE_AUTH_TOKEN, file->data, file->size);

    if (cause)
        log_error("%s: %s", file->where, cause);
    else
        memcpy(policy->secret, key.bytes, sizeof(policy->secret));
    explicit_bzero(&key, sizeof(key));
    return cause ? -EINVAL : 0;
}

static int make_secret(struct token_policy *policy)
{
    if (RAND_priv_bytes(policy->secret, sizeof(policy->secret)) == 1)
        return 0;
    log_error("There are no random numbers for the secret of auth-gen-token");
    return -EIO;
}

static bool has_random_secret(const struct config *config)
{
    return config->login.gen_token && !config->login.token_secret.data;
}

static void save_secret(struct server *server)
{
    state_save(server->control, STATE_TOKEN_SECRET, 0, false, server->tokens.secret,
               sizeof(server->tokens.secret), -1);
}

int passwords_restart(struct server *server)
{
    const struct config *config = server->control->config;

    if (!has_random_secret(config) || config->tunnel.persist_key)
        return 0;
    if (make_secret(&server->tokens) < 0)
        return -EIO;
    save_secret(server);
    return 0;
}

int passwords_open(struct server *server)
{
    const struct config_login *config = &server->control->config->login;
    const struct state *saved = state_next(server->control, STATE_TOKEN_SECRET, NULL);
    struct token_policy *policy = &server->tokens;

    policy->lifetime = (uint32_t)config->token_lifetime;
    policy->renewal = (uint32_t)config->token_renewal;
    if (!config->gen_token)
        return 0;
    if (config->token_secret.data)
        return read_secret(policy, &config->token_secret);
    if (!saved || saved->size != sizeof(policy->secret))
        return make_secret(policy);
    memcpy(policy->secret, saved->data, saved->size);
    return 0;
}

int passwords_start(struct server *server)
{
    const struct config *config = server->control->config;
    struct instance *instance;

    // Only now is it known what the plugins do.
    if (passwords_check_config(server, config) < 0)
        return -EINVAL;
    if (has_random_secret(config))
        save_secret(server);
    // These are an earlier process's clients. How old their tokens are is not known.
    TAILQ_FOREACH (instance, &server->instances, next)
        if (!instance->retired)
            passwords_renew_later(instance, 2);
    return 0;
}

static enum outcome deny(struct instance *instance, enum end_reason why, const char *reason)
{
    char message[MESSAGE_SIZE];

    log_warning("%sTLS Auth Error: Auth Username/Password verification failed for peer",
                instance->tunnel->name);
    snprintf(message, sizeof(message), "AUTH_FAILED%s%s", *reason ? "," : "", reason);
    return login_refuse(instance, why, message);
}

static enum outcome describe_token(struct instance *instance, enum token_state state)
{
    struct variables *variables = &instance->tunnel->variables;
    char id[TOKEN_ID_TEXT_SIZE];

    if (token_session_id(&instance->token, (uint64_t)time(NULL), id) < 0)
        return login_put_off(instance, REASON_INTERNAL, "The server has no random numbers");
    variables_set(variables, "session_id", id);
    variables_set(variables, "session_state", token_state_name(state, &instance->token));
    return STEP_PASSED;
}

enum outcome passwords_check_token(struct instance *instance)
{
    const struct session_peer *peer = session_peer(instance->tunnel->session);
    const struct config_login *config = &instance->config->login;
    enum token_state state;

    if (!passwords_are_required(instance->server))
        return STEP_PASSED;
    if (!*peer->username && !config->auth_user_pass_optional) {
        log_warning("%sTLS Auth Error: Auth Username/Password was not provided by peer",
                    instance->tunnel->name);
        return login_refuse(instance, REASON_NO_PASSWORD, "AUTH_FAILED");
    }
    if (!config->gen_token)
        return STEP_PASSED;
    state = token_check(&instance->server->tokens, &instance->token, instance->username,
                        peer->password, (uint64_t)time(NULL));
    // A token that was made for no username vouches for none, whichever one came with it.
    if ((state == TOKEN_VALID || state == TOKEN_EXPIRED) && instance->token.empty_user) {
        if (!config->token_external_auth || !instance->login->is_first)
            return deny(instance, REASON_TOKEN_INVALID, "");
        instance->username[0] = '\0';
        variables_set(&instance->tunnel->variables, "username", "");
    }
    if (config->token_external_auth)
        return describe_token(instance, state);
    if (state == TOKEN_EXPIRED)
        return deny(instance, REASON_TOKEN_EXPIRED, "SESSION: token expired");
    if (state == TOKEN_INVALID)
        return deny(instance, REASON_TOKEN_INVALID, "");
    instance->login->by_token = state == TOKEN_VALID;
    if (instance->login->by_token)
        log_info("%sTLS: Username/auth-token authentication succeeded for username '%s'",
                 instance->tunnel->name, instance->username);
    return STEP_PASSED;
}

// The password is in no set of variables but this one, which the caller must clear.
static struct variables with_password(const struct instance *instance)
{
    const struct tunnel *tunnel = instance->tunnel;
    struct variables variables = {.failed = tunnel->variables.failed};

    variables_merge(&variables, tunnel->variables.bytes, tunnel->variables.size);
    variables_set(&variables, "password", session_peer(tunnel->session)->password);
    return variables;
}

static bool offers_method(const struct instance *instance, const char *method)
{
    char offers[256], *rest = offers;

    if (!peer_info_find(session_peer(instance->tunnel->session)->info, "IV_SSO", offers,
                        sizeof(offers)))
        return false;
    for (const char *offer; (offer = strsep(&rest, ","));)
        if (strcmp(offer, method) == 0)
            return true;
    return false;
}

int passwords_send_pending(struct instance *instance, unsigned seconds, const char *extra)
{
    const struct config_tls *tls = &instance->config->tls;
    struct tunnel *tunnel = instance->tunnel;
    uint32_t proto = peer_info_number(session_peer(tunnel->session)->info, "IV_PROTO");
    char message[MESSAGE_SIZE] = "AUTH_PENDING";

    if (strlen("INFO_PRE,") + strlen(extra) >= sizeof(message))
        return -EMSGSIZE;
    seconds = MIN(seconds, (unsigned)MAX(tls->reneg_sec / 2, tls->hand_window));
    session_extend(tunnel->session, clock_ms() + seconds * SECOND_MS);
    if (proto & PROTO_PENDING_KEYWORDS)
        snprintf(message, sizeof(message), "AUTH_PENDING,timeout %u", seconds);
    tunnel_send(tunnel, message);
    snprintf(message, sizeof(message), "INFO_PRE,%s", extra);
    return tunnel_send(tunnel, message);
}

static void on_pending(void *arg, unsigned seconds, const char *method, const char *extra)
{
    struct instance *instance = arg;
    char reason[160];

    if (!offers_method(instance, method)) {
        snprintf(reason, sizeof(reason),
                 "Authentication failed, required pending auth method '%.64s' not supported",
                 method);
        deny(instance, REASON_AUTH_METHOD, reason);
    } else if (passwords_send_pending(instance, seconds, extra) < 0) {
        deny(instance, REASON_SCRIPT_FAILED, "");
    }
}

static enum outcome judge(struct instance *instance, enum end_reason refusal)
{
    if (instance->login->answer != ANSWER_YES)
        return deny(instance, refusal, instance->login->text);
    log_info("%sTLS: Username/Password authentication succeeded for username '%s'",
             instance->tunnel->name, instance->username);
    return STEP_PASSED;
}

enum outcome passwords_ask_hooks(struct instance *instance)
{
    struct login *login = instance->login;

    if (login->by_token ||
        !hooks_want(instance->server->control->hooks, HOOK_AUTH_USER_PASS_VERIFY))
        return STEP_PASSED;
    if (login->answer != ANSWER_UNASKED)
        return judge(instance, REASON_PASSWORD);

    struct variables variables = with_password(instance);
    struct hook_call *call =
        tunnel_run_hook(instance->tunnel, &(struct hook_request){.hook = HOOK_AUTH_USER_PASS_VERIFY,
                                                                 .variables = &variables,
                                                                 .done = login_take_answer,
                                                                 .pending = on_pending,
                                                                 .arg = instance});

    variables_clear(&variables);
    return login_await(instance, call);
}

enum outcome passwords_ask_management(struct instance *instance)
{
    if (instance->login->by_token || !instance->config->management.client_auth)
        return STEP_PASSED;
    if (instance->login->answer != ANSWER_UNASKED)
        return judge(instance, REASON_MANAGEMENT);

    struct variables variables = with_password(instance);
    bool complete = !variables.failed;

    if (complete)
        managed_ask(instance, &variables);
    variables_clear(&variables);
    return complete ? STEP_WAITING : deny(instance, REASON_INTERNAL, "");
}

static void on_response_handled(void *login, bool accepted, const char *text)
{
    ((struct login *)login)->challenge_call = NULL;
}

void passwords_take_response(struct instance *instance, const char *response)
{
    struct login *login = instance->login;

    // One at a time, so that a client cannot start scripts at will.
    if (!login || login->answer != ANSWER_AWAITED || login->challenge_call)
        return;
    if (login->asks_management)
        managed_tell_response(instance, response);
    login->challenge_call =
        tunnel_run_hook(instance->tunnel, &(struct hook_request){.hook = HOOK_CLIENT_CRRESPONSE,
                                                                 .data = response,
                                                                 .data_size = strlen(response),
                                                                 .done = on_response_handled,
                                                                 .arg = login});
}

void passwords_renew_later(struct instance *instance, unsigned share)
{
    uint32_t renewal = instance->server->tokens.renewal;
    int rekey = instance->config->tls.reneg_sec;

    // Each renegotiation brings a new token anyway.
    if (uses_tokens(instance) && renewal && (rekey == 0 || renewal < (uint32_t)rekey))
        timer_set_in(instance->timer, renewal * SECOND_MS / share);
}

bool passwords_issue_token(struct instance *instance, char token[TOKEN_TEXT_SIZE])
{
    if (!uses_tokens(instance) || token_issue(&instance->server->tokens, &instance->token,
                                              instance->username, (uint64_t)time(NULL), token) < 0)
        return false;
    tunnel_save(instance->tunnel);
    passwords_renew_later(instance, 1);
    return true;
}

void passwords_renew_token(struct instance *instance)
{
    char token[TOKEN_TEXT_SIZE], message[TOKEN_TEXT_SIZE + 32];

    // A key that is still being checked gets its token when it has passed.
    if (!instance->pushed || instance->login || !passwords_issue_token(instance, token))
        return;
    snprintf(message, sizeof(message), "PUSH_REPLY,auth-token %s", token);
    tunnel_send(instance->tunnel, message);
    explicit_bzero(token, sizeof(token));
    explicit_bzero(message, sizeof(message));
}

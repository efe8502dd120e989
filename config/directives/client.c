// A client that pulls its settings, and logins on both sides.
#include <stdlib.h>

#include "common/base64.h"
#include "config/parser.h"

#define MAX_ECHOES 256
#define MAX_USERNAME 127 // as in OpenVPN

static void set_client(struct parser *parser, const struct line *line)
{
    parser->config->client.pull = parser->config->tls.client = true;
}

static void add_pull_filter(struct parser *parser, const struct line *line)
{
    int action = parse_choice(parser, line->args[0], "accept|ignore|reject");
    struct config_pull_filter filter = {(unsigned)action, line->args[1]};

    if (text_typography(filter.text) != NULL)
        parser_error(parser, "'%s' would match nothing", filter.text);
    else if (action >= 0)
        STORE_APPEND(parser->store, parser->config->client.pull_filters, filter);
}

static void set_resolv_retry(struct parser *parser, const struct line *line)
{
    int *seconds = &parser->config->client.resolv_retry;

    if (word_is(line->args[0], "infinite"))
        *seconds = CONFIG_FOREVER;
    else
        parse_number(parser, line->args[0], 0, CONFIG_FOREVER, seconds);
}

static void add_echo(struct parser *parser, const struct line *line)
{
    const char *text = line->count > 0 ? line->args[0] : "";

    for (unsigned i = 1; i < line->count; i++)
        text = store_printf(parser->store, "%s %s", text, line->args[i]);
    if (parser->config->client.echo.count < MAX_ECHOES)
        STORE_APPEND(parser->store, parser->config->client.echo, text);
}

const struct directive client_directives[] = {
    {"client", "", 0, CALL(set_client), "pull and tls-client."},
    {"pull", "", TLS_ONLY, FLAG(client.pull), "Take settings from the server."},
    {"pull-filter", "accept|ignore|reject TEXT", 0, CALL(add_pull_filter),
     "What to do with pushed options that start with this text."},
    {"route-nopull", "", 0, FLAG(client.route_nopull),
     "Take no routes or DNS settings from the server."},
    {"allow-pull-fqdn", "", 0, FLAG(client.allow_pull_fqdn), "Allow names in pushed routes."},
    {"remote-random", "", 0, FLAG(client.remote_random), "Try the remotes in random order."},
    {"remote-random-hostname", "", 0, FLAG(client.remote_random_hostname),
     "Put a random label before the remote's name."},
    {"resolv-retry", "SECONDS|infinite", 0, CALL(set_resolv_retry),
     "How long to try to resolve a remote. Default infinite."},
    {"preresolve", "", 0, FLAG(client.preresolve),
     "Look up every remote, proxy and `local` at the start, and keep the answers."},
    {"connect-retry-max", "COUNT", CONNECTION, NUMBER(client.connect_retry_max, 0, INT_MAX),
     "Exit after trying each remote this often."},
    {"persist-local-ip", "", 0, FLAG(client.persist_local_ip),
     "Do not resolve `local` again on a restart."},
    {"persist-remote-ip", "", 0, FLAG(client.persist_remote_ip),
     "Return to the same address on a restart."},
    {"echo", "[TEXT] ...", PUSHED, CALL(add_echo), "Pass text to the management interface."},
    {"push-continuation", "1|2", PUSHED | NOT_IN_FILE, NUMBER(client.push_continuation, 0, 2),
     "Joins the parts of a long push."},
    {0},
};

static void set_auth_user_pass(struct parser *parser, const struct line *line)
{
    struct config_login *login = &parser->config->login;

    login->auth_user_pass = true;
    if (line->block == NULL && word_is(line->args[0], "username-only"))
        login->username_only = true;
    else if (line->count > 0 && strcmp(line->args[0], "stdin") != 0)
        parse_blob(parser, &login->credentials, line->args[0], line->block);
}

static void set_static_challenge(struct parser *parser, const struct line *line)
{
    struct config_login *login = &parser->config->login;

    login->static_challenge = line->args[0];
    login->static_challenge_echo = parse_choice(parser, line->args[1], "0|1") == 1;
    login->static_challenge_concat =
        line->count > 2 && parse_choice(parser, line->args[2], "scrv1|concat") == 1;
}

static void override_username(struct parser *parser, const struct line *line)
{
    const char *name = line->args[0];
    size_t length = 0;

    while ((uint8_t)name[length] >= ' ' && name[length] != 0x7f)
        length++;
    if (length == 0 || length > MAX_USERNAME || name[length] != '\0')
        parser_error(parser, "needs a name of 1 to %d bytes, with no control character",
                     MAX_USERNAME);
    else
        parser->config->instance.username = name;
}

static void set_auth_token_user(struct parser *parser, const struct line *line)
{
    size_t length = strlen(line->args[0]);
    char *name = store_alloc(parser->store, length + 1);
    int size = name != NULL ? base64_decode((uint8_t *)name, length, line->args[0], length) : -1;

    for (int i = 0; i < size; i++)
        if ((uint8_t)name[i] < ' ')
            size = -1;
    if (size < 0)
        parser_error(parser, "is not a user name in base64");
    else
        parser->config->login.auth_token_user = name;
}

static void set_gen_token(struct parser *parser, const struct line *line)
{
    struct config_login *login = &parser->config->login;
    unsigned numbers = line->count;

    login->gen_token = true;
    login->token_external_auth = numbers > 0 && word_is(line->args[numbers - 1], "external-auth");
    numbers -= login->token_external_auth;
    if (numbers > 0)
        parse_number(parser, line->args[0], 0, INT_MAX, &login->token_lifetime);
    if (numbers > 1)
        parse_number(parser, line->args[1], 0, CONFIG_FOREVER, &login->token_renewal);
    if (numbers > 2)
        parse_choice(parser, line->args[2], "external-auth");
}

const struct directive login_directives[] = {
    {"auth-user-pass", "[FILE|username-only]", INLINE | TLS_ONLY, CALL(set_auth_user_pass),
     "Log in with a user name and password, asking for what the file lacks, or for the name alone."},
    {"auth-nocache", "", 0, FLAG(login.auth_nocache), "Forget a typed password after use."},
    {"auth-retry", "none|nointeract|interact", 0, CHOICE(login.auth_retry, AUTH_RETRY_NONE),
     "What to do when the login fails. Default none: exit."},
    {"static-challenge", "TEXT 0|1 [scrv1|concat]", 0, CALL(set_static_challenge),
     "Ask for one more answer with the password; 1 shows it as typed, and concat just appends it."},
    {"auth-token", "TOKEN", PUSHED | PER_CLIENT, STRING(login.auth_token),
     "Use this in place of the password from now on."},
    {"auth-token-user", "BASE64", PUSHED | PER_CLIENT, CALL(set_auth_token_user),
     "The user name that goes with the token."},
    {"override-username", "NAME", PER_CLIENT | NOT_IN_FILE, CALL(override_username),
     "Know this client by another user name once it is in."},
    {"verify-client-cert", "require|optional|none", SERVER_ONLY,
     CHOICE(tls.verify_client_cert, CLIENT_CERT_REQUIRE), "Whether clients need a certificate."},
    {"auth-user-pass-optional", "", SERVER_ONLY, FLAG(login.auth_user_pass_optional),
     "Let a client without a password reach the checks."},
    {"username-as-common-name", "", SERVER_ONLY, FLAG(login.username_as_common_name),
     "Know clients by their user name."},
    {"auth-gen-token", "[LIFETIME] [RENEWAL] [external-auth]", SERVER_ONLY, CALL(set_gen_token),
     "Give clients a token to renegotiate with."},
    {"auth-gen-token-secret", "FILE", INLINE, BLOB(login.token_secret),
     "Sign tokens with this key, so that they outlast a restart."},
    {0},
};

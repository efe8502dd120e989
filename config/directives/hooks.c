// Scripts, plugins and the management interface.
#include <ctype.h>

#include "config/parser.h"

#define MAX_VARIABLES 256
#define MAX_PLUGINS 16

static void put_variable(struct parser *parser, const char *name, const char *value)
{
    struct config_hooks *hooks = &parser->config->hooks;
    unsigned at = 0;
    char *clean = store_alloc(parser->store, strlen(name) + 1);

    if (clean == NULL || !STORE_RESERVE(parser->store, hooks->setenv))
        return;
    for (size_t i = 0; name[i] != '\0'; i++)
        clean[i] = isalnum((uint8_t)name[i]) ? name[i] : (char)'_';
    while (at < hooks->setenv.count && strcmp(hooks->setenv.items[at].name, clean) != 0)
        at++;
    if (at == MAX_VARIABLES) {
        parser_error(parser, "there can be at most %d variables", MAX_VARIABLES);
        return;
    }
    hooks->setenv.items[at] = (struct config_variable){clean, value != NULL ? value : ""};
    hooks->setenv.count += at == hooks->setenv.count;
}

static void set_variable(struct parser *parser, const struct line *line)
{
    if (word_is(line->args[0], "FORWARD_COMPATIBLE") && word_is(line->args[1], "1"))
        parser->draft.forward_compatible = true;
    if (word_is(line->args[0], "PUSH_PEER_INFO"))
        parser->config->tls.push_peer_info = true;
    put_variable(parser, line->args[0], line->args[1]);
}

static void set_safe_variable(struct parser *parser, const struct line *line)
{
    if (strlen(line->args[0]) > 128 || (line->count > 1 && strlen(line->args[1]) > 255))
        parser_error(parser, "the name or the value is too long");
    else
        put_variable(parser, store_printf(parser->store, "OPENVPN_%s", line->args[0]),
                     line->args[1]);
}

static void set_script_security(struct parser *parser, const struct line *line)
{
    parse_number(parser, line->args[0], 0, 3, &parser->config->hooks.script_security);
    if (line->count > 1 && !word_is(line->args[1], "execve"))
        parser_error(parser, "'%s' is refused: scripts never run through a shell", line->args[1]);
}

static void set_password_script(struct parser *parser, const struct line *line)
{
    struct config_hooks *hooks = &parser->config->hooks;

    parse_command(parser, &hooks->scripts[SCRIPT_AUTH_USER_PASS_VERIFY], line->args[0]);
    hooks->password_via_file = parse_choice(parser, line->args[1], "via-env|via-file") == 1;
}

static void set_dns_updown(struct parser *parser, const struct line *line)
{
    struct config_hooks *hooks = &parser->config->hooks;

    hooks->dns_command = (struct config_command){0};
    if (word_is(line->args[0], "disable")) {
        hooks->dns_updown = DNS_UPDOWN_DISABLE;
    } else if (word_is(line->args[0], "force")) {
        hooks->dns_updown = DNS_UPDOWN_FORCE;
    } else {
        hooks->dns_updown = DNS_UPDOWN_COMMAND;
        parse_command(parser, &hooks->dns_command, line->args[0]);
    }
}

// A single argument is split again, and several are passed as they are.
static void add_plugin(struct parser *parser, const struct line *line)
{
    const char *const *words = line->args + 1;
    struct config_strings argv = {0};
    struct config_command plugin;
    struct text_words split;

    if (line->count == 2 && text_split(&split, line->args[1]) == NULL)
        words = split.words;
    STORE_APPEND(parser->store, argv, line->args[0]);
    for (; *words != NULL; words++)
        STORE_APPEND(parser->store, argv, store_string(parser->store, *words));
    STORE_APPEND(parser->store, argv, NULL);
    plugin =
        (struct config_command){argv.items, argv.count - 1, parser_where(parser, line->args[0])};
    if (parser->config->hooks.plugins.count == MAX_PLUGINS)
        parser_error(parser, "there can be at most %d", MAX_PLUGINS);
    else if (!parser->store->exhausted)
        STORE_APPEND(parser->store, parser->config->hooks.plugins, plugin);
}

#define LIVE (RELOADS | SERVER_RELOADS)

const struct directive hook_directives[] = {
    {"script-security", "LEVEL [execve]", LIVE, CALL(set_script_security),
     "2 allows scripts, and 3 gives them passwords in variables. Default 1."},
    {"script-parallel", "COUNT", LIVE, NUMBER(hooks.script_parallel, 1, 512),
     "How many scripts may run at once. Default 1, as in OpenVPN."},
    {"up", "COMMAND", LIVE, SCRIPT(SCRIPT_UP), "Run once the device is open."},
    {"down", "COMMAND", LIVE, SCRIPT(SCRIPT_DOWN), "Run once the device is closed."},
    {"down-pre", "", 0, FLAG(hooks.down_pre), "Run `down` before closing it."},
    {"up-delay", "", 0, FLAG(hooks.up_delay), "Open the device only once the peer has answered."},
    {"up-restart", "", 0, FLAG(hooks.up_restart), "Run `up` and `down` on restarts too."},
    {"route-up", "COMMAND", LIVE, SCRIPT(SCRIPT_ROUTE_UP), "Run after adding routes."},
    {"route-pre-down", "COMMAND", LIVE, SCRIPT(SCRIPT_ROUTE_PRE_DOWN),
     "Run before removing routes."},
    {"dns-updown", "COMMAND|disable|force", 0, CALL(set_dns_updown),
     "Who applies name servers: a command, nobody, or Penstock even beside `up`."},
    {"ipchange", "COMMAND", 0, SCRIPT(SCRIPT_IPCHANGE),
     "Run when the peer's address is known or changes."},
    {"tls-verify", "COMMAND", TLS_ONLY | LIVE, SCRIPT(SCRIPT_TLS_VERIFY),
     "Check each certificate of the peer's chain."},
    {"tls-export-cert", "DIRECTORY", TLS_ONLY | LIVE, STRING(hooks.tls_export_cert),
     "Put that certificate in a file there, named in peer_cert."},
    {"tls-crypt-v2-verify", "COMMAND", TLS_ONLY | LIVE, SCRIPT(SCRIPT_TLS_CRYPT_V2_VERIFY),
     "Check the metadata of a client's key."},
    {"auth-user-pass-verify", "COMMAND via-env|via-file", SERVER_ONLY | LIVE,
     CALL(set_password_script), "Check a user name and password."},
    {"client-crresponse", "COMMAND", SERVER_ONLY | LIVE, SCRIPT(SCRIPT_CLIENT_CRRESPONSE),
     "Check the answer to a challenge."},
    {"client-connect", "COMMAND", SERVER_ONLY | LIVE, SCRIPT(SCRIPT_CLIENT_CONNECT),
     "Admit a client, and give it settings."},
    {"client-disconnect", "COMMAND", SERVER_ONLY | LIVE, SCRIPT(SCRIPT_CLIENT_DISCONNECT),
     "Run when a client has left."},
    {"learn-address", "COMMAND", SERVER_ONLY | LIVE, SCRIPT(SCRIPT_LEARN_ADDRESS),
     "Run when an address gets or loses its client."},
    {"plugin", "MODULE [ARGUMENT] ...", 0, CALL(add_plugin), "Load an OpenVPN plugin."},
    {"setenv", "NAME [VALUE]", 0, CALL(set_variable),
     "Set a variable for scripts. `setenv opt DIRECTIVE` tolerates an unknown directive."},
    {"setenv-safe", "NAME [VALUE]", PUSHED, CALL(set_safe_variable),
     "Set OPENVPN_NAME for scripts."},
    {"tmp-dir", "DIRECTORY", 0, STRING(hooks.tmp_dir), "Where the files for scripts are made."},
    {0},
};

static void set_management(struct parser *parser, const struct line *line)
{
    struct config_management *management = &parser->config->management;

    management->address = line->args[0];
    management->unix_socket = word_is(line->args[1], "unix");
    if (!management->unix_socket && parse_host(parser, line->args[0]))
        parse_port(parser, line->args[1], &management->port);
    management->ask_password = line->count > 2 && strcmp(line->args[2], "stdin") == 0;
    management->password = (struct config_blob){0};
    if (line->count > 2 && !management->ask_password)
        parse_blob(parser, &management->password, line->args[2], NULL);
}

static void set_external_key(struct parser *parser, const struct line *line)
{
    struct config_management *management = &parser->config->management;

    management->external_key = true;
    for (unsigned i = 0; i < line->count; i++)
        if (parse_choice(parser, line->args[i], "nopadding|pkcs1|pss|digest") >= 0)
            STORE_APPEND(parser->store, management->external_key_flags, line->args[i]);
}

const struct directive management_directives[] = {
    {"management", "ADDRESS|PATH PORT|unix [PASSWORD-FILE|stdin]", 0, CALL(set_management),
     "Open the management interface."},
    {"management-client", "", 0, FLAG(management.connect_out),
     "Connect to that address instead of listening."},
    {"management-client-user", "USER", 0, STRING(management.client_user),
     "Admit only this user to a Unix socket."},
    {"management-client-group", "GROUP", 0, STRING(management.client_group),
     "Admit only this group to a Unix socket."},
    {"management-client-auth", "", SERVER_ONLY, FLAG(management.client_auth),
     "Let the management client decide logins."},
    {"management-hold", "", 0, FLAG(management.hold), "Wait for `hold release` before starting."},
    {"management-signal", "", 0, FLAG(management.signal),
     "Restart when the management client leaves."},
    {"management-forget-disconnect", "", 0, FLAG(management.forget_disconnect),
     "Forget passwords when it leaves."},
    {"management-up-down", "", 0, FLAG(management.up_down),
     "Tell it when the tunnel comes and goes."},
    {"management-log-cache", "LINES", 0, NUMBER(management.log_cache, 1, 1000000),
     "How much of the log to keep for it. Default 250."},
    {"management-query-passwords", "", 0, FLAG(management.query_passwords),
     "Ask it for passwords."},
    {"management-query-proxy", "", 0, FLAG(management.query_proxy), "Ask it which proxy to use."},
    {"management-query-remote", "", 0, FLAG(management.query_remote),
     "Ask it which remote to use."},
    {"management-external-key", "[PADDING] ...", TLS_ONLY, CALL(set_external_key),
     "Ask it to sign, in place of a key."},
    {"management-external-cert", "HINT", TLS_ONLY, STRING(management.external_cert),
     "Ask it for our certificate."},
    {0},
};

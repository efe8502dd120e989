// The table of commands, and those about the daemon itself. Replies keep OpenVPN's exact words,
// since programs match on them.
#include <signal.h>
#include <stdlib.h>

#include "common/util.h"
#include "config/text.h"
#include "control/core/status.h"
#include "control/management/management.h"
#include "control/management/management_internal.h"

#define VERB_MAX 15

enum {
    EXACT = 1,  // no arguments beyond `arguments`, as far as the error message goes
    SECRET = 2, // its arguments stay out of the log
};

struct management_command {
    const char *name;
    unsigned arguments, flags;
    void (*run)(struct management *management, const char *const *words);
    const char *usage, *help;
};

static void run_history(struct management *management, const char *const *words)
{
    enum history_kind kind = words[0][0] == 'l'   ? HISTORY_LOG
                             : words[0][0] == 's' ? HISTORY_STATE
                                                  : HISTORY_ECHO;

    if (!words[1])
        management_show_history(management, kind, 1);
    for (int i = 1; i <= 2 && words[i]; i++) {
        uint64_t count = UINT32_MAX;

        if (strcmp(words[i], "on") == 0 || strcmp(words[i], "off") == 0) {
            management->settings.live[kind] = words[i][1] == 'n';
            management_reply(management, "SUCCESS: real-time %s notification set to %s", words[0],
                             management->settings.live[kind] ? "ON" : "OFF");
        } else if (strcmp(words[i], "all") == 0 ||
                   (management_number(words[i], UINT32_MAX, &count) && count > 0)) {
            management_show_history(management, kind, (unsigned)count);
        } else {
            management_reply(management,
                             "ERROR: %s parameter must be 'on' or 'off' or some number n or 'all'",
                             words[0]);
        }
    }
}

static void run_status(struct management *management, const char *const *words)
{
    uint64_t version = management_config(management)->process.status_version;
    struct evbuffer *text = evbuffer_new();
    char *line;

    if (!text) {
        management_reply(management, "ERROR: status command failed");
        return;
    }
    if (words[1] && (!management_number(words[1], 3, &version) || version == 0))
        management_reply(management, "ERROR: bad status format version number");
    else
        management_supports(management,
                            management->daemon->status(management->daemon_arg, text, version),
                            "status");
    while ((line = evbuffer_readln(text, NULL, EVBUFFER_EOL_LF))) {
        management_reply(management, "%s", line);
        free(line);
    }
    evbuffer_free(text);
}

static void run_statistics(struct management *management, const char *const *words)
{
    const struct management_role *role = management->role;
    unsigned clients = role->client_count ? role->client_count(management->role_arg) : 0;
    uint64_t in, out;

    management->daemon->totals(management->daemon_arg, &in, &out);
    if (strcmp(words[0], "nclients") != 0)
        management_reply(management, "SUCCESS: nclients=%u,bytesin=%ju,bytesout=%ju", clients,
                         (uintmax_t)in, (uintmax_t)out);
    else if (management_supports(management, role->client_count, words[0]))
        management_reply(management, "SUCCESS: nclients=%u", clients);
}

static void run_version(struct management *management, const char *const *words)
{
    uint64_t version;

    if (words[1]) {
        if (!management_number(words[1], INT32_MAX, &version))
            return;
        management->settings.client_version = (int32_t)version;
        if (version >= 4) // earlier clients expect no reply
            management_reply(management, "SUCCESS: Management client version set to %d",
                             (int)version);
        return;
    }
    management_reply(management, "OpenVPN Version: %s", STATUS_TITLE);
    management_reply(management, "Management Version: 6");
    management_reply(management, "END");
}

static void run_pid(struct management *management, const char *const *words)
{
    management_reply(management, "SUCCESS: pid=%d", management->settings.pid);
}

static void run_exit(struct management *management, const char *const *words)
{
    management->hang_up = true;
}

static void run_level(struct management *management, const char *const *words)
{
    bool verb = strcmp(words[0], "verb") == 0;
    int32_t *level = verb ? &management->settings.verb : &management->settings.mute;
    uint64_t number;

    if (!words[1]) {
        management_reply(management, "SUCCESS: %s=%d", words[0], *level);
    } else if (management_number(words[1], verb ? VERB_MAX : INT32_MAX, &number)) {
        *level = (int32_t)number;
        management_reply(management, "SUCCESS: %s level changed", words[0]);
    } else {
        management_reply(management, "ERROR: %s level is out of range", words[0]);
    }
}

// As with atoi(), what is no number counts as 0.
static int32_t number_or_zero(const char *text)
{
    uint64_t number;

    return text && management_number(text, INT32_MAX, &number) ? (int32_t)number : 0;
}

static void run_bytecount(struct management *management, const char *const *words)
{
    management->settings.bytecount = number_or_zero(words[1]);
    management_reply(management, "SUCCESS: bytecount interval changed");
}

static void run_env_filter(struct management *management, const char *const *words)
{
    management->settings.env_filter = number_or_zero(words[1]);
    management_reply(management, "SUCCESS: env_filter_level=%d", management->settings.env_filter);
}

static void run_signal(struct management *management, const char *const *words)
{
    static const struct {
        const char *name;
        int number;
    } signals[] = {{"SIGHUP", SIGHUP},
                   {"SIGINT", SIGINT},
                   {"SIGTERM", SIGTERM},
                   {"SIGUSR1", SIGUSR1},
                   {"SIGUSR2", SIGUSR2}};

    for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
        if (strcmp(words[1], signals[i].name) != 0)
            continue;
        if (management->daemon->signal(management->daemon_arg, signals[i].number)) {
            management_reply(management, "SUCCESS: signal %s thrown", words[1]);
        } else {
            management_reply(management, "ERROR: signal '%s' is currently ignored", words[1]);
            management_prompt(management);
        }
        return;
    }
    management_reply(management, "ERROR: signal '%s' is not a known signal type", words[1]);
}

static void run_auth_retry(struct management *management, const char *const *words)
{
    static const char *const modes[] = {[AUTH_RETRY_NONE] = "none",
                                        [AUTH_RETRY_NOINTERACT] = "nointeract",
                                        [AUTH_RETRY_INTERACT] = "interact"};

    if (!words[1]) {
        management_reply(management, "SUCCESS: auth-retry=%s",
                         modes[management->settings.auth_retry % ARRAY_SIZE(modes)]);
        return;
    }
    for (size_t mode = 0; mode < ARRAY_SIZE(modes); mode++) {
        if (strcmp(words[1], modes[mode]) == 0) {
            management->settings.auth_retry = (uint8_t)mode;
            management_reply(management, "SUCCESS: auth-retry parameter changed");
            return;
        }
    }
    management_reply(management, "ERROR: bad auth-retry parameter");
}

static void run_forget(struct management *management, const char *const *words)
{
    if (management->role->forget_passwords)
        management->role->forget_passwords(management->role_arg);
    management_reply(management, "SUCCESS: Passwords were forgotten");
}

static void run_cr_response(struct management *management, const char *const *words)
{
    if (!management_supports(management, management->role->cr_response, words[0]))
        return;
    management_reply(management, management->role->cr_response(management->role_arg, words[1])
                                     ? "SUCCESS: command succeeded"
                                     : "ERROR: command failed");
}

static void run_remote_entries(struct management *management, const char *const *words)
{
    const struct config *config = management_config(management);
    uint64_t from = 0, to = config->connections.count;

    if (!management_supports(management, !config->server.enabled, words[0]))
        return;
    if (strcmp(words[0], "remote-entry-count") == 0) {
        management_reply(management, "%u", config->connections.count);
        to = 0;
    } else if (strcmp(words[1], "all") != 0) {
        from = number_or_zero(words[1]);
        to = words[2] ? (uint64_t)number_or_zero(words[2]) : from + 1;
    }
    for (; from < to && from < config->connections.count; from++) {
        const struct config_link *link = &config->connections.items[from];

        management_reply(management, "%u,%s,%u,%s,enabled", (unsigned)from,
                         link->remote ? link->remote : "", link->remote_port,
                         management_protocol_name(link));
    }
    management_reply(management, "END");
}

static void run_identities(struct management *management, const char *const *words)
{
    bool counting = strcmp(words[0], "pkcs11-id-count") == 0;
    unsigned index = counting ? 0 : number_or_zero(words[1]);
    char *entry;

    while ((entry = management->daemon->identity(management->daemon_arg, index)) && counting) {
        free(entry);
        index++;
    }
    if (counting)
        management_notify(management, "PKCS11ID-COUNT:%u", index);
    else
        management_notify(management, "PKCS11ID-ENTRY:'%u'%s%s", index, entry ? ", " : "",
                          entry ? entry : "");
    free(entry);
}

static void run_needok(struct management *management, const char *const *words)
{
    // Penstock asks for no confirmations.
    management_reply(management, "ERROR: no needok-confirmation is currently needed at this time");
}

static void run_refused(struct management *management, const char *const *words)
{
    management_reply(management, "ERROR: Penstock has no '%s' command", words[0]);
}

static void run_help(struct management *management, const char *const *words);

static const struct management_command commands[] = {
    {"auth-retry", 0, 0, run_auth_retry, "[none|nointeract|interact]", "After a refused login."},
    {"bytecount", 1, EXACT, run_bytecount, "SECONDS", "Report traffic this often; 0 stops it."},
    {"certificate", 0, 0, answer_block, "", "Answer >NEED-CERTIFICATE, in lines up to END."},
    {"client-auth", 2, EXACT, order_accept, "CID KID", "Accept, with directives up to END."},
    {"client-auth-nt", 2, EXACT, order_accept, "CID KID", "Accept a login."},
    {"client-deny", 3, 0, order_deny, "CID KID REASON [FOR-CLIENT]", "Refuse a login."},
    {"client-kill", 1, 0, order_kill_id, "CID [MESSAGE]", "Disconnect; RESTART by default."},
    {"client-pending-auth", 4, EXACT | SECRET, order_keep_pending, "CID KID TEXT SECONDS",
     "Tell the client of a further step."},
    {"push-update-broad", 1, EXACT, order_push_update, "OPTIONS", "Change every client's options."},
    {"push-update-cid", 2, EXACT, order_push_update, "CID OPTIONS", "Change one client's options."},
    {"cr-response", 1, EXACT | SECRET, run_cr_response, "BASE64", "Answer a server's CR_TEXT."},
    {"echo", 1, 0, run_history, "[on|off] [N|all]", "Follow or list echo messages."},
    {"env-filter", 0, 0, run_env_filter, "[LEVEL]", "Above 0, send fewer variables."},
    {"exit", 0, 0, run_exit, "", "Close this connection."},
    {"forget-passwords", 0, 0, run_forget, "", "Forget the passwords given so far."},
    {"help", 0, 0, run_help, "", "List the commands."},
    {"hold", 0, 0, answer_hold, "[on|off|release]", "Wait before each start, or go on now."},
    {"kill", 1, EXACT, order_kill, "NAME|[udp:|tcp:]ADDRESS:PORT", "Disconnect these clients."},
    {"load-stats", 0, 0, run_statistics, "", "Count clients and bytes."},
    {"log", 1, 0, run_history, "[on|off] [N|all]", "Follow or list the log."},
    {"mute", 0, 0, run_level, "[N]", "Show or set the limit on repeated log lines."},
    {"nclients", 0, 0, run_statistics, "", "Count clients."},
    {"needok", 2, EXACT, run_needok, "TYPE ok|cancel", "Answer >NEED-OK."},
    {"needstr", 2, EXACT | SECRET, answer_string, "TYPE TEXT", "Answer >NEED-STR."},
    {"net", 0, 0, run_refused, "", "Refused: it is for Windows."},
    {"password", 1, SECRET, answer_password, "TYPE [PASSWORD]",
     "Answer >PASSWORD, or do so in base64 up to END."},
    {"pid", 0, 0, run_pid, "", "Show the process id."},
    {"pk-sig", 0, 0, answer_block, "", "Answer >PK_SIGN, in lines up to END."},
    {"pkcs11-id-count", 0, 0, run_identities, "", "Count the certificates on tokens."},
    {"pkcs11-id-get", 1, EXACT, run_identities, "INDEX", "Show one of them."},
    {"proxy", 1, 0, answer_proxy, "NONE|HTTP|SOCKS [HOST PORT [nct]]", "Answer >PROXY."},
    {"quit", 0, 0, run_exit, "", "Close this connection."},
    {"remote", 1, 0, answer_remote, "ACCEPT|SKIP [N]|MOD HOST PORT", "Answer >REMOTE."},
    {"remote-entry-count", 0, 0, run_remote_entries, "", "Count the remotes."},
    {"remote-entry-get", 1, 0, run_remote_entries, "all|FROM [TO]", "List the remotes."},
    {"rsa-sig", 0, 0, answer_block, "", "Answer >RSA_SIGN, in lines up to END."},
    {"signal", 1, EXACT, run_signal, "SIGHUP|SIGTERM|SIGUSR1|SIGUSR2", "Act as on that signal."},
    {"state", 0, 0, run_history, "[on|off] [N|all]", "Show, follow or list the state."},
    {"status", 0, 0, run_status, "[1|2|3]", "Show what the status file would hold."},
    {"test", 0, 0, run_refused, "N", "Refused: it is for debugging OpenVPN."},
    {"username", 2, EXACT | SECRET, answer_password, "TYPE NAME", "Answer >PASSWORD."},
    {"verb", 0, 0, run_level, "[N]", "Show or set how much is logged."},
    {"version", 0, 0, run_version, "[N]", "Show the versions, or state the client's."},
};

static void run_help(struct management *management, const char *const *words)
{
    management_reply(management, "Management Interface for %s", STATUS_TITLE);
    management_reply(management, "Commands:");
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        management_reply(management, "%s %-*s : %s", commands[i].name,
                         (int)(40 - strlen(commands[i].name)), commands[i].usage, commands[i].help);
    management_reply(management, "END");
}

static void dispatch(struct management *management, const struct text_words *words,
                     const char *line)
{
    const struct management_command *command = NULL;

    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        if (strcmp(words->words[0], commands[i].name) == 0)
            command = &commands[i];
    if (!command) {
        management_reply(management, "ERROR: unknown command, enter 'help' for more options");
        return;
    }
    // Monitors poll these.
    log_write(command->run == run_status || command->run == run_statistics ? LEVEL_DEBUG
                                                                           : LEVEL_INFO,
              "MANAGEMENT: CMD '%s%s'", command->flags & SECRET ? command->name : line,
              command->flags & SECRET ? " [...]" : "");
    if (words->count - 1 < command->arguments) {
        management_reply(management, "ERROR: the '%s' command requires %s%u parameter%s",
                         command->name, command->flags & EXACT ? "" : "at least ",
                         command->arguments, command->arguments > 1 ? "s" : "");
        return;
    }

    struct management_settings before = management->settings;

    command->run(management, words->words);
    if (memcmp(&before, &management->settings, sizeof(before)) != 0)
        management->daemon->changed(management->daemon_arg);
}

void management_command(struct management *management, const char *line)
{
    struct text_words words = {0};
    const char *fault =
        strlen(line) < CONFIG_MAX_LINE ? text_split(&words, line) : "the line is too long";

    if (fault)
        management_reply(management, "ERROR: %s", fault);
    else if (words.count > 0)
        dispatch(management, &words, line);
    explicit_bzero(&words, sizeof(words));
}

// Lines in and out, the password, and the histories.
#include <errno.h>
#include <openssl/crypto.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/util.h"
#include "control/management/management.h"
#include "control/management/management_internal.h"

#define STATE_HISTORY 100
#define ECHO_HISTORY 100
#define PASSWORD_TRIES 3
#define BLOCK_MAX (1U << 20)
#define REPLY_MAX 16384
#define PASSWORD_PROMPT "ENTER PASSWORD:"

static const struct management_role no_role;

int management_init(struct management *management, const struct management_daemon *daemon,
                    void *arg)
{
    const struct config *config = daemon->config(arg);
    const unsigned sizes[HISTORY_COUNT] = {config->management.log_cache, STATE_HISTORY,
                                           ECHO_HISTORY};

    *management = (struct management){
        .daemon = daemon,
        .daemon_arg = arg,
        .role = &no_role,
        .settings.hold = config->management.hold,
        .settings.auth_retry = config->login.auth_retry,
        .settings.verb = config->process.verb,
        .settings.mute = config->process.mute,
        .block = evbuffer_new(),
    };
    TAILQ_INIT(&management->questions);
    for (int kind = 0; kind < HISTORY_COUNT; kind++) {
        management->histories[kind].lines = calloc(sizes[kind], sizeof(char *));
        if (!management->histories[kind].lines)
            return -ENOMEM;
        management->histories[kind].capacity = sizes[kind];
    }
    return management->block ? 0 : -ENOMEM;
}

void management_clear(struct management *management)
{
    management->out = NULL;
    while (!TAILQ_EMPTY(&management->questions))
        management_cancel(management, TAILQ_FIRST(&management->questions)->arg);
    for (int kind = 0; kind < HISTORY_COUNT; kind++) {
        for (unsigned i = 0; i < management->histories[kind].count; i++)
            free(management->histories[kind].lines[i]);
        free(management->histories[kind].lines);
    }
    if (management->block)
        evbuffer_free(management->block);
    if (management->password)
        explicit_bzero(management->password, strlen(management->password));
    free(management->password);
}

void management_set_role(struct management *management, const struct management_role *role,
                         void *arg)
{
    if (!management)
        return;
    management->role = role ? role : &no_role;
    management->role_arg = arg;
}

enum config_auth_retry management_auth_retry(const struct management *management,
                                             enum config_auth_retry configured)
{
    return management ? management->settings.auth_retry : configured;
}

bool management_is_connected(const struct management *management)
{
    return management && management->out && management->settings.greeted;
}

__attribute__((format(printf, 3, 0))) static void
write_line(struct management *management, const char *lead, const char *format, va_list arguments)
{
    char line[REPLY_MAX];

    if (!management_is_connected(management))
        return;
    vsnprintf(line, sizeof(line), format, arguments);
    for (char *at = line; *at; at++)
        if (((uint8_t)*at < ' ' && *at != '\t') || *at == 0x7f)
            *at = '_';
    if (*lead)
        snprintf(management->topic, sizeof(management->topic), "%.*s", (int)strcspn(line, ":"),
                 line);
    evbuffer_add_printf(management->out, "%s%s\r\n", lead, line);
    explicit_bzero(line, strlen(line));
}

void management_reply(struct management *management, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    write_line(management, "", format, arguments);
    va_end(arguments);
}

void management_notify(struct management *management, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    write_line(management, ">", format, arguments);
    va_end(arguments);
}

static bool passes_filter(const char *name)
{
    static const char *const names[] = {
        "username",         "password",          "X509_0_CN",     "untrusted_ip",  "ifconfig_local",
        "ifconfig_netmask", "daemon_start_time", "daemon_pid",    "time_duration", "bytes_sent",
        "bytes_received",   "session_id",        "session_state", "dev",
    };

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return strncmp(name, "tls_serial_", 11) == 0 || strncmp(name, "ifconfig_pool_", 14) == 0;
}

void management_variable(void *management, const char *name, const char *value)
{
    struct management *self = management;

    if (self && (self->settings.env_filter == 0 || passes_filter(name)))
        management_reply(self, ">%s:ENV,%s=%s", self->topic, name, value);
}

void management_variables_end(struct management *management)
{
    if (management)
        management_reply(management, ">%s:ENV,END", management->topic);
}

void management_bytecount(struct management *management, uint64_t cid, uint64_t in, uint64_t out)
{
    management_notify(management, "BYTECOUNT_CLI:%ju,%ju,%ju", (uintmax_t)cid, (uintmax_t)in,
                      (uintmax_t)out);
}

static bool is_keeping_up(const struct management *management)
{
    return management_is_connected(management) &&
           evbuffer_get_length(management->out) < MANAGEMENT_BACKLOG_SOFT;
}

void management_report_traffic(struct management *management)
{
    uint64_t in, out;

    if (!is_keeping_up(management))
        return;
    if (management->role->each_bytecount) {
        management->role->each_bytecount(management->role_arg);
    } else if (!management_config(management)->server.enabled) {
        management->daemon->totals(management->daemon_arg, &in, &out);
        management_notify(management, "BYTECOUNT:%ju,%ju", (uintmax_t)in, (uintmax_t)out);
    }
}

__attribute__((format(printf, 3, 4))) static void
history_add(struct management *management, enum history_kind kind, const char *format, ...)
{
    static const char *const topics[HISTORY_COUNT] = {"LOG", "STATE", "ECHO"};
    struct history *history = &management->histories[kind];
    va_list arguments;
    char *line;

    va_start(arguments, format);

    int length = vasprintf(&line, format, arguments);

    va_end(arguments);
    if (length < 0)
        return;
    free(history->lines[history->next]);
    history->lines[history->next] = line;
    history->next = (history->next + 1) % history->capacity;
    history->count += history->count < history->capacity;
    if (management->settings.live[kind] && (kind != HISTORY_LOG || is_keeping_up(management)))
        management_notify(management, "%s:%s", topics[kind], line);
}

void management_show_history(struct management *management, enum history_kind kind, unsigned count)
{
    const struct history *history = &management->histories[kind];

    // A replacement process has only its predecessor's last state.
    if (kind == HISTORY_STATE && history->count == 0 && management->settings.state[0])
        management_reply(management, "%s", management->settings.state);
    for (unsigned back = count < history->count ? count : history->count; back > 0; back--)
        management_reply(
            management, "%s",
            history->lines[(history->next + history->capacity - back) % history->capacity]);
    management_reply(management, "END");
}

void management_log(struct management *management, time_t time, enum log_level level,
                    const char *line)
{
    static const char *const flags[] = {"N", "W", "I", "", "D"};

    history_add(management, HISTORY_LOG, "%jd,%s,%s", (intmax_t)time,
                flags[level <= LEVEL_DEBUG ? level : LEVEL_DEBUG], line);
}

void management_echo(struct management *management, const char *text)
{
    if (management)
        history_add(management, HISTORY_ECHO, "%jd,%s", (intmax_t)time(NULL), text);
}

static struct address_text address_field(const struct ip_addr *address)
{
    return ip_is_set(address) ? ip_text(address) : (struct address_text){""};
}

static struct address_text endpoint_fields(const struct endpoint *endpoint)
{
    struct address_text fields = {","};

    if (ip_is_set(&endpoint->addr))
        snprintf(fields.text, sizeof(fields.text), "%.50s,%u", ip_text(&endpoint->addr).text,
                 endpoint->port);
    return fields;
}

void management_set_state(struct management *management, const struct management_state *state)
{
    if (!management)
        return;

    const char *detail = state->detail ? state->detail : "";
    char *line = management->settings.state;

    snprintf(line, sizeof(management->settings.state), "%jd,%.20s,%.*s,%s,%s,%s%s%s",
             (intmax_t)time(NULL), state->name, (int)strcspn(detail, ","), detail,
             address_field(&state->address4).text, endpoint_fields(&state->remote).text,
             endpoint_fields(&state->local).text, ip_is_set(&state->address6) ? "," : "",
             address_field(&state->address6).text);
    history_add(management, HISTORY_STATE, "%s", line);
    management->daemon->changed(management->daemon_arg);
}

static void greet(struct management *management)
{
    management->settings.greeted = true;
    management->daemon->changed(management->daemon_arg);
    management_notify(management,
                      "INFO:OpenVPN Management Interface Version 6 -- type 'help' for more info");
    management_prompt(management);
}

void management_attach(struct management *management, struct evbuffer *out)
{
    management->out = out;
    management->password_tries = 0;
    management->hang_up = false;
    if (management->settings.greeted)
        management_prompt(management);
    else if (management->password)
        evbuffer_add_printf(out, PASSWORD_PROMPT);
    else
        greet(management);
}

void management_detach(struct management *management)
{
    struct management_settings *settings = &management->settings;

    management->out = NULL;
    management->block_done = NULL;
    management->block_overflowed = false;
    evbuffer_drain(management->block, SIZE_MAX);
    memset(settings->live, 0, sizeof(settings->live));
    settings->greeted = false;
    settings->client_version = settings->env_filter = settings->bytecount = 0;
    management->daemon->changed(management->daemon_arg);
}

static void check_password(struct management *management, const char *line)
{
    size_t length = strlen(management->password);

    if (strlen(line) == length && CRYPTO_memcmp(line, management->password, length) == 0) {
        evbuffer_add_printf(management->out, "SUCCESS: password is correct\r\n");
        greet(management);
    } else if (++management->password_tries < PASSWORD_TRIES) {
        evbuffer_add_printf(management->out, PASSWORD_PROMPT);
    } else {
        log_warning("MAN: client connection rejected after %d failed password attempts",
                    PASSWORD_TRIES);
        management->hang_up = true;
    }
}

static void collect_line(struct management *management, const char *line)
{
    void (*done)(struct management *, const char *) = management->block_done;
    struct evbuffer *block = management->block;

    if (strcmp(line, "END") != 0) {
        if (evbuffer_get_length(block) > BLOCK_MAX || evbuffer_add_printf(block, "%s\n", line) < 0)
            management->block_overflowed = true;
        return;
    }

    char *text = evbuffer_add(block, "", 1) == 0 ? (char *)evbuffer_pullup(block, -1) : NULL;

    management->block_done = NULL;
    if (text && !management->block_overflowed)
        done(management, text);
    else
        management_reply(management, "ERROR: the text is too long");
    if (text)
        explicit_bzero(text, evbuffer_get_length(block)); // it may be a password
    management->block_overflowed = false;
    evbuffer_drain(block, SIZE_MAX);
}

void management_input(struct management *management, const char *line)
{
    if (management->hang_up)
        return;
    if (!management->settings.greeted)
        check_password(management, line);
    else if (management->block_done)
        collect_line(management, line);
    else
        management_command(management, line);
}

bool management_number(const char *text, uint64_t max, uint64_t *number)
{
    char *end;

    errno = 0;
    *number = strtoull(text, &end, 10);
    return *text >= '0' && *text <= '9' && *end == '\0' && errno == 0 && *number <= max;
}

bool management_supports(struct management *management, bool supported, const char *command)
{
    if (!supported)
        management_reply(management,
                         "ERROR: The '%s' command is not supported by the current daemon mode",
                         command);
    return supported;
}

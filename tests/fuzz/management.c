// Lines from a management client, with a question of each kind open in turn. Whatever comes in,
// what goes out must be whole lines with no control characters.
#include <stdlib.h>

#include "control/management/management.h"
#include "control/management/management_internal.h"
#include "tests/unit/session_pair.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct config *config;
static struct management management;

static bool on_signal(void *arg, int number)
{
    return number % 2;
}

static bool on_status(void *arg, struct evbuffer *out, unsigned version)
{
    return evbuffer_add_printf(out, "TITLE\t%u\nEND\n", version) > 0;
}

static void on_totals(void *arg, uint64_t *in, uint64_t *out)
{
    *in = *out = UINT64_MAX;
}

static void on_nothing(void *arg)
{
}

static char *on_identity(void *arg, unsigned index)
{
    return index < 2 ? strdup("ID:''") : NULL;
}

static const struct config *on_config(void *arg)
{
    return config;
}

static unsigned on_name(void *arg, const char *name)
{
    return strlen(name) % 2;
}

static unsigned on_address(void *arg, const struct endpoint *address)
{
    return address->port % 2;
}

static bool on_kill(void *arg, uint64_t cid, const char *message)
{
    management_notify(&management, "CLIENT:DISCONNECT,%s", message);
    management_variable(&management, message, message);
    management_variables_end(&management);
    return cid % 2;
}

static bool on_auth(void *arg, uint64_t cid, uint32_t kid, const char *text)
{
    return on_kill(arg, cid, text);
}

static bool on_deny(void *arg, uint64_t cid, uint32_t kid, const char *reason, const char *told)
{
    return on_kill(arg, cid, told ? told : reason);
}

static bool on_pending(void *arg, uint64_t cid, uint32_t kid, const char *extra, unsigned seconds)
{
    return on_kill(arg, cid, extra);
}

static void on_text(void *arg, const char *text)
{
    management_echo(&management, text);
    management_set_state(&management, &(struct management_state){text, text});
}

static void on_password(void *arg, const char *username, const char *password)
{
    management_ask_password(&management, username, ASK_ECHO, password, on_password, arg);
}

static void on_remote(void *arg, unsigned skip, const char *host, uint16_t port)
{
    management_cancel(&management, arg);
}

static void on_proxy(void *arg, const struct config_proxy *proxy)
{
    on_text(arg, proxy->kind == PROXY_NONE ? "" : proxy->host);
}

static void ask(unsigned which)
{
    if (which & 1)
        management_ask_hold(&management, 0, on_nothing, NULL);
    if (which & 2)
        management_ask_remote(&management, &config->link, on_remote, NULL);
    if (which & 4)
        management_ask_proxy(&management, 0, &config->link, on_proxy, NULL);
    if (which & 8)
        management_ask_signature(&management, "AAAA", "ECDSA", on_text, NULL);
    if (which & 16)
        management_ask_string(&management, "a", "", on_text, NULL);
    if (which & 32)
        management_ask_password(&management, "a", ASK_USERNAME, NULL, on_password, NULL);
}

static void check_output(struct evbuffer *out)
{
    size_t length;

    for (char *line; (line = evbuffer_readln(out, &length, EVBUFFER_EOL_CRLF_STRICT)); free(line))
        for (size_t i = 0; i < length; i++)
            if ((uint8_t)line[i] < ' ' && line[i] != '\t')
                abort();
    if (management.settings.greeted && evbuffer_get_length(out) > 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct management_daemon daemon = {on_signal,  on_status,   on_totals,
                                                    on_nothing, on_identity, on_config};
    static const struct management_role role = {NULL,    NULL,    on_name, on_address,
                                                on_kill, on_auth, on_deny, on_pending};

    if (size == 0)
        return 0;
    log_set_verb(0);
    if (!config)
        config = pair_config(false, "proto tcp\nmanagement none unix\nmanagement-hold\n"
                                    "management-query-passwords\nmanagement-query-remote\n"
                                    "management-query-proxy\nmanagement-log-cache 3\n");

    struct evbuffer *out = evbuffer_new();
    char *text = strndup((const char *)data + 1, size - 1), *rest = text;

    management_init(&management, &daemon, NULL);
    management_set_role(&management, data[0] & 64 ? &role : NULL, NULL);
    management.password = data[0] & 128 ? strdup("pw") : NULL;
    ask(data[0]);
    management_attach(&management, out);
    for (const char *line; (line = strsep(&rest, "\n"));) {
        management_input(&management, line);
        management_log(&management, 0, LEVEL_INFO, line);
        check_output(out);
    }
    management_detach(&management);
    management_clear(&management);
    evbuffer_free(out);
    free(text);
    return 0;
}

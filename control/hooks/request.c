#include "control/hooks/request.h"

#include "config/config.h"

// Scripts that set up a device may wait for DHCP or a resolver.
#define DEVICE_SECONDS 120

_Static_assert((int)HOOK_UP == SCRIPT_UP && (int)HOOK_LEARN_ADDRESS == SCRIPT_LEARN_ADDRESS &&
                   (int)HOOK_TLS_FINAL == SCRIPT_COUNT,
               "a hook's number is that of its script");

static const struct {
    const char *name;
    unsigned arguments; // the most that control may give
} table[HOOK_COUNT] = {
    [HOOK_UP] = {"up"},
    [HOOK_DOWN] = {"down"},
    [HOOK_ROUTE_UP] = {"route-up"},
    [HOOK_ROUTE_PRE_DOWN] = {"route-pre-down"},
    [HOOK_IPCHANGE] = {"ipchange", 2},
    [HOOK_TLS_VERIFY] = {"tls-verify", 2},
    [HOOK_TLS_CRYPT_V2_VERIFY] = {"tls-crypt-v2-verify"},
    [HOOK_AUTH_USER_PASS_VERIFY] = {"auth-user-pass-verify"},
    [HOOK_CLIENT_CRRESPONSE] = {"client-crresponse"},
    [HOOK_CLIENT_CONNECT] = {"client-connect"},
    [HOOK_CLIENT_DISCONNECT] = {"client-disconnect"},
    [HOOK_LEARN_ADDRESS] = {"learn-address", 3},
    [HOOK_TLS_FINAL] = {"tls-final"},
};

const char *hook_name(enum hook hook)
{
    return table[hook].name;
}

uint32_t hook_scripts(const struct config *config)
{
    uint32_t mask = 0;

    for (int i = 0; i < SCRIPT_COUNT; i++)
        if (config->hooks.scripts[i].argv != NULL)
            mask |= HOOK_BIT(i);
    return mask;
}

bool hooks_are_configured(const struct config *config)
{
    return config->hooks.plugins.count > 0 || hook_scripts(config) != 0;
}

unsigned hook_seconds(const struct config *config, enum hook hook)
{
    return hook <= HOOK_ROUTE_PRE_DOWN ? DEVICE_SECONDS : (unsigned)config->tls.hand_window;
}

bool hook_split(const struct ipc_message *message, struct hook_parts *parts)
{
    const struct msg_hook_run *run = message->body;
    const char *at = message->tail;
    size_t left = message->tail_size;

    *parts = (struct hook_parts){0};
    if (run->hook >= HOOK_COUNT || run->argument_count > HOOK_MAX_ARGUMENTS)
        return false;
    for (unsigned i = 0; i < run->argument_count; i++) {
        size_t size = left > 0 ? strnlen(at, left) + 1 : 1;

        if (size > left)
            return false;
        parts->arguments[i] = at;
        at += size;
        left -= size;
    }
    if (left != (size_t)run->variables_size + run->data_size ||
        (run->variables_size > 0 && at[run->variables_size - 1] != '\0'))
        return false;
    parts->variables = (struct variables){(char *)at, run->variables_size};
    parts->data = left > 0 ? at + run->variables_size : "";
    return true;
}

bool hook_is_allowed(const struct ipc_message *message)
{
    const struct msg_hook_run *run = message->body;
    struct hook_parts parts;
    const char *entry = NULL;

    if (!hook_split(message, &parts) || run->hook <= HOOK_ROUTE_PRE_DOWN ||
        (run->id & HOOK_ID_SUPERVISOR) || run->argument_count > table[run->hook].arguments)
        return false;
    while ((entry = variables_next(&parts.variables, entry)) != NULL)
        if (!variables_may_be_set(entry))
            return false;
    return true;
}

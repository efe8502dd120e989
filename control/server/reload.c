// What a reload does to a server's clients, and to the logins that are under way.
#include <errno.h>

#include "control/server/login.h"

// Whether something that has a say in who gets in has changed.
static bool changes_checks(const struct config *old, const struct config *new)
{
    static const char *const directives[] = {
        "script-security",   "tls-verify",     "tls-crypt-v2-verify", "auth-user-pass-verify",
        "client-crresponse", "client-connect", "learn-address"};

    for (size_t i = 0; i < ARRAY_SIZE(directives); i++)
        if (config_differs(old, new, directives[i]))
            return true;
    return false;
}

// A login that has yet to read its file will find the new configuration by itself.
static bool needs_reload(const struct instance *instance)
{
    return (instance->admitted || instance->has_read_file) && !instance->retired;
}

static void report(const struct instance *instance, bool repeats_logins)
{
    const struct tunnel *tunnel = instance->tunnel;

    if (!instance->staged) {
        tunnel_report_effect(tunnel, EFFECT_DISCONNECTED);
        return;
    }
    if (repeats_logins && (instance->login || tunnel->is_being_checked))
        tunnel_report_effect(tunnel, EFFECT_LOGIN_REPEATED);
    if (routes_would_change(instance, instance->staged))
        tunnel_report_effect(tunnel, EFFECT_IROUTES);

    unsigned pushes = pushes_compare(instance, instance->staged);

    if (pushes & PUSH_LIVE)
        tunnel_report_effect(tunnel, EFFECT_PUSHED);
    if (pushes & PUSH_WAITS)
        tunnel_report_effect(tunnel, EFFECT_PUSH_WAITS);
}

// Each file is read once, so that what is applied is what was checked.
int reload_check(struct control *control, const struct config *config,
                 const struct msg_reload *order)
{
    struct server *server = control->role_state;
    bool repeats_logins = changes_checks(control->config, config);
    // Nobody who is in has shown a password then.
    bool adds_passwords =
        !passwords_are_required(server) && passwords_would_be_required(server, config);
    struct instance *instance;
    int error = passwords_check_config(server, config);

    if (order->moves_routes && server->phase != SERVER_SERVING) {
        log_error("routes cannot change until the device is up");
        return -EBUSY;
    }
    TAILQ_FOREACH (instance, &server->instances, next)
        if (!error && needs_reload(instance))
            error = settings_stage(instance, config);
    TAILQ_FOREACH (instance, &server->instances, next) {
        if (adds_passwords)
            settings_unstage(instance);
        if (!error && order->kind != RELOAD_TRY && needs_reload(instance))
            report(instance, repeats_logins);
        if (error || order->kind != RELOAD_APPLY)
            settings_unstage(instance);
    }
    return error;
}

// No login may be let in on the word of a script that has gone, or without that of a new one.
static void repeat_login(struct instance *instance)
{
    struct tunnel *tunnel = instance->tunnel;

    tunnel->checks_are_outdated = !tunnel->has_key || tunnel->is_being_checked;
    if (instance->login)
        login_start_again(instance);
}

void reload_apply(struct control *control, const struct config *old)
{
    struct server *server = control->role_state;
    const struct config *new = control->config;
    bool repeats_logins = changes_checks(old, new);
    struct instance *instance;

    listen_renew_keys(server, false);
    for (unsigned i = 0; i < server->listener_count; i++)
        server->listeners[i].params.verify_metadata =
            new->hooks.scripts[SCRIPT_TLS_CRYPT_V2_VERIFY].argv != NULL;
    TAILQ_FOREACH (instance, &server->instances, next) {
        if (repeats_logins && !instance->retired)
            repeat_login(instance);
        if (needs_reload(instance))
            settings_reload(instance);
        settings_unstage(instance);
    }
    // Only now is an iroute free that has moved from one client's file to another's.
    TAILQ_FOREACH (instance, &server->instances, next)
        if (instance->admitted && !instance->retired)
            routes_claim_wanted(instance);
}

#include "supervisor/orders/reload.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "supervisor/device/route_change.h"
#include "supervisor/orders/reload_parts.h"
#include "supervisor/orders/reload_report.h"
#include "supervisor/supervisor.h"

enum reload_phase {
    PHASE_LOOKING_UP, // the names in routes
    PHASE_TRYING,     // control is asked only what it would do
    PHASE_OFFERED,
    PHASE_TAKEN, // there is no way back, and control goes through its peers
};

struct reload {
    enum reload_phase phase;
    struct order *call; // NULL if only the keys were read
    bool is_preview;
    int snapshot;                // of control.new_config
    struct route_change *routes; // or NULL
    struct reload_parts parts;
    json_t *report;
};

static void refuse(struct order *call, bool is_preview, const char *why)
{
    if (!is_preview)
        log_warning("WARNING: the %s not reloaded: %s", call ? "configuration was" : "keys were",
                    why);
    call_fail(call, "%s: %s", is_preview ? "a reload would fail" : "nothing was changed", why);
}

static void end(struct supervisor *supervisor)
{
    struct control_child *control = &supervisor->control;
    struct reload *reload = control->reload;

    if (reload->phase != PHASE_TAKEN) {
        route_change_undo(reload->routes);
        reload_parts_undo(&reload->parts, supervisor);
        config_free(control->new_config);
        close(reload->snapshot);
    }
    route_change_free(reload->routes);
    json_decref(reload->report);
    free(reload);
    control->new_config = NULL;
    control->reload = NULL;
}

void reload_abandon(struct supervisor *supervisor, const char *why)
{
    const struct reload *reload = supervisor->control.reload;

    if (!reload)
        return;
    if (reload->phase == PHASE_TAKEN) {
        log_warning("WARNING: the reload may not have reached every connected client: %s", why);
        call_fail(reload->call,
                  "the new configuration is in force, but may not have reached every connected "
                  "client, since %s: reload again",
                  why);
    } else {
        refuse(reload->call, reload->is_preview, why);
    }
    end(supervisor);
}

static void ask_control(struct supervisor *supervisor, enum reload_kind kind)
{
    struct reload *reload = supervisor->control.reload;
    struct msg_reload body = {kind, reload->routes != NULL};

    reload->phase = kind == RELOAD_APPLY ? PHASE_OFFERED : PHASE_TRYING;
    ipc_send_message(supervisor->control.child.ipc,
                     &(struct ipc_message){MSG_RELOAD, &body, sizeof(body),
                                           .fds = &reload->snapshot, .fd_count = 1});
}

// The host changes first, since that can be undone and control's part cannot.
static void offer(struct supervisor *supervisor)
{
    struct reload *reload = supervisor->control.reload;
    const char *problem = reload->routes ? route_change_apply(reload->routes) : NULL;

    if (!problem)
        problem = reload_parts_prepare(&reload->parts, supervisor, supervisor->control.new_config);
    if (problem)
        reload_abandon(supervisor, problem);
    else
        ask_control(supervisor, RELOAD_APPLY);
}

static void check(struct supervisor *supervisor)
{
    struct reload *reload = supervisor->control.reload;
    const struct config *new = supervisor->control.new_config;
    const char *problem = reload->routes ? route_change_check(reload->routes) : NULL;

    if (!problem)
        problem = reload_parts_check(&reload->parts, supervisor, new);
    if (problem)
        reload_abandon(supervisor, problem);
    else if (reload->is_preview)
        ask_control(supervisor, RELOAD_PREVIEW);
    else if (reload->routes || config_differs(supervisor->config, new, "metrics"))
        ask_control(supervisor, RELOAD_TRY); // so a bad file changes the host not even for a moment
    else
        offer(supervisor);
}

// What control sends after this, such as a call of a new script, is by the new configuration.
static void on_taken(void *context, struct ipc_message *message)
{
    struct supervisor *supervisor = context;
    struct control_child *control = &supervisor->control;
    struct reload *reload = control->reload;
    struct config *old = supervisor->config;

    if (!reload || reload->phase != PHASE_OFFERED) {
        child_reject(&control->child, "word of a reload that it was not offered");
        return;
    }
    reload->phase = PHASE_TAKEN;
    close(supervisor->snapshot);
    supervisor->config = control->new_config;
    supervisor->snapshot = reload->snapshot;
    control->new_config = NULL;
    if (reload->call) {
        reload_parts_commit(&reload->parts, supervisor, old);
        config_log_messages(supervisor->config);
    }
    config_free(old);
}

static void on_effect(void *context, struct ipc_message *message)
{
    const struct supervisor *supervisor = context;

    if (supervisor->control.reload)
        reload_report_add(supervisor->control.reload->report, supervisor, message->body);
}

static void on_reloaded(void *context, struct ipc_message *message)
{
    const struct msg_answer *answer = message->body;
    struct supervisor *supervisor = context;
    struct reload *reload = supervisor->control.reload;

    if (!reload)
        return;
    if (answer->error || (reload->phase != PHASE_TRYING && reload->phase != PHASE_TAKEN)) {
        reload_abandon(supervisor, message->tail_size ? message->tail : strerror(answer->error));
    } else if (reload->phase == PHASE_TRYING && !reload->is_preview) {
        offer(supervisor);
    } else {
        if (!reload->is_preview)
            log_notice("%s", reload->call ? "Configuration reloaded"
                                          : "New keys or certificates were loaded");
        call_answer(reload->call, json_incref(reload->report));
        end(supervisor);
    }
}

static const char *first_error(const struct config *config)
{
    for (unsigned i = 0; config && i < config->messages.count; i++)
        if (config->messages.items[i].level == LEVEL_ERROR)
            return config->messages.items[i].text;
    return strerror(ENOMEM);
}

static bool is_busy(const struct supervisor *supervisor)
{
    return supervisor->control.phase != CONTROL_RUNNING || supervisor->control.reload ||
           supervisor->ending || supervisor->upgrade.phase != UPGRADE_NONE;
}

// Takes over the configuration and the snapshot. Returns NULL after refusing.
static struct reload *begin(struct supervisor *supervisor, struct config *config,
                            const struct reload *wanted)
{
    struct reload *reload = malloc(sizeof(*reload));

    if (!reload) {
        refuse(wanted->call, wanted->is_preview, strerror(ENOMEM));
        config_free(config);
        close(wanted->snapshot);
        return NULL;
    }
    *reload = *wanted;
    supervisor->control.new_config = config;
    return supervisor->control.reload = reload;
}

static void on_read_keys(void *context, struct ipc_message *message)
{
    struct supervisor *supervisor = context;
    int snapshot = is_busy(supervisor) ? -EBUSY : config_snapshot_with_new_keys(supervisor->config);
    struct config *config = NULL;

    if (snapshot < 0)
        return;
    if (config_snapshot_read(&config, snapshot) < 0) {
        refuse(NULL, false, first_error(config));
        config_free(config);
        close(snapshot);
    } else if (begin(supervisor, config, &(struct reload){.snapshot = snapshot})) {
        ask_control(supervisor, RELOAD_APPLY);
    }
}

const struct ipc_route reload_routes[] = {
    {MSG_READ_KEYS, 0, on_read_keys},
    {MSG_RELOAD_TAKEN, 0, on_taken},
    {MSG_RELOAD_EFFECT, sizeof(struct msg_reload_effect), on_effect},
    {MSG_RELOADED, sizeof(struct msg_answer), on_reloaded},
    {0},
};

// Returns the new configuration's snapshot, or -1 with the reason in `why`.
static int read_again(const struct config *old, struct config **config, char *why, size_t size)
{
    const char *directive;
    int snapshot;

    if (config_reload(config, old) < 0) {
        snprintf(why, size, "%s", first_error(*config));
        return -1;
    }
    directive = config_needs_restart(old, *config);
    if (directive) {
        snprintf(why, size, "a change to %s needs a restart", directive);
        return -1;
    }
    snapshot = config_snapshot_write(*config);
    if (snapshot < 0)
        snprintf(why, size, "%s", strerror(-snapshot));
    return snapshot < 0 ? -1 : snapshot;
}

static void start(struct supervisor *supervisor, struct order *call, bool is_preview)
{
    struct config *config = NULL;
    char why[LOG_LINE_MAX - 64] = "the daemon is starting, stopping or busy";
    int snapshot =
        is_busy(supervisor) ? -1 : read_again(supervisor->config, &config, why, sizeof(why));
    struct reload *reload;

    if (snapshot < 0) {
        config_free(config);
        refuse(call, is_preview, why);
        return;
    }
    reload = begin(supervisor, config,
                   &(struct reload){.call = call, .is_preview = is_preview, .snapshot = snapshot});
    if (!reload)
        return;
    reload->report = reload_report_new(supervisor->config, config);
    if (json_object_set_new(reload->report, "outgrows_tables",
                            json_boolean(reload_outgrows_tables(supervisor, config))) < 0)
        reload_abandon(supervisor, strerror(ENOMEM));
    else if (!route_change_is_needed(supervisor->config, config))
        check(supervisor);
    else if (!config->server.enabled || config->routes.noexec)
        reload_abandon(supervisor, "a change to route needs a restart");
    else if (!(reload->routes = route_change_new(supervisor, config, check)))
        reload_abandon(supervisor, "there is no memory for the routes");
}

void command_reload(struct supervisor *supervisor, struct order *call, const json_t *request)
{
    start(supervisor, call, false);
}

void command_preview_reload(struct supervisor *supervisor, struct order *call,
                            const json_t *request)
{
    start(supervisor, call, true);
}

// `penstockctl reload`: reads the configuration again, and adopts it only if control has.
#include <errno.h>
#include <unistd.h>

#include "control/supervisor/logger.h"
#include "control/supervisor/supervisor.h"

static void refuse(struct call *call, const char *why)
{
    log_warning("WARNING: the configuration was not reloaded: %s", why);
    call_fail(call, "nothing was changed: %s", why);
}

void reload_abandon(struct supervisor *supervisor, const char *why)
{
    struct control *control = &supervisor->control;

    if (!control->new_config)
        return;
    config_free(control->new_config);
    close(control->new_snapshot);
    control->new_config = NULL;
    refuse(control->reload, why);
}

static void on_reloaded(void *context, struct ipc_message *message)
{
    const struct msg_answer *answer = message->body;
    struct supervisor *supervisor = context;
    struct control *control = &supervisor->control;

    if (answer->error || !control->new_config) {
        reload_abandon(supervisor, message->tail_size ? message->tail : strerror(answer->error));
        return;
    }
    config_free(supervisor->config);
    close(supervisor->snapshot);
    supervisor->config = control->new_config;
    supervisor->snapshot = control->new_snapshot;
    control->new_config = NULL;
    logger_configure(&supervisor->config->process);
    config_log_messages(supervisor->config);
    log_notice("Configuration reloaded");
    call_answer(control->reload, json_object());
}

const struct ipc_route reload_routes[] = {
    {MSG_RELOADED, sizeof(struct msg_answer), on_reloaded},
    {0},
};

static const char *first_error(const struct config *config)
{
    for (unsigned i = 0; config && i < config->messages.count; i++)
        if (config->messages.items[i].level == LEVEL_ERROR)
            return config->messages.items[i].text;
    return strerror(ENOMEM);
}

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

void command_reload(struct supervisor *supervisor, struct call *call, const json_t *request)
{
    struct control *control = &supervisor->control;
    struct config *config = NULL;
    char why[LOG_LINE_MAX - 64];

    if (control->phase != CONTROL_RUNNING || control->new_config || supervisor->ending ||
        supervisor->upgrade.phase != UPGRADE_NONE) {
        refuse(call, "the daemon is starting, stopping or busy");
        return;
    }
    control->new_snapshot = read_again(supervisor->config, &config, why, sizeof(why));
    if (control->new_snapshot < 0) {
        config_free(config);
        refuse(call, why);
        return;
    }
    control->new_config = config;
    control->reload = call;
    ipc_send_message(
        control->child.ipc,
        &(struct ipc_message){MSG_RELOAD, .fds = &control->new_snapshot, .fd_count = 1});
}

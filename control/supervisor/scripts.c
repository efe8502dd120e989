#include <errno.h>

#include "control/hooks/relay.h"
#include "control/supervisor/account.h"
#include "control/supervisor/supervisor.h"

#define EXIT_GRACE_MS 8000 // for its last scripts, and then for its plugins to close

int scripts_start(struct supervisor *supervisor)
{
    struct scripts *scripts = &supervisor->scripts;
    struct child *child = &scripts->child;
    int error = scripts->relay ? child_spawn(child) : 0;

    if (error || !scripts->relay)
        return error;
    // A failure to send breaks the channel, and so ends the process.
    hook_relay_start(scripts->relay, child->ipc, supervisor->snapshot, &child->sandbox,
                     supervisor->process->start_time);
    return 0;
}

static void on_ready(void *context)
{
    struct supervisor *supervisor = context;

    supervisor->scripts.has_run = true;
    supervisor_advance(supervisor);
}

static void on_ended(void *context)
{
    struct supervisor *supervisor = context;
    struct scripts *scripts = &supervisor->scripts;

    hook_relay_lost(scripts->relay);
    if (supervisor->stopping)
        return;
    child_log_death(&scripts->child);
    if (scripts->has_run || supervisor->control.has_run)
        child_retry(&scripts->child);
    else
        supervisor_fail(supervisor);
}

static void on_retry(void *context)
{
    struct supervisor *supervisor = context;

    if (scripts_start(supervisor) < 0)
        child_retry(&supervisor->scripts.child);
}

static void reject_control(void *supervisor, const char *request)
{
    child_reject(&((struct supervisor *)supervisor)->control.child, request);
}

static void reject_hooks(void *supervisor, const char *request)
{
    child_reject(&((struct supervisor *)supervisor)->scripts.child, request);
}

int scripts_init(struct supervisor *supervisor)
{
    struct hook_relay_owner owner = {on_ready, reject_control, reject_hooks, supervisor};
    struct scripts *scripts = &supervisor->scripts;
    struct child *child = &scripts->child;

    *child = (struct child){.name = "penstock-hooks",
                            .runs_scripts = true,
                            .ended = on_ended,
                            .start = on_retry,
                            .context = supervisor};
    scripts->has_run = !hooks_are_configured(supervisor->config);
    if (scripts->has_run)
        return 0;
    scripts->relay = hook_relay_new(supervisor->base, supervisor->config, &owner);
    if (!scripts->relay)
        return -ENOMEM;
    if (account_sandbox(&child->sandbox, &supervisor->config->process, SANDBOX_HOOKS) < 0)
        return -EINVAL;
    return child_init(child, supervisor->base, supervisor->process->folder);
}

void scripts_stop(struct supervisor *supervisor)
{
    hook_relay_lost(supervisor->scripts.relay);
    child_stop(&supervisor->scripts.child, EXIT_GRACE_MS);
}

void scripts_free(struct supervisor *supervisor)
{
    scripts_stop(supervisor);
    child_free(&supervisor->scripts.child);
    hook_relay_free(supervisor->scripts.relay);
    supervisor->scripts.relay = NULL;
}

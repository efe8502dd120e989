#include "supervisor/orders/reload_parts.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "supervisor/children/dataplane.h"
#include "supervisor/children/metrics.h"
#include "supervisor/paths/bypass.h"
#include "supervisor/scripts/relay.h"
#include "supervisor/scripts/scripts.h"
#include "supervisor/supervisor.h"

_Static_assert(CONFIG_MAX_BYPASS <= BYPASS_MAX_LINES, "every file that is read must fit");

bool reload_outgrows_tables(const struct supervisor *supervisor, const struct config *config)
{
    return config_most_peers(config) > supervisor->peers.max_peers;
}

static bool runs_installed_program(const struct supervisor *supervisor)
{
    struct stat running, installed;

    return stat("/proc/self/exe", &running) == 0 &&
           stat(supervisor->process->program, &installed) == 0 &&
           running.st_dev == installed.st_dev && running.st_ino == installed.st_ino;
}

static const char *blame_metrics(struct reload_parts *parts, const struct config *new, int error)
{
    if (!error)
        return NULL;
    snprintf(parts->why, sizeof(parts->why), "metrics: cannot listen on %s: %s",
             endpoint_text(&new->dataplane.metrics).text, strerror(-error));
    return parts->why;
}

static bool moves_metrics(const struct config *old, const struct config *new)
{
    return !endpoint_equal(&old->dataplane.metrics, &new->dataplane.metrics);
}

const char *reload_parts_check(struct reload_parts *parts, const struct supervisor *supervisor,
                               const struct config *new)
{
    if (reload_outgrows_tables(supervisor, new) && !runs_installed_program(supervisor))
        return "this max-clients needs new processes, and other programs have been installed "
               "since the start: run `penstockctl upgrade` first";
    if (!moves_metrics(supervisor->config, new))
        return NULL;
    return blame_metrics(parts, new, metrics_try(supervisor, &new->dataplane.metrics));
}

const char *reload_parts_prepare(struct reload_parts *parts, struct supervisor *supervisor,
                                 const struct config *new)
{
    if (!supervisor->scripts.relay && hooks_are_configured(new) &&
        !(parts->relay = scripts_new_relay(supervisor, new)))
        return strerror(ENOMEM);
    parts->metrics_moved = moves_metrics(supervisor->config, new);
    if (!parts->metrics_moved)
        return NULL;
    metrics_stop(supervisor);
    return blame_metrics(parts, new, metrics_start_at(supervisor, &new->dataplane.metrics));
}

void reload_parts_undo(struct reload_parts *parts, struct supervisor *supervisor)
{
    hook_relay_free(parts->relay);
    if (parts->metrics_moved) {
        metrics_stop(supervisor);
        if (!supervisor->stopping)
            metrics_start(supervisor);
    }
    parts->relay = NULL;
    parts->metrics_moved = false;
}

void reload_parts_commit(struct reload_parts *parts, struct supervisor *supervisor,
                         const struct config *old)
{
    const struct config *new = supervisor->config;

    // Otherwise a level that the management interface has set stays.
    if (new->process.verb != old->process.verb)
        log_set_verb(new->process.verb);
    scripts_reload(supervisor, parts->relay);
    supervisor_bound_memory(supervisor, supervisor->peers.count);
    dataplane_reload(supervisor, old);
    parts->relay = NULL;
    parts->metrics_moved = false;
}

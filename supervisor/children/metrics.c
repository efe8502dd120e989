#include "supervisor/children/metrics.h"

#include <errno.h>
#include <netinet/in.h>
#include <unistd.h>

#include "common/messages/msg_metrics.h"
#include "supervisor/orders/status.h"
#include "supervisor/process/account.h"
#include "supervisor/supervisor.h"

#define BACKLOG 64

static void on_wanted(void *context, struct ipc_message *message)
{
    struct supervisor *supervisor = context;
    json_t *status = status_json(supervisor);
    char *text = json_dumps(status, JSON_COMPACT);

    ipc_send_message(supervisor->metrics.child.ipc,
                     &(struct ipc_message){.type = MSG_METRICS_STATUS,
                                           .tail = text,
                                           .tail_size = text ? strlen(text) : 0});
    free(text);
    json_decref(status);
}

static void spawn(void *context)
{
    static const struct ipc_route routes[] = {{MSG_METRICS_WANTED, 0, on_wanted}, {0}};
    struct metrics *metrics = &((struct supervisor *)context)->metrics;
    struct child *child = &metrics->child;

    if (child_spawn(child) < 0) {
        child_retry(child);
        return;
    }
    ipc_add_routes(child->ipc, routes, context);
    ipc_send_message(child->ipc, &(struct ipc_message){.type = MSG_METRICS_START,
                                                       .body = &child->sandbox,
                                                       .size = sizeof(child->sandbox),
                                                       .fds = &metrics->listener,
                                                       .fd_count = 1});
}

static void on_ended(void *context)
{
    struct child *child = &((struct supervisor *)context)->metrics.child;

    child_log_death(child);
    child_retry(child);
}

static int listen_at(const struct endpoint *local)
{
    struct sockaddr_storage address;
    socklen_t size = endpoint_to_sockaddr(local, ip_family(&local->addr), &address);
    int fd = socket(ip_family(&local->addr), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), on = 1;

    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    // The address may be the tunnel's or a DPDK port's, and so not exist yet.
    setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &on, sizeof(on));
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, size) == 0 && listen(fd, BACKLOG) == 0)
        return fd;

    int error = -errno;

    if (fd >= 0)
        close(fd);
    return error;
}

int metrics_try(const struct supervisor *supervisor, const struct endpoint *local)
{
    int fd = local->port ? listen_at(local) : -1;

    if (fd >= 0)
        close(fd);
    // Our own listener may be what is in the way.
    if (fd >= 0 || !local->port ||
        (fd == -EADDRINUSE && local->port == supervisor->config->dataplane.metrics.port))
        return 0;
    return fd;
}

int metrics_start(struct supervisor *supervisor)
{
    return metrics_start_at(supervisor, &supervisor->config->dataplane.metrics);
}

int metrics_start_at(struct supervisor *supervisor, const struct endpoint *local)
{
    const struct config *config = supervisor->config;
    struct metrics *metrics = &supervisor->metrics;

    if (!local->port)
        return 0;
    *metrics = (struct metrics){.child = {.name = "penstockctl",
                                          .argument = METRICS_COMMAND,
                                          .ended = on_ended,
                                          .start = spawn,
                                          .context = supervisor},
                                .listener = -1};
    if (account_sandbox(&metrics->child.sandbox, &config->process, SANDBOX_METRICS) < 0 ||
        child_init(&metrics->child, supervisor->base, supervisor->process->folder) < 0)
        return -EINVAL;
    metrics->listener = listen_at(local);
    if (metrics->listener < 0) {
        log_error("metrics: cannot listen on %s: %s", endpoint_text(local).text,
                  strerror(-metrics->listener));
        return metrics->listener;
    }
    log_info("Serving metrics at http://%s/metrics", endpoint_text(local).text);
    spawn(supervisor);
    return 0;
}

void metrics_stop(struct supervisor *supervisor)
{
    struct metrics *metrics = &supervisor->metrics;

    if (metrics->child.base && metrics->listener >= 0)
        close(metrics->listener);
    child_free(&metrics->child);
}

#include "supervisor/children/requests.h"

#include <errno.h>
#include <stdlib.h>

#include "kernel/gateway.h"
#include "supervisor/children/dataplane_supply.h"
#include "supervisor/device/device.h"
#include "supervisor/paths/mirror.h"
#include "supervisor/paths/paths.h"
#include "supervisor/supervisor.h"

static bool check(struct supervisor *supervisor, bool allowed, const char *request)
{
    if (!allowed)
        child_reject(&supervisor->control.child, request);
    return allowed && !supervisor->stopping;
}

static bool is_running(const struct supervisor *supervisor)
{
    return supervisor->control.phase == CONTROL_RUNNING;
}

static int open_socket(struct supervisor *supervisor, const struct msg_socket_open *request)
{
    const struct plan *plan = supervisor->device.plan;
    struct ip_addr tunnel = plan ? plan->address4.addr : (struct ip_addr){{0}};
    struct sockets *sockets = supervisor_sockets(supervisor, request->listener);
    bool udp = request->kind == SOCKET_UDP;
    int error = 0;

    if (request->remote.port && (udp || request->kind == SOCKET_TCP_OUT)) {
        mirrors_aim(supervisor->paths, &request->remote.addr);
        device_set_remote(supervisor, &request->remote);
    }
    if (!sockets_has(sockets, request)) {
        // The dataplane must let go of the old socket before its port can be bound again.
        if (udp && sockets->data_fd >= 0) {
            sockets_close(sockets, SOCKET_UDP);
            dataplane_send_listener(supervisor, request->listener);
        }
        error = sockets_open(sockets, supervisor->config, request, &tunnel);
        if (udp && !error) {
            sockets_add_workers(sockets, supervisor->config, supervisor->dataplane.worker_count);
            dataplane_send_listener(supervisor, request->listener);
        }
    }
    sockets->held[request->kind].inherited = false;
    if (udp && !error &&
        paths_prepare(supervisor->paths, request->listener, &request->local.addr,
                      &request->remote.addr) < 0) {
        supervisor_fail(supervisor);
        return -EOPNOTSUPP;
    }
    return error;
}

// Whether nothing more will happen until a peer or a front end acts, so that the start is over.
static bool ends_start(const struct config *config, enum socket_kind kind)
{
    if (kind == SOCKET_MANAGEMENT)
        return config->management.hold || config->management.query_passwords;
    return config->client.pull;
}

static void on_socket_open(void *context, struct ipc_message *message)
{
    const struct msg_socket_open *request = message->body;
    struct supervisor *supervisor = context;
    struct msg_socket_opened answer = {.id = request->id, .kind = request->kind};
    bool management = request->kind == SOCKET_MANAGEMENT;
    struct held_socket *held;

    if (!check(supervisor,
               sockets_allows(supervisor->config, request) &&
                   (management || is_running(supervisor)),
               "a request for a socket that is not configured"))
        return;
    answer.error = -open_socket(supervisor, request);
    held = &supervisor_sockets(supervisor, request->listener)->held[request->kind];
    answer.local = held->local;
    if (supervisor->config->tls.push_peer_info)
        gateway_own_mac(answer.own_mac);
    ipc_send_message(supervisor->control.child.ipc,
                     &(struct ipc_message){MSG_SOCKET_OPENED, &answer, sizeof(answer),
                                           .fds = &held->fd, .fd_count = !answer.error});
    // Holding a connection would keep it open after control has closed it.
    if (request->kind == SOCKET_TCP_OUT ||
        (request->kind == SOCKET_MANAGEMENT && supervisor->config->management.connect_out))
        sockets_close(&supervisor->sockets, request->kind);
    if (!answer.error && ends_start(supervisor->config, request->kind))
        supervisor_announce(supervisor);
}

static void on_socket_close(void *context, struct ipc_message *message)
{
    const struct msg_socket_open *request = message->body;
    struct supervisor *supervisor = context;

    if (!check(supervisor, request->kind < SOCKET_KIND_COUNT, "an unknown kind of socket"))
        return;
    sockets_close(&supervisor->sockets, request->kind);
    if (request->kind == SOCKET_UDP)
        dataplane_send_listener(supervisor, 0);
}

void request_resolved(void *supervisor, const struct msg_resolved *answer)
{
    ipc_send(((struct supervisor *)supervisor)->control.child.ipc, MSG_RESOLVED, answer,
             sizeof(*answer));
}

static void on_resolve(void *context, struct ipc_message *message)
{
    resolver_start(&((struct supervisor *)context)->control.resolver, message->body, message->tail);
}

static void send_answer(struct supervisor *supervisor, struct msg_answer answer, const char *text,
                        size_t size)
{
    ipc_send_message(supervisor->control.child.ipc,
                     &(struct ipc_message){MSG_PROMPT_ANSWER, &answer, sizeof(answer), text, size});
}

void request_answered(void *context, int error, const char *answer, size_t size)
{
    struct supervisor *supervisor = context;

    send_answer(supervisor, (struct msg_answer){supervisor->control.prompt_id, error}, answer,
                size);
}

static void on_prompt(void *context, struct ipc_message *message)
{
    const struct msg_prompt *prompt = message->body;
    struct supervisor *supervisor = context;
    int error =
        console_ask(&supervisor->process->console, supervisor->base, message->tail, prompt->echo);

    if (error)
        send_answer(supervisor, (struct msg_answer){prompt->id, -error}, NULL, 0);
    else
        supervisor->control.prompt_id = prompt->id;
}

static void on_device_up(void *context, struct ipc_message *message)
{
    const struct msg_device *request = message->body;
    struct supervisor *supervisor = context;
    const struct config *config = supervisor->config;
    struct plan *plan;

    if (!check(supervisor, is_running(supervisor), "a request for the device before its turn"))
        return;
    if (config->client.pull) {
        plan = message->fd_count ? plan_read(message->fds[0]) : NULL;
        sockets_set_buffers(&supervisor->sockets,
                            request->sndbuf == config->socket.sndbuf ? 0 : request->sndbuf,
                            request->rcvbuf == config->socket.rcvbuf ? 0 : request->rcvbuf);
    } else {
        plan = plan_build(config);
    }
    if (plan && (!plan_is_valid(plan, plan->size) || plan->mtu > supervisor->dataplane.max_mtu ||
                 !plan_keeps_to_tables(plan, config))) {
        free(plan);
        plan = NULL;
    }
    check(supervisor, device_up(supervisor, request, plan) == 0,
          "too many requests for the device");
}

static void on_device_down(void *context, struct ipc_message *message)
{
    struct supervisor *supervisor = context;

    if (!supervisor->stopping)
        check(supervisor, device_down(supervisor, message->body) == 0,
              "too many requests for the device");
}

static void on_device_link(void *context, struct ipc_message *message)
{
    const struct msg_device_link *link = message->body;

    if (check(context, link->hold <= HOLD_ALL, "an unknown kind of hold"))
        device_set_link(context, link);
}

const struct ipc_route request_routes[] = {
    {MSG_SOCKET_OPEN, sizeof(struct msg_socket_open), on_socket_open},
    {MSG_SOCKET_CLOSE, sizeof(struct msg_socket_open), on_socket_close},
    {MSG_RESOLVE, sizeof(struct msg_resolve), on_resolve},
    {MSG_PROMPT, sizeof(struct msg_prompt), on_prompt},
    {MSG_DEVICE_UP, sizeof(struct msg_device), on_device_up},
    {MSG_DEVICE_DOWN, sizeof(struct msg_device_down), on_device_down},
    {MSG_DEVICE_LINK, sizeof(struct msg_device_link), on_device_link},
    {0},
};

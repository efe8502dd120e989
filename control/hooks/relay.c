#include "control/hooks/relay.h"

#include <errno.h>
#include <stdlib.h>

#include "config/config.h"
#include "control/hooks/request.h"

struct hook_relay {
    struct hook_relay_owner owner;
    struct hooks *own;
    struct ipc *hooks, *control;
    int verb;
    bool ever_ready;
    struct msg_hooks_ready ready;
};

static void pass_on(struct ipc *to, struct ipc_message *message)
{
    struct ipc_message copy = *message;

    copy.fd_count = 0;
    if (to != NULL)
        ipc_send_message(to, &copy);
}

static void relay_run(void *context, struct ipc_message *message)
{
    struct hook_relay *relay = context;
    const struct msg_hook_run *run = message->body;
    const struct msg_hook_result failure = {.id = run->id};

    if (!hook_is_allowed(message) || !hooks_want(relay->own, run->hook))
        relay->owner.reject_control(relay->owner.context, "a hook that it may not run");
    // A refused login is tried again, but a lost record of leaving is lost for good.
    else if (relay->hooks == NULL ||
             (run->hook < HOOK_CLIENT_DISCONNECT && ipc_is_congested(relay->hooks)))
        ipc_send(relay->control, MSG_HOOK_RESULT, &failure, sizeof(failure));
    else
        pass_on(relay->hooks, message);
}

static void relay_reference(void *context, struct ipc_message *message)
{
    struct hook_relay *relay = context;
    const struct msg_hook_ref *reference = message->body;

    if (message->type == MSG_HOOK_CANCEL && (reference->id & HOOK_ID_SUPERVISOR))
        relay->owner.reject_control(relay->owner.context, "the end of a hook that is not its own");
    else if (relay->hooks != NULL)
        ipc_send(relay->hooks, message->type, reference, sizeof(*reference));
}

static void relay_ready(void *context, struct ipc_message *message)
{
    struct hook_relay *relay = context;
    const struct msg_hooks_ready *ready = message->body;

    if (ready->wanted >> HOOK_COUNT) {
        relay->owner.reject_hooks(relay->owner.context, "a hook that does not exist");
        return;
    }
    relay->ready.wanted |= ready->wanted;
    relay->ever_ready = true;
    hooks_take_ready(relay->own, message);
    pass_on(relay->control, message);
    relay->owner.ready(relay->owner.context);
}

static void relay_result(void *context, struct ipc_message *message)
{
    struct hook_relay *relay = context;

    if (((const struct msg_hook_result *)message->body)->id & HOOK_ID_SUPERVISOR)
        hooks_take_result(relay->own, message);
    else
        pass_on(relay->control, message);
}

static void relay_pending(void *context, struct ipc_message *message)
{
    pass_on(((struct hook_relay *)context)->control, message);
}

struct hook_relay *hook_relay_new(struct event_base *base, const struct config *config,
                                  const struct hook_relay_owner *owner)
{
    struct hook_relay *relay = calloc(1, sizeof(*relay));

    if (relay == NULL)
        return NULL;
    relay->owner = *owner;
    relay->verb = config->process.verb;
    relay->own = hooks_create(base, config, HOOK_ID_SUPERVISOR);
    if (relay->own != NULL)
        return relay;
    free(relay);
    return NULL;
}

void hook_relay_free(struct hook_relay *relay)
{
    if (relay != NULL)
        hooks_free(relay->own);
    free(relay);
}

int hook_relay_start(struct hook_relay *relay, struct ipc *hooks, int snapshot,
                     const struct sandbox *sandbox, int64_t start_time)
{
    static const struct ipc_route routes[] = {
        {MSG_HOOKS_READY, sizeof(struct msg_hooks_ready), relay_ready},
        {MSG_HOOK_RESULT, sizeof(struct msg_hook_result), relay_result},
        {MSG_HOOK_PENDING, sizeof(struct msg_hook_pending), relay_pending},
        {0},
    };
    struct msg_hooks_start start = {.sandbox = *sandbox, .start_time = start_time};
    struct ipc_message first = {MSG_HOOKS_START, &start, sizeof(start), .fds = &snapshot,
                                .fd_count = 1};
    const struct variables *device;
    int error;

    if (relay == NULL)
        return -EINVAL;
    device = hooks_device(relay->own);
    start.verb = relay->verb;
    error = ipc_add_routes(hooks, routes, relay);
    if (error == 0)
        error = ipc_send_message(hooks, &first);
    if (error < 0)
        return error;
    relay->hooks = hooks;
    hooks_set_channel(relay->own, hooks);
    return ipc_send_message(hooks, &(struct ipc_message){MSG_HOOKS_DEVICE, .tail = device->bytes,
                                                         .tail_size = device->size});
}

void hook_relay_lost(struct hook_relay *relay)
{
    if (relay == NULL || relay->hooks == NULL)
        return;
    relay->hooks = NULL;
    hooks_set_channel(relay->own, NULL);
    if (relay->control != NULL)
        ipc_send(relay->control, MSG_HOOKS_LOST, NULL, 0);
}

int hook_relay_set_control(struct hook_relay *relay, struct ipc *control)
{
    static const struct ipc_route routes[] = {
        {MSG_HOOK_RUN, sizeof(struct msg_hook_run), relay_run},
        {MSG_HOOK_CANCEL, sizeof(struct msg_hook_ref), relay_reference},
        {MSG_HOOK_FORGET, sizeof(struct msg_hook_ref), relay_reference},
        {0},
    };
    int error;

    if (relay == NULL)
        return 0;
    if (relay->control != NULL && relay->hooks != NULL)
        ipc_send(relay->hooks, MSG_HOOKS_ORPHANED, NULL, 0);
    relay->control = control;
    if (control == NULL)
        return 0;
    error = ipc_add_routes(control, routes, relay);
    if (error == 0 && relay->ever_ready)
        error = ipc_send(control, MSG_HOOKS_READY, &relay->ready, sizeof(relay->ready));
    return error;
}

struct hooks *hook_relay_hooks(struct hook_relay *relay)
{
    return relay != NULL ? relay->own : NULL;
}

void hook_relay_describe(struct hook_relay *relay, const struct variables *device)
{
    if (relay != NULL)
        hooks_describe_device(relay->own, device);
}

#include "control/hooks/hooks.h"

#include <ctype.h>
#include <event2/event.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "common/util.h"
#include "config/config.h"
#include "control/hooks/request.h"

// The hooks process keeps the deadline. This much later, it is itself taken to be stuck.
#define GRACE_SECONDS 5
#define MAX_REASON 900

struct hook_call {
    TAILQ_ENTRY(hook_call) entry;
    struct hooks *hooks;
    uint64_t id;
    enum hook hook;
    bool sent;
    bool accepted; // the answer if it was not sent
    struct event *timer;
    void (*done)(void *arg, bool accepted, const char *text);
    void (*pending)(void *arg, unsigned seconds, const char *method, const char *extra);
    void *arg;
};

struct hooks {
    struct event_base *base;
    struct ipc *ipc;
    uint32_t wanted;
    bool has_plugins;
    bool has_process;
    unsigned seconds[HOOK_COUNT];
    uint64_t last_id;
    struct variables device;
    TAILQ_HEAD(, hook_call) calls;
};

static struct hook_call *find_call(const struct hooks *hooks, uint64_t id)
{
    struct hook_call *call;

    TAILQ_FOREACH (call, &hooks->calls, entry)
        if (call->id == id && call->sent)
            return call;
    return NULL;
}

static void free_call(struct hook_call *call)
{
    TAILQ_REMOVE(&call->hooks->calls, call, entry);
    event_free(call->timer);
    free(call);
}

static void finish(struct hook_call *call, bool accepted, const char *text)
{
    struct hook_call finished = *call;

    free_call(call);
    if (finished.done != NULL)
        finished.done(finished.arg, accepted, text);
}

static void send_cancel(const struct hook_call *call)
{
    if (call->sent)
        ipc_send(call->hooks->ipc, MSG_HOOK_CANCEL, &call->id, sizeof(struct msg_hook_ref));
}

static void on_timer(evutil_socket_t fd, short what, void *arg)
{
    struct hook_call *call = arg;

    if (call->sent)
        log_warning("%s: the hooks process did not answer", hook_name(call->hook));
    send_cancel(call);
    finish(call, call->accepted, "");
}

static void wait_for(struct hook_call *call, unsigned seconds)
{
    evtimer_add(call->timer, &(struct timeval){.tv_sec = seconds});
}

static void clean_text(char *out, size_t size, const char *text)
{
    size_t length = strnlen(text, size - 1);

    for (size_t i = 0; i < length; i++)
        out[i] = iscntrl((uint8_t)text[i]) ? (char)' ' : text[i];
    while (length > 0 && out[length - 1] == ' ')
        length--;
    out[length] = '\0';
}

static const char *tail_text(const struct ipc_message *message)
{
    return message->tail_size > 0 ? message->tail : "";
}

void hooks_take_result(void *hooks, struct ipc_message *message)
{
    const struct msg_hook_result *result = message->body;
    struct hook_call *call = find_call(hooks, result->id);
    char reason[MAX_REASON];

    if (call == NULL)
        return;
    clean_text(reason, sizeof(reason), tail_text(message));
    finish(call, result->accepted == 1, result->accepted == 1 ? tail_text(message) : reason);
}

static void take_pending(void *hooks, struct ipc_message *message)
{
    const struct msg_hook_pending *pending = message->body;
    struct hook_call *call = find_call(hooks, pending->id);
    const char *tail = tail_text(message);
    char method[64], extra[1024];

    if (call == NULL || strlen(tail) == message->tail_size ||
        pending->seconds > HOOK_MAX_PENDING_SECONDS)
        return;
    clean_text(method, sizeof(method), tail);
    clean_text(extra, sizeof(extra), tail + strlen(tail) + 1);
    wait_for(call, pending->seconds + GRACE_SECONDS);
    if (call->pending != NULL)
        call->pending(call->arg, pending->seconds, method, extra);
}

// What was wanted stays wanted, so that a plugin that comes back changed opens no door.
void hooks_take_ready(void *arg, struct ipc_message *message)
{
    struct hooks *hooks = arg;

    hooks->wanted |= ((const struct msg_hooks_ready *)message->body)->wanted;
}

static void take_loss(void *arg, struct ipc_message *message)
{
    struct hooks *hooks = arg;
    struct hook_call *call;

    TAILQ_FOREACH (call, &hooks->calls, entry) {
        call->sent = false;
        wait_for(call, 0);
    }
}

void hooks_set_channel(struct hooks *hooks, struct ipc *ipc)
{
    hooks->ipc = ipc;
    if (ipc == NULL)
        take_loss(hooks, NULL);
}

const struct variables *hooks_device(const struct hooks *hooks)
{
    return &hooks->device;
}

struct hooks *hooks_create(struct event_base *base, const struct config *config, uint64_t id_bits)
{
    struct hooks *hooks = calloc(1, sizeof(*hooks));

    if (hooks == NULL)
        return NULL;
    hooks->base = base;
    hooks->wanted = hook_scripts(config);
    hooks->has_plugins = config->hooks.plugins.count > 0;
    hooks->has_process = hooks_are_configured(config);
    for (unsigned i = 0; i < HOOK_COUNT; i++)
        hooks->seconds[i] = hook_seconds(config, i);
    // A process that replaces this one starts higher, so it cannot get an answer meant for us.
    hooks->last_id = id_bits | ((clock_ms() << 20) & ~HOOK_ID_SUPERVISOR);
    TAILQ_INIT(&hooks->calls);
    return hooks;
}

struct hooks *hooks_new(struct event_base *base, struct ipc *ipc, const struct config *config)
{
    static const struct ipc_route routes[] = {
        {MSG_HOOKS_READY, sizeof(struct msg_hooks_ready), hooks_take_ready},
        {MSG_HOOK_RESULT, sizeof(struct msg_hook_result), hooks_take_result},
        {MSG_HOOK_PENDING, sizeof(struct msg_hook_pending), take_pending},
        {MSG_HOOKS_LOST, 0, take_loss},
        {0},
    };
    struct hooks *hooks = hooks_create(base, config, 0);

    if (hooks == NULL || ipc_add_routes(ipc, routes, hooks) < 0) {
        free(hooks);
        return NULL;
    }
    hooks->ipc = ipc;
    return hooks;
}

void hooks_free(struct hooks *hooks)
{
    if (hooks == NULL)
        return;
    for (struct hook_call *call = TAILQ_FIRST(&hooks->calls), *next; call != NULL; call = next) {
        next = TAILQ_NEXT(call, entry);
        free_call(call);
    }
    variables_clear(&hooks->device);
    free(hooks);
}

bool hooks_want(const struct hooks *hooks, enum hook hook)
{
    return hooks != NULL && (hooks->wanted & HOOK_BIT(hook));
}

static bool send_call(const struct hook_call *call, const struct hook_request *request)
{
    const struct variables *variables =
        request->variables != NULL ? request->variables : &(struct variables){0};
    struct msg_hook_run run = {call->id, request->client, request->hook,
                               0,        variables->size, request->data_size};
    struct ipc_message message = {MSG_HOOK_RUN, &run, sizeof(run)};
    char *tail, *at;
    int error;

    message.tail_size = variables->size + request->data_size;
    for (;
         run.argument_count < HOOK_MAX_ARGUMENTS && request->arguments[run.argument_count] != NULL;
         run.argument_count++)
        message.tail_size += strlen(request->arguments[run.argument_count]) + 1;
    if (variables->failed || message.tail_size > IPC_MAX_SIZE - 1024) {
        log_warning("%s: there is too much to pass to it", hook_name(call->hook));
        return false;
    }
    message.tail = at = tail = malloc(message.tail_size + 1);
    if (tail == NULL)
        return false;
    for (unsigned i = 0; i < run.argument_count; i++)
        at = stpcpy(at, request->arguments[i]) + 1;
    if (variables->size > 0)
        at = mempcpy(at, variables->bytes, variables->size);
    if (request->data_size > 0)
        memcpy(at, request->data, request->data_size);
    error = ipc_send_message(call->hooks->ipc, &message);
    explicit_bzero(tail, message.tail_size);
    free(tail);
    return error == 0;
}

void hooks_describe_device(struct hooks *hooks, const struct variables *variables)
{
    struct ipc_message message = {MSG_HOOKS_DEVICE};

    variables_clear(&hooks->device);
    variables_merge(&hooks->device, variables->bytes, variables->size);
    message.tail = hooks->device.bytes;
    message.tail_size = hooks->device.size;
    if (hooks->ipc != NULL)
        ipc_send_message(hooks->ipc, &message);
}

struct hook_call *hooks_run(struct hooks *hooks, const struct hook_request *request)
{
    struct hook_call *call = hooks != NULL ? calloc(1, sizeof(*call)) : NULL;
    bool wanted = hooks_want(hooks, request->hook);

    if (call == NULL)
        return NULL;
    *call = (struct hook_call){.hooks = hooks,
                               .id = ++hooks->last_id,
                               .hook = request->hook,
                               .accepted = !wanted,
                               .done = request->done,
                               .pending = request->pending,
                               .arg = request->arg};
    call->timer = evtimer_new(hooks->base, on_timer, call);
    if (call->timer == NULL) {
        free(call);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&hooks->calls, call, entry);
    if ((request->hook == HOOK_UP || request->hook == HOOK_ROUTE_UP) && request->variables != NULL)
        hooks_describe_device(hooks, request->variables);
    if (hooks->ipc != NULL && (wanted || (request->hook == HOOK_DOWN && hooks->has_process)))
        call->sent = send_call(call, request);
    wait_for(call, call->sent ? hooks->seconds[request->hook] + GRACE_SECONDS : 0);
    return call;
}

void hooks_cancel(struct hook_call *call)
{
    if (call == NULL)
        return;
    send_cancel(call);
    free_call(call);
}

void hooks_forget(struct hooks *hooks, uint64_t client)
{
    if (hooks != NULL && hooks->has_plugins)
        ipc_send(hooks->ipc, MSG_HOOK_FORGET, &client, sizeof(struct msg_hook_ref));
}

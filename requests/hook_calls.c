#include "requests/hook_calls.h"

#include <ctype.h>
#include <event2/event.h>
#include <search.h>
#include <stdlib.h>

#include "common/util.h"
#include "config/config.h"
#include "requests/hook_request.h"

#define MAX_REASON 900

struct hook_call {
    uint64_t id; // first, because the tree compares calls through it
    struct hooks *hooks;
    enum hook hook;
    bool accepted;       // the answer if it was not sent
    struct event *timer; // which gives that answer; NULL if it was sent
    void (*done)(void *arg, bool accepted, const char *text);
    void (*pending)(void *arg, unsigned seconds, const char *method, const char *extra);
    void *arg;
};

struct hooks {
    struct event_base *base;
    int (*send)(void *context, const struct ipc_message *message);
    void *context;
    uint32_t scripts, plugins; // a bit for each hook that they want
    bool has_plugins;
    uint32_t plugin_resets;
    uint64_t last_id;
    struct ipc_parts text;
    struct variables device;
    void (*delayed)(void *arg, const struct msg_hook_delayed *delay);
    void *delayed_arg;
    void *calls; // a tsearch() tree
};

const char hooks_undecided[] = "";

static struct hook_call *find_call(const struct hooks *hooks, uint64_t id)
{
    struct hook_call **found = (struct hook_call **)tfind(&id, &hooks->calls, hook_compare_ids);

    return found != NULL && (*found)->timer == NULL ? *found : NULL;
}

static void free_call(struct hook_call *call)
{
    tdelete(call, &call->hooks->calls, hook_compare_ids);
    if (call->timer != NULL)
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

static void send_reference(const struct hooks *hooks, uint32_t type, uint64_t id)
{
    hooks->send(hooks->context, &(struct ipc_message){type, &id, sizeof(struct msg_hook_ref)});
}

static void on_timer(evutil_socket_t fd, short what, void *arg)
{
    struct hook_call *call = arg;

    finish(call, call->accepted, "");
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

void hooks_take_result(void *arg, struct ipc_message *message)
{
    const struct msg_hook_result *result = message->body;
    const struct hooks *hooks = arg;
    struct hook_call *call = find_call(hooks, result->id);
    char reason[MAX_REASON];
    bool has_sequel;

    if (call == NULL)
        return;
    has_sequel = hook_has_sequel(call->hook);
    clean_text(reason, sizeof(reason), tail_text(message));
    if (result->verdict == HOOK_ACCEPTED)
        finish(call, true, tail_text(message));
    else
        finish(call, false, result->verdict == HOOK_UNDECIDED ? hooks_undecided : reason);
    if (has_sequel)
        send_reference(hooks, MSG_HOOK_TAKEN, result->id);
}

static void take_text(void *hooks, struct ipc_message *message)
{
    ipc_parts_add(&((struct hooks *)hooks)->text, message->tail, message->tail_size);
}

static void take_last_text(void *arg, struct ipc_message *message)
{
    struct hooks *hooks = arg;
    struct msg_hook_result result = *(const struct msg_hook_result *)message->body;

    if (!hook_join_text(&hooks->text, message))
        result.verdict = HOOK_UNDECIDED;
    hooks_take_result(hooks, &(struct ipc_message){MSG_HOOK_RESULT, &result, sizeof(result),
                                                   message->tail, message->tail_size});
    ipc_parts_clear(&hooks->text);
}

static void take_reset(void *hooks, struct ipc_message *message)
{
    ((struct hooks *)hooks)->plugin_resets++;
}

uint32_t hooks_plugin_life(const struct hooks *hooks)
{
    return hooks != NULL ? hooks->plugin_resets + 1 : 1;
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
    if (call->pending != NULL)
        call->pending(call->arg, pending->seconds, method, extra);
}

static void take_delay(void *arg, struct ipc_message *message)
{
    const struct hooks *hooks = arg;

    if (hooks->delayed != NULL)
        hooks->delayed(hooks->delayed_arg, message->body);
}

void hooks_watch_delays(struct hooks *hooks,
                        void (*delayed)(void *arg, const struct msg_hook_delayed *delay), void *arg)
{
    hooks->delayed = delayed;
    hooks->delayed_arg = arg;
}

// What was wanted stays wanted, so that a plugin that comes back changed opens no door.
void hooks_take_ready(void *arg, struct ipc_message *message)
{
    struct hooks *hooks = arg;

    hooks->plugins |= ((const struct msg_hooks_ready *)message->body)->wanted;
}

const struct variables *hooks_device(const struct hooks *hooks)
{
    return &hooks->device;
}

struct hooks *hooks_create(struct event_base *base, const struct config *config, uint64_t id_bits,
                           int (*send)(void *context, const struct ipc_message *message),
                           void *context)
{
    struct hooks *hooks = calloc(1, sizeof(*hooks));

    if (hooks == NULL)
        return NULL;
    hooks->base = base;
    hooks->scripts = hook_scripts(config);
    hooks->has_plugins = config->hooks.plugins.count > 0;
    hooks->send = send;
    hooks->context = context;
    // A process that replaces this one starts higher, so it cannot get an answer meant for us.
    hooks->last_id = id_bits | ((clock_ms() << 20) & ~HOOK_ID_SUPERVISOR);
    return hooks;
}

static int send_to_supervisor(void *ipc, const struct ipc_message *message)
{
    return ipc_send_message(ipc, message);
}

struct hooks *hooks_new(struct event_base *base, struct ipc *ipc, const struct config *config)
{
    static const struct ipc_route routes[] = {
        {MSG_HOOKS_READY, sizeof(struct msg_hooks_ready), hooks_take_ready},
        {MSG_HOOK_RESULT, sizeof(struct msg_hook_result), take_last_text},
        {MSG_HOOK_TEXT, 0, take_text},
        {MSG_HOOKS_RESET, 0, take_reset},
        {MSG_HOOK_PENDING, sizeof(struct msg_hook_pending), take_pending},
        {MSG_HOOK_DELAYED, sizeof(struct msg_hook_delayed), take_delay},
        {0},
    };
    struct hooks *hooks = hooks_create(base, config, 0, send_to_supervisor, ipc);

    if (hooks == NULL || ipc_add_routes(ipc, routes, hooks) < 0) {
        free(hooks);
        return NULL;
    }
    return hooks;
}

void hooks_free(struct hooks *hooks)
{
    if (hooks == NULL)
        return;
    while (hooks->calls != NULL)
        free_call(*(struct hook_call **)hooks->calls);
    variables_clear(&hooks->device);
    ipc_parts_clear(&hooks->text);
    free(hooks);
}

bool hooks_want(const struct hooks *hooks, enum hook hook)
{
    uint32_t bits = hook == HOOK_ADDRESS_FREE
                        ? HOOK_BIT(HOOK_CLIENT_DISCONNECT) | HOOK_BIT(HOOK_LEARN_ADDRESS)
                        : HOOK_BIT(hook);

    return hooks != NULL && ((hooks->scripts | hooks->plugins) & bits);
}

bool hooks_plugins_want(const struct hooks *hooks, enum hook hook)
{
    return hooks != NULL && (hooks->plugins & HOOK_BIT(hook));
}

void hooks_follow(struct hooks *hooks, const struct config *config)
{
    hooks->scripts = hook_scripts(config);
}

static bool send_call(const struct hook_call *call, const struct hook_request *request)
{
    const struct variables *variables =
        request->variables != NULL ? request->variables : &(struct variables){0};
    struct msg_hook_run run = {.id = call->id,
                               .client = request->client,
                               .hook = request->hook,
                               .variables_size = variables->size,
                               .data_size = request->data_size,
                               .is_newcomer = request->is_newcomer};
    struct ipc_message message = {MSG_HOOK_RUN, &run, sizeof(run)};
    size_t most =
        call->hook <= HOOK_ROUTE_PRE_DOWN ? VARIABLES_DEVICE_MAX_SIZE : IPC_MAX_SIZE - 1024;
    char *tail, *at;
    int error;

    message.tail_size = variables->size + request->data_size;
    for (;
         run.argument_count < HOOK_MAX_ARGUMENTS && request->arguments[run.argument_count] != NULL;
         run.argument_count++)
        message.tail_size += strlen(request->arguments[run.argument_count]) + 1;
    if (variables->failed || message.tail_size > most) {
        if (hooks_want(call->hooks, call->hook))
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
    error = call->hooks->send(call->hooks->context, &message);
    explicit_bzero(tail, message.tail_size);
    free(tail);
    return error == 0;
}

void hooks_describe_device(struct hooks *hooks, const struct variables *variables)
{
    struct ipc_message message = {MSG_HOOKS_DEVICE};
    bool too_large = variables->size > VARIABLES_DEVICE_MAX_SIZE;

    variables_clear(&hooks->device);
    hooks->device.unlimited = !too_large;
    // Plugins that check logins must work however many routes there are.
    for (const char *entry = NULL; too_large && (entry = variables_next(variables, entry)) != NULL;)
        if (strncmp(entry, "route_", strlen("route_")) != 0 && !variables_may_be_pushed(entry))
            variables_merge(&hooks->device, entry, strlen(entry));
    if (!too_large)
        variables_merge(&hooks->device, variables->bytes, variables->size);
    message.tail = hooks->device.bytes;
    message.tail_size = hooks->device.size;
    hooks->send(hooks->context, &message);
}

void hooks_describe_peer(struct hooks *hooks, const struct variables *variables)
{
    if (hooks != NULL && (hooks->has_plugins || hooks->scripts))
        hooks->send(hooks->context, &(struct ipc_message){MSG_HOOKS_PEER, .tail = variables->bytes,
                                                          .tail_size = variables->size});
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
    if (tsearch(call, &hooks->calls, hook_compare_ids) == NULL) {
        free(call);
        return NULL;
    }
    if ((request->hook == HOOK_UP || request->hook == HOOK_ROUTE_UP) && request->variables != NULL)
        hooks_describe_device(hooks, request->variables);
    // The device's calls wait for their place in the queue even if nobody wants them.
    if ((wanted || request->hook <= HOOK_ROUTE_PRE_DOWN) && send_call(call, request))
        return call;
    call->timer = evtimer_new(hooks->base, on_timer, call);
    if (call->timer == NULL) {
        free_call(call);
        return NULL;
    }
    evtimer_add(call->timer, &(struct timeval){0});
    return call;
}

void hooks_cancel(struct hook_call *call)
{
    if (call == NULL)
        return;
    if (call->timer == NULL)
        send_reference(call->hooks, MSG_HOOK_CANCEL, call->id);
    free_call(call);
}

void hooks_account(struct hooks *hooks, const struct msg_hook_account *account,
                   const struct variables *variables)
{
    if (hooks_want(hooks, HOOK_ADDRESS_FREE))
        hooks->send(hooks->context,
                    &(struct ipc_message){MSG_HOOK_ACCOUNT, account, sizeof(*account),
                                          variables->bytes, variables->size});
}

void hooks_forget(struct hooks *hooks, uint64_t client)
{
    if (hooks != NULL && (hooks->has_plugins || hooks_want(hooks, HOOK_ADDRESS_FREE)))
        send_reference(hooks, MSG_HOOK_FORGET, client);
}

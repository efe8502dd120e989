// The life of a call: its order among the others, its deadline and its answer.
#include <ctype.h>
#include <event2/buffer.h>
#include <stdlib.h>

#include "common/util.h"
#include "control/hooks/process/process.h"

#define MAX_CALLS 65536
#define ACCEPTED_SECONDS 5
#define SETTLE_SECONDS 3

static void free_call(struct call *call)
{
    for (char **argument = call->arguments; *argument != NULL; argument++)
        free(*argument);
    variables_clear(&call->variables);
    if (call->data != NULL)
        explicit_bzero(call->data, call->data_size);
    free(call->data);
    if (call->text != NULL)
        evbuffer_free(call->text);
    if (call->deadline != NULL)
        event_free(call->deadline);
    if (call->poll != NULL)
        event_free(call->poll);
    free(call);
}

static void remove_call(struct call *call)
{
    struct process *process = call->process;

    TAILQ_REMOVE(call->state == CALL_ACCEPTED ? &process->accepted : &process->calls, call, entry);
    process->call_count--;
    step_stop(call);
    free_call(call);
    event_active(process->pump, 0, 0);
}

void call_set_deadline(struct call *call, unsigned seconds)
{
    evtimer_add(call->deadline, &(struct timeval){.tv_sec = seconds});
}

// Whatever has admitted the client must hear that it will not come after all.
static void turn_into_disconnect(struct call *call)
{
    static const char *const zeros[] = {"bytes_received", "bytes_sent", "time_duration"};

    for (size_t i = 0; i < ARRAY_SIZE(zeros); i++)
        variables_set(&call->variables, zeros[i], "0");
    variables_set(&call->variables, "client_connect_config_file", NULL);
    variables_set(&call->variables, "client_connect_deferred_file", NULL);
    call->hook = HOOK_CLIENT_DISCONNECT;
    call->state = CALL_WAITING;
    call->abandoned = true;
    call->step = 0;
    call_set_deadline(call, hook_seconds(call->process->config, call->hook));
    event_active(call->process->pump, 0, 0);
}

static void send_result(struct process *process, uint64_t id, bool accepted, struct evbuffer *text)
{
    const struct msg_hook_result result = {id, accepted};
    struct ipc_message message = {MSG_HOOK_RESULT, &result, sizeof(result)};

    if (text != NULL) {
        message.tail_size = evbuffer_get_length(text);
        message.tail = evbuffer_pullup(text, -1);
    }
    ipc_send_message(process->ipc, &message);
}

void call_finish(struct call *call, bool accepted)
{
    struct process *process = call->process;

    step_stop(call);
    if (!call->abandoned)
        send_result(process, call->id, accepted, accepted || call->failed ? call->text : NULL);
    if (call->hook != HOOK_CLIENT_CONNECT || call->steps_passed == 0) {
        remove_call(call);
    } else if (!accepted || call->abandoned) {
        turn_into_disconnect(call);
    } else {
        TAILQ_REMOVE(&process->calls, call, entry);
        TAILQ_INSERT_TAIL(&process->accepted, call, entry);
        call->state = CALL_ACCEPTED;
        call_set_deadline(call, ACCEPTED_SECONDS);
        event_active(process->pump, 0, 0);
    }
}

static void on_deadline(evutil_socket_t fd, short what, void *arg)
{
    struct call *call = arg;
    const char *name = variables_get(&call->variables, "common_name");

    if (call->state == CALL_ACCEPTED) {
        remove_call(call);
        return;
    }
    log_warning("%s has not finished in time%s%s, and counts as failed", hook_name(call->hook),
                name != NULL ? " for " : "", name != NULL ? name : "");
    call_finish(call, false);
}

static bool same_text(const char *a, const char *b)
{
    return a != NULL && b != NULL && strcmp(a, b) == 0;
}

static bool keeps_accounts(enum hook hook)
{
    return hook >= HOOK_CLIENT_CONNECT && hook <= HOOK_LEARN_ADDRESS;
}

// OpenVPN runs one script at a time. These are the orders that scripts rely on.
static bool must_follow(const struct call *call, const struct call *earlier)
{
    if (call->hook == HOOK_FORGET)
        return earlier->client == call->client;
    if (call->hook <= HOOK_ROUTE_PRE_DOWN)
        return earlier->hook <= HOOK_IPCHANGE ||
               ((call->hook == HOOK_DOWN || call->hook == HOOK_ROUTE_PRE_DOWN) &&
                (earlier->hook == HOOK_CLIENT_DISCONNECT || earlier->hook == HOOK_LEARN_ADDRESS));
    if (!keeps_accounts(call->hook) || !keeps_accounts(earlier->hook))
        return call->hook == HOOK_IPCHANGE && earlier->hook == HOOK_IPCHANGE;
    if (call->client != 0 && call->client == earlier->client)
        return true;
    if (call->hook == HOOK_LEARN_ADDRESS && earlier->hook == HOOK_LEARN_ADDRESS)
        return same_text(call->arguments[1], earlier->arguments[1]);
    // A client-connect that has been abandoned may yet turn into a client-disconnect.
    return call->hook == HOOK_CLIENT_CONNECT &&
           (earlier->hook == HOOK_CLIENT_DISCONNECT ||
            (earlier->hook == HOOK_CLIENT_CONNECT && earlier->abandoned)) &&
           !call->process->config->server.duplicate_cn &&
           same_text(variables_get(&call->variables, "common_name"),
                     variables_get(&earlier->variables, "common_name"));
}

// Backwards, because what holds a call up is mostly just before it, and thousands may be waiting.
static bool may_start(const struct call *call)
{
    for (const struct call *earlier = TAILQ_PREV(call, call_list, entry); earlier != NULL;
         earlier = TAILQ_PREV(earlier, call_list, entry))
        if (must_follow(call, earlier))
            return false;
    return true;
}

void calls_start_waiting(evutil_socket_t fd, short what, void *arg)
{
    struct process *process = arg;
    struct call *call = TAILQ_FIRST(&process->calls), *next;

    for (; process->ready && call != NULL && process->script_count < process->most_scripts;
         call = next) {
        next = TAILQ_NEXT(call, entry);
        if (call->state != CALL_WAITING || !may_start(call))
            continue;
        if (call->hook == HOOK_FORGET) {
            plugins_forget(process, call->client);
            remove_call(call);
        } else {
            step_start_next(call);
        }
    }
}

static struct call *new_call(struct process *process, enum hook hook, uint64_t client)
{
    struct call *call = process->call_count < MAX_CALLS ? calloc(1, sizeof(*call)) : NULL;

    if (call == NULL)
        return NULL;
    *call =
        (struct call){.process = process, .hook = hook, .client = client, .text = evbuffer_new()};
    call->deadline = evtimer_new(process->base, on_deadline, call);
    call->poll = evtimer_new(process->base, step_poll, call);
    if (call->text == NULL || call->deadline == NULL || call->poll == NULL) {
        free_call(call);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&process->calls, call, entry);
    process->call_count++;
    event_active(process->pump, 0, 0);
    return call;
}

static bool fill_call(struct call *call, const struct hook_parts *parts, size_t data_size)
{
    const struct process *process = call->process;

    for (unsigned i = 0; parts->arguments[i] != NULL; i++) {
        call->arguments[i] = strdup(parts->arguments[i]);
        if (call->arguments[i] == NULL)
            return false;
        for (char *c = call->arguments[i]; *c != '\0'; c++)
            if (iscntrl((uint8_t)*c))
                *c = '_';
    }
    call->data = calloc(1, data_size + 1);
    if (call->data == NULL)
        return false;
    call->data_size = data_size;
    memcpy(call->data, parts->data, data_size);
    variables_merge(&call->variables, process->common.bytes, process->common.size);
    if (call->hook != HOOK_UP)
        variables_merge(&call->variables, process->device.bytes, process->device.size);
    variables_merge(&call->variables, parts->variables.bytes, parts->variables.size);
    if (call->hook != HOOK_AUTH_USER_PASS_VERIFY)
        variables_set(&call->variables, "password", NULL);
    return !call->variables.failed;
}

void calls_take_run(void *context, struct ipc_message *message)
{
    struct process *process = context;
    const struct msg_hook_run *run = message->body;
    struct hook_parts parts;
    struct call *call =
        hook_split(message, &parts) ? new_call(process, run->hook, run->client) : NULL;

    if (call == NULL) {
        send_result(process, run->id, false, NULL);
        return;
    }
    call->id = run->id;
    call->before_device = process->device.size == 0;
    if (fill_call(call, &parts, run->data_size))
        call_set_deadline(call, hook_seconds(process->config, call->hook));
    else
        call_finish(call, false);
}

static struct call *find_call(const struct call_list *list, uint64_t id)
{
    struct call *call;

    TAILQ_FOREACH (call, list, entry)
        if (call->id == id && !call->abandoned && call->hook != HOOK_FORGET)
            return call;
    return NULL;
}

// A check is of no more use, and is ended. A script that changes something is left to finish.
static void abandon(struct call *call)
{
    call->abandoned = true;
    if ((call->hook >= HOOK_TLS_VERIFY && call->hook <= HOOK_CLIENT_CRRESPONSE) ||
        (call->hook == HOOK_CLIENT_CONNECT && call->state == CALL_WAITING))
        call_finish(call, false);
}

void calls_take_cancel(void *context, struct ipc_message *message)
{
    struct process *process = context;
    uint64_t id = ((const struct msg_hook_ref *)message->body)->id;
    struct call *call = find_call(&process->accepted, id);

    if (call != NULL) {
        TAILQ_REMOVE(&process->accepted, call, entry);
        TAILQ_INSERT_TAIL(&process->calls, call, entry);
        turn_into_disconnect(call);
        return;
    }
    call = find_call(&process->calls, id);
    if (call != NULL)
        abandon(call);
}

void calls_take_orphaned(void *context, struct ipc_message *message)
{
    struct process *process = context;

    for (struct call *call = TAILQ_FIRST(&process->calls), *next; call != NULL; call = next) {
        next = TAILQ_NEXT(call, entry);
        if (!(call->id & HOOK_ID_SUPERVISOR))
            abandon(call);
    }
}

void calls_take_forget(void *context, struct ipc_message *message)
{
    new_call(context, HOOK_FORGET, ((const struct msg_hook_ref *)message->body)->id);
}

static bool has_open_accounts(const struct process *process)
{
    const struct call *call;

    TAILQ_FOREACH (call, &process->calls, entry)
        if (keeps_accounts(call->hook))
            return true;
    return false;
}

void calls_settle(struct process *process)
{
    event_base_loopexit(process->base, &(struct timeval){.tv_sec = SETTLE_SECONDS});
    while (has_open_accounts(process) && !event_base_got_exit(process->base))
        if (event_base_loop(process->base, EVLOOP_ONCE) != 0)
            return;
}

static void free_list(struct call_list *list)
{
    for (struct call *call = TAILQ_FIRST(list), *next; call != NULL; call = next) {
        next = TAILQ_NEXT(call, entry);
        remove_call(call);
    }
}

void calls_free(struct process *process)
{
    free_list(&process->calls);
    free_list(&process->accepted);
}

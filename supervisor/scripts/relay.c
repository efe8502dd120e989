// The relay's life, and the messages that it takes from control and from the hooks process.
#include "supervisor/scripts/relay.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/process/task_limit.h"
#include "config/config.h"
#include "supervisor/scripts/relay_parts.h"

// The call that a message of the hooks process is about, if that process has it.
static struct queued_call *sent_call(const struct hook_relay *relay,
                                     const struct ipc_message *message)
{
    struct queued_call *call = queue_find(&relay->queue, *(const uint64_t *)message->body);

    return call != NULL && call->facts.sent ? call : NULL;
}

// The client's call whose result control is acting on, or NULL.
static struct queued_call *leader_of(const struct hook_relay *relay, uint64_t client)
{
    struct queued_call *call;

    TAILQ_FOREACH (call, &relay->queue.answered, next_in_line)
        if (call->facts.run.client == client)
            return call;
    return NULL;
}

static bool add_run(struct hook_relay *relay, const struct ipc_message *message)
{
    struct queued_facts facts = {*(const struct msg_hook_run *)message->body};
    const struct queued_call *leader = leader_of(relay, facts.run.client);
    struct hook_parts parts;

    hook_split(message, &parts);
    facts.decides = hook_decides(facts.run.hook, parts.arguments[0]);
    facts.run.is_newcomer = facts.run.is_newcomer && facts.decides;
    facts.order = leader != NULL ? leader->facts.order : 0;
    return turns_add(relay, facts, message->tail, message->tail_size) != NULL;
}

// Control sees the client off, or has given what that takes.
static void leave_to_control(const struct hook_relay *relay, uint64_t client)
{
    struct queued_call *leader = leader_of(relay, client);

    if (leader != NULL)
        leader->facts.owes = false;
}

static void take_run(void *context, struct ipc_message *message)
{
    struct hook_relay *relay = context;
    const struct msg_hook_run *run = message->body;
    const struct msg_hook_result failure = {run->id, HOOK_UNDECIDED};
    struct account *account = accounts_find(&relay->accounts, run->client);

    if (!hook_is_allowed(message) || !hooks_want(relay->own, run->hook)) {
        relay->owner.reject_control(relay->owner.context, "a hook that it may not run");
    } else if (!add_run(relay, message)) {
        ipc_send(relay->control, MSG_HOOK_RESULT, &failure, sizeof(failure));
    } else if (run->hook == HOOK_CLIENT_DISCONNECT) {
        leave_to_control(relay, run->client);
        if (account != NULL)
            account->facts.left = true;
    }
}

static void cancel(struct hook_relay *relay, uint64_t id)
{
    struct queued_call *call = queue_find(&relay->queue, id);

    if (call != NULL && !call->facts.abandoned && turns_abandon(call))
        ipc_send(relay->hooks, MSG_HOOK_CANCEL, &id, sizeof(struct msg_hook_ref));
}

// A call whose result has been taken has nobody waiting for it either.
static void take_cancel(void *context, struct ipc_message *message)
{
    struct hook_relay *relay = context;
    uint64_t id = ((const struct msg_hook_ref *)message->body)->id;

    if (id & HOOK_ID_SUPERVISOR)
        relay->owner.reject_control(relay->owner.context, "the end of a hook that is not its own");
    else
        cancel(relay, id);
}

static void take_forget(void *relay, struct ipc_message *message)
{
    farewells_close(relay, ((const struct msg_hook_ref *)message->body)->id);
}

static void take_account(void *context, struct ipc_message *message)
{
    struct hook_relay *relay = context;
    const struct msg_hook_account *told = message->body;
    const struct variables variables = {(char *)message->tail, message->tail_size};

    if (!hook_variables_are_allowed(&variables)) {
        relay->owner.reject_control(relay->owner.context, "a variable that it may not set");
        return;
    }
    leave_to_control(relay, told->client);
    if (accounts_note(&relay->accounts, told, &variables) == NULL)
        log_warning("WARNING: no memory for what a client's last scripts must be told");
}

static void send_peer(const struct hook_relay *relay)
{
    ipc_send_message(relay->hooks, &(struct ipc_message){MSG_HOOKS_PEER, .tail = relay->peer.bytes,
                                                         .tail_size = relay->peer.size});
}

static void take_peer(void *context, struct ipc_message *message)
{
    struct hook_relay *relay = context;
    const struct variables all = {(char *)message->tail, message->tail_size};

    if (relay->is_server || !hook_variables_are_allowed(&all)) {
        relay->owner.reject_control(relay->owner.context, "a variable that it may not set");
        return;
    }
    variables_clear(&relay->peer);
    for (const char *entry = NULL; (entry = variables_next(&all, entry)) != NULL;)
        if (strncmp(entry, "tls_", 4) == 0 || strncmp(entry, "X509_", 5) == 0)
            variables_merge(&relay->peer, entry, strlen(entry));
    send_peer(relay);
}

static void take_ready(void *context, struct ipc_message *message)
{
    struct hook_relay *relay = context;
    const struct msg_hooks_ready *ready = message->body;

    if (ready->wanted >> HOOK_ADDRESS_FREE) {
        relay->owner.reject_hooks(relay->owner.context, "a hook that does not exist");
        return;
    }
    relay->facts.ready.wanted |= ready->wanted;
    for (int i = 0; i < HOOK_MAX_PLUGINS; i++)
        relay->facts.ready.plugin_types[i] |= ready->plugin_types[i];
    relay->facts.ever_ready = relay->facts.is_ready = true;
    hooks_take_ready(relay->own, message);
    ipc_send(relay->control, MSG_HOOKS_READY, ready, sizeof(*ready));
    turns_wake(relay);
    relay->owner.ready(relay->owner.context);
}

static void take_text(void *relay, struct ipc_message *message)
{
    ipc_parts_add(&((struct hook_relay *)relay)->text, message->tail, message->tail_size);
}

static void take_result(void *context, struct ipc_message *message)
{
    struct hook_relay *relay = context;
    struct msg_hook_result result = *(const struct msg_hook_result *)message->body;
    struct queued_call *call = sent_call(relay, message);

    if (!hook_join_text(&relay->text, message))
        result.verdict = HOOK_UNDECIDED;
    if (call != NULL)
        turns_take_result(call, result, message->tail, message->tail_size);
    ipc_parts_clear(&relay->text);
}

static void take_reset(void *relay, struct ipc_message *message)
{
    ipc_send(((struct hook_relay *)relay)->control, MSG_HOOKS_RESET, NULL, 0);
}

static void take_pending(void *context, struct ipc_message *message)
{
    struct hook_relay *relay = context;
    const struct queued_call *call = sent_call(relay, message);
    struct ipc_message bare = *message;

    bare.fd_count = 0;
    if (call != NULL && !call->facts.abandoned)
        ipc_send_message(relay->control, &bare);
}

static void take_spawned(void *relay, struct ipc_message *message)
{
    const struct msg_hook_spawned *spawned = message->body;
    struct queued_call *call = sent_call(relay, message);

    if (call == NULL || call->facts.pid != 0 || spawned->pid <= 1)
        return;
    call->facts.pid = spawned->pid;
    call->pidfd = ipc_take_fd(message, 0);
}

// A script that has deferred has exited, and needs no watching.
static void take_deferred(void *relay, struct ipc_message *message)
{
    struct queued_call *call = sent_call(relay, message);

    if (call != NULL) {
        turns_end_turn(call);
        turns_stop_watching(call);
    }
}

static void take_wish(void *relay, struct ipc_message *message)
{
    struct queued_call *call = sent_call(relay, message);

    if (call != NULL)
        turns_ask_again(call);
}

static int take_own(void *context, const struct ipc_message *message)
{
    struct hook_relay *relay = context;

    if (message->type == MSG_HOOK_RUN)
        return add_run(relay, message) ? 0 : -ENOMEM;
    if (message->type != MSG_HOOK_CANCEL)
        return ipc_send_in_parts(relay->hooks, MSG_HOOKS_PART, message);
    cancel(relay, ((const struct msg_hook_ref *)message->body)->id);
    return 0;
}

static void follow(struct hook_relay *relay, const struct config *config)
{
    relay->verb = config->process.verb;
    relay->scripts = hook_scripts(config);
    relay->queue.lines[LINE_SCRIPTS].width =
        task_limit_tight() ? 1 : (unsigned)config->hooks.script_parallel;
    hooks_follow(relay->own, config);
}

void hook_relay_reload(struct hook_relay *relay, const struct config *config, int snapshot)
{
    follow(relay, config);
    ipc_send_message(relay->hooks,
                     &(struct ipc_message){MSG_HOOKS_RELOAD, .fds = &snapshot, .fd_count = 1});
    // Nothing is owed to these clients now, so control will not say when they leave.
    while (!hooks_want(relay->own, HOOK_ADDRESS_FREE) && !TAILQ_EMPTY(&relay->accounts.all))
        accounts_drop(&relay->accounts, TAILQ_FIRST(&relay->accounts.all));
    turns_wake(relay);
}

void hook_relay_bound(struct hook_relay *relay, uint32_t clients)
{
    if (relay == NULL)
        return;
    queue_bound(&relay->queue, clients);
    accounts_bound(&relay->accounts, clients);
}

struct hook_relay *hook_relay_new(struct event_base *base, const struct config *config,
                                  const struct hook_relay_owner *owner)
{
    struct hook_relay *relay = malloc(sizeof(*relay));

    if (relay == NULL)
        return NULL;
    *relay =
        (struct hook_relay){.owner = *owner,
                            .base = base,
                            .pump = evtimer_new(base, turns_pump, relay),
                            .own = hooks_create(base, config, HOOK_ID_SUPERVISOR, take_own, relay),
                            .has_plugins = config->hooks.plugins.count > 0,
                            .is_server = config->server.enabled,
                            .login_seconds = (unsigned)config->tls.hand_window};
    queue_init(&relay->queue, 1, !config->server.duplicate_cn, 1);
    accounts_init(&relay->accounts, 1);
    if (relay->own != NULL && relay->pump != NULL) {
        follow(relay, config);
        return relay;
    }
    hook_relay_free(relay);
    return NULL;
}

void hook_relay_free(struct hook_relay *relay)
{
    if (relay == NULL)
        return;
    while (!TAILQ_EMPTY(&relay->queue.calls))
        turns_free(TAILQ_LAST(&relay->queue.calls, queued_list));
    while (!TAILQ_EMPTY(&relay->accounts.all))
        accounts_drop(&relay->accounts, TAILQ_FIRST(&relay->accounts.all));
    variables_clear(&relay->peer);
    ipc_parts_clear(&relay->text);
    hooks_free(relay->own);
    if (relay->pump != NULL)
        event_free(relay->pump);
    free(relay);
}

void hook_relay_adopt(struct hook_relay *relay, struct ipc *hooks)
{
    static const struct ipc_route routes[] = {
        {MSG_HOOKS_READY, sizeof(struct msg_hooks_ready), take_ready},
        {MSG_HOOK_RESULT, sizeof(struct msg_hook_result), take_result},
        {MSG_HOOK_TEXT, 0, take_text},
        {MSG_HOOKS_RESET, 0, take_reset},
        {MSG_HOOK_PENDING, sizeof(struct msg_hook_pending), take_pending},
        {MSG_HOOK_SPAWNED, sizeof(struct msg_hook_spawned), take_spawned},
        {MSG_HOOK_DEFERRED, sizeof(struct msg_hook_ref), take_deferred},
        {MSG_HOOK_WANTS_TURN, sizeof(struct msg_hook_ref), take_wish},
        {0},
    };

    ipc_add_routes(hooks, routes, relay);
    relay->hooks = hooks;
    turns_wake(relay);
}

// A failure to send breaks the channel, and so ends the process.
void hook_relay_start(struct hook_relay *relay, struct ipc *hooks, struct msg_hooks_start *start,
                      int *fds, unsigned fd_count)
{
    const struct variables *device = hooks_device(relay->own);

    start->verb = relay->verb;
    start->device_is_up = relay->facts.device_is_up;
    start->replaces = relay->facts.ever_ready;
    memcpy(start->plugin_types, relay->facts.ready.plugin_types, sizeof(start->plugin_types));
    relay->facts.script_user = start->sandbox.uid;
    hook_relay_adopt(relay, hooks);
    ipc_send_message(hooks, &(struct ipc_message){MSG_HOOKS_START, start, sizeof(*start),
                                                  .fds = fds, .fd_count = fd_count});
    ipc_send_in_parts(
        hooks, MSG_HOOKS_PART,
        &(struct ipc_message){MSG_HOOKS_DEVICE, .tail = device->bytes, .tail_size = device->size});
    send_peer(relay);
}

void hook_relay_lost(struct hook_relay *relay)
{
    if (relay == NULL)
        return;
    relay->hooks = NULL;
    relay->facts.is_ready = false;
    ipc_parts_clear(&relay->text);
    if (relay->has_plugins)
        take_reset(relay, NULL);
    for (struct queued_call *call = TAILQ_FIRST(&relay->queue.calls), *next; call != NULL;
         call = next) {
        next = TAILQ_NEXT(call, next);
        if (call->facts.sent)
            turns_orphan(call);
    }
}

void hook_relay_give_up(struct hook_relay *relay)
{
    relay->given_up = true;
    turns_wake(relay);
}

static void forget_control(struct hook_relay *relay)
{
    ipc_send(relay->hooks, MSG_HOOKS_ORPHANED, NULL, 0);
    relay->control = NULL;
    for (struct queued_call *call = TAILQ_FIRST(&relay->queue.calls), *next; call != NULL;
         call = next) {
        next = TAILQ_NEXT(call, next);
        if (!(call->facts.run.id & HOOK_ID_SUPERVISOR))
            turns_abandon(call);
    }
    hook_relay_see_off(relay, false);
}

int hook_relay_set_control(struct hook_relay *relay, struct ipc *control)
{
    static const struct ipc_route routes[] = {
        {MSG_HOOK_RUN, sizeof(struct msg_hook_run), take_run},
        {MSG_HOOK_CANCEL, sizeof(struct msg_hook_ref), take_cancel},
        {MSG_HOOK_TAKEN, sizeof(struct msg_hook_ref), take_cancel},
        {MSG_HOOK_FORGET, sizeof(struct msg_hook_ref), take_forget},
        {MSG_HOOK_ACCOUNT, sizeof(struct msg_hook_account), take_account},
        {MSG_HOOKS_PEER, 0, take_peer},
        {0},
    };
    int error;

    if (relay == NULL)
        return 0;
    if (relay->control != NULL)
        forget_control(relay);
    relay->control = control;
    if (control == NULL)
        return 0;
    error = ipc_add_routes(control, routes, relay);
    if (error == 0 && relay->facts.ever_ready)
        error = ipc_send(control, MSG_HOOKS_READY, &relay->facts.ready, sizeof(relay->facts.ready));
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

struct hook_load hook_relay_load(const struct hook_relay *relay)
{
    if (relay == NULL)
        return (struct hook_load){0};
    return (struct hook_load){relay->queue.count, relay->sent_count, relay->queue.client_calls};
}

// A plugin takes one call at a time. One that overstays a deadline or crashes fails that call
// alone, and is loaded again for the next.
#include <errno.h>
#include <event2/buffer.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/util.h"
#include "hooks/plugin_abi.h"
#include "hooks/plugin_host.h"
#include "hooks/process.h"

#define OPEN_SECONDS 30
#define CLOSE_MS 2000
#define RESTART_SECONDS 1
#define NO_ANSWER (-1) // in place of an enum abi_status

struct plugin {
    struct hooks_process *process;
    const struct config_command *command;
    pid_t pid; // 0 while there is no process
    struct ipc *ipc;
    bool opened;      // in this process
    bool ever_opened; // in any, under any hooks process
    bool loading;     // which lasts until it has accepted a repeated `up`
    bool busy;
    uint32_t types;       // all that it has ever asked for
    uint32_t offered;     // what it asks for in this process
    struct call *current; // NULL if it was withdrawn while the plugin is still busy with it
    struct call_list queue;
    struct ipc_parts text; // of its next result
    struct event *deadline, *restart, *serve;
};

int plugin_type_of(enum hook hook)
{
    static const int types[HOOK_COUNT] = {
        [HOOK_UP] = ABI_UP,
        [HOOK_DOWN] = ABI_DOWN,
        [HOOK_ROUTE_UP] = ABI_ROUTE_UP,
        [HOOK_ROUTE_PRE_DOWN] = ABI_ROUTE_PRE_DOWN,
        [HOOK_IPCHANGE] = ABI_IPCHANGE,
        [HOOK_TLS_VERIFY] = ABI_TLS_VERIFY,
        [HOOK_TLS_CRYPT_V2_VERIFY] = -1,
        [HOOK_AUTH_USER_PASS_VERIFY] = ABI_PASSWORD,
        [HOOK_CLIENT_CRRESPONSE] = ABI_CRRESPONSE,
        [HOOK_CLIENT_CONNECT] = ABI_CONNECT,
        [HOOK_CLIENT_DISCONNECT] = ABI_DISCONNECT,
        [HOOK_LEARN_ADDRESS] = ABI_LEARN_ADDRESS,
        [HOOK_TLS_FINAL] = ABI_TLS_FINAL,
        [HOOK_ADDRESS_FREE] = -1,
    };

    return types[hook];
}

struct plugin *plugins_get(const struct hooks_process *process, unsigned index)
{
    return &process->plugins[index];
}

bool plugin_wants(const struct plugin *plugin, int type)
{
    return type >= 0 && (plugin->types & ABI_BIT(type));
}

static void announce_if_ready(struct hooks_process *process)
{
    struct msg_hooks_ready ready = {0};

    for (unsigned i = 0; i < process->plugin_count; i++) {
        const struct plugin *plugin = &process->plugins[i];

        if (!plugin->ever_opened)
            return;
        ready.plugin_types[i] = plugin->types;
        for (unsigned hook = 0; hook < HOOK_COUNT; hook++)
            if (plugin_wants(plugin, plugin_type_of(hook)))
                ready.wanted |= HOOK_BIT(hook);
        if (plugin_wants(plugin, ABI_CONNECT_V2))
            ready.wanted |= HOOK_BIT(HOOK_CLIENT_CONNECT);
    }
    ipc_send(process->ipc, MSG_HOOKS_READY, &ready, sizeof(ready));
}

static void add_string(struct evbuffer *strings, uint32_t *count, const char *string)
{
    evbuffer_add(strings, string, strlen(string) + 1);
    ++*count;
}

// The plugin has `seconds` to answer, or with 0 for ever. Frees the tail, which may hold a
// password.
static void send_to(struct plugin *plugin, struct ipc_message message, struct evbuffer *tail,
                    unsigned seconds)
{
    uint8_t *bytes = evbuffer_pullup(tail, -1);

    message.tail = bytes;
    message.tail_size = bytes != NULL ? evbuffer_get_length(tail) : 0;
    if (bytes == NULL || ipc_send_in_parts(plugin->ipc, MSG_HOST_PART, &message) < 0)
        evtimer_add(plugin->deadline, &(struct timeval){0});
    else if (seconds > 0)
        evtimer_add(plugin->deadline, &(struct timeval){.tv_sec = seconds});
    if (bytes != NULL)
        explicit_bzero(bytes, message.tail_size);
    evbuffer_free(tail);
}

static void send_call(struct plugin *plugin, const struct call *call, struct evbuffer *tail)
{
    // A client checks its server before `up`, for which the plugin must still have its rights.
    struct msg_host_call body = {call->client, call->plugin_type,
                                 step_is_privileged(call) || plugin->process->device.size == 0};

    add_string(tail, &body.argument_count, plugin->command->argv[0]);
    for (char *const *argument = call->arguments; *argument != NULL; argument++)
        add_string(tail, &body.argument_count, *argument);
    if (call->plugin_type == ABI_CONNECT || call->plugin_type == ABI_CONNECT_POLL)
        add_string(tail, &body.argument_count, call->files[FILE_DATA].name);
    evbuffer_add(tail, call->variables.bytes, call->variables.size);
    body.strings_size = evbuffer_get_length(tail);
    if (call->hook == HOOK_TLS_VERIFY)
        evbuffer_add(tail, call->data, call->data_size);
    send_to(plugin, (struct ipc_message){MSG_HOST_CALL, &body, sizeof(body)}, tail,
            plugin->loading ? OPEN_SECONDS : call_seconds(call));
}

// A plugin that has been loaded again hears of the device, as it would after a restart. down-root,
// for one, needs that to keep its rights for `down`.
static void repeat_up(struct plugin *plugin)
{
    static const char *const names[] = {"dev", "tun_mtu", NULL, "ifconfig_local",
                                        "ifconfig_remote"};
    struct hooks_process *process = plugin->process;
    struct call call = {
        .process = process, .hook = HOOK_UP, .plugin_type = ABI_UP, .variables.unlimited = true};
    struct evbuffer *tail = evbuffer_new();

    plugin->busy = true;
    if (tail == NULL) {
        evtimer_add(plugin->deadline, &(struct timeval){0});
        return;
    }
    variables_merge(&call.variables, process->common.bytes, process->common.size);
    variables_merge(&call.variables, process->device.bytes, process->device.size);
    variables_set(&call.variables, "script_context", "init");
    variables_set(&call.variables, "script_type", "up");
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        const char *value = names[i] != NULL ? variables_get(&call.variables, names[i]) : "0";

        if (value == NULL && i + 1 == ARRAY_SIZE(names))
            value = variables_get(&call.variables, "ifconfig_netmask");
        call.arguments[i] = (char *)(value != NULL ? value : "");
    }
    call.arguments[ARRAY_SIZE(names)] = "init";
    send_call(plugin, &call, tail);
    variables_clear(&call.variables);
}

static void end_call(struct plugin *plugin, int status, const char *settings)
{
    struct call *call = plugin->current;

    evtimer_del(plugin->deadline);
    plugin->busy = false;
    plugin->current = NULL;
    if (call == NULL)
        return;
    call->state = CALL_DEFERRED; // in no queue
    if (status != ABI_SUCCESS && status != ABI_DEFERRED)
        log_warning("PLUGIN_CALL: %s failed in %s", hook_name(call->hook),
                    plugin->command->argv[0]);
    if (status == NO_ANSWER)
        step_give_up(call);
    else
        step_plugin_done(call, status, settings);
}

static bool is_late(const struct call *call)
{
    return call->is_newcomer && TAILQ_NEXT(call, queue_entry) != NULL &&
           hook_is_stale((unsigned)call->process->config->tls.hand_window, call->hook,
                         call->asked_ms);
}

static void take_first(struct plugin *plugin)
{
    plugin->busy = true;
    plugin->current = TAILQ_FIRST(&plugin->queue);
    TAILQ_REMOVE(&plugin->queue, plugin->current, queue_entry);
}

static void serve_queue(evutil_socket_t fd, short what, void *context)
{
    struct plugin *plugin = context;
    struct call *call;

    while ((call = TAILQ_FIRST(&plugin->queue)) != NULL && !plugin->busy && plugin->opened) {
        bool is_offered = plugin->offered & ABI_BIT(call->plugin_type);
        struct evbuffer *tail = is_offered && !is_late(call) ? evbuffer_new() : NULL;

        take_first(plugin);
        if (!is_offered)
            log_error("plugin %s has been replaced by one that does not handle %s, which fails "
                      "until the daemon is restarted",
                      plugin->command->argv[0], hook_name(call->hook));
        if (tail == NULL) {
            end_call(plugin, is_offered ? NO_ANSWER : ABI_FAILURE, "");
        } else {
            call_start_clock(call);
            send_call(plugin, call, tail);
        }
    }
}

static void take_opened(void *context, struct ipc_message *message)
{
    struct plugin *plugin = context;

    evtimer_del(plugin->deadline);
    plugin->opened = plugin->ever_opened = true;
    plugin->offered = *(const uint32_t *)message->body;
    plugin->types |= plugin->offered;
    log_info("PLUGIN_INIT: %s is loaded", plugin->command->argv[0]);
    announce_if_ready(plugin->process);
    plugin->loading = plugin->process->device_is_up && (plugin->offered & ABI_BIT(ABI_UP));
    if (plugin->loading)
        repeat_up(plugin);
    event_active(plugin->serve, 0, 0);
}

// plugins_reap() follows.
static void end_process(struct plugin *plugin)
{
    if (plugin->ipc != NULL)
        ipc_close(plugin->ipc);
    plugin->ipc = NULL;
    plugin->opened = false;
    ipc_parts_clear(&plugin->text);
    if (plugin->pid > 0) {
        sandbox_kill(-plugin->pid, plugin->process->sandbox.uid);
        sandbox_kill(plugin->pid, plugin->process->sandbox.uid);
    }
}

static void take_text(void *plugin, struct ipc_message *message)
{
    ipc_parts_add(&((struct plugin *)plugin)->text, message->tail, message->tail_size);
}

static void take_result(void *context, struct ipc_message *message)
{
    struct plugin *plugin = context;
    int status = *(const int32_t *)message->body;

    // Half set up, it might pass what it should refuse.
    if (plugin->loading && status != ABI_SUCCESS) {
        log_error("PLUGIN_CALL: up failed in %s", plugin->command->argv[0]);
        end_process(plugin);
        return;
    }
    plugin->loading = false;
    if (!hook_join_text(&plugin->text, message))
        status = NO_ANSWER;
    end_call(plugin, status, message->tail);
    ipc_parts_clear(&plugin->text);
    event_active(plugin->serve, 0, 0);
}

static void on_closed(void *context, int error)
{
    end_process(context);
}

static void on_deadline(evutil_socket_t fd, short what, void *context)
{
    struct plugin *plugin = context;

    log_warning("plugin %s has not answered in time", plugin->command->argv[0]);
    end_process(plugin);
}

static void send_open(struct plugin *plugin, struct evbuffer *tail)
{
    const struct hooks_process *process = plugin->process;
    struct msg_host_open body = {process->sandbox, process->config->process.verb,
                                 ABI_BIT(ABI_UP) | ABI_BIT(ABI_ROUTE_UP)};

    if (process->config->client.pull && process->device.size == 0)
        body.early_types |=
            ABI_BIT(ABI_TLS_VERIFY) | ABI_BIT(ABI_TLS_FINAL) | ABI_BIT(ABI_IPCHANGE);
    for (unsigned i = 0; i < plugin->command->argc; i++)
        add_string(tail, &body.argument_count, plugin->command->argv[i]);
    evbuffer_add(tail, process->common.bytes, process->common.size);
    send_to(plugin, (struct ipc_message){MSG_HOST_OPEN, &body, sizeof(body)}, tail, OPEN_SECONDS);
}

static int start_process(struct plugin *plugin)
{
    static const struct ipc_route routes[] = {
        {MSG_HOST_OPENED, sizeof(uint32_t), take_opened},
        {MSG_HOST_TEXT, 0, take_text},
        {MSG_HOST_RESULT, sizeof(int32_t), take_result},
        {0},
    };
    struct evbuffer *tail;
    int pair[2];
    pid_t pid;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    pid = spawn_plugin_host(pair[1], &plugin->process->inherited);
    close(pair[1]);
    if (pid < 0) {
        close(pair[0]);
        return pid;
    }
    plugin->pid = pid;
    plugin->loading = true;
    plugin->ipc = ipc_open(plugin->process->base, pair[0], on_closed, plugin);
    if (plugin->ipc == NULL || ipc_add_routes(plugin->ipc, routes, plugin) < 0 ||
        (tail = evbuffer_new()) == NULL)
        end_process(plugin);
    else
        send_open(plugin, tail);
    return 0;
}

static void on_restart(evutil_socket_t fd, short what, void *context)
{
    struct plugin *plugin = context;

    if (plugin->pid == 0 && !TAILQ_EMPTY(&plugin->queue) && start_process(plugin) < 0)
        evtimer_add(plugin->restart, &(struct timeval){.tv_sec = RESTART_SECONDS});
}

bool plugins_reap(struct hooks_process *process, pid_t pid)
{
    struct plugin *plugin = process->plugins;

    while (plugin < process->plugins + process->plugin_count && plugin->pid != pid)
        plugin++;
    if (plugin == process->plugins + process->plugin_count)
        return false;
    plugin->pid = 0;
    sandbox_kill(-pid, process->sandbox.uid); // its helpers
    end_process(plugin);
    if (!plugin->ever_opened) {
        log_error("%s: cannot be loaded", plugin->command->where);
        process->status = 1;
        event_base_loopbreak(process->base);
        return true;
    }
    log_warning("plugin %s has ended, and will be loaded again", plugin->command->argv[0]);
    evtimer_add(plugin->restart, &(struct timeval){.tv_sec = RESTART_SECONDS});
    ipc_send(process->ipc, MSG_HOOKS_RESET, NULL, 0);
    end_call(plugin, NO_ANSWER, "");
    while (plugin->loading && !TAILQ_EMPTY(&plugin->queue)) {
        take_first(plugin);
        end_call(plugin, NO_ANSWER, "");
    }
    return true;
}

void plugin_enqueue(struct call *call)
{
    struct plugin *plugin = call->plugin;
    struct call *earlier = TAILQ_LAST(&plugin->queue, call_list);

    call->state = CALL_PLUGIN;
    call->is_newcomer &= !call->deferred && call->steps_passed == 0;
    while (!call->is_newcomer && earlier != NULL && earlier->is_newcomer)
        earlier = TAILQ_PREV(earlier, call_list, queue_entry);
    if (earlier != NULL)
        TAILQ_INSERT_AFTER(&plugin->queue, earlier, call, queue_entry);
    else
        TAILQ_INSERT_HEAD(&plugin->queue, call, queue_entry);
    if (plugin->pid == 0 && !evtimer_pending(plugin->restart, NULL))
        event_active(plugin->restart, 0, 0);
    event_active(plugin->serve, 0, 0);
}

void plugin_withdraw(struct call *call)
{
    if (call->plugin->current == call)
        call->plugin->current = NULL;
    else
        TAILQ_REMOVE(&call->plugin->queue, call, queue_entry);
}

void plugins_take_forget(void *context, struct ipc_message *message)
{
    const struct hooks_process *process = context;

    for (unsigned i = 0; i < process->plugin_count; i++)
        if (process->plugins[i].opened)
            ipc_send(process->plugins[i].ipc, MSG_HOST_FORGET, message->body, message->size);
}

void plugins_follow(struct hooks_process *process)
{
    int32_t verb = process->config->process.verb;

    for (unsigned i = 0; i < process->plugin_count; i++) {
        process->plugins[i].command = &process->config->hooks.plugins.items[i];
        ipc_send(process->plugins[i].ipc, MSG_HOST_VERB, &verb, sizeof(verb));
    }
}

int plugins_start(struct hooks_process *process, const struct msg_hooks_start *start)
{
    const struct config_hooks *hooks = &process->config->hooks;

    process->plugins = calloc(hooks->plugins.count + 1, sizeof(*process->plugins));
    if (process->plugins == NULL)
        return -ENOMEM;
    for (unsigned i = 0; i < hooks->plugins.count; i++) {
        struct plugin *plugin = &process->plugins[i];
        int error;

        plugin->process = process;
        plugin->command = &hooks->plugins.items[i];
        plugin->ever_opened = start->replaces;
        plugin->types = start->plugin_types[i];
        TAILQ_INIT(&plugin->queue);
        plugin->serve = evtimer_new(process->base, serve_queue, plugin);
        plugin->deadline = evtimer_new(process->base, on_deadline, plugin);
        plugin->restart = evtimer_new(process->base, on_restart, plugin);
        if (plugin->deadline == NULL || plugin->restart == NULL || plugin->serve == NULL)
            return -ENOMEM;
        process->plugin_count++;
        error = start_process(plugin);
        if (error < 0)
            return error;
    }
    announce_if_ready(process);
    return 0;
}

// Closing the channel asks a plugin to close.
void plugins_stop(struct hooks_process *process)
{
    uint64_t deadline = clock_ms() + CLOSE_MS;

    for (unsigned i = 0; i < process->plugin_count; i++) {
        if (process->plugins[i].ipc != NULL)
            ipc_close(process->plugins[i].ipc);
        process->plugins[i].ipc = NULL;
    }
    for (unsigned i = 0; i < process->plugin_count; i++) {
        struct plugin *plugin = &process->plugins[i];

        while (plugin->pid > 0 && !plugin->busy && clock_ms() < deadline) {
            if (waitpid(plugin->pid, NULL, WNOHANG) != 0)
                plugin->pid = 0;
            else
                usleep(2000);
        }
        end_process(plugin);
        event_free(plugin->deadline);
        event_free(plugin->restart);
        event_free(plugin->serve);
    }
    free(process->plugins);
}

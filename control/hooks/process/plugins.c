// A plugin takes one call at a time. One that overstays a deadline or crashes fails that call
// alone, and is loaded again for the next.
#include <errno.h>
#include <event2/buffer.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/util.h"
#include "control/hooks/process/abi.h"
#include "control/hooks/process/host.h"
#include "control/hooks/process/process.h"

#define OPEN_SECONDS 30
#define CLOSE_MS 2000
#define RESTART_SECONDS 1

struct plugin {
    struct process *process;
    const struct config_command *command;
    pid_t pid; // 0 while there is no process
    struct ipc *ipc;
    bool opened; // in this process
    bool ever_opened;
    bool busy;
    uint32_t types;       // as first announced
    struct call *current; // NULL if it was withdrawn while the plugin is still busy with it
    struct call_list queue;
    struct event *deadline, *restart;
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
    };

    return types[hook];
}

struct plugin *plugins_get(const struct process *process, unsigned index)
{
    return &process->plugins[index];
}

bool plugin_wants(const struct plugin *plugin, int type)
{
    return type >= 0 && (plugin->types & ABI_BIT(type));
}

static void announce_if_ready(struct process *process)
{
    struct msg_hooks_ready ready = {hook_scripts(process->config)};

    for (unsigned i = 0; i < process->plugin_count; i++) {
        const struct plugin *plugin = &process->plugins[i];

        if (!plugin->ever_opened)
            return;
        for (unsigned hook = 0; hook < HOOK_COUNT; hook++)
            if (plugin_wants(plugin, plugin_type_of(hook)))
                ready.wanted |= HOOK_BIT(hook);
        if (plugin_wants(plugin, ABI_CONNECT_V2))
            ready.wanted |= HOOK_BIT(HOOK_CLIENT_CONNECT);
    }
    process->ready = true;
    ipc_send(process->ipc, MSG_HOOKS_READY, &ready, sizeof(ready));
    event_active(process->pump, 0, 0);
}

static void add_string(struct evbuffer *strings, uint32_t *count, const char *string)
{
    evbuffer_add(strings, string, strlen(string) + 1);
    ++*count;
}

// The plugin has `seconds` to answer. Frees the tail, which may hold a password.
static void send_to(struct plugin *plugin, struct ipc_message message, struct evbuffer *tail,
                    unsigned seconds)
{
    uint8_t *bytes = evbuffer_pullup(tail, -1);

    message.tail = bytes;
    message.tail_size = bytes != NULL ? evbuffer_get_length(tail) : 0;
    if (bytes == NULL || ipc_send_message(plugin->ipc, &message) < 0)
        seconds = 0;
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
            hook_seconds(plugin->process->config, call->hook));
}

static void serve_queue(struct plugin *plugin)
{
    struct call *call = TAILQ_FIRST(&plugin->queue);
    struct evbuffer *tail;

    if (call == NULL || plugin->busy || !plugin->opened || (tail = evbuffer_new()) == NULL)
        return;
    TAILQ_REMOVE(&plugin->queue, call, queue_entry);
    plugin->busy = true;
    plugin->current = call;
    send_call(plugin, call, tail);
}

static void take_opened(void *context, struct ipc_message *message)
{
    struct plugin *plugin = context;

    evtimer_del(plugin->deadline);
    plugin->opened = true;
    if (!plugin->ever_opened) {
        plugin->ever_opened = true;
        plugin->types = *(const uint32_t *)message->body;
        log_info("PLUGIN_INIT: %s is loaded", plugin->command->argv[0]);
        announce_if_ready(plugin->process);
    }
    serve_queue(plugin);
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
    step_plugin_done(call, status, settings);
}

static void take_result(void *context, struct ipc_message *message)
{
    end_call(context, *(const int32_t *)message->body, message->tail_size > 0 ? message->tail : "");
    serve_queue(context);
}

// plugins_reap() follows.
static void end_process(struct plugin *plugin)
{
    if (plugin->ipc != NULL)
        ipc_close(plugin->ipc);
    plugin->ipc = NULL;
    plugin->opened = false;
    if (plugin->pid > 0) {
        sandbox_kill(-plugin->pid, plugin->process->sandbox.uid);
        sandbox_kill(plugin->pid, plugin->process->sandbox.uid);
    }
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
    const struct process *process = plugin->process;
    struct msg_host_open body = {process->sandbox, process->config->process.verb};

    for (unsigned i = 0; i < plugin->command->argc; i++)
        add_string(tail, &body.argument_count, plugin->command->argv[i]);
    evbuffer_add(tail, process->common.bytes, process->common.size);
    send_to(plugin, (struct ipc_message){MSG_HOST_OPEN, &body, sizeof(body)}, tail, OPEN_SECONDS);
}

static int start_process(struct plugin *plugin)
{
    static const struct ipc_route routes[] = {
        {MSG_HOST_OPENED, sizeof(uint32_t), take_opened},
        {MSG_HOST_RESULT, sizeof(int32_t), take_result},
        {0},
    };
    struct evbuffer *tail;
    int pair[2];
    pid_t pid;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    pid = spawn_plugin_host(pair[1]);
    close(pair[1]);
    if (pid < 0) {
        close(pair[0]);
        return pid;
    }
    plugin->pid = pid;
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

bool plugins_reap(struct process *process, pid_t pid)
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
    end_call(plugin, ABI_FAILURE, "");
    return true;
}

void plugin_enqueue(struct call *call)
{
    struct plugin *plugin = call->plugin;

    call->state = CALL_PLUGIN;
    TAILQ_INSERT_TAIL(&plugin->queue, call, queue_entry);
    if (plugin->pid == 0 && !evtimer_pending(plugin->restart, NULL))
        event_active(plugin->restart, 0, 0);
    serve_queue(plugin);
}

void plugin_withdraw(struct call *call)
{
    if (call->plugin->current == call)
        call->plugin->current = NULL;
    else
        TAILQ_REMOVE(&call->plugin->queue, call, queue_entry);
}

void plugins_forget(struct process *process, uint64_t client)
{
    for (unsigned i = 0; i < process->plugin_count; i++)
        if (process->plugins[i].opened)
            ipc_send(process->plugins[i].ipc, MSG_HOST_FORGET, &client, sizeof(client));
}

int plugins_start(struct process *process)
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
        TAILQ_INIT(&plugin->queue);
        plugin->deadline = evtimer_new(process->base, on_deadline, plugin);
        plugin->restart = evtimer_new(process->base, on_restart, plugin);
        if (plugin->deadline == NULL || plugin->restart == NULL)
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
void plugins_stop(struct process *process)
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
    }
    free(process->plugins);
}

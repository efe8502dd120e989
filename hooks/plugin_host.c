#include "hooks/plugin_host.h"

#include <dlfcn.h>
#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <limits.h>
#include <openssl/pem.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "common/base64.h"
#include "common/log.h"
#include "common/messages/ipc.h"
#include "common/messages/msg_hooks.h"
#include "common/util.h"
#include "config/config.h"
#include "hooks/plugin_abi.h"
#include "requests/hook_request.h"

struct plugin_client {
    uint64_t id;
    void *context;
};

struct host {
    struct event_base *base;
    struct ipc *ipc;
    struct sandbox sandbox;
    struct ipc_parts parts;
    bool dropped;
    struct abi_entries entries;
    bool opened;
    void *handle;
    unsigned types;
    void *clients; // a tsearch() tree
    // Plugins keep pointers into what they are opened with.
    char *open_strings;
    const char **open_argv;
};

__attribute__((format(printf, 3, 0))) static void plugin_vlog(unsigned flags, const char *plugin,
                                                              const char *format, va_list arguments)
{
    const char *cause = flags & ABI_LOG_ERRNO ? strerror(errno) : NULL;
    char text[LOG_LINE_MAX];

    vsnprintf(text, sizeof(text), format, arguments);
    log_write(flags & ABI_LOG_ERROR     ? LEVEL_ERROR
              : flags & ABI_LOG_WARNING ? LEVEL_WARNING
              : flags & ABI_LOG_NOTE    ? LEVEL_NOTICE
                                        : LEVEL_DEBUG,
              "PLUGIN %s: %s%s%s", plugin != NULL ? plugin : "", text, cause != NULL ? ": " : "",
              cause != NULL ? cause : "");
}

__attribute__((format(printf, 3, 4))) static void plugin_log(unsigned flags, const char *plugin,
                                                             const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    plugin_vlog(flags, plugin, format, arguments);
    va_end(arguments);
}

static int to_base64(const void *data, int size, char **text)
{
    *text = size >= 0 ? malloc(BASE64_TEXT_SIZE((size_t)size)) : NULL;
    return *text != NULL ? (int)base64_encode(*text, data, (size_t)size) : -1;
}

// A negative `size` means that the caller has made enough room.
static int from_base64(const char *text, void *data, int size)
{
    int length = base64_decode(data, size >= 0 ? (size_t)size : SIZE_MAX, text, strlen(text));

    return length >= 0 ? length : -1;
}

// Returns one array: the arguments, NULL, the variables, NULL.
static const char **split_strings(const char *strings, size_t size, unsigned argument_count)
{
    const char **pointers;
    size_t count = 0;

    for (size_t at = 0; at < size; at++)
        count += strings[at] == '\0';
    pointers = (const char **)calloc(count + argument_count + 2, sizeof(*pointers));
    if (pointers == NULL)
        exit(1);
    for (size_t i = 0; i < count; i++, strings += strlen(strings) + 1)
        pointers[i + (i >= argument_count)] = strings;
    return pointers;
}

static void drop_privileges(struct host *host)
{
    if (!host->dropped && sandbox_enter(&host->sandbox, SANDBOX_HOOKS) < 0)
        exit(1);
    host->dropped = true;
}

// Returns NULL, or why the plugin cannot be used.
static const char *load(struct abi_entries *entries, const char *name)
{
    char path[PATH_MAX];
    void *library = dlopen(config_plugin_path(path, name), RTLD_NOW);

    if (library == NULL)
        return dlerror();
    *entries = (struct abi_entries){
        dlsym(library, "openvpn_plugin_open_v1"),
        dlsym(library, "openvpn_plugin_open_v2"),
        dlsym(library, "openvpn_plugin_open_v3"),
        dlsym(library, "openvpn_plugin_func_v1"),
        dlsym(library, "openvpn_plugin_func_v2"),
        dlsym(library, "openvpn_plugin_func_v3"),
        dlsym(library, "openvpn_plugin_close_v1"),
        dlsym(library, "openvpn_plugin_client_constructor_v1"),
        dlsym(library, "openvpn_plugin_client_destructor_v1"),
        dlsym(library, "openvpn_plugin_select_initialization_point_v1"),
        dlsym(library, "openvpn_plugin_min_version_required_v1"),
    };
    if ((entries->open_v1 == NULL && entries->open_v2 == NULL && entries->open_v3 == NULL) ||
        (entries->func_v1 == NULL && entries->func_v2 == NULL && entries->func_v3 == NULL))
        return "it is not an OpenVPN plugin";
    if (entries->min_version_required_v1 != NULL &&
        entries->min_version_required_v1() > ABI_VERSION)
        return "it needs a newer plugin interface than version 3";
    return NULL;
}

// Frees the list. Its entries named "config" are directives.
static void take_list(struct abi_list *list, struct evbuffer *settings)
{
    while (list != NULL) {
        struct abi_list *next = list->next;

        if (list->name != NULL && list->value != NULL && list->value[0] != '\0' &&
            strcasecmp(list->name, "config") == 0)
            evbuffer_add_printf(settings, "%s\n", list->value);
        free(list->name);
        free(list->value);
        free(list);
        list = next;
    }
}

static bool open_plugin(struct host *host, const char **argv, const char **envp,
                        struct evbuffer *settings)
{
    static const struct abi_callbacks callbacks = {plugin_log, plugin_vlog, OPENSSL_cleanse,
                                                   to_base64, from_base64};
    const struct abi_open_input input = {ABI_ALL_TYPES, argv, envp, &callbacks, ABI_SSL_OPENSSL,
                                         "2.6.14",      2,    6,    ".14"};
    const struct abi_entries *entries = &host->entries;
    struct abi_list *list = NULL;
    struct abi_open_output output = {.list = &list};

    if (entries->open_v3 != NULL) {
        if (entries->open_v3(ABI_STRUCT_VERSION, &input, &output) != ABI_SUCCESS)
            return false;
    } else {
        output.types = ABI_ALL_TYPES;
        output.handle = entries->open_v2 != NULL
                            ? entries->open_v2(&output.types, argv, envp, &list)
                            : entries->open_v1(&output.types, argv, envp);
    }
    take_list(list, settings);
    host->handle = output.handle;
    host->types = output.types;
    return host->handle != NULL;
}

static void take_open(void *context, struct ipc_message *message)
{
    struct host *host = context;
    const struct msg_host_open *request = message->body;
    const struct abi_entries *entries = &host->entries;
    struct evbuffer *settings = evbuffer_new();
    const char *problem;

    log_set_verb(request->verb);
    host->sandbox = request->sandbox;
    host->open_strings = malloc(message->tail_size);
    if (host->open_strings == NULL || settings == NULL)
        exit(1);
    memcpy(host->open_strings, message->tail, message->tail_size);
    host->open_argv =
        split_strings(host->open_strings, message->tail_size, request->argument_count);
    problem = load(&host->entries, host->open_argv[0]);
    if (problem == NULL && entries->select_initialization_point_v1 != NULL &&
        entries->select_initialization_point_v1() == ABI_OPEN_AFTER_USER_CHANGE)
        drop_privileges(host);
    if (problem == NULL && !open_plugin(host, host->open_argv,
                                        host->open_argv + request->argument_count + 1, settings))
        problem = "it failed to initialize";
    // Running without a check that it was meant to make would be worse.
    if (problem == NULL && (host->types & ~ABI_ALL_TYPES))
        problem = "it wants a hook that OpenVPN 2.6 does not have";
    if (problem == NULL && evbuffer_get_length(settings) > 0)
        problem = "it adds directives to the configuration, which Penstock does not support";
    evbuffer_free(settings);
    if (problem != NULL) {
        log_error("plugin %s: %s", host->open_argv[0], problem);
        exit(1);
    }
    host->opened = true;
    if (!(host->types & request->early_types))
        drop_privileges(host);
    ipc_send(host->ipc, MSG_HOST_OPENED, &host->types, sizeof(uint32_t));
}

static struct plugin_client *find_client(const struct host *host, uint64_t id)
{
    struct plugin_client **found = (struct plugin_client **)tfind(&(struct plugin_client){id},
                                                                  &host->clients, hook_compare_ids);

    return found != NULL ? *found : NULL;
}

static void *context_of(struct host *host, uint64_t id)
{
    struct plugin_client *client = find_client(host, id);

    if (client != NULL || host->entries.client_constructor_v1 == NULL)
        return client != NULL ? client->context : NULL;
    client = malloc(sizeof(*client));
    if (client == NULL)
        exit(1);
    *client = (struct plugin_client){id, host->entries.client_constructor_v1(host->handle)};
    if (tsearch(client, &host->clients, hook_compare_ids) == NULL)
        exit(1);
    return client->context;
}

static void forget(struct host *host, struct plugin_client *client)
{
    if (client == NULL)
        return;
    tdelete(client, &host->clients, hook_compare_ids);
    if (host->entries.client_destructor_v1 != NULL && client->context != NULL)
        host->entries.client_destructor_v1(host->handle, client->context);
    free(client);
}

static void take_forget(void *context, struct ipc_message *message)
{
    forget(context, find_client(context, *(const uint64_t *)message->body));
}

static int call_plugin(const struct abi_entries *entries, const struct abi_call_input *input,
                       struct abi_list **list)
{
    if (entries->func_v3 != NULL)
        return entries->func_v3(ABI_STRUCT_VERSION, input, &(struct abi_call_output){list});
    if (entries->func_v2 != NULL)
        return entries->func_v2(input->handle, input->type, input->argv, input->envp, input->client,
                                list);
    return entries->func_v1(input->handle, input->type, input->argv, input->envp);
}

static X509 *read_certificate(const char *pem)
{
    BIO *input = BIO_new_mem_buf(pem, -1);
    X509 *certificate = input != NULL ? PEM_read_bio_X509(input, NULL, NULL, NULL) : NULL;

    BIO_free(input);
    return certificate;
}

static void send_result(struct host *host, int32_t status, struct abi_list *list)
{
    struct ipc_message result = {MSG_HOST_RESULT, &status, sizeof(status)};
    struct evbuffer *settings = evbuffer_new();

    if (settings == NULL)
        exit(1);
    take_list(list, settings);
    if (evbuffer_get_length(settings) > HOOK_MAX_TEXT) {
        status = ABI_FAILURE;
    } else {
        result.tail_size = evbuffer_get_length(settings);
        result.tail = evbuffer_pullup(settings, -1);
    }
    ipc_send_in_parts(host->ipc, MSG_HOST_TEXT, &result);
    evbuffer_free(settings);
}

static void take_call(void *context, struct ipc_message *message)
{
    struct host *host = context;
    const struct msg_host_call *call = message->body;
    const char **argv = split_strings(message->tail, call->strings_size, call->argument_count);
    struct abi_call_input input = {call->type, argv, argv + call->argument_count + 1, host->handle,
                                   .depth = -1};
    int last_privileged = host->types & ABI_BIT(ABI_ROUTE_UP) ? ABI_ROUTE_UP : ABI_UP, status;
    struct abi_list *list = NULL;

    if (!call->privileged)
        drop_privileges(host);
    input.client = context_of(host, call->client);
    if (call->type == ABI_TLS_VERIFY && call->argument_count > 1) {
        input.depth = (int)strtol(argv[1], NULL, 10);
        input.certificate = read_certificate((const char *)message->tail + call->strings_size);
    }
    if (call->type == ABI_TLS_VERIFY && input.certificate == NULL)
        status = ABI_FAILURE;
    else
        status = call_plugin(&host->entries, &input, &list);
    if (call->type == last_privileged)
        drop_privileges(host);
    fflush(stdout);
    X509_free(input.certificate);
    free((void *)argv);
    send_result(host, status, list);
}

static void take_part(void *host, struct ipc_message *message)
{
    ipc_parts_add(&((struct host *)host)->parts, message->tail, message->tail_size);
}

static void take_last_part(void *context, struct ipc_message *message)
{
    struct host *host = context;

    if (!hook_join_text(&host->parts, message))
        exit(1);
    (message->type == MSG_HOST_OPEN ? take_open : take_call)(host, message);
    ipc_parts_clear(&host->parts);
}

static void take_verb(void *host, struct ipc_message *message)
{
    log_set_verb(*(const int32_t *)message->body);
}

static void on_closed(void *context, int error)
{
    event_base_loopbreak(((struct host *)context)->base);
}

int host_main(int channel)
{
    static const struct ipc_route routes[] = {
        {MSG_HOST_OPEN, sizeof(struct msg_host_open), take_last_part},
        {MSG_HOST_CALL, sizeof(struct msg_host_call), take_last_part},
        {MSG_HOST_PART, 0, take_part},
        {MSG_HOST_FORGET, sizeof(uint64_t), take_forget},
        {MSG_HOST_VERB, sizeof(int32_t), take_verb},
        {0},
    };
    static struct host host;

    host.base = event_base_new();
    host.ipc = host.base != NULL ? ipc_open(host.base, channel, on_closed, &host) : NULL;
    if (host.ipc == NULL || ipc_add_routes(host.ipc, routes, &host) < 0)
        return 1;
    event_base_dispatch(host.base);
    while (host.clients != NULL)
        forget(&host, *(struct plugin_client **)host.clients);
    if (host.opened && host.entries.close_v1 != NULL)
        host.entries.close_v1(host.handle);
    return 0;
}

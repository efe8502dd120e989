#include "config/config.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "config/input.h"
#include "config/parser.h"

#define LOAD_MEMORY_LIMIT ((size_t)512 << 20)
// What a server can make a client hold: over 130,000 routes.
#define COPY_MEMORY_LIMIT ((size_t)64 << 20)

static const struct config defaults = {
    .link =
        {
            .family = AF_UNSPEC,
            .remote_port = 1194,
            .local_port = 1194,
            .connect_retry = 1,
            .connect_retry_max_wait = 300,
            .connect_timeout = 120,
            .max_packet_size = 1250,
            .mtu_disc = -1,
            .proxy.http_version = "1.0",
            .key_direction = KEY_DIRECTION_NONE,
        },
    .tunnel.vlan_pvid = 1,
    .tls =
        {
            .version_min = 0x0303,
            .pkcs11.pin_cache = -1,
            .fingerprint_digest = DIGEST_SHA256,
            .timeout = 2,
            .hand_window = 60,
            .tran_window = 3600,
            .reneg_sec = 3600,
            .reneg_sec_min = -1,
            .reneg_bytes = -1,
        },
    .data =
        {
            .cipher = CIPHER_BF_CBC,
            .auth = DIGEST_SHA1,
            .peer_id = WIRE_PEER_ID_NONE,
        },
    .server =
        {
            .pool_persist_seconds = 600,
            .max_clients = 1024,
            .max_routes_per_client = 256,
            .connect_freq_initial = {100, 10},
        },
    .client.resolv_retry = CONFIG_FOREVER,
    .hooks.script_security = 1,
    .hooks.script_parallel = 1,
    .management.log_cache = 250,
    .process = {.syslog_name = "openvpn", .verb = 1, .status_seconds = 60, .status_version = 1},
};

static struct config *config_new(const struct config *from, size_t limit)
{
    struct config *config = malloc(sizeof(*config));

    if (config == NULL)
        return NULL;
    *config = *from;
    config->store = store_new(from->store, limit);
    if (config->store != NULL)
        return config;
    free(config);
    return NULL;
}

// With nothing read, a list of all that is missing would only hide the cause.
static bool worth_finishing(const struct parser *parser)
{
    return !parser_gave_up(parser) && (parser->errors == 0 || parser->store->records.count > 1);
}

// The store holds the arguments and the starting directory.
static int parse(struct config *config, bool unprivileged)
{
    struct parser parser = {.config = config, .store = config->store, .unprivileged = unprivileged};

    config->process.directory = config->store->start_directory;
    parser_read_arguments(&parser);
    if (config->tool.kind != TOOL_NONE) {
        if (config->tool.kind == TOOL_MKTUN || config->tool.kind == TOOL_RMTUN)
            expand_device(&parser);
        if (config->tool.kind == TOOL_GENKEY)
            files_read_wrapping_keys(&parser, &config->link);
    } else if (worth_finishing(&parser)) {
        expand_helpers(&parser);
        ciphers_finish(&parser);
        links_finish(&parser);
        files_finish(&parser);
        validate_config(&parser);
        if (config->tls.push_peer_info)
            config->own_mac = input_own_mac(config->store);
    }
    if (config->store->exhausted)
        return -ENOMEM;
    return parser.errors > 0 ? -EINVAL : 0;
}

static int load(struct config **config, const char *directory, const char *const *arguments,
                unsigned count, bool unprivileged, const struct config_store *earlier)
{
    struct config_store *store;
    int error;

    *config = config_new(&defaults, LOAD_MEMORY_LIMIT);
    if (*config == NULL)
        return -ENOMEM;
    store = (*config)->store;
    store->start_directory = store_string(store, directory);
    for (unsigned i = 0; i < count; i++)
        STORE_APPEND(store, store->arguments, store_string(store, arguments[i]));
    store->checking = unprivileged;
    store->earlier = earlier;
    error = parse(*config, unprivileged);
    store->earlier = NULL;
    return error;
}

static int load_here(struct config **config, int argc, char *const argv[], bool unprivileged)
{
    char directory[PATH_MAX];

    if (getcwd(directory, sizeof(directory)) == NULL)
        strcpy(directory, "/");
    return load(config, directory, (const char *const *)argv + 1, argc > 0 ? argc - 1 : 0,
                unprivileged, NULL);
}

int config_load(struct config **config, int argc, char *const argv[])
{
    return load_here(config, argc, argv, false);
}

int config_check(struct config **config, int argc, char *const argv[])
{
    return load_here(config, argc, argv, true);
}

int config_reload(struct config **config, const struct config *old)
{
    const struct config_store *store = store_root(old->store);

    return load(config, store->start_directory, store->arguments.items, store->arguments.count,
                false, store);
}

int config_snapshot_write(const struct config *config)
{
    return input_write_snapshot(store_root(config->store));
}

int config_snapshot_with_new_keys(const struct config *config)
{
    return input_write_snapshot_with_new_keys(store_root(config->store));
}

int config_snapshot_read(struct config **config, int fd)
{
    int error;

    *config = config_new(&defaults, LOAD_MEMORY_LIMIT);
    if (*config == NULL)
        return -ENOMEM;
    error = input_read_snapshot((*config)->store, fd);
    return error < 0 ? error : parse(*config, false);
}

void config_log_messages(const struct config *config)
{
    for (unsigned i = 0; config != NULL && i < config->messages.count; i++) {
        const struct config_message *message = &config->messages.items[i];
        bool prefixed = message->level == LEVEL_ERROR && !config->store->checking;

        log_write(message->level, "%s%s", prefixed ? CONFIG_ERROR_PREFIX : "", message->text);
    }
    if (config == NULL || config->store->exhausted)
        log_error(CONFIG_ERROR_PREFIX "the configuration does not fit in memory");
}

void config_free(struct config *config)
{
    if (config == NULL)
        return;
    store_release(config->store);
    free(config);
}

struct config *config_copy(const struct config *config, unsigned connection)
{
    struct config *copy = config_new(config, COPY_MEMORY_LIMIT);

    if (copy != NULL && connection < config->connections.count)
        copy->link = config->connections.items[connection];
    return copy;
}

static enum config_filter_action filter_pushed(const struct config *config, const char *option)
{
    for (unsigned i = 0; i < config->client.pull_filters.count; i++) {
        const struct config_pull_filter *filter = &config->client.pull_filters.items[i];

        if (strncmp(option, filter->text, strlen(filter->text)) == 0)
            return filter->action;
    }
    return FILTER_ACCEPT;
}

static const char *name_in(const struct text_words *words)
{
    return words->words[0] + (strncmp(words->words[0], "--", 2) == 0 ? 2 : 0);
}

// Filters see the option as its handler will, or a server could slip past them by writing
// "--ROUTE" or "'route'".
static enum config_filter_action filter_words(const struct config *config,
                                              const struct text_words *words)
{
    const char *name = name_in(words);
    const struct directive *directive = directive_find(name);
    char plain[sizeof(words->buffer)];
    char *end = stpcpy(plain, directive != NULL ? directive->name : name);

    for (unsigned i = 1; i < words->count; i++)
        end = stpcpy(stpcpy(end, " "), words->words[i]);
    return filter_pushed(config, plain);
}

// A token is as good as a password, even if this client has no use for it.
static const char *fit_for_log(const char *option)
{
    return strstr(option, "auth-token ") != NULL ? "auth-token [hidden]" : option;
}

static bool copy_plainly(char text[CONFIG_MAX_LINE + 1], const char *option)
{
    if (strlen(option) > CONFIG_MAX_LINE)
        return false;
    text_plain_spaces(memcpy(text, option, strlen(option) + 1));
    return true;
}

const char *config_pushed_name(const char *option, unsigned *argument_count)
{
    const struct directive *directive;
    char text[CONFIG_MAX_LINE + 1];
    struct text_words words;

    if (!copy_plainly(text, option) || text_split(&words, text) != NULL || words.count == 0)
        return NULL;
    directive = directive_find(name_in(&words));
    *argument_count = words.count - 1;
    return directive != NULL ? directive->name : NULL;
}

enum config_filter_action config_filter_pushed(const struct config *config, const char *option)
{
    char text[CONFIG_MAX_LINE + 1];
    enum config_filter_action action;
    struct text_words words;

    if (!copy_plainly(text, option))
        return FILTER_REJECT;
    action = filter_pushed(config, text_trim(text));
    if (action == FILTER_ACCEPT && text_split(&words, text) == NULL && words.count > 0)
        action = filter_words(config, &words);
    if (action == FILTER_REJECT)
        log_warning("Pushed option rejected by filter: '%s'", fit_for_log(text));
    if (action == FILTER_IGNORE)
        log_info("Pushed option removed by filter: '%s'", fit_for_log(text));
    return action;
}

int config_try_pushed(struct config *copy, const char *option)
{
    struct parser parser = {copy, copy->store, SOURCE_PUSH, .origin.file = "pushed option"};
    char text[CONFIG_MAX_LINE + 1], *rest = NULL;

    if (!copy_plainly(text, option))
        return -EPROTO;
    text_trim(text);
    parser_read_line(&parser, text, &rest);
    if (copy->store->exhausted)
        log_error("the server has pushed more options than fit in %zu MiB",
                  COPY_MEMORY_LIMIT >> 20);
    return parser.unworkable || copy->store->exhausted ? -EPROTO : parser.errors > 0;
}

int config_apply_pushed(struct config *copy, const char *option)
{
    enum config_filter_action action;
    int result;

    if (strlen(option) > CONFIG_MAX_LINE)
        return -EPROTO;
    action = config_filter_pushed(copy, option);
    if (action != FILTER_ACCEPT)
        return action == FILTER_REJECT ? -EPERM : 0;
    result = config_try_pushed(copy, option);
    return result < 0 ? result : 0;
}

int config_apply_client(struct config *copy, const char *name, const void *text, size_t size,
                        char *(*include)(const char *path, size_t *size))
{
    struct parser parser = {copy, copy->store, SOURCE_CLIENT, .include = include,
                            .origin.file = "per-client settings"};
    bool readable = parser_read_bytes(&parser, name, text, size);

    if (copy->store->exhausted)
        return -ENOMEM;
    if (parser.partly_read)
        return -EINVAL;
    return readable && !parser_gave_up(&parser) ? (int)parser.errors : -EINVAL;
}

const char *config_getenv(const struct config *config, const char *name)
{
    for (unsigned i = 0; i < config->hooks.setenv.count; i++)
        if (strcmp(config->hooks.setenv.items[i].name, name) == 0)
            return config->hooks.setenv.items[i].value;
    return NULL;
}

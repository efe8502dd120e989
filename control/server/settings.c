// What is set for one client: by its file in client-config-dir, and by those who let it in.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/messages/file_request.h"
#include "control/server/server.h"

struct file_name {
    char text[FILE_NAME_MAX + 1];
};

// No name may lead out of the directory.
static struct file_name file_name_of(const struct instance *instance)
{
    const char *name = *instance->common_name ? instance->common_name : "UNDEF";
    bool is_dots = strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
    struct file_name file;

    snprintf(file.text, sizeof(file.text), "%s", name);
    for (char *c = file.text; *c; c++)
        if (*c == '/' || is_dots)
            *c = '_';
    return file;
}

static int complain(const struct instance *instance, const char *file, int error)
{
    if (error == -ENOENT)
        log_warning("%sTLS Auth Error: --client-config-dir authentication failed for common name "
                    "'%s'",
                    instance->tunnel->name, instance->common_name);
    else
        log_warning("%sCannot read %s in client-config-dir: %s", instance->tunnel->name, file,
                    strerror(-error));
    return error;
}

int settings_check_exclusive(const struct instance *instance)
{
    struct file_name name = file_name_of(instance);
    int fd;

    if (!instance->server->control->config->server.ccd_exclusive)
        return 0;
    fd = file_request_open(FILE_CLIENT_CONFIG, name.text);
    if (fd < 0)
        return complain(instance, name.text, fd);
    close(fd);
    return 0;
}

static char *read_included(const char *path, size_t *size)
{
    char *text;
    int error = file_request_read(FILE_CLIENT_INCLUDE, path, CONFIG_MAX_FILE_SIZE, &text, size);

    errno = -error;
    return error < 0 ? NULL : text;
}

int settings_apply_text(struct config *config, const char *name, const char *text)
{
    int result = config_apply_client(config, name, text, strlen(text), read_included);

    return result < 0 ? result : 0;
}

int settings_apply_file(const struct instance *instance, struct config *config)
{
    const char *directory = config->server.client_config_dir;
    struct file_name name = file_name_of(instance);
    char path[LOG_LINE_MAX], *text;
    size_t size;
    int error;

    if (!directory)
        return 0;
    error = file_request_read(FILE_CLIENT_CONFIG, name.text, CONFIG_MAX_FILE_SIZE, &text, &size);
    if (error == -ENOENT && !config->server.ccd_exclusive) {
        name = (struct file_name){"DEFAULT"};
        error =
            file_request_read(FILE_CLIENT_CONFIG, name.text, CONFIG_MAX_FILE_SIZE, &text, &size);
        if (error == -ENOENT)
            return 0;
    }
    if (error)
        return complain(instance, name.text, error);
    snprintf(path, sizeof(path), "%s/%s", directory, name.text);
    log_info("%sOPTIONS IMPORT: reading client specific options from: %s", instance->tunnel->name,
             path);
    error = config_apply_client(config, path, text, size, read_included);
    free(text);
    return error < 0 ? complain(instance, name.text, -EINVAL) : 0;
}

static bool wants_other_address(const struct instance *instance, const struct config *config)
{
    const struct assignment *has = &instance->assignment;
    const struct config_instance *wants = &config->instance;
    uint64_t names = names_digest(config);

    return (instance->admitted && names && names != instance->address_names) ||
           (ip_is_set(&wants->ifconfig_local) && !ip_equal(&wants->ifconfig_local, &has->ipv4)) ||
           (ip_is_set(&wants->ifconfig_ipv6_local.addr) &&
            !ip_equal(&wants->ifconfig_ipv6_local.addr, &has->ipv6.addr));
}

static bool has_cipher(const struct config *config, unsigned cipher)
{
    for (unsigned i = 0; i < config->data.ciphers.count; i++)
        if (config->data.ciphers.items[i] == cipher)
            return true;
    return config->data.has_fallback && config->data.cipher == cipher;
}

// Whether its login would go otherwise under `config`.
static bool must_leave(const struct instance *instance, const struct config *config)
{
    return config->instance.disable || wants_other_address(instance, config) ||
           (config->server.opt_verify && instance->tunnel->mismatches) ||
           (instance->admitted && !has_cipher(config, instance->tunnel->agreement.cipher));
}

int settings_stage(struct instance *instance, const struct config *base)
{
    struct config *config = config_copy(base, instance->listener);
    int error = config ? settings_apply_file(instance, config) : -ENOMEM;

    instance->staged = config;
    if (config && config->first_client_error) {
        log_error("%s", config->first_client_error);
        return -EINVAL;
    }
    if (!error && instance->granted)
        error = settings_apply_text(config, "client-connect", instance->granted);
    if (error && error != -ENOENT) {
        log_error("Cannot read the file for '%s' in client-config-dir: %s",
                  file_name_of(instance).text, strerror(-error));
        return error;
    }
    if (error || must_leave(instance, config))
        settings_unstage(instance);
    return 0;
}

void settings_unstage(struct instance *instance)
{
    config_free(instance->staged);
    instance->staged = NULL;
}

void settings_reload(struct instance *instance)
{
    struct config *config = instance->staged, *old = instance->config;

    if (!config) {
        log_notice("%sThe reloaded settings no longer allow this connection",
                   instance->tunnel->name);
        instance_dismiss(instance, REASON_RELOAD, "RESTART");
        return;
    }
    instance->tunnel->config = instance->config = config;
    instance->staged = NULL;
    if (instance->admitted) {
        // The client keeps to what it was pushed.
        config->timers = old->timers;
        config->data.framing = old->data.framing;
        config->data.compress_migrate = old->data.compress_migrate;
        tunnel_update(instance->tunnel);
        routes_drop_unwanted(instance);
        scripts_describe(instance); // there may have been no script until now
        pushes_update(instance);
        tunnel_save(instance->tunnel);
    }
    config_free(old);
}

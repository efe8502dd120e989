// Whether plugins and PKCS#11 modules would load. To open one would run its code, so the dynamic
// loader is only asked to list what it needs, and only where that runs none either.
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/forecast/forecast.h"
#include "common/messages/file_request.h"
#include "common/util.h"

#define LOADER "/lib64/ld-linux-x86-64.so.2"

// Leaves `complaint` empty unless the loader has one.
static void ask_loader(const char *path, char complaint[LOG_LINE_MAX])
{
    char *arguments[] = {LOADER, "--list", (char *)path, NULL};
    posix_spawn_file_actions_t actions;
    int ends[2], status = 0;
    FILE *errors;
    pid_t pid = 0;

    complaint[0] = '\0';
    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    if (posix_spawn(&pid, LOADER, &actions, NULL, arguments, environ) != 0)
        pid = 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    errors = fdopen(ends[0], "r");
    if (errors && !fgets(complaint, LOG_LINE_MAX, errors))
        complaint[0] = '\0';
    if (errors)
        fclose(errors);
    else
        close(ends[0]);
    if (pid)
        waitpid(pid, &status, 0);
    complaint[status || strstr(complaint, "not found") ? strcspn(complaint, "\n") : 0] = '\0';
}

// Even to list, the loader starts a file's audit libraries, and a malformed file can take it over.
// Returns why it must not see this one, or NULL.
static const char *danger_of(int fd, const char *bytes, size_t size)
{
    static const Elf64_Sxword tags[] = {DT_AUDIT, DT_DEPAUDIT};
    struct stat status;

    if (fstat(fd, &status) < 0 || (status.st_uid != 0 && status.st_uid != geteuid()) ||
        (status.st_mode & S_IWOTH))
        return "another user can change it";
    for (size_t i = 0; i < ARRAY_SIZE(tags); i++)
        if (memmem(bytes, size, &tags[i], sizeof(tags[i])))
            return "to list them would run its audit library";
    return NULL;
}

static void check_contents(int fd, const char *where, const char *symbol)
{
    char link[32], path[PATH_MAX], complaint[LOG_LINE_MAX] = "", *bytes;
    const char *danger;
    size_t size;

    // The loader must get the file that was judged, wherever a link leads by then.
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (!realpath(link, path) || file_read_whole(fd, SIZE_MAX, &bytes, &size) < 0) {
        log_warning("%s: not checked, because it cannot be read", where);
        return;
    }
    danger = danger_of(fd, bytes, size);
    if (danger)
        log_warning("%s: the libraries that it needs are not checked, because %s", where, danger);
    else
        ask_loader(path, complaint);
    if (complaint[0])
        host_fault("%s: %s", where, complaint);
    else if (symbol && !memmem(bytes, size, symbol, strlen(symbol)))
        host_fault("%s: it is not an OpenVPN plugin", where);
    free(bytes);
}

static void check_library(const struct config *config, const char *where, const char *written,
                          const char *symbol)
{
    char path[PATH_MAX];
    struct stat status;
    int fd;

    forecast_path(path, config, written);
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        host_fault("%s: %s is not a file", where, path);
        return;
    }
    fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno == EACCES)
        log_warning("%s: not checked, because this user may not read it", where);
    else if (fd < 0)
        host_fault("%s: %s: %s", where, path, strerror(errno));
    if (fd < 0)
        return;
    check_contents(fd, where, symbol);
    close(fd);
}

void forecast_plugins(const struct config *config)
{
    const struct config_strings *modules = &config->tls.pkcs11.providers;
    char path[PATH_MAX];

    for (unsigned i = 0; i < config->hooks.plugins.count; i++) {
        const struct config_command *plugin = &config->hooks.plugins.items[i];

        check_library(config, plugin->where, config_plugin_path(path, plugin->argv[0]),
                      "openvpn_plugin_open_v");
    }
    // The loader has its own places to look for a bare name.
    for (unsigned i = 0; i < modules->count; i++)
        if (strchr(modules->items[i], '/'))
            check_library(config, "pkcs11-providers", modules->items[i], NULL);
}

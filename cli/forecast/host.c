// Accounts, CPUs, and the files that the daemon opens by itself.
#include <errno.h>
#include <glob.h>
#include <grp.h>
#include <pwd.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "cli/forecast/forecast.h"

enum log_level forecast_host_level = LEVEL_ERROR;

void forecast_path(char path[PATH_MAX], const struct config *config, const char *written)
{
    bool absolute = written[0] == '/';

    snprintf(path, PATH_MAX, "%s%s%s", absolute ? "" : config->process.directory,
             absolute ? "" : "/", written);
}

static void check_accounts(const char *prefix, const char *user, const char *group)
{
    if (user && !getpwnam(user))
        host_fault("%suser %s does not exist on this machine", prefix, user);
    if (group && !getgrnam(group))
        host_fault("%sgroup %s does not exist on this machine", prefix, group);
}

// A thread may leave the CPUs that it inherited, so only the kernel can say which it can have.
static bool has_cpu(int cpu)
{
    cpu_set_t before, wanted = {0};
    bool has;

    if (sched_getaffinity(0, sizeof(before), &before) < 0)
        return true;
    CPU_SET(cpu, &wanted);
    has = sched_setaffinity(0, sizeof(wanted), &wanted) == 0;
    sched_setaffinity(0, sizeof(before), &before);
    return has;
}

static void check_cpus(const struct config_dataplane *dataplane)
{
    if (!__builtin_cpu_supports("aes"))
        host_fault("this machine's CPU has no AES-NI, which the dataplane needs");
    for (unsigned i = 0; i < dataplane->cores.count; i++)
        if (!has_cpu(dataplane->cores.items[i]))
            host_fault("dataplane-cores: this machine has no CPU %d", dataplane->cores.items[i]);
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static void check_folder_of(const struct config *config, const char *directive, const char *file)
{
    char folder[PATH_MAX];
    struct stat status;

    if (!file)
        return;
    forecast_path(folder, config, file);
    *basename(folder) = '\0';
    if (stat(folder, &status) == 0 || errno == EACCES)
        return;
    // A service manager makes these only when it starts the daemon.
    if (starts_with(folder, "/run/") || starts_with(folder, "/var/run/"))
        log_warning("%s %s: there is no folder %s yet, and the start needs it", directive, file,
                    folder);
    else
        host_fault("%s %s: there is no folder %s", directive, file, folder);
}

static void check_not_folder(const struct config *config, const char *directive, const char *file)
{
    char path[PATH_MAX];
    struct stat status;

    if (!file)
        return;
    forecast_path(path, config, file);
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        host_fault("%s %s: %s", directive, file, strerror(EISDIR));
}

// A file that could not be read is empty too, and has been reported.
static bool starts_empty(const struct config *config, const struct config_blob *file)
{
    char path[PATH_MAX];

    if (!file->data || file->size > 0)
        return file->data && file->data[0] == '\n';
    forecast_path(path, config, file->path);
    return access(path, R_OK) == 0;
}

static void check_management(const struct config *config)
{
    const struct config_management *management = &config->management;

    check_accounts("management-client-", management->client_user, management->client_group);
    if (starts_empty(config, &management->password))
        log_error("%s: its first line is empty", management->password.where);
    if (!management->unix_socket)
        return;
    if (strlen(management->address) >= sizeof((struct sockaddr_un){0}.sun_path))
        log_error("management %s: the path is too long for a socket", management->address);
    else if (!management->connect_out)
        check_folder_of(config, "management", management->address);
}

static void check_client_files(const struct config_server *server)
{
    char pattern[PATH_MAX];
    glob_t files = {0};

    if (!server->ccd_exclusive || !server->client_config_dir)
        return;
    snprintf(pattern, sizeof(pattern), "%s/*", server->client_config_dir);
    if (glob(pattern, GLOB_ERR | GLOB_NOSORT, NULL, &files) == GLOB_NOMATCH)
        log_warning("ccd-exclusive: nobody gets in until %s has a file for them",
                    server->client_config_dir);
    globfree(&files);
}

void forecast_host(const struct config *config)
{
    check_accounts("", config->process.user, config->process.group);
    check_cpus(&config->dataplane);
    check_folder_of(config, "status", config->process.status);
    check_folder_of(config, "writepid", config->process.writepid);
    check_not_folder(config, "writepid", config->process.writepid);
    check_not_folder(config, "ifconfig-pool-persist", config->server.pool_persist);
    check_management(config);
    check_client_files(&config->server);
}

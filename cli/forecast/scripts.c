// Whether the scripts could be started, by the account and inside the root that they will have.
#include <elf.h>
#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/forecast/forecast.h"

#define FIRST_LINE_MAX 256 // of which the kernel reads no more

// Only root can stand where a script will.
static int try_confined(const struct config_process *process, const char *path, int mode)
{
    const struct passwd *user = process->user ? getpwnam(process->user) : NULL;
    const struct group *group = process->group ? getgrnam(process->group) : NULL;
    gid_t gid = group ? group->gr_gid : getegid();
    int status = 0;
    pid_t pid = fork();

    if (pid == 0) {
        if (chdir(process->directory) < 0 ||
            (process->chroot && (chroot(process->chroot) < 0 || chdir("/") < 0)) ||
            setgroups(1, &gid) < 0 || setgid(gid) < 0 || (user && setuid(user->pw_uid) < 0))
            _exit(0);
        _exit(access(path, mode) < 0 ? errno : 0);
    }
    if (pid > 0)
        waitpid(pid, &status, 0);
    return WEXITSTATUS(status);
}

// Returns 0 also if there is no telling, or else an errno.
static int try_access(const struct config *config, bool confined, const char *path, int mode)
{
    char found[PATH_MAX];

    if (confined && geteuid() == 0)
        return try_confined(&config->process, path, mode);
    if (confined && config->process.chroot)
        return 0;
    forecast_path(found, config, path);
    return access(found, F_OK) < 0 && errno == ENOENT ? ENOENT : 0;
}

// Returns false if it cannot be read or run, which the configuration's reader has judged.
static bool read_first_line(char line[FIRST_LINE_MAX], const struct config *config, bool confined,
                            const char *script)
{
    char path[PATH_MAX];
    struct stat status;
    FILE *file = NULL;

    if (confined && config->process.chroot)
        snprintf(path, sizeof(path), "%s/%s", config->process.chroot, script);
    else
        forecast_path(path, config, script);
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0)
        file = fopen(path, "re");
    if (!file)
        return false;
    if (!fgets(line, FIRST_LINE_MAX, file))
        line[0] = '\0';
    fclose(file);
    return true;
}

static const char *whom(const struct config *config, bool confined, int error)
{
    if (confined && error == EACCES)
        return ", for the configured user and group";
    return confined && config->process.chroot ? ", inside the chroot" : "";
}

static void check_script(const struct config *config, const struct config_command *script,
                         bool confined, bool decides)
{
    enum log_level here = decides ? forecast_host_level : LEVEL_WARNING;
    enum log_level anywhere = decides ? LEVEL_ERROR : LEVEL_WARNING;
    char line[FIRST_LINE_MAX], *rest;
    const char *interpreter;
    int error;

    if (decides && config->hooks.script_security < 2)
        log_error("%s: without 'script-security 2', no tunnel can come up", script->where);
    if (!read_first_line(line, config, confined, script->argv[0]))
        return;
    interpreter = strncmp(line, "#!", 2) == 0 ? strtok_r(line + 2, " \t\n", &rest) : NULL;
    if (!interpreter && strncmp(line, ELFMAG, SELFMAG) != 0)
        log_write(anywhere, "%s: it cannot be run, since it does not start with a #! line",
                  script->where);
    else if (interpreter && strchr(interpreter, '\r'))
        log_write(anywhere, "%s: it cannot be run, since its lines end with CR", script->where);
    else if ((error =
                  try_access(config, confined, script->argv[0], X_OK | (interpreter ? R_OK : 0))))
        log_write(here, "%s: %s%s", script->where, strerror(error), whom(config, confined, error));
    else if (interpreter && (error = try_access(config, confined, interpreter, X_OK)))
        log_write(here, "%s: its interpreter %s: %s%s", script->where, interpreter, strerror(error),
                  whom(config, confined, error));
}

// Whether it first runs as `user` and inside `chroot`.
static bool is_confined(const struct config *config, enum config_script script)
{
    return script != SCRIPT_UP && script != SCRIPT_ROUTE_UP && script != SCRIPT_IPCHANGE &&
           (script != SCRIPT_TLS_VERIFY || config->server.enabled);
}

// Whether its failure ends the start, or refuses the peer.
static bool has_a_say(enum config_script script)
{
    return script == SCRIPT_UP || script == SCRIPT_TLS_VERIFY ||
           script == SCRIPT_TLS_CRYPT_V2_VERIFY || script == SCRIPT_AUTH_USER_PASS_VERIFY ||
           script == SCRIPT_CLIENT_CONNECT || script == SCRIPT_LEARN_ADDRESS;
}

static void check_writable(const struct config *config, const char *directive, const char *folder)
{
    int error = try_access(config, true, folder, W_OK | X_OK);

    if (error)
        host_fault("%s %s: %s%s; logins need to write files there", directive, folder,
                   strerror(error), whom(config, true, error));
}

void forecast_scripts(const struct config *config)
{
    const struct config_hooks *hooks = &config->hooks;

    for (int i = 0; i < SCRIPT_COUNT; i++)
        if (hooks->scripts[i].argv)
            check_script(config, &hooks->scripts[i], is_confined(config, i), has_a_say(i));
    if (hooks->scripts[SCRIPT_CLIENT_CONNECT].argv ||
        hooks->scripts[SCRIPT_AUTH_USER_PASS_VERIFY].argv ||
        hooks->scripts[SCRIPT_TLS_CRYPT_V2_VERIFY].argv)
        check_writable(config, "tmp-dir", hooks->tmp_dir);
    if (hooks->scripts[SCRIPT_TLS_VERIFY].argv && hooks->tls_export_cert)
        check_writable(config, "tls-export-cert", hooks->tls_export_cert);
}

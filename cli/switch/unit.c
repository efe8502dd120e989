#include "cli/switch/unit.h"

#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/ctl.h"

#define PROPERTIES                                                                          \
    "--property=LoadState,ActiveState,UnitFileState,StatusText,WorkingDirectory,ExecStart," \
    "CapabilityBoundingSet,DeviceAllow,MainPID"
#define RUN(output, ...) run(output, (const char *[]){__VA_ARGS__, NULL})

static bool run(int output, const char *const arguments[])
{
    posix_spawn_file_actions_t actions;
    int error, status = 1;
    pid_t pid;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    error = posix_spawnp(&pid, arguments[0], &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        ctl_fail("cannot run %s: %s", arguments[0], strerror(error));
    else
        waitpid(pid, &status, 0);
    return status == 0;
}

bool unit_reload_all(void)
{
    return RUN(STDERR_FILENO, "systemctl", "daemon-reload");
}

static void take_property(struct unit *unit, const char *name, const char *value)
{
#define TAKE(property, member)       \
    if (strcmp(name, property) == 0) \
    snprintf(unit->member, sizeof(unit->member), "%s", value)

    TAKE("LoadState", load_state);
    TAKE("ActiveState", active_state);
    TAKE("UnitFileState", file_state);
    TAKE("StatusText", status);
    TAKE("CapabilityBoundingSet", capabilities);
    if (strcmp(name, "WorkingDirectory") == 0) // "!" marks one that may be missing
        snprintf(unit->folder, sizeof(unit->folder), "%s", value + (*value == '!'));
    if (strcmp(name, "MainPID") == 0)
        unit->pid = (int)strtol(value, NULL, 10);
    unit->lists_devices |= strcmp(name, "DeviceAllow") == 0 && *value;
    if (strcmp(name, "ExecStart") == 0) {
        const char *start = strstr(value, "argv[]="), *end = strstr(value, " ; ignore_errors=");

        if (start && end > (start += strlen("argv[]=")))
            snprintf(unit->command, sizeof(unit->command), "%.*s", (int)(end - start), start);
    }
}

bool unit_read(struct unit *unit)
{
    FILE *shown = fdopen(memfd_create("unit", MFD_CLOEXEC), "r");
    struct unit fresh = {0};
    char *line = NULL;
    size_t size = 0;
    bool done;

    if (!shown)
        return !ctl_fail("cannot ask systemd: %s", strerror(errno));
    memcpy(fresh.name, unit->name, sizeof(fresh.name));
    done = RUN(fileno(shown), "systemctl", "show", PROPERTIES, unit->name);
    rewind(shown);
    while (getline(&line, &size, shown) > 0) {
        char *value = line;

        line[strcspn(line, "\n")] = '\0';
        strsep(&value, "=");
        if (value)
            take_property(&fresh, line, value);
    }
    free(line);
    fclose(shown);
    *unit = fresh;
    return done;
}

bool unit_restart(const struct unit *unit)
{
    // Earlier starts count towards a limit, past which systemd would refuse this one.
    RUN(STDERR_FILENO, "systemctl", "reset-failed", unit->name);
    return RUN(STDERR_FILENO, "systemctl", "restart", unit->name);
}

bool unit_is_active(const struct unit *unit)
{
    return strcmp(unit->active_state, "active") == 0 ||
           strcmp(unit->active_state, "reloading") == 0;
}

bool unit_is_meant_to_run(const struct unit *unit)
{
    return unit_is_active(unit) || strcmp(unit->active_state, "activating") == 0;
}

bool unit_is_enabled(const struct unit *unit)
{
    return strncmp(unit->file_state, "enabled", strlen("enabled")) == 0;
}

void unit_print_log(const struct unit *unit)
{
    RUN(STDERR_FILENO, "journalctl", "--sync");
    RUN(STDERR_FILENO, "journalctl", "--no-pager", "--quiet", "--output=cat", "--lines=20",
        "--unit", unit->name);
}

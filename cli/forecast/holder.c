#include "cli/forecast/holder.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/forecast/forecast.h"
#include "cli/nics/nic.h"

static bool has_line(const char *path, const char *wanted)
{
    FILE *file = fopen(path, "re");
    bool found = false;
    char line[128];

    while (file && !found && fgets(line, sizeof(line), file)) {
        line[strcspn(line, "\n")] = '\0';
        found = strcmp(line, wanted) == 0;
    }
    if (file)
        fclose(file);
    return found;
}

// A relative path may have been meant from another folder than the one that the process is in now.
static bool has_argument(long pid, const char *config_file)
{
    char path[PATH_MAX], *argument = NULL;
    bool found = false;
    size_t size = 0;
    FILE *file;

    snprintf(path, sizeof(path), "/proc/%ld/cmdline", pid);
    file = config_file ? fopen(path, "re") : NULL;
    while (file && !found && getdelim(&argument, &size, '\0', file) > 0)
        found = strcmp(basename(argument), basename(config_file)) == 0;
    if (file)
        fclose(file);
    free(argument);
    return found;
}

// A device's name means something only within one network namespace.
static bool shares_network(long pid)
{
    char ours[NIC_NAME_SIZE], theirs[NIC_NAME_SIZE];

    return nic_read_link(ours, "/proc/self/ns/net") &&
           nic_read_link(theirs, "/proc/%ld/ns/net", pid) && strcmp(ours, theirs) == 0;
}

static bool holds(long pid, const char *trace)
{
    char pattern[64];
    glob_t files = {0};
    bool found = false;

    snprintf(pattern, sizeof(pattern), "/proc/%ld/fdinfo/*", pid);
    glob(pattern, GLOB_NOSORT, NULL, &files);
    for (size_t i = 0; !found && i < files.gl_pathc; i++)
        found = has_line(files.gl_pathv[i], trace);
    globfree(&files);
    return found;
}

// Returns a process that holds it, the daemon on `config_file` before any other; or 0.
static long find_holder(const char *trace, const char *config_file)
{
    glob_t processes = {0};
    long holder = 0;

    glob("/proc/[0-9]*", GLOB_NOSORT, NULL, &processes);
    for (size_t i = 0; i < processes.gl_pathc; i++) {
        long pid = strtol(basename(processes.gl_pathv[i]), NULL, 10);

        if ((!holder || has_argument(pid, config_file)) && shares_network(pid) && holds(pid, trace))
            holder = pid;
    }
    globfree(&processes);
    return holder;
}

void holder_report(const struct config *config, const char *what, const char *trace)
{
    long pid = find_holder(trace, config->process.config_file);
    char name[NIC_NAME_SIZE];

    if (!pid || !nic_read_text(name, "/proc/%ld/comm", pid)) {
        log_warning("%s is in use, and only root can see by what; it must be free at the start",
                    what);
    } else if (strncmp(name, "openvpn", strlen("openvpn")) != 0 &&
               strncmp(name, "penstock", strlen("penstock")) != 0) {
        host_fault("%s is in use by %s (process %ld)", what, name, pid);
    } else if (!has_argument(pid, config->process.config_file)) {
        log_warning("%s is in use by %s (process %ld) on another file, which must stop first", what,
                    name, pid);
    }
}

#include "common/process/task_limit.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

// On a large machine the daemon takes about 20 if it is left alone.
#define ROOMY 64

bool task_limit_tight_for_user(void)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_NPROC, &limit) == 0 && limit.rlim_cur < ROOMY;
}

// The limit of each group above this one holds too. `group` is cut short on the way up.
// The file has "max", a number, or a number and what to divide it by.
static unsigned long least_in_groups(const char *mount, char *group, const char *name)
{
    for (unsigned long least = ULONG_MAX;;) {
        char path[PATH_MAX], text[64], *end = text, *slash = strrchr(group, '/');
        unsigned long most = 0;
        FILE *file;

        snprintf(path, sizeof(path), "%s%s/%s", mount, group, name);
        file = fopen(path, "re");
        if (file && fgets(text, sizeof(text), file))
            most = strtoul(text, &end, 10);
        if (file)
            fclose(file);
        if (end != text) {
            unsigned long divisor = strtoul(end, NULL, 10);

            least = MIN(least, divisor ? most / divisor : most);
        }
        if (!slash)
            return least;
        *slash = '\0';
    }
}

static unsigned long group_limit(const char *name)
{
    FILE *groups = fopen("/proc/self/cgroup", "re");
    unsigned long least = ULONG_MAX;
    char line[1024];

    // "0::PATH" in the unified hierarchy, and "N:pids:PATH" in the older one.
    while (groups && fgets(line, sizeof(line), groups)) {
        char *older = strstr(line, ":pids:");
        unsigned long most = ULONG_MAX;

        line[strcspn(line, "\n")] = '\0';
        if (strncmp(line, "0::", 3) == 0)
            most = least_in_groups("/sys/fs/cgroup", line + 3, name);
        else if (older)
            most = least_in_groups("/sys/fs/cgroup/pids", older + strlen(":pids:"), name);
        least = MIN(least, most);
    }
    if (groups)
        fclose(groups);
    return least;
}

bool task_limit_tight(void)
{
    return task_limit_tight_for_user() || group_limit("pids.max") < ROOMY;
}

unsigned task_limit_cpus(void)
{
    unsigned long quota = group_limit("cpu.max"), count = CPU_SETSIZE;
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0)
        count = (unsigned long)CPU_COUNT(&allowed);
    return (unsigned)MAX(1, MIN(count, quota));
}

#include "cli/switch/drop_ins.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/ctl.h"
#include "cli/nics/no_iommu.h"
#include "common/util.h"

#define FOLDER "/etc/systemd/system/%s.d"
#define INSTALLED(name) name, PENSTOCK_DROP_INS "/" name

// debian/penstock.prerm removes them by the start of their names.
static const struct drop_in_link {
    const char *name, *target;
    enum drop_in kind;
} links[] = {
    {INSTALLED("00-penstock-capabilities.conf"), DROP_IN_CAPABILITIES},
    {INSTALLED("00-penstock-devices.conf"), DROP_IN_DEVICES},
    {INSTALLED("00-penstock.conf"), DROP_IN_PROGRAM},
};

static bool is_link(const char *path)
{
    struct stat status;

    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

unsigned drop_ins_get(const char *unit)
{
    unsigned found = 0;

    for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
        char path[PATH_MAX];

        snprintf(path, sizeof(path), FOLDER "/%s", unit, links[i].name);
        found |= is_link(path) ? links[i].kind : 0;
    }
    return found;
}

static bool set_link(const char *unit, const struct drop_in_link *link, bool wanted)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), FOLDER "/%s", unit, link->name);
    if (wanted && access(link->target, R_OK) < 0)
        return !ctl_fail("Penstock is not installed: %s: %s", link->target, strerror(errno));
    // Anything but a link is the operator's.
    if (is_link(path) && unlink(path) < 0)
        return !ctl_fail("cannot remove %s: %s", path, strerror(errno));
    if (wanted && symlink(link->target, path) < 0)
        return !ctl_fail("cannot make %s: %s", path, strerror(errno));
    return true;
}

bool drop_ins_set(const char *unit, unsigned wanted)
{
    char folder[PATH_MAX];
    bool done = true;

    snprintf(folder, sizeof(folder), FOLDER, unit);
    if (wanted && mkdir(folder, 0755) < 0 && errno != EEXIST)
        return !ctl_fail("cannot make %s: %s", folder, strerror(errno));
    for (size_t i = 0; done && i < ARRAY_SIZE(links); i++)
        done = set_link(unit, &links[i], wanted & links[i].kind);
    rmdir(folder);
    return done && no_iommu_follow_switch(unit, wanted & DROP_IN_CAPABILITIES);
}

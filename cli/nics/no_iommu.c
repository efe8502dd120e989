#include "cli/nics/no_iommu.h"

#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/ctl.h"

#define PARAMETER "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode"
#define RECORD NIC_RECORDS "/" NO_IOMMU_WORD // `bind` has set the parameter
#define UNITS "/run/systemd/system"
#define DROP_IN "/50-no-iommu.conf"
#define DROP_IN_TEXT                                                                     \
    "# From `penstockctl bind --no-iommu`, until the last such NIC is unbound.\n"        \
    "[Service]\n"                                                                        \
    "# Opening the device, and learning the physical addresses of the packet buffers.\n" \
    "CapabilityBoundingSet=CAP_SYS_RAWIO CAP_SYS_ADMIN\n"

// Those of OpenVPN's units whose capabilities `penstockctl switch` has added to.
#define SWITCHED "/etc/systemd/system/openvpn*.service.d/00-penstock-capabilities.conf"

static bool is_on(void)
{
    char value[NIC_NAME_SIZE];

    return nic_read_text(value, PARAMETER) && value[0] == 'Y';
}

bool no_iommu_was_asked_for(const char *address)
{
    char empty[NIC_NAME_SIZE];

    return nic_read_text(empty, NO_IOMMU_RECORD, address);
}

bool no_iommu_is_hosts_choice(void)
{
    return is_on() && access(RECORD, F_OK) < 0;
}

static void reload_units(void)
{
    nic_run((char *[]){"/bin/systemctl", "daemon-reload", NULL});
}

// `name` is that of a unit's folder of drop-ins, and may go on after a slash.
static int widen_unit(const char *name)
{
    char folder[PATH_MAX];

    snprintf(folder, sizeof(folder), UNITS "/%.*s", (int)strcspn(name, "/"), name);
    mkdir(folder, 0755);
    return nic_write(DROP_IN_TEXT, "%s" DROP_IN, folder);
}

static bool narrow_unit(char *drop_in)
{
    bool changed = unlink(drop_in) == 0;

    rmdir(dirname(drop_in));
    return changed;
}

// The units' own bounds stay as they are, for all the hosts that have no need of this.
static int widen_units(void)
{
    glob_t switched = {0};
    int error;

    if (access(UNITS, F_OK) < 0)
        return 0;
    if (!(error = widen_unit("penstock-server@.service.d")))
        error = widen_unit("penstock-client@.service.d");
    glob(SWITCHED, 0, NULL, &switched);
    for (size_t i = 0; !error && i < switched.gl_pathc; i++)
        error = widen_unit(strstr(switched.gl_pathv[i], "openvpn"));
    globfree(&switched);
    if (error < 0)
        return error;
    reload_units();
    puts("Penstock's units now have CAP_SYS_ADMIN and CAP_SYS_RAWIO, which no-IOMMU mode needs. "
         "The dataplane gives both up before the first packet.");
    return 0;
}

static void narrow_units(void)
{
    glob_t drop_ins = {0};
    bool changed = false;

    glob(UNITS "/{penstock,openvpn}*.service.d" DROP_IN, GLOB_BRACE, NULL, &drop_ins);
    for (size_t i = 0; i < drop_ins.gl_pathc; i++)
        changed |= narrow_unit(drop_ins.gl_pathv[i]);
    globfree(&drop_ins);
    if (changed)
        reload_units();
}

bool no_iommu_follow_switch(const char *unit, bool switched)
{
    char path[PATH_MAX];
    int error = 0;

    if (switched && access(UNITS "/penstock-server@.service.d" DROP_IN, F_OK) == 0) {
        snprintf(path, sizeof(path), "%s.d", unit);
        error = widen_unit(path);
    } else {
        snprintf(path, sizeof(path), UNITS "/%s.d" DROP_IN, unit);
        narrow_unit(path);
    }
    return !error || !ctl_fail("cannot allow %s no-IOMMU mode: %s", unit, strerror(-error));
}

bool no_iommu_switch_on(void)
{
    int error = 0;

    if (access(PARAMETER, F_OK) < 0) {
        ctl_fail(
            "this kernel's vfio has no no-IOMMU mode: like Debian's, it was built without "
            "CONFIG_VFIO_NOIOMMU. Boot one that has it, or use AF_XDP, which needs no binding");
        return false;
    }
    if (!is_on() && !(error = nic_write("", RECORD)))
        error = nic_write("Y", PARAMETER);
    if (!error)
        error = widen_units();
    if (error) {
        ctl_fail("cannot switch on vfio's no-IOMMU mode: %s", strerror(-error));
        no_iommu_switch_off();
    }
    return !error;
}

void no_iommu_switch_off(void)
{
    glob_t users = {0};
    bool used = glob("{/dev/vfio/noiommu-*," NIC_RECORDS "/*." NO_IOMMU_WORD "}", GLOB_BRACE, NULL,
                     &users) == 0;

    globfree(&users);
    if (used)
        return;
    if (unlink(RECORD) == 0)
        nic_write("N", PARAMETER);
    narrow_units();
}

void no_iommu_warn(const char *address)
{
    printf("WARNING: with no IOMMU, %s can read and write all of this machine's memory. Whoever "
           "takes over the dataplane therefore has the kernel and every key, whatever its sandbox, "
           "and a fault in its driver can corrupt anything. The kernel is tainted until it boots "
           "again.\n",
           address);
}

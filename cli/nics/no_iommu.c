#include "cli/nics/no_iommu.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/ctl.h"
#include "common/util.h"

#define PARAMETER "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode"
#define RECORD NIC_RECORDS "/" NO_IOMMU_WORD // `bind` has set the parameter
#define UNITS "/run/systemd/system"
#define DROP_IN "/50-no-iommu.conf"
#define DROP_IN_TEXT                                                                     \
    "# From `penstockctl bind --no-iommu`, until the last such NIC is unbound.\n"        \
    "[Service]\n"                                                                        \
    "# Opening the device, and learning the physical addresses of the packet buffers.\n" \
    "CapabilityBoundingSet=CAP_SYS_RAWIO CAP_SYS_ADMIN\n"

static const char *const unit_folders[] = {UNITS "/penstock-server@.service.d",
                                           UNITS "/penstock-client@.service.d"};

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

// The units' own bounds stay as they are, for all the hosts that have no need of this.
static int widen_units(void)
{
    if (access(UNITS, F_OK) < 0)
        return 0;
    for (size_t i = 0; i < ARRAY_SIZE(unit_folders); i++) {
        mkdir(unit_folders[i], 0755);

        int error = nic_write(DROP_IN_TEXT, "%s" DROP_IN, unit_folders[i]);

        if (error < 0)
            return error;
    }
    reload_units();
    puts("Penstock's units now have CAP_SYS_ADMIN and CAP_SYS_RAWIO, which no-IOMMU mode needs. "
         "The dataplane gives both up before the first packet.");
    return 0;
}

static void narrow_units(void)
{
    bool changed = false;

    for (size_t i = 0; i < ARRAY_SIZE(unit_folders); i++) {
        char path[128];

        snprintf(path, sizeof(path), "%s" DROP_IN, unit_folders[i]);
        changed |= unlink(path) == 0;
        rmdir(unit_folders[i]);
    }
    if (changed)
        reload_units();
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

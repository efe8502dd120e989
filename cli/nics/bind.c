// penstockctl bind and unbind: move NICs to vfio-pci and back, now and at every boot.
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/ctl.h"
#include "cli/nics/hugepages.h"
#include "cli/nics/nic.h"
#include "cli/nics/no_iommu.h"
#include "cli/nics/saved_nics.h"
#include "common/util.h"

#define MAX_NICS SAVED_NICS_MAX
#define DRIVER_WAIT_MS 30000
#define PCI_DRIVERS "/sys/bus/pci/drivers"

struct bind_request {
    bool force, persist, no_iommu;
    long hugepages_mb;
    int count;
    const char *names[MAX_NICS];
    struct nic nics[MAX_NICS];
};

static bool is_bound(const struct nic *nic)
{
    return strcmp(nic->pci_driver, NIC_VFIO) == 0;
}

static bool has_driver(const struct nic *nic, char driver[NIC_NAME_SIZE])
{
    return nic_read_link(driver, NIC_PCI_DEVICES "/%s/driver", nic->address);
}

static void load_module(const char *name)
{
    nic_run((char *[]){"/sbin/modprobe", "-q", (char *)name, NULL});
}

static bool parse(struct bind_request *request, int argc, char **argv, bool binding)
{
    bool understood = true;

    for (int i = 1; i < argc && understood; i++) {
        if (binding && strcmp(argv[i], "--force") == 0)
            request->force = true;
        else if (binding && strcmp(argv[i], "--persist") == 0)
            request->persist = true;
        else if (binding && strcmp(argv[i], "--" NO_IOMMU_WORD) == 0)
            request->no_iommu = true;
        else if (binding && strcmp(argv[i], "--hugepages") == 0)
            understood = ++i < argc && hugepages_parse(argv[i], &request->hugepages_mb);
        else if (argv[i][0] != '-' && request->count < MAX_NICS)
            request->names[request->count++] = argv[i];
        else
            understood = false;
    }
    return understood && request->count > 0;
}

static bool is_root(void)
{
    if (geteuid() != 0)
        ctl_fail("only root can change a NIC's driver");
    return geteuid() == 0;
}

// vfio opens an IOMMU group only if no device in it is left with a driver that could do DMA.
static bool check_group(const struct bind_request *request, const struct nic *nic)
{
    char pattern[128], driver[NIC_NAME_SIZE];
    glob_t members = {0};
    bool free = true;

    snprintf(pattern, sizeof(pattern), NIC_PCI_DEVICES "/%s/iommu_group/devices/*", nic->address);
    glob(pattern, 0, NULL, &members);
    for (size_t i = 0; i < members.gl_pathc; i++) {
        const char *address = basename(members.gl_pathv[i]);
        bool harmless = !nic_read_link(driver, "%s/driver", members.gl_pathv[i]) ||
                        strcmp(driver, NIC_VFIO) == 0 || strcmp(driver, "pci-stub") == 0 ||
                        strcmp(driver, "pcieport") == 0;

        for (int j = 0; j < request->count; j++)
            harmless |= strcmp(request->nics[j].address, address) == 0;
        if (!harmless)
            ctl_fail("%s shares IOMMU group %d with %s (%s); bind them together, or move the NIC "
                     "to another slot",
                     nic->address, nic->iommu_group, address, driver);
        free &= harmless;
    }
    globfree(&members);
    return free;
}

static bool check_iommu(const struct nic *nic, bool may_lack)
{
    if (!nic->no_iommu || may_lack || no_iommu_was_asked_for(nic->address) ||
        no_iommu_is_hosts_choice())
        return true;
    ctl_fail("%s is behind no IOMMU; switch on VT-d or AMD-Vi in the firmware and boot with "
             "intel_iommu=on, or use AF_XDP, which needs no binding. --" NO_IOMMU_WORD " does "
             "without, and gives the NIC and the dataplane all of this machine's memory",
             nic->address);
    return false;
}

static bool check_bind(const struct bind_request *request, const struct nic *nic)
{
    if (nic->use && !request->force) {
        ctl_fail("%s %s, and binding it would cut off whatever uses it; add --force to go ahead",
                 nic->interface[0] ? nic->interface : nic->address, nic->use);
        return false;
    }
    if (strncmp(nic->pci_driver, "mlx", 3) == 0) {
        ctl_fail(
            "DPDK drives %s through %s, so it must not be bound; name it in dpdk-port as it is",
            nic->address, nic->pci_driver);
        return false;
    }
    return check_group(request, nic);
}

static void release(const struct nic *nic, const char *next_driver)
{
    nic_write(next_driver, NIC_PCI_DEVICES "/%s/driver_override", nic->address);
    nic_write(nic->address, NIC_PCI_DEVICES "/%s/driver/unbind", nic->address);
}

static void forget(const struct nic *nic)
{
    char path[128];

    snprintf(path, sizeof(path), NIC_RECORDS "/%s", nic->address);
    unlink(path);
    snprintf(path, sizeof(path), NIC_MAC_RECORD, nic->address);
    unlink(path);
    snprintf(path, sizeof(path), NO_IOMMU_RECORD, nic->address);
    unlink(path);
}

// Gives the NIC to `former`, or failing that to whichever driver the kernel finds for it.
static bool restore(const struct nic *nic, const char *former, char driver[NIC_NAME_SIZE])
{
    char alias[NIC_NAME_SIZE];

    release(nic, "\n");
    forget(nic);
    if (former[0] && nic_write(nic->address, PCI_DRIVERS "/%s/bind", former) == 0)
        return has_driver(nic, driver);
    if (nic_read_text(alias, NIC_PCI_DEVICES "/%s/modalias", nic->address))
        load_module(alias);
    nic_write(nic->address, "/sys/bus/pci/drivers_probe");
    return has_driver(nic, driver);
}

static bool bind_nic(const struct nic *nic)
{
    char driver[NIC_NAME_SIZE];
    int error = nic_write(nic->pci_driver, NIC_RECORDS "/%s", nic->address);

    if (!error)
        error = nic_write(nic->mac, NIC_MAC_RECORD, nic->address);
    if (error < 0) {
        ctl_fail("cannot write in " NIC_RECORDS ": %s", strerror(-error));
        return false;
    }
    release(nic, NIC_VFIO);
    error = nic_write(nic->address, PCI_DRIVERS "/" NIC_VFIO "/bind");
    if (error < 0) {
        restore(nic, nic->pci_driver, driver);
        ctl_fail(NIC_VFIO " did not take %s (%s); dmesg may say why", nic->address,
                 strerror(-error));
        return false;
    }
    printf("%s is bound to " NIC_VFIO ". To use it, add: dpdk-port %s %s ADDRESS/PREFIX\n",
           nic->address, nic->interface[0] ? nic->interface : "NAME", nic->address);
    return true;
}

static bool load_vfio(void)
{
    mkdir("/run/penstock", 0755);
    mkdir(NIC_RECORDS, 0755);
    load_module(NIC_VFIO);
    if (access(PCI_DRIVERS "/" NIC_VFIO, F_OK) == 0)
        return true;
    ctl_fail("cannot load the " NIC_VFIO " driver; install this kernel's modules, and see what "
             "'modprobe " NIC_VFIO "' says");
    return false;
}

static bool take_nic(struct nic *nic, long hugepages_mb, bool may_lack_iommu)
{
    has_driver(nic, nic->pci_driver); // it may have been named twice
    if (is_bound(nic))
        printf("%s is already bound to " NIC_VFIO ".\n", nic->address);
    else if (!bind_nic(nic))
        return false;
    if (nic->no_iommu && may_lack_iommu)
        nic_write("", NO_IOMMU_RECORD, nic->address);
    if (nic->no_iommu)
        no_iommu_warn(nic->address);
    hugepages_reserve(MAX(nic->numa_node, 0), hugepages_mb);
    return true;
}

static bool check_persist(const struct nic *nic)
{
    if (!nic->mac[0])
        ctl_fail("%s could not be recognised at boot, because %s", nic->address,
                 nic->interface[0]
                     ? "it has no permanent MAC address"
                     : "its MAC address is unknown; give it to its kernel driver first");
    return nic->mac[0];
}

// A NIC that has an IOMMU today is not to lose it unnoticed.
static bool persist(const struct nic *nic, long hugepages_mb)
{
    struct saved_nic saved = {.hugepages_mb = hugepages_mb,
                              .no_iommu = no_iommu_was_asked_for(nic->address)};

    memcpy(saved.address, nic->address, sizeof(saved.address));
    memcpy(saved.mac, nic->mac, sizeof(saved.mac));
    if (saved_nics_add(&saved) < 0)
        return false;
    printf("%s will be bound at every boot, by penstock-bind.service.\n", nic->address);
    return true;
}

static int bind_named(struct bind_request *request)
{
    bool needs_mode = false;

    for (int i = 0; i < request->count; i++) {
        if (nic_find(&request->nics[i], request->names[i]) < 0)
            return 1;
    }
    if (!is_root())
        return 1;
    for (int i = 0; i < request->count; i++) {
        const struct nic *nic = &request->nics[i];

        if ((!is_bound(nic) && !check_bind(request, nic)) || !check_iommu(nic, request->no_iommu) ||
            (request->persist && !check_persist(nic)))
            return 1;
        needs_mode |= request->no_iommu && nic->no_iommu;
    }
    if (!load_vfio() || (needs_mode && !no_iommu_switch_on()))
        return 1;
    for (int i = 0; i < request->count; i++) {
        if (!take_nic(&request->nics[i], request->hugepages_mb, request->no_iommu) ||
            (request->persist && !persist(&request->nics[i], request->hugepages_mb)))
            return 1;
    }
    return 0;
}

// One NIC that is missing or refused does not keep the others from being bound.
static int bind_saved(struct bind_request *request)
{
    struct saved_nic saved[SAVED_NICS_MAX];
    uint64_t deadline = clock_ms() + DRIVER_WAIT_MS;
    bool failed = false, has_mode = false;
    int count;

    if (!is_root())
        return 1;
    count = saved_nics_read(saved, &failed);
    for (int i = 0; i < count; i++) {
        if (nic_recognise(&request->nics[request->count], saved[i].address, saved[i].mac, deadline))
            saved[request->count++] = saved[i];
        else
            failed = true;
    }
    if (request->count && !load_vfio())
        return 1;
    for (int i = 0; i < request->count; i++) {
        struct nic *nic = &request->nics[i];
        bool allowed =
            (is_bound(nic) || check_bind(request, nic)) && check_iommu(nic, saved[i].no_iommu);

        if (allowed && saved[i].no_iommu && nic->no_iommu && !has_mode)
            allowed = has_mode = no_iommu_switch_on();
        failed |= !allowed || !take_nic(nic, saved[i].hugepages_mb, saved[i].no_iommu);
    }
    return failed;
}

int ctl_bind(int argc, char **argv)
{
    struct bind_request request = {.hugepages_mb = hugepages_default_mb()};
    bool restoring = argc == 2 && strcmp(argv[1], "--restore") == 0;

    if (!restoring && !parse(&request, argc, argv, true))
        return CTL_USAGE;

    int status = restoring ? bind_saved(&request) : bind_named(&request);

    if (status != 0)
        no_iommu_switch_off();
    return status;
}

// The kernel would make an unbind wait, uninterruptibly, until the device's user let go.
static bool is_open(const struct nic *nic)
{
    char path[64];

    snprintf(path, sizeof(path), "/dev/vfio/%d", nic->iommu_group);
    if (access(path, F_OK) < 0)
        snprintf(path, sizeof(path), "/dev/vfio/noiommu-%d", nic->iommu_group);

    int fd = open(path, O_RDWR | O_CLOEXEC);

    if (fd < 0)
        return errno == EBUSY;
    close(fd);
    return false;
}

static bool unbind_nic(const struct nic *nic)
{
    char driver[NIC_NAME_SIZE];

    if (has_driver(nic, driver) && strcmp(driver, NIC_VFIO) != 0) {
        printf("%s is already with %s.\n", nic->address, driver);
        forget(nic);
        return true;
    }
    if (is_open(nic)) {
        ctl_fail("%s is in use; stop the daemon that drives it first", nic->address);
        return false;
    }
    if (!restore(nic, nic->former_driver, driver)) {
        ctl_fail("%s has left " NIC_VFIO ", but no driver took it; load its module", nic->address);
        return false;
    }
    printf("%s is back with %s. Its addresses and routes have to be set again.\n", nic->address,
           driver);
    return true;
}

// Returns the number of lines removed, or a negative errno.
static int stop_persisting(const char *address, const char *mac)
{
    int removed = saved_nics_remove(address, mac);

    if (removed > 0)
        printf("%s will no longer be bound at boot.\n", address);
    return removed;
}

static bool unbind_named(const char *name)
{
    struct nic nic;
    // A NIC that has left the machine may still have its line.
    int removed = nic_is_absent(name) ? stop_persisting(name, "") : 0;

    if (removed)
        return removed > 0;
    return nic_find(&nic, name) == 0 && unbind_nic(&nic) &&
           stop_persisting(nic.address, nic.mac) >= 0;
}

int ctl_unbind(int argc, char **argv)
{
    struct bind_request request = {0};
    glob_t still_bound = {0};
    int status = 0;

    if (!parse(&request, argc, argv, false))
        return CTL_USAGE;
    if (!is_root())
        return 1;
    for (int i = 0; i < request.count; i++)
        status |= !unbind_named(request.names[i]);
    if (glob(NIC_RECORDS "/*:*", 0, NULL, &still_bound) != 0)
        hugepages_return();
    globfree(&still_bound);
    no_iommu_switch_off();
    return status;
}

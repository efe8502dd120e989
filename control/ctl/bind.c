// penstockctl bind and unbind: move NICs to vfio-pci and back, and reserve hugepages for them.
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "control/ctl/ctl.h"
#include "control/ctl/nic.h"

#define MAX_NICS 16
#define DEFAULT_HUGEPAGES_MB 512
#define PCI_DRIVERS "/sys/bus/pci/drivers"
#define NODE_PAGES "/sys/devices/system/node/node%d/hugepages/hugepages-2048kB/"
#define PAGES_RECORD NIC_RECORDS "/hugepages-" // and the node: how many pages `bind` added there

struct request {
    bool force;
    long hugepages_mb;
    int count;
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
    char *arguments[] = {"modprobe", "-q", (char *)name, NULL};
    pid_t pid;

    if (posix_spawn(&pid, "/sbin/modprobe", NULL, NULL, arguments, environ) == 0)
        waitpid(pid, NULL, 0);
}

// Returns 0, or the exit status.
static int parse(struct request *request, int argc, char **argv, bool binding)
{
    const char *names[MAX_NICS];
    bool understood = true;

    for (int i = 1; i < argc && understood; i++) {
        char *end;

        if (binding && strcmp(argv[i], "--force") == 0) {
            request->force = true;
        } else if (binding && strcmp(argv[i], "--hugepages") == 0 && ++i < argc) {
            request->hugepages_mb = strtol(argv[i], &end, 10);
            understood = end != argv[i] && !*end && request->hugepages_mb >= 0 &&
                         request->hugepages_mb <= 1 << 20;
        } else if (i < argc && argv[i][0] != '-' && request->count < MAX_NICS) {
            names[request->count++] = argv[i];
        } else {
            understood = false;
        }
    }
    if (!understood || request->count == 0)
        return CTL_USAGE;
    for (int i = 0; i < request->count; i++) {
        if (nic_find(&request->nics[i], names[i]) < 0)
            return 1;
    }
    if (geteuid() != 0) {
        ctl_fail("only root can change a NIC's driver");
        return 1;
    }
    return 0;
}

// vfio opens an IOMMU group only if no device in it is left with a driver that could do DMA.
static bool check_group(const struct request *request, const struct nic *nic)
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

static bool check_bind(const struct request *request, const struct nic *nic)
{
    char unsafe[NIC_NAME_SIZE];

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
    nic_read_text(unsafe, "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode");
    if (nic->iommu_group < 0 && unsafe[0] != 'Y') {
        ctl_fail("%s is behind no IOMMU; switch on VT-d or AMD-Vi in the firmware and boot with "
                 "intel_iommu=on, or use AF_XDP, which needs no binding",
                 nic->address);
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

// Returns how many pages the node gained: the kernel gives what it can find.
static long add_pages(int node, long count)
{
    long before = nic_read_number(NODE_PAGES "nr_hugepages", node);
    char text[24];

    snprintf(text, sizeof(text), "%ld", MAX(before + count, 0));
    nic_write(text, NODE_PAGES "nr_hugepages", node);
    return nic_read_number(NODE_PAGES "nr_hugepages", node) - before;
}

static void reserve_hugepages(int node, long megabytes)
{
    long pages = (megabytes + 1) / 2;
    long present = MAX(nic_read_number(NODE_PAGES "free_hugepages", node), 0);
    long recorded = MAX(nic_read_number(PAGES_RECORD "%d", node), 0);
    // Pages from an earlier `bind` count, even while a daemon is using them.
    long missing = pages - MAX(present, recorded);
    char text[24];

    if (missing <= 0)
        return;

    long added = add_pages(node, missing);

    snprintf(text, sizeof(text), "%ld", recorded + added);
    nic_write(text, PAGES_RECORD "%d", node);
    if (added > 0)
        printf("Reserved %ld MB of hugepages on NUMA node %d.\n", 2 * added, node);
    if (added < missing)
        ctl_fail("NUMA node %d has only %ld of the %ld MB of hugepages wanted, so DPDK may run "
                 "slower; boot with hugepages=%ld to set them aside early",
                 node, 2 * (pages - missing + added), 2 * pages, pages);
}

// Once the last NIC is back, so are the pages.
static void return_hugepages(void)
{
    glob_t records = {0};
    bool nics_left = glob(NIC_RECORDS "/*:*", 0, NULL, &records) == 0;

    globfree(&records);
    if (nics_left || glob(PAGES_RECORD "*", 0, NULL, &records) != 0)
        return;
    for (size_t i = 0; i < records.gl_pathc; i++) {
        const char *path = records.gl_pathv[i];

        add_pages((int)strtol(path + strlen(PAGES_RECORD), NULL, 10),
                  -MAX(nic_read_number("%s", path), 0));
        unlink(path);
    }
    globfree(&records);
}

int ctl_bind(int argc, char **argv)
{
    long memory_mb = sysconf(_SC_PHYS_PAGES) / ((1 << 20) / sysconf(_SC_PAGESIZE));
    struct request request = {.hugepages_mb = MIN(DEFAULT_HUGEPAGES_MB, memory_mb / 4)};
    int status = parse(&request, argc, argv, true);

    if (status != 0)
        return status;
    for (int i = 0; i < request.count; i++) {
        if (!is_bound(&request.nics[i]) && !check_bind(&request, &request.nics[i]))
            return 1;
    }
    load_module(NIC_VFIO);
    if (access(PCI_DRIVERS "/" NIC_VFIO, F_OK) < 0) {
        ctl_fail("cannot load the " NIC_VFIO " driver; install this kernel's modules, and see what "
                 "'modprobe " NIC_VFIO "' says");
        return 1;
    }
    mkdir("/run/penstock", 0755);
    mkdir(NIC_RECORDS, 0755);
    for (int i = 0; i < request.count; i++) {
        struct nic *nic = &request.nics[i];

        has_driver(nic, nic->pci_driver); // it may have been named twice
        if (is_bound(nic))
            printf("%s is already bound to " NIC_VFIO ".\n", nic->address);
        else if (!bind_nic(nic))
            return 1;
        reserve_hugepages(MAX(nic->numa_node, 0), request.hugepages_mb);
    }
    return 0;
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

int ctl_unbind(int argc, char **argv)
{
    struct request request = {0};
    int status = parse(&request, argc, argv, false);

    if (status != 0)
        return status;
    for (int i = 0; i < request.count; i++)
        status |= !unbind_nic(&request.nics[i]);
    return_hugepages();
    return status;
}

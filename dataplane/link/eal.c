// Starts DPDK's runtime with no more than the daemon needs: no threads of its own to pin, no
// devices but those named, and no files.
#include <glob.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_pci.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "dataplane/link/memif.h"
#include "dataplane/link/memory.h"
#include "dataplane/link/physical.h"
#include "dataplane/link/pool.h"

// DPDK's heap, for rings, tables and drivers. Without hugepages its size is fixed, and a device
// behind vfio pins all of it; otherwise only what is used becomes resident.
#define HEAP_MB 1024
#define PINNED_HEAP_MB 96
#define NO_ICE_PACKAGE "Failed to load the DDP package"

struct arguments {
    int count;
    char *values[16 + 2 * MAX_PORTS * PORT_DEVICES];
    char lcores[32], megabytes[32];
    struct physical_memory physical;
};

static enum log_level dpdk_log_level = LEVEL_DEBUG;
static const char *left_out[MAX_PORTS * PORT_DEVICES];
static unsigned left_out_count;

static ssize_t relay_log(void *cookie, const char *text, size_t size)
{
    // Complaints about what we do without: a runtime folder, secondary processes, privileges,
    // the other size of hugepage.
    static const char *const expected[] = {"/dev/null",          "runtime dir",
                                           "mp action callback", "remove socket file",
                                           "No free 1048576 kB", "No free 2048 kB"};
    int length = (int)size;

    for (size_t i = 0; i < ARRAY_SIZE(expected); i++) {
        if (memmem(text, size, expected[i], strlen(expected[i])))
            return (ssize_t)size;
    }

    while (length > 0 && text[length - 1] == '\n')
        length--;
    if (length > 0)
        log_write(dpdk_log_level, "DPDK: %.*s", length, text);
    if (memmem(text, size, NO_ICE_PACKAGE, strlen(NO_ICE_PACKAGE)))
        log_warning("An Intel E810 needs /lib/firmware/intel/ice/ddp/ice.pkg, from Debian's "
                    "firmware-intel-misc or, in Debian 12, firmware-misc-nonfree. Without it the "
                    "NIC starts only with safe-mode-support=1, and then has one queue");
    return (ssize_t)size;
}

static long read_number(const char *path, long fallback)
{
    char text[32];
    FILE *file = fopen(path, "re");

    if (!file)
        return fallback;
    long number = fgets(text, sizeof(text), file) ? strtol(text, NULL, 10) : fallback;
    (void)fclose(file);
    return number;
}

static size_t free_hugepage_bytes(void)
{
    return (read_number("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", 0) << 21) +
           (read_number("/sys/kernel/mm/hugepages/hugepages-1048576kB/free_hugepages", 0) << 30);
}

// A PCI address may be followed by its driver's arguments.
static bool parse_pci(const char *device, char name[PCI_PRI_STR_SIZE])
{
    char text[32];
    struct rte_pci_addr address;

    (void)snprintf(text, sizeof(text), "%.*s", (int)strcspn(device, ","), device);
    if (rte_pci_addr_parse(text, &address) != 0)
        return false;
    rte_pci_device_name(&address, name, PCI_PRI_STR_SIZE);
    return true;
}

// A bond can start with one device, and a later dataplane waits for any.
static bool is_needed(const struct dpdk_device *device)
{
    return device->bond == BOND_NONE && !device->replaces;
}

// Says what to do about the usual mistakes, which DPDK reports only as a missing port.
static int check_pci(const struct dpdk_device *device, const char *address)
{
    enum log_level level = is_needed(device) ? LEVEL_ERROR : LEVEL_WARNING;
    char path[96], target[256] = "";

    (void)snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s", address);
    if (access(path, F_OK) < 0) {
        log_write(level, "dpdk-port %s: there is no PCI device %s; 'penstockctl nics' lists them",
                  device->name, address);
        return -ENODEV;
    }
    (void)snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/driver", address);
    const char *driver =
        readlink(path, target, sizeof(target) - 1) > 0 ? basename(target) : "no driver";

    if (dpdk_works_through(driver))
        return 0;
    log_write(level, "dpdk-port %s: %s is bound to %s; run 'penstockctl bind %s' first",
              device->name, address, driver, address);
    return -ENODEV;
}

static int node_of_cpu(int cpu)
{
    char pattern[64];
    glob_t found;
    int node = -1;

    (void)snprintf(pattern, sizeof(pattern), "/sys/devices/system/cpu/cpu%d/node[0-9]*", cpu);
    if (glob(pattern, 0, NULL, &found) == 0)
        node = (int)strtol(basename(found.gl_pathv[0]) + strlen("node"), NULL, 10);
    globfree(&found);
    return node;
}

// The first DPDK NIC's node. Shared NICs come later, so there the pinned CPUs have to tell.
static int preferred_node(const struct msg_dp_start *start, bool pci)
{
    uint16_t id;

    RTE_ETH_FOREACH_DEV(id)
    {
        if (pci && rte_eth_dev_socket_id(id) >= 0)
            return rte_eth_dev_socket_id(id);
    }
    return start->cpus[0] >= 0 ? node_of_cpu(start->cpus[0]) : -1;
}

static void add(struct arguments *arguments, const char *value)
{
    arguments->values[arguments->count++] = (char *)value;
}

bool memory_has_offered(const char *device)
{
    for (unsigned i = 0; i < left_out_count; i++)
        if (strcmp(left_out[i], device) == 0)
            return false;
    return true;
}

// Returns 1 for a PCI device, 0 for another or one that is left out, or a negative errno.
static int add_device(struct arguments *arguments, const struct dpdk_device *port,
                      const char *device)
{
    char address[PCI_PRI_STR_SIZE];
    bool pci = parse_pci(device, address);

    if (pci && check_pci(port, address) < 0) {
        left_out[left_out_count++] = device;
        return is_needed(port) ? -ENODEV : 0;
    }
    if (pci && physical_add(&arguments->physical, port->name, address) < 0)
        return -ENODEV;
    if (strncmp(device, "net_memif", strlen("net_memif")) == 0) {
        struct memif_end end = memif_parse(device);

        memif_remove_dead_socket(&end);
    }
    add(arguments, pci ? "--allow" : "--vdev");
    add(arguments, device);
    return pci;
}

// Returns the number of PCI devices, or a negative errno.
static int add_devices(struct arguments *arguments, const struct msg_dp_start *start)
{
    int pci_count = 0;

    for (const struct dpdk_device *port = start->dpdk; port < start->dpdk + start->dpdk_count;
         port++) {
        for (unsigned i = 0; i < bond_device_count(port->bond); i++) {
            int added = add_device(arguments, port, port->devices[i]);

            if (added < 0)
                return added;
            pci_count += added;
        }
    }
    if (pci_count == 0)
        add(arguments, "--no-pci");
    return pci_count;
}

static void add_memory(struct arguments *arguments, const struct msg_dp_start *start, bool pci)
{
    size_t pinned_mb = arguments->physical.megabytes;

    if (arguments->physical.option[0]) {
        add(arguments, "--in-memory");
        add(arguments, "--iova-mode=pa");
        add(arguments, arguments->physical.option);
        return;
    }
    if (pci && free_hugepage_bytes() >> 20 >= pinned_mb) {
        add(arguments, "--in-memory");
        return;
    }
    if (pci)
        log_warning("Fewer than %zu MB of hugepages are free, so DPDK ports run slower on ordinary "
                    "pages; 'penstockctl bind --hugepages %zu DEVICE' reserves them",
                    pinned_mb, pinned_mb);
    (void)snprintf(arguments->megabytes, sizeof(arguments->megabytes), "-m%zu",
                   pci ? pinned_mb : HEAP_MB);
    add(arguments, arguments->megabytes);
    add(arguments, "--no-huge");
    add(arguments, "--no-shconf");
    add(arguments, "--iova-mode=va");
}

static int run_eal(struct arguments *arguments)
{
    cpu_set_t affinity;

    if (sched_getaffinity(0, sizeof(affinity), &affinity) < 0)
        return -errno;
    (void)snprintf(arguments->lcores, sizeof(arguments->lcores), "--lcores=0@%d", sched_getcpu());
    add(arguments, arguments->lcores);
    add(arguments, "--no-telemetry");
    add(arguments, log_shows(LEVEL_DEBUG) ? "--log-level=*:info" : "--log-level=*:warning");
    add(arguments, "--log-level=lib.rcu:warning"); // it would mention each object that is freed

    rte_openlog_stream(fopencookie(NULL, "w", (cookie_io_functions_t){.write = relay_log}));
    setenv("RUNTIME_DIRECTORY", "/dev/null", 1); // or it makes a folder in /run that it never uses
    int error = rte_eal_init(arguments->count, arguments->values) < 0 ? -rte_errno : 0;

    sched_setaffinity(0, sizeof(affinity), &affinity);
    return error;
}

int memory_start(const struct msg_dp_start *start)
{
    struct arguments arguments = {1,
                                  {"penstock-dataplane"},
                                  .physical.megabytes =
                                      (pool_small_size(start) >> 20) + PINNED_HEAP_MB};
    int pci_count = add_devices(&arguments, start);

    if (pci_count < 0)
        return pci_count;
    add_memory(&arguments, start, pci_count > 0);
    if (start->dpdk_count > 0)
        dpdk_log_level = LEVEL_WARNING;
    pool_register();

    int error = run_eal(&arguments);

    if (error < 0) {
        log_error("Cannot start DPDK: %s%s", rte_strerror(-error),
                  start->dpdk_count > 0 ? "; check the devices in the dpdk-port lines" : "");
        return error;
    }
    error = pool_create(start, pci_count > 0, preferred_node(start, pci_count > 0));
    if (error < 0)
        log_error("Cannot allocate %zu MB for packets", pool_small_size(start) >> 20);
    return error;
}

void memory_stop(void)
{
    rte_eal_cleanup();
}

int memory_enter_thread(void)
{
    return rte_thread_register() < 0 ? -rte_errno : 0;
}

void memory_leave_thread(void)
{
    rte_thread_unregister();
}

#include "dataplane/link/physical.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/capability.h>
#include <unistd.h>

#include "common/log.h"

#define DEVICE "/sys/bus/pci/devices/%s/%s"
#define FREE_PAGES "/sys/devices/system/node/node%ld/hugepages/hugepages-%zukB/free_hugepages"

struct sysfs_text {
    char text[256];
};

static struct sysfs_text read_line(const char *path)
{
    struct sysfs_text line = {""};
    FILE *file = fopen(path, "re");

    if (file) {
        (void)!fgets(line.text, sizeof(line.text), file);
        (void)fclose(file);
    }
    return line;
}

static struct sysfs_text read_attribute(const char *address, const char *name)
{
    char path[128];

    (void)snprintf(path, sizeof(path), DEVICE, address, name);
    return read_line(path);
}

static bool lacks_iommu(const char *address)
{
    char path[128], driver[256] = "";

    (void)snprintf(path, sizeof(path), DEVICE, address, "driver");
    return (readlink(path, driver, sizeof(driver) - 1) > 0 && strstr(basename(driver), "uio")) ||
           strstr(read_attribute(address, "iommu_group/name").text, "vfio-noiommu");
}

static size_t free_megabytes(long node, size_t page_megabytes)
{
    char path[128];

    (void)snprintf(path, sizeof(path), FREE_PAGES, node, page_megabytes << 10);
    return strtoul(read_line(path).text, NULL, 10) * page_megabytes;
}

static bool is_held(cap_value_t capability)
{
    cap_t held = cap_get_proc();
    cap_flag_value_t value = CAP_CLEAR;

    cap_get_flag(held, capability, CAP_EFFECTIVE, &value);
    cap_free(held);
    return value == CAP_SET;
}

int physical_add(struct physical_memory *memory, const char *port, const char *address)
{
    if (!lacks_iommu(address))
        return 0;

    long node = strtol(read_attribute(address, "numa_node").text, NULL, 10);

    node = node >= 0 && node < PHYSICAL_NODES ? node : 0;
    if (!is_held(CAP_SYS_ADMIN) || !is_held(CAP_SYS_RAWIO)) {
        log_error("dpdk-port %s: %s is behind no IOMMU, so starting it takes CAP_SYS_ADMIN and "
                  "CAP_SYS_RAWIO; 'penstockctl bind --no-iommu %s' grants them to Penstock's units",
                  port, address, address);
        return -EPERM;
    }

    size_t available = free_megabytes(node, 2) + free_megabytes(node, 1024);

    if (available < memory->megabytes) {
        log_error("dpdk-port %s: %s is behind no IOMMU, so it needs %zu MB of hugepages on NUMA "
                  "node %ld, and %zu MB are free; 'penstockctl bind --no-iommu --hugepages MB %s' "
                  "reserves more",
                  port, address, memory->megabytes, node, available, address);
        return -ENOMEM;
    }
    memory->nodes[node] = true;

    int last = PHYSICAL_NODES - 1, size = 0;

    while (!memory->nodes[last])
        last--;
    for (int i = 0; i <= last; i++)
        size += snprintf(memory->option + size, sizeof(memory->option) - (size_t)size, "%s%zu",
                         i ? "," : "--socket-mem=", memory->nodes[i] ? memory->megabytes : 0);
    return 0;
}

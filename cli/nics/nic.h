// What the kernel knows about a NIC, for `nics`, `bind` and `unbind`.
#pragma once

#include <net/if.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernel/driver.h"

#define NIC_PCI_DEVICES "/sys/bus/pci/devices"
#define NIC_RECORDS "/run/penstock/nics"     // by PCI address, the driver that `bind` displaced
#define NIC_MAC_RECORD NIC_RECORDS "/%s.mac" // which only that driver could tell
#define NIC_VFIO "vfio-pci"
#define NIC_NAME_SIZE 64
#define NIC_OBSTACLE_SIZE 160

// Strings are empty, and numbers -1, where there is no such thing.
struct nic {
    char address[NIC_NAME_SIZE]; // PCI
    char interface[IFNAMSIZ];
    char driver[NIC_NAME_SIZE];        // the interface's, or else the PCI device's
    char pci_driver[NIC_NAME_SIZE];    // differs for virtio
    char former_driver[NIC_NAME_SIZE]; // before `bind`
    char mac[NIC_NAME_SIZE];           // the permanent one
    int queues, max_queues;
    int numa_node;
    int iommu_group;
    bool no_iommu; // it has no group, or one that vfio has made up
    enum driver_xdp xdp;
    struct driver_features features;
    char obstacle[NIC_OBSTACLE_SIZE]; // to native XDP, with what would help
    const char *use; // why the host would miss it, such as "has addresses", or NULL
};

// PCI NICs first, then other Ethernet interfaces. Returns the count, or a negative errno.
// The caller frees the array.
int nic_list(struct nic **nics);

// Finds a PCI NIC by its address or interface. Returns 0, or a negative errno after printing why.
int nic_find(struct nic *nic, const char *name);
bool nic_is_absent(const char *name);

// Finds the NIC at `address`, but only if it has that permanent MAC: addresses can shift between
// boots. Waits for drivers that are still starting, until the clock_ms() `deadline`. Returns false
// after printing why.
bool nic_recognise(struct nic *nic, const char *address, const char *mac, uint64_t deadline);

// Runs a program, by its path, to its end.
void nic_run(char *const arguments[]);

// Files in sysfs and the like, by a printf format for the path.
#define NIC_PATH(index) __attribute__((format(printf, index, (index) + 1)))
long nic_read_number(const char *format, ...) NIC_PATH(1);
// These two return false, with an empty result, if there is no such file.
bool nic_read_text(char text[NIC_NAME_SIZE], const char *format, ...) NIC_PATH(2);
bool nic_read_link(char last_part[NIC_NAME_SIZE], const char *format, ...) NIC_PATH(2);
int nic_write(const char *text, const char *format, ...) NIC_PATH(2); // 0 or a negative errno

// PCI devices with no IOMMU in front of them, which are given physical addresses.
//
// Only hugepages keep theirs, and only CAP_SYS_ADMIN may read them. So all that DPDK will ever use
// is taken at the start. With any other memory, such a device would write all over the machine's.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define PHYSICAL_NODES 32

struct physical_memory {
    size_t megabytes; // to take on each node that has such a device
    bool nodes[PHYSICAL_NODES];
    char option[16 + 8 * PHYSICAL_NODES]; // DPDK's for that, or "" while there is none
};

// Notes the device at this PCI address, if it is one. Returns 0, or a negative errno after logging
// what the port lacks.
int physical_add(struct physical_memory *memory, const char *port, const char *address);

// The NICs to bind at every boot. The file has a line for each, "PCI-ADDRESS MAC HUGEPAGES-MB",
// to which "no-iommu" may be added. `#` starts a comment.
#pragma once

#include "cli/nics/nic.h"

#define SAVED_NICS_FOLDER "/etc/penstock"
#define SAVED_NICS_FILE SAVED_NICS_FOLDER "/nics"
#define SAVED_NICS_MAX 64

struct saved_nic {
    char address[NIC_NAME_SIZE];
    char mac[NIC_NAME_SIZE];
    long hugepages_mb;
    bool no_iommu;
};

// Returns how many good lines there are. After printing what is wrong with any other, or with the
// file, it sets *faulty. An absent file is an empty one.
int saved_nics_read(struct saved_nic nics[SAVED_NICS_MAX], bool *faulty);

// These two replace the file in one step, and keep the lines about other NICs as they are. A line
// is about a NIC if it has its address or its MAC. They return the number of lines removed, or a
// negative errno after printing why.
int saved_nics_add(const struct saved_nic *nic);
int saved_nics_remove(const char *address, const char *mac);

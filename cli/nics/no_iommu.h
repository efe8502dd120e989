// vfio's mode for NICs that are behind no IOMMU, and what the units need for it.
#pragma once

#include "cli/nics/nic.h"

#define NO_IOMMU_WORD "no-iommu" // the option, and its field in a saved line

// By PCI address, the NICs that it was asked for. One that is plugged back is bound as before.
#define NO_IOMMU_RECORD NIC_RECORDS "/%s." NO_IOMMU_WORD
bool no_iommu_was_asked_for(const char *address);
// Whether somebody has switched the mode on in the kernel, other than by `bind`.
bool no_iommu_is_hosts_choice(void);

// vfio must be loaded. Lasts until the next boot. Returns false after printing why.
bool no_iommu_switch_on(void);
// Undoes that, unless a device still uses the mode.
void no_iommu_switch_off(void);
// Gives one of OpenVPN's units what Penstock's own now have for the mode, or takes it away. The
// caller reloads systemd. Returns false after printing why.
bool no_iommu_follow_switch(const char *unit, bool switched);

void no_iommu_warn(const char *address);

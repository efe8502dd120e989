// BPF programs that see a flow's packets. The kernel announces none of them.
#pragma once

#include "supervisor/inspect/flow.h"

// Each writes `reason`, which is empty if there is no obstacle.
void programs_on_device(const struct inspected_device *device, enum inspected_direction direction,
                        char reason[INSPECT_REASON_SIZE]);
void programs_on_cgroup(char reason[INSPECT_REASON_SIZE]);
void programs_on_netfilter(bool ipv4, bool forwarded, char reason[INSPECT_REASON_SIZE]);

// False if the kernel lists its netfilter hooks, and none is ebtables-legacy's.
bool programs_may_include_ebtables(void);

// What the drivers of the DPDK devices in use will still ask of the system inside the sandbox.
#pragma once

#include <stdint.h>

// A mask of enum sandbox_need, for one of DPDK's drivers. `arguments` may be NULL.
uint32_t driver_needs(const char *driver, const char *bus, const char *arguments);

// The same for all the devices that DPDK has open, and 0 with none. It also fetches what their
// drivers would otherwise open later, so call it just before the sandbox closes.
uint32_t driver_needs_prepare(void);

// The system calls left to control and the dataplane. Any other fails with EPERM.
#pragma once

#include <stdint.h>

#include "common/process/sandbox_role.h"

// What DPDK's drivers may do besides, once their devices are open. None may open a file or map
// code.
enum sandbox_need {
    NEED_THREADS = 1 << 0,    // start DPDK's control threads
    NEED_VFIO = 1 << 1,       // set a PCI device's interrupts and DMA, and let go of it
    NEED_VERBS = 1 << 2,      // command a device through the kernel's RDMA driver
    NEED_INTERFACES = 1 << 3, // ask the kernel about its interfaces
    NEED_ACCEPT = 1 << 4,     // answer on a socket that is already listening
    NEED_MEMIF_CALL = 1 << 5, // connect to Unix sockets of the type that memif uses
    NEED_VHOST = 1 << 6,      // speak vhost, to the kernel or over Unix stream sockets
};

// Covers every thread, for good. `needs` is a mask of the above. Returns 0 or a negative errno.
int sandbox_filter(enum sandbox_role role, uint32_t needs);

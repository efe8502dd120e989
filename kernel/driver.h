// What an interface's driver can do for XDP. Asking needs no privilege and changes nothing.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum driver_xdp {
    DRIVER_XDP_UNKNOWN, // before Linux 6.3, only attaching tells
    DRIVER_XDP_NONE,    // none that can feed a socket, at least as the interface is set up now
    DRIVER_XDP_NATIVE,
    DRIVER_XDP_ZERO_COPY,
};

// As the kernel reports them, from Linux 6.3.
struct driver_features {
    bool known;
    bool multi_buffer;           // a program can have frames larger than a page
    bool zero_copy_multi_buffer; // so can a socket in zero-copy mode
};

struct driver {
    char name[32];
    enum driver_xdp xdp;
    struct driver_features features;
    uint32_t receive_queues, send_queues; // at least 1
    uint32_t max_queues;
    uint32_t receive_ring; // its descriptors on each queue, or 0 if it does not say
    uint32_t life;         // as driver_life() gave it
    bool combined;         // its queues come in pairs
    bool lro;
    bool hardware_gro; // is on, with a driver that then refuses XDP
    bool stacked;      // a bridge, bond, VLAN or the like, whose frames other interfaces carry
    bool vlan;
    bool tells_tags; // a program can ask it for a VLAN tag that was stripped
};

void driver_describe(struct driver *driver, const char *interface);

// For a driver that forgets its XDP program whenever it restarts the device, as for a new MTU, a
// number that then changes. The kernel still reports the program. 0 for other drivers.
uint32_t driver_life(const struct driver *driver, const char *interface);

// Whether the interface's interrupts are set to give way to busy polling.
bool driver_defers_interrupts(const char *interface);

// Says why there is no native XDP, and what would help. `error` is what attaching gave, or 0.
void driver_explain(const struct driver *driver, const char *interface, unsigned mtu, int error,
                    char *text, size_t size);

// Whether a frame may reach a program without a VLAN tag that it was sent with. If so, `remedy`
// gets the command that stops that, or "" if there is none.
bool driver_strips_tags(const struct driver *driver, const char *interface, char *remedy,
                        size_t size);

// The place of a DPDK port's PCI device in sysfs, which tells when one that was unplugged is back.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "common/address.h"

struct pci_slot {
    char address[24]; // empty for a virtual device
};

struct slot_view {
    ino_t device;  // differs each time that one is plugged in; 0 if there is none
    ino_t binding; // likewise for a driver through which DPDK can work
};

struct pci_slot slot_of_device(const char *device);
// A virtual device is always there and bound.
struct slot_view slot_look(const struct pci_slot *slot);
// Whether the kernel has an interface with this MAC on the device.
bool slot_has_mac(const struct pci_slot *slot, const uint8_t mac[MAC_SIZE]);

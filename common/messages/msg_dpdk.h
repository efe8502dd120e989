// What the supervisor and the dataplane tell each other about DPDK ports.
#pragma once

#include <net/if.h>
#include <stdint.h>

#include "common/address.h"

#define PORT_DEVICES 2 // of a bond
#define PORT_DEVICE_SIZE 240
#define PORT_GROUPS 30 // what an ixgbe virtual function can list
#define PORT_VLANS 256

enum bond_kind {
    BOND_NONE,
    BOND_ACTIVE_BACKUP,
    BOND_LACP,
};

struct dpdk_device {
    char name[IFNAMSIZ];
    char devices[PORT_DEVICES][PORT_DEVICE_SIZE];
    uint32_t bond;         // enum bond_kind
    uint32_t replaces;     // an earlier dataplane has run, so a missing device is waited for
    uint32_t mtu;          // the mirror's
    uint8_t mac[MAC_SIZE]; // that a bond has had so far, or zeros
    uint16_t zero;
};

static inline unsigned bond_device_count(enum bond_kind bond)
{
    return bond == BOND_NONE ? 1 : PORT_DEVICES;
}

// Of a PCI device's driver in the kernel. Mellanox's DPDK drivers work through the usual one.
static inline bool dpdk_works_through(const char *driver)
{
    return strcmp(driver, "vfio-pci") == 0 || strncmp(driver, "mlx", 3) == 0 ||
           strstr(driver, "uio");
}

// Only a new dataplane, which starts with privileges, can take a device out of the last three.
enum device_condition {
    DEVICE_RUNNING,
    DEVICE_RESTARTING, // for a new MTU
    DEVICE_RESETTING,
    DEVICE_OUTGROWN, // its new MTU takes privileges
    DEVICE_FAILED,
    DEVICE_ABSENT,
    DEVICE_CONDITIONS,
};

struct device_report {
    uint8_t condition; // enum device_condition
    uint8_t link_up;
    uint8_t active;        // it carries the port's traffic
    uint8_t mac[MAC_SIZE]; // its own, or zeros
    uint8_t zero;
};

// What the kernel would tell a NIC's own driver about the mirror.
struct msg_port_uses {
    uint32_t port;
    uint16_t group_count, vlan_count;
    uint8_t groups[PORT_GROUPS][MAC_SIZE]; // multicast
    uint16_t vlans[PORT_VLANS];
};

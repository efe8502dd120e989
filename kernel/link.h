// The kernel's interfaces and their addresses. What returns an int returns 0 or a negative errno,
// as netlink_request() does.
#pragma once

#include <linux/rtnetlink.h>
#include <net/if.h>

#include "kernel/netlink.h"

struct link_facts {
    char name[IFNAMSIZ];
    char kind[16]; // such as "bridge"; empty for hardware
    uint32_t ifindex, mtu;
    uint32_t master; // its bridge, bond or VRF, or 0
    uint32_t lower;  // what it was made on, or 0 if nothing in this network namespace
    uint32_t parent; // the same, but only of an 802.1Q device
    uint8_t mac[MAC_SIZE];
    bool ethernet, up, carrier;
    bool aggregate; // a bond or team
    bool vrf;
    bool has_xdp;      // a program is attached, and runs in the kernel
    bool offloads_xdp; // its only program runs on the NIC

    uint16_t vlan;          // a VLAN device's id
    bool dot1q;             // a VLAN device's or a bridge's tags are 802.1Q
    bool maps_priorities;   // a VLAN device, into its tags
    bool filters_vlans;     // a bridge
    bool broadcasts;        // a bond, on every member
    bool multi_queue;       // a TUN or TAP device
    uint32_t queues_in_use; // likewise
};

typedef void link_reader(const struct link_facts *link, void *context);

// Returns false if the message is not about an interface.
bool link_parse(const struct nlmsghdr *message, struct link_facts *link);
// By `ifindex`, or with 0 by `name`. A failure leaves zeros.
int link_ask(struct netlink *netlink, uint32_t ifindex, const char *name, struct link_facts *link);
int link_dump(struct netlink *netlink, link_reader *reader, void *context);

// A range of VLANs on a bridge, or on a member of one.
struct link_vlans {
    uint32_t ifindex;
    uint16_t first, last;
    bool pvid, untagged;
};

typedef void link_vlans_reader(const struct link_vlans *vlans, void *context);

int link_dump_vlans(struct netlink *netlink, link_vlans_reader *reader, void *context);

// What is zero stays as it is.
struct link_change {
    bool up;
    uint32_t mtu, queue_length;
    const uint8_t *mac;
};

int link_change(struct netlink *netlink, uint32_t ifindex, const struct link_change *change);
int link_delete(struct netlink *netlink, uint32_t ifindex);

struct link_address {
    uint32_t ifindex;
    struct ip_prefix prefix; // unset in a family other than IP's
    struct ip_addr peer;     // may be unset, and is not reported
    uint8_t flags;           // IFA_F_NODAD and so on
    uint8_t scope;           // only reported
    bool broadcast;          // name the IPv4 subnet's broadcast address; not reported
};

typedef void link_address_reader(const struct link_address *address, void *context);

int link_add_address(struct netlink *netlink, const struct link_address *address);
int link_delete_address(struct netlink *netlink, const struct link_address *address);
int link_dump_addresses(struct netlink *netlink, link_address_reader *reader, void *context);

// The tables that the steering program reads and its loader writes.
#pragma once

#include <linux/types.h>

#define STEER_MAX_PORTS 16
#define STEER_MAX_QUEUES 128
#define STEER_MAX_SOCKETS (STEER_MAX_PORTS * STEER_MAX_QUEUES)
#define STEER_MAX_RULES 2048

#define IPV4_FRAGMENT_MASK 0x3fff // "more fragments" and the offset

// IPv4 is in its mapped form.
struct steer_address {
    __be32 words[4];
};

struct steer_port {
    __u32 ifindex;    // 0 while the port has no sockets
    __u32 max_packet; // the largest IP packet that they can receive
};

struct steer_settings {
    struct steer_port ports[STEER_MAX_PORTS];
    __u32 bypass_mtu; // the tunnel's, or 0 for no bypass
    __u32 spare_slot; // the last entry of the leases, which is no peer's
    __u32 carrier;    // the number of the dataplane that takes connections, or 0
};

// A connection's incoming packets, under `flow-offload`. Its key is a struct flow_tuple.
struct steer_connection {
    __u32 id;
    __u32 carrier;
};

struct offload_settings {
    __u32 tunnel; // its interface
    struct offload_door {
        __u32 tap, nic;
    } doors[STEER_MAX_PORTS];
};

struct steer_flow_key {
    struct steer_address remote, local;
    __be16 remote_port, local_port;
};

struct steer_flow {
    __u32 slot;      // of the peer that added it
    __u32 no_opcode; // 1: static-key mode, in which every packet is data
};

#define STEER_KEY_BITS(key) ((sizeof(key) - sizeof((key).bits)) * 8)

// The two below are keys of longest-prefix tables. All fields before the address match exactly.
struct steer_lan_key {
    __u32 bits;
    __u8 mac[6];
    __u16 vlan;
    __u16 port;
    __u16 ip_version;
    struct steer_address source;
};

// Its value is a __u32: 1 for the tunnel, 0 for the kernel.
struct steer_route_key {
    __u32 bits;
    __u32 ip_version;
    struct steer_address destination;
};

// Messages between the supervisor and the dataplane: devices, ports and next hops.
#pragma once

#include <net/if.h>
#include <stdint.h>

#include "common/address.h"
#include "common/listeners.h"
#include "common/messages/counters.h"
#include "common/messages/msg_dpdk.h"
#include "common/messages/msg_peer.h"
#include "common/process/sandbox.h"

#define MAX_PORTS 16
#define PORT_NONE 0xffffU
#define LEASES_A_MESSAGE 128

enum {
    // From the supervisor.
    MSG_DP_START = 0x200, // msg_dp_start and the counters' memfd; always first
    MSG_DP_HOST,      // msg_dp_host and one TUN or TAP queue per worker, or fewer; none detaches
    MSG_DP_HOLD,      // uint32_t, an enum hold
    MSG_DP_SOCKET,    // msg_dp_socket and a UDP socket per worker, or fewer; none detaches
    MSG_PORT_XDP,     // msg_port and an unbound AF_XDP socket for each queue
    MSG_PORT_MIRROR,  // msg_port and the TAP device (no headers) that mirrors a DPDK port
    MSG_PORT_MTU,     // msg_port; the kernel's interface has a new MTU
    MSG_PORT_DELETE,  // msg_port and spare AF_XDP sockets, to learn when its queues are free
    MSG_DP_LEASES,    // no body; the XDP program's map of leases
    MSG_PEER_PATHS,   // no body; the tail is some msg_peer_path
    MSG_BYPASS_RULES, // no body; the tail is every bypass_rule, replacing all earlier ones
    MSG_BYPASS_HOP,   // msg_bypass_hop
    MSG_DP_KEYS,      // no body; the tail is some msg_kept_key
    MSG_DP_MARK,      // no body; comes back, when all before it has been done
    MSG_DP_RELOAD,    // msg_dp_reload

    // From the dataplane.
    MSG_DP_STARTED, // no body; follows a MSG_PORT_STATE for each DPDK port
    MSG_PORT_STATE, // msg_port_state; answers MSG_PORT_XDP, and reports a DPDK port's link
    MSG_HOP_WANTED, // ip_addr; a bypass destination with no next hop, whose packets take the kernel
    MSG_DHCP_ROUTER,   // uint32_t, in host order; from a reply of a peer with `takes_router`
    MSG_LEASES_WANTED, // no body; the tail is some msg_lease_wanted

    MSG_PORT_USES, // msg_port_uses, from the supervisor
};

enum vlan_mode {
    VLAN_OFF, // no vlan-tagging
    VLAN_ACCEPT_ALL,
    VLAN_ACCEPT_TAGGED,
    VLAN_ACCEPT_UNTAGGED,
};

struct msg_dp_start {
    struct sandbox sandbox;
    int32_t verb;
    uint32_t server; // 1: many peers, routes and the source check; 0: one peer gets everything
    uint32_t tap;
    uint32_t client_to_client;
    uint32_t pass_tos;
    uint32_t tcp_queue_limit; // in packets, or 0
    uint32_t same_interface;  // a peer's `local.scope` is the interface by which its packets come
    uint32_t vlan_mode;       // enum vlan_mode
    uint32_t vlan;            // the server's own vlan-pvid
    uint32_t stale_seconds; // stale-routes-check: forget an address idle for this long; 0 for never
    uint32_t asks_first;    // a new address's packets wait for control, since learn-address may run
    uint32_t replay_window; // the least, in packets
    uint32_t max_peers;
    uint32_t max_mtu; // the largest tun-mtu that may come into use
    uint32_t worker_count;
    int32_t cpus[MAX_WORKERS]; // -1 for a thread that is not pinned
    uint32_t dpdk_count;       // these become ports 0 and up
    struct dpdk_device dpdk[MAX_PORTS];
};

// The queues are non-blocking and were opened with IFF_NO_PI | IFF_VNET_HDR. The dataplane
// switches the offloads on.
struct msg_dp_host {
    uint32_t mtu;
    uint32_t unread; // neither it nor any TCP connection is read until the next MSG_DP_HOLD
};

// Sockets that are bound to one address and port. They replace what the listener had.
struct msg_dp_socket {
    uint32_t listener; // below MAX_LISTENERS
};

// A key that an earlier dataplane has had. A peer's older key comes first.
struct msg_kept_key {
    struct msg_key key;
    uint32_t sends;   // 1: as if MSG_KEY_SWAP followed
    uint16_t answers; // 1: MSG_KEY_READY is still wanted
    uint16_t used;    // 1: MSG_KEY_USED is not
};

struct msg_port {
    uint32_t port; // below MAX_PORTS, chosen by the supervisor
    uint32_t ifindex;
    uint32_t mtu;
    uint32_t generic; // 1: the XDP program runs in generic mode
    uint32_t send_queues;
    uint32_t zero_copy_ring; // the driver's receive descriptors on each queue, or 0 for copy mode
    char name[IFNAMSIZ];
};

struct msg_port_state {
    uint32_t port;
    int32_t error; // an errno if the port could not be opened
    uint32_t link_up;
    uint32_t zero_copy;
    uint32_t queue_count;
    uint32_t max_mtu;
    uint8_t mac[MAC_SIZE];
    uint16_t zero;
    struct device_report devices[PORT_DEVICES]; // of a DPDK port
};

// How to reach a neighbour without the kernel.
struct next_hop {
    uint16_t port; // or PORT_NONE: leave it to the kernel
    uint16_t vlan; // 0 for no tag
    uint32_t mtu;  // of the whole path
    uint8_t source[MAC_SIZE];
    uint8_t destination[MAC_SIZE];
    uint32_t may_detour; // the socket would do as well, and costs less for a long run of packets
};

// What the kernel put in an IP header, apart from the addresses.
struct outer_style {
    uint32_t flow_label;
    uint8_t ttl, tos;
    uint8_t may_fragment;
    uint8_t zero;
};

// For a busy peer, about once a second. The answer is a msg_peer_path.
struct msg_lease_wanted {
    struct peer_ref peer;
    uint32_t sending;  // 0 if its packets have all come in since the last time
    uint32_t heard_on; // the interface by which a socket last had a packet of its, or 0
};

// Ignored unless the peer is still at these addresses. A new or moved peer starts on the socket.
struct msg_peer_path {
    struct peer_ref peer;
    struct endpoint remote, local;
    // Set where the host has lost the peer's local address, as a roaming client does, and the
    // kernel would now send from this one. The dataplane adopts it and sends MSG_PEER_FLOATED.
    struct ip_addr new_local;
    struct next_hop hop;
    struct outer_style style;
    uint32_t ports;  // as in its struct lease
    uint32_t merges; // on the socket, nothing can tell one large packet from its datagrams
    uint64_t send_until_ms, receive_until_ms;
};

// A frame from a port enters the tunnel if it is addressed to the MAC of a BYPASS_LAN rule for
// that port and tag whose prefix holds its source, and the longest BYPASS_TUNNEL or BYPASS_KERNEL
// prefix that holds its destination is a BYPASS_TUNNEL. A packet from the tunnel leaves directly
// if a BYPASS_LAN prefix holds its destination, it has a next hop, and it is not the host's own.
// As in msg_dp_start. Once `asks_first` is set it stays so, since questions may be open.
struct msg_dp_reload {
    int32_t verb;
    uint32_t asks_first;
};

enum bypass_kind {
    BYPASS_LAN,
    BYPASS_TUNNEL, // the kernel routes this prefix into the tunnel
    BYPASS_KERNEL, // the host's own addresses, and routes that lead elsewhere
};

#define BYPASS_NO_TAG_FITS 0xffffU // as the VLAN of a LAN from which nothing is taken

struct bypass_rule {
    uint32_t kind;
    struct ip_prefix prefix;
    uint16_t port; // this and the rest for BYPASS_LAN only
    uint16_t vlan;
    uint8_t mac[MAC_SIZE];
    uint16_t zero;
};

// Never sent with a port for one of the host's own addresses or a broadcast address.
struct msg_bypass_hop {
    struct ip_addr destination;
    struct next_hop hop; // PORT_NONE forgets it
};

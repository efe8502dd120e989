// What the dataplane's threads share.
//
// The main thread takes messages and makes every change. Workers only read: they see immutable
// snapshots, which the main thread replaces, and frees once no worker can hold them (reclaim.h).
#pragma once

#include <stdatomic.h>

#include "common/messages/counters.h"
#include "common/messages/msg_dataplane.h"
#include "xdp/lease.h"

// The UDP sockets on one address and port. Each is read by the worker of its index.
struct udp_listener {
    unsigned count;
    struct udp_socket *sockets[MAX_WORKERS];
};

// A snapshot of everything that has a descriptor.
struct devices {
    uint64_t version;
    struct port *ports[MAX_PORTS];
    unsigned listener_count; // none from here on has a socket
    struct udp_listener listeners[MAX_LISTENERS];
    unsigned host_count; // queues of the TUN or TAP device
    int host[MAX_WORKERS];
    enum hold hold;
    bool unread;           // as in struct msg_dp_host
    unsigned host_readers; // host_count, or 0 while nothing is to be read
    unsigned host_mtu;
    unsigned host_offloads;
    struct bypass *bypass; // NULL when there are no rules
};

struct dataplane {
    // Fixed before the workers start.
    struct msg_dp_start settings;
    struct counters *counters;
    struct handoff *handoff; // workers by index, and then the main thread
    struct board *board;     // NULL if there is only one thread for packets
    struct rte_rcu_qsbr *readers;
    struct table *endpoints;       // endpoint_key() of a peer's remote end -> its slot
    struct table *_Atomic learned; // struct learned_key, on TAP its `mac` -> struct learned
    struct table *hops;            // a bypass destination -> struct link_header
    struct table *streams;         // a stream's id -> struct connection
    struct route_set *routes;
    volatile struct lease *leases; // by slot

    // Written by the main thread.
    _Atomic(const struct peer *) *peers; // by slot
    _Atomic uint32_t slots_used;         // no peer has a slot this high
    _Atomic(const struct devices *) devices;
    atomic_bool stopping;

    // The main thread's own.
    struct event_base *base;
    struct ipc *supervisor;
    struct crypto *crypto;
};

extern struct dataplane dataplane;

// What a handoff item asks of its receiver. Unless it says otherwise, it has a packet and a peer.
enum item_kind {
    // To the peer's receiving worker.
    ITEM_SEALED,
    ITEM_STRAY,   // sealed, and not from the peer's endpoint: see packet_origin()
    ITEM_OPENED,  // back from ITEM_FLOAT
    ITEM_LEARNED, // back from ITEM_NEW_SOURCE
    // To the peer's sending worker.
    ITEM_CLEAR,
    ITEM_MESSAGE,     // a keepalive or an OCC message
    ITEM_FLOW_FRAME,  // from the port in mbuf->hash.usr
    ITEM_FLOW_SAMPLE, // from the host
    // To any worker, which counts the drop that `slot` names.
    ITEM_REFUSED,
    // Between a stream's worker and the main thread, with its id in `generation`.
    ITEM_STREAM_PACKET,
    ITEM_STREAM_END, // no packet
    // Between any worker and the main thread: see MSG_DATAGRAM and packet_origin(). No peer.
    ITEM_DATAGRAM,
    // To the main thread.
    ITEM_FLOAT,        // an opened packet that would move its peer to packet_origin()
    ITEM_NEW_SOURCE,   // from an address that has not been learned for its peer
    ITEM_NEW_TARGET,   // to such a host; it comes back as ITEM_CLEAR
    ITEM_NEW_HOST,     // the packet is the struct ip_addr of such a host, whose own have gone ahead
    ITEM_OCC,          // the size that it had on the wire is in mbuf->hash.usr
    ITEM_DHCP_ROUTER,  // no peer; the packet is a uint32_t
    ITEM_LEASE_WANTED, // no packet
    ITEM_FLOW_BUSY,    // the packet is a struct flow_tuple
    ITEM_FLOW_DOUBTED, // no peer and no packet; the flow's id is in `generation`
    ITEM_HOP_WANTED,   // no peer; the packet is a struct ip_addr
};

static inline unsigned main_thread(void)
{
    return dataplane.settings.worker_count;
}

// The longest payload, with room for an Ethernet header and framing.
static inline unsigned payload_max(void)
{
    return dataplane.settings.max_mtu + 128;
}

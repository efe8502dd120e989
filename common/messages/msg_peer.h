// Messages about peers, keys and TCP streams. They run between control and the dataplane, by way
// of the supervisor, which checks them and keeps what it needs to replace either process.
// The dataplane ignores a message about a peer that it does not have.
#pragma once

#include <stdint.h>

#include "common/address.h"

enum {
    // From control.
    MSG_PEER_NEW = 0x100, // msg_peer; replaces whatever held the slot
    MSG_PEER_SET,         // msg_peer; changes all but `format` and `stream`
    MSG_PEER_DELETE,      // peer_ref; its keys and routes go with it
    MSG_ROUTE_ADD,        // msg_route; takes the prefix from any earlier owner
    MSG_ROUTE_DELETE,     // msg_route; ignored unless that peer owns the prefix
    MSG_KEY_NEW,          // msg_key; answered by MSG_KEY_READY
    MSG_KEY_SWAP,         // key_ref; send with this key from now on
    MSG_KEY_DELETE,       // key_ref
    MSG_STREAM_NEW,       // msg_stream and a connected TCP socket, at a packet boundary

    // From the dataplane.
    MSG_PEER_GONE,    // peer_ref; the dataplane could not hold the peer, a route or a key
    MSG_PEER_FLOATED, // msg_float
    MSG_KEY_READY,    // key_ref; packets under this key are now accepted
    MSG_KEY_USED,     // key_ref; the first authentic packet under this key has come
    MSG_REKEY_NEEDED, // msg_rekey; repeated every few seconds while it is true

    // Both ways.
    MSG_LEARNED, // msg_learned
    MSG_INBAND,  // msg_inband; the tail is an OCC message from its type byte on, or none for a ping
    MSG_STREAM_PACKET, // msg_stream; the tail is one control packet, without its length
    MSG_STREAM_CLOSE,  // msg_stream; from control, queued packets are written first

    // Not relayed. The supervisor sends it to either, and ends one that does not send it back.
    MSG_ROLL_CALL, // no body
    // Not relayed. On a server it asks either for a LEARNED_HELD for each address that it knows.
    MSG_REPORT_LEARNED, // no body

    // Both ways. New types go here: a hooks process of an earlier version knows MSG_ROLL_CALL.
    MSG_DATAGRAM, // msg_datagram; the tail is the other's packet, which came merged with the
                  // sender's
    // From the supervisor to a new dataplane. The tail is some msg_key, to be worked out but not
    // used. They are forgotten at a MSG_DP_KEYS that has no tail.
    MSG_EARLY_KEYS, // no body
};

// What waits, between the tunnel and the host, for a script that OpenVPN would be blocked in.
enum hold {
    HOLD_NOTHING,
    HOLD_INBOUND,
    HOLD_ALL,
};

struct peer_ref {
    uint32_t slot;       // below max_peers; on a server it is the peer-id, elsewhere 0
    uint32_t generation; // never 0, and new for each use of the slot
};

// What the two ends agreed for the data channel. Fixed for the life of a peer.
struct data_format {
    uint32_t peer_id;   // sent in DATA_V2, or WIRE_PEER_ID_NONE to send DATA_V1
    uint8_t cipher;     // enum cipher
    uint8_t digest;     // enum digest; unused with an AEAD cipher
    uint8_t framing;    // enum wire_framing
    uint8_t compress;   // 1: compress what we send, too
    uint8_t epoch;      // 1: epoch keys
    uint8_t static_key; // 1: `secret` mode, with no opcode and with timestamps
    uint16_t fragment;  // `fragment`: most payload bytes after its header; 0 for no such header
};

#define MAX_NAT_RULES 64

// One client-nat line, in host order.
struct nat_rule {
    uint32_t network, mask, alias;
    uint32_t destination; // 1 for dnat, 0 for snat
};

struct msg_peer {
    struct peer_ref peer;
    struct data_format format;
    struct endpoint remote; // not set for a static-key peer that has yet to call
    struct endpoint local;  // the address that the peer talks to; never a wildcard once known
    uint32_t stream;        // its TCP stream, or 0 for UDP
    uint32_t may_float;
    uint32_t mss;           // clamp for inner IPv4 (IPv6 gets 20 less); 0 for none
    uint32_t ping_seconds;  // send a keepalive after this long with nothing sent; 0 for never
    uint32_t rekey_seconds; // how long the peer goes on sending with an old key
    uint32_t max_learned;   // max-routes-per-client
    uint32_t vlan;          // its vlan-pvid, on a server with vlan-tagging
    uint32_t block_ipv6;
    uint32_t allow_recursion; // allow-recursive-routing
    uint32_t takes_router;    // route-gateway dhcp
    uint32_t nat_count;
    uint64_t rekey_bytes;   // both directions summed; 0 for no limit
    uint64_t rekey_packets; // likewise
    uint64_t shaper;        // bytes a second towards the peer; 0 for no limit
    struct nat_rule nat[MAX_NAT_RULES];
};

// A server accepts these sources from the peer, and sends it these destinations.
struct msg_route {
    struct peer_ref peer;
    struct ip_prefix prefix;
};

// A peer's keys are numbered from 1. It holds two: number N replaces N - 2, and also N - 1 if
// that has the same key id. When the sending key goes, the other takes over if it may send.
struct key_ref {
    struct peer_ref peer;
    uint32_t serial;
};

// One direction's half of a 256-byte key block.
struct key_material {
    uint8_t cipher[64];
    uint8_t mac[64];
};

enum key_use {
    KEY_SEND_LATER, // after MSG_KEY_SWAP, or at once if the peer has no usable key
    KEY_RECEIVE_ONLY,
};

struct msg_key {
    struct key_ref key;
    uint32_t key_id;
    uint32_t use;      // enum key_use
    uint32_t lifetime; // seconds until the dataplane deletes it unasked; 0 for never
    // Positions already used up, as in peer_counters.accepted. Both are 0 for a fresh key.
    uint64_t sent;
    uint64_t accepted;
    uint64_t sent_usage; // what `sent` has used of the AES-GCM limit; 0 for a fresh key
    struct key_material send, receive;
};

// An authentic packet, newer than all before it, came from somewhere else.
struct msg_float {
    struct peer_ref peer;
    struct endpoint remote, local;
    uint32_t moved; // 0 if another peer is there: control decides, and sends MSG_PEER_SET
};

#define DATAGRAMS_RELAYED_PER_SECOND 256 // by control, and by each worker

struct msg_datagram {
    struct endpoint remote, local;
};

struct msg_rekey {
    struct key_ref key;
    uint32_t urgent; // 1: our sending side is close to its hard limit, so swap as soon as possible
};

struct mac_key {
    uint8_t mac[MAC_SIZE];
    uint16_t vlan;
};

// An address behind a client: a MAC on TAP, a host within an iroute on TUN. The other is zero.
struct learned_key {
    struct mac_key mac;
    struct ip_addr host;
};

enum learned_news {
    // From the dataplane.
    LEARNED_ASKED, // may the peer have it? Repeated until it is answered
    LEARNED_GONE,
    // From control.
    LEARNED_ACCEPTED,
    LEARNED_REFUSED,
    // Both ways: the peer has it. The dataplane takes this only for an address with no owner.
    LEARNED_HELD,
};

struct msg_learned {
    struct peer_ref peer;
    struct learned_key key;
    uint32_t news; // enum learned_news
};

struct msg_inband {
    struct peer_ref peer;
    uint32_t wire_size; // from the dataplane: the size of the OpenVPN packet that carried it
};

struct msg_stream {
    uint32_t stream; // chosen by control, never 0, not reused
    int32_t error;   // MSG_STREAM_CLOSE from the dataplane: an errno, or 0 at end of file
};

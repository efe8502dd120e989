// A peer as the workers see it: a snapshot, good until the end of the worker's round.
#pragma once

#include "dataplane/headers/outer.h"
#include "dataplane/shared/dataplane.h"

#define KEY_ID_NONE 0xff
// A lease costs about as much as this many packets a second do on the socket.
#define BUSY_PACKETS 4
#define LEASE_ENDING_MS 300
#define LEASE_COPIES ((LEASE_NS - LEASE_RENEW_MS * 1000000ULL) / LEASE_RETRY_NS + 1) // in one lease

// What changes between snapshots, and lasts as long as the peer.
struct peer_state {
    // The sending worker's.
    uint8_t fragment_sequence;
    // Packets that found no lease, or one near its end. The main thread clears it.
    _Atomic uint32_t unleased;
    _Atomic bool merges;       // as in struct msg_peer_path, while its lease lasts
    _Atomic uint32_t heard_on; // as in struct msg_lease_wanted
    // The marks of samples that a DPDK port has taken, and whose copies have yet to come, or 0.
    _Atomic uint64_t copies[LEASE_COPIES];
    _Atomic uint32_t copy_count;
    // Written by the main thread.
    _Atomic uint32_t learned_count;
};

// An ordinary packet needs only the first two cache lines.
struct peer {
    alignas(CACHE_LINE) struct peer_ref ref;
    uint8_t receiver, sender; // the workers that own its two directions
    uint8_t key_ids[2];       // by serial & 1, like `keys`
    uint16_t mss;
    bool plain; // no setting asks for more than the clamp and the cipher
    bool static_key;
    struct channel_key *keys[2];
    struct channel_key *send_key; // NULL while it has none, or nowhere to send to
    uint32_t stream;
    // Its first host route of each family, which needs no look-up and no learning.
    uint32_t own_v4; // network order
    struct ip_addr own_v6;

    _Atomic uint64_t send_until_ms; // after which `outer` is no longer the kernel's word
    struct outer outer;

    bool untagged;    // only the UDP checksum guards its packets
    uint64_t arrival; // higher for each peer that comes later
    struct peer_state *state;
    struct shaper *shaper; // the sending worker's, or NULL
    struct msg_peer settings;
};

static inline const struct peer *peer_in_slot(uint32_t slot)
{
    if (slot >= dataplane.settings.max_peers)
        return NULL;
    return atomic_load_explicit(&dataplane.peers[slot], memory_order_acquire);
}

static inline const struct peer *peer_find(struct peer_ref ref)
{
    const struct peer *peer = peer_in_slot(ref.slot);

    return peer && peer->ref.generation == ref.generation ? peer : NULL;
}

static inline struct peer_counters *peer_counters(const struct peer *peer)
{
    return &dataplane.counters->peers[peer->ref.slot];
}

static inline void peer_prefetch(const struct peer *peer)
{
    __builtin_prefetch(peer);
    __builtin_prefetch(&peer->outer);
}

// A frame does not say which interface a link-local address belongs to, so no key does.
static inline struct endpoint endpoint_key(const struct endpoint *remote)
{
    return (struct endpoint){.addr = remote->addr, .port = remote->port};
}

// Tables hold a peer as a number, since its snapshots come and go. It is never 0.
static inline uintptr_t peer_handle(struct peer_ref ref)
{
    return (uintptr_t)ref.generation << 32 | ref.slot;
}

static inline const struct peer *peer_from_handle(uintptr_t handle)
{
    return handle ? peer_find((struct peer_ref){(uint32_t)handle, (uint32_t)(handle >> 32)}) : NULL;
}

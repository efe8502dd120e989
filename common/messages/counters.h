// The counters that the dataplane writes and the other processes read, in one memfd.
// An upgrade hands over the members that state/state.proto names, and the numbers of the enums.
// Each has a single writing thread. Readers must treat the values as untrusted.
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "common/util.h"

#define MAX_WORKERS 64

// Why a packet was dropped. counters.c has the name and meaning of each.
enum drop {
    DROP_NONE,
    DROP_MALFORMED,
    DROP_UNKNOWN_PEER,
    DROP_UNKNOWN_KEY,
    DROP_AUTHENTICATION,
    DROP_REPLAY,
    DROP_WRONG_ENDPOINT,
    DROP_COMPRESSION,
    DROP_FRAGMENT,
    DROP_NOT_IP,
    DROP_BAD_SOURCE,
    DROP_MAC_LIMIT,
    DROP_VLAN,
    DROP_IPV6_BLOCKED,
    DROP_RECURSIVE,
    DROP_NO_ROUTE,
    DROP_NO_KEY,
    DROP_KEY_EXHAUSTED,
    DROP_TOO_BIG,
    DROP_BAD_OFFLOAD,
    DROP_NO_BUFFER,
    DROP_HANDOFF_FULL,
    DROP_PORT_RECEIVE,
    DROP_PORT_FULL,
    DROP_NOT_OURS,
    DROP_MIRROR,
    DROP_SOCKET,
    DROP_STREAM_FULL,
    DROP_HOST,
    DROP_SHAPER,
    DROP_CONTROL_BUSY,
    DROP_QUEUE,
    DROP_COUNT,
};

// Where a packet came from or went.
enum way {
    WAY_FAST,   // encrypted, on an AF_XDP or DPDK port
    WAY_SOCKET, // encrypted, on the kernel's UDP socket
    WAY_STREAM, // encrypted, on a TCP connection
    WAY_HOST,   // clear, on the TUN or TAP device
    WAY_BYPASS, // clear, on a LAN port
    WAY_MIRROR, // the host's own traffic on a DPDK port
    WAY_FLOW,   // clear, on a port, in a connection of `flow-offload`
    WAY_COUNT,
};

struct counter_name {
    const char *name;
    const char *meaning;
};

extern const struct counter_name drop_names[DROP_COUNT];
extern const char *const way_names[WAY_COUNT];

struct traffic {
    _Atomic uint64_t packets;
    _Atomic uint64_t bytes;
};

struct worker_counters {
    alignas(CACHE_LINE) struct traffic received[WAY_COUNT];
    struct traffic sent[WAY_COUNT];
    // WAY_FAST counts frames. These are the bytes of the OpenVPN packets in them.
    _Atomic uint64_t fast_payload_received, fast_payload_sent;
    _Atomic uint64_t drops[DROP_COUNT];
    _Atomic uint64_t busy_ns; // spent on packets, as opposed to spinning or sleeping
    _Atomic uint64_t sleeps;
    // Its packets whose cipher another thread ran, and those that one took and was late with.
    _Atomic uint64_t helped, redone;
    // For the reasons that concern one peer's packets, the latest peer: generation << 32 | slot.
    _Atomic uint64_t dropped_from[DROP_COUNT];
};

struct peer_direction {
    struct traffic wire;          // OpenVPN data packets, without IP and UDP headers
    _Atomic uint64_t inner_bytes; // the packets inside, without keepalives
    _Atomic uint64_t last_ms;     // clock_ms() at the latest one, or 0
};

struct peer_counters {
    // Written by the peer's receiving worker.
    alignas(CACHE_LINE) struct peer_direction received; // authentic packets only
    // The highest position accepted under each key, by serial & 1, stored before the packet is
    // delivered: the packet id, epoch << 48 | counter, or timestamp << 32 | packet id.
    _Atomic uint64_t accepted[2];
    // Written by the main thread. The rest of the struct belongs to this generation of the slot.
    _Atomic uint32_t accepted_serial[2];
    _Atomic uint32_t generation;
    // Written by the peer's sending worker.
    alignas(CACHE_LINE) struct peer_direction sent;
};

struct counters {
    struct worker_counters workers[MAX_WORKERS];
    struct peer_counters peers[]; // by slot
};

// Returns a sealed memfd, or a negative errno.
int counters_create(uint32_t max_peers);
// Returns NULL on failure, or if the memfd is too small. The caller keeps `fd`.
struct counters *counters_map(int fd, uint32_t max_peers, int protection);
void counters_unmap(struct counters *counters, uint32_t max_peers);

static inline uint64_t counter_get(const _Atomic uint64_t *counter)
{
    return atomic_load_explicit(counter, memory_order_relaxed);
}

static inline void counter_set(_Atomic uint64_t *counter, uint64_t value)
{
    atomic_store_explicit(counter, value, memory_order_relaxed);
}

// With one writer, this needs no locked instruction.
static inline void counter_add(_Atomic uint64_t *counter, uint64_t amount)
{
    counter_set(counter, counter_get(counter) + amount);
}

static inline void traffic_add(struct traffic *traffic, uint64_t packets, uint64_t bytes)
{
    counter_add(&traffic->packets, packets);
    counter_add(&traffic->bytes, bytes);
}

// The connections that `flow-offload` knows, by the tuples of both directions. The main thread adds
// and removes them while workers read, with no lock.
//
// Times are the low 32 bits of clock_ms(). No flow lives for long enough to see them go round.
#pragma once

#include <assert.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "common/messages/msg_dataplane.h"
#include "dataplane/crypto/touch.h"
#include "dataplane/flows/packet.h"

#define FLOW_BUCKETS (2 * FLOWS_MAX)
#define FLOW_EPOCHS 16
#define FLOW_SHARE_OF_FREE 8

enum flow_direction {
    FLOW_OUT, // from the tunnel. Its state is that of the peer's receiving worker
    FLOW_IN,  // into the tunnel: the sending worker's
};

struct flow_side {
    struct flow_tuple tuple;
    _Atomic uint32_t next;     // in its bucket: twice a flow's id plus the direction, or 0
    _Atomic uint32_t carry_ms; // until when a plain packet is carried with no further thought
};

struct flow_lease {
    uint32_t until_ms, sampled_ms;
    _Atomic uint32_t mark; // of a packet that the kernel has in place of the fast path, or 0
};

// A packet that is carried needs only the first two cache lines.
struct known_flow {
    alignas(CACHE_LINE) struct flow_side out;
    uint8_t macs[2 * MAC_SIZE]; // with which the latest sample left
    struct flow_change change;  // on the way out

    struct flow_side in;  // has no entrance, and is in no bucket, before the first grant
    uintptr_t owner;      // a peer_handle()
    _Atomic uint32_t way; // a hash of the MAC addresses with which the sample came
    _Atomic uint16_t mtus[2];

    struct flow_lease leases[2];
    _Atomic uint32_t copies[2]; // the marks of incoming packets that the kernel has too, or 0
    uint32_t copied_ms[2];      // the first is the later
    _Atomic uint32_t used_ms;   // to within a lease
    uint8_t leased_in[2];       // the spell to which each lease belongs
    // Written by the main thread.
    _Atomic uint8_t spell;              // counts the grants that followed a time without one
    atomic_bool may_prompt;             // a worker clears it when it has the main thread ask again
    _Atomic uint32_t epoch, granted_ms; // the grant's, or 0; and its end
    uint32_t ifindex;
};

static_assert(sizeof(struct known_flow) == 3 * CACHE_LINE, "the manual gives the table's size");

struct flow_table {
    uint64_t secrets[6]; // clients choose the tuples
    _Atomic uint32_t *buckets;
    struct known_flow *flows; // by id, from 1
    // The main thread's.
    uint32_t end; // no flow has an id this high
    uint32_t count, first_free;
};

// Returns 0 or a negative errno. Memory becomes resident as it is used.
int flow_table_init(struct flow_table *table);
void flow_table_free(struct flow_table *table);
// Returns a flow that workers can find by `out`, and that carries nothing, or NULL if there are too
// many.
struct known_flow *flow_add(struct flow_table *table, const struct flow_tuple *out, uintptr_t owner,
                            uint32_t now_ms);
// Lets them find it by `in` too. Once for a flow.
void flow_complete(struct flow_table *table, struct known_flow *flow, const struct flow_tuple *in);
void flow_remove(struct flow_table *table, struct known_flow *flow);
// For one that has been removed, once no worker can hold it.
void flow_recycle(struct flow_table *table, struct known_flow *flow);

// For a client that has `count` flows. However many are greedy, some room is left for one that has
// had nothing.
static inline bool flow_share_is_full(const struct flow_table *table, uint32_t count)
{
    return count >= (FLOWS_MAX - table->count) / FLOW_SHARE_OF_FREE;
}

static inline uint32_t flow_id(const struct flow_table *table, const struct known_flow *flow)
{
    return (uint32_t)(flow - table->flows);
}

static inline bool time_before(uint32_t one_ms, uint32_t other_ms)
{
    return (int32_t)(one_ms - other_ms) < 0;
}

static inline uint32_t time_first(uint32_t one_ms, uint32_t other_ms)
{
    return time_before(one_ms, other_ms) ? one_ms : other_ms;
}

static inline uint32_t time_last(uint32_t one_ms, uint32_t other_ms)
{
    return time_before(one_ms, other_ms) ? other_ms : one_ms;
}

static inline uint64_t flow_mix(uint64_t one, uint64_t other)
{
    __extension__ unsigned __int128 product = (unsigned __int128)one * other;

    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t flow_hash(const struct flow_table *table, const struct flow_tuple *tuple)
{
    const uint64_t *secrets = table->secrets;
    uint64_t words[5];

    static_assert(sizeof(words) == sizeof(*tuple), "it has no padding");
    memcpy(words, tuple, sizeof(words));
    return flow_mix(flow_mix(words[0] ^ secrets[0], words[1] ^ secrets[1]) ^
                        flow_mix(words[2] ^ secrets[2], words[3] ^ secrets[3]),
                    flow_mix(words[4] ^ secrets[4], secrets[5]));
}

static inline _Atomic uint32_t *flow_bucket(const struct flow_table *table, uint64_t hash)
{
    return &table->buckets[hash % FLOW_BUCKETS];
}

static inline struct flow_side *flow_side_at(const struct flow_table *table, uint32_t place)
{
    return place & 1 ? &table->flows[place / 2].in : &table->flows[place / 2].out;
}

// With many flows, a look-up misses the cache twice. Those of a batch overlap if this is called for
// each packet, and then flow_fetch() for each.
static inline void flow_prefetch_bucket(const struct flow_table *table, uint64_t hash)
{
    __builtin_prefetch((const void *)flow_bucket(table, hash));
}

static inline void flow_fetch(const struct flow_table *table, uint64_t hash)
{
    uint32_t place = atomic_load_explicit(flow_bucket(table, hash), memory_order_relaxed);

    touch_line(&table->flows[place / 2].out);
    touch_line(&table->flows[place / 2].in);
}

// The tuple's entrance says which direction it is. The result is good for the worker's round.
static ALWAYS_INLINE struct known_flow *flow_find(const struct flow_table *table,
                                                  const struct flow_tuple *tuple, uint64_t hash)
{
    uint32_t place = atomic_load_explicit(flow_bucket(table, hash), memory_order_acquire);

    while (place) {
        const struct flow_side *side = flow_side_at(table, place);

        if (memcmp(&side->tuple, tuple, sizeof(*tuple)) == 0)
            return &table->flows[place / 2];
        place = atomic_load_explicit(&side->next, memory_order_acquire);
    }
    return NULL;
}

// What the threads share for `flow-offload`, and what its two directions have in common.
//
// A direction is carried while the supervisor's grant holds, and the kernel has forwarded one of
// its packets, the sample, within the last LEASE_MS. Otherwise the kernel gets its packets.
#pragma once

#include "common/quota.h"
#include "dataplane/flows/table.h"
#include "dataplane/forward/worker.h"

#define FLOW_RETRY_MS 300 // before a sample that has not been seen is followed by another
#define FLOW_TALLIES (1U << 18)
#define FLOWS_WAITING 2048
#define FLOWS_OPENED 64

// A peer's part of the table, by slot.
struct flow_share {
    _Atomic uint64_t closed_until_ms; // no new flow of its is worth a mention
    // The main thread's.
    uint32_t count;
    struct quota questions;
};

struct waiting_frame {
    struct rte_mbuf *mbuf;
    uint32_t id, since_ms;
};

// A packet on its way to the table.
struct arrival {
    struct flow_packet packet; // its `ip` is NULL if no flow has such packets
    uint64_t hash;
};

struct opened_packet {
    struct arrival arrival;
    struct rte_mbuf *mbuf;
    uintptr_t sender; // a peer_handle()
};

// One worker's own.
struct flow_work {
    struct detour detour; // through the kernel, for uploads
    unsigned opened_count;
    struct opened_packet opened[FLOWS_OPENED];
    // Recent packets of unknown connections, by hash: the time in the upper byte, and a count.
    uint16_t tallies[FLOW_TALLIES];
    unsigned waiting_count;
    struct waiting_frame waiting[FLOWS_WAITING]; // behind a sample, oldest first
};

struct flows {
    struct flow_table table;
    volatile struct flow_witness *witnesses;
    struct flow_share *shares;
    struct flow_work *work; // by worker
    // Written by the main thread.
    _Atomic uint64_t terms[FLOW_EPOCHS]; // by epoch: its number, and then when its grants end
    _Atomic int doors[MAX_PORTS];        // or -1
};

// NULL without the directive.
extern struct flows *_Atomic dataplane_flows;

static inline struct flows *flows_in_use(void)
{
    return atomic_load_explicit(&dataplane_flows, memory_order_acquire);
}

static inline struct known_flow *flow_of(const struct flows *flows, const struct arrival *arrival)
{
    return arrival->packet.ip ? flow_find(&flows->table, &arrival->packet.tuple, arrival->hash)
                              : NULL;
}

// The peer to which a connection belongs, or NULL.
const struct peer *flows_owner(const struct flow_tuple *out);
// Counts a packet of a connection that is not in the table, and mentions a busy one.
void flows_tally(struct flows *flows, struct worker *worker, const struct flow_tuple *out,
                 uint64_t hash);
// Has the supervisor look at a flow again, soon.
void flows_prompt(struct flows *flows, struct worker *worker, struct known_flow *flow);
// Notes that it is in use. Returns false unless it has a grant, which then lasts until `*until_ms`.
bool flow_is_granted(struct flows *flows, struct worker *worker, struct known_flow *flow,
                     uint32_t *until_ms);

// Whether the supervisor's latest grant still holds. It ends at `*until_ms`.
static inline bool flow_grant_holds(const struct flows *flows, const struct known_flow *flow,
                                    uint32_t now_ms, uint32_t *until_ms)
{
    uint32_t epoch = flow->epoch;
    uint64_t terms = flows->terms[epoch % FLOW_EPOCHS];

    *until_ms = time_first((uint32_t)terms, flow->granted_ms);
    return epoch && terms >> 32 == epoch && time_before(now_ms, *until_ms);
}

// Call it after flow_is_granted(). A lease does not outlast a gap between grants, in which the
// kernel took packets that only a new sample keeps from being overtaken.
static inline bool flow_is_leased(struct known_flow *flow, enum flow_direction direction,
                                  uint32_t now_ms)
{
    struct flow_lease *lease = &flow->leases[direction];
    uint8_t spell = flow->spell;

    if (flow->leased_in[direction] != spell)
        lease->until_ms = time_first(lease->until_ms, now_ms);
    flow->leased_in[direction] = spell;
    return time_before(now_ms, lease->until_ms);
}

static inline bool flow_fits(const struct known_flow *flow, enum flow_direction direction,
                             const struct flow_packet *packet)
{
    return packet->plain &&
           packet->length <= atomic_load_explicit(&flow->mtus[direction], memory_order_relaxed);
}

static inline bool flow_is_open(const struct worker *worker, const struct flow_side *side)
{
    return time_before((uint32_t)worker->now_ms,
                       atomic_load_explicit(&side->carry_ms, memory_order_acquire)) &&
           worker->devices->hold == HOLD_NOTHING;
}

// When the next sample is due, if the last was at `sampled_ms`. Flows that came together part.
static inline uint32_t flow_sample_time(const struct flows *flows, const struct known_flow *flow,
                                        enum flow_direction direction, uint32_t sampled_ms)
{
    uint32_t margin_ms = FLOW_RETRY_MS + 50 + flow_id(&flows->table, flow) * 37 % 250;

    return time_last(flow->leases[direction].until_ms - margin_ms, sampled_ms + FLOW_RETRY_MS);
}

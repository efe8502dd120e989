#include "dataplane/flows/flows.h"

#include "dataplane/forward/to_main.h"
#include "dataplane/shared/routes.h"

#define BUSY_FLOW_PACKETS 8 // within one period
#define PERIOD_SHIFT 10     // which is about a second
#define USED_STEP_MS 256

struct flows *_Atomic dataplane_flows;

const struct peer *flows_owner(const struct flow_tuple *out)
{
    struct ip_addr inner = ip_from_bytes(AF_INET6, out->source);

    if (!dataplane.settings.server)
        return peer_in_slot(0);
    return peer_from_handle(routes_lookup(dataplane.routes, &inner));
}

// There will be another chance, so this leaves room for items that have only one.
static bool main_has_room(const struct worker *worker)
{
    return handoff_room(dataplane.handoff, worker->index, main_thread()) > HANDOFF_DEPTH / 2;
}

void flows_tally(struct flows *flows, struct worker *worker, const struct flow_tuple *out,
                 uint64_t hash)
{
    uint16_t *tally = &flows->work[worker->index].tallies[(hash >> 32) % FLOW_TALLIES];
    uint16_t period = (uint16_t)(worker->now_ms >> PERIOD_SHIFT << 8);
    const struct peer *peer;
    struct rte_mbuf *note;

    *tally = ((*tally & 0xff00) == period ? *tally : period) + 1;
    if (*tally - period < BUSY_FLOW_PACKETS)
        return;
    *tally = period;
    peer = flows_owner(out);
    if (!peer || worker->now_ms < counter_get(&flows->shares[peer->ref.slot].closed_until_ms) ||
        !main_has_room(worker))
        return;
    note = packet_from_bytes(out, sizeof(*out));
    if (note)
        send_to_main(worker, item_for_peer(ITEM_FLOW_BUSY, peer, note));
}

void flows_prompt(struct flows *flows, struct worker *worker, struct known_flow *flow)
{
    if (atomic_load_explicit(&flow->may_prompt, memory_order_relaxed) && main_has_room(worker) &&
        atomic_exchange(&flow->may_prompt, false))
        send_to_main(worker, (struct handoff_item){.generation = flow_id(&flows->table, flow),
                                                   .kind = ITEM_FLOW_DOUBTED});
}

bool flow_is_granted(struct flows *flows, struct worker *worker, struct known_flow *flow,
                     uint32_t *until_ms)
{
    uint32_t now_ms = (uint32_t)worker->now_ms;

    if (time_before(flow->used_ms + USED_STEP_MS, now_ms))
        atomic_store_explicit(&flow->used_ms, now_ms, memory_order_relaxed);
    if (flow_grant_holds(flows, flow, now_ms, until_ms))
        return worker->devices->hold == HOLD_NOTHING;
    flows_prompt(flows, worker, flow);
    return false;
}

#include "dataplane/flows/outward.h"

#include "dataplane/forward/leased.h"
#include "dataplane/forward/send/egress.h"
#include "dataplane/link/port.h"

#define MIRROR_READS 32 // bursts, which empty a mirror's queue
#define BULK_RUN 4      // segments

static unsigned port_of(const struct known_flow *flow)
{
    return flow->in.tuple.entrance - 1U;
}

static ALWAYS_INLINE void carry(struct worker *worker, const struct known_flow *flow,
                                const struct flow_packet *packet, struct rte_mbuf *mbuf)
{
    uint8_t *type = packet->ip - sizeof(uint16_t), *frame = type - sizeof(flow->macs);

    flow_translate(packet, &flow->in.tuple, flow->change);
    store_be16(type, ip_header_is_v6(packet->ip) ? ETHERTYPE_IPV6 : ETHERTYPE_IP);
    if (flow->in.tuple.vlan) {
        store_be32(type - VLAN_TAG, (uint32_t)ETHERTYPE_VLAN << 16 | flow->in.tuple.vlan);
        frame -= VLAN_TAG;
    }
    memcpy(frame, flow->macs, sizeof(flow->macs));
    packet_place(mbuf, frame, (unsigned)(packet->ip - frame) + packet->length);
    mbuf->ol_flags = 0;
    egress_port(worker, port_of(flow), WAY_FLOW, mbuf);
}

// The kernel forwards a packet before the write returns. One for a DPDK port is then in the mirror.
static void let_kernel_finish(struct worker *worker, const struct known_flow *flow)
{
    struct port *port = worker->devices->ports[port_of(flow)];

    egress_flush_host(worker);
    for (unsigned i = 0; port && leased_here(port_of(flow)) && i < MIRROR_READS; i++)
        if (port_from_mirror(port, worker->index, worker->counters) <= 1)
            break;
}

// Behind what has been carried and ahead of what will be, and merged with no other.
static void pass_in_turn(struct worker *worker, const struct known_flow *flow,
                         struct rte_mbuf *mbuf)
{
    egress_flush_port(worker);
    egress_flush_host(worker);
    egress_host(worker, mbuf);
    let_kernel_finish(worker, flow);
}

// Returns true if the sample has been seen to leave as the grant says, which renews the lease.
static bool hear_witness(struct flows *flows, struct known_flow *flow)
{
    struct flow_lease *lease = &flow->leases[FLOW_OUT];
    uint32_t mark = lease->mark;
    volatile struct flow_witness *witness = &flows->witnesses[mark % FLOW_WITNESSES];
    struct flow_witness told;
    struct flow_tuple expected;

    if (!mark || witness->seen != mark)
        return false;
    told = *witness;
    expected = flow_reverse(&flow->in.tuple);
    if (witness->seen != mark || told.ifindex != flow->ifindex ||
        memcmp(&told.tuple, &expected, sizeof(expected)) != 0)
        return false;
    memcpy(flow->macs, told.macs, sizeof(flow->macs));
    lease->mark = 0;
    lease->until_ms = lease->sampled_ms + LEASE_MS;
    return true;
}

static void sample(struct flows *flows, struct worker *worker, struct known_flow *flow,
                   const struct flow_packet *packet, struct rte_mbuf *mbuf)
{
    uint32_t mark = flow_mark_ahead(packet, &flow->in.tuple, flow->change);
    volatile struct flow_witness *witness = &flows->witnesses[mark % FLOW_WITNESSES];

    witness->seen = 0;
    witness->wanted = mark;
    flow->leases[FLOW_OUT].mark = mark;
    flow->leases[FLOW_OUT].sampled_ms = (uint32_t)worker->now_ms;
    pass_in_turn(worker, flow, mbuf);
    hear_witness(flows, flow);
}

static __attribute__((noinline)) void judge(struct flows *flows, struct worker *worker,
                                            struct known_flow *flow,
                                            const struct flow_packet *packet, struct rte_mbuf *mbuf)
{
    const struct flow_lease *lease = &flow->leases[FLOW_OUT];
    uint32_t now_ms = (uint32_t)worker->now_ms, granted_ms, due_ms;
    bool granted = flow_is_granted(flows, worker, flow, &granted_ms);
    bool was_leased = flow_is_leased(flow, FLOW_OUT, now_ms);

    if (!granted) {
        if (was_leased)
            egress_flush_port(worker);
        egress_host(worker, mbuf);
        return;
    }
    // A queue on the way may have held the sample up, and those behind it.
    if (hear_witness(flows, flow) && !was_leased)
        let_kernel_finish(worker, flow);
    due_ms = flow_sample_time(flows, flow, FLOW_OUT, lease->sampled_ms);
    if (!flow_fits(flow, FLOW_OUT, packet)) {
        pass_in_turn(worker, flow, mbuf);
        if (packet->signals)
            flows_prompt(flows, worker, flow);
    } else if (!time_before(now_ms, due_ms)) {
        sample(flows, worker, flow, packet, mbuf);
    } else if (time_before(now_ms, lease->until_ms)) {
        flow->out.carry_ms = time_first(granted_ms, time_first(due_ms, lease->until_ms));
        carry(worker, flow, packet, mbuf);
    } else {
        egress_host(worker, mbuf);
    }
}

static ALWAYS_INLINE void forward(struct flows *flows, struct worker *worker,
                                  const struct opened_packet *opened)
{
    const struct flow_packet *packet = &opened->arrival.packet;
    struct known_flow *flow = flow_of(flows, &opened->arrival);

    if (!flow && packet->ip && packet->plain)
        flows_tally(flows, worker, &packet->tuple, opened->arrival.hash);
    if (!flow || flow->owner != opened->sender)
        egress_host(worker, opened->mbuf);
    else if (likely(flow_is_open(worker, &flow->out) && flow_fits(flow, FLOW_OUT, packet)))
        carry(worker, flow, packet, opened->mbuf);
    else
        judge(flows, worker, flow, packet, opened->mbuf);
}

static bool is_bulk(const struct arrival *arrival)
{
    return arrival->packet.ip && arrival->packet.length >= DETOUR_PACKET_BYTES &&
           flow_is_tcp(&arrival->packet);
}

// In copy mode AF_XDP sends each segment by itself, while the kernel forwards a run in one piece.
// So a worker that uploads keep busy ends their leases. A sample brings each back once it is calm.
static void weigh_run(struct flows *flows, struct worker *worker, const struct opened_packet *first,
                      unsigned count)
{
    struct detour *detour = &flows->work[worker->index].detour;
    struct known_flow *flow = flow_of(flows, &first->arrival);
    uint32_t now_ms = (uint32_t)worker->now_ms;
    const struct port *port;

    if (!flow || flow->owner != first->sender || !flow->epoch)
        return;
    port = worker->devices->ports[port_of(flow)];
    if (!port || port_state(port)->zero_copy)
        return;
    if (detour_is_due(detour, worker->now_ns))
        detour_review(detour, worker->now_ns, counter_get(&worker->counters->busy_ns), false);
    detour_count_run(detour, count, (uint64_t)count * first->arrival.packet.length);
    if (!detour->taken || count < BULK_RUN)
        return;
    if (flow_is_leased(flow, FLOW_OUT, now_ms))
        egress_flush_port(worker);
    flow->leases[FLOW_OUT].mark = 0;
    flow->leases[FLOW_OUT].until_ms = flow->leases[FLOW_OUT].sampled_ms = now_ms;
    flow->out.carry_ms = now_ms;
}

void flows_forward_opened(struct flows *flows, struct worker *worker)
{
    struct flow_work *work = &flows->work[worker->index];
    unsigned count = work->opened_count;

    work->opened_count = 0;
    for (unsigned i = 0; i < count; i++)
        flow_fetch(&flows->table, work->opened[i].arrival.hash);
    for (unsigned i = 0, end = 0; i < count; i++) {
        const struct opened_packet *opened = &work->opened[i];

        if (i >= end && is_bulk(&opened->arrival)) {
            for (end = i + 1; end < count && is_bulk(&work->opened[end].arrival) &&
                              work->opened[end].arrival.hash == opened->arrival.hash;)
                end++;
            weigh_run(flows, worker, opened, end - i);
        }
        forward(flows, worker, opened);
    }
}

void flows_from_peer(struct flows *flows, struct worker *worker, const struct peer *peer,
                     struct rte_mbuf *mbuf)
{
    struct flow_work *work = &flows->work[worker->index];
    struct opened_packet *opened = &work->opened[work->opened_count++];
    struct arrival *arrival = &opened->arrival;

    opened->mbuf = mbuf;
    opened->sender = peer_handle(peer->ref);
    if (flow_parse(packet_data(mbuf), mbuf->data_len, &arrival->packet)) {
        arrival->hash = flow_hash(&flows->table, &arrival->packet.tuple);
        flow_prefetch_bucket(&flows->table, arrival->hash);
    } else {
        arrival->packet.ip = NULL;
    }
    if (work->opened_count == FLOWS_OPENED)
        flows_forward_opened(flows, worker);
}

#include "dataplane/flows/inward.h"

#include <unistd.h>

#include "dataplane/forward/leased.h"
#include "dataplane/forward/route/router.h"
#include "dataplane/shared/table.h"

#define WAIT_MS 100  // for the first sample
#define COPY_MS 5000 // after which a copy has surely been dropped

static ALWAYS_INLINE void read_frame(const struct flows *flows, unsigned port,
                                     const struct rte_mbuf *mbuf, struct arrival *arrival)
{
    struct flow_packet *packet = &arrival->packet;
    struct frame frame;

    if (!frame_parse(packet_data(mbuf), mbuf->data_len, &frame) ||
        !flow_parse_from((uint8_t)(port + 1), frame.vlan, frame.ip, frame.length, packet)) {
        packet->ip = NULL;
        return;
    }
    arrival->hash = flow_hash(&flows->table, &packet->tuple);
}

// The kernel may accept a flow from one router, and not from another.
static inline uint32_t way_of(const struct flows *flows, const struct rte_mbuf *mbuf)
{
    const uint8_t *macs = packet_data(mbuf);

    return (uint32_t)flow_mix(load_be64(macs) ^ flows->table.secrets[0],
                              load_be32(macs + sizeof(uint64_t)) ^ flows->table.secrets[1]);
}

static void show_kernel(const struct flows *flows, struct worker *worker, unsigned port,
                        const struct rte_mbuf *mbuf)
{
    if (write(flows->doors[port], packet_data(mbuf), mbuf->data_len) < 0)
        worker_count_drops(worker, DROP_MIRROR, 1);
    else
        traffic_add(&worker->counters->received[WAY_MIRROR], 1, mbuf->data_len);
    worker->host_ready = true;
}

static void give_kernel(const struct flows *flows, struct worker *worker, unsigned port,
                        struct rte_mbuf *mbuf)
{
    show_kernel(flows, worker, port, mbuf);
    packet_free(mbuf);
}

// Leaves the packet ready for router_to_peers().
static ALWAYS_INLINE void translate(struct worker *worker, const struct known_flow *flow,
                                    const struct flow_packet *packet, struct rte_mbuf *mbuf)
{
    traffic_add(&worker->counters->received[WAY_FLOW], 1, mbuf->data_len);
    flow_translate(packet, &flow->out.tuple, flow_change_undone(flow->change));
    packet_place(mbuf, packet->ip, packet->length);
}

// Moves the frames that wait for a flow's sample to `mbufs`, and returns their number.
static unsigned stop_waiting(struct flow_work *work, uint32_t id, struct rte_mbuf **mbufs)
{
    unsigned count = 0, kept = 0;

    for (unsigned i = 0; i < work->waiting_count; i++) {
        if (work->waiting[i].id == id)
            mbufs[count++] = work->waiting[i].mbuf;
        else
            work->waiting[kept++] = work->waiting[i];
    }
    work->waiting_count = kept;
    return count;
}

// The sample may yet come out, but with packets behind it that the fast path would overtake.
static void give_up(struct flows *flows, struct worker *worker, uint32_t id)
{
    struct rte_mbuf *mbufs[FLOWS_WAITING];
    unsigned count = stop_waiting(&flows->work[worker->index], id, mbufs);

    flows->table.flows[id].leases[FLOW_IN].mark = 0;
    for (unsigned i = 0; i < count; i++)
        give_kernel(flows, worker, mbufs[i]->hash.usr, mbufs[i]);
}

// Returns false if no sample is worth waiting for. A sender can see to it that none comes, and must
// not empty a pool with what waits.
static bool wait_for_sample(struct flows *flows, struct worker *worker, struct known_flow *flow,
                            struct rte_mbuf *mbuf)
{
    const struct flow_lease *lease = &flow->leases[FLOW_IN];
    struct flow_work *work = &flows->work[worker->index];
    uint32_t id = flow_id(&flows->table, flow), now_ms = (uint32_t)worker->now_ms;

    if (lease->mark &&
        (!time_before(now_ms, lease->sampled_ms + WAIT_MS) || memory_is_short(mbuf->pool)))
        give_up(flows, worker, id);
    if (lease->mark && work->waiting_count == FLOWS_WAITING)
        give_up(flows, worker, work->waiting[0].id);
    if (!lease->mark)
        return false;
    work->waiting[work->waiting_count++] = (struct waiting_frame){mbuf, id, now_ms};
    return true;
}

static uint32_t mark_ahead(const struct known_flow *flow, const struct flow_packet *packet)
{
    return flow_mark_ahead(packet, &flow->out.tuple, flow_change_undone(flow->change));
}

static void carry_leased(struct flows *flows, struct worker *worker, struct known_flow *flow,
                         const struct flow_packet *packet, struct rte_mbuf *mbuf,
                         uint32_t granted_ms)
{
    uint32_t now_ms = (uint32_t)worker->now_ms, due_ms;

    if (!time_before(now_ms, flow_sample_time(flows, flow, FLOW_IN, flow->copied_ms[0]))) {
        flow->copies[1] = flow->copies[0];
        flow->copied_ms[1] = flow->copied_ms[0];
        flow->copies[0] = mark_ahead(flow, packet);
        flow->copied_ms[0] = now_ms;
        show_kernel(flows, worker, mbuf->hash.usr, mbuf);
    }
    due_ms = flow_sample_time(flows, flow, FLOW_IN, flow->copied_ms[0]);
    flow->in.carry_ms = time_first(granted_ms, time_first(due_ms, flow->leases[FLOW_IN].until_ms));
    translate(worker, flow, packet, mbuf);
    router_to_peers(worker, &mbuf, 1);
}

// On the sending worker of the flow's owner. The frame's port is in mbuf->hash.usr.
static void judge(struct flows *flows, struct worker *worker, struct known_flow *flow,
                  const struct flow_packet *packet, struct rte_mbuf *mbuf)
{
    struct flow_lease *lease = &flow->leases[FLOW_IN];
    uint32_t now_ms = (uint32_t)worker->now_ms, way = way_of(flows, mbuf), granted_ms;
    bool granted = flow_is_granted(flows, worker, flow, &granted_ms);
    bool fits = granted && flow_fits(flow, FLOW_IN, packet);
    bool leased = flow_is_leased(flow, FLOW_IN, now_ms), signals = packet->signals;

    if (wait_for_sample(flows, worker, flow, mbuf))
        return;
    if (fits && leased && way == flow->way) {
        carry_leased(flows, worker, flow, packet, mbuf, granted_ms);
        return;
    }
    if (fits && !leased && !time_before(now_ms, lease->sampled_ms + FLOW_RETRY_MS)) {
        flow->in.carry_ms = now_ms - LEASE_MS;
        flow->way = way;
        lease->sampled_ms = now_ms;
        lease->mark = mark_ahead(flow, packet);
    }
    give_kernel(flows, worker, mbuf->hash.usr, mbuf);
    if (signals)
        flows_prompt(flows, worker, flow);
}

static void take_slowly(struct flows *flows, struct worker *worker, struct known_flow *flow,
                        const struct flow_packet *packet, struct rte_mbuf *mbuf)
{
    const struct peer *peer = flow ? peer_from_handle(flow->owner) : NULL;

    if (!peer)
        give_kernel(flows, worker, mbuf->hash.usr, mbuf);
    else if (peer->sender != worker->index)
        egress_worker(worker, peer->sender, item_for_peer(ITEM_FLOW_FRAME, peer, mbuf));
    else
        judge(flows, worker, flow, packet, mbuf);
}

static void take_again(struct flows *flows, struct worker *worker, struct rte_mbuf *mbuf)
{
    struct arrival arrival;

    read_frame(flows, mbuf->hash.usr, mbuf, &arrival);
    take_slowly(flows, worker, flow_of(flows, &arrival), &arrival.packet, mbuf);
}

// In passes, so that with many flows and peers the cache misses of one pass overlap.
static void find_flows(const struct flows *flows, unsigned port, struct rte_mbuf *const *mbufs,
                       unsigned count, struct arrival *arrivals, struct known_flow **found)
{
    for (unsigned i = 0; i < count; i++) {
        arrivals[i].hash = 0;
        read_frame(flows, port, mbufs[i], &arrivals[i]);
        flow_prefetch_bucket(&flows->table, arrivals[i].hash);
    }
    for (unsigned i = 0; i < count; i++)
        flow_fetch(&flows->table, arrivals[i].hash);
    for (unsigned i = 0; i < count; i++) {
        const struct peer *owner;

        found[i] = flow_of(flows, &arrivals[i]);
        owner = found[i] ? peer_in_slot((uint32_t)found[i]->owner) : NULL;
        if (owner)
            peer_prefetch(owner);
    }
}

unsigned flows_from_port(struct flows *flows, struct worker *worker, unsigned port,
                         struct rte_mbuf **mbufs, unsigned count)
{
    struct arrival arrivals[TABLE_BULK];
    struct known_flow *found[TABLE_BULK];
    struct rte_mbuf *carried[TABLE_BULK];
    unsigned left = 0, carried_count = 0;

    if (flows->doors[port] < 0)
        return count;
    find_flows(flows, port, mbufs, count, arrivals, found);
    for (unsigned i = 0; i < count; i++) {
        const struct flow_packet *packet = &arrivals[i].packet;
        struct known_flow *flow = found[i];
        struct rte_mbuf *mbuf = mbufs[i];

        // The XDP program may know of a flow a little sooner, and a little longer.
        if (!flow && leased_here(port)) {
            mbufs[left++] = mbuf;
            continue;
        }
        if (packet->ip)
            flow_finish_checksum(packet);
        if (likely(flow && flow_is_open(worker, &flow->in) && flow_fits(flow, FLOW_IN, packet) &&
                   way_of(flows, mbuf) == flow->way && peer_from_handle(flow->owner))) {
            translate(worker, flow, packet, mbuf);
            carried[carried_count++] = mbuf;
            continue;
        }
        router_to_peers(worker, carried, carried_count);
        carried_count = 0;
        mbuf->hash.usr = port;
        take_slowly(flows, worker, flow, packet, mbuf);
    }
    router_to_peers(worker, carried, carried_count);
    return left;
}

// Returns the flow if the packet from the host looks like its sample.
static struct known_flow *find_sample(struct flows *flows, struct worker *worker,
                                      struct rte_mbuf *mbuf, uint32_t *mark)
{
    struct flow_packet packet;
    struct flow_tuple out;
    struct known_flow *flow;
    uint32_t granted_ms;
    uint64_t hash;

    if (!ip_header_is_sound(packet_data(mbuf), mbuf->data_len) ||
        !flow_parse(packet_data(mbuf), mbuf->data_len, &packet))
        return NULL;
    out = flow_reverse(&packet.tuple);
    hash = flow_hash(&flows->table, &out);
    flow = flow_find(&flows->table, &out, hash);
    if (!flow) {
        if (packet.plain)
            flows_tally(flows, worker, &out, hash);
        return NULL;
    }
    flow_is_granted(flows, worker, flow, &granted_ms);
    *mark = flow_mark_of(&packet);
    if (*mark == flow->leases[FLOW_IN].mark || *mark == flow->copies[0] || *mark == flow->copies[1])
        return flow;
    return NULL;
}

static void take_first_sample(struct flows *flows, struct worker *worker, struct known_flow *flow,
                              struct rte_mbuf *mbuf)
{
    struct flow_lease *lease = &flow->leases[FLOW_IN];
    struct rte_mbuf *mbufs[FLOWS_WAITING];
    unsigned count = stop_waiting(&flows->work[worker->index], flow_id(&flows->table, flow), mbufs);

    lease->until_ms = lease->sampled_ms + LEASE_MS;
    lease->mark = flow->copies[0] = flow->copies[1] = 0;
    router_to_peers(worker, &mbuf, 1);
    for (unsigned i = 0; i < count; i++)
        take_again(flows, worker, mbufs[i]);
}

// Returns false if the packet is no copy after all.
static bool take_copy(const struct worker *worker, struct known_flow *flow, uint32_t mark)
{
    struct flow_lease *lease = &flow->leases[FLOW_IN];
    unsigned which = mark != flow->copies[0];
    uint32_t copied_ms = flow->copied_ms[which];

    if (mark != flow->copies[which])
        return false;
    flow->copies[which] = 0;
    // One from before the latest first sample may have come another way.
    if (time_before(lease->sampled_ms, copied_ms))
        lease->until_ms = time_last(lease->until_ms, copied_ms + LEASE_MS);
    return time_before((uint32_t)worker->now_ms, copied_ms + COPY_MS);
}

static void take_sample(struct flows *flows, struct worker *worker, struct known_flow *flow,
                        uint32_t mark, struct rte_mbuf *mbuf)
{
    const struct peer *peer = peer_from_handle(flow->owner);

    if (peer && peer->sender != worker->index)
        egress_worker(worker, peer->sender, item_for_peer(ITEM_FLOW_SAMPLE, peer, mbuf));
    else if (peer && mark == flow->leases[FLOW_IN].mark)
        take_first_sample(flows, worker, flow, mbuf);
    else if (peer && take_copy(worker, flow, mark))
        packet_free(mbuf);
    else
        router_to_peers(worker, &mbuf, 1);
}

void flows_from_host(struct flows *flows, struct worker *worker, struct rte_mbuf *const *mbufs,
                     unsigned count)
{
    unsigned first = 0;

    for (unsigned i = 0; i < count; i++) {
        uint32_t mark;
        struct known_flow *flow = find_sample(flows, worker, mbufs[i], &mark);

        if (!flow)
            continue;
        router_to_peers(worker, mbufs + first, i - first);
        first = i + 1;
        take_sample(flows, worker, flow, mark, mbufs[i]);
    }
    router_to_peers(worker, mbufs + first, count - first);
}

void flows_take_item(struct worker *worker, const struct handoff_item *item)
{
    if (item->kind == ITEM_FLOW_FRAME)
        take_again(flows_in_use(), worker, item->mbuf);
    else
        flows_from_host(flows_in_use(), worker, &item->mbuf, 1);
}

bool flows_end_waits(struct flows *flows, struct worker *worker)
{
    const struct flow_work *work = &flows->work[worker->index];
    bool any = work->waiting_count;

    while (work->waiting_count &&
           !time_before((uint32_t)worker->now_ms, work->waiting[0].since_ms + WAIT_MS))
        give_up(flows, worker, work->waiting[0].id);
    return any;
}

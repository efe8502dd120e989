#include "dataplane/forward/receive/ingress.h"

#include "dataplane/flows/inward.h"
#include "dataplane/forward/connection.h"
#include "dataplane/forward/leased.h"
#include "dataplane/forward/receive/datagrams.h"
#include "dataplane/forward/receive/identify.h"
#include "dataplane/forward/route/router.h"
#include "dataplane/forward/route/switch.h"
#include "dataplane/link/port.h"

// A burst this small stays in the first-level cache through every stage. Several make a round, so
// that there is enough to merge for the host.
#define FRAME_BURST 32
#define FRAME_BURSTS 8

// What the first look at a frame found.
struct sighting {
    struct frame frame; // its `ip` is NULL if there is none
    const struct peer *peer;
    uint8_t *payload; // NULL unless it looks like a data packet
    unsigned length;
    bool by_address;
};

enum fate {
    FATE_OTHER, // no peer has its endpoints
    FATE_TAKEN,
    FATE_WITHHELD,
};

static inline void sight(struct rte_mbuf *mbuf, struct sighting *seen, bool leased)
{
    seen->payload = NULL;
    if (!frame_parse(packet_data(mbuf), mbuf->data_len, &seen->frame)) {
        seen->frame.ip = NULL;
        return;
    }
    seen->payload = outer_payload(&seen->frame, &seen->length);
    if (!seen->payload || !identify(seen->payload, seen->length, &seen->peer, &seen->by_address)) {
        seen->payload = NULL;
    } else if (seen->peer) {
        peer_prefetch(seen->peer);
        if (leased && dataplane.settings.server)
            __builtin_prefetch(
                (const void *)&dataplane.leases[load_be32(seen->payload) & WIRE_PEER_ID_NONE]);
    }
}

// Returns true if the frame has been dealt with: left to the kernel, or dropped as that would.
static ALWAYS_INLINE bool is_withheld(struct worker *worker, unsigned port, const struct peer *peer,
                                      struct rte_mbuf *mbuf, const struct sighting *seen)
{
    if (leased_here(port) &&
        unlikely(!leased_admits(worker, port, peer, mbuf, &seen->frame, seen->length))) {
        packet_free(mbuf);
        return true;
    }
    if (unlikely(!peer->plain) && peer->untagged && !outer_checksum_holds(seen->frame.ip)) {
        worker_drop_from(worker, peer, mbuf, DROP_MALFORMED);
        return true;
    }
    return false;
}

// For a data packet on a port that did not come from the peer that it names, if it names one.
// The rule is the XDP program's: some peer has these endpoints, and a lease.
static enum fate from_other_peer(struct worker *worker, unsigned port, struct rte_mbuf *mbuf,
                                 const struct sighting *seen)
{
    struct origin origin;
    const struct peer *resident;

    outer_endpoints(seen->frame.ip, &origin.remote, &origin.local);
    resident = peer_at(&origin.remote);
    if (!resident || !outer_matches(&resident->outer, seen->frame.ip))
        return FATE_OTHER;
    if (is_withheld(worker, port, resident, mbuf, seen))
        return FATE_WITHHELD;
    origin.remote.scope = resident->settings.remote.scope;
    origin.local.scope = resident->settings.local.scope;
    packet_place(mbuf, seen->payload, seen->length);
    from_endpoint(worker, seen->by_address ? resident : seen->peer, mbuf, &origin);
    return FATE_TAKEN;
}

static inline enum fate take_sealed(struct worker *worker, unsigned port, struct rte_mbuf *mbuf,
                                    const struct sighting *seen)
{
    if (!seen->payload)
        return FATE_OTHER;
    if (unlikely(!seen->peer || !outer_matches(&seen->peer->outer, seen->frame.ip)))
        return from_other_peer(worker, port, mbuf, seen);
    if (is_withheld(worker, port, seen->peer, mbuf, seen))
        return FATE_WITHHELD;
    packet_place(mbuf, seen->payload, seen->length);
    inbound_packet(worker, seen->peer, mbuf, false);
    return FATE_TAKEN;
}

struct frame_burst {
    unsigned count;
    struct rte_mbuf *mbufs[FRAME_BURST];
};

// The port has asked for the first line. A sealed packet's text begins in the second, and a clear
// one gets its headers in the line before. The cipher fetches the rest.
static inline void fetch_frame(const struct rte_mbuf *mbuf, bool sealed)
{
    __builtin_prefetch(packet_data(mbuf) + CACHE_LINE);
    __builtin_prefetch(packet_data(mbuf) + (sealed ? 2 * CACHE_LINE : -CACHE_LINE));
}

// Meanwhile it fetches the frames of `next`, which are likely to be of the same kinds.
static void take_burst(struct worker *worker, unsigned port, const struct frame_burst *burst,
                       const struct frame_burst *next)
{
    struct port *device = worker->devices->ports[port];
    struct rte_mbuf *const *mbufs = burst->mbufs, *clear[FRAME_BURST], *others[FRAME_BURST];
    struct sighting seen[FRAME_BURST];
    unsigned count = burst->count, next_count = next->count;
    unsigned sealed_count = 0, clear_count = 0, other_count = 0;
    uint64_t sealed_bytes = 0, payload_bytes = 0, clear_bytes = 0;

    worker_capture(worker, CAPTURE_OUTER, false, port, mbufs, count);
    for (unsigned i = 0; i < count; i++)
        sight(mbufs[i], &seen[i], leased_here(port));
    for (unsigned i = 0; i < count; i++) {
        unsigned size = mbufs[i]->data_len;
        enum fate fate = take_sealed(worker, port, mbufs[i], &seen[i]);

        if (i < next_count)
            fetch_frame(next->mbufs[i], fate == FATE_TAKEN);
        if (fate == FATE_TAKEN) {
            sealed_count++;
            sealed_bytes += size;
            payload_bytes += seen[i].length;
        } else if (fate == FATE_WITHHELD) {
            continue;
        } else if (worker->devices->bypass && seen[i].frame.ip &&
                   bypass_from_lan(worker, port, mbufs[i], &seen[i].frame)) {
            clear[clear_count++] = mbufs[i];
            clear_bytes += size;
        } else {
            others[other_count++] = mbufs[i];
        }
    }
    traffic_add(&worker->counters->received[WAY_FAST], sealed_count, sealed_bytes);
    counter_add(&worker->counters->fast_payload_received, payload_bytes);
    if (clear_count) {
        traffic_add(&worker->counters->received[WAY_BYPASS], clear_count, clear_bytes);
        router_to_peers(worker, clear, clear_count);
    }
    if (other_count && flows_in_use())
        other_count = flows_from_port(flows_in_use(), worker, port, others, other_count);
    if (other_count)
        port_to_mirror(device, worker->index, others, other_count, worker->counters);
}

unsigned ingress_port(struct worker *worker, unsigned port, unsigned queue)
{
    struct port *device = worker->devices->ports[port];
    struct frame_burst bursts[2];
    unsigned total = 0;

    bursts[0].count = port_receive(device, queue, bursts[0].mbufs, FRAME_BURST, worker->counters);
    // Under load it stays a burst ahead, so that frames come from memory while it works.
    for (unsigned turn = 0; bursts[turn].count; turn = !turn) {
        struct frame_burst *next = &bursts[!turn];

        total += bursts[turn].count;
        next->count = bursts[turn].count == FRAME_BURST && total < FRAME_BURST * FRAME_BURSTS
                          ? port_receive(device, queue, next->mbufs, FRAME_BURST, worker->counters)
                          : 0;
        take_burst(worker, port, &bursts[turn], next);
        inbound_flush(worker);
        outbound_flush(worker);
        egress_flush_port(worker);
    }
    return total;
}

static void take_item(struct worker *worker, const struct handoff_item *item)
{
    const struct peer *peer;

    if (item->kind == ITEM_STREAM_PACKET || item->kind == ITEM_STREAM_END) {
        // A control packet must not overtake data: a stock peer may be about to drop that key.
        outbound_drain(worker);
        connection_command(worker, item);
        return;
    }
    if (item->kind == ITEM_DATAGRAM) {
        datagrams_take_relayed(worker, item->mbuf);
        return;
    }
    if (item->kind == ITEM_REFUSED) {
        worker_drop(worker, item->mbuf, item->slot);
        return;
    }
    peer = peer_find((struct peer_ref){item->slot, item->generation});
    if (!peer)
        worker_drop(worker, item->mbuf, DROP_UNKNOWN_PEER);
    else if (item->kind == ITEM_CLEAR)
        outbound_packet(worker, peer, item->mbuf);
    else if (item->kind == ITEM_FLOW_FRAME || item->kind == ITEM_FLOW_SAMPLE)
        flows_take_item(worker, item);
    else if (item->kind == ITEM_SEALED || item->kind == ITEM_STRAY)
        inbound_packet(worker, peer, item->mbuf, item->kind == ITEM_STRAY);
    else if (worker->index != (item->kind == ITEM_MESSAGE ? peer->sender : peer->receiver))
        worker_drop(worker, item->mbuf, DROP_UNKNOWN_PEER); // made anew while the item waited
    else if (item->kind == ITEM_MESSAGE)
        outbound_message(worker, peer, item->mbuf);
    else if (item->kind == ITEM_OPENED)
        inbound_opened(worker, peer, item->mbuf, item->mbuf->hash.usr);
    else if (dataplane.settings.tap)
        switch_from_peer(worker, peer, item->mbuf, false);
    else
        router_from_peer(worker, peer, item->mbuf, false);
}

unsigned ingress_handoff(struct worker *worker)
{
    struct handoff_item items[BATCH];
    unsigned count = handoff_receive(dataplane.handoff, worker->index, items, BATCH);

    for (unsigned i = 0; i < count; i++)
        __builtin_prefetch(items[i].mbuf);
    for (unsigned i = 0; i < count; i++)
        if (items[i].mbuf)
            __builtin_prefetch(packet_data(items[i].mbuf));
    for (unsigned i = 0; i < count; i++)
        take_item(worker, &items[i]);
    router_end_run(worker);
    return count;
}

void ingress_finish(struct worker *worker)
{
    inbound_flush(worker);
    outbound_flush(worker);
    egress_flush(worker);
}

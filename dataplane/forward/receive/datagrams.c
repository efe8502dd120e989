#include "dataplane/forward/receive/datagrams.h"

#include "dataplane/forward/leased.h"
#include "dataplane/forward/receive/identify.h"

// The kernel steers a merged message by its first datagram, so control packets can come here too.
// One from a stranger has no data packet to follow.
static void to_control(struct worker *worker, struct rte_mbuf *mbuf, const struct origin *origin)
{
    const struct peer *peer =
        dataplane.settings.server ? peer_at(&origin->remote) : peer_in_slot(0);
    unsigned opcode = packet_data(mbuf)[0] >> WIRE_OPCODE_SHIFT;

    if (opcode == WIRE_DATA_V1 || opcode == WIRE_DATA_V2 || !peer || !is_home(peer, origin)) {
        worker_drop(worker, mbuf, DROP_MALFORMED);
    } else if (!quota_spend(&worker->relayed, worker->now_ms, 1, DATAGRAMS_RELAYED_PER_SECOND)) {
        worker_drop(worker, mbuf, DROP_CONTROL_BUSY);
    } else {
        *packet_origin(mbuf) = *origin;
        send_to_main(worker, (struct handoff_item){.mbuf = mbuf, .kind = ITEM_DATAGRAM});
    }
}

static void note_interface(const struct peer *peer, uint32_t ifindex)
{
    if (atomic_load_explicit(&peer->state->heard_on, memory_order_relaxed) != ifindex)
        atomic_store_explicit(&peer->state->heard_on, ifindex, memory_order_relaxed);
}

static void take_datagram(struct worker *worker, const struct datagram *datagram)
{
    struct origin origin = {datagram->remote, datagram->local};
    struct rte_mbuf *mbuf = datagram->packet;
    const struct peer *peer;
    bool by_address;

    if (dataplane.settings.same_interface)
        origin.local.scope = datagram->ifindex;
    if (!mbuf->data_len) {
        packet_free(mbuf); // a peer's probe
        return;
    }
    if (!identify(packet_data(mbuf), mbuf->data_len, &peer, &by_address)) {
        to_control(worker, mbuf, &origin);
        return;
    }
    if (by_address)
        peer = peer_at(&origin.remote);
    if (peer && is_home(peer, &origin)) {
        note_interface(peer, datagram->ifindex);
        if (!leased_renew(worker, peer, mbuf)) {
            packet_free(mbuf);
            return;
        }
    }
    from_endpoint(worker, peer, mbuf, &origin);
}

unsigned datagrams_receive(struct worker *worker, unsigned listener)
{
    struct udp_socket *udp = worker->devices->listeners[listener].sockets[worker->index];
    uint64_t lost = counter_get(&worker->counters->drops[DROP_SOCKET]);
    struct datagram datagrams[UDP_BURST];
    unsigned total = 0;

    do {
        unsigned count = udp_receive(udp, datagrams, UDP_BURST, worker->counters);

        if (counter_get(&worker->counters->drops[DROP_SOCKET]) != lost)
            lease_note_overflow(&dataplane.leases[dataplane.settings.max_peers], worker->now_ns);
        for (unsigned i = 0; i < count; i++)
            take_datagram(worker, &datagrams[i]);
        inbound_flush(worker); // while the copies are in the cache
        total += count;
    } while (udp_holds_more(udp));
    return total;
}

// It renews no lease: only the kernel's own word does that.
void datagrams_take_relayed(struct worker *worker, struct rte_mbuf *mbuf)
{
    struct origin origin = *packet_origin(mbuf);
    const struct peer *peer;
    bool by_address;

    if (identify(packet_data(mbuf), mbuf->data_len, &peer, &by_address)) {
        traffic_add(&worker->counters->received[WAY_SOCKET], 1, mbuf->data_len);
        from_endpoint(worker, by_address ? peer_at(&origin.remote) : peer, mbuf, &origin);
    } else {
        worker_drop(worker, mbuf, DROP_MALFORMED);
    }
}

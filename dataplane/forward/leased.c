#include "dataplane/forward/leased.h"

#include "dataplane/forward/to_main.h"
#include "dataplane/link/port.h"

static uint64_t mark_of(const uint8_t *payload)
{
    uint64_t words[2];

    static_assert(sizeof(words) == LEASE_MARKED, "as the XDP program reads them");
    memcpy(words, payload, sizeof(words));
    return lease_mark(words[0], words[1]);
}

void leased_miss(struct worker *worker, const struct peer *peer, unsigned packets)
{
    _Atomic uint32_t *unleased = &peer->state->unleased;

    if (atomic_load_explicit(unleased, memory_order_relaxed) < BUSY_PACKETS &&
        atomic_fetch_add(unleased, packets) + packets >= BUSY_PACKETS)
        send_to_main(worker, item_for_peer(ITEM_LEASE_WANTED, peer, NULL));
}

// The lease knows only its latest sample, but a busy socket may still hold earlier ones.
static bool forget_copy(struct peer_state *state, uint64_t mark)
{
    for (unsigned i = 0; i < LEASE_COPIES; i++)
        if (state->copies[i] == mark)
            return atomic_exchange(&state->copies[i], 0) != 0;
    return false;
}

static bool is_copy(const struct peer *peer, uint64_t mark)
{
    bool latest = lease_renew(&dataplane.leases[peer->ref.slot], mark);

    return (dataplane.settings.dpdk_count && forget_copy(peer->state, mark)) || latest;
}

bool leased_renew(struct worker *worker, const struct peer *peer, const struct rte_mbuf *packet)
{
    if (packet->data_len >= LEASE_MARKED && is_copy(peer, mark_of(packet_data(packet))))
        return false;
    leased_miss(worker, peer, 1);
    return true;
}

// While the lease holds, the sample is a copy, so that no packet waits for the kernel or is late.
bool leased_admits_slowly(struct worker *worker, unsigned port, const struct peer *peer,
                          const struct rte_mbuf *mbuf, const struct frame *frame, unsigned length)
{
    uint32_t slot = peer->ref.slot;
    uint64_t way = leased_way(port, mbuf, frame);
    enum lease_verdict verdict = lease_judge(&dataplane.leases[slot], port, way, worker->now_ns);

    if (verdict == LEASE_TAKE)
        return true;
    if (length < LEASE_MARKED)
        verdict = LEASE_PASS;
    if (verdict != LEASE_PASS) {
        uint64_t mark = mark_of(frame->ip + outer_size(frame->ip));

        lease_sample(&dataplane.leases[slot], way, mark, worker->now_ns,
                     verdict == LEASE_SAMPLE_DUE);
        if (verdict == LEASE_SAMPLE_DUE)
            peer->state->copies[peer->state->copy_count++ % LEASE_COPIES] = mark;
    }
    port_show_mirror(worker->devices->ports[port], worker->index, mbuf, slot, verdict != LEASE_PASS,
                     worker->counters);
    return verdict == LEASE_SAMPLE_DUE;
}

// From a clear packet whose peer is known to a sealed one. Only the peer's sending worker numbers
// and transmits its packets, because a stock peer drops whatever comes 64 packets late.
#pragma once

#include "dataplane/channel/mss.h"
#include "dataplane/forward/send/egress.h"

// Seals and sends the batch, or has the convoy do so in its turn.
void outbound_flush(struct worker *worker);
// The same, but on return nothing is left with the convoy.
void outbound_drain(struct worker *worker);

// For the sending worker: a keepalive or an OCC message.
void outbound_message(struct worker *worker, const struct peer *peer, struct rte_mbuf *mbuf);
// For the sending worker: a packet that has been through the shaper.
void outbound_frame(struct worker *worker, const struct peer *peer, struct rte_mbuf *mbuf);
// What outbound_packet() does for a peer that is not plain.
void outbound_special(struct worker *worker, const struct peer *peer, struct rte_mbuf *mbuf);

static ALWAYS_INLINE void outbound_queue(struct worker *worker, const struct peer *peer,
                                         struct rte_mbuf *mbuf, uint32_t inner_size, uint8_t tos)
{
    struct cipher_batch *batch = &worker->outbound;
    unsigned at;

    if (unlikely(!peer->send_key)) {
        worker_drop(worker, mbuf, DROP_NO_KEY);
        return;
    }
    if (batch->count == BATCH)
        outbound_flush(worker);
    at = batch_add(batch, peer, peer->send_key, mbuf);
    batch->notes[at].size = inner_size;
    batch->notes[at].tos = tos;
}

static inline void clamp_mss(const struct peer *peer, const struct rte_mbuf *mbuf)
{
    if (dataplane.settings.tap)
        mss_clamp_frame(packet_data(mbuf), mbuf->data_len, peer->mss);
    else
        mss_clamp(packet_data(mbuf), mbuf->data_len, peer->mss);
}

// For any worker: an IP packet or an Ethernet frame, to go through the tunnel.
static ALWAYS_INLINE void outbound_packet(struct worker *worker, const struct peer *peer,
                                          struct rte_mbuf *mbuf)
{
    if (peer->sender != worker->index) {
        egress_worker(worker, peer->sender, item_for_peer(ITEM_CLEAR, peer, mbuf));
        return;
    }
    clamp_mss(peer, mbuf);
    worker_capture(worker, CAPTURE_INNER, true, 0, &mbuf, 1);
    if (likely(peer->plain))
        outbound_queue(worker, peer, mbuf, mbuf->data_len, 0);
    else
        outbound_special(worker, peer, mbuf);
}

bool outbound_is_for_older_peer(const struct peer *carrier, const uint8_t *ip, const uint8_t *udp);

// Whether a packet from the host is one of our own datagrams that might go round for ever, growing
// and splitting. A peer may be reached through another, but only through one that came before it,
// so that no circle can form.
static inline bool outbound_would_loop(const struct peer *carrier, const uint8_t *ip,
                                       unsigned length)
{
    const uint8_t *udp = ip_header_udp(ip, length);

    return udp && unlikely(load_be16(udp) == outer_local_port(&carrier->outer)) &&
           outbound_is_for_older_peer(carrier, ip, udp);
}

// Sends a copy to each peer on `vlan` other than `except`. The packet stays the caller's.
void outbound_flood(struct worker *worker, const struct peer *except, unsigned vlan,
                    const struct rte_mbuf *mbuf);

#include "dataplane/forward/send/outbound.h"

#include "dataplane/channel/channel.h"
#include "dataplane/channel/compress.h"
#include "dataplane/channel/fragment.h"
#include "dataplane/forward/rewrite.h"
#include "dataplane/forward/send/shaper_queue.h"
#include "dataplane/forward/share/convoy.h"
#include "dataplane/shared/table.h"

void outbound_flush(struct worker *worker)
{
    struct cipher_batch *batch = &worker->outbound;

    if (batch->count == 0)
        return;
    worker->ciphered += batch->count;
    batch_fetch_counters(batch, offsetof(struct peer_counters, sent));
    if (unlikely(worker->offering)) {
        // What a stream has room for is judged by its own queue, so nothing may wait in front of
        // it.
        bool stream = batch->peers[batch->count / 2]->stream;

        convoy_submit(worker->convoy, CONVOY_SEAL, batch);
        if (stream)
            convoy_drain(worker->convoy, CONVOY_SEAL);
        return;
    }
    channel_seal(worker->crypto, batch->packets, batch->count);
    egress_sealed(worker, batch);
}

void outbound_drain(struct worker *worker)
{
    outbound_flush(worker);
    if (worker->offering)
        convoy_drain(worker->convoy, CONVOY_SEAL);
}

static void queue_fragments(struct worker *worker, const struct peer *peer, struct rte_mbuf *mbuf,
                            uint32_t inner_size, uint8_t tos)
{
    unsigned limit = peer->settings.format.fragment;
    unsigned count = fragment_count(mbuf->data_len, limit);
    struct channel_packet pieces[FRAGMENT_PIECES_MAX];
    struct rte_mbuf *mbufs[FRAGMENT_PIECES_MAX];

    if (count == 0) {
        worker_drop(worker, mbuf, DROP_TOO_BIG);
        return;
    }
    if (count > 1 && packet_alloc_bulk(mbufs + 1, count - 1, limit) < 0) {
        worker_drop(worker, mbuf, DROP_NO_BUFFER);
        return;
    }
    mbufs[0] = mbuf;
    for (unsigned i = 0; i < count; i++)
        pieces[i] = packet_view(mbufs[i]);
    fragment_cut(pieces, count, &peer->state->fragment_sequence);
    for (unsigned i = 0; i < count; i++) {
        packet_place(mbufs[i], pieces[i].data, pieces[i].length);
        outbound_queue(worker, peer, mbufs[i], i == 0 ? inner_size : 0, tos);
    }
}

static void frame_and_queue(struct worker *worker, const struct peer *peer, struct rte_mbuf *mbuf,
                            uint32_t inner_size, uint8_t tos)
{
    const struct data_format *format = &peer->settings.format;

    if (format->framing != FRAMING_NONE) {
        struct channel_packet packet = packet_view(mbuf);

        compress_frame(worker->compressor, format->framing, format->compress, &packet);
        packet_place(mbuf, packet.data, packet.length);
    }
    if (format->fragment)
        queue_fragments(worker, peer, mbuf, inner_size, tos);
    else
        outbound_queue(worker, peer, mbuf, inner_size, tos);
}

void outbound_message(struct worker *worker, const struct peer *peer, struct rte_mbuf *mbuf)
{
    frame_and_queue(worker, peer, mbuf, 0, 0);
}

void outbound_frame(struct worker *worker, const struct peer *peer, struct rte_mbuf *mbuf)
{
    const uint8_t *ip = dataplane.settings.pass_tos ? inner_ip(mbuf) : NULL;

    frame_and_queue(worker, peer, mbuf, mbuf->data_len, ip ? ip_header_tos(ip) : 0);
}

void outbound_special(struct worker *worker, const struct peer *peer, struct rte_mbuf *mbuf)
{
    if (peer->settings.block_ipv6 && !dataplane.settings.server && is_blocked_ipv6(mbuf)) {
        struct rte_mbuf *answer = refuse_ipv6(mbuf);

        if (answer)
            egress_host(worker, answer);
        worker_drop(worker, mbuf, DROP_IPV6_BLOCKED);
        return;
    }
    translate_addresses(&peer->settings, mbuf, true);
    if (peer->shaper)
        shaper_enqueue(worker, peer, mbuf);
    else
        outbound_frame(worker, peer, mbuf);
}

bool outbound_is_for_older_peer(const struct peer *carrier, const uint8_t *ip, const uint8_t *udp)
{
    struct endpoint remote = {.addr = ip_header_destination(ip), .port = load_be16(udp + 2)};
    const struct peer *carried = peer_from_handle(table_get(dataplane.endpoints, &remote));

    return carried && carried->arrival <= carrier->arrival && !carrier->settings.allow_recursion;
}

void outbound_flood(struct worker *worker, const struct peer *except, unsigned vlan,
                    const struct rte_mbuf *mbuf)
{
    uint32_t slots = atomic_load_explicit(&dataplane.slots_used, memory_order_relaxed);

    for (uint32_t slot = 0; slot < slots; slot++) {
        const struct peer *peer = peer_in_slot(slot);
        struct rte_mbuf *copy;

        if (!peer || !peer->send_key || (except && except->ref.slot == slot) ||
            (dataplane.settings.vlan_mode != VLAN_OFF && peer->settings.vlan != vlan))
            continue;
        copy = packet_from_bytes(packet_data(mbuf), mbuf->data_len);
        if (copy)
            outbound_packet(worker, peer, copy);
        else
            worker_count_drops(worker, DROP_NO_BUFFER, 1);
    }
}

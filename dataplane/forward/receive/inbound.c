#include "dataplane/forward/receive/inbound.h"

#include "dataplane/channel/channel.h"
#include "dataplane/channel/compress.h"
#include "dataplane/channel/fragment.h"
#include "dataplane/forward/rewrite.h"
#include "dataplane/forward/route/router.h"
#include "dataplane/forward/route/switch.h"
#include "dataplane/forward/send/outbound.h"
#include "dataplane/forward/share/convoy.h"

// Undoes `fragment` and compression. Returns the payload, or NULL if there is none yet.
static struct rte_mbuf *unframe(struct worker *worker, const struct peer *peer,
                                struct rte_mbuf *mbuf)
{
    const struct data_format *format = &peer->settings.format;
    struct channel_packet packet;
    unsigned dropped = 0;
    const uint8_t *end;

    // Both steps grow the payload where it lies.
    if ((unsigned)mbuf->buf_len - mbuf->data_off - PACKET_TAILROOM < payload_max()) {
        struct rte_mbuf *larger = packet_alloc(RTE_MAX(payload_max(), (unsigned)mbuf->data_len));

        if (!larger) {
            worker_drop(worker, mbuf, DROP_NO_BUFFER);
            return NULL;
        }
        memcpy(packet_data(larger), packet_data(mbuf), mbuf->data_len);
        packet_set_size(larger, mbuf->data_len);
        packet_free(mbuf);
        mbuf = larger;
    }
    packet = packet_view(mbuf);
    end = (uint8_t *)mbuf->buf_addr + mbuf->buf_len - PACKET_TAILROOM;
    if (format->fragment) {
        bool whole = fragment_join(worker->fragments, peer_handle(peer->ref), worker->now_ms,
                                   &packet, (uint32_t)(end - packet.data), &dropped);

        worker_count_drops(worker, DROP_FRAGMENT, dropped);
        if (!whole) {
            packet_free(mbuf);
            return NULL;
        }
    }
    if (format->framing != FRAMING_NONE &&
        compress_unframe(worker->compressor, format->framing, &packet,
                         RTE_MIN((uint32_t)(end - packet.data), payload_max())) != DROP_NONE) {
        worker_drop_from(worker, peer, mbuf, DROP_COMPRESSION);
        return NULL;
    }
    packet_place(mbuf, packet.data, packet.length);
    return mbuf;
}

// Returns true if the payload was a keepalive or an OCC message, and has been taken.
static inline bool take_message(struct worker *worker, const struct peer *peer,
                                struct rte_mbuf *mbuf, uint32_t wire_size)
{
    const uint8_t *data = packet_data(mbuf);

    if (likely(mbuf->data_len < WIRE_MAGIC_SIZE ||
               (data[0] != WIRE_PING[0] && data[0] != WIRE_OCC[0])))
        return false;
    if (mbuf->data_len == WIRE_MAGIC_SIZE && memcmp(data, WIRE_PING, WIRE_MAGIC_SIZE) == 0) {
        packet_free(mbuf);
        return true;
    }
    if (mbuf->data_len > WIRE_MAGIC_SIZE && memcmp(data, WIRE_OCC, WIRE_MAGIC_SIZE) == 0) {
        mbuf->hash.usr = wire_size;
        send_to_main(worker, item_for_peer(ITEM_OCC, peer, mbuf));
        return true;
    }
    return false;
}

// Returns false if the packet has been taken.
static bool apply_special(struct worker *worker, const struct peer *peer, struct rte_mbuf *mbuf)
{
    if (peer->settings.block_ipv6 && dataplane.settings.server && is_blocked_ipv6(mbuf)) {
        struct rte_mbuf *answer = refuse_ipv6(mbuf);

        if (answer)
            outbound_packet(worker, peer, answer);
        worker_drop(worker, mbuf, DROP_IPV6_BLOCKED);
        return false;
    }
    translate_addresses(&peer->settings, mbuf, false);
    if (peer->settings.takes_router)
        take_router(worker, mbuf);
    return true;
}

static ALWAYS_INLINE void deliver(struct worker *worker, const struct peer *peer,
                                  struct peer_counters *counters, struct rte_mbuf *mbuf,
                                  uint32_t wire_size)
{
    if (unlikely(!peer->plain) &&
        (peer->settings.format.framing || peer->settings.format.fragment)) {
        mbuf = unframe(worker, peer, mbuf);
        if (!mbuf)
            return;
    }
    if (take_message(worker, peer, mbuf, wire_size))
        return;
    counter_add(&counters->received.inner_bytes, mbuf->data_len);
    worker_capture(worker, CAPTURE_INNER, false, 0, &mbuf, 1);
    if (unlikely(!peer->plain) && !apply_special(worker, peer, mbuf))
        return;
    clamp_mss(peer, mbuf);
    if (dataplane.settings.tap)
        switch_from_peer(worker, peer, mbuf, true);
    else
        router_from_peer(worker, peer, mbuf, true);
}

void inbound_opened(struct worker *worker, const struct peer *peer, struct rte_mbuf *mbuf,
                    uint32_t wire_size)
{
    deliver(worker, peer, peer_counters(peer), mbuf, wire_size);
}

void inbound_deliver(struct worker *worker, struct cipher_batch *batch)
{
    unsigned count = batch->count;

    batch->count = 0;
    for (unsigned i = 0; i < count; i++) {
        const struct channel_packet *packet = &batch->packets[i];
        const struct peer *peer = batch->peers[i];
        struct peer_counters *counters = peer_counters(peer);
        struct rte_mbuf *mbuf = batch->mbufs[i];

        if (unlikely(packet->drop)) {
            worker_drop_from(worker, peer, mbuf, packet->drop);
            continue;
        }
        // Published before delivery, so that a successor to a crashed dataplane refuses a replay.
        if (likely(packet->newest))
            counter_set(&counters->accepted[packet->key == peer->keys[1]], packet->position);
        traffic_add(&counters->received.wire, 1, batch->notes[i].size);
        counter_set(&counters->received.last_ms, worker->now_ms);
        packet_place(mbuf, packet->data, packet->length);

        // The packet itself goes round by the main thread, so that its answer finds the peer moved.
        // A late one from an address that the peer has left must not move it back.
        if (unlikely(batch->notes[i].stray) && packet->newest) {
            mbuf->hash.usr = batch->notes[i].size;
            send_to_main(worker, item_for_peer(ITEM_FLOAT, peer, mbuf));
        } else {
            deliver(worker, peer, counters, mbuf, batch->notes[i].size);
        }
    }
    router_end_run(worker);
}

void inbound_flush(struct worker *worker)
{
    struct cipher_batch *batch = &worker->inbound;

    if (batch->count == 0)
        return;
    worker->ciphered += batch->count;
    batch_fetch_counters(batch, offsetof(struct peer_counters, received));
    if (unlikely(worker->offering)) {
        convoy_submit(worker->convoy, CONVOY_OPEN, batch);
        return;
    }
    channel_open(worker->crypto, batch->packets, batch->count);
    inbound_deliver(worker, batch);
}

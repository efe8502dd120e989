// From a sealed packet whose peer is known to a clear one. Only the peer's receiving worker opens
// its packets, so the replay window needs no lock.
#pragma once

#include "common/wire.h"
#include "dataplane/forward/send/egress.h"

// Opens and delivers the batch, or has the convoy do so in its turn.
void inbound_flush(struct worker *worker);
// Takes a batch that has been opened, and empties it.
void inbound_deliver(struct worker *worker, struct cipher_batch *batch);

// For the receiving worker: an authentic payload, still in its framing.
void inbound_opened(struct worker *worker, const struct peer *peer, struct rte_mbuf *mbuf,
                    uint32_t wire_size);

// For any worker: a packet of at least one byte. A stray has its packet_origin() filled in.
static inline void inbound_packet(struct worker *worker, const struct peer *peer,
                                  struct rte_mbuf *mbuf, bool stray)
{
    struct cipher_batch *batch = &worker->inbound;
    unsigned key_id = peer->static_key ? 0 : packet_data(mbuf)[0] & WIRE_KEY_ID_MASK;
    unsigned which = peer->key_ids[1] == key_id;
    unsigned at;

    if (peer->receiver != worker->index) {
        egress_worker(worker, peer->receiver,
                      item_for_peer(stray ? ITEM_STRAY : ITEM_SEALED, peer, mbuf));
        return;
    }
    if (unlikely(peer->key_ids[which] != key_id)) {
        worker_drop_from(worker, peer, mbuf, DROP_UNKNOWN_KEY);
        return;
    }
    if (batch->count == BATCH)
        inbound_flush(worker);
    at = batch_add(batch, peer, peer->keys[which], mbuf);
    batch->notes[at].size = mbuf->data_len;
    batch->notes[at].stray = stray;
}

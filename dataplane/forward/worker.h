// A poll thread. In each round it takes a burst from every source that it serves, sorts the
// packets into the batches below, and flushes those. A function that takes a packet owns it.
#pragma once

#include <pthread.h>

#include "common/quota.h"
#include "dataplane/channel/packet.h"
#include "dataplane/crypto/touch.h"
#include "dataplane/forward/send/detour.h"
#include "dataplane/host/host.h"
#include "dataplane/link/memory.h"
#include "dataplane/link/udp.h"
#include "dataplane/shared/capture.h"
#include "dataplane/shared/handoff.h"
#include "dataplane/shared/peer.h"

#define BATCH 128
#define HANDOFF_BATCH 64
#define STREAM_EVENTS 64
#define HOP_REQUESTS 64

// Packets on their way to be opened or sealed.
struct cipher_batch {
    unsigned count;
    struct channel_packet packets[BATCH];
    struct rte_mbuf *mbufs[BATCH];
    const struct peer *peers[BATCH];
    struct {
        uint32_t size; // opening: on the wire; sealing: of the inner packet, or 0 for a message
        bool stray;
        uint8_t tos;
    } notes[BATCH];
};

// The latest answer from a table. Most packets of a burst ask the same question.
struct memo {
    struct ip_addr key;
    uintptr_t value;
    bool valid; // cleared for each round
};

// Everything here is the worker's own once it has started.
struct worker {
    unsigned index;
    pthread_t thread;
    const struct devices *devices;
    struct worker_counters *counters;
    uint64_t now_ns, now_ms; // at the start of the round

    struct memo destination, source, hop, host;
    struct cipher_batch inbound, outbound;
    unsigned ciphered; // packets from those two, in this round
    bool offering;     // they go by `convoy`, and its snapshots outlast the round
    struct {
        unsigned count, port;
        enum way way;
        struct rte_mbuf *frames[BATCH];
    } to_port;
    struct {
        unsigned count;
        struct udp_socket *udp;
        struct datagram datagrams[UDP_SEND_BURST];
    } to_socket;
    struct {
        unsigned count;
        struct host_packet packets[MERGE_BURST];
        struct rte_mbuf *mbufs[MERGE_BURST];
    } to_host;
    uint64_t to_worker_pending; // a bit for each entry of to_worker that is not empty
    struct {
        unsigned count;
        struct handoff_item items[HANDOFF_BATCH];
    } to_worker[MAX_WORKERS];

    struct detour detour;
    uint64_t impatient_until_ms; // till then it does not wait for room in a socket

    bool socket_used; // since it last sent on a port
    bool host_ready;  // a read is likely to find a packet
    int stream_poll;  // an epoll set of its streams
    unsigned stream_again_count;
    uint32_t stream_again[STREAM_EVENTS];
    uint32_t fragment_id;
    struct quota relayed; // control packets from its sockets
    uint64_t hop_request_ms[HOP_REQUESTS];
    struct {
        unsigned count, packets;
        struct peer_ref *peers; // those with packets queued
    } shaped;

    struct crypto *crypto;
    struct convoy *convoy; // NULL if there is no other thread
    struct compressor *compressor;
    struct fragment_table *fragments;
    struct host_writer *writer;
    struct backlog *backlog;
    uint64_t backlog_ns;     // when that was last in use, or 0 once it is trimmed
    uint64_t host_behind_ns; // since when it has been leaving large reads in the device, or 0
    struct {
        uint8_t *bytes;
        size_t size;
    } held;
};

static inline void worker_count_drops(struct worker *worker, enum drop reason, unsigned count)
{
    counter_add(&worker->counters->drops[reason], count);
}

static inline void worker_drop(struct worker *worker, struct rte_mbuf *mbuf, enum drop reason)
{
    worker_count_drops(worker, reason, 1);
    packet_free(mbuf);
}

// For a packet that came from `peer`, or claims to, so that the log can name it.
static inline void worker_drop_from(struct worker *worker, const struct peer *peer,
                                    struct rte_mbuf *mbuf, enum drop reason)
{
    counter_set(&worker->counters->dropped_from[reason], peer_handle(peer->ref));
    worker_drop(worker, mbuf, reason);
}

static inline void worker_capture(const struct worker *worker, enum capture_layer layer,
                                  bool outgoing, unsigned port, struct rte_mbuf *const *mbufs,
                                  unsigned count)
{
    if (capture_wants(layer))
        for (unsigned i = 0; i < count; i++)
            capture_packet(worker->index, layer, outgoing, port, packet_data(mbufs[i]),
                           mbufs[i]->data_len);
}

static inline struct channel_packet packet_view(const struct rte_mbuf *mbuf)
{
    return (struct channel_packet){.data = packet_data(mbuf), .length = mbuf->data_len};
}

// Field by field: a struct built on the stack and then copied would be read back in wider pieces
// than it was written, which stalls until every earlier store has left the core.
static inline unsigned batch_add(struct cipher_batch *batch, const struct peer *peer,
                                 struct channel_key *key, struct rte_mbuf *mbuf)
{
    unsigned at = batch->count++;

    batch->packets[at].data = packet_data(mbuf);
    batch->packets[at].length = mbuf->data_len;
    batch->packets[at].key = key;
    batch->packets[at].drop = DROP_NONE;
    batch->mbufs[at] = mbuf;
    batch->peers[at] = peer;
    return at;
}

// Fetches the line at `offset` of each peer's counters, unless the batch looks like one peer's.
static inline void batch_fetch_counters(const struct cipher_batch *batch, size_t offset)
{
    if (batch->peers[0] != batch->peers[batch->count - 1])
        for (unsigned i = 0; i < batch->count; i++)
            touch_line((const uint8_t *)peer_counters(batch->peers[i]) + offset);
}

// Makes the packet those `length` bytes of its buffer that start at `data`.
static inline void packet_place(struct rte_mbuf *mbuf, const uint8_t *data, unsigned length)
{
    mbuf->data_off = (uint16_t)(data - (uint8_t *)mbuf->buf_addr);
    packet_set_size(mbuf, length);
}

// Where an ITEM_STRAY, ITEM_FLOAT or ITEM_DATAGRAM came from. It lies in the packet's headroom.
struct origin {
    struct endpoint remote, local;
};

static inline struct origin *packet_origin(const struct rte_mbuf *mbuf)
{
    return mbuf->buf_addr;
}

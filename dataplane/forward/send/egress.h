// The ways out of a worker. Packets gather in its batches, which leave when full or when flushed.
#pragma once

#include "dataplane/forward/to_main.h"

void egress_flush_port(struct worker *worker);
void egress_flush_host(struct worker *worker);
void egress_flush_worker(struct worker *worker, unsigned to);
void egress_flush(struct worker *worker);
// Gives the host the packets that waited for its device.
void egress_release_held(struct worker *worker);

// Makes the batch for a port one for this port and way, with room for a frame.
static inline void egress_aim(struct worker *worker, unsigned port, enum way way)
{
    if (worker->to_port.count == BATCH || worker->to_port.port != port ||
        worker->to_port.way != way) {
        egress_flush_port(worker);
        worker->to_port.port = port;
        worker->to_port.way = way;
    }
}

static inline void egress_port(struct worker *worker, unsigned port, enum way way,
                               struct rte_mbuf *frame)
{
    egress_aim(worker, port, way);
    worker->to_port.frames[worker->to_port.count++] = frame;
}

static inline void egress_host(struct worker *worker, struct rte_mbuf *mbuf)
{
    if (worker->to_host.count == MERGE_BURST)
        egress_flush_host(worker);
    worker->to_host.packets[worker->to_host.count].data = packet_data(mbuf);
    worker->to_host.packets[worker->to_host.count].length = mbuf->data_len;
    worker->to_host.mbufs[worker->to_host.count++] = mbuf;
}

static inline void egress_worker(struct worker *worker, unsigned to, struct handoff_item item)
{
    if (worker->to_worker[to].count == HANDOFF_BATCH)
        egress_flush_worker(worker, to);
    worker->to_worker[to].items[worker->to_worker[to].count++] = item;
    worker->to_worker_pending |= 1ULL << to;
}

// Sends a sealed batch to its peers, by port, socket or stream, in order, and empties it.
void egress_sealed(struct worker *worker, struct cipher_batch *batch);

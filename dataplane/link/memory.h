// DPDK's runtime and the packet buffers.
//
// Outside this folder a packet is always one contiguous rte_mbuf, with a reference count of 1.
// Small buffers are the ones that devices read and write. Large ones hold anything bigger, and
// ports copy them to and from chains of small ones.
#pragma once

#include <errno.h>
#include <rte_mbuf.h>

#include "common/messages/msg_dataplane.h"

// A packet fresh from packet_alloc(), a socket, a stream or an AF_XDP port has this much room
// around it. One from a DPDK port has the tailroom, but only RTE_PKTMBUF_HEADROOM (128) in front.
#define PACKET_HEADROOM 192
#define PACKET_TAILROOM 128

#define PACKET_SMALL_MAX 2048
#define PACKET_MAX (UINT16_MAX - PACKET_HEADROOM - PACKET_TAILROOM)

extern struct rte_mempool *packet_pool_small, *packet_pool_large;

// Starts DPDK with the devices in `start` (worker_count, cpus and dpdk are used) and makes the
// pools. Call it once, on the main thread, before privileges are dropped. The caller's affinity
// is left as it was. Returns 0, or a negative errno after logging the cause.
int memory_start(const struct msg_dp_start *start);

// False for a device of `start` that was left out, for a reason that has been logged.
bool memory_has_offered(const char *device);

// Stops DPDK's devices. The ports must be closed and the workers gone.
void memory_stop(void);

// Gives the calling thread an lcore id and, with it, buffer caches of its own. It does not pin.
// Any thread may use the pools without this, slowly. Returns 0 or a negative errno.
int memory_enter_thread(void);
void memory_leave_thread(void);

// Whether a pool has been short of buffers since the last call.
bool memory_has_run_dry(void);
// Whether no more than an eighth of the pool is free. It takes a lock.
bool memory_is_short(const struct rte_mempool *pool);

static inline struct rte_mempool *packet_pool_for(unsigned size)
{
    return size <= PACKET_SMALL_MAX ? packet_pool_small : packet_pool_large;
}

// Makes a buffer straight from a pool into a packet of `size` bytes that start at `offset`.
static inline void packet_reset(struct rte_mbuf *packet, unsigned offset, unsigned size)
{
    packet->data_off = (uint16_t)offset;
    packet->ol_flags = 0;
    packet->pkt_len = size;
    packet->data_len = (uint16_t)size;
}

// Allocates all `count` packets or none. They are empty, and each can grow to `size` bytes.
// Returns 0, -ENOBUFS, or -EMSGSIZE past PACKET_MAX.
static inline int packet_alloc_bulk(struct rte_mbuf **packets, unsigned count, unsigned size)
{
    if (size > PACKET_MAX)
        return -EMSGSIZE;
    if (rte_mempool_get_bulk(packet_pool_for(size), (void **)packets, count) < 0)
        return -ENOBUFS;
    for (unsigned i = 0; i < count; i++)
        packet_reset(packets[i], PACKET_HEADROOM, 0);
    return 0;
}

// As above, for one packet. Returns NULL on failure.
static inline struct rte_mbuf *packet_alloc(unsigned size)
{
    struct rte_mbuf *packet;

    return packet_alloc_bulk(&packet, 1, size) == 0 ? packet : NULL;
}

static inline void packet_free(struct rte_mbuf *packet)
{
    rte_mempool_put(packet->pool, packet);
}

// The packets may come from both pools. None may be NULL.
void packet_free_bulk(struct rte_mbuf *const *packets, unsigned count);

// A new packet that holds these bytes, or NULL.
struct rte_mbuf *packet_from_bytes(const void *bytes, unsigned size);

static inline uint8_t *packet_data(const struct rte_mbuf *packet)
{
    return (uint8_t *)packet->buf_addr + packet->data_off;
}

static inline void packet_set_size(struct rte_mbuf *packet, unsigned size)
{
    packet->pkt_len = size;
    packet->data_len = (uint16_t)size;
}

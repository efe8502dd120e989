// How the packet pools lie in memory. Only this folder needs to know.
//
// Each small buffer has a 4 KB page to itself, because a zero-copy AF_XDP frame may not cross
// one. Its place in the page varies, so that a burst's headers do not all want one cache set.
#pragma once

#include "dataplane/link/memory.h"

#define POOL_PAGE 4096U
#define POOL_XDP_HEADROOM 256 // the kernel's, in front of a received frame
#define POOL_CHUNK (POOL_XDP_HEADROOM + PACKET_SMALL_MAX) // what AF_XDP may fill
#define POOL_SMALL_ROOM (POOL_CHUNK + PACKET_TAILROOM)
// mlx5 maps a chunk of three times a power of two faster than any other below a page. That leaves
// fewer places in the page, and so costs every packet a little: only hosts with that driver get it.
#define POOL_WIDE_CHUNK 3072
#define POOL_OBJECT_HEADER CACHE_LINE // rte_mempool's, in front of each mbuf
#define POOL_COLOURS(room) \
    ((uint32_t)(POOL_PAGE - POOL_OBJECT_HEADER - sizeof(struct rte_mbuf) - (room)) / CACHE_LINE + 1)

struct pool_area {
    uint8_t *base;
    size_t size;
    bool wide; // each buffer has room for POOL_WIDE_CHUNK
};

// All the small buffers. It is the UMEM that a port's AF_XDP sockets with no staging share.
extern struct pool_area pool_small_area;

// Before DPDK starts, since its drivers could fill the table of pool types.
void pool_register(void);

// The bytes that the small buffers will take.
size_t pool_small_size(const struct msg_dp_start *start);

// With `dma`, the small buffers come from DPDK's heap, which is mapped for its devices.
// `node` is the NUMA node to prefer, or -1. Returns 0 or a negative errno.
int pool_create(const struct msg_dp_start *start, bool dma, int node);

// Anonymous memory for packets, or NULL. `flags` are added to mmap()'s.
void *pool_map(size_t size, int flags);

// The small buffer that holds this offset into pool_small_area.
static inline struct rte_mbuf *pool_buffer_at(uint64_t offset)
{
    uint32_t page = (uint32_t)(offset / POOL_PAGE);
    size_t colour = unlikely(pool_small_area.wide) ? page % POOL_COLOURS(POOL_WIDE_CHUNK)
                                                   : page % POOL_COLOURS(POOL_SMALL_ROOM);

    return (struct rte_mbuf *)(pool_small_area.base + (size_t)page * POOL_PAGE +
                               colour * CACHE_LINE + POOL_OBJECT_HEADER);
}

// The offset of a small buffer's first byte of room, without reading the mbuf.
static inline uint64_t pool_offset_of(const struct rte_mbuf *buffer)
{
    return (uint64_t)((const uint8_t *)(buffer + 1) - pool_small_area.base);
}

// Both free their argument, and return NULL if buffers are short.
struct rte_mbuf *pool_chain(struct rte_mbuf *packet); // to a chain of small buffers
struct rte_mbuf *pool_unchain(struct rte_mbuf *chain);

// Puts back the VLAN tags that a driver has stripped unasked, so that a frame cannot pass for
// another VLAN's. Returns false if they do not fit.
#define POOL_STRIPPED (RTE_MBUF_F_RX_VLAN_STRIPPED | RTE_MBUF_F_RX_QINQ_STRIPPED)
bool pool_restore_tags(struct rte_mbuf *frame);

// One AF_XDP socket: its rings, and the memory that they point into.
#pragma once

#include <linux/if_xdp.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Multi-buffer frames came with Linux 6.6, after Debian 12's headers.
#ifndef XDP_USE_SG
#define XDP_USE_SG (1 << 4)
#define XDP_PKT_CONTD (1 << 0)
#endif

#define XSK_RING_SIZE 2048U

// The kernel frees a closed socket's queue in the background.
#define XSK_RELEASE_TRIES 200
#define XSK_RELEASE_PAUSE_US 10000

// We are either the producer or the consumer, and the kernel is the other.
struct xsk_ring {
    uint32_t next; // our own index, which runs ahead of the shared one until it is published
    uint32_t mask; // one less than its size
    _Atomic uint32_t *ours, *kernels, *flags;
    void *entries;
    void *map;
    size_t map_size;
};

struct xsk_rings {
    struct xsk_ring *fill, *rx, *tx, *completion;
    uint32_t fill_size, rx_size; // powers of two
    bool sends;                  // otherwise it gets no transmit ring
};

struct xsk_memory {
    uint8_t *base;
    size_t size;
    unsigned chunk;
    bool unaligned; // a buffer may start anywhere
};

// These return 0 or a negative errno. `memory` is NULL for a socket that will share another's.
int xsk_set_up(int fd, const struct xsk_memory *memory, const struct xsk_rings *rings);
// `flags` are XDP_ZEROCOPY or XDP_COPY, and perhaps XDP_USE_SG. After a failure it may be retried.
int xsk_bind(int fd, unsigned ifindex, unsigned queue, unsigned flags);
// Takes the memory and the flags of `owner`, which is bound to another queue.
int xsk_bind_shared(int fd, unsigned ifindex, unsigned queue, int owner);

// A spare socket serves only to ask whether a queue is free, and is used up once it is.
int xsk_set_up_spare(int fd);
bool xsk_queue_is_free(int spare, unsigned ifindex, unsigned queue);

// Whether receiving and sending calls run the driver, in place of its interrupts.
bool xsk_polls_driver(int fd);
// Has the driver run by its interrupt, even for such a socket.
void xsk_wake_driver(int fd);

void xsk_ring_unmap(struct xsk_ring *ring);

// The frames that the kernel could not deliver, since the socket was made.
uint64_t xsk_drop_count(int fd);

static inline uint32_t xsk_ring_kernel_index(const struct xsk_ring *ring)
{
    return atomic_load_explicit(ring->kernels, memory_order_acquire);
}

static inline void xsk_ring_publish(struct xsk_ring *ring)
{
    atomic_store_explicit(ring->ours, ring->next, memory_order_release);
}

static inline bool xsk_ring_needs_wakeup(const struct xsk_ring *ring)
{
    return atomic_load_explicit(ring->flags, memory_order_relaxed) & XDP_RING_NEED_WAKEUP;
}

// For the fill and completion rings.
static inline uint64_t *xsk_ring_address(const struct xsk_ring *ring, uint32_t index)
{
    return (uint64_t *)ring->entries + (index & ring->mask);
}

// For the receive and transmit rings.
static inline struct xdp_desc *xsk_ring_descriptor(const struct xsk_ring *ring, uint32_t index)
{
    return (struct xdp_desc *)ring->entries + (index & ring->mask);
}

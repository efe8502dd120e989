// libxdp insists on creating its sockets, which takes a privilege that the dataplane has given up.
// So this sets up the ones that the supervisor sends.
#include "dataplane/link/xsk.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/util.h"

#ifndef XDP_MAX_TX_SKB_BUDGET
#define XDP_MAX_TX_SKB_BUDGET 9 // Linux 6.17
#endif

#define SPARE_SIZE 4096

static int set_option(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof(value)) < 0 ? -errno : 0;
}

static int map_ring(int fd, struct xsk_ring *ring, const struct xdp_ring_offset *layout,
                    off_t page_offset, size_t entry_size, bool we_produce)
{
    size_t size = layout->desc + (ring->mask + 1UL) * entry_size;
    uint8_t *map =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, page_offset);

    if (map == MAP_FAILED)
        return -errno;
    *ring = (struct xsk_ring){
        .mask = ring->mask,
        .ours = (void *)(map + (we_produce ? layout->producer : layout->consumer)),
        .kernels = (void *)(map + (we_produce ? layout->consumer : layout->producer)),
        .flags = (void *)(map + layout->flags),
        .entries = map + layout->desc,
        .map = map,
        .map_size = size,
    };
    return 0;
}

static int map_rings(int fd, const struct xsk_rings *rings)
{
    struct xdp_mmap_offsets layout;
    socklen_t size = sizeof(layout);

    if (getsockopt(fd, SOL_XDP, XDP_MMAP_OFFSETS, &layout, &size) < 0)
        return -errno;

    int error =
        map_ring(fd, rings->fill, &layout.fr, XDP_UMEM_PGOFF_FILL_RING, sizeof(uint64_t), true);

    if (error == 0)
        error = map_ring(fd, rings->completion, &layout.cr, XDP_UMEM_PGOFF_COMPLETION_RING,
                         sizeof(uint64_t), false);
    if (error == 0)
        error =
            map_ring(fd, rings->rx, &layout.rx, XDP_PGOFF_RX_RING, sizeof(struct xdp_desc), false);
    if (error == 0 && rings->sends)
        error =
            map_ring(fd, rings->tx, &layout.tx, XDP_PGOFF_TX_RING, sizeof(struct xdp_desc), true);
    return error;
}

static int make_ring(int fd, int option, struct xsk_ring *ring, uint32_t size)
{
    ring->mask = size - 1;
    return set_option(fd, SOL_XDP, option, (int)size);
}

static int register_memory(int fd, const struct xsk_memory *memory)
{
    struct xdp_umem_reg umem;

    memset(&umem, 0, sizeof(umem)); // newer kernels read its padding
    umem.addr = (uintptr_t)memory->base;
    umem.len = memory->size;
    umem.chunk_size = memory->chunk;
    umem.flags = memory->unaligned ? XDP_UMEM_UNALIGNED_CHUNK_FLAG : 0;
    return setsockopt(fd, SOL_XDP, XDP_UMEM_REG, &umem, sizeof(umem)) < 0 ? -errno : 0;
}

int xsk_set_up(int fd, const struct xsk_memory *memory, const struct xsk_rings *rings)
{
    int error = memory ? register_memory(fd, memory) : 0;

    if (error == 0)
        error = make_ring(fd, XDP_UMEM_FILL_RING, rings->fill, rings->fill_size);
    if (error == 0)
        error = make_ring(fd, XDP_RX_RING, rings->rx, rings->rx_size);
    if (error == 0)
        error = make_ring(fd, XDP_UMEM_COMPLETION_RING, rings->completion,
                          rings->sends ? XSK_RING_SIZE : 1);
    if (error == 0 && rings->sends)
        error = make_ring(fd, XDP_TX_RING, rings->tx, XSK_RING_SIZE);
    if (error < 0)
        return error;
    // Both only help copy mode, which otherwise sends 32 frames a call and has 90 in flight.
    set_option(fd, SOL_XDP, XDP_MAX_TX_SKB_BUDGET, 256);
    set_option(fd, SOL_SOCKET, SO_SNDBUF, 4 << 20);
    return map_rings(fd, rings);
}

static int try_bind(int fd, unsigned ifindex, unsigned queue, unsigned flags, int owner)
{
    struct sockaddr_xdp address = {
        .sxdp_family = AF_XDP,
        .sxdp_flags = (uint16_t)flags,
        .sxdp_ifindex = ifindex,
        .sxdp_queue_id = queue,
        .sxdp_shared_umem_fd = (uint32_t)owner,
    };

    return bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ? -errno : 0;
}

static int bind_when_free(int fd, unsigned ifindex, unsigned queue, unsigned flags, int owner)
{
    for (unsigned tries = 1;; tries++) {
        int error = try_bind(fd, ifindex, queue, flags, owner);

        if (error != -EBUSY || tries == XSK_RELEASE_TRIES)
            return error;
        usleep(XSK_RELEASE_PAUSE_US);
    }
}

int xsk_bind(int fd, unsigned ifindex, unsigned queue, unsigned flags)
{
    return bind_when_free(fd, ifindex, queue, flags | XDP_USE_NEED_WAKEUP, 0);
}

int xsk_bind_shared(int fd, unsigned ifindex, unsigned queue, int owner)
{
    return bind_when_free(fd, ifindex, queue, XDP_SHARED_UMEM, owner);
}

int xsk_set_up_spare(int fd)
{
    static const int rings[] = {XDP_UMEM_FILL_RING, XDP_UMEM_COMPLETION_RING, XDP_RX_RING};
    static _Alignas(SPARE_SIZE) uint8_t unused[SPARE_SIZE];
    int error = register_memory(fd, &(struct xsk_memory){unused, SPARE_SIZE, SPARE_SIZE});

    for (size_t i = 0; i < ARRAY_SIZE(rings) && error == 0; i++)
        error = set_option(fd, SOL_XDP, rings[i], 1);
    return error;
}

// Copy mode leaves the driver alone. An interface or a queue that has gone was stopped first.
bool xsk_queue_is_free(int spare, unsigned ifindex, unsigned queue)
{
    int error = try_bind(spare, ifindex, queue, XDP_COPY, 0);

    return error == 0 || error == -ENODEV || error == -EINVAL;
}

bool xsk_polls_driver(int fd)
{
    int on = 0;

    getsockopt(fd, SOL_SOCKET, SO_PREFER_BUSY_POLL, &on, &(socklen_t){sizeof(on)});
    return on;
}

void xsk_wake_driver(int fd)
{
    poll(&(struct pollfd){.fd = fd}, 1, 0);
}

void xsk_ring_unmap(struct xsk_ring *ring)
{
    if (ring->map)
        munmap(ring->map, ring->map_size);
}

uint64_t xsk_drop_count(int fd)
{
    struct xdp_statistics statistics = {0};
    socklen_t size = sizeof(statistics);

    getsockopt(fd, SOL_XDP, XDP_STATISTICS, &statistics, &size);
    return statistics.rx_dropped + statistics.rx_ring_full;
}

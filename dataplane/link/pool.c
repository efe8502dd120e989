// The packet pools: an rte_mempool type that places the buffers itself and reuses the most
// recently freed, which are still in the cache.
#include "dataplane/link/pool.h"

#include <linux/mempolicy.h>
#include <pthread.h>
#include <rte_ether.h>
#include <rte_malloc.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dataplane/shared/huge_page.h"

#define POOL_TYPE "penstock"
#define SMALL_CACHE 256
#define LARGE_CACHE 32
#define LARGE_STRIDE (65536UL + 35UL * CACHE_LINE) // an odd number of cache lines

struct rte_mempool *packet_pool_small, *packet_pool_large;
struct pool_area pool_small_area;
static atomic_bool ran_dry;

// Workers come here only when their own caches overflow or run dry. DPDK's rings and stacks spin
// for a thread that has been preempted, and ours need not have a CPU each.
struct free_stack {
    pthread_mutex_t lock;
    unsigned count;
    void *buffers[];
};

static int stack_create(struct rte_mempool *pool)
{
    struct free_stack *stack = rte_zmalloc(NULL, sizeof(*stack) + pool->size * sizeof(void *), 0);

    if (!stack)
        return -ENOMEM;
    pthread_mutex_init(&stack->lock, NULL);
    pool->pool_data = stack;
    return 0;
}

static void stack_destroy(struct rte_mempool *pool)
{
    rte_free(pool->pool_data);
}

static int stack_push(struct rte_mempool *pool, void *const *buffers, unsigned count)
{
    struct free_stack *stack = pool->pool_data;
    int error = -ENOBUFS;

    pthread_mutex_lock(&stack->lock);
    if (count <= pool->size - stack->count) {
        memcpy(stack->buffers + stack->count, buffers, count * sizeof(void *));
        stack->count += count;
        error = 0;
    }
    pthread_mutex_unlock(&stack->lock);
    return error;
}

static int stack_pop(struct rte_mempool *pool, void **buffers, unsigned count)
{
    struct free_stack *stack = pool->pool_data;
    int error = -ENOBUFS;

    pthread_mutex_lock(&stack->lock);
    if (count <= stack->count) {
        stack->count -= count;
        memcpy(buffers, stack->buffers + stack->count, count * sizeof(void *));
        error = 0;
    }
    pthread_mutex_unlock(&stack->lock);
    if (error)
        ran_dry = true;
    return error;
}

bool memory_has_run_dry(void)
{
    return atomic_exchange(&ran_dry, false);
}

static unsigned stack_count(const struct rte_mempool *pool)
{
    struct free_stack *stack = pool->pool_data;

    pthread_mutex_lock(&stack->lock);
    unsigned count = stack->count;
    pthread_mutex_unlock(&stack->lock);
    return count;
}

bool memory_is_short(const struct rte_mempool *pool)
{
    return stack_count(pool) <= pool->size / 8;
}

static rte_iova_t device_address(const void *buffer)
{
    const struct rte_memseg *segment = rte_mem_virt2memseg(buffer, NULL);

    return segment ? segment->iova + RTE_PTR_DIFF(buffer, segment->addr) : (uintptr_t)buffer;
}

static int place_buffers(struct rte_mempool *pool, unsigned count, void *base, rte_iova_t iova,
                         size_t size, rte_mempool_populate_obj_cb_t *add, void *argument)
{
    for (size_t i = 0; i < count; i++) {
        void *buffer = base == pool_small_area.base
                           ? (void *)pool_buffer_at(i * POOL_PAGE)
                           : (uint8_t *)base + i * LARGE_STRIDE + POOL_OBJECT_HEADER;

        add(pool, argument, buffer, device_address(buffer));
        stack_push(pool, &buffer, 1);
    }
    return (int)count;
}

void pool_register(void)
{
    rte_mempool_register_ops(&(struct rte_mempool_ops){
        .name = POOL_TYPE,
        .alloc = stack_create,
        .free = stack_destroy,
        .enqueue = stack_push,
        .dequeue = stack_pop,
        .get_count = stack_count,
        .populate = place_buffers,
    });
}

size_t pool_small_size(const struct msg_dp_start *start)
{
    // A larger machine has faster NICs, whose queues keep more buffers.
    size_t cpus = (size_t)RTE_MIN(RTE_MAX(sysconf(_SC_NPROCESSORS_ONLN), 1L), 32L);
    size_t each_worker = 2048;

    for (unsigned i = 0; i < start->dpdk_count; i++)
        each_worker += 3072 * (size_t)bond_device_count(start->dpdk[i].bond);
    return RTE_ALIGN_CEIL((6144 + 256 * cpus + each_worker * start->worker_count) * POOL_PAGE,
                          HUGE_PAGE);
}

void *pool_map(size_t size, int flags)
{
    void *base =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

    if (base == MAP_FAILED)
        return NULL;
    madvise(base, size, MADV_DONTDUMP); // it holds people's traffic in the clear
    return base;
}

static void *map_small_area(size_t size, int node)
{
    uint8_t *base = pool_map(size, MAP_HUGETLB | 21 << MAP_HUGE_SHIFT);

    if (!base) {
        base = pool_map(size + HUGE_PAGE, 0);
        if (!base)
            return NULL;
        base += -(uintptr_t)base % HUGE_PAGE;
        madvise(base, size, MADV_HUGEPAGE);
    }
    if (node >= 0 && node < 64) {
        unsigned long nodes = 1UL << node;

        syscall(SYS_mbind, base, size, MPOL_PREFERRED, &nodes, 65, 0);
    }
    return base;
}

static void *allocate_dma_area(size_t size, int node)
{
    void *base = rte_malloc_socket("packets", size, POOL_PAGE, node);

    return base ? base : rte_malloc("packets", size, POOL_PAGE);
}

static struct rte_mempool *create_pool(const char *name, const struct pool_area *area,
                                       size_t stride, uint16_t room, unsigned cache)
{
    struct rte_pktmbuf_pool_private layout = {.mbuf_data_room_size = room};
    // mlx5 would pin, and open to its device, every pool that has such an address.
    rte_iova_t iova = area == &pool_small_area ? (uintptr_t)area->base : RTE_BAD_IOVA;
    struct rte_mempool *pool =
        rte_mempool_create_empty(name, area->size / stride, sizeof(struct rte_mbuf) + room, cache,
                                 sizeof(layout), SOCKET_ID_ANY, RTE_MEMPOOL_F_NO_SPREAD);

    if (!pool)
        return NULL;
    if (pool->header_size != POOL_OBJECT_HEADER ||
        rte_mempool_set_ops_byname(pool, POOL_TYPE, NULL) < 0 ||
        rte_mempool_populate_iova(pool, (char *)area->base, iova, area->size, NULL, NULL) < 0) {
        rte_mempool_free(pool);
        return NULL;
    }
    rte_pktmbuf_pool_init(pool, &layout);
    rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
    return pool;
}

int pool_create(const struct msg_dp_start *start, bool dma, int node)
{
    struct pool_area *small = &pool_small_area;
    struct pool_area large = {.size = (768 + 256 * (size_t)start->worker_count) * LARGE_STRIDE};

    small->size = pool_small_size(start);
    small->wide = !dma && access("/sys/module/mlx5_core", F_OK) == 0;
    small->base = dma ? allocate_dma_area(small->size, node) : map_small_area(small->size, node);
    // No device sees these, so only the pages that packets reach ever become resident.
    large.base = pool_map(large.size, MAP_NORESERVE);
    if (!small->base || !large.base)
        return -ENOMEM;
    madvise(large.base, large.size, MADV_NOHUGEPAGE);

    packet_pool_small = create_pool("small", small, POOL_PAGE,
                                    small->wide ? POOL_WIDE_CHUNK : POOL_SMALL_ROOM, SMALL_CACHE);
    packet_pool_large = create_pool("large", &large, LARGE_STRIDE, UINT16_MAX, LARGE_CACHE);
    if (!packet_pool_small || !packet_pool_large)
        return -ENOMEM;

    // Drivers are told of less room than there is. That spares the tailroom, and memif has a
    // faster way for buffers of exactly its own size.
    struct rte_pktmbuf_pool_private *layout = rte_mempool_get_priv(packet_pool_small);

    layout->mbuf_data_room_size = RTE_PKTMBUF_HEADROOM + PACKET_SMALL_MAX;
    return 0;
}

void packet_free_bulk(struct rte_mbuf *const *packets, unsigned count)
{
    for (unsigned first = 0, end; first < count; first = end) {
        struct rte_mempool *pool = packets[first]->pool;

        for (end = first + 1; end < count && packets[end]->pool == pool; end++)
            continue;
        rte_mempool_put_bulk(pool, (void *const *)(packets + first), end - first);
    }
}

struct rte_mbuf *packet_from_bytes(const void *bytes, unsigned size)
{
    struct rte_mbuf *packet = packet_alloc(size);

    if (packet) {
        memcpy(packet_data(packet), bytes, size);
        packet_set_size(packet, size);
    }
    return packet;
}

struct rte_mbuf *pool_chain(struct rte_mbuf *packet)
{
    struct rte_mbuf *pieces[UINT16_MAX / PACKET_SMALL_MAX + 1];
    unsigned size = packet->data_len;
    unsigned count = size ? (size + PACKET_SMALL_MAX - 1) / PACKET_SMALL_MAX : 1;

    if (packet_alloc_bulk(pieces, count, PACKET_SMALL_MAX) < 0) {
        packet_free(packet);
        return NULL;
    }
    for (unsigned i = 0, done = 0; i < count; done += pieces[i++]->data_len) {
        packet_set_size(pieces[i], RTE_MIN(size - done, (unsigned)PACKET_SMALL_MAX));
        memcpy(packet_data(pieces[i]), packet_data(packet) + done, pieces[i]->data_len);
        pieces[i]->next = i + 1 < count ? pieces[i + 1] : NULL;
    }
    pieces[0]->nb_segs = (uint16_t)count;
    pieces[0]->pkt_len = size;
    pieces[0]->ol_flags = packet->ol_flags;
    pieces[0]->tx_offload = packet->tx_offload;
    packet_free(packet);
    return pieces[0];
}

struct rte_mbuf *pool_unchain(struct rte_mbuf *chain)
{
    unsigned size = 0;

    for (const struct rte_mbuf *piece = chain; piece; piece = piece->next)
        size += piece->data_len;

    struct rte_mbuf *packet = packet_alloc(size);

    if (packet) {
        for (const struct rte_mbuf *piece = chain; piece; piece = piece->next) {
            memcpy(packet_data(packet) + packet->data_len, packet_data(piece), piece->data_len);
            packet_set_size(packet, packet->data_len + piece->data_len);
        }
        packet->ol_flags = chain->ol_flags;
    }
    rte_pktmbuf_free(chain);
    return packet;
}

bool pool_restore_tags(struct rte_mbuf *frame)
{
    const uint8_t *tag = packet_data(frame) + offsetof(struct rte_ether_hdr, ether_type);
    uint64_t stripped = frame->ol_flags & POOL_STRIPPED;

    frame->ol_flags &= ~POOL_STRIPPED;
    if (frame->data_len < RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN)
        return false;

    // A driver may call a tag stripped that it has only noted.
    bool in_place = load_be16(tag) == RTE_ETHER_TYPE_VLAN && load_be16(tag + 2) == frame->vlan_tci;

    if ((stripped & RTE_MBUF_F_RX_VLAN_STRIPPED) && !in_place && rte_vlan_insert(&frame) < 0)
        return false;
    frame->vlan_tci = frame->vlan_tci_outer;
    return !(stripped & RTE_MBUF_F_RX_QINQ_STRIPPED) || rte_vlan_insert(&frame) == 0;
}

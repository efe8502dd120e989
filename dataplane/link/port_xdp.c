// A port on a NIC that the kernel keeps, with an AF_XDP socket on each of its queues.
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/log.h"
#include "dataplane/link/driver.h"
#include "dataplane/link/loan.h"
#include "dataplane/link/pool.h"
#include "dataplane/link/port.h"
#include "dataplane/link/staging.h"
#include "dataplane/link/xsk.h"

#define FILL_BATCH 32U
#define DROP_CHECK_POLLS 16384
#define DROP_CHECK_SOON 8
// A driver that has made its queues anew is out of busy polling's reach, and must still be woken.
#define WAKE_POLLS 256

// With zero-copy, the host's own packets arrive in our buffers too. So a queue is lent enough to
// fill our ring and the driver's, and then the driver never lacks one, however long we stall.
#define ZERO_COPY_RX_RING 1024U
#define ZERO_COPY_SLACK 256U // for those that we have taken and not yet replaced

// Queues leave this many in the pool for each worker, and twice as many besides.
#define POOL_RESERVE 1024U

// Drivers may keep 320 bytes of a buffer for the kernel's own use, and chain as few as eight.
#define SINGLE_BUFFER_MTU (PACKET_SMALL_MAX - 320 - FRAME_OVERHEAD)
#define MULTI_BUFFER_MTU 13000

struct xdp_queue {
    // The receiving worker's.
    alignas(CACHE_LINE) struct xsk_ring fill;
    struct xsk_ring rx;
    int fd;
    bool busy;               // its worker runs the driver
    unsigned depth;          // the buffers that it keeps for receiving
    struct staging *staging; // NULL if those are the pool's
    unsigned polls_to_drop_check;
    uint64_t drops_counted;
    // The sending worker's.
    alignas(CACHE_LINE) struct xsk_ring tx;
    struct xsk_ring completion;
    uint32_t tx_taken; // the kernel's index at the last push
};

struct xdp_port {
    struct port port;
    struct loan *loan;
    uint16_t lent;  // the loan's mark
    int pool_owner; // a bound socket that has the pool, or -1
    struct xdp_queue queues[];
};

static struct xdp_port *xdp_port_of(const struct port *port)
{
    return CONTAINER_OF(port, struct xdp_port, port);
}

static bool has_room(const struct xdp_queue *queue)
{
    return queue->fill.next - queue->rx.next + FILL_BATCH <= queue->depth;
}

static void refill(const struct xdp_port *xdp, struct xdp_queue *queue)
{
    struct rte_mbuf *buffers[FILL_BATCH];
    uint32_t first = queue->fill.next;

    while (has_room(queue) &&
           rte_mempool_get_bulk(packet_pool_small, (void **)buffers, FILL_BATCH) == 0) {
        for (unsigned i = 0; i < FILL_BATCH; i++) {
            buffers[i]->port = xdp->lent;
            *xsk_ring_address(&queue->fill, queue->fill.next++) = pool_offset_of(buffers[i]);
        }
    }
    if (queue->fill.next != first)
        xsk_ring_publish(&queue->fill);
}

static uint64_t offset_of(const struct xdp_desc *descriptor)
{
    return (descriptor->addr & XSK_UNALIGNED_BUF_ADDR_MASK) +
           (descriptor->addr >> XSK_UNALIGNED_BUF_OFFSET_SHIFT);
}

static struct rte_mbuf *take_buffer(const struct xdp_desc *descriptor)
{
    uint64_t offset = offset_of(descriptor);
    struct rte_mbuf *buffer = pool_buffer_at(offset);

    rte_prefetch0(pool_small_area.base + offset);
    buffer->port = RTE_MBUF_PORT_INVALID;
    packet_reset(buffer, offset - pool_offset_of(buffer), descriptor->len);
    return buffer;
}

// For a frame that is too long for a small buffer, or in pieces, which are published together.
static struct rte_mbuf *take_chain(struct xdp_queue *queue, struct rte_mbuf *head, bool more,
                                   uint32_t end)
{
    for (struct rte_mbuf *tail = head; more && queue->rx.next != end; tail = tail->next) {
        const struct xdp_desc *descriptor = xsk_ring_descriptor(&queue->rx, queue->rx.next++);

        tail->next = take_buffer(descriptor);
        head->nb_segs++;
        more = descriptor->options & XDP_PKT_CONTD;
    }
    return pool_unchain(head);
}

// Asking takes a system call, so it is done soon only after the queue was nearly full.
static void count_overflow(struct xdp_queue *queue, uint32_t end, struct worker_counters *counters)
{
    bool nearly_full = end - queue->rx.next + 2 * FILL_BATCH > queue->rx.mask ||
                       queue->fill.next - end < FILL_BATCH;

    if (nearly_full && queue->polls_to_drop_check > DROP_CHECK_SOON)
        queue->polls_to_drop_check = DROP_CHECK_SOON;
    if (queue->polls_to_drop_check-- > 0)
        return;

    uint64_t drops = xsk_drop_count(queue->fd);

    if (drops > queue->drops_counted) {
        count_drops(counters, DROP_PORT_RECEIVE, drops - queue->drops_counted);
        queue->drops_counted = drops;
    }
    queue->polls_to_drop_check = DROP_CHECK_POLLS;
}

// While the pool is dry, frames are dropped and their buffers lent again.
static void hand_back(struct xdp_queue *queue, uint32_t end, struct worker_counters *counters)
{
    while (queue->rx.next != end) {
        const struct xdp_desc *descriptor = xsk_ring_descriptor(&queue->rx, queue->rx.next++);

        *xsk_ring_address(&queue->fill, queue->fill.next++) =
            pool_offset_of(pool_buffer_at(offset_of(descriptor)));
        count_drops(counters, DROP_NO_BUFFER, !(descriptor->options & XDP_PKT_CONTD));
    }
    xsk_ring_publish(&queue->fill);
}

static unsigned receive_in_place(const struct xdp_port *xdp, struct xdp_queue *queue, uint32_t end,
                                 struct rte_mbuf **frames, unsigned max,
                                 struct worker_counters *counters)
{
    uint32_t first = queue->rx.next;
    unsigned count = 0;

    if (unlikely(has_room(queue)))
        refill(xdp, queue);
    if (xdp->port.state.zero_copy && queue->fill.next - first + ZERO_COPY_SLACK / 2 < queue->depth)
        hand_back(queue, end, counters);
    while (count < max && queue->rx.next != end) {
        const struct xdp_desc *descriptor = xsk_ring_descriptor(&queue->rx, queue->rx.next++);
        struct rte_mbuf *frame = take_buffer(descriptor);

        if (unlikely((descriptor->options & XDP_PKT_CONTD) || descriptor->len > PACKET_SMALL_MAX))
            frame = take_chain(queue, frame, descriptor->options & XDP_PKT_CONTD, end);
        if (likely(frame))
            frames[count++] = frame;
        else
            count_drops(counters, DROP_NO_BUFFER, 1);
    }
    if (queue->rx.next != first)
        xsk_ring_publish(&queue->rx);
    refill(xdp, queue);
    return count;
}

static bool xdp_is_quiet(const struct port *port, unsigned index)
{
    const struct xdp_queue *queue = &xdp_port_of(port)->queues[index];

    return xsk_ring_kernel_index(&queue->rx) == queue->rx.next && !has_room(queue) &&
           queue->polls_to_drop_check > DROP_CHECK_SOON && !queue->busy &&
           !(port->state.zero_copy && xsk_ring_needs_wakeup(&queue->fill));
}

static unsigned xdp_receive(struct port *port, unsigned index, struct rte_mbuf **frames,
                            unsigned max, struct worker_counters *counters)
{
    struct xdp_port *xdp = xdp_port_of(port);
    struct xdp_queue *queue = &xdp->queues[index];
    uint32_t end = xsk_ring_kernel_index(&queue->rx);
    unsigned count = 0;

    if (queue->busy && queue->rx.next == end) {
        recv(queue->fd, NULL, 0, MSG_DONTWAIT);
        if (xsk_ring_needs_wakeup(&queue->fill) && queue->polls_to_drop_check % WAKE_POLLS == 0)
            xsk_wake_driver(queue->fd);
        end = xsk_ring_kernel_index(&queue->rx);
    }
    count_overflow(queue, end, counters);
    if (!queue->staging)
        count = receive_in_place(xdp, queue, end, frames, max, counters);
    else if (queue->rx.next != end)
        count =
            staging_receive(queue->staging, &queue->rx, end, &queue->fill, frames, max, counters);
    if (xsk_ring_needs_wakeup(&queue->fill) && !queue->busy)
        recv(queue->fd, NULL, 0, MSG_DONTWAIT);
    return count;
}

static unsigned xdp_enqueue(struct port *port, unsigned index, struct rte_mbuf **frames,
                            unsigned count)
{
    struct xdp_port *xdp = xdp_port_of(port);
    struct xdp_queue *queue = &xdp->queues[index];
    unsigned taken = 0;

    if (queue->staging)
        return staging_enqueue(queue->staging, &queue->tx, frames, count);
    // Counting up to the completions, not the kernel's index, keeps that ring from filling too.
    while (taken < count &&
           queue->tx.next - queue->completion.next + frames[taken]->nb_segs <= XSK_RING_SIZE) {
        struct rte_mbuf *piece = frames[taken++];

        for (unsigned left = piece->nb_segs; left > 0; left--) {
            *xsk_ring_descriptor(&queue->tx, queue->tx.next++) = (struct xdp_desc){
                .addr = pool_offset_of(piece) + piece->data_off,
                .len = piece->data_len,
                .options = left > 1 ? XDP_PKT_CONTD : 0,
            };
            piece->port = xdp->lent;
            if (unlikely(left > 1)) { // each piece completes, and is freed, by itself
                struct rte_mbuf *next = piece->next;

                piece->next = NULL;
                piece->nb_segs = 1;
                piece = next;
            }
        }
    }
    xsk_ring_publish(&queue->tx);
    return taken;
}

static void collect_sent(struct xdp_queue *queue)
{
    struct xsk_ring *ring = &queue->completion;
    uint32_t end = xsk_ring_kernel_index(ring);

    while (ring->next != end) {
        struct rte_mbuf *buffers[PORT_BURST];
        unsigned count = RTE_MIN(end - ring->next, (unsigned)PORT_BURST);

        for (unsigned i = 0; i < count; i++) {
            buffers[i] = pool_buffer_at(*xsk_ring_address(ring, ring->next++));
            buffers[i]->port = RTE_MBUF_PORT_INVALID;
        }
        rte_mempool_put_bulk(packet_pool_small, (void **)buffers, count);
        xsk_ring_publish(ring);
    }
}

// In copy mode the call itself sends, and stops at its budget or at a frame that the device drops.
static void send_copies(struct xdp_queue *queue, struct worker_counters *counters)
{
    uint32_t taken = xsk_ring_kernel_index(&queue->tx);

    while (taken != queue->tx.next) {
        uint32_t before = taken;

        if (send(queue->fd, NULL, 0, MSG_DONTWAIT) < 0 && errno == EBUSY)
            count_drops(counters, DROP_PORT_FULL, 1);
        taken = xsk_ring_kernel_index(&queue->tx);
        if (taken == before)
            break;
    }
}

// Busy polling runs the receive queue's handler, and some drivers send in another.
static void send_in_place(struct xdp_queue *queue)
{
    uint32_t taken = xsk_ring_kernel_index(&queue->tx);

    if (taken == queue->tx.next || !xsk_ring_needs_wakeup(&queue->tx))
        return;
    send(queue->fd, NULL, 0, MSG_DONTWAIT);
    if (queue->busy && xsk_ring_kernel_index(&queue->tx) == taken)
        xsk_wake_driver(queue->fd);
}

static struct push_result xdp_push(struct port *port, unsigned index,
                                   struct worker_counters *counters)
{
    struct xdp_queue *queue = &xdp_port_of(port)->queues[index];
    uint32_t before = queue->tx_taken;

    if (port->state.zero_copy)
        send_in_place(queue);
    else
        send_copies(queue, counters);
    if (queue->staging)
        staging_collect(queue->staging, &queue->completion);
    else
        collect_sent(queue);
    queue->tx_taken = xsk_ring_kernel_index(&queue->tx);
    return (struct push_result){
        .moved = queue->tx_taken - before,
        .waiting = queue->tx.next - queue->tx_taken,
        .in_flight = queue->completion.next != queue->tx.next,
    };
}

static int xdp_queue_fd(const struct port *port, unsigned index)
{
    return xdp_port_of(port)->queues[index].fd;
}

static bool xdp_arm(struct port *port, unsigned index)
{
    const struct xdp_queue *queue = &xdp_port_of(port)->queues[index];

    return xsk_ring_kernel_index(&queue->rx) == queue->rx.next;
}

// The interface is the kernel's, and the sockets take whatever max_mtu allows.
static int xdp_set_mtu(struct port *port, unsigned mtu)
{
    return 0;
}

static void xdp_close(struct port *port)
{
    struct xdp_port *xdp = xdp_port_of(port);

    for (unsigned i = 0; i < port->state.queue_count; i++) {
        struct xdp_queue *queue = &xdp->queues[i];

        xsk_ring_unmap(&queue->fill);
        xsk_ring_unmap(&queue->rx);
        xsk_ring_unmap(&queue->tx);
        xsk_ring_unmap(&queue->completion);
        close(queue->fd);
        staging_free(queue->staging);
    }
    if (xdp->loan)
        loan_end(xdp->loan);
    free(xdp);
}

static const struct port_driver xdp_driver = {
    .receive = xdp_receive,
    .enqueue = xdp_enqueue,
    .push = xdp_push,
    .queue_fd = xdp_queue_fd,
    .arm = xdp_arm,
    .set_mtu = xdp_set_mtu,
    .close = xdp_close,
    .is_quiet = xdp_is_quiet,
};

// Returns the best flags that the kernel and the NIC's driver accept, or a negative errno.
static int bind_first_queue(int fd, const struct msg_port *request)
{
    static const int modes[] = {XDP_ZEROCOPY | XDP_USE_SG, XDP_ZEROCOPY, XDP_COPY | XDP_USE_SG,
                                XDP_COPY};
    int error = -EMSGSIZE;

    for (size_t i = 0; i < ARRAY_SIZE(modes) && error != -EBUSY; i++) {
        if ((modes[i] & XDP_ZEROCOPY) && !request->zero_copy_ring)
            continue;
        if (request->mtu > (modes[i] & XDP_USE_SG ? MULTI_BUFFER_MTU : SINGLE_BUFFER_MTU))
            continue;
        error = xsk_bind(fd, request->ifindex, 0, modes[i]);
        if (error == 0)
            return modes[i];
    }
    // That is how a kernel without multi-buffer frames answers.
    return error == -EINVAL && request->mtu > SINGLE_BUFFER_MTU ? -EMSGSIZE : error;
}

// `driver_ring` is 0 for copy mode. Only a queue that sends may use the pool, so that the kernel's
// records of it grow with the workers and not with the NIC.
static int set_up_queue(struct xdp_port *xdp, unsigned index, unsigned driver_ring)
{
    struct xdp_queue *queue = &xdp->queues[index];
    struct xsk_memory pool = {pool_small_area.base, pool_small_area.size,
                              pool_small_area.wide ? POOL_WIDE_CHUNK : POOL_CHUNK, true};
    struct xsk_rings rings = {&queue->fill,
                              &queue->rx,
                              &queue->tx,
                              &queue->completion,
                              .rx_size = driver_ring ? ZERO_COPY_RX_RING : XSK_RING_SIZE,
                              .sends = index < xdp->port.sender_count};
    unsigned reserve = POOL_RESERVE * (2 + xdp->port.worker_count);

    queue->depth = rings.rx_size + (driver_ring ? driver_ring + ZERO_COPY_SLACK : 0);
    rings.fill_size = rte_align32pow2(queue->depth);
    if (!rings.sends || rte_mempool_avail_count(packet_pool_small) < queue->depth + reserve) {
        queue->staging = staging_new(queue->depth, rings.sends, driver_ring);
        if (!queue->staging)
            return -ENOMEM;
    }

    const struct xsk_memory *unless_shared = xdp->pool_owner < 0 ? &pool : NULL;
    int error = xsk_set_up(queue->fd,
                           queue->staging ? staging_memory(queue->staging) : unless_shared, &rings);

    queue->busy = xsk_polls_driver(queue->fd);
    if (error == 0 && queue->staging)
        staging_lend(queue->staging, &queue->fill);
    else if (error == 0)
        refill(xdp, queue);
    return error;
}

static int open_queues(struct xdp_port *xdp, const struct msg_port *request)
{
    struct msg_port_state *state = &xdp->port.state;
    int mode = 0;

    xdp->lent = loan_mark(xdp->loan);
    for (unsigned i = 0; i < state->queue_count; i++) {
        struct xdp_queue *queue = &xdp->queues[i];
        int result = set_up_queue(xdp, i, mode & XDP_COPY ? 0 : request->zero_copy_ring);

        if (result < 0)
            return result;
        if (i == 0)
            result = mode = bind_first_queue(queue->fd, request);
        else if (queue->staging || xdp->pool_owner < 0)
            result = xsk_bind(queue->fd, request->ifindex, i, mode);
        else
            result = xsk_bind_shared(queue->fd, request->ifindex, i, xdp->pool_owner);
        if (result < 0)
            return result;
        if (!queue->staging) {
            loan_add_queue(xdp->loan, i);
            xdp->pool_owner = queue->fd;
        }
        state->zero_copy = (mode & XDP_ZEROCOPY) != 0;
    }
    state->link_up = 1;
    state->max_mtu = mode & XDP_USE_SG ? MULTI_BUFFER_MTU : SINGLE_BUFFER_MTU;
    return 0;
}

int port_open_xdp(struct port **port, const struct msg_port *request, const int *sockets,
                  unsigned socket_count, unsigned worker_count)
{
    if (socket_count == 0)
        return -EINVAL;

    struct xdp_port *xdp = port_create(sizeof(*xdp) + socket_count * sizeof(xdp->queues[0]),
                                       &xdp_driver, request->port, request->name, worker_count);

    if (!xdp) {
        for (unsigned i = 0; i < socket_count; i++)
            close(sockets[i]);
        return -ENOMEM;
    }
    loans_wait(request->ifindex); // or the pool would seem to have no room
    xdp->loan = loan_new(request->ifindex);
    xdp->pool_owner = -1;
    xdp->port.mtu = request->mtu;
    // The kernel sends nothing for a socket whose queue only receives.
    port_set_queue_counts(&xdp->port, socket_count,
                          RTE_MIN(RTE_MAX(request->send_queues, 1U), socket_count));
    for (unsigned i = 0; i < socket_count; i++)
        xdp->queues[i].fd = sockets[i];

    int error = xdp->loan ? open_queues(xdp, request) : -ENOMEM;

    if (error < 0) {
        // The supervisor tells the user, along with what it will do instead.
        log_debug("%s: cannot set up AF_XDP: %s", xdp->port.name, strerror(-error));
        xdp_close(&xdp->port);
        return error;
    }
    *port = &xdp->port;
    return 0;
}

#include "dataplane/link/dpdk/queue.h"

#include <rte_ip.h>
#include <rte_udp.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "dataplane/link/pool.h"

#define OWN_SLOTS 8          // of the backlog, for ethdev_send_own()
#define WRITE_BACK_NS 100000 // the drivers have their devices wait for up to 32 us

static bool is_usable(const struct ethdev *ethdev)
{
    return atomic_load_explicit(&ethdev->usable, memory_order_acquire);
}

static bool is_up(const struct ethdev *ethdev)
{
    return atomic_load_explicit(&ethdev->up, memory_order_acquire);
}

static unsigned receive_raw(struct ethdev *ethdev, unsigned index, struct rte_mbuf **frames,
                            unsigned max)
{
    struct ethdev_queue *queue = &ethdev->queues[index];
    unsigned count = 0;

    if (likely(queue->early_next == queue->early_count))
        return is_usable(ethdev) ? rte_eth_rx_burst(ethdev->id, index, frames, max) : 0;
    while (count < max && queue->early_next < queue->early_count)
        frames[count++] = queue->early[queue->early_next++];
    return count;
}

unsigned ethdev_receive(struct ethdev *ethdev, unsigned index, struct rte_mbuf **frames,
                        unsigned max, struct worker_counters *counters)
{
    struct ethdev_queue *queue = &ethdev->queues[index];
    unsigned count = receive_raw(ethdev, index, frames, max), kept = 0;
    uint64_t missed = counter_get(&ethdev->missed);

    if (unlikely(index == 0 && missed > queue->missed_counted)) {
        count_drops(counters, DROP_PORT_RECEIVE, missed - queue->missed_counted);
        queue->missed_counted = missed;
    }
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *frame = frames[i];

        if (unlikely(frame->ol_flags & POOL_STRIPPED) && !pool_restore_tags(frame)) {
            count_drops(counters, DROP_MALFORMED, 1);
            rte_pktmbuf_free(frame);
            continue;
        }
        if (unlikely(frame->nb_segs > 1 || frame->data_len > PACKET_SMALL_MAX)) {
            frame = pool_unchain(frame);
            if (!frame) {
                count_drops(counters, DROP_NO_BUFFER, 1);
                continue;
            }
        }
        rte_prefetch0(packet_data(frame));
        frames[kept++] = frame;
    }
    return kept;
}

static struct rte_udp_hdr *udp_of(const struct rte_mbuf *frame)
{
    return (struct rte_udp_hdr *)(packet_data(frame) + frame->l2_len + frame->l3_len);
}

// For a device that offers the UDP checksum, but not in both families.
static void sum_in_software(struct rte_mbuf *frame)
{
    const void *ip = packet_data(frame) + frame->l2_len;
    unsigned start = frame->l2_len + frame->l3_len;
    uint16_t sum = 0;

    udp_of(frame)->dgram_cksum = frame->ol_flags & RTE_MBUF_F_TX_IPV6 ? rte_ipv6_phdr_cksum(ip, 0)
                                                                      : rte_ipv4_phdr_cksum(ip, 0);
    rte_raw_cksum_mbuf(frame, start, frame->pkt_len - start, &sum);
    udp_of(frame)->dgram_cksum = sum == 0xffff ? sum : (uint16_t)~sum;
    frame->ol_flags = 0;
}

// Besides checksums, this finds the frames that would make an Intel NIC shut its queue.
unsigned ethdev_enqueue(struct ethdev *ethdev, unsigned index, struct rte_mbuf **frames,
                        unsigned count)
{
    struct ethdev_queue *queue = &ethdev->queues[index];
    uint32_t tail = queue->tail, waiting = tail - queue->head;

    if (!is_up(ethdev) || waiting >= ETHDEV_BACKLOG - OWN_SLOTS)
        return 0;
    count = RTE_MIN(count, ETHDEV_BACKLOG - OWN_SLOTS - waiting);
    for (unsigned i = 0; unlikely(ethdev->quirks->sums_pseudo_header) && i < count; i++) {
        frames[i]->packet_type = 0;
        if (frames[i]->ol_flags & RTE_MBUF_F_TX_L4_MASK)
            udp_of(frames[i])->dgram_cksum = 0;
    }
    for (unsigned done = 0; done < count;) {
        unsigned end = done + rte_eth_tx_prepare(ethdev->id, index, frames + done, count - done);

        while (done < end)
            queue->backlog[tail++ % ETHDEV_BACKLOG] = frames[done++];
        if (likely(done == count))
            break;
        if (frames[done]->ol_flags & RTE_MBUF_F_TX_L4_MASK) {
            sum_in_software(frames[done]);
        } else {
            rte_pktmbuf_free(frames[done++]);
            queue->refused++;
        }
    }
    queue->tail = tail;
    return count;
}

static unsigned transmit(struct ethdev *ethdev, unsigned index)
{
    struct ethdev_queue *queue = &ethdev->queues[index];
    unsigned moved = 0;

    while (queue->head != queue->tail) {
        unsigned first = queue->head % ETHDEV_BACKLOG;
        unsigned sent =
            rte_eth_tx_burst(ethdev->id, index, queue->backlog + first,
                             RTE_MIN(queue->tail - queue->head, ETHDEV_BACKLOG - first));

        if (sent == 0)
            return moved;
        queue->head += sent;
        moved += sent;
    }
    queue->head = queue->tail = 0; // the next burst will be in one piece, and in the cache
    return moved;
}

struct push_result ethdev_push(struct ethdev *ethdev, unsigned index,
                               struct worker_counters *counters)
{
    struct ethdev_queue *queue = &ethdev->queues[index];

    if (unlikely(queue->refused)) {
        count_drops(counters, DROP_MALFORMED, queue->refused);
        queue->refused = 0;
    }
    if (unlikely(!is_up(ethdev))) {
        count_drops(counters, DROP_PORT_FULL, queue->tail - queue->head);
        while (queue->head != queue->tail)
            rte_pktmbuf_free(queue->backlog[queue->head++ % ETHDEV_BACKLOG]);
    }

    unsigned moved = transmit(ethdev, index);

    return (struct push_result){.moved = moved, .waiting = queue->tail - queue->head};
}

void ethdev_send_own(struct ethdev *ethdev, const void *frame, unsigned size)
{
    struct ethdev_queue *queue = &ethdev->queues[0];

    if (!is_up(ethdev))
        return;
    transmit(ethdev, 0);

    struct rte_mbuf *packet =
        queue->tail - queue->head < ETHDEV_BACKLOG ? packet_from_bytes(frame, size) : NULL;

    if (packet)
        queue->backlog[queue->tail++ % ETHDEV_BACKLOG] = packet;
    transmit(ethdev, 0);
}

bool ethdev_arm(struct ethdev *ethdev, unsigned index)
{
    struct ethdev_queue *queue = &ethdev->queues[index];

    if (!ethdev->interrupts || !is_usable(ethdev))
        return true;
    if (!queue->armed) {
        pthread_mutex_lock(&ethdev->interrupt_lock);
        rte_eth_dev_rx_intr_enable(ethdev->id, index);
        pthread_mutex_unlock(&ethdev->interrupt_lock);
        queue->armed = true;
        // Enabling forgets the interrupt of a frame that has come but does not show yet. So the
        // worker looks once more, and the queue stays armed meanwhile.
        if (ethdev->quirks->late_write_back)
            timerfd_settime(queue->timer_fd, 0,
                            &(struct itimerspec){.it_value.tv_nsec = WRITE_BACK_NS}, NULL);
    }
    // A frame that came just before raised no interrupt, and receiving is the only way to find it
    // that every driver has.
    if (queue->early_next == queue->early_count) {
        queue->early_next = 0;
        queue->early_count = rte_eth_rx_burst(ethdev->id, index, queue->early, ETHDEV_EARLY_BURST);
    }
    return queue->early_next == queue->early_count;
}

void ethdev_disarm(struct ethdev *ethdev, unsigned index)
{
    struct ethdev_queue *queue = &ethdev->queues[index];
    const struct quirks *quirks = ethdev->quirks;
    uint64_t count;

    if (!ethdev->interrupts || !is_usable(ethdev) || !queue->armed)
        return;
    // These devices mask an interrupt as they raise it, so one that stays armed costs little.
    if (quirks->late_write_back) {
        (void)!read(queue->timer_fd, &count, sizeof(count));
        if (read(queue->interrupt_fd, &count, sizeof(count)) < 0)
            return;
    }
    pthread_mutex_lock(&ethdev->interrupt_lock);
    rte_eth_dev_rx_intr_disable(ethdev->id, index);
    pthread_mutex_unlock(&ethdev->interrupt_lock);
    queue->armed = false;
    if (!quirks->late_write_back && !quirks->reads_own_events)
        (void)!read(queue->interrupt_fd, &count, sizeof(count));
}

// What all ports have in common: the choice of transmit queue, its lock, and the counting.
#include "dataplane/link/port.h"

#include <rte_ip.h>
#include <rte_udp.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "dataplane/link/driver.h"
#include "dataplane/link/pool.h"

// A queue that takes nothing for this long is dead rather than congested, and must not hold back
// the traffic of other ports.
#define STALL_MS 100

void *port_create(size_t size, const struct port_driver *driver, unsigned number, const char *name,
                  unsigned worker_count)
{
    struct port *port = aligned_alloc(CACHE_LINE, RTE_ALIGN_CEIL(size, CACHE_LINE));

    if (!port)
        return NULL;
    memset(port, 0, size);
    port->driver = driver;
    port->state.port = number;
    port->worker_count = worker_count;
    (void)snprintf(port->name, sizeof(port->name), "%.*s", IFNAMSIZ - 1, name);
    for (unsigned i = 0; i < MAX_WORKERS; i++)
        pthread_mutex_init(&port->senders[i].lock, NULL);
    return port;
}

void port_set_queue_counts(struct port *port, unsigned receiving, unsigned sending)
{
    port->state.queue_count = receiving;
    port->sender_count = RTE_MIN(sending, port->worker_count);
    port->shared = sending < port->worker_count;
}

void port_close(struct port *port)
{
    if (!port)
        return;
    mirror_destroy(port->mirror);
    port->driver->close(port);
}

const struct msg_port_state *port_state(const struct port *port)
{
    return &port->state;
}

bool port_poll_link(struct port *port)
{
    return port->driver->poll_link && port->driver->poll_link(port);
}

int port_set_mtu(struct port *port, unsigned mtu)
{
    if (mtu == port->mtu)
        return 0;
    if (mtu > port->state.max_mtu) {
        log_warning("%s: the fast path carries an MTU of at most %u here, not %u", port->name,
                    port->state.max_mtu, mtu);
        if (!port_is_dpdk(port))
            return -EMSGSIZE;
        mtu = port->state.max_mtu;
    }
    int error = port->driver->set_mtu(port, mtu);

    if (error == 0)
        port->mtu = mtu;
    return error;
}

unsigned port_queue_count(const struct port *port)
{
    return port->state.queue_count;
}

bool port_is_dpdk(const struct port *port)
{
    return port->driver->poll_link != NULL;
}

bool port_is_quiet(const struct port *port, unsigned queue)
{
    return port->driver->is_quiet && port->driver->is_quiet(port, queue);
}

unsigned port_receive(struct port *port, unsigned queue, struct rte_mbuf **frames, unsigned max,
                      struct worker_counters *counters)
{
    return port->driver->receive(port, queue, frames, max, counters);
}

static void push(struct port *port, unsigned queue, struct worker_counters *counters)
{
    struct port_sender *sender = &port->senders[queue];
    struct push_result result = port->driver->push(port, queue, counters);
    unsigned waiting = result.waiting;

    if (waiting == 0 || result.moved > 0)
        sender->stalled_since_ms = 0;
    else if (sender->stalled_since_ms == 0)
        sender->stalled_since_ms = clock_ms();
    else if (clock_ms() - sender->stalled_since_ms > STALL_MS)
        waiting = 0;
    atomic_store_explicit(&sender->waiting, waiting, memory_order_relaxed);
    atomic_store_explicit(&sender->unfinished, result.waiting > 0 || result.in_flight,
                          memory_order_relaxed);
}

// Returns the frame in a form that a device can read, or NULL after dropping it.
static struct rte_mbuf *fit_frame(const struct port *port, struct rte_mbuf *frame,
                                  struct worker_counters *counters)
{
    if (frame->data_len > port->mtu + FRAME_OVERHEAD) {
        count_drops(counters, DROP_TOO_BIG, 1);
        packet_free(frame);
        return NULL;
    }
    if (frame->data_len <= PACKET_SMALL_MAX && frame->pool == packet_pool_small)
        return frame;
    frame = pool_chain(frame);
    if (!frame)
        count_drops(counters, DROP_NO_BUFFER, 1);
    return frame;
}

static void transmit_burst(struct port *port, unsigned queue, struct rte_mbuf **frames,
                           unsigned count, enum way way, struct worker_counters *counters)
{
    struct rte_mbuf *ready[PORT_BURST];
    unsigned ready_count = 0;
    uint64_t bytes = 0;

    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *frame = fit_frame(port, frames[i], counters);

        if (frame) {
            bytes += frame->pkt_len;
            ready[ready_count++] = frame;
        }
    }
    unsigned taken = port->driver->enqueue(port, queue, ready, ready_count);

    if (taken < ready_count) {
        push(port, queue, counters);
        taken += port->driver->enqueue(port, queue, ready + taken, ready_count - taken);
        count_drops(counters, DROP_PORT_FULL, ready_count - taken);
    }
    for (unsigned i = taken; i < ready_count; i++) {
        bytes -= ready[i]->pkt_len;
        rte_pktmbuf_free(ready[i]);
    }
    traffic_add(&counters->sent[way], taken, bytes);
    push(port, queue, counters);
}

static unsigned queue_of(const struct port *port, unsigned worker)
{
    return worker < port->sender_count ? worker : worker % port->sender_count;
}

void port_transmit(struct port *port, unsigned worker, struct rte_mbuf **frames, unsigned count,
                   enum way way, struct worker_counters *counters)
{
    unsigned queue = queue_of(port, worker);
    bool shared = port->shared;

    if (shared)
        pthread_mutex_lock(&port->senders[queue].lock);
    for (unsigned done = 0; done < count; done += PORT_BURST)
        transmit_burst(port, queue, frames + done, RTE_MIN(count - done, (unsigned)PORT_BURST), way,
                       counters);
    if (shared)
        pthread_mutex_unlock(&port->senders[queue].lock);
}

unsigned port_flush(struct port *port, unsigned worker, struct worker_counters *counters)
{
    unsigned queue = queue_of(port, worker);
    struct port_sender *sender = &port->senders[queue];

    if (!atomic_load_explicit(&sender->unfinished, memory_order_relaxed))
        return 0;
    if (!port->shared) {
        push(port, queue, counters);
    } else if (pthread_mutex_trylock(&sender->lock) == 0) { // otherwise the holder pushes
        push(port, queue, counters);
        pthread_mutex_unlock(&sender->lock);
    }
    return atomic_load_explicit(&sender->waiting, memory_order_relaxed);
}

bool port_has_checksums(const struct port *port)
{
    return port->checksums;
}

void port_offload_checksums(struct rte_mbuf *frame, unsigned l2_size, bool ipv6)
{
    void *ip = packet_data(frame) + l2_size;
    size_t l3_size = ipv6 ? sizeof(struct rte_ipv6_hdr) : sizeof(struct rte_ipv4_hdr);
    struct rte_udp_hdr *udp = (void *)((uint8_t *)ip + l3_size);

    frame->tx_offload = rte_mbuf_tx_offload(l2_size, l3_size, sizeof(*udp), 0, 0, 0, 0);
    if (ipv6) {
        frame->ol_flags = RTE_MBUF_F_TX_IPV6 | RTE_MBUF_F_TX_UDP_CKSUM;
        udp->dgram_cksum = rte_ipv6_phdr_cksum(ip, 0);
        return;
    }
    // The header's own checksum is cheap, and not every device that sums UDP can do it.
    struct rte_ipv4_hdr *ipv4 = ip;

    frame->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_UDP_CKSUM;
    ipv4->hdr_checksum = 0;
    ipv4->hdr_checksum = rte_ipv4_cksum(ipv4);
    udp->dgram_cksum = rte_ipv4_phdr_cksum(ipv4, 0);
}

int port_queue_fd(const struct port *port, unsigned queue)
{
    return port->driver->queue_fd(port, queue);
}

bool port_arm(struct port *port, unsigned queue)
{
    return port->driver->arm(port, queue);
}

void port_disarm(struct port *port, unsigned queue)
{
    if (port->driver->disarm)
        port->driver->disarm(port, queue);
}

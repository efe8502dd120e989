#include "dataplane/link/dpdk/ethdev.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "common/log.h"
#include "dataplane/link/driver.h"
#include "dataplane/link/memory.h"

#define DESCRIPTORS 1024
#define JUMBO_MTU 9600

static unsigned choose_queue_count(const struct ethdev *ethdev, unsigned worker_count)
{
    const struct quirks *quirks = ethdev->quirks;
    unsigned count = RTE_MIN(ethdev->info.max_rx_queues, ethdev->info.max_tx_queues);

    if (quirks->all_queues)
        return count;
    count = ethdev->info.flow_type_rss_offloads ? RTE_MIN(count, worker_count) : 1;
    if (quirks->most_queues)
        count = RTE_MIN(count, (unsigned)quirks->most_queues);
    return quirks->power_of_two ? rte_align32prevpow2(count) : count;
}

static unsigned largest_mtu(const struct ethdev *ethdev)
{
    const struct rte_eth_dev_info *info = &ethdev->info;
    unsigned mtu = RTE_MIN((unsigned)info->max_mtu, info->max_rx_pktlen - RTE_ETHER_HDR_LEN);

    // Its driver can chain, but in DPDK 22.11 then delivers old frames again.
    if (ethdev->quirks->memif)
        return PACKET_SMALL_MAX - FRAME_OVERHEAD;
    if (!(info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER) ||
        !(info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS))
        return RTE_ETHER_MTU;
    return RTE_MAX(RTE_MIN(mtu, (unsigned)JUMBO_MTU), (unsigned)RTE_ETHER_MTU);
}

int ethdev_find(struct ethdev *ethdev, const char *port_name, const char *device,
                unsigned worker_count)
{
    struct rte_dev_iterator iterator;

    ethdev->port_name = port_name;
    ethdev->quirks = quirks_of("");
    (void)snprintf(ethdev->name, sizeof(ethdev->name), "%.*s", (int)strcspn(device, ","), device);
    if (rte_eth_iterator_init(&iterator, ethdev->name) < 0)
        return -ENODEV;
    ethdev->id = rte_eth_iterator_next(&iterator);
    if (ethdev->id == RTE_MAX_ETHPORTS)
        return -ENODEV;
    rte_eth_iterator_cleanup(&iterator);
    if (rte_eth_dev_info_get(ethdev->id, &ethdev->info) < 0 ||
        rte_eth_macaddr_get(ethdev->id, &ethdev->own_mac) < 0)
        return -ENODEV;
    ethdev->quirks = quirks_of(ethdev->info.driver_name);
    if (ethdev->quirks->memif)
        ethdev->memif_end = memif_parse(device);
    ethdev->mac = ethdev->own_mac;
    ethdev->max_mtu = largest_mtu(ethdev);
    pthread_mutex_init(&ethdev->interrupt_lock, NULL);

    unsigned count = choose_queue_count(ethdev, worker_count);

    ethdev->queues = aligned_alloc(CACHE_LINE, count * sizeof(*ethdev->queues));
    if (!ethdev->queues)
        return -ENOMEM;
    for (unsigned i = 0; i < count; i++)
        ethdev->queues[i] =
            (struct ethdev_queue){.wait_fd = -1, .interrupt_fd = -1, .timer_fd = -1};
    ethdev->queue_count = count;
    ethdev->present = true;
    return 0;
}

static struct rte_eth_conf settings_for(const struct ethdev *ethdev, unsigned mtu)
{
    const struct rte_eth_dev_info *info = &ethdev->info;
    uint64_t rx = ethdev->quirks->no_rx_checksums ? 0 : RTE_ETH_RX_OFFLOAD_CHECKSUM;
    uint64_t tx = RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
    struct rte_eth_conf settings = {
        .rxmode.mtu = mtu,
        .intr_conf = {.rxq = ethdev->interrupts,
                      .rmv = !!(*info->dev_flags & RTE_ETH_DEV_INTR_RMV)},
    };

    // Chains cost some drivers their vector code, so only jumbo frames ask for them.
    if (mtu + FRAME_OVERHEAD + RTE_ETHER_CRC_LEN + RTE_VLAN_HLEN > PACKET_SMALL_MAX) {
        rx |= RTE_ETH_RX_OFFLOAD_SCATTER;
        tx |= RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
    }
    settings.rxmode.offloads = rx & info->rx_offload_capa;
    settings.txmode.offloads = tx & info->tx_offload_capa;
    if (ethdev->queue_count > 1 && info->flow_type_rss_offloads) {
        settings.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        settings.rx_adv_conf.rss_conf.rss_hf =
            (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP | RTE_ETH_RSS_TCP) & info->flow_type_rss_offloads;
    }
    return settings;
}

static int configure(struct ethdev *ethdev, unsigned mtu)
{
    struct rte_eth_conf settings = settings_for(ethdev, mtu);
    uint16_t few = settings.rxmode.offloads & RTE_ETH_RX_OFFLOAD_SCATTER
                       ? ethdev->quirks->jumbo_descriptors
                       : ethdev->quirks->descriptors;
    uint16_t id = ethdev->id, rx_size = few ? few : DESCRIPTORS, tx_size = DESCRIPTORS;
    int error = rte_eth_dev_configure(id, ethdev->queue_count, ethdev->queue_count, &settings);

    if (error == 0)
        error = rte_eth_dev_adjust_nb_rx_tx_desc(id, &rx_size, &tx_size);
    for (unsigned i = 0; i < ethdev->queue_count && error == 0; i++) {
        int node = packet_pool_small->socket_id;

        error = rte_eth_rx_queue_setup(id, i, rx_size, node, NULL, packet_pool_small);
        if (error == 0)
            error = rte_eth_tx_queue_setup(id, i, tx_size, node, NULL);
    }
    if (error == 0 && ethdev->quirks->sets_mtu)
        error = rte_eth_dev_set_mtu(id, mtu);
    if (error == 0)
        ethdev->mtu = mtu;
    return error;
}

static int watch(int set, int fd)
{
    if (epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) < 0)
        return errno == EEXIST ? 0 : -errno;
    return 0;
}

static int watch_queue(struct ethdev *ethdev, unsigned index)
{
    struct ethdev_queue *queue = &ethdev->queues[index];
    int fd = rte_eth_dev_rx_intr_ctl_q_get_fd(ethdev->id, index);
    int error = fd < 0 ? -ENOTSUP : rte_eth_dev_rx_intr_disable(ethdev->id, index);

    if (error < 0 && !(error == -EAGAIN && ethdev->quirks->reads_own_events))
        return -ENOTSUP;
    // Where queues share a vector, the worker that woke first would mask it for the others.
    for (unsigned i = 0; i < index; i++)
        if (ethdev->queues[i].interrupt_fd == fd)
            return -ENOTSUP;
    queue->interrupt_fd = fd;
    queue->armed = false;
    if (queue->wait_fd < 0)
        queue->wait_fd = epoll_create1(EPOLL_CLOEXEC);
    if (ethdev->quirks->late_write_back && queue->timer_fd < 0)
        queue->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    error = ethdev->quirks->late_write_back ? watch(queue->wait_fd, queue->timer_fd) : 0;
    return error ? error : watch(queue->wait_fd, fd);
}

int ethdev_watch_interrupts(struct ethdev *ethdev)
{
    int error = 0;

    for (unsigned i = 0; ethdev->interrupts && i < ethdev->queue_count && !error; i++)
        error = watch_queue(ethdev, i);
    return error;
}

void ethdev_ignore_interrupts(struct ethdev *ethdev)
{
    for (unsigned i = 0; i < ethdev->queue_count; i++) {
        const struct ethdev_queue *queue = &ethdev->queues[i];

        epoll_ctl(queue->wait_fd, EPOLL_CTL_DEL, queue->interrupt_fd, NULL);
        epoll_ctl(queue->wait_fd, EPOLL_CTL_DEL, queue->timer_fd, NULL);
    }
}

// Neighbour discovery and LACP are multicast. A reset has forgotten all of this.
static void set_filters(struct ethdev *ethdev)
{
    bool borrowed = !rte_is_same_ether_addr(&ethdev->mac, &ethdev->own_mac);

    if (rte_eth_allmulticast_enable(ethdev->id) < 0 && rte_eth_promiscuous_enable(ethdev->id) == 0)
        return;
    if (borrowed && rte_eth_dev_default_mac_addr_set(ethdev->id, &ethdev->mac) < 0 &&
        rte_eth_promiscuous_enable(ethdev->id) < 0)
        log_warning("%s: %s refuses the bond's MAC address %s, and so may miss its frames",
                    ethdev->port_name, ethdev->name, mac_text(ethdev->mac.addr_bytes).text);
}

static int start_with(struct ethdev *ethdev, unsigned mtu)
{
    int error = configure(ethdev, mtu);

    if (error < 0 || ethdev->memif_end.client)
        return error;
    error = rte_eth_dev_start(ethdev->id);
    if (error < 0)
        return error;
    error = ethdev_watch_interrupts(ethdev);
    if (error < 0) {
        ethdev_ignore_interrupts(ethdev);
        rte_eth_dev_stop(ethdev->id);
        return error;
    }
    set_filters(ethdev);
    return 0;
}

// No flag says which devices have receive interrupts, so the first start tries with and without.
static int first_start_with(struct ethdev *ethdev, unsigned mtu)
{
    const struct quirks *quirks = ethdev->quirks;

    ethdev->interrupts = !quirks->polled && !(quirks->polled_if_many && ethdev->queue_count > 1);
    if (ethdev->interrupts && start_with(ethdev, mtu) == 0)
        return 0;
    ethdev->interrupts = false;
    return start_with(ethdev, mtu);
}

static int settle_on_mtu(struct ethdev *ethdev, unsigned mtu,
                         int (*start)(struct ethdev *ethdev, unsigned mtu))
{
    int error = start(ethdev, mtu);

    if (error == 0 || mtu == RTE_ETHER_MTU || start(ethdev, RTE_ETHER_MTU) < 0)
        return error;
    log_warning("%s: %s refuses an MTU of %u: %s", ethdev->port_name, ethdev->name, mtu,
                strerror(-error));
    ethdev->max_mtu = RTE_ETHER_MTU;
    return 0;
}

int ethdev_start(struct ethdev *ethdev, unsigned mtu)
{
    return settle_on_mtu(ethdev, mtu, start_with);
}

int ethdev_open(struct ethdev *ethdev, unsigned mtu)
{
    // Its link is that of the kernel's interface, which nothing else may have set up.
    if (ethdev->quirks->bifurcated)
        rte_eth_dev_set_link_up(ethdev->id);
    ethdev->checksums = ethdev->info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
    return settle_on_mtu(ethdev, mtu, first_start_with);
}

void ethdev_release(struct ethdev *ethdev, bool unplugged)
{
    if (!ethdev->present)
        return;
    ethdev->present = false;
    rte_eth_dev_stop(ethdev->id);
    rte_eth_dev_close(ethdev->id);
    if (unplugged)
        rte_dev_remove(ethdev->info.device);
}

void ethdev_free(struct ethdev *ethdev)
{
    for (unsigned i = 0; i < ethdev->queue_count; i++) {
        struct ethdev_queue *queue = &ethdev->queues[i];

        while (queue->head != queue->tail)
            rte_pktmbuf_free(queue->backlog[queue->head++ % ETHDEV_BACKLOG]);
        while (queue->early_next < queue->early_count)
            rte_pktmbuf_free(queue->early[queue->early_next++]);
        if (queue->wait_fd >= 0)
            close(queue->wait_fd);
        if (queue->timer_fd >= 0)
            close(queue->timer_fd);
    }
    free(ethdev->queues);
}

// One Ethernet device, in place of DPDK's own functions. It is as strict as the driver whose name
// it is given. Include it in one file of a program.
#pragma once

#include <rte_ethdev.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "dataplane/link/memory.h"

#define MOCK_QUEUES 64

static struct mock_ethdev {
    const char *driver;
    unsigned vectors; // of interrupts
    unsigned largest_mtu;
    int reset_error;

    struct rte_eth_conf settings;
    unsigned queues, descriptors, mtu, groups;
    unsigned starts, resets, enables;
    bool started, removed, busy;
    int events[MOCK_QUEUES];
    rte_eth_dev_cb_fn callback;
    void *context;
    struct rte_mbuf *arrived, *sent;
} mock;

static bool mock_is(const char *driver)
{
    return strcmp(mock.driver, driver) == 0;
}

static uint16_t mock_receive(void *queue, struct rte_mbuf **frames, uint16_t count)
{
    assert_true(mock.started && !mock.busy);
    frames[0] = mock.arrived;
    mock.arrived = NULL;
    return frames[0] != NULL;
}

// ENA's older devices sum UDP only over IPv4, and Intel's take no runts.
static uint16_t mock_prepare(void *queue, struct rte_mbuf **frames, uint16_t count)
{
    for (uint16_t i = 0; i < count; i++)
        if (frames[i]->pkt_len < 17 ||
            (mock_is("net_ena") && frames[i]->ol_flags & RTE_MBUF_F_TX_IPV6))
            return i;
    return count;
}

static uint16_t mock_send(void *queue, struct rte_mbuf **frames, uint16_t count)
{
    assert_true(mock.started && !mock.busy);
    rte_pktmbuf_free(mock.sent);
    mock.sent = frames[0];
    return 1;
}

int rte_eth_iterator_init(struct rte_dev_iterator *iterator, const char *devargs)
{
    return 0;
}

uint16_t rte_eth_iterator_next(struct rte_dev_iterator *iterator)
{
    return 0;
}

void rte_eth_iterator_cleanup(struct rte_dev_iterator *iterator)
{
}

const char *rte_dev_name(const struct rte_device *device)
{
    return "0000:3b:00.0";
}

int rte_eth_dev_info_get(uint16_t id, struct rte_eth_dev_info *info)
{
    static const uint32_t flags = RTE_ETH_DEV_INTR_RMV;

    *info = (struct rte_eth_dev_info){.driver_name = mock.driver,
                                      .dev_flags = &flags,
                                      .max_mtu = 9000,
                                      .max_rx_pktlen = 9018,
                                      .max_rx_queues = MOCK_QUEUES,
                                      .max_tx_queues = MOCK_QUEUES,
                                      .rx_offload_capa = UINT64_MAX,
                                      .tx_offload_capa = UINT64_MAX,
                                      .flow_type_rss_offloads = RTE_ETH_RSS_IP};
    return 0;
}

int rte_eth_macaddr_get(uint16_t id, struct rte_ether_addr *mac)
{
    *mac = (struct rte_ether_addr){{2, 0, 0, 0, 0, 1}};
    return 0;
}

int rte_eth_dev_configure(uint16_t id, uint16_t nb_rx_queue, uint16_t nb_tx_queue,
                          const struct rte_eth_conf *eth_conf)
{
    if (mock.started || eth_conf->rxmode.mtu > mock.largest_mtu ||
        (mock_is("net_vmxnet3") && !rte_is_power_of_2(nb_rx_queue)))
        return -EINVAL;
    mock.settings = *eth_conf;
    mock.queues = nb_rx_queue;
    if (!mock_is("net_ena") && !mock_is("mlx5_pci"))
        mock.mtu = eth_conf->rxmode.mtu;
    return 0;
}

int rte_eth_dev_adjust_nb_rx_tx_desc(uint16_t id, uint16_t *nb_rx_desc, uint16_t *nb_tx_desc)
{
    return 0;
}

int rte_eth_rx_queue_setup(uint16_t id, uint16_t rx_queue_id, uint16_t nb_rx_desc,
                           unsigned socket_id, const struct rte_eth_rxconf *rx_conf,
                           struct rte_mempool *pool)
{
    mock.descriptors = nb_rx_desc;
    return 0;
}

int rte_eth_tx_queue_setup(uint16_t id, uint16_t tx_queue_id, uint16_t nb_tx_desc,
                           unsigned socket_id, const struct rte_eth_txconf *tx_conf)
{
    return 0;
}

int rte_eth_dev_set_mtu(uint16_t id, uint16_t mtu)
{
    mock.mtu = mtu;
    return 0;
}

int rte_eth_dev_start(uint16_t id)
{
    static void *queues[MOCK_QUEUES];

    rte_eth_fp_ops[id] = (struct rte_eth_fp_ops){.rx_pkt_burst = mock_receive,
                                                 .tx_pkt_burst = mock_send,
                                                 .tx_pkt_prepare = mock_prepare,
                                                 .rxq = {queues, queues},
                                                 .txq = {queues, queues}};
    for (unsigned i = 0; i < mock.vectors; i++)
        mock.events[i] = eventfd(0, EFD_NONBLOCK);
    mock.started = true;
    mock.starts++;
    return 0;
}

int rte_eth_dev_stop(uint16_t id)
{
    for (unsigned i = 0; mock.started && i < mock.vectors; i++)
        close(mock.events[i]);
    mock.started = false;
    return 0;
}

int rte_eth_dev_reset(uint16_t id)
{
    mock.resets++;
    mock.groups = mock.mtu = 0;
    rte_eth_dev_stop(id);
    return mock.reset_error;
}

int rte_eth_dev_close(uint16_t id)
{
    return 0;
}

int rte_dev_remove(struct rte_device *device)
{
    mock.removed = true;
    return 0;
}

int rte_eth_dev_rx_intr_ctl_q_get_fd(uint16_t id, uint16_t queue)
{
    return mock.events[queue % mock.vectors];
}

int rte_eth_dev_rx_intr_enable(uint16_t id, uint16_t queue)
{
    mock.enables++;
    return 0;
}

int rte_eth_dev_rx_intr_disable(uint16_t id, uint16_t queue)
{
    eventfd_t count;

    return mock_is("mlx5_pci") && eventfd_read(mock.events[queue], &count) < 0 ? -EAGAIN : 0;
}

int rte_eth_allmulticast_enable(uint16_t id)
{
    return 0;
}

int rte_eth_dev_set_link_up(uint16_t id)
{
    return 0;
}

int rte_eth_dev_set_mc_addr_list(uint16_t id, struct rte_ether_addr *mc_addr_set,
                                 uint32_t nb_mc_addr)
{
    mock.groups = nb_mc_addr;
    return 0;
}

int rte_eth_dev_callback_register(uint16_t id, enum rte_eth_event_type event,
                                  rte_eth_dev_cb_fn cb_fn, void *cb_arg)
{
    mock.callback = cb_fn;
    mock.context = cb_arg;
    return 0;
}

int rte_eth_dev_callback_unregister(uint16_t id, enum rte_eth_event_type event,
                                    rte_eth_dev_cb_fn cb_fn, void *cb_arg)
{
    return 0;
}

int rte_eth_link_get_nowait(uint16_t id, struct rte_eth_link *link)
{
    assert_false(mock.busy);
    link->link_status = mock.started;
    return 0;
}

int rte_eth_stats_get(uint16_t id, struct rte_eth_stats *stats)
{
    return -ENOTSUP;
}

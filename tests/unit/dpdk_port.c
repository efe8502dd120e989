// What a DPDK port does for drivers whose devices cannot be emulated.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <poll.h>
#include <rte_ip.h>
#include <rte_timer.h>

#include "dataplane/link/port.h"
#include "tests/unit/mock_ethdev.h"

static struct worker_counters counters;
static struct port *port;

static int start_dpdk(void **state)
{
    static struct msg_dp_start start = {.worker_count = 1, .cpus = {-1}};

    return memory_start(&start);
}

static int close_port(void **state)
{
    port_close(port);
    port = NULL;
    rte_eth_dev_stop(0);
    rte_pktmbuf_free(mock.sent);
    mock.sent = NULL;
    memset(&counters, 0, sizeof(counters));
    return rte_mempool_full(packet_pool_small) ? 0 : -1;
}

static void open_as(const char *driver, unsigned workers, unsigned vectors, unsigned mtu)
{
    static struct msg_dp_start start = {.dpdk_count = 1, .dpdk = {{"wan0", {"0000:3b:00.0"}}}};

    assert_int_equal(close_port(NULL), 0);
    mock = (struct mock_ethdev){driver, vectors, .largest_mtu = 9000};
    start.worker_count = workers;
    start.dpdk[0].mtu = mtu;
    assert_int_equal(port_open_dpdk(&port, &start, 0), 0);
    assert_true(port_state(port)->link_up);
}

static void poll_until(enum device_condition condition)
{
    for (unsigned polls = 0; polls < 30000; polls++) {
        const struct device_report *report = port_state(port)->devices;

        port_poll_link(port);
        if (report->condition == condition && report->link_up == (condition == DEVICE_RUNNING))
            return;
        usleep(1000);
    }
    fail_msg("the device is in condition %u", port_state(port)->devices->condition);
}

static void raise_event(enum rte_eth_event_type event)
{
    mock.callback(0, event, mock.context, NULL);
}

static bool wakes(unsigned queue, int timeout_ms)
{
    return poll(&(struct pollfd){port_queue_fd(port, queue), POLLIN}, 1, timeout_ms) == 1;
}

static unsigned receive(void)
{
    struct rte_mbuf *frames[PORT_BURST];
    unsigned count = port_receive(port, 0, frames, PORT_BURST, &counters);

    packet_free_bulk(frames, count);
    return count;
}

static void queues_suit_the_driver(void **state)
{
    static const struct {
        const char *driver;
        unsigned workers, vectors, queues;
        bool interrupts;
    } rows[] = {
        {"net_i40e", 6, 6, 6, true},      {"net_iavf", 6, 4, 6, false}, // they would share vectors
        {"net_iavf", 24, 24, 16, true},   {"net_ixgbe", 1, 1, 1, true},
        {"net_ixgbe", 24, 24, 16, false}, {"net_vmxnet3", 6, 6, 4, true},
        {"net_bnxt", 2, 2, 2, false},     {"mlx5_pci", 3, 3, 3, true},
        {"net_e1000_em", 1, 1, 1, false},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        open_as(rows[i].driver, rows[i].workers, rows[i].vectors, 1500);
        assert_int_equal(mock.queues, rows[i].queues);
        assert_int_equal(port_queue_fd(port, 0) >= 0, rows[i].interrupts);
        assert_int_equal(mock.settings.intr_conf.rxq, rows[i].interrupts);
        assert_int_equal(mock.settings.rx_adv_conf.rss_conf.rss_hf,
                         rows[i].queues > 1 ? RTE_ETH_RSS_IP : 0);
    }
}

static void a_frame_that_shows_late_ends_the_sleep(void **state)
{
    open_as("net_i40e", 1, 1, 1500);
    assert_true(port_arm(port, 0));
    mock.arrived = packet_from_bytes((uint8_t[60]){0}, 60); // with no interrupt
    assert_true(wakes(0, 30000));
    port_disarm(port, 0);
    assert_int_equal(receive(), 1);

    // The second sleep is a whole one, and an interrupt ends it.
    assert_true(port_arm(port, 0));
    assert_false(wakes(0, 5));
    assert_int_equal(mock.enables, 1);
    eventfd_write(mock.events[0], 1);
    assert_true(wakes(0, 0));
    port_disarm(port, 0);
    assert_false(wakes(0, 0));
    port_arm(port, 0);
    assert_int_equal(mock.enables, 2);
}

static void jumbo_frames_reach_the_device(void **state)
{
    open_as("net_ena", 1, 1, 1500);
    assert_int_equal(port_set_mtu(port, 9000), 0);
    poll_until(DEVICE_RUNNING);
    assert_int_equal(mock.mtu, 9000);

    open_as("net_bnxt", 1, 1, 9000);
    assert_true(5 * mock.descriptors <= 1280);

    // Only a process with privileges can start it.
    open_as("mlx5_pci", 1, 1, 1500);
    port_set_mtu(port, 9000);
    poll_until(DEVICE_OUTGROWN);
    assert_int_equal(mock.starts, 1);
    open_as("mlx5_pci", 1, 1, 9000);
    assert_int_equal(mock.mtu, 9000);
    port_set_mtu(port, 1500);
    assert_false(port_poll_link(port));
    assert_true(packet_pool_large->flags & RTE_MEMPOOL_F_NON_IO);
    assert_false(packet_pool_small->flags & RTE_MEMPOOL_F_NON_IO);

    open_as("net_ice", 1, 1, 1500);
    mock.largest_mtu = 1500;
    port_set_mtu(port, 9000);
    poll_until(DEVICE_RUNNING);
    assert_int_equal(port_state(port)->max_mtu, 1500);
}

static uint8_t *send_datagram(bool ipv6)
{
    uint8_t bytes[101] = {[12] = 0x08, 0, 0x45, 0, 0, 87, [23] = 17, [26] = 9, [39] = 67, [99] = 5};
    const uint8_t ip6[] = {0x86, 0xdd, 0x60, 0, 0, 0, 0, 47, 17};

    if (ipv6)
        memcpy(bytes + 12, ip6, sizeof(ip6));

    struct rte_mbuf *frame = packet_from_bytes(bytes, sizeof(bytes));

    port_offload_checksums(frame, 14, ipv6);
    port_transmit(port, 0, &frame, 1, WAY_FAST, &counters);
    assert_ptr_equal(mock.sent, frame);
    return packet_data(frame) + 14;
}

static void checksums_are_prepared_as_the_driver_asks(void **state)
{
    open_as("net_ena", 1, 1, 1500);
    assert_int_equal(load_be16(send_datagram(false) + 26), 0);
    assert_true(mock.sent->ol_flags & RTE_MBUF_F_TX_UDP_CKSUM);

    uint8_t *ip = send_datagram(true);

    assert_int_equal(mock.sent->ol_flags, 0);
    assert_int_equal(rte_ipv6_udptcp_cksum((void *)ip, ip + 40), 0xffff);

    open_as("net_i40e", 1, 1, 1500);
    assert_int_not_equal(load_be16(send_datagram(false) + 26), 0);

    struct rte_mbuf *frames[] = {packet_from_bytes((uint8_t[14]){0}, 14),
                                 packet_from_bytes((uint8_t[60]){0}, 60)};

    port_transmit(port, 0, frames, 2, WAY_MIRROR, &counters);
    assert_int_equal(mock.sent->pkt_len, 60);
    assert_int_equal(counters.drops[DROP_MALFORMED], 1);
}

static void a_reset_device_gets_its_settings_again(void **state)
{
    open_as("net_iavf", 1, 1, 9000);
    port_set_uses(port, &(struct msg_port_uses){.group_count = 3});
    raise_event(RTE_ETH_EVENT_INTR_RESET);
    assert_true(port_poll_link(port));
    assert_int_equal(mock.resets, 0); // the workers have yet to let go
    poll_until(DEVICE_RUNNING);
    assert_int_equal(mock.resets, 1);
    assert_int_equal(mock.mtu, 9000);
    assert_int_equal(mock.groups, 3);
    eventfd_write(mock.events[0], 1);
    assert_true(wakes(0, 0));

    mock.reset_error = -EAGAIN;
    raise_event(RTE_ETH_EVENT_INTR_RESET);
    poll_until(DEVICE_FAILED);
    assert_int_equal(receive(), 0);
    raise_event(RTE_ETH_EVENT_INTR_RMV);
    poll_until(DEVICE_ABSENT);
    port_poll_link(port);
    assert_int_equal(close_port(state), 0);
    assert_true(mock.removed);
}

static void on_watchdog(struct rte_timer *timer, void *context)
{
    raise_event(RTE_ETH_EVENT_INTR_RESET);
}

static void a_drivers_timer_runs(void **state)
{
    struct rte_timer watchdog;

    open_as("net_ena", 1, 1, 1500);
    rte_timer_subsystem_init();
    rte_timer_init(&watchdog);
    assert_int_equal(rte_timer_reset(&watchdog, 1, SINGLE, rte_lcore_id(), on_watchdog, NULL), 0);
    poll_until(DEVICE_RESETTING);
    poll_until(DEVICE_RUNNING);
    assert_int_equal(mock.mtu, 1500);
}

static void a_driver_that_mends_itself_is_left_alone(void **state)
{
    open_as("net_bnxt", 1, 1, 1500);
    raise_event(RTE_ETH_EVENT_ERR_RECOVERING);
    mock.busy = true;
    for (unsigned i = 0; i < 5; i++)
        poll_until(DEVICE_RESETTING);
    assert_int_equal(receive(), 0);
    mock.busy = false;
    raise_event(RTE_ETH_EVENT_RECOVERY_SUCCESS);
    poll_until(DEVICE_RUNNING);
    assert_int_equal(mock.starts + mock.resets, 1);

    raise_event(RTE_ETH_EVENT_ERR_RECOVERING);
    raise_event(RTE_ETH_EVENT_RECOVERY_FAILED);
    raise_event(RTE_ETH_EVENT_INTR_RMV);
    poll_until(DEVICE_FAILED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(queues_suit_the_driver, close_port),
        cmocka_unit_test_teardown(a_frame_that_shows_late_ends_the_sleep, close_port),
        cmocka_unit_test_teardown(jumbo_frames_reach_the_device, close_port),
        cmocka_unit_test_teardown(checksums_are_prepared_as_the_driver_asks, close_port),
        cmocka_unit_test_teardown(a_reset_device_gets_its_settings_again, close_port),
        cmocka_unit_test_teardown(a_drivers_timer_runs, close_port),
        cmocka_unit_test_teardown(a_driver_that_mends_itself_is_left_alone, close_port),
    };

    return cmocka_run_group_tests(tests, start_dpdk, NULL);
}

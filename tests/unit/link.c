// Packet buffers, the UDP socket, streams and the mirror's meter. The sockets are on loopback.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <net/ethernet.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dataplane/link/meter.h"
#include "dataplane/link/pool.h"
#include "dataplane/link/stream.h"
#include "dataplane/link/udp.h"

static struct worker_counters counters;
static cpu_set_t affinity_before;

static struct rte_mbuf *numbered_packet(unsigned number, unsigned size)
{
    struct rte_mbuf *packet = packet_alloc(size);

    assert_non_null(packet);
    for (unsigned i = 0; i < size; i++)
        packet_data(packet)[i] = (uint8_t)(number * 7 + i % 251);
    packet_set_size(packet, size);
    return packet;
}

static void check_and_free(struct rte_mbuf *packet, unsigned number, unsigned size)
{
    struct rte_mbuf *expected = numbered_packet(number, size);

    assert_int_equal(packet->nb_segs, 1);
    assert_int_equal(packet->data_len, size);
    assert_memory_equal(packet_data(packet), packet_data(expected), size);
    assert_true(rte_pktmbuf_headroom(packet) >= PACKET_HEADROOM);
    assert_true(rte_pktmbuf_tailroom(packet) >= PACKET_TAILROOM);
    packet_free_bulk((struct rte_mbuf *[]){packet, expected}, 2);
}

static int start_dpdk(void **state)
{
    static struct msg_dp_start start = {.worker_count = 1, .cpus = {-1}};

    sched_getaffinity(0, sizeof(affinity_before), &affinity_before);
    return memory_start(&start);
}

static int check_for_leaks(void **state)
{
    memset(&counters, 0, sizeof(counters));
    return rte_mempool_full(packet_pool_small) && rte_mempool_full(packet_pool_large) ? 0 : -1;
}

static void starting_leaves_the_affinity(void **state)
{
    cpu_set_t affinity;

    sched_getaffinity(0, sizeof(affinity), &affinity);
    assert_true(CPU_EQUAL(&affinity, &affinity_before));
}

static void small_buffers_stay_in_their_pages(void **state)
{
    unsigned count = packet_pool_small->size;
    struct rte_mbuf **packets = test_calloc(count, sizeof(*packets));
    unsigned got = 0;

    while (got < count && (packets[got] = packet_alloc(1)))
        got++;
    assert_true(got > count - 512); // a cache that cannot be refilled whole may keep a few
    for (unsigned i = 0; i < got; i++) {
        uint64_t first = pool_offset_of(packets[i]), last = first + packets[i]->buf_len - 1;

        assert_ptr_equal(pool_small_area.base + first, packets[i]->buf_addr);
        assert_ptr_equal(pool_buffer_at(first), packets[i]);
        assert_ptr_equal(pool_buffer_at(last), packets[i]);
    }
    assert_null(packet_alloc(1));
    packet_free_bulk(packets, got);
    test_free(packets);
}

static void chains_carry_every_size(void **state)
{
    static const unsigned sizes[] = {1, PACKET_SMALL_MAX, PACKET_SMALL_MAX + 1, 9014, PACKET_MAX};

    for (unsigned i = 0; i < ARRAY_SIZE(sizes); i++) {
        struct rte_mbuf *chain = pool_chain(numbered_packet(i, sizes[i]));

        assert_int_equal(chain->pkt_len, sizes[i]);
        assert_ptr_equal(chain->pool, packet_pool_small);
        check_and_free(pool_unchain(chain), i, sizes[i]);
    }
    assert_null(packet_alloc(PACKET_MAX + 1));
}

static void stripped_tags_are_put_back(void **state)
{
    static const struct {
        uint64_t flags;
        uint8_t given[8], wanted[8]; // what follows the addresses
        unsigned added;
    } cases[] = {
        {RTE_MBUF_F_RX_VLAN_STRIPPED, {8, 0, 0x45}, {0x81, 0, 0, 7, 8, 0, 0x45}, 4},
        {RTE_MBUF_F_RX_VLAN_STRIPPED, {0x81, 0, 0, 5}, {0x81, 0, 0, 7, 0x81, 0, 0, 5}, 4},
        {RTE_MBUF_F_RX_VLAN_STRIPPED, {0x81, 0, 0, 7, 8}, {0x81, 0, 0, 7, 8}, 0},
        {RTE_MBUF_F_RX_QINQ_STRIPPED, {0x81, 0, 0, 7}, {0x81, 0, 0, 9, 0x81, 0, 0, 7}, 4},
        {POOL_STRIPPED, {8, 0, 0x45}, {0x81, 0, 0, 9, 0x81, 0, 0, 7}, 8},
    };
    const unsigned addresses = 2 * ETH_ALEN;

    for (unsigned i = 0; i < ARRAY_SIZE(cases); i++) {
        struct rte_mbuf *frame = numbered_packet(1, 60), *original = numbered_packet(1, 60);

        memcpy(packet_data(frame) + addresses, cases[i].given, 8);
        frame->ol_flags = cases[i].flags;
        frame->vlan_tci = 7;
        frame->vlan_tci_outer = 9;
        assert_true(pool_restore_tags(frame));
        assert_int_equal(frame->data_len, 60 + cases[i].added);
        assert_memory_equal(packet_data(frame), packet_data(original), addresses);
        assert_memory_equal(packet_data(frame) + addresses, cases[i].wanted, 8);
        packet_set_size(original, addresses);
        original->ol_flags = cases[i].flags;
        assert_false(pool_restore_tags(original));
        packet_free_bulk((struct rte_mbuf *[]){frame, original}, 2);
    }
}

// Returns NULL where the machine lacks the family.
static struct udp_socket *open_udp(const char *bound, const char *called, struct endpoint *endpoint)
{
    struct sockaddr_storage address;
    struct udp_socket *udp;

    *endpoint = (struct endpoint){0};
    assert_int_equal(ip_parse(&endpoint->addr, bound), 0);

    int family = ip_family(&endpoint->addr), fd = socket(family, SOCK_DGRAM, 0), off = 0;
    socklen_t size = endpoint_to_sockaddr(endpoint, family, &address);

    if (fd < 0)
        return NULL;
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
    assert_int_equal(bind(fd, (struct sockaddr *)&address, size), 0);
    getsockname(fd, (struct sockaddr *)&address, &size);
    endpoint_from_sockaddr(endpoint, &address, size);
    ip_parse(&endpoint->addr, called);
    assert_int_equal(udp_open(&udp, fd), 0);
    return udp;
}

static void set_merging(const struct udp_socket *udp, int on)
{
    assert_int_equal(setsockopt(udp_fd(udp), IPPROTO_UDP, UDP_GRO, &on, sizeof(on)), 0);
}

static void await_datagrams(const struct udp_socket *udp)
{
    assert_true(udp_holds_more(udp) || poll(&(struct pollfd){udp_fd(udp), POLLIN}, 1, 10000) == 1);
}

static void exchange_datagrams(const char *wildcard, bool merged)
{
    // Runs that can be segmented, ended by a shorter, a longer and a very large datagram.
    static const unsigned sizes[] = {500, 500, 500, 20, 500, 500, 900, 900, 40000, 40000, 1};
    struct datagram datagrams[ARRAY_SIZE(sizes)];
    struct endpoint from, to;
    struct udp_socket *sender = open_udp(wildcard, "127.0.0.2", &from);
    struct udp_socket *receiver = open_udp(wildcard, "127.0.0.3", &to);

    if (!sender || !receiver)
        skip();
    counters = (struct worker_counters){0};
    set_merging(receiver, merged);
    for (unsigned i = 0; i < ARRAY_SIZE(sizes); i++)
        datagrams[i] =
            (struct datagram){numbered_packet(i, sizes[i]), to, from, .tos = 0x10, .merges = true};
    udp_send(sender, datagrams, ARRAY_SIZE(sizes), true, &counters);
    assert_int_equal(counters.sent[WAY_SOCKET].packets, ARRAY_SIZE(sizes));
    for (unsigned got = 0; got < ARRAY_SIZE(sizes);) {
        await_datagrams(receiver);

        unsigned count = udp_receive(receiver, datagrams, 3, &counters);

        for (unsigned i = 0; i < count; i++, got++) {
            assert_true(endpoint_equal(&datagrams[i].remote, &from));
            assert_true(endpoint_equal(&datagrams[i].local, &to));
            check_and_free(datagrams[i].packet, got, sizes[got]);
        }
    }
    assert_int_equal(counters.received[WAY_SOCKET].bytes, counters.sent[WAY_SOCKET].bytes);
    udp_close(sender);
    udp_close(receiver);
}

static void datagrams_keep_order_and_addresses(void **state)
{
    exchange_datagrams("0.0.0.0", false);
    exchange_datagrams("0.0.0.0", true);
}

static void dual_stack_sockets_carry_ipv4(void **state)
{
    exchange_datagrams("::", false);
    exchange_datagrams("::", true);
}

static void what_was_merged_is_cut_after_merging_has_stopped(void **state)
{
    static const uint8_t bytes[300] = {0x48, 0, 0, 7};
    struct endpoint self;
    struct udp_socket *udp = open_udp("127.0.0.1", "127.0.0.1", &self);
    struct datagram datagrams[3];

    set_merging(udp, true);
    for (int on = 1; on >= 0; on--) {
        for (unsigned i = 0; i < 3; i++)
            datagrams[i] =
                (struct datagram){packet_from_bytes(bytes, i < 2 ? 300 : 40), self, .merges = true};
        udp_send(udp, datagrams, 3, true, &counters);
        await_datagrams(udp);
        set_merging(udp, on);
        assert_int_equal(udp_receive(udp, datagrams, 3, &counters), 3);
        for (unsigned i = 0; i < 3; i++) {
            assert_int_equal(datagrams[i].packet->data_len, i < 2 ? 300 : 40);
            packet_free(datagrams[i].packet);
        }
    }
    udp_close(udp);
}

static void a_sender_cannot_have_a_datagram_cut_into_thousands(void **state)
{
    static const uint8_t bytes[60000];
    struct endpoint self;
    struct udp_socket *udp = open_udp("127.0.0.1", "127.0.0.1", &self);
    struct datagram datagrams[3];

    set_merging(udp, true);
    for (unsigned i = 0; i < 3; i++)
        datagrams[i] = (struct datagram){packet_from_bytes(bytes, i < 2 ? 4 : sizeof(bytes)), self,
                                         .merges = true};
    udp_send(udp, datagrams, 3, true, &counters);
    for (unsigned i = 0; i < 3; i++) {
        await_datagrams(udp);
        assert_int_equal(udp_receive(udp, datagrams, 1, &counters), 1);
        assert_int_equal(datagrams->packet->data_len, i < 2 ? 4 : sizeof(bytes));
        packet_free(datagrams->packet);
    }
    udp_close(udp);
}

static void the_closest_binding_fits_best(void **state)
{
    struct endpoint at_one, at_any;
    struct udp_socket *one = open_udp("127.0.0.1", "127.0.0.1", &at_one);
    struct udp_socket *any = open_udp("0.0.0.0", "127.0.0.2", &at_any);

    assert_true(udp_fit(one, &at_one) > udp_fit(any, &at_any));
    assert_true(udp_fit(any, &at_any) > 0);
    assert_int_equal(udp_fit(any, &at_one), 0);
    at_one.addr = at_any.addr;
    assert_int_equal(udp_fit(one, &at_one), 0);
    ip_parse(&at_any.addr, "::1");
    assert_int_equal(udp_fit(any, &at_any), 0);
    udp_close(one);
    udp_close(any);
}

static void a_refused_datagram_spares_the_rest(void **state)
{
    struct endpoint self, port_zero;
    struct udp_socket *udp = open_udp("127.0.0.1", "127.0.0.1", &self);

    port_zero = (struct endpoint){.addr = self.addr};
    udp_send(udp,
             (struct datagram[]){{numbered_packet(0, 90), port_zero},
                                 {numbered_packet(1, 90), port_zero},
                                 {numbered_packet(2, 90), self}},
             3, true, &counters);
    assert_int_equal(counters.drops[DROP_SOCKET], 2);
    assert_int_equal(counters.sent[WAY_SOCKET].packets, 1);
    udp_close(udp);
}

static unsigned full_calls;

// Loopback never fills a send buffer, so this says that it is full for the next `full_calls`.
int sendmmsg(int fd, struct mmsghdr *vmessages, unsigned vlen, int flags)
{
    if (!full_calls)
        return (int)syscall(SYS_sendmmsg, fd, vmessages, vlen, flags);
    full_calls--;
    errno = EAGAIN;
    return -1;
}

static void only_a_patient_sender_waits_for_room_and_not_twice_in_vain(void **state)
{
    static const struct {
        bool patient;
        unsigned full_calls, dropped;
    } cases[] = {{true, 1, 0}, {false, 1, 1}, {true, 2, 1}, {true, 3, 2}};
    struct endpoint self;
    struct udp_socket *udp = open_udp("127.0.0.1", "127.0.0.1", &self);

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct datagram datagrams[3];

        for (unsigned j = 0; j < 3; j++)
            datagrams[j] = (struct datagram){numbered_packet(j, 90), self};
        counters = (struct worker_counters){0};
        full_calls = cases[i].full_calls;
        assert_int_equal(udp_send(udp, datagrams, 3, cases[i].patient, &counters),
                         cases[i].dropped ? UDP_FULL : 0);
        assert_int_equal(counters.drops[DROP_SOCKET], cases[i].dropped);
        assert_int_equal(counters.sent[WAY_SOCKET].packets, 3 - cases[i].dropped);
    }
    udp_close(udp);
}

static int open_stream(struct stream **stream)
{
    int pair[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    assert_int_equal(stream_open(stream, pair[0]), 0);
    return pair[1];
}

static void streams_frame_however_the_bytes_arrive(void **state)
{
    static const uint8_t bytes[] = {0, 2, 0, 1, 0, 1, 7, 0, 9};
    struct stream *stream;
    struct rte_mbuf *packet;
    int peer = open_stream(&stream);

    for (unsigned i = 0; i < sizeof(bytes); i++) {
        assert_int_equal(write(peer, bytes + i, 1), 1);
        assert_int_equal(stream_receive(stream, &packet, 1, &counters), i == 3 || i == 6);
        if (i == 3 || i == 6)
            check_and_free(packet, i == 6, i == 3 ? 2 : 1);
    }
    close(peer);
    assert_int_equal(stream_receive(stream, &packet, 1, &counters), -ESHUTDOWN);
    stream_close(stream);
}

static void an_impossible_length_ends_the_stream(void **state)
{
    struct stream *stream;
    struct rte_mbuf *packets[4];
    int peer = open_stream(&stream);

    assert_int_equal(write(peer, "\0\1\0\0\0\0\1\0", 8), 8);
    assert_int_equal(stream_receive(stream, packets, 4, &counters), 1);
    check_and_free(packets[0], 0, 1);
    assert_int_equal(poll(&(struct pollfd){stream_fd(stream), POLLIN}, 1, 0), 1);
    assert_int_equal(stream_receive(stream, packets, 4, &counters), -EPROTO);
    stream_close(stream);
    close(peer);
}

static unsigned size_of(unsigned number)
{
    return number % 97 == 96 ? PACKET_MAX : 1 + number * 131 % 1500;
}

static void a_limit_counts_the_packets_that_the_kernel_refuses(void **state)
{
    struct stream *stream;
    int peer = open_stream(&stream);
    static uint8_t bytes[50000];

    stream_limit_packets(stream, 10);
    for (int round = 0; round < 3; round++) {
        uint64_t drops = counters.drops[DROP_STREAM_FULL], sent = counters.sent[WAY_STREAM].packets;

        while (counters.drops[DROP_STREAM_FULL] == drops)
            stream_send(stream, (struct rte_mbuf *[]){numbered_packet(0, 9998)}, 1, &counters);
        assert_in_range(stream_backlog(stream), 9 * 10000 + 1, 10 * 10000);
        assert_true(round || counters.sent[WAY_STREAM].packets > sent + 10);
        assert_int_equal(stream_send_control(stream, bytes, 9998, &counters), 0);
        // Enough for the kernel to take a part of what waits, and then all.
        do {
            assert_true(read(peer, bytes, sizeof(bytes)) > 0);
            stream_flush(stream);
        } while (stream_backlog(stream) > (round ? 0 : 80000));
    }
    close(peer);
    stream_close(stream);
}

static void a_stalled_stream_keeps_room_for_control(void **state)
{
    struct stream *sender, *receiver;
    struct rte_mbuf *packet;
    unsigned sent = 0, got = 0;

    assert_int_equal(stream_open(&receiver, open_stream(&sender)), 0);
    for (; counters.drops[DROP_STREAM_FULL] == 0; sent++) {
        packet = numbered_packet(sent, size_of(sent));
        stream_send(sender, &packet, 1, &counters);
        stream_flush(sender);
    }
    assert_in_range(stream_backlog(sender), 900 * 1024, 1024 * 1024);
    assert_int_equal(stream_flush(sender), -EAGAIN);

    // It takes the place of the packet that was dropped.
    packet = numbered_packet(sent - 1, size_of(sent - 1));
    assert_int_equal(stream_send_control(sender, packet_data(packet), packet->data_len, &counters),
                     0);
    packet_free(packet);
    for (unsigned rounds = 0; got < sent; rounds++) {
        assert_true(rounds < 100000);
        stream_flush(sender);
        if (stream_receive(receiver, &packet, 1, &counters) == 1) {
            check_and_free(packet, got, size_of(got));
            got++;
        }
    }
    assert_int_equal(stream_flush(sender), 0);
    stream_close(receiver);
    assert_int_equal(stream_send_control(sender, "x", 1, &counters), 0);
    assert_int_equal(stream_flush(sender), -EPIPE);
    stream_close(sender);
}

static bool admit(struct meter *meter, uint16_t type, uint8_t protocol, uint32_t source,
                  uint64_t now_ns)
{
    uint8_t frame[60] = {[ETH_HLEN + 9] = protocol};

    store_be16(frame + 12, type);
    store_be32(frame + ETH_HLEN + 12, source);
    return meter_admit(meter, frame, sizeof(frame), now_ns);
}

// Floods for a second at a million frames a second, and returns how many got through.
static unsigned flood(bool many_sources)
{
    struct meter meter = {0};
    unsigned admitted = 0;

    for (uint32_t us = 0; us < 1000000; us++) {
        uint64_t now_ns = us * 1000ULL;

        admitted += admit(&meter, ETHERTYPE_IP, IPPROTO_UDP, many_sources ? us : 1, now_ns);
        if (us % 10000 == 9999) {
            assert_true(admit(&meter, ETHERTYPE_ARP, 0, 2, now_ns));
            assert_true(admit(&meter, ETHERTYPE_IP, IPPROTO_TCP, 2, now_ns));
            assert_true(many_sources || admit(&meter, ETHERTYPE_IP, IPPROTO_UDP, 2, now_ns));
        }
    }
    return admitted;
}

static void a_flood_is_limited_and_starves_nobody_else(void **state)
{
    assert_in_range(flood(false), 45000, 55000);
    assert_in_range(flood(true), 45000, 55000);
}

static void an_empty_pool_drops_by_name_and_recovers(void **state)
{
    struct rte_mbuf **held = test_calloc(packet_pool_small->size + 1, sizeof(*held)), *packet;
    struct endpoint self;
    struct udp_socket *udp = open_udp("127.0.0.1", "127.0.0.1", &self);
    struct datagram datagram;
    struct stream *stream;
    int peer = open_stream(&stream);

    for (int empty = 1; empty >= 0; empty--) {
        unsigned count = 0;

        udp_send(udp, &(struct datagram){numbered_packet(0, 90), self}, 1, true, &counters);
        assert_int_equal(poll(&(struct pollfd){udp_fd(udp), POLLIN}, 1, 10000), 1);
        assert_int_equal(write(peer, (uint8_t[]){0, 2, 0, 1}, 4), 4);
        while (empty && (held[count] = packet_alloc(1)))
            count++;
        assert_int_equal(udp_receive(udp, &datagram, 1, &counters), !empty);
        assert_int_equal(stream_receive(stream, &packet, 1, &counters), !empty);
        assert_int_equal(counters.drops[DROP_NO_BUFFER], 2);
        packet_free_bulk(held, count);
    }
    check_and_free(datagram.packet, 0, 90);
    check_and_free(packet, 0, 2);
    close(peer);
    stream_close(stream);
    udp_close(udp);
    test_free(held);
}

#define TEST(name) cmocka_unit_test_teardown(name, check_for_leaks)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(starting_leaves_the_affinity),
        TEST(small_buffers_stay_in_their_pages),
        TEST(chains_carry_every_size),
        TEST(stripped_tags_are_put_back),
        TEST(datagrams_keep_order_and_addresses),
        TEST(dual_stack_sockets_carry_ipv4),
        TEST(what_was_merged_is_cut_after_merging_has_stopped),
        TEST(a_sender_cannot_have_a_datagram_cut_into_thousands),
        TEST(the_closest_binding_fits_best),
        TEST(a_refused_datagram_spares_the_rest),
        TEST(only_a_patient_sender_waits_for_room_and_not_twice_in_vain),
        TEST(streams_frame_however_the_bytes_arrive),
        TEST(an_impossible_length_ends_the_stream),
        TEST(a_limit_counts_the_packets_that_the_kernel_refuses),
        TEST(a_stalled_stream_keeps_room_for_control),
        TEST(an_empty_pool_drops_by_name_and_recovers),
        TEST(a_flood_is_limited_and_starves_nobody_else),
    };

    return cmocka_run_group_tests(tests, start_dpdk, NULL);
}

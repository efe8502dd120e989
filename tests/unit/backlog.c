// The queues in which reads from the tunnel's device wait.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "dataplane/host/backlog.h"
#include "dataplane/host/headers.h"

#define MS 1000000ULL
#define HEADER sizeof(struct virtio_net_hdr)
#define BULK 60000

static struct backlog *backlog;

static int set_up(void **state)
{
    backlog = backlog_new(false, 1);
    return !backlog;
}

static int tear_down(void **state)
{
    backlog_free(backlog);
    return 0;
}

// An IPv4 packet to `port`, with `number` as its identifier.
static uint8_t *fill(uint8_t protocol, uint16_t port, uint16_t number)
{
    uint8_t *ip = backlog_room(backlog) + HEADER;

    memset(ip, 0, SIZE_IP4 + SIZE_TCP);
    ip[0] = IP4_NO_OPTIONS;
    ip[AT_IP4_PROTOCOL] = protocol;
    store_be16(ip + AT_IP4_ID, number);
    store_be16(ip + SIZE_IP4 + 2, port);
    return ip;
}

static void add(uint16_t port, uint16_t number, uint32_t size, uint64_t now_ns)
{
    fill(IPPROTO_TCP, port, number);
    backlog_add(backlog, size, now_ns);
}

static struct backlog_read next(uint64_t now_ns)
{
    struct backlog_read read;

    assert_true(backlog_next(backlog, now_ns, &read));
    return read;
}

static unsigned port_of(struct backlog_read read)
{
    return load_be16(read.bytes + HEADER + SIZE_IP4 + 2);
}

static unsigned number_of(struct backlog_read read)
{
    return load_be16(read.bytes + HEADER + AT_IP4_ID);
}

static void a_new_flow_goes_first_and_each_keeps_its_order(void **state)
{
    unsigned expected[8] = {0};
    struct backlog_read read;

    for (uint16_t i = 0; i < 64; i++)
        add(i % 8, i / 8, BULK, 0);
    for (unsigned i = 0; i < 64; i++) {
        if (i == 20) {
            add(99, 0, 100, 0);
            assert_int_equal(port_of(next(0)), 99);
        }
        read = next(0);
        assert_int_equal(number_of(read), expected[port_of(read)]++);
    }
    assert_true(backlog_is_empty(backlog));
    assert_false(backlog_next(backlog, 0, &read));
    backlog_trim(backlog);
    add(1, 7, BULK, 0);
    assert_int_equal(number_of(next(0)), 7);
}

static void flows_share_by_bytes(void **state)
{
    unsigned bytes[2] = {0};

    for (uint16_t i = 0; i < 430; i++)
        add(i < 30, i, i < 30 ? BULK : 3000, 0);
    while (bytes[0] < 1000000) {
        struct backlog_read read = next(0);

        bytes[port_of(read)] += read.size;
    }
    assert_in_range(bytes[1], 1000000 - 2 * BULK, 1000000 + 2 * BULK);
}

static void fragments_keep_their_place_among_datagrams(void **state)
{
    for (uint16_t i = 0; i < 40; i++) {
        store_be16(fill(IPPROTO_UDP, i, i) + AT_IP4_FRAGMENT, i % 3 ? 0 : i);
        backlog_add(backlog, 9000, 0);
    }
    for (unsigned i = 0; i < 40; i++)
        assert_int_equal(number_of(next(0)), i);
}

// One read comes and one goes each millisecond, behind `depth` others.
static unsigned late_reads(unsigned depth, unsigned ms)
{
    struct backlog_read read;
    unsigned late = 0;

    for (unsigned now = 0; now < depth + ms; now++) {
        add(1, 0, 1500, now * MS);
        late += now >= depth && next(now * MS).late;
    }
    while (backlog_next(backlog, (depth + ms) * MS, &read))
        continue;
    return late;
}

static void only_a_lasting_wait_costs_packets(void **state)
{
    assert_int_equal(late_reads(9, 2000), 0);
    assert_int_equal(late_reads(50, 99), 0);
    assert_int_equal(late_reads(11, 150), 1);
    assert_in_range(late_reads(11, 500), 12, 24);
}

static void the_longest_queue_makes_room(void **state)
{
    struct backlog_read read;
    uint16_t count = 0;

    add(2, 0, BULK, 0);
    while (!backlog_shed(backlog, 0, &read))
        add(1, count++, BULK, 0);
    assert_int_equal(count, BACKLOG_BYTES / BULK);
    assert_int_equal(port_of(read), 1);
    assert_int_equal(number_of(read), 0);
    assert_false(backlog_shed(backlog, 0, &read));
}

static void small_packets_are_shed_only_when_they_stand(void **state)
{
    struct backlog_read read;

    for (uint16_t i = 0; i < BACKLOG_READS; i++)
        add(i, i, i, 0); // some are shorter than their headers
    assert_null(backlog_room(backlog));
    assert_false(backlog_shed(backlog, BACKLOG_INTERVAL_NS - 1, &read));
    assert_true(backlog_shed(backlog, BACKLOG_INTERVAL_NS, &read));
    assert_non_null(backlog_room(backlog));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_new_flow_goes_first_and_each_keeps_its_order),
        TEST(flows_share_by_bytes),
        TEST(fragments_keep_their_place_among_datagrams),
        TEST(only_a_lasting_wait_costs_packets),
        TEST(the_longest_queue_makes_room),
        TEST(small_packets_are_shed_only_when_they_stand),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

// Samples that a DPDK port copies to the kernel, and that come back through the socket.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "dataplane/forward/leased.h"
#include "dataplane/forward/to_main.h"
#include "dataplane/link/port.h"

#define SECOND 1000000000ULL
#define HEADERS (ETH_HLEN + SIZE_IP4 + SIZE_UDP)

struct dataplane dataplane;

static struct peer_state peer_state;
static const struct peer peer = {.state = &peer_state};
static struct devices devices;
static struct worker receiver = {.devices = &devices};
static unsigned samples;

void port_show_mirror(struct port *port, unsigned worker, const struct rte_mbuf *frame,
                      uint32_t slot, bool sample, struct worker_counters *counters)
{
    samples += sample;
}

void send_to_main(struct worker *worker, struct handoff_item item)
{
}

// Returns whether the packet with this id is taken, from the port or else from the socket.
static bool is_taken(uint32_t id, bool from_port)
{
    uint8_t bytes[HEADERS + LEASE_MARKED] = {[ETH_HLEN] = IP4_NO_OPTIONS};
    struct rte_mbuf mbuf = {.buf_addr = bytes, .data_len = sizeof(bytes)};
    struct frame frame = {bytes + ETH_HLEN};

    store_be32(bytes + HEADERS + 4, id);
    if (from_port)
        return leased_admits(&receiver, 0, &peer, &mbuf, &frame, LEASE_MARKED);
    packet_place(&mbuf, bytes + HEADERS, LEASE_MARKED);
    return leased_renew(&receiver, &peer, &mbuf);
}

static void a_copy_is_not_taken_for_a_replay_however_late(void **state)
{
    struct lease lease = {.ports = 1, .renew_ns = LEASE_RENEW_MS * 1000000};
    uint32_t id = 1, last;

    dataplane.leases = &lease;
    dataplane.settings.dpdk_count = 1;
    receiver.now_ns = 100 * SECOND;
    assert_false(is_taken(id, true));
    assert_true(is_taken(id, false));

    // The socket is not read until the lease has run out, so every packet meanwhile is copied.
    for (receiver.now_ns += lease.renew_ns; is_taken(++id, true);)
        receiver.now_ns += LEASE_RETRY_NS + 2;
    last = id;
    assert_int_equal(samples, last);
    assert_true(last > 5);
    for (id = 2; id < last; id++)
        assert_false(is_taken(id, false));
    // Those renew nothing, and a second one is for the replay window to count.
    assert_false(is_taken(last + 1, true));
    assert_true(is_taken(2, false));
    assert_true(is_taken(last, false));
    assert_true(is_taken(last + 2, true));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_is_not_taken_for_a_replay_however_late),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

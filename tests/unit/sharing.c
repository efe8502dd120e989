// One worker's cipher work, shared with more threads than there are CPUs, some of which stall with
// a task in hand. Every packet must come out once and in order, and ThreadSanitizer judges the
// rest.
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "dataplane/channel/job.h"
#include "dataplane/channel/key_state.h"
#include "dataplane/forward/share/convoy.h"
#include "dataplane/forward/share/pace.h"
#include "dataplane/shared/board.h"
#include "tests/unit/seeded.h"

#define HELPERS 5
#define ROOM 2048
#define WIRE_MAX 4096
#define ROUNDS 12
#define PATIENCE_MS 60000

struct dataplane dataplane;
struct rte_mempool *packet_pool_small, *packet_pool_large;

// A pool on the heap, so that the sanitizers see a buffer that is used after it was freed.
static struct {
    struct rte_mempool pool;
    long taken;
    bool empty;
} heap;

// Each key opens what it seals.
static struct {
    struct worker worker;
    struct worker_counters counters;
    struct data_format format;
    struct channel_key *keys[2];
    uint64_t positions[2];
    uint32_t made, delivered;
    unsigned refused, spoiled;
    struct cipher_batch wire[WIRE_MAX / BATCH];
    unsigned wire_count;
} test;

static pthread_t helpers[HELPERS];
static _Thread_local bool is_helper;
static atomic_bool stopping, holding;
static atomic_uint held, runs;

static int heap_get(struct rte_mempool *pool, void **objects, unsigned count)
{
    if (heap.empty)
        return -ENOBUFS;
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *mbuf = aligned_alloc(CACHE_LINE, sizeof(*mbuf) + ROOM);

        *mbuf = (struct rte_mbuf){.buf_addr = mbuf + 1, .pool = pool};
        objects[i] = mbuf;
    }
    heap.taken += count;
    return 0;
}

static int heap_put(struct rte_mempool *pool, void *const *objects, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        free(objects[i]);
    heap.taken -= count;
    return 0;
}

// The linker puts this in front of channel_job_run().
__typeof__(channel_job_run) real_run __asm__("__real_channel_job_run");
__typeof__(channel_job_run) late_run __asm__("__wrap_channel_job_run");

void late_run(struct crypto *crypto, const struct channel_job *job, uint8_t *const *targets,
              struct channel_packet *results)
{
    if (is_helper && holding) {
        for (held++; holding;)
            usleep(100);
    } else if (is_helper && atomic_fetch_add_explicit(&runs, 1, memory_order_relaxed) % 4 == 0) {
        usleep(2000);
    }
    real_run(crypto, job, targets, results);
}

static void *help(void *crypto)
{
    is_helper = true;
    while (!stopping)
        if (!convoy_help(crypto, 0))
            usleep(20);
    crypto_free(crypto);
    return NULL;
}

static uint32_t length_of(uint32_t number)
{
    return number % 7 == 0 ? 4 + number % 90 : 1420 - number % 300;
}

static void write_payload(uint8_t *payload, uint32_t number)
{
    memset(payload, (int)(number * 31), length_of(number));
    store_be32(payload, number);
}

static void put_on_wire(struct channel_key *key, const struct channel_packet *packet, int spoil_at)
{
    struct rte_mbuf *mbuf = packet_from_bytes(packet->data, packet->length);
    struct cipher_batch *batch = &test.wire[test.wire_count++ / BATCH];
    unsigned at = batch_add(batch, NULL, key, mbuf);

    batch->notes[at].stray = true;
    packet_origin(mbuf)->remote.port = (uint16_t)(batch->notes[at].size = test.wire_count);
    if (spoil_at >= 0)
        packet_data(mbuf)[spoil_at] ^= 1;
}

struct rte_mbuf *packet_from_bytes(const void *bytes, unsigned size)
{
    bool empty = heap.empty;

    heap.empty = false;

    struct rte_mbuf *mbuf = packet_alloc(size);

    heap.empty = empty;
    memcpy(packet_data(mbuf), bytes, size);
    packet_set_size(mbuf, size);
    return mbuf;
}

// Some packets get a forgery in front of them, and a replay behind.
static void take_sealed(struct worker *worker, struct cipher_batch *batch)
{
    for (unsigned i = 0; i < batch->count; i++) {
        const struct channel_packet *packet = &batch->packets[i];
        uint64_t *position = &test.positions[packet->key == test.keys[1]];
        bool spoiled = seeded_below(50) == 0;

        assert_int_equal(packet->drop, DROP_NONE);
        assert_true(packet->position > *position);
        *position = packet->position;
        if (spoiled)
            put_on_wire(packet->key, packet, (int)packet->length - 1);
        for (unsigned copy = 0; copy <= spoiled; copy++)
            put_on_wire(packet->key, packet, -1);
        test.spoiled += 2 * spoiled;
        packet_free(batch->mbufs[i]);
    }
    batch->count = 0;
}

static void take_opened(struct worker *worker, struct cipher_batch *batch)
{
    for (unsigned i = 0; i < batch->count; i++) {
        const struct channel_packet *packet = &batch->packets[i];
        uint8_t expected[ROOM];

        test.refused += packet->drop != DROP_NONE;
        if (!packet->drop) {
            write_payload(expected, test.delivered);
            assert_int_equal(packet->length, length_of(test.delivered++));
            assert_int_equal(memcmp(packet->data, expected, packet->length), 0);
            assert_true(packet->newest);
            assert_in_range(packet->data - (uint8_t *)batch->mbufs[i]->buf_addr, 0, ROOM);
            assert_int_equal(packet_origin(batch->mbufs[i])->remote.port, batch->notes[i].size);
        }
        packet_free(batch->mbufs[i]);
    }
    batch->count = 0;
}

static void settle(void)
{
    convoy_drain(test.worker.convoy, CONVOY_OPEN);
    convoy_drain(test.worker.convoy, CONVOY_SEAL);
    convoy_tidy(test.worker.convoy);
}

// The new keys lie where the old ones did.
static void rekey(void)
{
    settle();
    for (unsigned i = 0; i < 2; i++) {
        struct msg_key message = {0};

        seeded_fill(&message.send, sizeof(message.send));
        message.receive = message.send;
        channel_key_free(test.keys[i]);
        assert_int_equal(channel_key_new(test.worker.crypto, &test.format, &message, &test.keys[i]),
                         0);
        test.positions[i] = 0;
    }
}

static void seal_some(unsigned count)
{
    struct cipher_batch *batch = &test.worker.outbound;
    uint8_t payload[ROOM];

    for (; count > 0; count--, test.made++) {
        write_payload(payload, test.made);
        batch_add(batch, NULL, test.keys[test.made % 11 == 0],
                  packet_from_bytes(payload, length_of(test.made)));
    }
    convoy_submit(test.worker.convoy, CONVOY_SEAL, batch);
}

// Without `shared`, the ordinary way judges what the helpers sealed.
static void open_wire(bool shared)
{
    convoy_drain(test.worker.convoy, CONVOY_SEAL);
    convoy_drain(test.worker.convoy, CONVOY_OPEN);
    for (struct cipher_batch *batch = test.wire; batch->count; batch++) {
        if (shared) {
            convoy_submit(test.worker.convoy, CONVOY_OPEN, batch);
            sched_yield();
            convoy_collect(test.worker.convoy, false);
        } else {
            channel_open(test.worker.crypto, batch->packets, batch->count);
            take_opened(&test.worker, batch);
        }
    }
    test.wire_count = 0;
}

static void assert_all_arrived(void)
{
    settle();
    assert_int_equal(test.delivered, test.made);
    assert_int_equal(test.refused, test.spoiled);
}

static void run_round(unsigned round)
{
    for (unsigned i = 0; i < 3; i++) {
        seal_some(1 + seeded_below(BATCH));
        // With epochs, the key steps on while its last batches are still with the helpers.
        if (round % 3 == 1)
            test.keys[0]->send.wanted_epoch = (uint32_t)(test.positions[0] >> 48) + 1;
        usleep(50);
    }
    open_wire(round % 4 != 3);
    if (round % 5 == 4)
        rekey();
}

static void every_format_keeps_its_order_through_stalls_and_rekeys(void **state)
{
    static const struct data_format formats[] = {
        {7, CIPHER_AES_256_GCM},
        {WIRE_PEER_ID_NONE, CIPHER_AES_128_GCM},
        {7, CIPHER_AES_256_GCM, .epoch = 1},
        {7, CIPHER_CHACHA20_POLY1305},
        {7, CIPHER_CHACHA20_POLY1305, .epoch = 1},
        {7, CIPHER_AES_256_CBC, DIGEST_SHA256},
        {7, CIPHER_BF_CBC, DIGEST_SHA1},
        {0, CIPHER_AES_128_CBC, DIGEST_SHA512, .static_key = 1},
    };

    for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
        uint64_t helped = test.counters.helped, deadline = clock_ms() + PATIENCE_MS;

        test.format = formats[i];
        rekey();
        for (unsigned round = 0; round < ROUNDS || test.counters.helped == helped; round++) {
            assert_true(clock_ms() < deadline);
            run_round(round);
        }
        assert_all_arrived();
    }
}

static void hold_a_helper(void)
{
    test.format = (struct data_format){7, CIPHER_AES_256_GCM};
    rekey();
    held = 0;
    holding = true;
    seal_some(JOB_PACKETS);
    for (uint64_t deadline = clock_ms() + PATIENCE_MS; !held; usleep(100))
        assert_true(clock_ms() < deadline);
}

static void helpers_that_never_return_hold_up_nothing(void **state)
{
    uint64_t redone = test.counters.redone;

    hold_a_helper();
    for (unsigned round = 0; round < ROUNDS; round++)
        run_round(round);
    assert_all_arrived();
    assert_true(test.counters.redone > redone);
    assert_false(convoy_tidy(test.worker.convoy));
}

static void with_no_buffers_either_only_the_helpers_packets_are_lost(void **state)
{
    hold_a_helper();
    heap.empty = true;
    convoy_drain(test.worker.convoy, CONVOY_SEAL);
    heap.empty = false;
    assert_in_range(test.counters.drops[DROP_NO_BUFFER], 1, JOB_PACKETS);
    assert_true(test.wire_count >= JOB_PACKETS - test.counters.drops[DROP_NO_BUFFER]);
    for (unsigned i = 0; i < test.wire_count; i++)
        packet_free(test.wire[0].mbufs[i]);
}

static int start(void **state)
{
    memset(&test, 0, sizeof(test));
    heap.taken = 0;
    stopping = false;
    dataplane.board = board_new(1);
    test.worker.counters = &test.counters;
    test.worker.crypto = crypto_new();
    test.worker.convoy = convoy_new(&test.worker, HELPERS, take_opened, take_sealed);
    for (unsigned i = 0; i < HELPERS; i++)
        assert_int_equal(pthread_create(&helpers[i], NULL, help, crypto_new()), 0);
    return 0;
}

// The keys go first, from under any helper that is still in a task.
static int stop(void **state)
{
    channel_key_free(test.keys[0]);
    channel_key_free(test.keys[1]);
    holding = false;
    stopping = true;
    for (unsigned i = 0; i < HELPERS; i++)
        pthread_join(helpers[i], NULL);
    assert_true(convoy_tidy(test.worker.convoy));
    assert_int_equal(heap.taken, 0);
    convoy_free(test.worker.convoy);
    crypto_free(test.worker.crypto);
    free(dataplane.board);
    return 0;
}

// Returns the share of a second's rounds in which it shared, in thousandths.
static unsigned simulate(struct pace *pace, uint64_t alone_ns, uint64_t shared_ns, uint64_t idle_ns)
{
    unsigned rounds = 0, shared = 0;
    bool sharing = false;

    for (uint64_t now_ns = 0; now_ns < 1000000000; rounds++) {
        uint64_t elapsed_ns = 128 * (sharing ? shared_ns : alone_ns);

        shared += sharing;
        now_ns += elapsed_ns + idle_ns;
        sharing = pace_round(pace, elapsed_ns, 128, false);
        if (idle_ns)
            sharing = pace_round(pace, idle_ns, 0, false);
    }
    return 1000 * shared / rounds;
}

static void a_worker_shares_only_while_it_is_behind_and_gains(void **state)
{
    struct pace pace = {0};

    assert_int_equal(simulate(&pace, 200, 100, 30000), 0);
    assert_in_range(simulate(&pace, 200, 110, 0), 990, 1000);
    assert_in_range(simulate(&pace, 200, 250, 0), 1, 15);
    assert_in_range(simulate(&pace, 200, 195, 0), 1, 10);
    assert_in_range(simulate(&pace, 200, 110, 0), 750, 1000);
    assert_false(pace_round(&pace, 30000, 0, false));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(every_format_keeps_its_order_through_stalls_and_rekeys,
                                        start, stop),
        cmocka_unit_test_setup_teardown(helpers_that_never_return_hold_up_nothing, start, stop),
        cmocka_unit_test_setup_teardown(with_no_buffers_either_only_the_helpers_packets_are_lost,
                                        start, stop),
        cmocka_unit_test(a_worker_shares_only_while_it_is_behind_and_gains),
    };

    rte_mempool_ops_table.ops[0] =
        (struct rte_mempool_ops){.enqueue = heap_put, .dequeue = heap_get};
    packet_pool_small = &heap.pool;
    return crypto_init() < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}

// The reliability layer alone, under seeded loss, repetition and reordering.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "common/util.h"
#include "control/protocol/reliable.h"

#define MESSAGES 300
#define TIMEOUT 2000

struct datagram {
    bool used, is_ack;
    uint32_t id;
};

// A link of slots: a datagram lands in a random one, perhaps over another, and leaves at random.
static void put(struct datagram *link, size_t slots, unsigned *seed, bool is_ack, uint32_t id)
{
    for (int copies = rand_r(seed) % 3; copies > 0; copies--)
        link[rand_r(seed) % slots] = (struct datagram){true, is_ack, id};
}

static void test_everything_arrives_once_and_in_order(void **state)
{
    for (unsigned start = 1; start <= 200; start++) {
        struct reliable sender = {0}, receiver = {0};
        struct datagram link[16] = {0};
        uint32_t sent = 0, received = 0, acks[4];
        unsigned seed = start;

        for (uint64_t now = 0; received < MESSAGES || !reliable_is_flushed(&sender); now += 50) {
            struct datagram *slot = &link[rand_r(&seed) % ARRAY_SIZE(link)];

            assert_true(now < 100000000);
            while (sent < MESSAGES && reliable_send(&sender, 0, &sent, sizeof(sent)) == 0)
                sent++;
            assert_true(sent <= received + RELIABLE_SEND_WINDOW);
            if (slot->used && slot->is_ack)
                reliable_acknowledged(&sender, slot->id);
            else if (slot->used)
                reliable_receive(&receiver, slot->id, &slot->id, sizeof(slot->id));
            slot->used = false;
            for (const struct reliable_message *due;
                 (due = reliable_take_due(&sender, now, TIMEOUT));) {
                assert_memory_equal(due->data, &due->id, sizeof(due->id));
                put(link, ARRAY_SIZE(link), &seed, false, due->id);
            }
            for (struct reliable_message *next; (next = reliable_take_received(&receiver));) {
                assert_memory_equal(next->data, &received, sizeof(received));
                received++;
                free(next);
            }
            if (receiver.owed_count)
                for (unsigned i = reliable_take_acks(&receiver, acks, 4, true); i-- > 0;)
                    put(link, ARRAY_SIZE(link), &seed, true, acks[i]);
        }
        assert_int_equal(received, MESSAGES);
        reliable_clear(&sender);
        reliable_clear(&receiver);
    }
}

static void test_retransmission_times(void **state)
{
    static const uint64_t times[] = {0, 2000, 4000, 8000, 16000, 24000};
    struct reliable reliable = {0};

    reliable_send(&reliable, 0, NULL, 0);
    for (size_t i = 0; i < ARRAY_SIZE(times); i++) {
        assert_int_equal(reliable_deadline(&reliable), times[i]);
        assert_non_null(reliable_take_due(&reliable, times[i], TIMEOUT));
        assert_null(reliable_take_due(&reliable, times[i], TIMEOUT));
    }
    for (uint32_t id = 1; id <= 3; id++) {
        assert_int_equal(reliable_deadline(&reliable), 32000);
        reliable_send(&reliable, 0, NULL, 0);
        reliable_take_due(&reliable, 24000, TIMEOUT);
        reliable_acknowledged(&reliable, id);
    }
    assert_int_equal(reliable_take_due(&reliable, 24000, TIMEOUT)->id, 0);
    reliable_clear(&reliable);
}

static void test_beyond_the_window_is_not_acknowledged(void **state)
{
    struct reliable reliable = {0};
    uint32_t acks[8];

    reliable_receive(&reliable, RELIABLE_RECEIVE_WINDOW, "x", 1);
    reliable_receive(&reliable, UINT32_MAX, "x", 1);
    assert_int_equal(reliable_take_acks(&reliable, acks, 8, true), 0);
    assert_null(reliable_take_received(&reliable));
    reliable_receive(&reliable, RELIABLE_RECEIVE_WINDOW - 1, "x", 1);
    assert_int_equal(reliable_take_acks(&reliable, acks, 8, false), 0);
    assert_int_equal(reliable_take_acks(&reliable, acks, 8, true), 1);
    reliable_clear(&reliable);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_everything_arrives_once_and_in_order),
        cmocka_unit_test(test_retransmission_times),
        cmocka_unit_test(test_beyond_the_window_is_not_acknowledged),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

// LACP, against a switch that is written out here from IEEE 802.1AX's frame layout.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "dataplane/link/dpdk/lacp.h"

#define WAITING 0x07 // active, short timeout, aggregates
#define IN_SYNC 0x0f
#define CARRYING 0x3f

static struct lacp lacp;
static uint64_t now_ms;
static uint8_t sent[PORT_DEVICES][LACP_FRAME_SIZE];
static unsigned sent_count[PORT_DEVICES];

static void run(unsigned ms)
{
    for (uint64_t end_ms = now_ms + ms; now_ms < end_ms; now_ms += 100) {
        lacp_decide(&lacp, now_ms);
        for (unsigned i = 0; i < PORT_DEVICES; i++)
            sent_count[i] += lacp_transmit(&lacp, i, sent[i], now_ms);
    }
}

static int start(void **state)
{
    static const uint8_t macs[PORT_DEVICES][MAC_SIZE] = {{2, 0, 0, 0, 0, 1}, {2, 0, 0, 0, 0, 2}};

    now_ms = 1000000;
    lacp_init(&lacp, macs[0], macs);
    lacp_set_link(&lacp, 0, true, now_ms);
    lacp_set_link(&lacp, 1, true, now_ms);
    memset(sent_count, 0, sizeof(sent_count));
    run(100);
    return 0;
}

// It repeats what it was last sent.
static void write_answer(uint8_t *frame, unsigned link, uint8_t system, uint8_t state)
{
    const uint8_t front[] = {1, 0x80, 0xc2, 0, 0, 2, 2, 9, 9, 9, 9, 9, 0x88, 9, 1, 1,
                             // the actor
                             1, 20, 0x80, 0, 2, 9, 9, 9, 9, system, 0, 7, 0x80, 0, 0, 40 + link,
                             state, 0, 0, 0, 2, 20};

    memset(frame, 0, LACP_FRAME_SIZE);
    memcpy(mempcpy(frame, front, sizeof(front)), sent[link] + 18, 15);
}

static void answer(unsigned link, uint8_t system, uint8_t state)
{
    uint8_t frame[LACP_FRAME_SIZE];

    write_answer(frame, link, system, state);
    assert_false(lacp_receive(&lacp, link, frame, now_ms));
    run(100);
}

static void the_first_frame_is_as_the_standard_has_it(void **state)
{
    const uint8_t expected[LACP_FRAME_SIZE] = {
        1, 0x80, 0xc2, 0, 0, 2, 2, 0, 0, 0, 0, 2, 0x88, 9, 1, 1,
        // the actor, which has no partner yet
        1, 20, 0xff, 0xff, 2, 0, 0, 0, 0, 1, 0, 1, 0, 0xff, 0, 2, 0x87, 0, 0, 0,
        // the partner, which is asked to hurry, and the collector
        2, 20, [52] = 2, [56] = 3, 16};

    assert_memory_equal(sent[1], expected, sizeof(expected));
}

static void links_carry_once_the_switch_collects(void **state)
{
    answer(0, 1, WAITING);
    assert_int_equal(lacp_distributing(&lacp), 0);
    answer(0, 1, IN_SYNC);
    assert_int_equal(lacp_collecting(&lacp), 1);
    assert_int_equal(lacp_distributing(&lacp), 0);
    answer(0, 1, CARRYING);
    answer(1, 1, CARRYING);
    assert_int_equal(lacp_distributing(&lacp), 3);
    run(400);
    assert_int_equal(sent[0][32], CARRYING);
    assert_int_equal(sent[1][51], 41);

    lacp_set_link(&lacp, 0, false, now_ms);
    run(100);
    assert_int_equal(lacp_distributing(&lacp), 2);
}

static void a_silent_link_is_dropped_unless_frames_were_lost(void **state)
{
    answer(0, 1, CARRYING);
    answer(1, 1, CARRYING);
    run(2000);
    lacp_note_overflow(&lacp, 1, now_ms);
    run(1500);
    assert_int_equal(lacp_distributing(&lacp), 2);
    assert_false(lacp_is_alone(&lacp));
    run(5000);
    assert_int_equal(lacp_collecting(&lacp), 0);
    assert_true(lacp_is_alone(&lacp));
    assert_int_equal(sent[0][32], 0x40 | WAITING);
}

static void links_to_two_switches_are_not_joined(void **state)
{
    answer(0, 1, WAITING);
    answer(1, 2, CARRYING);
    answer(0, 1, CARRYING);
    assert_int_equal(lacp_collecting(&lacp), 2);
    assert_int_equal(lacp_distributing(&lacp), 2);
    lacp_set_link(&lacp, 1, false, now_ms);
    run(100);
    assert_int_equal(lacp_distributing(&lacp), 1);
}

static void wrong_frames_join_nothing(void **state)
{
    // The destination, the subtype, both types and lengths, and each part of the echo.
    static const unsigned places[] = {0, 14, 16, 17, 36, 37, 39, 45, 47, 49, 51};
    uint8_t frame[LACP_FRAME_SIZE];

    for (size_t i = 0; i < sizeof(places) / sizeof(*places); i++) {
        write_answer(frame, 0, 1, CARRYING);
        frame[places[i]] ^= 0x40;
        lacp_receive(&lacp, 0, frame, now_ms);
        run(100);
        assert_int_equal(lacp_distributing(&lacp), 0);
    }
    start(state);
    lacp_receive(&lacp, 1, sent[0], now_ms); // a cable between the two
    run(100);
    assert_int_equal(lacp_collecting(&lacp), 0);
}

static void it_sends_one_to_three_frames_a_second(void **state)
{
    for (unsigned i = 0; i < 100; i++)
        answer(0, (uint8_t)i, CARRYING);
    assert_in_range(sent_count[0], 20, 30);
    assert_in_range(sent_count[1], 10, 12);
}

static void a_marker_is_answered(void **state)
{
    uint8_t frame[LACP_FRAME_SIZE] = {1, 0x80, 0xc2, 0, 0, 2, [12] = 0x88, 9, 2, 1, 1, 16, 0, 77};

    assert_true(lacp_receive(&lacp, 1, frame, now_ms));
    assert_memory_equal(frame + 6, "\2\0\0\0\0\2\x88\x09\2\1\2\x10\0\x4d", 14);
    assert_false(lacp_receive(&lacp, 1, frame, now_ms));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(the_first_frame_is_as_the_standard_has_it, start),
        cmocka_unit_test_setup(links_carry_once_the_switch_collects, start),
        cmocka_unit_test_setup(a_silent_link_is_dropped_unless_frames_were_lost, start),
        cmocka_unit_test_setup(links_to_two_switches_are_not_joined, start),
        cmocka_unit_test_setup(wrong_frames_join_nothing, start),
        cmocka_unit_test_setup(it_sends_one_to_three_frames_a_second, start),
        cmocka_unit_test_setup(a_marker_is_answered, start),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

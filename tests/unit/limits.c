#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "control/core/limits.h"

#define NOW 1000000
#define FLOODER 0xc0000263

static unsigned count_replies(struct limits *limits, uint32_t first, uint32_t step, uint64_t now)
{
    unsigned granted = 0;

    for (uint32_t i = 0; i < 1000; i++) {
        struct ip_addr source = ip_from_v4(first + i * step % 256);

        granted += limits_take_reply(limits, &source, (struct rate){10, 10}, now);
    }
    return granted;
}

static void test_replies_are_limited_by_host_and_by_network(void **state)
{
    struct limits *limits = limits_new();
    struct ip_addr flooder = ip_from_v4(FLOODER);

    assert_int_equal(count_replies(limits, FLOODER, 0, NOW), 10);
    limits_return_reply(limits, &flooder);
    assert_int_equal(count_replies(limits, FLOODER, 0, NOW), 1);
    // Two others, since one in 65536 shares the flooder's bucket.
    assert_true(count_replies(limits, FLOODER + 1, 0, NOW) +
                    count_replies(limits, 0x0a000001, 0, NOW) >=
                10);
    assert_int_equal(count_replies(limits, FLOODER, 0, NOW + 10000), 10);
    assert_int_equal(count_replies(limits, 0xc6336400, 1, NOW + 20000), 160);
    limits_free(limits);
}

static void test_a_period_begins_with_its_first_event(void **state)
{
    const struct rate rate = {5, 10};

    for (uint64_t first = NOW; first < NOW + 10000; first += 250) {
        struct allowance allowance = {0};
        unsigned granted = 0;

        for (uint64_t now = first; now <= first + 9000; now += 100)
            granted += allowance_take(&allowance, rate, now);
        assert_int_equal(granted, rate.count);
        assert_true(allowance_take(&allowance, rate, first + 10000));
    }
}

static void test_one_source_cannot_take_every_handshake(void **state)
{
    struct limits *limits = limits_new();
    struct ip_addr flooder = ip_from_v4(FLOODER);
    unsigned granted = 0;

    while (limits_take_handshake(limits, &flooder))
        granted++;
    assert_int_equal(granted, LIMITS_CROWDED);
    for (uint32_t i = 0; i < 2 * LIMITS_FULL && !limits_are_exceeded(limits); i++) {
        struct ip_addr other = ip_from_v4(0x0a000000 + i);

        granted += limits_take_handshake(limits, &other);
    }
    assert_int_equal(granted, LIMITS_FULL + 1);
    limits_return_handshake(limits, &flooder);
    assert_false(limits_are_exceeded(limits));
    limits_free(limits);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_replies_are_limited_by_host_and_by_network),
        cmocka_unit_test(test_a_period_begins_with_its_first_event),
        cmocka_unit_test(test_one_source_cannot_take_every_handshake),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "config/config.h"
#include "control/client/remotes.h"

static struct remotes make(unsigned count, bool shuffled)
{
    struct config config = {.connections.count = count, .client.remote_random = shuffled};
    struct remotes remotes;

    assert_int_equal(remotes_init(&remotes, &config), 0);
    return remotes;
}

static void tries_each_address_before_the_next_connection(void **state)
{
    struct endpoint addresses[] = {{.port = 1}, {.port = 2}};
    struct remotes remotes = make(2, false);

    assert_null(remotes_address(&remotes));
    remotes_set_addresses(&remotes, addresses, 2);
    remotes_advance(&remotes, ADVANCE_ADDRESS);
    assert_int_equal(remotes_address(&remotes)->port, 2);
    assert_int_equal(remotes_connection(&remotes), 0);
    remotes_advance(&remotes, ADVANCE_ADDRESS);
    assert_null(remotes_address(&remotes));
    assert_int_equal(remotes_connection(&remotes), 1);

    remotes_set_addresses(&remotes, addresses, 2);
    remotes_advance(&remotes, ADVANCE_NONE);
    assert_null(remotes_address(&remotes));
    assert_int_equal(remotes_connection(&remotes), 1);
    remotes_set_addresses(&remotes, addresses, 2);
    remotes_advance(&remotes, ADVANCE_CONNECTION);
    assert_int_equal(remotes_connection(&remotes), 0);
    remotes_clear(&remotes);
}

static void backs_off_after_five_rounds(void **state)
{
    static const unsigned pauses[] = {3, 3, 3, 3, 3, 6, 12, 20, 20};
    struct remotes remotes = make(2, false);

    for (unsigned failures = 0; failures < 200; failures++) {
        assert_int_equal(remotes_pause(&remotes, 3, 20), failures < 18 ? pauses[failures / 2] : 20);
        assert_int_equal(remotes_exhausted(&remotes, 3), failures >= 6);
        assert_false(remotes_exhausted(&remotes, 0));
        remotes_advance(&remotes, ADVANCE_ADDRESS);
    }
    remotes_succeeded(&remotes);
    assert_int_equal(remotes_pause(&remotes, 3, 20), 3);
    remotes_clear(&remotes);
}

static void shuffles_without_losing_any(void **state)
{
    unsigned firsts = 0;

    for (int round = 0; round < 200; round++) {
        struct remotes remotes = make(4, true);
        unsigned seen = 0;

        firsts |= 1U << remotes_connection(&remotes);
        for (int i = 0; i < 4; i++) {
            seen |= 1U << remotes_connection(&remotes);
            remotes_advance(&remotes, ADVANCE_CONNECTION);
        }
        assert_int_equal(seen, 0xf);
        remotes_clear(&remotes);
    }
    assert_int_equal(firsts, 0xf);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tries_each_address_before_the_next_connection),
        cmocka_unit_test(backs_off_after_five_rounds),
        cmocka_unit_test(shuffles_without_losing_any),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

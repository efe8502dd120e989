#include <errno.h>
#include <event2/buffer.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "control/server/pool.h"

static struct pool *make(const char *first, const char *last, const char *first6, bool net30,
                         bool anonymous)
{
    struct pool_layout layout = {.net30 = net30, .anonymous = anonymous};

    ip_parse(&layout.first4, first);
    ip_parse(&layout.last4, last);
    prefix_parse(&layout.first6, first6);
    return pool_new(&layout);
}

static void assert_saved(const struct pool *pool, const char *expected)
{
    struct evbuffer *out = evbuffer_new();

    pool_save(pool, out);
    evbuffer_add(out, "", 1);
    assert_string_equal((const char *)evbuffer_pullup(out, -1), expected);
    evbuffer_free(out);
}

static void test_sizes(void **state)
{
    static const struct {
        const char *first, *last, *first6;
        bool net30;
        unsigned size;
    } cases[] = {
        {"10.8.0.4", "10.8.0.251", "", true, 62},
        {"10.8.0.2", "10.8.0.254", "fd00::1000/64", false, 253},
        {"10.8.0.2", "10.8.0.254", "fd00::2/124", false, 14},
        {"", "", "fd00::2/112", false, 65534},
        {"10.0.0.0", "10.255.255.255", "", false, POOL_MAX_ENTRIES},
    };

    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        struct pool *pool =
            make(cases[i].first, cases[i].last, cases[i].first6, cases[i].net30, false);

        assert_int_equal(pool_size(pool), cases[i].size);
        pool_free(pool);
    }
    assert_null(make("10.8.0.9", "10.8.0.2", "", false, false));
    assert_null(make("", "", "", false, false));
}

static void test_a_name_gets_its_entry_back_until_it_is_the_oldest(void **state)
{
    struct pool *pool = make("10.8.0.2", "10.8.0.4", "", false, false);

    assert_int_equal(pool_acquire(pool, "a"), 0);
    assert_int_equal(pool_acquire(pool, "b"), 1);
    pool_release(pool, 1, false);
    pool_release(pool, 0, false);
    assert_int_equal(pool_acquire(pool, "c"), 2);
    assert_int_equal(pool_acquire(pool, "d"), 1);
    assert_int_equal(pool_acquire(pool, "a"), 0);
    assert_int_equal(pool_acquire(pool, "b"), -ENOSPC);
    pool_release(pool, 2, true);
    assert_int_equal(pool_used(pool), 2);
    assert_saved(pool, "a,10.8.0.2,\nd,10.8.0.3,\n");
    pool_free(pool);
}

static void test_duplicate_names_get_the_lowest(void **state)
{
    struct pool *pool = make("10.8.0.2", "10.8.0.9", "", false, true);

    for (int i = 0; i < 3; i++)
        assert_int_equal(pool_acquire(pool, "a"), i);
    pool_release(pool, 1, false);
    assert_int_equal(pool_acquire(pool, "a"), 1);
    assert_saved(pool, "");
    pool_free(pool);
}

static void test_file(void **state)
{
    static const char text[] = "# note,10.8.0.4\n\nold,10.8.0.8\r\nsix,,fd00::1003\n"
                               "both,10.8.0.12,fd00::1009\nfar,10.9.0.4,\njunk\n,10.8.0.20";
    struct pool *pool = make("10.8.0.4", "10.8.0.251", "fd00::1000/64", true, false);

    pool_load(pool, text, sizeof(text) - 1, false);
    assert_int_equal(pool_acquire(pool, "six"), 3);
    assert_int_equal(pool_acquire(pool, "#a,b\n"), 0);
    assert_saved(pool, "_a_b_,10.8.0.4,fd00::1000\nold,10.8.0.8,fd00::1001\n"
                       "both,10.8.0.12,fd00::1002\nsix,10.8.0.16,fd00::1003\n");
    pool_free(pool);
}

static void test_a_reserved_entry_goes_to_nobody_else(void **state)
{
    static const char text[] = "boss,10.8.0.2\n";
    struct pool *pool = make("10.8.0.2", "10.8.0.3", "", false, false);

    pool_load(pool, text, sizeof(text) - 1, true);
    assert_int_equal(pool_used(pool), 1);
    assert_int_equal(pool_acquire(pool, "a"), 1);
    assert_int_equal(pool_acquire(pool, "b"), -ENOSPC);
    assert_int_equal(pool_acquire(pool, "boss"), 0);
    assert_int_equal(pool_used(pool), 2);
    pool_release(pool, 0, true);
    assert_int_equal(pool_used(pool), 2);
    assert_int_equal(pool_acquire(pool, "b"), -ENOSPC);
    pool_free(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sizes),
        cmocka_unit_test(test_a_name_gets_its_entry_back_until_it_is_the_oldest),
        cmocka_unit_test(test_duplicate_names_get_the_lowest),
        cmocka_unit_test(test_file),
        cmocka_unit_test(test_a_reserved_entry_goes_to_nobody_else),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

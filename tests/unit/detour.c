// When a worker sends by its socket in place of a port in copy mode.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "dataplane/forward/send/detour.h"

struct load {
    unsigned runs, run, size, busy_percent;
    bool port_is_full;
};

static const struct load bulk = {200, 40, 1400, 80}, lighter = {500, 5, 1400, 20};

static struct detour detour;
static uint64_t now_ns, busy_ns;

static bool is_taken_after(struct load load, uint64_t lasting_ns)
{
    for (unsigned i = 0; i < load.runs; i++)
        detour_count_run(&detour, load.run, (uint64_t)load.run * load.size);
    assert_false(detour_is_due(&detour, now_ns));
    now_ns += lasting_ns;
    busy_ns += lasting_ns / 100 * load.busy_percent;
    assert_true(detour_is_due(&detour, now_ns));
    detour_review(&detour, now_ns, busy_ns, load.port_is_full);
    return detour.taken;
}

static int set_up(void **state)
{
    now_ns = busy_ns = 0;
    unsetenv("PENSTOCK_NO_DETOUR");
    detour_init(&detour);
    return 0;
}

static void it_takes_long_runs_of_large_packets_and_a_busy_worker(void **state)
{
    static const struct load others[] = {
        {50, 40, 1400, 80},  {8000, 1, 1400, 80},       {200, 40, 100, 80},
        {200, 40, 1400, 20}, {200, 40, 1400, 80, true}, {0, 0, 0, 100},
    };

    for (size_t i = 0; i < sizeof(others) / sizeof(*others); i++)
        assert_false(is_taken_after(others[i], DETOUR_WINDOW_NS));
    assert_true(is_taken_after(bulk, DETOUR_WINDOW_NS));
}

static void it_stays_through_a_lull_but_not_a_pause(void **state)
{
    assert_false(is_taken_after(lighter, DETOUR_WINDOW_NS));
    assert_true(is_taken_after(bulk, DETOUR_WINDOW_NS));
    assert_true(is_taken_after(lighter, DETOUR_WINDOW_NS));
    assert_false(is_taken_after(bulk, 10 * DETOUR_WINDOW_NS));
}

static void trouble_bars_it_for_a_while(void **state)
{
    assert_true(is_taken_after(bulk, DETOUR_WINDOW_NS));
    detour_bar(&detour, now_ns);
    assert_false(detour.taken);
    for (uint64_t i = 1; i < DETOUR_BAR_NS / DETOUR_WINDOW_NS; i++)
        assert_false(is_taken_after(bulk, DETOUR_WINDOW_NS));
    assert_true(is_taken_after(bulk, DETOUR_WINDOW_NS));
}

static void the_environment_bars_it_for_good(void **state)
{
    setenv("PENSTOCK_NO_DETOUR", "1", 1);
    detour_init(&detour);
    detour_bar(&detour, now_ns);
    for (uint64_t i = 0; i < 2 * DETOUR_BAR_NS / DETOUR_WINDOW_NS; i++)
        assert_false(is_taken_after(bulk, DETOUR_WINDOW_NS));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(it_takes_long_runs_of_large_packets_and_a_busy_worker, set_up),
        cmocka_unit_test_setup(it_stays_through_a_lull_but_not_a_pause, set_up),
        cmocka_unit_test_setup(trouble_bars_it_for_a_while, set_up),
        cmocka_unit_test_setup(the_environment_bars_it_for_good, set_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

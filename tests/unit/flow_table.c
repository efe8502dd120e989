#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "dataplane/flows/table.h"

// Those of one client to one server differ in a few bits.
static struct flow_tuple numbered(uint32_t number, uint8_t entrance)
{
    return (struct flow_tuple){.source = {0, 0, htobe32(0xffff), htobe32(0x0a080002)},
                               .destination = {0, 0, htobe32(0xffff), htobe32(0xc0000209)},
                               .source_port = (uint16_t)number,
                               .destination_port = (uint16_t)(number >> 16),
                               .protocol = IPPROTO_UDP,
                               .entrance = entrance};
}

static struct known_flow *find(const struct flow_table *table, uint32_t number, uint8_t entrance)
{
    struct flow_tuple tuple = numbered(number, entrance);

    return flow_find(table, &tuple, flow_hash(table, &tuple));
}

static struct known_flow *add(struct flow_table *table, uint32_t number)
{
    struct flow_tuple out = numbered(number, 0), in = numbered(number, 1);
    struct known_flow *flow = flow_add(table, &out, 1, 0);

    if (flow && number % 8)
        flow_complete(table, flow, &in);
    return flow;
}

static unsigned longest_chain(const struct flow_table *table)
{
    unsigned longest = 0;

    for (uint32_t bucket = 0; bucket < FLOW_BUCKETS; bucket++) {
        unsigned length = 0;

        for (uint32_t at = table->buckets[bucket]; at; at = flow_side_at(table, at)->next)
            length++;
        longest = length > longest ? length : longest;
    }
    return longest;
}

static void holds_a_million_and_no_more(void **state)
{
    struct flow_table table;

    assert_int_equal(flow_table_init(&table), 0);
    for (uint32_t number = 1; number < FLOWS_MAX; number++)
        assert_non_null(add(&table, number));
    assert_null(add(&table, FLOWS_MAX));
    assert_in_range(longest_chain(&table), 1, 24);

    for (uint32_t number = 64; number < FLOWS_MAX; number += 61)
        flow_remove(&table, &table.flows[number]);
    for (uint32_t number = 64; number < FLOWS_MAX; number += 5) {
        struct known_flow *flow = (number - 64) % 61 ? &table.flows[number] : NULL;

        assert_ptr_equal(find(&table, number, 0), flow);
        assert_ptr_equal(find(&table, number, 1), number % 8 ? flow : NULL);
        assert_null(find(&table, number, 2));
    }
    // A worker may still be reading one that has only been removed.
    assert_null(add(&table, FLOWS_MAX));
    flow_recycle(&table, &table.flows[64]);
    assert_ptr_equal(add(&table, FLOWS_MAX), &table.flows[64]);
    assert_false(time_before(0, table.flows[64].out.carry_ms));
    assert_false(time_before(0, table.flows[64].in.carry_ms));
    flow_table_free(&table);
}

static void greedy_clients_leave_room(void **state)
{
    struct flow_table table = {0};

    for (unsigned client = 0; client < 50; client++) {
        uint32_t count = 0;

        for (; !flow_share_is_full(&table, count); count++)
            table.count++;
        assert_in_range(count, 300, FLOWS_MAX / 8);
    }
    assert_false(flow_share_is_full(&table, 100));
}

static void times_compare_across_the_wrap(void **state)
{
    assert_true(time_before(UINT32_MAX - 5, 5));
    assert_int_equal(time_first(5, UINT32_MAX), UINT32_MAX);
    assert_int_equal(time_last(5, UINT32_MAX), 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(holds_a_million_and_no_more),
        cmocka_unit_test(greedy_clients_leave_room),
        cmocka_unit_test(times_compare_across_the_wrap),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

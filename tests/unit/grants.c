// What a client's packets can make the dataplane ask of the supervisor.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "dataplane/commands/grants.c" // NOLINT(bugprone-suspicious-include): it sets the clock

#define COUNT (3 * QUESTIONS_A_SECOND)

struct dataplane dataplane;

// Grants the flow if it has been asked about, and returns whether it was.
static bool answer(uint32_t id, uint32_t now_ms)
{
    struct msg_flow_answer grant = {id, records[id].serial, 1,
                                    .in = flows.table.flows[id].out.tuple};
    bool asked = records[id].asking;

    grant.in.entrance = 1;
    take_answer(&grant, now_ms);
    return asked;
}

static const struct peer peer = {.ref.generation = 1};

static int make_table(void **state)
{
    static _Atomic(const struct peer *) peers[] = {&peer};
    static struct grant_record room[COUNT + 1];
    static struct flow_share share;

    dataplane = (struct dataplane){.settings = {.server = true, .max_peers = 1}, .peers = peers};
    share = (struct flow_share){0};
    flows.shares = &share;
    records = room;
    epoch = 1;
    questions.count = 0;
    return flow_table_init(&flows.table);
}

static int free_table(void **state)
{
    flow_table_free(&flows.table);
    return 0;
}

static void a_flow_that_has_fallen_silent_costs_no_question(void **state)
{
    uint32_t now_ms = 10000;

    take_busy(&(struct flow_tuple){0}, peer.ref, now_ms);
    assert_true(answer(1, now_ms));
    now_ms += GRANTED_PAUSE_MS;
    assert_true(visit(1, now_ms) && !answer(1, now_ms));
    // A change of the rules reaches it all the same, and so does its turn once it is used again.
    epoch++;
    assert_true(visit(1, now_ms) && answer(1, now_ms));
    now_ms += 2 * GRANTED_PAUSE_MS;
    flows.table.flows[1].used_ms = now_ms;
    assert_true(visit(1, now_ms) && answer(1, now_ms));
}

static void doubts_stay_within_the_clients_quota(void **state)
{
    uint32_t now_ms = 10000, asked = 0;

    for (uint32_t id = 1; id <= COUNT; id++) {
        now_ms += id % QUESTIONS_A_SECOND == 1 ? 1000 : 0;
        take_busy(&(struct flow_tuple){.source_port = (uint16_t)id}, peer.ref, now_ms);
        assert_true(answer(id, now_ms));
    }
    // The usual turn renews them all, whatever the quota, and the next is two seconds later.
    now_ms += GRANTED_PAUSE_MS;
    for (uint32_t id = 1; id <= COUNT; id++) {
        flows.table.flows[id].used_ms = now_ms;
        assert_true(visit(id, now_ms) && answer(id, now_ms));
    }
    for (uint32_t id = 1; id <= COUNT; id++) {
        take_doubt(id, now_ms);
        assert_true(visit(id, now_ms));
        asked += answer(id, now_ms);
    }
    assert_int_equal(asked, QUESTIONS_A_SECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_flow_that_has_fallen_silent_costs_no_question, make_table,
                                        free_table),
        cmocka_unit_test_setup_teardown(doubts_stay_within_the_clients_quota, make_table,
                                        free_table),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

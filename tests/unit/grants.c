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

static void doubts_stay_within_the_clients_quota(void **state)
{
    static const struct peer peer = {.ref.generation = 1};
    static _Atomic(const struct peer *) peers[] = {&peer};
    static struct grant_record room[COUNT + 1];
    static struct flow_share share;
    uint32_t now_ms = 10000, asked = 0;

    dataplane = (struct dataplane){.settings = {.server = true, .max_peers = 1}, .peers = peers};
    assert_int_equal(flow_table_init(&flows.table), 0);
    flows.shares = &share;
    records = room;
    epoch = 1;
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
    flow_table_free(&flows.table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(doubts_stay_within_the_clients_quota)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}

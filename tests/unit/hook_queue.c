// The order in which calls get their turns.
#include "common/util.h"
#include "supervisor/scripts/accounts.h"
#include "supervisor/scripts/queue.h"
#include "tests/unit/config_asserts.h"

static struct queue queue;

// `variable` is one "name=value", or empty.
static struct queued_call *add(enum hook hook, uint64_t client, const char *variable,
                               bool is_newcomer)
{
    size_t size = *variable ? strlen(variable) + 1 : 0;
    struct msg_hook_run run = {queue.last_order + 1, client, hook, .variables_size = size,
                               .is_newcomer = is_newcomer};
    struct queued_call *call = queue_add(&queue, &(struct queued_facts){run}, variable, size);

    assert_non_null(call);
    return call;
}

static struct queued_call *next(void)
{
    return queue_start_next(&queue, LINE_SCRIPTS);
}

// It is the only one that may start.
static void run_alone(struct queued_call *call)
{
    assert_ptr_equal(next(), call);
    assert_null(next());
    queue_remove(&queue, call);
}

static void logins_that_have_begun_go_before_newcomers_but_not_before_a_farewell(void **state)
{
    queue_init(&queue, 1, true, 16);

    struct queued_call *first = add(HOOK_TLS_VERIFY, 1, "", true);
    struct queued_call *second = add(HOOK_TLS_VERIFY, 2, "", true);

    run_alone(first);

    struct queued_call *farewell = add(HOOK_CLIENT_DISCONNECT, 9, "", false);
    struct queued_call *connect = add(HOOK_CLIENT_CONNECT, 1, "", false);

    run_alone(farewell);
    run_alone(connect);
    run_alone(second);
    assert_int_equal(queue.bytes, 0);
}

static void side_by_side_a_name_and_an_address_still_keep_their_order(void **state)
{
    static const char *const shared[] = {"common_name=a", "ifconfig_pool_remote_ip=10.8.0.2",
                                         "ifconfig_pool_remote_ip6=fd00::2"};

    queue_init(&queue, 8, true, 16);
    for (size_t i = 0; i < ARRAY_SIZE(shared); i++) {
        struct queued_call *farewell = add(HOOK_CLIENT_DISCONNECT, 1, shared[i], false);
        struct queued_call *connect = add(HOOK_CLIENT_CONNECT, 2, shared[i], true);

        run_alone(farewell);
        run_alone(connect);
    }
    assert_null(queue.lanes);
}

static void down_waits_for_a_client_connect_that_has_deferred(void **state)
{
    queue_init(&queue, 1, true, 16);

    struct queued_call *connect = add(HOOK_CLIENT_CONNECT, 1, "", false);
    struct queued_call *down = add(HOOK_DOWN, 0, "", false);

    assert_ptr_equal(next(), connect);
    queue_end_turn(&queue, connect);
    assert_null(next());
    queue_remove(&queue, connect);
    run_alone(down);
}

static void a_newcomer_goes_stale_while_its_client_still_has_time(void **state)
{
    assert_false(hook_is_stale(4, HOOK_TLS_VERIFY, clock_ms() - 20000));
    assert_true(hook_is_stale(60, HOOK_TLS_VERIFY, clock_ms() - 30000));
    assert_false(hook_is_stale(120, HOOK_TLS_VERIFY, clock_ms() - 30000));
}

static char largest[VARIABLES_MAX_SIZE] = "name=";

// Returns how many megabytes the queue holds once it refuses.
static size_t fill_queue(bool decides)
{
    struct queued_facts facts = {.run = {.hook = HOOK_CLIENT_DISCONNECT}, .decides = decides};

    do
        facts.run.id = facts.run.client = queue.last_order + 1;
    while (queue_add(&queue, &facts, largest, sizeof(largest)));
    return queue.bytes >> 20;
}

static void max_clients_bounds_the_calls_that_wait(void **state)
{
    queue_init(&queue, 1, true, 32);
    assert_int_equal(fill_queue(true), 17);
    assert_int_equal(fill_queue(false), 68);
    while (!TAILQ_EMPTY(&queue.calls))
        queue_remove(&queue, TAILQ_FIRST(&queue.calls));
}

static void max_clients_bounds_the_accounts(void **state)
{
    const struct variables variables = {largest, sizeof(largest)};
    struct msg_hook_account told = {.client = 1};
    struct accounts accounts;

    accounts_init(&accounts, 32);
    while (accounts_note(&accounts, &told, &variables))
        told.client++;
    assert_int_equal(accounts.bytes >> 20, 68);
    while (!TAILQ_EMPTY(&accounts.all))
        accounts_drop(&accounts, TAILQ_FIRST(&accounts.all));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(logins_that_have_begun_go_before_newcomers_but_not_before_a_farewell),
        cmocka_unit_test(side_by_side_a_name_and_an_address_still_keep_their_order),
        cmocka_unit_test(down_waits_for_a_client_connect_that_has_deferred),
        cmocka_unit_test(a_newcomer_goes_stale_while_its_client_still_has_time),
        cmocka_unit_test(max_clients_bounds_the_calls_that_wait),
        cmocka_unit_test(max_clients_bounds_the_accounts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

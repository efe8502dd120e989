// The history behind `penstockctl why`: its bounds, and who can push whom out of it.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <stdio.h>
#include <string.h>

#include "supervisor/watch/watch_format.h"

#define FLOOD 30000
#define PROVED (PROOF_ADDRESS | PROOF_COMMON_NAME)

static struct login_watch watch;

static int set_up(void **state)
{
    history_init(&watch.history);
    return 0;
}

static int tear_down(void **state)
{
    history_clear(&watch.history);
    return 0;
}

static void add(enum end_reason reason, uint32_t proofs, const char *name, const char *user,
                uint32_t source, int64_t time)
{
    struct msg_visit facts = {reason ? VISIT_REFUSAL : VISIT_LOGIN, reason, proofs,
                              .remote = {ip_from_v4(source), 1194}};

    history_add(&watch.history, (struct visit){facts, name, user, "", time});
}

static unsigned count(enum end_reason reason, const char *name, const char *user)
{
    const struct shelved *entry;
    unsigned found = 0;

    TAILQ_FOREACH (entry, &watch.history.all, next)
        found += entry->visit.facts.reason == reason &&
                 strcmp(entry->visit.common_name, name) == 0 &&
                 strcmp(entry->visit.username, user) == 0;
    return found;
}

static void assert_full(enum shelf_kind shelf)
{
    const struct shelved *entry;
    unsigned found = 0;

    TAILQ_FOREACH (entry, &watch.history.all, next)
        found += entry->visit.shelf == shelf;
    assert_int_equal(found, shelf_sizes[shelf]);
}

static void test_strangers_push_out_only_strangers(void **state)
{
    add(REASON_NONE, PROVED, "alice", "", 1, 0);
    add(REASON_NONE, PROVED, "mallet", "", 1, 0);
    add(REASON_NONE, PROOF_ADDRESS | PROOF_USERNAME, "", "bob", 2, 0);
    add(REASON_EXPIRED, PROOF_ADDRESS, "alice", "", 1, 1);
    add(REASON_REVOKED, PROOF_ADDRESS, "mallet", "", 1, 1);
    add(REASON_EXPIRED, PROOF_ADDRESS, "never in", "", 3, 1);
    add(REASON_PASSWORD, PROOF_ADDRESS, "", "bob", 2, 1);
    for (uint32_t i = 0; i < FLOOD; i++) {
        char name[16];

        snprintf(name, sizeof(name), "x%u", i);
        add(REASON_WRONG_KEY, 0, "", "", 10 + i, 2);
        add(REASON_UNTRUSTED, PROOF_ADDRESS, name, "", 10 + i, 2);
        add(REASON_PASSWORD, PROOF_ADDRESS, "", name, 10 + i, 2);
        add(REASON_UNTRUSTED, PROOF_ADDRESS, "mallet", "", 10 + i, 2);
    }
    assert_full(SHELF_CLAIMS);
    assert_full(SHELF_CALLERS);
    assert_full(SHELF_PACKETS);
    assert_int_equal(count(REASON_NONE, "alice", ""), 1);
    assert_int_equal(count(REASON_NONE, "mallet", ""), 1);
    assert_int_equal(count(REASON_NONE, "", "bob"), 1);
    assert_int_equal(count(REASON_EXPIRED, "alice", ""), 1);
    assert_int_equal(count(REASON_REVOKED, "mallet", ""), 1);
    assert_int_equal(count(REASON_EXPIRED, "never in", ""), 1);
    assert_int_equal(count(REASON_PASSWORD, "", "bob"), 1);
    assert_true(history_knows_username(&watch.history, "bob"));
    assert_false(history_knows_username(&watch.history, "x29999"));
}

static void test_a_busy_client_pushes_out_only_itself(void **state)
{
    for (int i = 0; i < HISTORY_KEPT; i++)
        add(REASON_NONE, PROVED | PROOF_USERNAME, "shared", "alice", 1, i);
    for (uint32_t i = 0; i < FLOOD; i++) {
        char name[16];

        snprintf(name, sizeof(name), "x%u", i);
        add(REASON_PASSWORD, PROVED, "shared", name, 10 + i, 10);
        add(REASON_NONE, PROVED, "looping", "", 2, 10);
    }
    assert_full(SHELF_CLIENTS);
    assert_int_equal(count(REASON_NONE, "shared", "alice"), HISTORY_KEPT);
}

static void test_like_refusals_share_an_entry(void **state)
{
    const struct visit *first;

    add(REASON_REVOKED, PROOF_ADDRESS, "alice", "", 1, 100);
    add(REASON_REVOKED, PROOF_ADDRESS, "alice", "", 1, 100 + HISTORY_MERGE_SECONDS);
    add(REASON_REVOKED, PROOF_ADDRESS, "alice", "", 1, 101 + 2 * HISTORY_MERGE_SECONDS);
    add(REASON_REVOKED, PROOF_ADDRESS, "bob", "", 1, 101 + 2 * HISTORY_MERGE_SECONDS);
    assert_int_equal(count(REASON_REVOKED, "alice", ""), 2);
    first = &TAILQ_FIRST(&watch.history.all)->visit;
    assert_int_equal(first->repeats, 1);
    assert_int_equal(first->first_time, 100);
    assert_int_equal(first->time, 100 + HISTORY_MERGE_SECONDS);
}

static void test_a_later_versions_visit_is_left_out(void **state)
{
    struct visit visits[] = {
        {{VISIT_KIND_COUNT}, "a", "", ""},
        {{VISIT_REFUSAL, REASON_COUNT}, "a", "", ""},
        {{VISIT_LOGIN}, "a", "", "", .shelf = SHELF_COUNT},
        {{VISIT_LOGIN}, "a", "", ""},
    };

    watch_restore(&watch, &(struct kept_logins){.visits = visits, .visit_count = 4});
    assert_int_equal(count(REASON_NONE, "a", ""), 1);
    assert_int_equal(watch.history.shelves[SHELF_CLIENTS].count, 1);
}

static void test_every_reason_has_a_name_of_its_own(void **state)
{
    for (int i = REASON_NONE + 1; i < REASON_COUNT; i++) {
        assert_true(reason_names[i].name && reason_names[i].meaning);
        for (int j = 0; j < i; j++)
            assert_string_not_equal(reason_names[i].name, reason_names[j].name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_strangers_push_out_only_strangers, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_a_busy_client_pushes_out_only_itself, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_like_refusals_share_an_entry, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_a_later_versions_visit_is_left_out, set_up, tear_down),
        cmocka_unit_test(test_every_reason_has_a_name_of_its_own),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

// Auth tokens. That OpenVPN takes ours, and we take its, is for the scenarios to show.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "control/auth/token.h"

#define START 1700000000

static const struct token_policy policy = {.secret = {[64] = 1}, .lifetime = 1000, .renewal = 100};

static enum token_state check(const char *username, const char *token, uint64_t now)
{
    return token_check(&policy, &(struct token_session){0}, username, token, now);
}

static void test_renewal_and_lifetime(void **state)
{
    struct token_session session = {0};
    char token[TOKEN_TEXT_SIZE];

    assert_int_equal(token_issue(&policy, &session, "alice", START, token), 0);
    assert_int_equal(strlen(token), 91);
    assert_int_equal(check("alice", token, START + 200), TOKEN_VALID);
    assert_int_equal(check("alice", token, START + 201), TOKEN_EXPIRED);
    assert_int_equal(check("alice", token, START - 3600), TOKEN_EXPIRED);
    token_issue(&policy, &session, "alice", START + 950, token);
    assert_int_equal(check("alice", token, START + 1000), TOKEN_VALID);
    assert_int_equal(check("alice", token, START + 1001), TOKEN_EXPIRED);
}

static void test_bound_to_user_secret_and_session(void **state)
{
    struct token_session first = {0}, second = {0};
    char token[TOKEN_TEXT_SIZE];

    token_issue(&policy, &second, "alice", START, token);
    token_issue(&policy, &first, "alice", START, token);
    assert_int_equal(check("bob", token, START), TOKEN_INVALID);
    assert_int_equal(check("", token, START), TOKEN_INVALID);
    assert_int_equal(token_check(&(struct token_policy){0}, &first, "alice", token, START),
                     TOKEN_INVALID);
    assert_int_equal(token_check(&policy, &second, "alice", token, START), TOKEN_INVALID);
    assert_int_equal(token_check(&policy, &first, "alice", token, START), TOKEN_VALID);
}

// CVE-2026-13122
static void test_the_prefix_proves_nothing(void **state)
{
    struct token_session session = {0};
    char token[TOKEN_TEXT_SIZE], bad[TOKEN_TEXT_SIZE];

    token_issue(&policy, &session, "alice", START, token);
    assert_int_equal(check("alice", "hunter2", START), TOKEN_NONE);
    for (size_t i = strlen("SESS_ID_AT_"); i < strlen(token); i++) {
        const char changes[] = {token[i] == 'A' ? 'B' : 'A', '=', ' ', '-', '\0'};

        for (size_t change = 0; change < sizeof(changes); change++) {
            struct token_session fresh = {0};

            memcpy(bad, token, sizeof(bad));
            bad[i] = changes[change];
            assert_int_equal(token_check(&policy, &fresh, "alice", bad, START), TOKEN_INVALID);
            assert_int_equal(fresh.first, 0);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_renewal_and_lifetime),
        cmocka_unit_test(test_bound_to_user_secret_and_session),
        cmocka_unit_test(test_the_prefix_proves_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <errno.h>

#include "common/util.h"
#include "control/client/notice.h"

static void reads_each_kind(void **state)
{
    static const struct {
        const char *message;
        struct notice expected;
    } cases[] = {
        {"PUSH_REPLY,ping 1,ping-restart 2",
         {NOTICE_PUSH_REPLY, "ping 1,ping-restart 2", ADVANCE_ADDRESS}},
        {"PUSH_REPLY", {NOTICE_PUSH_REPLY, "", ADVANCE_ADDRESS}},
        {"PUSH_REPLYX", {NOTICE_UNKNOWN, "PUSH_REPLYX", ADVANCE_ADDRESS}},
        {"AUTH_FAILED", {NOTICE_AUTH_FAILED, "", ADVANCE_ADDRESS}},
        {"AUTH_FAILED,CRV1:R:a:Yg==:c", {NOTICE_CHALLENGE, "CRV1:R:a:Yg==:c", ADVANCE_ADDRESS}},
        {"AUTH_FAILED,TEMP", {NOTICE_TEMPORARY_FAILURE, "", ADVANCE_ADDRESS}},
        {"AUTH_FAILED,TEMP[backoff 42,advance no]:busy",
         {NOTICE_TEMPORARY_FAILURE, "busy", ADVANCE_NONE, 42}},
        {"AUTH_FAILED,TEMP[advance remote, backoff 99999999999999999999]",
         {NOTICE_TEMPORARY_FAILURE, "", ADVANCE_CONNECTION, NOTICE_MAX_BACKOFF}},
        {"AUTH_FAILED,TEMP[backoff -1]:x,advance no",
         {NOTICE_TEMPORARY_FAILURE, "x,advance no", ADVANCE_ADDRESS}},
        {"AUTH_FAILED,TEMP[backoff 5", {NOTICE_TEMPORARY_FAILURE, "[backoff 5", ADVANCE_ADDRESS}},
        {"AUTH_PENDING,x,timeout 30", {NOTICE_AUTH_PENDING, "x,timeout 30", ADVANCE_ADDRESS, 30}},
        {"INFO_PRE,CR_TEXT:R:pin", {NOTICE_INFO_PRE, "CR_TEXT:R:pin", ADVANCE_ADDRESS}},
        {"RESTART", {NOTICE_RESTART, "", ADVANCE_NONE}},
        {"RESTART,[NP]Next", {NOTICE_RESTART, "Next", ADVANCE_ADDRESS, 0, true}},
        {"RESTART,No Password", {NOTICE_RESTART, "No Password", ADVANCE_NONE}},
        {"HALT,bye", {NOTICE_HALT, "bye", ADVANCE_ADDRESS}},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct notice notice = notice_parse(cases[i].message);

        assert_string_equal(notice.text, cases[i].expected.text);
        assert_int_equal(notice.kind, cases[i].expected.kind);
        assert_int_equal(notice.advance, cases[i].expected.advance);
        assert_int_equal(notice.seconds, cases[i].expected.seconds);
        assert_int_equal(notice.keep_password, cases[i].expected.keep_password);
    }
}

static void reads_a_challenge(void **state)
{
    struct challenge challenge;
    char huge[3000] = "CRV1:R:";

    assert_int_equal(challenge_parse(&challenge, "CRV1:R,E:s1:YWxpY2U=:Code: now"), 0);
    assert_true(challenge.echo);
    assert_string_equal(challenge.state, "s1");
    assert_string_equal(challenge.username, "alice");
    assert_string_equal(challenge.prompt, "Code: now");

    assert_int_equal(challenge_parse(&challenge, "CRV1:R:s1:YWxpY2U="), -EINVAL);
    assert_int_equal(challenge_parse(&challenge, "CRV1:R:s1:*:Code"), -EINVAL);
    strcpy((char *)memset(huge + 7, 'A', 2000) + 2000, ":YQ==:Code");
    assert_int_equal(challenge_parse(&challenge, huge), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_each_kind),
        cmocka_unit_test(reads_a_challenge),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

// Two sessions against each other: handshakes, renegotiation, messages and replacement.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <event2/event.h>
#include <stdio.h>

#include "common/util.h"
#include "control/protocol/push.h"
#include "control/protocol/threads.h"
#include "tests/unit/session_pair.h"

static const char *const wrappings[][2] = {
    {"", ""},
    {PAIR_AUTH_SERVER, PAIR_AUTH_CLIENT},
    {PAIR_CRYPT, PAIR_CRYPT},
    {PAIR_V2_SERVER, PAIR_V2_CLIENT},
    {PAIR_V2_SERVER PAIR_CRYPT, PAIR_CRYPT},
    {"tls-version-max 1.2\n", ""},
};

static struct pair *connected(const char *server_lines, const char *client_lines)
{
    struct pair *pair = pair_open(server_lines, client_lines);

    pair_run(pair, 500);
    assert_true(pair_shares_key(pair, 1));
    return pair;
}

static void test_every_wrapping_connects_and_renegotiates(void **state)
{
    for (size_t i = 0; i < 2 * ARRAY_SIZE(wrappings); i++) {
        struct pair *pair = pair_open(wrappings[i / 2][0], wrappings[i / 2][1]);

        pair->agreement.exporter = pair->agreement.dynamic_wrap = i % 2;
        pair_run(pair, 500);
        assert_true(pair_shares_key(pair, 1));
        assert_string_equal(session_peer(pair->server.session)->identity.common_name, "client");
        session_renegotiate(pair->client.session);
        pair_run(pair, 500);
        assert_true(pair_shares_key(pair, 2));
        assert_memory_not_equal(&pair->client.keys[1].send, &pair->client.keys[2].send, 32);
        pair_close(pair);
    }
}

static void test_key_ids_wrap_to_one(void **state)
{
    struct pair *pair = connected("reneg-sec 10 10\n", "reneg-sec 10\n");

    pair_run(pair, 105000);
    assert_int_equal(pair->server.serial, 11);
    for (uint32_t serial = 2; serial <= 11; serial++) {
        assert_true(pair_shares_key(pair, serial));
        assert_int_equal(pair->server.keys[serial].key_id, (serial - 2) % 7 + 1);
    }
    pair_close(pair);
}

static void test_loss_repeats_and_reordering(void **state)
{
    for (unsigned seed = 1; seed <= 40; seed++) {
        const char *const *wrapping = wrappings[seed % ARRAY_SIZE(wrappings)];
        struct pair *pair = pair_open(wrapping[0], wrapping[1]);

        pair->seed = seed;
        pair->loss_percent = 20;
        pair->repeat_percent = 10;
        pair->jitter_ms = 200;
        pair->agreement.dynamic_wrap = 1;
        // The sizes of signatures vary, and with them which packets a seed loses.
        pair->server.params.handshake_seconds = pair->client.params.handshake_seconds = 600;
        session_extend(pair->client.session, pair->now + 600000);
        pair_run(pair, 600000);
        assert_true(pair_shares_key(pair, 1));
        session_renegotiate(seed % 2 ? pair->server.session : pair->client.session);
        pair_run(pair, 600000);
        assert_true(pair_shares_key(pair, 2));
        assert_int_equal(pair->server.error | pair->client.error, 0);
        pair_close(pair);
    }
}

static void test_a_client_keeps_the_old_key_until_the_server_moves_or_time_passes(void **state)
{
    struct pair *pair = connected("", "tran-window 100\n");

    session_renegotiate(pair->server.session);
    pair_run(pair, 59000);
    assert_true(pair_shares_key(pair, 2));
    assert_int_equal(pair->client.sending, 1);
    pair_run(pair, 2000);
    assert_int_equal(pair->client.sending, 2);
    assert_int_equal(pair->client.deleted, 0);
    pair_run(pair, 40000);
    assert_int_equal(pair->client.deleted, 1);

    session_renegotiate(pair->server.session);
    pair_run(pair, 1000);
    session_key_used(pair->client.session, 3);
    pair_run(pair, 0);
    assert_int_equal(pair->client.sending, 3);
    pair_close(pair);
}

static bool drop_once_the_server_has_the_key(struct pair *pair, struct flying *packet)
{
    return packet->to == &pair->server || pair->server.serial < 2 || pair->server.hold_key;
}

static void test_a_server_moves_once_the_client_has_its_acknowledgements(void **state)
{
    struct pair *pair = connected("", "");

    pair->server.hold_key = true;
    pair->tap = drop_once_the_server_has_the_key;
    session_renegotiate(pair->client.session);
    pair_run(pair, 1000);
    pair->server.hold_key = false;
    session_key_ready(pair->server.session, 2);
    pair_run(pair, 10000);
    assert_int_equal(pair->server.sending, 1);
    pair->tap = NULL;
    pair_run(pair, 10000);
    assert_int_equal(pair->server.sending, 2);
    pair_close(pair);
}

static void test_a_key_near_its_limit_is_replaced_at_once(void **state)
{
    struct pair *pair = connected("", "");

    session_rekey_needed(pair->client.session, 1, false);
    pair_run(pair, 1000);
    session_rekey_needed(pair->client.session, 1, false);
    pair_run(pair, 1000);
    assert_int_equal(pair->client.serial, 2);
    assert_int_equal(pair->client.sending, 1);
    session_rekey_needed(pair->client.session, 1, true);
    pair_run(pair, 1000);
    assert_int_equal(pair->client.sending, 2);
    pair_close(pair);
}

static void test_a_slow_renegotiation_is_acknowledged_before_its_key_is_used(void **state)
{
    struct pair *pair = connected("", "hand-window 10\nreneg-sec 6\n");

    pair->client.hold_key = true;
    pair_run(pair, 10000); // past the time for the swap, which is half of reneg-sec
    assert_int_equal(pair->client.serial, 2);
    session_key_ready(pair->client.session, 2);
    pair_drain(pair, &pair->client);
    assert_int_equal(pair->client.sending, 1);
    pair_run(pair, 150);
    assert_int_equal(pair->client.sending, 2);
    pair_close(pair);
}

static void test_a_hold_puts_off_a_renegotiation_that_either_end_wants(void **state)
{
    for (int own = 0; own < 2; own++) {
        struct pair *pair = connected("", "");

        session_hold(pair->server.session, pair->now + 3000);
        session_rekey_needed(own ? pair->server.session : pair->client.session, 1, false);
        pair_run(pair, 2900);
        assert_false(session_is_renegotiating(pair->server.session));
        assert_int_equal(session_is_renegotiating(pair->client.session), !own);
        assert_int_equal(pair->server.serial, 1);
        pair_run(pair, 5000);
        assert_true(pair_shares_key(pair, 2));
        assert_false(session_is_renegotiating(pair->client.session));
        pair_close(pair);
    }
}

static void test_a_hold_ignores_nothing_over_tcp(void **state)
{
    struct pair *pair = connected("proto tcp-server\n", "proto tcp-client\n");

    session_hold(pair->server.session, pair->now + 3000);
    session_rekey_needed(pair->client.session, 1, false);
    pair_run(pair, 1000);
    assert_true(pair_shares_key(pair, 2));
    pair_close(pair);
}

static void test_last_acknowledgement_waits_for_the_dataplane(void **state)
{
    for (int on_server = 0; on_server <= 1; on_server++) {
        struct pair *pair = connected("", "");
        struct end *slow = on_server ? &pair->server : &pair->client;
        struct end *peer = on_server ? &pair->client : &pair->server;

        slow->hold_key = true;
        session_renegotiate(peer->session);
        pair_run(pair, 10000);
        assert_int_equal(slow->serial, 2);
        assert_false(session_is_flushed(peer->session));
        session_key_ready(slow->session, 2);
        pair_run(pair, 100);
        assert_true(session_is_flushed(peer->session));
        pair_close(pair);
    }
}

static void test_a_pending_login_can_be_announced(void **state)
{
    struct pair *pair = connected("", "");

    pair->server.hold_login = true;
    session_renegotiate(pair->client.session);
    pair_run(pair, 1000);
    session_send(pair->server.session, "AUTH_PENDING,timeout 300");
    session_extend(pair->server.session, pair->now + 300000);
    pair_run(pair, 200000);
    assert_string_equal(pair->client.message, "AUTH_PENDING,timeout 300");
    assert_int_equal(pair->server.serial, 1);
    session_verdict(pair->server.session, pair->server.attempt, true);
    pair_run(pair, 100);
    assert_true(pair_shares_key(pair, 2));
    pair_close(pair);
}

static void test_long_push_is_split_and_packets_stay_small(void **state)
{
    struct pair *pair = connected("max-packet-size 300\n" PAIR_CRYPT, PAIR_CRYPT);
    struct push_writer writer;

    push_begin(&writer, pair->server.session);
    for (unsigned i = 0; i < 200; i++)
        push_add(&writer, "route 10.100.100.0 255.255.255.0");
    assert_int_equal(push_end(&writer), 0);
    pair_run(pair, 2000);
    assert_int_equal(pair->client.messages, 7);
    assert_non_null(strstr(pair->client.message, "255.255.255.0,push-continuation 1"));
    assert_in_range(pair->server.largest, 200, 300 - 28);

    push_begin(&writer, pair->server.session);
    push_add(&writer, "echo a,route 0.0.0.0");
    assert_int_equal(push_end(&writer), -EINVAL);
    pair_close(pair);
}

static void replace(struct pair *pair, struct end *end)
{
    session_free(end->session);
    end->session = session_import(&end->params, end, &end->state, pair->now);
    assert_non_null(end->session);
    pair_drain(pair, end);
}

static void test_replaced_sessions_go_on(void **state)
{
    for (size_t i = 0; i < 2 * ARRAY_SIZE(wrappings); i++) {
        struct pair *pair = pair_open(wrappings[i / 2][0], wrappings[i / 2][1]);

        pair->agreement.dynamic_wrap = i % 2;
        pair_run(pair, 500);
        for (uint32_t serial = 2; serial <= 5; serial++) {
            struct end *end = serial < 5 ? &pair->server : &pair->client;

            replace(pair, end);
            assert_int_equal(session_send(end->session, "INFO,still here"), 0);
            pair_run(pair, 1000);
            assert_true(pair_shares_key(pair, serial));
        }
        assert_int_equal(pair->client.messages, 3);
        assert_int_equal(pair->server.messages, 1);
        pair_close(pair);
    }
}

static void woken(void *owner)
{
}

static void test_handshakes_on_threads(void **state)
{
    struct event_base *base = event_base_new();
    struct tls_threads *threads = tls_threads_new(base, 2);

    // Each round frees the sessions one step later, while a thread may be at work on them.
    for (unsigned steps = 1, shared = 0; !shared; steps++) {
        struct pair *pair = pair_open(PAIR_V2_SERVER, PAIR_V2_CLIENT);

        pair->server.params.threads = pair->client.params.threads = threads;
        pair->server.params.wake = pair->client.params.wake = woken;
        for (unsigned i = 0; i < steps; i++) {
            while (tls_threads_backlog(threads) > 0)
                event_base_loop(base, EVLOOP_ONCE);
            pair_run(pair, 50);
        }
        shared = pair_shares_key(pair, 1);
        assert_in_range(steps, shared ? 3 : 1, 10);
        pair_close(pair);
    }
    tls_threads_free(threads);
    event_base_free(base);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_wrapping_connects_and_renegotiates),
        cmocka_unit_test(test_key_ids_wrap_to_one),
        cmocka_unit_test(test_loss_repeats_and_reordering),
        cmocka_unit_test(test_a_client_keeps_the_old_key_until_the_server_moves_or_time_passes),
        cmocka_unit_test(test_a_server_moves_once_the_client_has_its_acknowledgements),
        cmocka_unit_test(test_a_key_near_its_limit_is_replaced_at_once),
        cmocka_unit_test(test_a_slow_renegotiation_is_acknowledged_before_its_key_is_used),
        cmocka_unit_test(test_a_hold_puts_off_a_renegotiation_that_either_end_wants),
        cmocka_unit_test(test_a_hold_ignores_nothing_over_tcp),
        cmocka_unit_test(test_last_acknowledgement_waits_for_the_dataplane),
        cmocka_unit_test(test_a_pending_login_can_be_announced),
        cmocka_unit_test(test_long_push_is_split_and_packets_stay_small),
        cmocka_unit_test(test_replaced_sessions_go_on),
        cmocka_unit_test(test_handshakes_on_threads),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

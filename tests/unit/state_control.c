// Every value in the frozen samples of control's state.
#include "control/client/saved.h"
#include "control/management/saved_settings.h"
#include "control/server/record_format.h"
#include "control/tunnel/record_format.h"
#include "state/shared.h"
#include "tests/unit/state_sample.h"

static void check_tunnel(const struct tunnel_record *it)
{
    assert_int_equal(it->mismatches, 490);
    assert_int_equal(it->started_ms, 0x100000001eb);
    assert_int_equal(it->bytes_received, 0x100000001ec);
    assert_int_equal(it->bytes_sent, 0x100000001ed);
    assert_int_equal(it->agreement.peer_id, 80000);
    assert_int_equal(it->agreement.cipher, CIPHER_AES_256_GCM);
    assert_true(it->agreement.exporter);
    assert_true(it->agreement.dynamic_wrap);
    assert_true(it->agreement.exit_message);
    assert_true(it->agreement.epoch);
    ASSERT_RISING(it->session.local_id, 246);
    ASSERT_RISING(it->session.remote_id, 247);
    assert_true(it->session.has_client_key);
    ASSERT_RISING(it->session.client_key, 249);
    ASSERT_RISING(it->session.dynamic_key, 250);
    assert_int_equal(it->session.wrap[0].send_time, 507);
    assert_int_equal(it->session.wrap[0].receive_time, 508);
    assert_int_equal(it->session.wrap[0].receive_id, 509);
    assert_int_equal(it->session.wrap[1].send_time, 510);
    assert_int_equal(it->session.wrap[1].receive_time, 511);
    assert_int_equal(it->session.wrap[1].receive_id, 512);
    assert_int_equal(it->session.key_id, 6);
    assert_int_equal(it->session.attempt, 514);
    assert_int_equal(it->session.serial, 515);
    assert_int_equal(it->session.sending, 516);
    assert_int_equal(it->session.swap_at, 0x10000000205);
    assert_int_equal(it->session.retire_at, 0x10000000206);
    assert_int_equal(it->session.renegotiate_at, 0x10000000207);
    assert_int_equal(it->session.agreement.peer_id, 80000);
    assert_int_equal(it->session.agreement.cipher, CIPHER_AES_256_GCM);
    assert_true(it->session.agreement.exporter);
    assert_true(it->session.agreement.dynamic_wrap);
    assert_true(it->session.agreement.exit_message);
    assert_true(it->session.agreement.epoch);
    assert_string_equal(it->session.identity.common_name, "common_n 527");
    ASSERT_RISING(it->session.identity.chain_digest, 16);
    ASSERT_RISING(it->session.identity.username_digest, 17);
    assert_int_equal(it->session.identity.algorithms.version, 530);
    assert_int_equal(it->session.identity.algorithms.suite, 531);
    assert_int_equal(it->session.identity.algorithms.group, 532);
    ASSERT_VIEW(it->variables, it->variables_size, "variables\0f533");
    ASSERT_VIEW(it->certificates, it->certificates_size, "certificates\0g534");
    ASSERT_VIEW(it->role, it->role_size, "role\0h535");
}

static void check_client(const struct client_record *it)
{
    assert_string_equal(it->common_name, "common_n 536");
    assert_string_equal(it->username, "username 537");
    assert_string_equal(it->granted, "granted 538");
    assert_int_equal(it->address_names, 0x1000000021b);
    ASSERT_RISING(it->assignment.ipv4, 28);
    ASSERT_RISING(it->assignment.remote_netmask, 29);
    ASSERT_RISING(it->assignment.ipv6.addr, 31);
    assert_int_equal(it->assignment.ipv6.length, 24);
    ASSERT_RISING(it->assignment.remote6, 33);
    assert_int_equal(it->assignment.lease, 546);
    assert_true(it->assignment.is_fixed);
    ASSERT_RISING(it->token.id, 36);
    assert_true(it->token.empty_user);
    assert_int_equal(it->token.first, 0x10000000226);
    assert_int_equal(it->timers.ping, 551);
    assert_int_equal(it->timers.ping_restart, 552);
    assert_int_equal(it->timers.ping_exit, 553);
    assert_true(it->timers.ping_timer_rem);
    assert_int_equal(it->timers.inactive, 555);
    assert_int_equal(it->timers.inactive_bytes, 0x1000000022c);
    assert_int_equal(it->timers.session_timeout, 557);
    assert_int_equal(it->framing, FRAMING_STUB_V2);
    assert_int_equal(it->shaper, 559);
    assert_int_equal(it->max_routes, 560);
    assert_int_equal(it->vlan, 561);
    assert_int_equal(it->route_count, 1);
    ASSERT_RISING(it->routes[0].key.prefix.addr, 52);
    assert_int_equal(it->routes[0].key.prefix.length, 24);
    ASSERT_RISING(it->routes[0].key.mac, 54);
    assert_int_equal(it->routes[0].key.vlan, 567);
    assert_true(it->routes[0].is_seen);
    assert_true(it->routes[0].is_claim);
}

static void check_client_ids(const struct client_ids *it)
{
    assert_int_equal(it->reserved, 0x1000000023a);
}

static void check_attempt(const struct saved_attempt *it)
{
    assert_int_equal(it->connection, 571);
    assert_true(it->authenticated);
    ASSERT_RISING(it->first_hop.addr, 62);
    assert_int_equal(it->first_hop.port, 575);
    assert_int_equal(it->first_hop.scope, 576);
    ASSERT_RISING(it->address.addr, 66);
    assert_int_equal(it->address.port, 579);
    assert_int_equal(it->address.scope, 580);
    assert_int_equal(it->socket.id, 582);
    assert_int_equal(it->socket.kind, SOCKET_TCP_LISTEN);
    assert_int_equal(it->socket.family, 584);
    assert_true(it->socket.ipv6_only);
    ASSERT_RISING(it->socket.local.addr, 75);
    assert_int_equal(it->socket.local.port, 588);
    assert_int_equal(it->socket.local.scope, 589);
    ASSERT_RISING(it->socket.remote.addr, 79);
    assert_int_equal(it->socket.remote.port, 592);
    assert_int_equal(it->socket.remote.scope, 593);
    assert_int_equal(it->hook_client, 0x10000000252);
    ASSERT_VIEW(it->pushed, it->pushed_size, "pushed\0d595");
}

static void check_credentials(const struct saved_credentials *it)
{
    assert_string_equal(it->login.username, "username 597");
    assert_string_equal(it->login.password, "password 598");
    assert_true(it->login.complete);
    assert_string_equal(it->token.username, "username 601");
    assert_string_equal(it->token.password, "password 602");
    assert_true(it->token.complete);
    ASSERT_RISING(it->issuer, 92);
}

static void check_control_traffic(const struct control_traffic *it)
{
    assert_int_equal(it->read, 0x1000000025d);
    assert_int_equal(it->written, 0x1000000025e);
}

static void check_management(const struct management_settings *it)
{
    assert_true(it->greeted);
    assert_true(it->hold);
    assert_int_equal(it->auth_retry, AUTH_RETRY_INTERACT);
    assert_true(it->live[HISTORY_LOG]);
    assert_true(it->live[HISTORY_STATE]);
    assert_true(it->live[HISTORY_ECHO]);
    assert_int_equal(it->client_version, 613);
    assert_int_equal(it->env_filter, 614);
    assert_int_equal(it->bytecount, 615);
    assert_int_equal(it->verb, 616);
    assert_int_equal(it->mute, 617);
    assert_string_equal(it->state, "state 618");
}

static void test_tunnel_samples_load_whole(void **state)
{
    for (int version = 1; version <= NEWEST_SAMPLE; version++)
        check_tunnel(sample_load(version, &tunnel_format, sizeof(struct tunnel_record)));
}

static void test_client_samples_load_whole(void **state)
{
    for (int version = 1; version <= NEWEST_SAMPLE; version++) {
        const struct client_record *it = sample_load(version, &client_format, sizeof(*it));

        check_client(it);
        assert_int_equal(it->is_renamed, version >= 2);
        assert_int_equal(it->takes_updates, version >= 2);
        assert_int_equal(it->is_unchecked, version >= 2);
        assert_int_equal(it->keeps_dns, version >= 2);
        for (unsigned i = 0; i < ARRAY_SIZE(it->sent.of); i++)
            assert_int_equal(it->sent.of[i], version >= 2 ? 70 + i : 0);
    }
}

static void test_client_ids_samples_load_whole(void **state)
{
    for (int version = 1; version <= NEWEST_SAMPLE; version++)
        check_client_ids(sample_load(version, &client_ids_format, sizeof(struct client_ids)));
}

static void test_attempt_samples_load_whole(void **state)
{
    for (int version = 1; version <= NEWEST_SAMPLE; version++)
        check_attempt(sample_load(version, &attempt_format, sizeof(struct saved_attempt)));
}

static void test_credentials_samples_load_whole(void **state)
{
    for (int version = 1; version <= NEWEST_SAMPLE; version++)
        check_credentials(
            sample_load(version, &credentials_format, sizeof(struct saved_credentials)));
}

static void test_control_traffic_samples_load_whole(void **state)
{
    for (int version = 1; version <= NEWEST_SAMPLE; version++)
        check_control_traffic(
            sample_load(version, &control_traffic_format, sizeof(struct control_traffic)));
}

static void test_management_samples_load_whole(void **state)
{
    for (int version = 1; version <= NEWEST_SAMPLE; version++)
        check_management(
            sample_load(version, &management_format, sizeof(struct management_settings)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_tunnel_samples_load_whole),
        cmocka_unit_test(test_client_samples_load_whole),
        cmocka_unit_test(test_client_ids_samples_load_whole),
        cmocka_unit_test(test_attempt_samples_load_whole),
        cmocka_unit_test(test_credentials_samples_load_whole),
        cmocka_unit_test(test_control_traffic_samples_load_whole),
        cmocka_unit_test(test_management_samples_load_whole),
    };

    return cmocka_run_group_tests(tests, NULL, sample_free);
}

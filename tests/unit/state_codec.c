// What a reader makes of state that is newer, older or damaged; and the numbers that state rests
// on.
#include <errno.h>
#include <sys/mman.h>

#include "common/cipher.h"
#include "common/wire.h"
#include "supervisor/supervisor.h"
#include "supervisor/upgrade/handed_plan.h"
#include "supervisor/upgrade/handover.h"
#include "supervisor/upgrade/restore.h"
#include "tests/unit/config_text.h"
#include "tests/unit/state_sample.h"

#define BYTES(text) ((struct codec_bytes){text, sizeof(text) - 1})

#define ASSERT_NUMBERED(...)                            \
    do {                                                \
        const int values[] = {__VA_ARGS__};             \
                                                        \
        for (size_t i = 0; i < ARRAY_SIZE(values); i++) \
            assert_int_equal(values[i], i);             \
    } while (0)

static struct handed_state handed;

static int decode(struct codec_bytes bytes)
{
    memset(&handed, 0x55, sizeof(handed));
    return codec_decode(&sample_memory, &handover_format, &handed, bytes);
}

static void test_absent_fields_have_their_defaults(void **state)
{
    assert_int_equal(decode(BYTES("")), 0);
    assert_int_equal(handed.call, -1);
    assert_int_equal(handed.sockets.held[SOCKET_MANAGEMENT].fd, -1);
    assert_int_equal(handed.hooks_process.channel, -1);
    assert_int_equal(handed.device.routes.pin.metric, -1);
    assert_int_equal(handed.totals.workers[MAX_WORKERS - 1].drops[DROP_COUNT - 1], 0);
    assert_int_equal(handed.peer_count, 0);
    assert_string_equal(handed.config.directory, "");
    assert_string_equal(handed.device.tun.name, "");
    assert_null(handed.device.plan);
    assert_null(handed.scripts);
}

static void test_unknown_fields_are_skipped(void **state)
{
    // Field 1000 as a number and as bytes, around and inside `device`.
    assert_int_equal(
        decode(BYTES("\xc0\x3e\x07\x6a\x07\xc2\x3e\x02xy\x20\x09\xc2\x3e\x01z\x30\x05")), 0);
    assert_int_equal(handed.device.tun.ifindex, 9);
    assert_int_equal(handed.last_generation, 5);
}

// `count` times `inner`, as the field `tag` of a Handover.
static int decode_repeated(const char *tag, struct codec_bytes inner, size_t count)
{
    uint8_t bytes[1024], *at = mempcpy(bytes, tag, strlen(tag));

    *at++ = (inner.size * count) | 0x80;
    *at++ = (inner.size * count) >> 7;
    while (count--)
        at = mempcpy(at, inner.data, inner.size);
    return decode((struct codec_bytes){bytes, (size_t)(at - bytes)});
}

static void test_counts_are_checked(void **state)
{
    assert_int_equal(decode_repeated("\x6a", BYTES("\x38\x03"), MAX_WORKERS), 0);
    assert_int_equal(handed.device.tun.queue_count, MAX_WORKERS);
    assert_int_equal(decode_repeated("\x6a", BYTES("\x38\x03"), MAX_WORKERS + 1), -EBADMSG);
    assert_int_equal(decode_repeated("\x62", BYTES("\x0a\x00"), SOCKET_KIND_COUNT + 1), -EBADMSG);
    // Totals that this version has no place for are left out.
    assert_int_equal(decode_repeated("\x92\x01", BYTES("\x0a\x02\x38\x01"), MAX_WORKERS + 1), 0);
    assert_int_equal(handed.totals.workers[MAX_WORKERS - 1].busy_ns, 1);
    assert_int_equal(handed.totals.peer_count, 0);
}

static void test_sizes_and_ranges_are_checked(void **state)
{
    // Pairs of a Device's field: at its limit, and past it.
    const struct codec_bytes fields[][2] = {
        {BYTES("\x1a\x0fzzzzzzzzzzzzzzz"), BYTES("\x1a\x10zzzzzzzzzzzzzzzz")}, // name
        {BYTES("\x1a\x02zz"), BYTES("\x1a\x02\0z")},
        {BYTES("\x32\x06zzzzzz"), BYTES("\x32\x07zzzzzzz")}, // mac
        {BYTES("\x32\x06zzzzzz"), BYTES("\x32\x05zzzzz")},
        {BYTES("\x68\x02"), BYTES("\x68\x03")},                                 // hold
        {BYTES("\x42\x04\x10\xff\xff\x03"), BYTES("\x42\x04\x10\x80\x80\x04")}, // remote.port
        {BYTES("\x38\xff\xff\xff\xff\x0f"), BYTES("\x38\xfe\xff\xff\xff\x0f")}, // a queue
    };

    for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
        assert_int_equal(decode_repeated("\x6a", fields[i][0], 1), 0);
        assert_int_equal(decode_repeated("\x6a", fields[i][1], 1), -EBADMSG);
    }
}

// So that the old program runs on, where the new one would have had to give up.
static void test_what_could_not_be_read_is_not_written(void **state)
{
    struct codec_bytes bytes;

    assert_int_equal(decode(BYTES("")), 0);
    assert_int_equal(codec_encode(&sample_memory, &handover_format, &handed, &bytes), 0);
    handed.device.link.hold = HOLD_ALL + 1;
    assert_int_equal(codec_encode(&sample_memory, &handover_format, &handed, &bytes), -EBADMSG);
}

// The sanitizers watch it too.
static void test_damage_to_any_byte_is_taken_or_refused(void **state)
{
    struct codec_bytes sample = sample_read(NEWEST_SAMPLE, &handover_format);
    uint8_t *bytes = (uint8_t *)sample.data;
    unsigned refused = 0;

    for (size_t i = 0; i < 2 * sample.size; i++) {
        struct codec_memory memory = {0};
        uint8_t flip = i % 2 ? 0x80 : 0x09;
        int error;

        bytes[i / 2] ^= flip;
        error = codec_decode(&memory, &handover_format, &handed, sample);
        bytes[i / 2] ^= flip;
        codec_wipe(&memory);
        assert_true(error == 0 || error == -EBADMSG);
        refused += error != 0;
    }
    assert_true(refused > 0);
    assert_int_equal(decode((struct codec_bytes){bytes, sample.size - 1}), -EBADMSG);
}

static void test_a_plan_comes_back_as_it_was_built(void **state)
{
    static const char text[] = TEXT_CLIENT "ifconfig 10.8.0.2 10.8.0.1\nroute-gateway gw.example\n"
                                           "route a.example 255.255.255.255 b.example 7\n"
                                           "route 10.1.0.0 255.255.0.0\nroute-ipv6 fd00::/8\n"
                                           "dhcp-option DNS 10.8.0.1\nredirect-gateway def1\n";
    struct plan *plan, *again;
    struct codec_bytes bytes;
    struct config *config;

    assert_int_equal(config_from_bytes(&config, text, strlen(text)), 0);
    plan = plan_build(config);
    assert_int_equal(decode(BYTES("")), 0);
    handed.device.plan = plan_to_handed(&sample_memory, plan);
    assert_int_equal(codec_encode(&sample_memory, &handover_format, &handed, &bytes), 0);
    assert_int_equal(decode(bytes), 0);
    again = plan_from_handed(handed.device.plan);
    assert_non_null(again);
    assert_true(plan_equal(plan, again));
    handed.device.plan->routes[0].length = 33;
    assert_null(plan_from_handed(handed.device.plan));
    free(plan);
    free(again);
    config_free(config);
}

// Into a supervisor with four slots.
static int restore(struct handed_peer peer, uint32_t counted_slot)
{
    static struct supervisor_process process;
    static struct config config;
    struct supervisor supervisor = {.process = &process, .config = &config, .counters_fd = -1};
    struct handed_counters counters = {counted_slot};
    int error;

    assert_int_equal(decode(BYTES("")), 0);
    handed.peers = &peer;
    handed.totals.peers = &counters;
    handed.peer_count = handed.totals.peer_count = 1;
    assert_int_equal(peers_init(&supervisor.peers, 4), 0);
    error = restore_state(&supervisor, &handed);
    peers_free(&supervisor.peers);
    if (supervisor.counters_fd >= 0)
        close(supervisor.counters_fd);
    return error;
}

static void test_indices_are_checked_against_the_daemon(void **state)
{
    struct handed_peer peer = {.state = {.peer.peer = {3, 9}, .last_serial = 2}};

    peer.state.keys[0].key.key = (struct key_ref){{3, 9}, 2};
    assert_int_equal(restore(peer, 3), 0);
    assert_int_equal(restore(peer, 4), -EBADMSG);
    peer.state.keys[0].key.key.serial = 1;
    assert_int_equal(restore(peer, 3), -EBADMSG);
    peer.state.keys[0].key.key = (struct key_ref){{2, 9}, 2};
    assert_int_equal(restore(peer, 3), -EBADMSG);
    assert_int_equal(restore((struct handed_peer){.state.peer.peer = {4, 9}}, 3), -EINVAL);
}

static int open_trial(char version, char hooks_channel)
{
    // Its configuration is the one argument --version, in the folder /.
    char bytes[] = "penstock?\0\0\0\x18?\x08\x01\x12\x0e\x0a\x01/\x12\x09--version";
    int fd = memfd_create("trial", MFD_CLOEXEC), error;
    struct config *config = NULL;
    struct handover handover;

    bytes[8] = version;
    bytes[13] = hooks_channel;
    assert_int_equal(write(fd, bytes, sizeof(bytes) - 1), sizeof(bytes) - 1);
    error = handover_open(&handover, fd, &config);
    handover_close(&handover);
    config_free(config);
    return error;
}

static void test_a_trial_checks_both_versions(void **state)
{
    assert_int_equal(open_trial(3, 0), 0);
    assert_int_equal(open_trial(3, HOOKS_CHANNEL_VERSION), 0);
    assert_int_equal(open_trial(3, HOOKS_CHANNEL_VERSION + 1), -EPROTONOSUPPORT);
    assert_int_equal(open_trial(1, 0), -EPROTO);
}

// If this fails, raise HOOKS_CHANNEL_VERSION.
static void test_the_hooks_channel_is_as_its_version_says(void **state)
{
    assert_int_equal(HOOKS_CHANNEL_VERSION, 2);
    assert_int_equal(IPC_VERSION, 1);
    assert_int_equal(HOOK_COUNT, 14);
    assert_int_equal(MSG_ROLL_CALL, 0x112);
    assert_int_equal(MSG_HOOK_WANTS_TURN, 0x411);
    assert_int_equal(sizeof(struct msg_hooks_ready), 72);
    assert_int_equal(sizeof(struct msg_hook_run), 40);
    assert_int_equal(sizeof(struct msg_hook_ref), 8);
    assert_int_equal(sizeof(struct msg_hook_result), 16);
    assert_int_equal(sizeof(struct msg_hook_pending), 16);
    assert_int_equal(sizeof(struct msg_hook_spawned), 16);
}

// If this fails, raise EXPORT_CHANNEL_VERSION.
static void test_the_export_channel_is_as_its_version_says(void **state)
{
    assert_int_equal(EXPORT_CHANNEL_VERSION, 1);
    assert_int_equal(IPC_VERSION, 1);
    assert_int_equal(MSG_EXPORT_DONE, 0x904);
    assert_int_equal(offsetof(struct exported_peer, keys), 64);
    assert_int_equal(sizeof(struct exported_key), 32);
}

// A new value goes at the end of its enum.
static void test_enums_keep_their_numbers(void **state)
{
    ASSERT_NUMBERED(CIPHER_NONE, CIPHER_AES_128_GCM, CIPHER_AES_192_GCM, CIPHER_AES_256_GCM,
                    CIPHER_CHACHA20_POLY1305, CIPHER_AES_128_CBC, CIPHER_AES_192_CBC,
                    CIPHER_AES_256_CBC, CIPHER_BF_CBC);
    ASSERT_NUMBERED(DIGEST_NONE, DIGEST_MD5, DIGEST_SHA1, DIGEST_SHA224, DIGEST_SHA256,
                    DIGEST_SHA384, DIGEST_SHA512);
    ASSERT_NUMBERED(FRAMING_NONE, FRAMING_LZO, FRAMING_LZO_STUB, FRAMING_STUB, FRAMING_LZ4,
                    FRAMING_STUB_V2, FRAMING_LZ4_V2);
    ASSERT_NUMBERED(DROP_NONE, DROP_MALFORMED, DROP_UNKNOWN_PEER, DROP_UNKNOWN_KEY,
                    DROP_AUTHENTICATION, DROP_REPLAY, DROP_WRONG_ENDPOINT, DROP_COMPRESSION,
                    DROP_FRAGMENT, DROP_NOT_IP, DROP_BAD_SOURCE, DROP_MAC_LIMIT, DROP_VLAN,
                    DROP_IPV6_BLOCKED, DROP_RECURSIVE, DROP_NO_ROUTE, DROP_NO_KEY,
                    DROP_KEY_EXHAUSTED, DROP_TOO_BIG, DROP_BAD_OFFLOAD, DROP_NO_BUFFER,
                    DROP_HANDOFF_FULL, DROP_PORT_RECEIVE, DROP_PORT_FULL, DROP_NOT_OURS,
                    DROP_MIRROR, DROP_SOCKET, DROP_STREAM_FULL, DROP_HOST, DROP_SHAPER,
                    DROP_CONTROL_BUSY, DROP_QUEUE);
    ASSERT_NUMBERED(WAY_FAST, WAY_SOCKET, WAY_STREAM, WAY_HOST, WAY_BYPASS, WAY_MIRROR, WAY_FLOW);
    ASSERT_NUMBERED(HOOK_UP, HOOK_DOWN, HOOK_ROUTE_UP, HOOK_ROUTE_PRE_DOWN, HOOK_IPCHANGE,
                    HOOK_TLS_VERIFY, HOOK_TLS_CRYPT_V2_VERIFY, HOOK_AUTH_USER_PASS_VERIFY,
                    HOOK_CLIENT_CRRESPONSE, HOOK_CLIENT_CONNECT, HOOK_CLIENT_DISCONNECT,
                    HOOK_LEARN_ADDRESS, HOOK_TLS_FINAL, HOOK_ADDRESS_FREE);
    ASSERT_NUMBERED(HOLD_NOTHING, HOLD_INBOUND, HOLD_ALL);
    ASSERT_NUMBERED(KEY_SEND_LATER, KEY_RECEIVE_ONLY);
    ASSERT_NUMBERED(SOCKET_UDP, SOCKET_TCP_LISTEN, SOCKET_TCP_OUT, SOCKET_MANAGEMENT);
    ASSERT_NUMBERED(LINE_SCRIPTS, LINE_PLUGINS, LINE_LOCAL);
    ASSERT_NUMBERED(QUEUED_BLOCKED, QUEUED_IN_LINE, QUEUED_RUNNING, QUEUED_ANSWERED,
                    QUEUED_ORPHANED);
    ASSERT_NUMBERED(ADDRESS_DEFAULT, ADDRESS_IP, ADDRESS_NAME, ADDRESS_VPN_GATEWAY,
                    ADDRESS_NET_GATEWAY, ADDRESS_REMOTE_HOST, ADDRESS_DHCP);
    ASSERT_NUMBERED(AUTH_RETRY_NONE, AUTH_RETRY_NOINTERACT, AUTH_RETRY_INTERACT);
    assert_int_equal(REDIRECT_ENABLED, 1);
    assert_int_equal(REDIRECT_IPV4, 2);
    assert_int_equal(REDIRECT_IPV6, 4);
    assert_int_equal(REDIRECT_DEF1, 8);
    assert_int_equal(REDIRECT_LOCAL, 16);
    assert_int_equal(REDIRECT_AUTOLOCAL, 32);
    assert_int_equal(REDIRECT_BLOCK_LOCAL, 64);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_absent_fields_have_their_defaults),
        cmocka_unit_test(test_unknown_fields_are_skipped),
        cmocka_unit_test(test_counts_are_checked),
        cmocka_unit_test(test_sizes_and_ranges_are_checked),
        cmocka_unit_test(test_what_could_not_be_read_is_not_written),
        cmocka_unit_test(test_damage_to_any_byte_is_taken_or_refused),
        cmocka_unit_test(test_a_plan_comes_back_as_it_was_built),
        cmocka_unit_test(test_indices_are_checked_against_the_daemon),
        cmocka_unit_test(test_a_trial_checks_both_versions),
        cmocka_unit_test(test_the_hooks_channel_is_as_its_version_says),
        cmocka_unit_test(test_the_export_channel_is_as_its_version_says),
        cmocka_unit_test(test_enums_keep_their_numbers),
    };

    return cmocka_run_group_tests(tests, NULL, sample_free);
}

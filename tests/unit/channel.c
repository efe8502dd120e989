// Sealing and opening: every format against OpenSSL, damage, replays, limits and epochs.
#include <errno.h>
#include <openssl/provider.h>

#include "dataplane/channel/key_state.h"
#include "tests/unit/channel_reference.h"

#define PAYLOAD_MAX 1600
#define GCM_LIMIT ((1ULL << 36) - 1)
#define AT(epoch, counter) ((uint64_t)(epoch) << 48 | (counter))

struct buffer {
    uint8_t bytes[CHANNEL_HEADROOM + PAYLOAD_MAX + CHANNEL_TAILROOM];
};

// Both directions have the same secrets, so a key opens what it seals.
struct loop {
    struct data_format format;
    struct msg_key message;
    struct channel_key *key;
};

static const struct data_format gcm = {.peer_id = 7, .cipher = CIPHER_AES_256_GCM};
static const struct data_format epochs = {.peer_id = 7, .cipher = CIPHER_AES_256_GCM, .epoch = 1};
static const struct data_format secret = {
    .cipher = CIPHER_AES_256_CBC, .digest = DIGEST_SHA256, .static_key = 1};

static struct crypto *crypto;
static struct data_format formats[128];
static unsigned format_count;
static uint8_t payload[PAYLOAD_MAX];

static void list_formats(void)
{
    for (int cipher = 0; cipher < CIPHER_COUNT; cipher++) {
        bool aead = cipher_table[cipher].aead;

        for (int digest = 0; digest < (aead ? 1 : DIGEST_COUNT); digest++) {
            formats[format_count++] = (struct data_format){0x123456, cipher, digest};
            formats[format_count++] = (struct data_format){WIRE_PEER_ID_NONE, cipher, digest};
            formats[format_count++] =
                (struct data_format){0, cipher, digest, .epoch = aead, .static_key = !aead};
        }
    }
}

static struct loop make_loop(struct data_format format, struct msg_key message)
{
    struct loop loop = {format, message};

    loop.message.key_id = seeded_below(8);
    seeded_fill(&loop.message.send, sizeof(loop.message.send));
    loop.message.receive = loop.message.send;
    assert_int_equal(channel_key_new(crypto, &format, &loop.message, &loop.key), 0);
    return loop;
}

static struct channel_packet load(struct loop *loop, struct buffer *buffer, uint32_t length)
{
    memcpy(buffer->bytes + CHANNEL_HEADROOM, payload, length);
    return (struct channel_packet){buffer->bytes + CHANNEL_HEADROOM, loop->key, .length = length};
}

static void assert_as_reference(const struct loop *loop, const struct channel_packet *packet,
                                uint32_t length)
{
    const struct data_format *format = &loop->format;
    const uint8_t *iv =
        packet->data + reference_header_size(format) + digest_table[format->digest].size;
    struct buffer expected;

    assert_int_equal(packet->length, reference_seal(format, &loop->message, packet->position, iv,
                                                    payload, (int)length, expected.bytes));
    assert_memory_equal(packet->data, expected.bytes, packet->length);
    assert_in_range(packet->length, length, length + channel_overhead(format));
}

// Returns the packet's position, or 0 if the key is exhausted.
static uint64_t send_one(struct loop *loop)
{
    struct buffer buffer;
    struct channel_packet packet = load(loop, &buffer, 160);

    channel_seal(crypto, &packet, 1);
    if (packet.drop == DROP_KEY_EXHAUSTED)
        return 0;
    assert_as_reference(loop, &packet, 160);
    return packet.position;
}

static struct channel_packet forge(struct loop *loop, struct buffer *buffer, uint64_t position)
{
    int length = reference_seal(&loop->format, &loop->message, position, payload, payload, 40,
                                buffer->bytes);

    return (struct channel_packet){buffer->bytes, loop->key, .length = length};
}

static enum drop receive_one(struct loop *loop, uint64_t position)
{
    struct buffer buffer;
    struct channel_packet packet = forge(loop, &buffer, position);

    channel_open(crypto, &packet, 1);
    return packet.drop;
}

// One burst holds all the formats, three times over.
static void check_mixed_burst(void)
{
    static struct loop loops[ARRAY_SIZE(formats)];
    static struct buffer buffers[3 * ARRAY_SIZE(formats)];
    static struct channel_packet packets[ARRAY_SIZE(buffers)];
    uint32_t lengths[ARRAY_SIZE(buffers)];
    unsigned count = 3 * format_count;

    for (unsigned i = 0; i < format_count; i++)
        loops[i] = make_loop(formats[i], (struct msg_key){0});
    for (unsigned i = 0; i < count; i++) {
        lengths[i] = 1 + seeded_below(i < format_count ? 40 : PAYLOAD_MAX);
        packets[i] = load(&loops[i % format_count], &buffers[i], lengths[i]);
    }
    channel_seal(crypto, packets, count);
    for (unsigned i = 0; i < count; i++) {
        assert_int_equal(packets[i].drop, DROP_NONE);
        assert_int_equal((uint32_t)packets[i].position, 1 + i / format_count);
        assert_as_reference(&loops[i % format_count], &packets[i], lengths[i]);
    }
    channel_open(crypto, packets, count);
    for (unsigned i = 0; i < count; i++) {
        assert_int_equal(packets[i].drop, DROP_NONE);
        assert_true(packets[i].newest);
        assert_int_equal(packets[i].length, lengths[i]);
        assert_memory_equal(packets[i].data, payload, lengths[i]);
    }
    for (unsigned i = 0; i < format_count; i++)
        channel_key_free(loops[i].key);
}

static void every_format_matches_openssl_on_every_instruction_set(void **state)
{
    for (enum crypto_isa isa = 0; isa < CRYPTO_ISA_COUNT; isa++) {
        if (crypto_set_isa(isa) < 0)
            continue;
        crypto_free(crypto);
        crypto = crypto_new();
        check_mixed_burst();
    }
}

static void damaged_and_cut_packets_change_nothing(void **state)
{
    for (const struct data_format *format = formats; format < formats + format_count; format++) {
        bool aead = cipher_table[format->cipher].aead;
        int header = reference_header_size(format);

        if (!aead && format->digest == DIGEST_NONE)
            continue;

        struct loop loop = make_loop(*format, (struct msg_key){0});
        uint64_t position = format->epoch ? AT(1, 9) : 9;
        struct buffer buffer;
        uint32_t length = forge(&loop, &buffer, position).length;

        for (uint32_t at = 0; at < length; at++) {
            struct channel_packet packet = forge(&loop, &buffer, position);

            packet.length = at;
            channel_open(crypto, &packet, 1);
            assert_int_not_equal(packet.drop, DROP_NONE);
            // Only AEAD with DATA_V2 authenticates the header.
            if ((int)at < header && (!aead || header == 1))
                continue;
            packet = forge(&loop, &buffer, position);
            packet.data[at] ^= 1 << seeded_below(8);
            channel_open(crypto, &packet, 1);
            assert_int_not_equal(packet.drop, DROP_NONE);
            assert_false(packet.newest);
        }
        assert_int_equal(receive_one(&loop, position), DROP_NONE);
        assert_int_equal(receive_one(&loop, position), DROP_REPLAY);
        channel_key_free(loop.key);
    }
}

static void a_replay_inside_one_burst_is_caught(void **state)
{
    struct loop loop = make_loop(gcm, (struct msg_key){0});
    struct buffer buffers[4];
    struct channel_packet packets[] = {forge(&loop, &buffers[0], 5), forge(&loop, &buffers[1], 5),
                                       forge(&loop, &buffers[2], 4), forge(&loop, &buffers[3], 0)};

    channel_open(crypto, packets, 4);
    assert_true(!packets[0].drop && packets[0].newest);
    assert_int_equal(packets[1].drop, DROP_REPLAY);
    assert_true(!packets[2].drop && !packets[2].newest);
    assert_int_equal(packets[3].drop, DROP_REPLAY);
    loop.format.peer_id = WIRE_PEER_ID_NONE;
    assert_int_equal(receive_one(&loop, 6), DROP_NONE);
    channel_key_free(loop.key);
}

static void the_packet_id_never_wraps(void **state)
{
    struct loop loop = make_loop(gcm, (struct msg_key){.sent = UINT32_MAX - 1, .accepted = 1000});
    struct channel_usage sent, received;

    assert_int_equal(send_one(&loop), UINT32_MAX);
    assert_int_equal(send_one(&loop), 0);
    assert_int_equal(receive_one(&loop, 1000), DROP_REPLAY);
    assert_int_equal(receive_one(&loop, 999), DROP_REPLAY);
    assert_int_equal(receive_one(&loop, 1001), DROP_NONE);
    channel_key_usage(loop.key, &sent, &received);
    assert_true(sent.worn && sent.position == sent.position_limit);
    assert_true(!received.worn && received.position == 1001 && received.blocks == 4);
    channel_key_free(loop.key);
}

static void only_gcm_stops_at_its_usage_limit(void **state)
{
    struct msg_key nearly = {.sent_usage = GCM_LIMIT - 21};
    struct loop loop = make_loop(gcm, nearly);
    struct loop chacha = make_loop((struct data_format){1, CIPHER_CHACHA20_POLY1305}, nearly);

    assert_int_equal(send_one(&loop), 1);
    assert_int_equal(send_one(&loop), 0);
    assert_int_equal(send_one(&chacha), 1);
    assert_int_equal(send_one(&chacha), 2);
    channel_key_free(loop.key);
    channel_key_free(chacha.key);
}

static void a_receiving_key_seals_nothing(void **state)
{
    const struct data_format *kinds[] = {&gcm, &epochs, &secret};

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        struct msg_key message = {.use = KEY_RECEIVE_ONLY, .sent = 5, .sent_usage = GCM_LIMIT - 99};
        struct loop loop = make_loop(*kinds[i], message);

        assert_int_equal(send_one(&loop), 0);
        assert_int_equal(send_one(&loop), 0);
        assert_int_equal(receive_one(&loop, kinds[i]->epoch ? AT(1, 1) : 1), DROP_NONE);
        channel_key_free(loop.key);
    }
}

static void a_static_key_orders_by_timestamp(void **state)
{
    uint64_t future = (uint64_t)(time(NULL) + 1000) << 32;
    struct loop loop = make_loop(secret, (struct msg_key){.sent = future + 77});
    struct buffer buffers[2];
    struct channel_packet packets[] = {load(&loop, &buffers[0], 9), load(&loop, &buffers[1], 9)};

    assert_int_equal(send_one(&loop), future + 78);
    channel_seal(crypto, packets, 2);
    assert_memory_not_equal(packets[0].data + 32, packets[1].data + 32, 16); // the IVs
    assert_int_equal(receive_one(&loop, 5ULL << 32 | 900), DROP_NONE);
    assert_int_equal(receive_one(&loop, 6ULL << 32 | 0), DROP_REPLAY);
    assert_int_equal(receive_one(&loop, 6ULL << 32 | 1), DROP_NONE);
    assert_int_equal(receive_one(&loop, 5ULL << 32 | 901), DROP_REPLAY);
    channel_key_free(loop.key);
}

static void a_receiver_follows_epochs(void **state)
{
    static const struct {
        uint64_t position;
        enum drop drop;
    } steps[] = {
        {AT(0, 1), DROP_UNKNOWN_KEY},  {AT(1, 2), DROP_NONE},    {AT(18, 1), DROP_UNKNOWN_KEY},
        {AT(17, 1), DROP_NONE},        {AT(1, 1), DROP_NONE},    {AT(1, 2), DROP_REPLAY},
        {AT(16, 1), DROP_UNKNOWN_KEY}, {AT(17, 1), DROP_REPLAY}, {AT(18, 0), DROP_REPLAY},
        {AT(1, 3), DROP_UNKNOWN_KEY},  {AT(17, 2), DROP_NONE},   {AT(34, 1), DROP_NONE},
    };
    struct loop loop = make_loop(epochs, (struct msg_key){0});
    struct buffer buffers[ARRAY_SIZE(steps)];
    struct channel_packet packets[ARRAY_SIZE(steps)];

    for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
        packets[i] = forge(&loop, &buffers[i], steps[i].position);
    channel_open(crypto, packets, ARRAY_SIZE(steps));
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
        assert_int_equal(packets[i].drop, steps[i].drop);
    assert_true(packets[3].newest && !packets[10].newest);
    for (int epoch = 1; epoch <= 34; epoch++)
        assert_int_equal(send_one(&loop), AT(epoch, 1));
    assert_int_equal(send_one(&loop), AT(34, 2));
    channel_key_free(loop.key);
}

static void a_sender_steps_before_either_direction_is_overused(void **state)
{
    struct msg_key resumed = {
        .sent = AT(3, 50), .accepted = AT(4, 8), .sent_usage = GCM_LIMIT - 20};
    struct loop loop = make_loop(epochs, resumed);

    assert_int_equal(send_one(&loop), AT(3, 51));
    assert_int_equal(send_one(&loop), AT(4, 1));
    assert_int_equal(receive_one(&loop, AT(4, 8)), DROP_REPLAY);
    counter_set(&loop.key->receive.blocks, GCM_LIMIT);
    assert_int_equal(receive_one(&loop, AT(4, 9)), DROP_NONE);
    assert_int_equal(send_one(&loop), AT(4, 2));
    assert_int_equal(send_one(&loop), AT(5, 1));
    channel_key_free(loop.key);

    loop = make_loop(epochs, (struct msg_key){.sent = AT(2, 0) - 1});
    assert_int_equal(send_one(&loop), 0);
    assert_int_equal(send_one(&loop), AT(2, 1));
    channel_key_free(loop.key);
}

static void impossible_formats_are_refused(void **state)
{
    static const struct data_format bad[] = {
        {.cipher = CIPHER_COUNT},
        {.digest = DIGEST_COUNT},
        {.cipher = CIPHER_AES_128_GCM, .static_key = 1},
        {.cipher = CIPHER_AES_128_CBC, .epoch = 1},
        {.peer_id = WIRE_PEER_ID_NONE, .cipher = CIPHER_AES_128_GCM, .epoch = 1},
    };
    struct channel_key *key;

    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_int_equal(channel_key_new(crypto, &bad[i], &(struct msg_key){0}, &key), -EINVAL);
}

static void test_a_resumed_key_goes_on_from_the_later_positions(void **state)
{
    for (unsigned i = 0; i < format_count; i++) {
        struct loop loop = make_loop(formats[i], (struct msg_key){0});
        uint64_t start = formats[i].epoch ? AT(1, 0) : 0;
        struct msg_key later = loop.message;

        if (formats[i].static_key)
            start = ((uint64_t)time(NULL) + 10) << 32;
        later.sent = start + 500;
        later.accepted = start + 70;
        assert_true(channel_key_resume(loop.key, &later));
        assert_int_equal(send_one(&loop), start + 501);
        assert_int_equal(receive_one(&loop, start + 69), DROP_REPLAY);
        assert_int_equal(receive_one(&loop, start + 70), DROP_REPLAY);
        assert_int_equal(receive_one(&loop, start + 71), DROP_NONE);
        channel_key_free(loop.key);
    }
}

static void test_a_key_is_not_resumed_in_another_epoch(void **state)
{
    struct loop loop = make_loop(epochs, (struct msg_key){0});

    assert_false(channel_key_resume(loop.key, &(struct msg_key){.sent = AT(2, 0)}));
    assert_false(channel_key_resume(loop.key, &(struct msg_key){.accepted = AT(2, 1)}));
    channel_key_free(loop.key);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_matches_openssl_on_every_instruction_set),
        cmocka_unit_test(damaged_and_cut_packets_change_nothing),
        cmocka_unit_test(a_replay_inside_one_burst_is_caught),
        cmocka_unit_test(the_packet_id_never_wraps),
        cmocka_unit_test(only_gcm_stops_at_its_usage_limit),
        cmocka_unit_test(a_receiving_key_seals_nothing),
        cmocka_unit_test(a_static_key_orders_by_timestamp),
        cmocka_unit_test(a_receiver_follows_epochs),
        cmocka_unit_test(a_sender_steps_before_either_direction_is_overused),
        cmocka_unit_test(impossible_formats_are_refused),
        cmocka_unit_test(test_a_resumed_key_goes_on_from_the_later_positions),
        cmocka_unit_test(test_a_key_is_not_resumed_in_another_epoch),
    };
    OSSL_PROVIDER *legacy = OSSL_PROVIDER_try_load(NULL, "legacy", 1);

    if (!legacy || crypto_init() < 0)
        return 1;
    crypto = crypto_new();
    list_formats();
    seeded_fill(payload, sizeof(payload));

    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    crypto_free(crypto);
    OSSL_PROVIDER_unload(legacy);
    return failed;
}

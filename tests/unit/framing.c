// What lies between the cipher and the inner packet: compression framing and fragments.
#include "dataplane/channel/compress.h"
#include "dataplane/channel/fragment.h"
#include "tests/unit/seeded.h"

#define SIZE 3000

struct buffer {
    uint8_t bytes[CHANNEL_HEADROOM + SIZE + CHANNEL_TAILROOM];
};

static struct compressor *compressor;

static struct channel_packet load(struct buffer *buffer, const void *bytes, uint32_t length)
{
    memcpy(buffer->bytes + CHANNEL_HEADROOM, bytes, length);
    return (struct channel_packet){buffer->bytes + CHANNEL_HEADROOM, .length = length};
}

static void assert_holds(const struct channel_packet *packet, const void *bytes, uint32_t length)
{
    assert_int_equal(packet->length, length);
    assert_memory_equal(packet->data, bytes, length);
}

static void plain_framings_are_as_on_the_wire(void **state)
{
    static const struct {
        enum wire_framing framing;
        const char *payload, *framed;
        uint32_t length;
    } cases[] = {
        {FRAMING_LZO, "Exy", "\372Exy", 4},  {FRAMING_LZO_STUB, "Exy", "\372Exy", 4},
        {FRAMING_STUB, "Exy", "\373xyE", 4}, {FRAMING_LZ4, "Exy", "\373xyE", 4},
        {FRAMING_STUB_V2, "Exy", "Exy", 3},  {FRAMING_LZ4_V2, "Pxy", "P\0Pxy", 5},
    };
    struct buffer buffer;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct channel_packet packet = load(&buffer, cases[i].payload, 3);

        compress_frame(compressor, cases[i].framing, true, &packet);
        assert_holds(&packet, cases[i].framed, cases[i].length);
        assert_int_equal(compress_unframe(compressor, cases[i].framing, &packet, SIZE), DROP_NONE);
        assert_holds(&packet, cases[i].payload, 3);
    }

    struct channel_packet packet = load(&buffer, "P\nPxy", 5);

    assert_int_equal(compress_unframe(compressor, FRAMING_STUB_V2, &packet, SIZE), DROP_NONE);
    assert_holds(&packet, "Pxy", 3);
    for (enum wire_framing framing = FRAMING_LZO; framing < FRAMING_COUNT; framing++) {
        packet = load(&buffer, "P\7xy", 4);
        assert_int_equal(compress_unframe(compressor, framing, &packet, SIZE), DROP_COMPRESSION);
    }
}

static void compression_is_undone_within_bounds_and_never_by_a_stub(void **state)
{
    static const enum wire_framing pairs[][2] = {{FRAMING_LZ4, FRAMING_STUB},
                                                 {FRAMING_LZ4_V2, FRAMING_STUB_V2},
                                                 {FRAMING_LZO, FRAMING_LZO_STUB}};
    struct buffer first, second;
    uint8_t text[1400];

    for (int round = 0; round < 60; round++) {
        const enum wire_framing *pair = pairs[round % (2 + PENSTOCK_LZO)];

        memset(text, round, sizeof(text));
        seeded_fill(text, 300);

        struct channel_packet packet = load(&first, text, sizeof(text));

        compress_frame(compressor, pair[0], true, &packet);
        assert_in_range(packet.length, 300, 400);

        struct channel_packet copy = load(&second, packet.data, packet.length);

        assert_int_equal(compress_unframe(compressor, pair[1], &copy, SIZE), DROP_COMPRESSION);
        copy = load(&second, packet.data, packet.length);
        assert_int_equal(compress_unframe(compressor, pair[0], &copy, 1399), DROP_COMPRESSION);
        assert_int_equal(compress_unframe(compressor, pair[0], &packet, 1400), DROP_NONE);
        assert_holds(&packet, text, sizeof(text));
    }
}

struct cut {
    uint8_t payload[SIZE];
    unsigned count;
    struct channel_packet pieces[FRAGMENT_PIECES_MAX];
    struct buffer buffers[FRAGMENT_PIECES_MAX];
};

static void make_cut(struct cut *cut, uint32_t length, uint32_t limit, uint8_t sequence)
{
    seeded_fill(cut->payload, length);
    cut->count = fragment_count(length, limit);
    assert_in_range(cut->count, 1, FRAGMENT_PIECES_MAX);
    for (unsigned i = 0; i < cut->count; i++)
        cut->pieces[i] = load(&cut->buffers[i], cut->payload, i == 0 ? length : 0);
    fragment_cut(cut->pieces, cut->count, &sequence);
}

static void fragments_join_in_any_order(void **state)
{
    static struct cut cut;
    struct fragment_table *table = fragment_table_new(SIZE);
    unsigned dropped = 0;

    for (int round = 0; round < 3000; round++) {
        uint32_t length = 1 + seeded_below(SIZE), limit = 96 + seeded_below(1300);

        make_cut(&cut, length, limit, round);
        for (unsigned left = cut.count; left > 0; left--) {
            struct channel_packet *piece = &cut.pieces[seeded_below(left)];

            assert_in_range(piece->length, FRAGMENT_HEADER + 1, FRAGMENT_HEADER + limit);
            assert_int_equal(fragment_join(table, 1, 0, piece, SIZE, &dropped), left == 1);
            if (left == 1)
                assert_holds(piece, cut.payload, length);
            *piece = cut.pieces[left - 1];
        }
    }
    assert_int_equal(dropped, 0);
    assert_int_equal(fragment_count(32 * 96 + 1, 99), 0);
    assert_int_equal(fragment_count(100, 3), 0);
    make_cut(&cut, 1500, 1300, 4);
    assert_int_equal(load_be32(cut.pieces[0].data), 1 | 5 << 2);
    assert_int_equal(load_be32(cut.pieces[1].data), 2 | 5 << 2 | 1 << 10 | 752 / 4 << 15);
    fragment_table_free(table);
}

static void fragments_of_different_payloads_never_meet(void **state)
{
    static struct cut cut;
    struct fragment_table *table = fragment_table_new(1500);
    struct channel_packet *pieces = cut.pieces;
    unsigned dropped = 0;

    make_cut(&cut, 1500, 1300, 0);
    // So many peers that some share a slot.
    for (uint64_t peer = 1; peer < 5000; peer++)
        assert_false(fragment_join(table, peer, 0, &pieces[peer % 2], SIZE, &dropped));
    assert_false(fragment_join(table, 0, 0, &pieces[0], SIZE, &dropped));
    dropped = 0;
    assert_false(fragment_join(table, 0, 0, &pieces[0], SIZE, &dropped));     // a duplicate
    assert_false(fragment_join(table, 0, 10001, &pieces[1], SIZE, &dropped)); // too late
    assert_int_equal(dropped, 2);
    assert_false(fragment_join(table, 0, 10002, &pieces[0], 1499, &dropped)); // no room
    assert_int_equal(dropped, 4);
    make_cut(&cut, 1504, 1300, 9);
    assert_false(fragment_join(table, 0, 0, &pieces[1], SIZE, &dropped)); // too long
    assert_int_equal(dropped, 5);
    fragment_table_free(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plain_framings_are_as_on_the_wire),
        cmocka_unit_test(compression_is_undone_within_bounds_and_never_by_a_stub),
        cmocka_unit_test(fragments_join_in_any_order),
        cmocka_unit_test(fragments_of_different_payloads_never_meet),
    };

    compressor = compressor_new();

    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    compressor_free(compressor);
    return failed;
}

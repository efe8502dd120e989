#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "dataplane/headers/outer.h"

#define PAYLOAD 3000

static const struct next_hop hop = {1, 0, 1500, {2, 0, 0, 0, 0, 1}, {2, 0, 0, 0, 0, 2}};

static struct endpoint endpoint(const char *address, uint16_t port)
{
    struct endpoint made = {.port = port};

    assert_int_equal(ip_parse(&made.addr, address), 0);
    return made;
}

static struct outer_style style = {.ttl = 64};

// Both ends of a path, and a frame that the first has built for the second.
struct path {
    struct endpoint near, far;
    struct outer sender, receiver;
    uint8_t buffer[OUTER_MAX + PAYLOAD];
    uint8_t *frame, *ip;
    unsigned size;
};

static void build(struct path *path, bool ipv6, uint16_t vlan, unsigned length, uint8_t tos)
{
    struct next_hop tagged = hop;
    uint8_t *payload = path->buffer + OUTER_MAX;

    tagged.vlan = vlan;
    path->near = endpoint(ipv6 ? "2001:db8::1" : "255.255.255.254", 1194);
    path->far = endpoint(ipv6 ? "2001:db8::2" : "192.0.2.2", 40000);
    outer_init(&path->sender, &path->far, &path->near, &tagged, &style);
    outer_init(&path->receiver, &path->near, &path->far, &tagged, &style);
    for (unsigned i = 0; i < length; i++)
        payload[i] = (uint8_t)(i * 7);
    path->ip = outer_prepend(&path->sender, payload, length, tos);
    path->frame = link_header_prepend(&path->sender.link, path->ip);
    path->size = (unsigned)(payload - path->frame) + length;
}

static void a_built_frame_parses_and_matches_only_its_receiver(void **state)
{
    for (unsigned kind = 0; kind < 4; kind++) {
        struct endpoint remote, local;
        struct frame frame = {0};
        struct path path;
        unsigned length = 0;

        build(&path, kind & 1, kind & 2 ? 77 : 0, 100, 0xb8);
        assert_memory_equal(path.frame, hop.destination, MAC_SIZE);
        assert_true(frame_parse(path.frame, path.size, &frame));
        assert_int_equal(frame.vlan, kind & 2 ? 77 : 0);
        assert_int_equal(ip_header_tos(frame.ip), 0xb8);
        assert_ptr_equal(outer_payload(&frame, &length), path.buffer + OUTER_MAX);
        assert_int_equal(length, 100);
        assert_true(outer_matches(&path.receiver, frame.ip));
        assert_false(outer_matches(&path.sender, frame.ip));
        outer_endpoints(frame.ip, &remote, &local);
        assert_true(endpoint_equal(&remote, &path.near) && endpoint_equal(&local, &path.far));
        for (unsigned cut = 0; cut < path.size; cut++)
            assert_false(frame_parse(path.frame, cut, &frame));
    }
}

static void the_ipv4_checksum_holds_for_every_length(void **state)
{
    struct path path;

    for (unsigned length = 0; length <= PAYLOAD; length++) {
        build(&path, false, 0, length, (uint8_t)length);
        assert_int_equal(checksum_finish(checksum_sum(path.ip, SIZE_IP4)), 0);
    }
}

static void headers_have_the_style_that_the_kernel_gave(void **state)
{
    struct outer_style usual = style;
    struct path v4, v6;

    style = (struct outer_style){.flow_label = 0xabcde, .ttl = 9, .tos = 0x28, .may_fragment = 1};
    build(&v4, false, 0, 100, 0);
    build(&v6, true, 0, 100, 0);
    style = usual;
    assert_int_equal(v4.ip[AT_IP4_TTL], 9);
    assert_int_equal(ip_header_tos(v4.ip), 0x28);
    assert_true(outer_needs_id(&v4.sender));
    assert_int_equal(checksum_finish(checksum_sum(v4.ip, SIZE_IP4)), 0);
    assert_int_equal(load_be32(v6.ip), 0x628abcde);
    assert_int_equal(v6.ip[AT_IP6_HOPS], 9);
}

static void a_udp_checksum_catches_any_flipped_bit(void **state)
{
    for (unsigned ipv6 = 0; ipv6 < 2; ipv6++) {
        struct path path;

        build(&path, ipv6, 0, 41, 0);
        assert_int_equal(outer_checksum_holds(path.ip), !ipv6); // none is allowed only in IPv4
        outer_checksum(path.ip);
        assert_true(outer_checksum_holds(path.ip));
        for (unsigned bit = 0; bit < 41 * 8; bit++) {
            path.buffer[OUTER_MAX + bit / 8] ^= (uint8_t)(1 << bit % 8);
            assert_false(outer_checksum_holds(path.ip));
            path.buffer[OUTER_MAX + bit / 8] ^= (uint8_t)(1 << bit % 8);
        }
    }
}

static void fragments_fit_the_path_and_cover_the_datagram(void **state)
{
    for (unsigned ipv6 = 0; ipv6 < 2; ipv6++) {
        unsigned header = ipv6 ? SIZE_IP6 + 8 : SIZE_IP4, offset = 0, size;
        uint8_t piece[1280];
        struct path path;

        build(&path, ipv6, 0, PAYLOAD, 0);
        while ((size = outer_fragment(piece, path.ip, offset, sizeof(piece), 9))) {
            uint16_t field = load_be16(piece + (ipv6 ? SIZE_IP6 + 2 : AT_IP4_FRAGMENT));
            bool more = offset + size - header < SIZE_UDP + PAYLOAD;
            unsigned length;

            assert_int_equal(ip_header_total(piece), size);
            assert_int_equal(field, ipv6 ? offset | more : offset / 8 | (more ? 0x2000U : 0));
            assert_memory_equal(piece + header, path.buffer + OUTER_MAX - SIZE_UDP + offset,
                                size - header);
            assert_null(outer_payload(&(struct frame){piece, size}, &length));
            offset += size - header;
        }
        assert_int_equal(offset, SIZE_UDP + PAYLOAD);
    }
}

static void a_mapped_ipv6_address_cannot_pass_for_ipv4(void **state)
{
    struct ip_addr mapped = ip_from_v4(0x0a080002);
    struct path path;

    build(&path, true, 0, 10, 0);
    assert_true(ip_header_is_sound(path.ip, 58));
    memcpy(path.ip + AT_IP6_SOURCE, &mapped, sizeof(mapped));
    assert_false(ip_header_is_sound(path.ip, 58));
}

// Words of all ones make every carry that the quick sum has to keep.
static void the_quick_header_check_agrees_with_the_plain_sum(void **state)
{
    for (unsigned ones = 0; ones < 1 << 9; ones++) {
        uint8_t ip[SIZE_IP4] = {IP4_NO_OPTIONS};

        for (unsigned at = 2; at < SIZE_IP4; at++)
            ip[at] = ones >> (at / 2 - 1) & 1 ? 0xff : (uint8_t)(at * ones % 3);
        store_be16(ip + AT_IP4_CHECKSUM, 0);

        uint16_t sum = checksum_finish(checksum_sum(ip, SIZE_IP4));

        memcpy(ip + AT_IP4_CHECKSUM, &sum, sizeof(sum));
        assert_true(checksum_ip4_holds(ip));
        for (unsigned bit = 0; bit < 8 * SIZE_IP4; bit++) {
            ip[bit / 8] ^= 1 << bit % 8;
            assert_false(checksum_ip4_holds(ip));
            ip[bit / 8] ^= 1 << bit % 8;
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_built_frame_parses_and_matches_only_its_receiver),
        cmocka_unit_test(the_ipv4_checksum_holds_for_every_length),
        cmocka_unit_test(the_quick_header_check_agrees_with_the_plain_sum),
        cmocka_unit_test(headers_have_the_style_that_the_kernel_gave),
        cmocka_unit_test(a_udp_checksum_catches_any_flipped_bit),
        cmocka_unit_test(fragments_fit_the_path_and_cover_the_datagram),
        cmocka_unit_test(a_mapped_ipv6_address_cannot_pass_for_ipv4),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

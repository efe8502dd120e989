// Checksums, cutting and merging for the TUN or TAP device, and the MSS clamp.
#include <errno.h>

#include "dataplane/channel/mss.h"
#include "dataplane/host/headers.h"
#include "dataplane/host/merge.h"
#include "dataplane/host/segment.h"
#include "tests/unit/seeded.h"

#define BOTH (HOST_OFFLOAD_TCP | HOST_OFFLOAD_UDP)

struct kind {
    uint32_t network; // 0, or the size of the Ethernet header
    bool ip6, udp;
};

// A packet as the kernel hands it over, and its segments.
struct sample {
    struct kind kind;
    uint32_t transport, payload, length;
    struct virtio_net_hdr header;
    uint8_t bytes[SEGMENT_READ_MAX];
    unsigned count;
    struct host_packet segments[64];
    uint8_t buffers[64][1600];
};

static struct sample one, other;
static struct merge_result merged;

// RFC 1071, byte by byte. The result is in host order.
static uint16_t plain_sum(uint32_t sum, const uint8_t *bytes, uint32_t length)
{
    for (uint32_t i = 0; i < length; i++) {
        sum += i % 2 ? bytes[i] : bytes[i] << 8;
        sum = (sum >> 16) + (sum & 0xffff);
    }
    return sum;
}

static uint16_t plain_pseudo(const struct sample *sample, const uint8_t *packet, uint32_t length)
{
    const uint8_t *ip = packet + sample->kind.network;
    uint32_t sum = (sample->kind.udp ? 17 : 6) + length - sample->transport;

    return sample->kind.ip6 ? plain_sum(sum, ip + 8, 32) : plain_sum(sum, ip + 12, 8);
}

static void assert_sound(const struct sample *sample, const uint8_t *packet, uint32_t length)
{
    const uint8_t *ip = packet + sample->kind.network;

    if (sample->kind.ip6) {
        assert_int_equal(load_be16(ip + 4), length - sample->transport);
    } else {
        assert_int_equal(load_be16(ip + 2), length - sample->kind.network);
        assert_int_equal(plain_sum(0, ip, 20), 0xffff);
    }
    assert_int_equal(plain_sum(plain_pseudo(sample, packet, length), packet + sample->transport,
                               length - sample->transport),
                     0xffff);
}

static void make_sample(struct sample *sample, struct kind kind, uint32_t size, uint16_t step)
{
    uint32_t transport = kind.network + (kind.ip6 ? 40 : 20);
    uint32_t payload = transport + (kind.udp ? 8 : 32);
    uint8_t *ip = sample->bytes + kind.network, *inner = sample->bytes + transport;
    uint8_t type = kind.udp ? 5 : kind.ip6 ? VIRTIO_NET_HDR_GSO_TCPV6 : VIRTIO_NET_HDR_GSO_TCPV4;

    sample->kind = kind;
    sample->transport = transport;
    sample->payload = payload;
    sample->length = payload + size;
    sample->header = (struct virtio_net_hdr){
        VIRTIO_NET_HDR_F_NEEDS_CSUM, step ? type : 0, payload, step, transport, kind.udp ? 6 : 16};
    seeded_fill(sample->bytes, sample->length);
    if (kind.network > 0) {
        store_be16(sample->bytes + 12, 0x8100);
        store_be16(ip - 2, kind.ip6 ? 0x86dd : 0x0800);
    }
    ip[0] = kind.ip6 ? 0x60 : 0x45;
    if (kind.ip6) {
        store_be16(ip + 4, sample->length - transport);
        ip[6] = kind.udp ? 17 : 6;
    } else {
        store_be16(ip + 2, sample->length - kind.network);
        store_be16(ip + 6, seeded_below(2) * 0x4000);
        ip[9] = kind.udp ? 17 : 6;
        store_be16(ip + 10, 0);
        store_be16(ip + 10, ~plain_sum(0, ip, 20));
    }
    if (kind.udp)
        store_be16(inner + 4, sample->length - transport);
    else
        store_be16(inner + 12, 0x8000 | FLAG_ACK | FLAG_PSH);
    store_be16(inner + sample->header.csum_offset,
               plain_pseudo(sample, sample->bytes, sample->length));
}

static void cut(struct sample *sample)
{
    struct segmenter segmenter;

    assert_int_equal(segment_start(&segmenter, &sample->header, sample->bytes, sample->length,
                                   sample->kind.network > 0),
                     0);
    sample->count = segmenter.count;
    for (unsigned i = 0; i < sample->count; i++) {
        uint8_t *to = sample->buffers[i] + MERGE_HEADROOM + seeded_below(4);

        sample->segments[i] = (struct host_packet){to, segment_next(&segmenter, to)};
        assert_in_range(sample->segments[i].length, sample->payload, segmenter.longest);
        assert_sound(sample, to, sample->segments[i].length);
    }
    assert_int_equal(segment_next(&segmenter, NULL), 0);
}

static void assert_is_original(const struct merge_write *write, const struct sample *sample)
{
    static uint8_t flat[MERGE_HEADROOM + SEGMENT_READ_MAX];
    size_t length = 0;

    for (unsigned i = 0; i < write->count; i++) {
        memcpy(flat + length, write->parts[i].iov_base, write->parts[i].iov_len);
        length += write->parts[i].iov_len;
    }
    assert_int_equal(length, MERGE_HEADROOM + sample->length);
    assert_int_equal(write->bytes, sample->length + (sample->count - 1) * sample->payload);
    assert_memory_equal(flat, &sample->header, MERGE_HEADROOM);
    assert_memory_equal(flat + MERGE_HEADROOM, sample->bytes, sample->length);
}

static struct kind some_kind(void)
{
    static const uint32_t networks[] = {0, 14, 18};

    return (struct kind){networks[seeded_below(3)], seeded_below(2), seeded_below(2)};
}

static void checksums_match_the_definition(void **state)
{
    for (uint32_t round = 0; round < 1200; round++) {
        uint32_t length = round < 1190 ? round / 2 : 65535 - round % 5;
        const uint8_t *from = one.bytes + seeded_below(8);

        checksum_set_narrow((int)round % 2);
        seeded_fill(one.bytes, length + 8);
        if (round % 7 == 0)
            memset(one.bytes, 0xff, length + 8);
        other.bytes[length] = 0x5a;

        uint16_t expected = htobe16(plain_sum(0, from, length));

        assert_int_equal(checksum_fold(checksum_sum(from, length)), expected);
        assert_int_equal(checksum_fold(checksum_copy(other.bytes, from, length)), expected);
        assert_memory_equal(other.bytes, from, length);
        assert_int_equal(other.bytes[length], 0x5a);
    }
    checksum_set_narrow(0);
}

static void cutting_then_merging_gives_the_original(void **state)
{
    for (int round = 0; round < 300; round++) {
        struct kind kind = some_kind();
        uint32_t step = 1 + seeded_below(1400);
        struct host_packet burst[128];
        unsigned count = 0;

        make_sample(&one, kind, step + 1 + seeded_below(45 * step), step);
        cut(&one);
        // A second flow, interleaved. Should it share the first's hash, they would not merge.
        make_sample(&other, kind, 3000, 100);
        memcpy(other.bytes, one.bytes, kind.network);
        cut(&other);
        for (unsigned i = 0; i < 64; i++) {
            if (i < one.count)
                burst[count++] = one.segments[i];
            if (i < other.count)
                burst[count++] = other.segments[i];
        }
        merge_burst(burst, count, kind.network > 0, BOTH, &merged);
        assert_int_equal(merged.count, 2);
        assert_is_original(&merged.writes[0], &one);
        assert_is_original(&merged.writes[1], &other);
    }
}

static void a_damaged_segment_is_left_to_the_kernel(void **state)
{
    for (int round = 0; round < 2000; round++) {
        make_sample(&one, some_kind(), 100, 20);
        cut(&one);

        struct host_packet *victim = &one.segments[seeded_below(5)];
        unsigned seen = 0;

        victim->data[seeded_below(victim->length)] ^= 1 << seeded_below(8);
        merge_burst(one.segments, 5, one.kind.network > 0, BOTH, &merged);
        for (unsigned i = 0; i < merged.count; i++) {
            const struct merge_write *write = &merged.writes[i];

            if (write->parts->iov_base != victim->data - MERGE_HEADROOM)
                continue;
            assert_int_equal(write->count, 1);
            assert_int_equal(*(uint8_t *)write->parts->iov_base, 0); // no flags
            seen++;
        }
        assert_int_equal(seen, 1);
    }
}

static void a_flow_keeps_its_order(void **state)
{
    struct host_packet *parts = one.segments;
    uint8_t unknown[MERGE_HEADROOM + 30] = {0};

    make_sample(&one, (struct kind){0}, 400, 100);
    cut(&one);
    merge_burst((struct host_packet[]){parts[0], parts[2], parts[1]}, 3, false, BOTH, &merged);
    assert_int_equal(merged.count, 3);
    merge_burst((struct host_packet[]){parts[0], {unknown + MERGE_HEADROOM, 30}, parts[1]}, 3,
                false, BOTH, &merged);
    assert_int_equal(merged.count, 3);
    make_sample(&one, (struct kind){.udp = true}, 400, 100);
    cut(&one);
    merge_burst(parts, 4, false, HOST_OFFLOAD_TCP, &merged);
    assert_int_equal(merged.count, 4);
}

static void flags_go_to_the_right_segment(void **state)
{
    make_sample(&one, (struct kind){0}, 300, 100);
    one.bytes[33] |= FLAG_CWR | FLAG_FIN;
    one.header.gso_type |= VIRTIO_NET_HDR_GSO_ECN;
    cut(&one);
    assert_int_equal(one.segments[0].data[33], FLAG_ACK | FLAG_CWR);
    assert_int_equal(one.segments[1].data[33], FLAG_ACK);
    assert_int_equal(one.segments[2].data[33], FLAG_ACK | FLAG_PSH | FLAG_FIN);
}

static void impossible_offloads_are_refused(void **state)
{
    struct segmenter segmenter;

    make_sample(&one, (struct kind){0}, 300, 100);
    for (uint32_t length = 0; length < one.payload; length++)
        assert_int_equal(segment_start(&segmenter, &one.header, one.bytes, length, false), -EINVAL);
    one.header.gso_size = 0;
    assert_int_equal(segment_start(&segmenter, &one.header, one.bytes, 352, false), -EINVAL);
    one.header = (struct virtio_net_hdr){VIRTIO_NET_HDR_F_NEEDS_CSUM, .csum_start = 351};
    assert_int_equal(segment_start(&segmenter, &one.header, one.bytes, 352, false), -EINVAL);
}

static void the_clamp_lowers_only_a_larger_mss_in_a_syn(void **state)
{
    for (int round = 0; round < 400; round++) {
        struct kind kind = some_kind();
        uint32_t at = seeded_below(9), offered = 1350 + seeded_below(100);
        bool syn = seeded_below(4);

        kind.udp = false;
        make_sample(&one, kind, 0, 0);

        uint8_t *tcp = one.bytes + one.transport;
        uint32_t limit = kind.ip6 ? 1380 : 1400;

        tcp[13] = syn ? FLAG_SYN : FLAG_ACK;
        memset(tcp + 20, 1, 12);
        store_be32(tcp + 20 + at, 0x02040000 | offered);
        cut(&one);
        (kind.network ? mss_clamp_frame : mss_clamp)(one.bytes, one.length, 1400);
        assert_int_equal(load_be16(tcp + 22 + at), syn && offered > limit ? limit : offered);
        assert_sound(&one, one.bytes, one.length);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(checksums_match_the_definition),
        cmocka_unit_test(cutting_then_merging_gives_the_original),
        cmocka_unit_test(a_damaged_segment_is_left_to_the_kernel),
        cmocka_unit_test(a_flow_keeps_its_order),
        cmocka_unit_test(flags_go_to_the_right_segment),
        cmocka_unit_test(impossible_offloads_are_refused),
        cmocka_unit_test(the_clamp_lowers_only_a_larger_mss_in_a_syn),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

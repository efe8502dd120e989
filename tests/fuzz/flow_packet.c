// What `flow-offload` does with a packet. The input is the other direction's tuple, and then a
// frame. Translation must keep right checksums right and wrong ones wrong, and touch nothing else.
#include <stdlib.h>

#include "dataplane/flows/packet.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool truth)
{
    if (!truth)
        abort();
}

static uint16_t transport_sum(const struct flow_packet *packet)
{
    uint32_t length = packet->length - (uint32_t)(packet->transport - packet->ip);

    return checksum_fold(checksum_pseudo(packet->ip, packet->tuple.protocol, length) +
                         checksum_sum(packet->transport, length));
}

static void translate(const struct flow_packet *packet, struct flow_tuple other)
{
    bool ipv6 = ip_header_is_v6(packet->ip);
    bool summed = flow_is_tcp(packet) || headers_load16(flow_checksum(packet));
    size_t payload = flow_checksum(packet) + 2 - packet->ip;
    uint8_t *before = memcpy(malloc(packet->length), packet->ip, packet->length);
    uint16_t sum = transport_sum(packet);
    struct flow_packet after;

    other.protocol = packet->tuple.protocol;
    if (!ipv6) {
        memcpy(other.source, packet->tuple.source, 12);
        memcpy(other.destination, packet->tuple.source, 12);
    }

    struct flow_change change = flow_change_of(&packet->tuple, &other);
    struct flow_tuple expected = flow_reverse(&other);
    uint32_t mark = flow_mark_ahead(packet, &other, change);

    flow_translate(packet, &other, change);
    require(flow_parse(packet->ip, packet->length, &after));
    require(memcmp(&after.tuple, &expected, sizeof(expected)) == 0 && flow_mark_of(&after) == mark);
    require(summed ? transport_sum(&after) == sum : !headers_load16(flow_checksum(&after)));
    require(ipv6 || !checksum_finish(checksum_sum_words(after.ip, SIZE_IP4)));
    require(memcmp(before + payload, after.ip + payload, after.length - payload) == 0);
    if (after.plain) {
        expected = flow_reverse(&packet->tuple);
        flow_translate(&after, &expected, flow_change_undone(change));
        require(!summed || transport_sum(&after) == sum);
    }
    free(before);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct flow_packet packet;
    struct flow_tuple other;
    struct frame frame;
    uint8_t *copy;

    if (size <= sizeof(other))
        return 0;
    memcpy(&other, data, sizeof(other));
    size -= sizeof(other);
    copy = memcpy(malloc(size), data + sizeof(other), size);
    if (frame_parse(copy, size, &frame)) {
        // Chance would seldom get past this checksum.
        if (!ip_header_is_v6(frame.ip) && other.vlan & 1) {
            headers_store16(frame.ip + AT_IP4_CHECKSUM, 0);
            headers_store16(frame.ip + AT_IP4_CHECKSUM,
                            checksum_finish(checksum_sum_words(frame.ip, SIZE_IP4)));
        }
        if (flow_parse(frame.ip, frame.length, &packet)) {
            flow_finish_checksum(&packet);
            if (packet.plain)
                translate(&packet, other);
        }
    }
    free(copy);
    return 0;
}

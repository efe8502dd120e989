#include "dataplane/flows/packet.h"

#define ADDRESSES_SIZE (2 * sizeof(struct ip_addr))

// In the form that is added: 0xffff, like 0, stands for nothing.
static uint16_t difference(uint64_t after, uint64_t before)
{
    uint16_t change = checksum_fold(after + checksum_finish(before));

    return change == 0xffff ? 0 : change;
}

struct flow_change flow_change_of(const struct flow_tuple *from, const struct flow_tuple *other)
{
    uint64_t before = checksum_sum_words(from, ADDRESSES_SIZE);
    uint64_t after = checksum_sum_words(other, ADDRESSES_SIZE);

    return (struct flow_change){difference(after, before),
                                difference(after + other->source_port + other->destination_port,
                                           before + from->source_port + from->destination_port)};
}

uint32_t flow_mark_of(const struct flow_packet *packet)
{
    uint16_t id = ip_header_is_v6(packet->ip) ? 0 : headers_load16(packet->ip + AT_IP4_ID);
    uint32_t sequence = 0;

    if (flow_is_tcp(packet))
        memcpy(&sequence, packet->transport + AT_TCP_SEQUENCE, sizeof(sequence));
    return flow_mark(&packet->tuple, (uint16_t)packet->length, id,
                     headers_load16(flow_checksum(packet)), sequence);
}

uint32_t flow_mark_ahead(const struct flow_packet *packet, const struct flow_tuple *other,
                         struct flow_change change)
{
    size_t network = (size_t)(packet->transport - packet->ip);
    uint8_t headers[SIZE_IP6 + SIZE_TCP] = {0};
    struct flow_packet copy = {flow_reverse(other), headers, headers + network, packet->length};

    memcpy(headers, packet->ip, network + (flow_is_tcp(packet) ? SIZE_TCP : SIZE_UDP));
    flow_translate(&copy, other, change);
    return flow_mark_of(&copy);
}

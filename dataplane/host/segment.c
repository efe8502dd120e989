#include "dataplane/host/segment.h"

#include <errno.h>

#include "dataplane/host/headers.h"

// The kernel has left the pseudo-header's sum in the field.
static int finish_checksum(const struct virtio_net_hdr *header, uint8_t *packet, uint32_t length)
{
    uint32_t start = header->csum_start;
    uint32_t field = start + header->csum_offset;

    if (field + 2 > length)
        return -EINVAL;

    uint64_t sum = checksum_sum(packet + start, length - start);

    headers_store16(packet + field, header->csum_offset == AT_TCP_CHECKSUM
                                        ? checksum_finish(sum)
                                        : checksum_finish_udp(sum));
    return 0;
}

static uint32_t checksum_offset(const struct segmenter *segmenter)
{
    return segmenter->protocol == IPPROTO_TCP ? AT_TCP_CHECKSUM : AT_UDP_CHECKSUM;
}

// Returns where the TCP or UDP header starts, or 0.
static uint32_t find_transport(const struct segmenter *segmenter,
                               const struct virtio_net_hdr *header)
{
    const uint8_t *ip = segmenter->packet + segmenter->network;
    uint32_t after_ip6 = segmenter->network + SIZE_IP6;

    if (ip[0] >> 4 == 4) {
        if (headers_ip4_size(ip) < SIZE_IP4 || ip[AT_IP4_PROTOCOL] != segmenter->protocol)
            return 0;
        return segmenter->network + headers_ip4_size(ip);
    }
    if (ip[0] >> 4 != 6)
        return 0;
    if (ip[AT_IP6_PROTOCOL] == segmenter->protocol)
        return after_ip6;
    // The kernel knows where the extension headers end.
    if (!(header->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM) || header->csum_start <= after_ip6)
        return 0;
    return header->csum_start;
}

static int find_headers(struct segmenter *segmenter, const struct virtio_net_hdr *header,
                        bool ethernet)
{
    const uint8_t *packet = segmenter->packet;
    uint32_t length = segmenter->length;
    uint32_t least = segmenter->protocol == IPPROTO_TCP ? SIZE_TCP : SIZE_UDP;
    uint32_t network = ethernet ? headers_skip_ethernet(packet, length) : 0;

    if ((ethernet && network == 0) || length < network + SIZE_IP4 ||
        length - network > UINT16_MAX + SIZE_IP6)
        return -EINVAL;
    segmenter->network = network;

    uint32_t transport = find_transport(segmenter, header);

    if (transport == 0 || transport + least > length)
        return -EINVAL;

    uint32_t size = least == SIZE_TCP ? headers_tcp_size(packet + transport) : SIZE_UDP;

    if (size < least || transport + size > length)
        return -EINVAL;
    segmenter->transport = transport;
    segmenter->payload = transport + size;
    // A routing header changes the pseudo-header, so there take the kernel's, less its length.
    if (packet[network] >> 4 == 6 && transport > network + SIZE_IP6)
        segmenter->pseudo = headers_load16(packet + transport + checksum_offset(segmenter)) +
                            (uint16_t)~htobe16(length - transport);
    else
        segmenter->pseudo = checksum_pseudo(packet + network, segmenter->protocol, 0);
    return 0;
}

int segment_start(struct segmenter *segmenter, const struct virtio_net_hdr *header, uint8_t *packet,
                  uint32_t length, bool ethernet)
{
    unsigned type = header->gso_type & ~VIRTIO_NET_HDR_GSO_ECN;

    *segmenter = (struct segmenter){.packet = packet, .length = length, .longest = length};
    if (length == 0)
        return -EINVAL;
    if (type == VIRTIO_NET_HDR_GSO_NONE) {
        if (header->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM &&
            finish_checksum(header, packet, length) < 0)
            return -EINVAL;
        segmenter->count = 1;
        return 0;
    }
    if (type == VIRTIO_NET_HDR_GSO_TCPV4 || type == VIRTIO_NET_HDR_GSO_TCPV6)
        segmenter->protocol = IPPROTO_TCP;
    else if (type == GSO_UDP_SEGMENTS)
        segmenter->protocol = IPPROTO_UDP;
    if (segmenter->protocol == 0 || header->gso_size == 0 ||
        find_headers(segmenter, header, ethernet) < 0)
        return -EINVAL;

    uint32_t bytes = length - segmenter->payload;

    segmenter->offset = segmenter->payload;
    segmenter->step = header->gso_size;
    segmenter->count = bytes > 0 ? (bytes + segmenter->step - 1) / segmenter->step : 1;
    if (segmenter->count > 1)
        segmenter->longest = segmenter->payload + segmenter->step;
    return 0;
}

// The headers' sums are taken from the original and corrected, because reading back words that
// have just been changed piecemeal stalls the CPU.
static uint64_t change16(uint8_t *to, const uint8_t *from, uint32_t at, uint16_t value)
{
    store_be16(to + at, value);
    return (uint64_t)(uint16_t)~headers_load16(from + at) + htobe16(value);
}

static void fix_ip(const struct segmenter *segmenter, uint8_t *to, uint32_t length)
{
    const uint8_t *from = segmenter->packet + segmenter->network;
    uint8_t *ip = to + segmenter->network;

    length -= segmenter->network;
    if (from[0] >> 4 == 6) {
        store_be16(ip + AT_IP6_LENGTH, length - SIZE_IP6);
        return;
    }

    uint64_t sum = checksum_sum_words(from, headers_ip4_size(from));

    sum += change16(ip, from, AT_IP4_LENGTH, length);
    sum += change16(ip, from, AT_IP4_ID, load_be16(from + AT_IP4_ID) + segmenter->index);
    sum += change16(ip, from, AT_IP4_CHECKSUM, 0);
    headers_store16(ip + AT_IP4_CHECKSUM, checksum_finish(sum));
}

// `sum` is the payload's.
static void fix_transport(const struct segmenter *segmenter, uint8_t *to, uint32_t length,
                          uint64_t sum)
{
    const uint8_t *from = segmenter->packet + segmenter->transport;
    uint8_t *header = to + segmenter->transport;

    length -= segmenter->transport;
    sum += segmenter->pseudo + htobe16(length);
    sum += checksum_sum_words(from, segmenter->payload - segmenter->transport);
    sum += change16(header, from, checksum_offset(segmenter), 0);
    if (segmenter->protocol == IPPROTO_UDP) {
        sum += change16(header, from, AT_UDP_LENGTH, length);
        headers_store16(header + AT_UDP_CHECKSUM, checksum_finish_udp(sum));
        return;
    }

    uint32_t sequence = load_be32(from + AT_TCP_SEQUENCE) + segmenter->offset - segmenter->payload;
    uint16_t flags = load_be16(from + AT_TCP_OFFSET);

    if (segmenter->index > 0)
        flags &= ~FLAG_CWR;
    if (segmenter->count > 1)
        flags &= ~(FLAG_FIN | FLAG_PSH);
    sum += change16(header, from, AT_TCP_SEQUENCE, sequence >> 16);
    sum += change16(header, from, AT_TCP_SEQUENCE + 2, sequence);
    sum += change16(header, from, AT_TCP_OFFSET, flags);
    headers_store16(header + AT_TCP_CHECKSUM, checksum_finish(sum));
}

uint32_t segment_next(struct segmenter *segmenter, uint8_t *to)
{
    if (segmenter->count == 0)
        return 0;
    if (segmenter->protocol == 0) {
        segmenter->count = 0;
        memcpy(to, segmenter->packet, segmenter->length);
        return segmenter->length;
    }

    uint32_t size = segmenter->count > 1 ? segmenter->step : segmenter->length - segmenter->offset;
    uint32_t length = segmenter->payload + size;

    memcpy(to, segmenter->packet, segmenter->payload);

    uint64_t sum =
        checksum_copy(to + segmenter->payload, segmenter->packet + segmenter->offset, size);

    fix_ip(segmenter, to, length);
    fix_transport(segmenter, to, length, sum);
    segmenter->offset += size;
    segmenter->index++;
    segmenter->count--;
    return length;
}

#include "dataplane/host/merge.h"

#include "dataplane/host/headers.h"

#define FLOW_BITS 8
#define UDP_SEGMENTS_MAX 64 // the kernel's limit

// A TCP or UDP packet with no IP options, extension headers, fragmentation or padding.
struct shape {
    uint8_t network, transport, payload; // where each starts
    uint8_t protocol;
};

// Packets that will leave in one write.
struct run {
    struct shape shape;
    uint16_t first, last; // indexes into the burst
    uint16_t count;
    bool open;
    uint32_t step;   // the first packet's payload size
    uint32_t length; // of the merged packet
};

struct merger {
    const struct host_packet *packets;
    bool ethernet;
    unsigned offloads;
    unsigned count;                 // of runs
    unsigned barrier;               // runs before this one are closed
    uint8_t latest[1 << FLOW_BITS]; // by a flow's hash, its latest run; any value is safe
    uint16_t next[MERGE_BURST];     // each packet's successor in its run
    struct run runs[MERGE_BURST];
};

static bool is_ip4(const struct shape *shape)
{
    return shape->transport - shape->network == SIZE_IP4;
}

static bool find_shape(const struct merger *merger, const struct host_packet *packet,
                       struct shape *shape)
{
    uint32_t network = merger->ethernet ? headers_skip_ethernet(packet->data, packet->length) : 0;
    const uint8_t *ip = packet->data + network;
    uint32_t length = packet->length - network;
    uint32_t header, size;

    if ((merger->ethernet && network == 0) || length < SIZE_IP4 + SIZE_UDP)
        return false;
    if (ip[0] == 0x45 && load_be16(ip + AT_IP4_LENGTH) == length &&
        !(load_be16(ip + AT_IP4_FRAGMENT) & ~IP4_DONT_FRAGMENT)) {
        header = SIZE_IP4;
        shape->protocol = ip[AT_IP4_PROTOCOL];
    } else if (ip[0] >> 4 == 6 && load_be16(ip + AT_IP6_LENGTH) + (uint32_t)SIZE_IP6 == length) {
        header = SIZE_IP6;
        shape->protocol = ip[AT_IP6_PROTOCOL];
    } else {
        return false;
    }
    if (shape->protocol == IPPROTO_TCP && length >= header + SIZE_TCP &&
        headers_tcp_size(ip + header) >= SIZE_TCP)
        size = headers_tcp_size(ip + header);
    else if (shape->protocol == IPPROTO_UDP)
        size = SIZE_UDP;
    else
        return false;
    shape->network = network;
    shape->transport = network + header;
    shape->payload = network + header + size;
    return header + size <= length;
}

// The ports, and the ends of both addresses.
static unsigned flow_hash(const uint8_t *data, const struct shape *shape)
{
    const uint8_t *transport = data + shape->transport;
    uint32_t source = load_be32(transport - (is_ip4(shape) ? 8 : 20));
    uint32_t mixed = (source * 31 + load_be32(transport - 4)) * 31 + load_be32(transport);

    return mixed * 0x9e3779b1 >> (32 - FLOW_BITS);
}

// Whether this packet could be one segment of a larger one.
static bool is_mergeable(const struct merger *merger, const struct host_packet *packet,
                         const struct shape *shape)
{
    const uint8_t *transport = packet->data + shape->transport;

    if (packet->length == shape->payload)
        return false;
    if (shape->protocol == IPPROTO_TCP)
        return merger->offloads & HOST_OFFLOAD_TCP &&
               (transport[AT_TCP_FLAGS] & ~(FLAG_PSH | FLAG_ECE)) == FLAG_ACK;
    return merger->offloads & HOST_OFFLOAD_UDP && load_be16(transport + AT_UDP_CHECKSUM) != 0 &&
           load_be16(transport + AT_UDP_LENGTH) == packet->length - shape->transport;
}

static bool is_pushed(const struct host_packet *packet, const struct shape *shape)
{
    return shape->protocol == IPPROTO_TCP &&
           packet->data[shape->transport + AT_TCP_FLAGS] & FLAG_PSH;
}

// The kernel takes a merged packet's checksums on trust.
static bool is_sound(const struct host_packet *packet, const struct shape *shape)
{
    const uint8_t *ip = packet->data + shape->network;
    uint32_t length = packet->length - shape->transport;

    if (is_ip4(shape) && checksum_finish(checksum_sum_words(ip, SIZE_IP4)) != 0)
        return false;
    return checksum_finish(checksum_pseudo(ip, shape->protocol, length) +
                           checksum_sum(packet->data + shape->transport, length)) == 0;
}

static bool same(const uint8_t *one, const uint8_t *other, uint32_t from, uint32_t to)
{
    return memcmp(one + from, other + from, to - from) == 0;
}

// All of the IP header but its length, identifier and checksum, and then the ports.
static bool continues_ip(const struct run *run, const uint8_t *first, const uint8_t *ip)
{
    if (!is_ip4(&run->shape))
        return same(first, ip, 0, AT_IP6_LENGTH) && same(first, ip, AT_IP6_PROTOCOL, SIZE_IP6 + 4);
    // The identifier matters only to a packet that may yet be fragmented.
    return same(first, ip, 0, AT_IP4_LENGTH) && same(first, ip, AT_IP4_FRAGMENT, AT_IP4_CHECKSUM) &&
           same(first, ip, AT_IP4_SOURCE, SIZE_IP4 + 4) &&
           (load_be16(ip + AT_IP4_FRAGMENT) & IP4_DONT_FRAGMENT ||
            load_be16(ip + AT_IP4_ID) == (uint16_t)(load_be16(first + AT_IP4_ID) + run->count));
}

static bool continues_tcp(const struct run *run, const uint8_t *first, const uint8_t *tcp)
{
    uint32_t sent = run->length - run->shape.payload;

    return load_be32(tcp + AT_TCP_SEQUENCE) == load_be32(first + AT_TCP_SEQUENCE) + sent &&
           same(first, tcp, AT_TCP_ACK, AT_TCP_FLAGS) &&
           (tcp[AT_TCP_FLAGS] & ~FLAG_PSH) == first[AT_TCP_FLAGS] &&
           same(first, tcp, AT_TCP_WINDOW, AT_TCP_CHECKSUM) &&
           same(first, tcp, AT_TCP_CHECKSUM + 2, run->shape.payload - run->shape.transport);
}

static bool continues(const struct merger *merger, const struct run *run,
                      const struct host_packet *packet, const struct shape *shape)
{
    const struct host_packet *first = &merger->packets[run->first];
    uint32_t size = packet->length - shape->payload;

    if (!run->open || memcmp(&run->shape, shape, sizeof(*shape)) != 0 || size > run->step ||
        run->length + size > UINT16_MAX ||
        (shape->network > 0 && !same(first->data, packet->data, 0, shape->network)) ||
        !continues_ip(run, first->data + shape->network, packet->data + shape->network))
        return false;
    if (shape->protocol == IPPROTO_TCP
            ? !continues_tcp(run, first->data + shape->transport, packet->data + shape->transport)
            : run->count == UDP_SEGMENTS_MAX)
        return false;
    return (run->count > 1 || is_sound(first, shape)) && is_sound(packet, shape);
}

static void add_packet(struct merger *merger, unsigned index)
{
    const struct host_packet *packet = &merger->packets[index];
    struct run fresh = {.first = index, .last = index, .count = 1, .length = packet->length};
    struct shape *shape = &fresh.shape;

    if (!find_shape(merger, packet, shape)) {
        // It may belong to any flow, so nothing may overtake it.
        merger->runs[merger->count++] = fresh;
        merger->barrier = merger->count;
        return;
    }

    uint8_t *latest = &merger->latest[flow_hash(packet->data, shape)];
    struct run *run = &merger->runs[*latest];
    bool mergeable = is_mergeable(merger, packet, shape);

    fresh.step = packet->length - shape->payload;
    fresh.open = mergeable && !is_pushed(packet, shape);
    if (mergeable && *latest >= merger->barrier && *latest < merger->count &&
        continues(merger, run, packet, shape)) {
        merger->next[run->last] = index;
        run->last = index;
        run->count++;
        run->length += fresh.step;
        run->open = fresh.open && fresh.step == run->step;
        return;
    }
    *latest = merger->count;
    merger->runs[merger->count++] = fresh;
}

// Makes the first packet's headers those of the whole run.
static struct virtio_net_hdr join_headers(const struct merger *merger, const struct run *run)
{
    const struct shape *shape = &run->shape;
    uint8_t *ip = merger->packets[run->first].data + shape->network;
    uint8_t *transport = merger->packets[run->first].data + shape->transport;
    uint32_t length = run->length - shape->transport;
    struct virtio_net_hdr header = {
        .flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
        .hdr_len = shape->payload,
        .gso_size = run->step,
        .csum_start = shape->transport,
    };

    if (is_ip4(shape))
        headers_change16(ip + AT_IP4_LENGTH, SIZE_IP4 + length, ip + AT_IP4_CHECKSUM);
    else
        store_be16(ip + AT_IP6_LENGTH, length);
    if (shape->protocol == IPPROTO_TCP) {
        header.gso_type = is_ip4(shape) ? VIRTIO_NET_HDR_GSO_TCPV4 : VIRTIO_NET_HDR_GSO_TCPV6;
        header.csum_offset = AT_TCP_CHECKSUM;
        transport[AT_TCP_FLAGS] |= is_pushed(&merger->packets[run->last], shape) ? FLAG_PSH : 0;
    } else {
        header.gso_type = GSO_UDP_SEGMENTS;
        header.csum_offset = AT_UDP_CHECKSUM;
        store_be16(transport + AT_UDP_LENGTH, length);
    }
    headers_store16(transport + header.csum_offset,
                    checksum_fold(checksum_pseudo(ip, shape->protocol, length)));
    return header;
}

static struct merge_write lay_out(const struct merger *merger, const struct run *run,
                                  struct iovec *parts)
{
    const struct host_packet *packet = &merger->packets[run->first];
    struct virtio_net_hdr header = {0};
    uint32_t skipped = run->shape.payload;

    if (run->count > 1)
        header = join_headers(merger, run);
    memcpy(packet->data - sizeof(header), &header, sizeof(header));
    parts[0] = (struct iovec){packet->data - sizeof(header), packet->length + sizeof(header)};
    for (unsigned i = 1, index = run->first; i < run->count; i++) {
        index = merger->next[index];
        packet = &merger->packets[index];
        parts[i] = (struct iovec){packet->data + skipped, packet->length - skipped};
    }
    return (struct merge_write){parts, run->count, run->length + (run->count - 1) * skipped};
}

void merge_burst(const struct host_packet *packets, unsigned count, bool ethernet,
                 unsigned offloads, struct merge_result *result)
{
    struct merger merger;
    struct iovec *parts = result->parts;

    merger.packets = packets;
    merger.ethernet = ethernet;
    merger.offloads = offloads;
    merger.count = merger.barrier = 0;
    memset(merger.latest, 0, sizeof(merger.latest));
    for (unsigned i = 0; i < count; i++)
        add_packet(&merger, i);
    for (unsigned i = 0; i < merger.count; i++) {
        result->writes[i] = lay_out(&merger, &merger.runs[i], parts);
        parts += merger.runs[i].count;
    }
    result->count = merger.count;
}

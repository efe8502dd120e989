// Reading and translating the TCP and UDP packets that `flow-offload` may carry.
#pragma once

#include "dataplane/headers/ip.h"
#include "xdp/witness.h"

#define FLAG_RST 0x04

struct flow_packet {
    struct flow_tuple tuple;
    uint8_t *ip, *transport;
    uint32_t length;
    bool plain;   // a router need only translate it, and lower its TTL
    bool signals; // it may open or close a TCP connection
};

// What translation adds to the sums of the IPv4 header and of TCP or UDP, or 0 for nothing.
struct flow_change {
    uint16_t network, transport;
};

static inline bool flow_is_tcp(const struct flow_packet *packet)
{
    return packet->tuple.protocol == IPPROTO_TCP;
}

// Takes a sound header and `length` bytes. Returns false unless they are exactly one TCP segment or
// UDP datagram, with no IP options or extension headers.
static ALWAYS_INLINE bool flow_parse_from(uint8_t entrance, uint16_t vlan, uint8_t *ip,
                                          unsigned length, struct flow_packet *packet)
{
    bool ipv6 = ip_header_is_v6(ip);
    unsigned header = ipv6 ? SIZE_IP6 : SIZE_IP4;
    uint8_t protocol = ip[ipv6 ? AT_IP6_PROTOCOL : AT_IP4_PROTOCOL];
    struct ip_addr source = ip_header_source(ip), destination = ip_header_destination(ip);
    uint8_t *transport = ip + header;
    uint32_t ports;
    uint64_t rest;

    if ((protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) || ip_header_total(ip) != length ||
        length < header + (protocol == IPPROTO_TCP ? SIZE_TCP : SIZE_UDP) ||
        (!ipv6 && (ip[0] != IP4_NO_OPTIONS ||
                   load_be16(ip + AT_IP4_FRAGMENT) & (IP4_MORE_FRAGMENTS | IP4_OFFSET_MASK))))
        return false;
    // The last word is stored whole, because the hash reads it so.
    memcpy(&ports, transport, sizeof(ports));
    rest = ports | (uint64_t)protocol << 32 | (uint64_t)entrance << 40 | (uint64_t)vlan << 48;
    memcpy(packet->tuple.source, &source, sizeof(source));
    memcpy(packet->tuple.destination, &destination, sizeof(destination));
    memcpy((char *)&packet->tuple + offsetof(struct flow_tuple, source_port), &rest, sizeof(rest));
    packet->ip = ip;
    packet->transport = transport;
    packet->length = length;
    packet->signals = false;
    packet->plain = ipv6 ? ip[AT_IP6_HOPS] > 1
                         : ip[AT_IP4_TTL] > 1 && !checksum_finish(checksum_sum_words(ip, SIZE_IP4));
    if (protocol == IPPROTO_UDP) {
        packet->plain &= load_be16(transport + AT_UDP_LENGTH) == length - header;
        return true;
    }
    packet->signals = transport[AT_TCP_FLAGS] & (FLAG_SYN | FLAG_FIN | FLAG_RST);
    packet->plain &= (transport[AT_TCP_FLAGS] & ~(FLAG_PSH | FLAG_ECE | FLAG_CWR)) == FLAG_ACK &&
                     headers_tcp_size(transport) >= SIZE_TCP &&
                     headers_tcp_size(transport) <= length - header;
    return true;
}

// For a packet from the tunnel.
static ALWAYS_INLINE bool flow_parse(uint8_t *ip, unsigned length, struct flow_packet *packet)
{
    return flow_parse_from(0, 0, ip, length, packet);
}

static inline uint8_t *flow_checksum(const struct flow_packet *packet)
{
    return packet->transport + (flow_is_tcp(packet) ? AT_TCP_CHECKSUM : AT_UDP_CHECKSUM);
}

// For a packet `from` that is to leave as an answer to `other`.
struct flow_change flow_change_of(const struct flow_tuple *from, const struct flow_tuple *other);

static inline struct flow_change flow_change_undone(struct flow_change change)
{
    return (struct flow_change){change.network ? (uint16_t)~change.network : 0,
                                change.transport ? (uint16_t)~change.transport : 0};
}

// Makes a plain packet into an answer to `other`, one hop older. A wrong checksum stays wrong.
static ALWAYS_INLINE void flow_translate(const struct flow_packet *packet,
                                         const struct flow_tuple *other, struct flow_change change)
{
    uint8_t *ip = packet->ip, *field = flow_checksum(packet);
    uint16_t sum = headers_load16(field);

    if (ip_header_is_v6(ip)) {
        ip[AT_IP6_HOPS]--;
        memcpy(ip + AT_IP6_SOURCE, other->destination, sizeof(other->destination));
        memcpy(ip + AT_IP6_DESTINATION, other->source, sizeof(other->source));
    } else {
        ip[AT_IP4_TTL]--;
        memcpy(ip + AT_IP4_SOURCE, &other->destination[3], sizeof(uint32_t));
        memcpy(ip + AT_IP4_DESTINATION, &other->source[3], sizeof(uint32_t));
        checksum_replace(ip + AT_IP4_CHECKSUM, htobe16(0x100), change.network);
    }
    headers_store16(packet->transport, other->destination_port);
    headers_store16(packet->transport + 2, other->source_port);
    if (!change.transport)
        return;
    if (flow_is_tcp(packet))
        headers_store16(field, checksum_finish((uint64_t)(uint16_t)~sum + change.transport));
    else if (sum)
        headers_store16(field, checksum_finish_udp((uint64_t)(uint16_t)~sum + change.transport));
}

uint32_t flow_mark_of(const struct flow_packet *packet);
// The mark that it would have after flow_translate().
uint32_t flow_mark_ahead(const struct flow_packet *packet, const struct flow_tuple *other,
                         struct flow_change change);

// A sender behind a veth leaves the pseudo-header's sum for the kernel to finish, which XDP cannot
// tell from a whole checksum. Where the two happen to be equal, finishing it changes nothing.
static ALWAYS_INLINE void flow_finish_checksum(const struct flow_packet *packet)
{
    unsigned length = packet->length - (unsigned)(packet->transport - packet->ip);
    uint8_t *field = flow_checksum(packet);
    uint64_t sum;

    if (headers_load16(field) !=
        checksum_fold(checksum_pseudo(packet->ip, packet->tuple.protocol, length)))
        return;
    sum = checksum_sum(packet->transport, length);
    headers_store16(field, flow_is_tcp(packet) ? checksum_finish(sum) : checksum_finish_udp(sum));
}

// Reading Ethernet and IP headers.
#pragma once

#include <net/ethernet.h>
#include <netinet/in.h>

#include "common/address.h"
#include "common/util.h"

#define VLAN_TAG 4
#define VLAN_ID_MASK 0xfff
#define IPV4_HEADER 20
#define IPV6_HEADER 40
#define IPV6_FRAGMENT_HEADER 8
#define UDP_HEADER 8

// Offsets of fields.
enum {
    ETHER_TYPE = 12,
    IPV4_LENGTH = 2,
    IPV4_ID = 4,
    IPV4_FRAGMENT = 6,
    IPV4_TTL = 8,
    IPV4_PROTOCOL = 9,
    IPV4_CHECKSUM = 10,
    IPV4_SOURCE = 12,
    IPV4_DESTINATION = 16,
    IPV6_LENGTH = 4,
    IPV6_NEXT = 6,
    IPV6_HOPS = 7,
    IPV6_SOURCE = 8,
    IPV6_DESTINATION = 24,
    UDP_LENGTH = 4,
    UDP_CHECKSUM = 6,
    TCP_CHECKSUM = 16,
};

#define IPV4_DONT_FRAGMENT 0x4000
#define IPV4_MORE_FRAGMENTS 0x2000
#define IPV4_OFFSET_MASK 0x1fff
#define IPV4_NO_OPTIONS 0x45 // the first byte of such a header

static inline bool ip_header_is_v6(const uint8_t *ip)
{
    return ip[0] >> 4 == 6;
}

// Whether the packet has a whole IP header. IPv6 packets with IPv4-mapped addresses are not valid
// on any link, and here they would pass for the IPv4 addresses that they map.
static inline bool ip_header_is_sound(const uint8_t *ip, unsigned length)
{
    if (length < IPV4_HEADER)
        return false;
    if (ip[0] >> 4 == 4)
        return true;
    return ip_header_is_v6(ip) && length >= IPV6_HEADER &&
           !ip_is_v4((const struct ip_addr *)(ip + IPV6_SOURCE)) &&
           !ip_is_v4((const struct ip_addr *)(ip + IPV6_DESTINATION));
}

// The rest take a sound header.

static inline unsigned ip_header_total(const uint8_t *ip)
{
    return ip_header_is_v6(ip) ? IPV6_HEADER + load_be16(ip + IPV6_LENGTH)
                               : load_be16(ip + IPV4_LENGTH);
}

static inline struct ip_addr ip_header_source(const uint8_t *ip)
{
    return ip_header_is_v6(ip) ? ip_from_bytes(AF_INET6, ip + IPV6_SOURCE)
                               : ip_from_bytes(AF_INET, ip + IPV4_SOURCE);
}

static inline struct ip_addr ip_header_destination(const uint8_t *ip)
{
    return ip_header_is_v6(ip) ? ip_from_bytes(AF_INET6, ip + IPV6_DESTINATION)
                               : ip_from_bytes(AF_INET, ip + IPV4_DESTINATION);
}

static inline bool ip_header_is_for(const uint8_t *ip, const struct ip_addr *addr)
{
    if (ip_header_is_v6(ip))
        return memcmp(ip + IPV6_DESTINATION, addr->bytes, 16) == 0;
    return memcmp(ip + IPV4_DESTINATION, addr->bytes + 12, 4) == 0 && ip_is_v4(addr);
}

static inline bool ip_header_is_multicast(const uint8_t *ip)
{
    return ip_header_is_v6(ip) ? ip[IPV6_DESTINATION] == 0xff : ip[IPV4_DESTINATION] >> 4 == 0xe;
}

static inline uint8_t ip_header_tos(const uint8_t *ip)
{
    return ip_header_is_v6(ip) ? (uint8_t)(load_be16(ip) >> 4) : ip[1];
}

// The UDP header of a datagram or of its first fragment, or NULL. A later fragment gives noise.
static inline const uint8_t *ip_header_udp(const uint8_t *ip, unsigned length)
{
    bool ipv6 = ip_header_is_v6(ip);
    unsigned at = ipv6 ? IPV6_HEADER : (ip[0] & 0xfU) * 4;
    uint8_t protocol = ip[ipv6 ? IPV6_NEXT : IPV4_PROTOCOL];

    if (ipv6 && protocol == IPPROTO_FRAGMENT && length > at) {
        protocol = ip[at];
        at += IPV6_FRAGMENT_HEADER;
    }
    return protocol == IPPROTO_UDP && at + UDP_HEADER <= length ? ip + at : NULL;
}

// An IP packet inside an Ethernet frame.
struct frame {
    uint8_t *ip;     // a sound header
    uint32_t length; // as that header gives it; this many bytes are there
    uint16_t vlan;
};

// Returns false unless the frame holds a whole IP packet, under one 802.1Q tag at most.
static inline bool frame_parse(uint8_t *data, unsigned size, struct frame *frame)
{
    unsigned link = ETH_HLEN;
    uint16_t type;

    if (size < ETH_HLEN + IPV4_HEADER)
        return false;
    type = load_be16(data + ETHER_TYPE);
    frame->vlan = 0;
    if (type == ETHERTYPE_VLAN) {
        frame->vlan = load_be16(data + ETH_HLEN) & VLAN_ID_MASK;
        type = load_be16(data + ETHER_TYPE + VLAN_TAG);
        link += VLAN_TAG;
    }
    frame->ip = data + link;
    if (!ip_header_is_sound(frame->ip, size - link) ||
        type != (ip_header_is_v6(frame->ip) ? ETHERTYPE_IPV6 : ETHERTYPE_IP))
        return false;
    frame->length = ip_header_total(frame->ip);
    return frame->length >= IPV4_HEADER && frame->length <= size - link;
}

// Reading Ethernet and IP headers.
#pragma once

#include "common/address.h"
#include "dataplane/host/headers.h"

#define VLAN_TAG 4
#define VLAN_ID_MASK 0xfff
#define IPV6_FRAGMENT_HEADER 8

static inline bool ip_header_is_v6(const uint8_t *ip)
{
    return ip[0] >> 4 == 6;
}

// Whether the packet has a whole IP header. IPv6 packets with IPv4-mapped addresses are not valid
// on any link, and here they would pass for the IPv4 addresses that they map.
static inline bool ip_header_is_sound(const uint8_t *ip, unsigned length)
{
    if (length < SIZE_IP4)
        return false;
    if (ip[0] >> 4 == 4)
        return true;
    return ip_header_is_v6(ip) && length >= SIZE_IP6 &&
           !ip_is_v4((const struct ip_addr *)(ip + AT_IP6_SOURCE)) &&
           !ip_is_v4((const struct ip_addr *)(ip + AT_IP6_DESTINATION));
}

// The rest take a sound header.

static inline unsigned ip_header_total(const uint8_t *ip)
{
    return ip_header_is_v6(ip) ? SIZE_IP6 + load_be16(ip + AT_IP6_LENGTH)
                               : load_be16(ip + AT_IP4_LENGTH);
}

static inline struct ip_addr ip_header_source(const uint8_t *ip)
{
    return ip_header_is_v6(ip) ? ip_from_bytes(AF_INET6, ip + AT_IP6_SOURCE)
                               : ip_from_bytes(AF_INET, ip + AT_IP4_SOURCE);
}

static inline struct ip_addr ip_header_destination(const uint8_t *ip)
{
    return ip_header_is_v6(ip) ? ip_from_bytes(AF_INET6, ip + AT_IP6_DESTINATION)
                               : ip_from_bytes(AF_INET, ip + AT_IP4_DESTINATION);
}

static inline bool ip_header_is_for(const uint8_t *ip, const struct ip_addr *addr)
{
    if (ip_header_is_v6(ip))
        return memcmp(ip + AT_IP6_DESTINATION, addr->bytes, 16) == 0;
    return memcmp(ip + AT_IP4_DESTINATION, addr->bytes + 12, 4) == 0 && ip_is_v4(addr);
}

static inline bool ip_header_is_multicast(const uint8_t *ip)
{
    return ip_header_is_v6(ip) ? ip[AT_IP6_DESTINATION] == 0xff
                               : ip[AT_IP4_DESTINATION] >> 4 == 0xe;
}

static inline uint8_t ip_header_tos(const uint8_t *ip)
{
    return ip_header_is_v6(ip) ? (uint8_t)(load_be16(ip) >> 4) : ip[1];
}

// The first SIZE_UDP bytes of that protocol's header in a packet or in its first fragment, or NULL.
// A later fragment gives noise.
static inline const uint8_t *ip_header_next(const uint8_t *ip, unsigned length, uint8_t wanted)
{
    bool ipv6 = ip_header_is_v6(ip);
    unsigned at = ipv6 ? SIZE_IP6 : (ip[0] & 0xfU) * 4;
    uint8_t protocol = ip[ipv6 ? AT_IP6_PROTOCOL : AT_IP4_PROTOCOL];

    if (ipv6 && protocol == IPPROTO_FRAGMENT && length > at) {
        protocol = ip[at];
        at += IPV6_FRAGMENT_HEADER;
    }
    return protocol == wanted && at + SIZE_UDP <= length ? ip + at : NULL;
}

static inline const uint8_t *ip_header_udp(const uint8_t *ip, unsigned length)
{
    return ip_header_next(ip, length, IPPROTO_UDP);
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

    if (size < ETH_HLEN + SIZE_IP4)
        return false;
    type = load_be16(data + AT_ETHER_TYPE);
    frame->vlan = 0;
    if (type == ETHERTYPE_VLAN) {
        frame->vlan = load_be16(data + ETH_HLEN) & VLAN_ID_MASK;
        type = load_be16(data + AT_ETHER_TYPE + VLAN_TAG);
        link += VLAN_TAG;
    }
    frame->ip = data + link;
    if (!ip_header_is_sound(frame->ip, size - link) ||
        type != (ip_header_is_v6(frame->ip) ? ETHERTYPE_IPV6 : ETHERTYPE_IP))
        return false;
    frame->length = ip_header_total(frame->ip);
    return frame->length >= SIZE_IP4 && frame->length <= size - link;
}

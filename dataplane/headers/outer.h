// The Ethernet, IP and UDP headers around an OpenVPN packet on a port.
#pragma once

#include "common/messages/msg_dataplane.h"
#include "dataplane/headers/ip.h"
#include "dataplane/host/checksum.h"

#define LINK_HEADER_MAX (ETH_HLEN + VLAN_TAG)
#define OUTER_MAX (LINK_HEADER_MAX + SIZE_IP6 + SIZE_UDP)

// A next hop, ready to be copied in front of an IP packet.
struct link_header {
    uint16_t port; // PORT_NONE if there is no next hop
    uint16_t mtu;
    uint8_t size;
    uint8_t bytes[LINK_HEADER_MAX]; // the last `size` of them
    bool may_detour;
};

struct outer {
    struct link_header link;
    uint32_t sum;                    // of an IPv4 header, less its length
    uint8_t ip[SIZE_IP6 + SIZE_UDP]; // all zeros until both endpoints are known
};

void link_header_init(struct link_header *link, const struct next_hop *hop, bool ipv6);
void outer_init(struct outer *outer, const struct endpoint *remote, const struct endpoint *local,
                const struct next_hop *hop, const struct outer_style *style);

// Needs LINK_HEADER_MAX bytes before `ip`. Returns the start of the frame.
static inline uint8_t *link_header_prepend(const struct link_header *link, uint8_t *ip)
{
    memcpy(ip - LINK_HEADER_MAX, link->bytes, LINK_HEADER_MAX);
    return ip - link->size;
}

// Of the IP and UDP headers.
static inline unsigned outer_size(const uint8_t *ip)
{
    return (ip_header_is_v6(ip) ? SIZE_IP6 : SIZE_IP4) + SIZE_UDP;
}

static inline uint16_t outer_local_port(const struct outer *outer)
{
    return load_be16(outer->ip + outer_size(outer->ip) - SIZE_UDP);
}

// Writes the IP and UDP headers before a payload, and returns their start. The UDP checksum stays
// zero, which will do for IPv4 if the payload has its own tag. `tos` is 0 unless the style's is.
static inline uint8_t *outer_prepend(const struct outer *outer, uint8_t *payload, unsigned length,
                                     uint8_t tos)
{
    uint8_t *ip;

    if (ip_header_is_v6(outer->ip)) {
        ip = payload - SIZE_IP6 - SIZE_UDP;
        memcpy(ip, outer->ip, SIZE_IP6 + SIZE_UDP);
        store_be16(ip, (uint16_t)(load_be16(outer->ip) | tos << 4));
        store_be16(ip + AT_IP6_LENGTH, (uint16_t)(SIZE_UDP + length));
    } else {
        unsigned total = SIZE_IP4 + SIZE_UDP + length;
        uint32_t sum = outer->sum + total + tos;

        sum = (sum >> 16) + (uint16_t)sum;
        ip = payload - SIZE_IP4 - SIZE_UDP;
        memcpy(ip, outer->ip, SIZE_IP4 + SIZE_UDP);
        ip[1] = outer->ip[1] | tos;
        store_be16(ip + AT_IP4_LENGTH, (uint16_t)total);
        store_be16(ip + AT_IP4_CHECKSUM, (uint16_t) ~(sum + (sum >> 16)));
    }
    store_be16(payload - SIZE_UDP + AT_UDP_LENGTH, (uint16_t)(SIZE_UDP + length));
    return ip;
}

// An IPv4 header with no id, and its UDP header, in words that a loop can keep in registers.
struct outer_stamp {
    uint64_t words[3];
    uint32_t sum;
};

static inline struct outer_stamp outer_stamp_of(const struct outer *outer)
{
    struct outer_stamp stamp = {.sum = outer->sum + SIZE_IP4 + SIZE_UDP};

    memcpy(stamp.words, outer->ip, sizeof(stamp.words));
    return stamp;
}

// Does what outer_prepend() does with a `tos` of 0.
static inline uint8_t *outer_stamp_prepend(struct outer_stamp stamp, uint8_t *payload,
                                           unsigned length)
{
    uint8_t *ip = payload - SIZE_IP4 - SIZE_UDP;
    uint32_t sum = stamp.sum + length, last = htobe16(SIZE_UDP + length);

    sum = (sum >> 16) + (uint16_t)sum;
    stamp.words[0] |= (uint32_t)htobe16(SIZE_IP4 + SIZE_UDP + length) << 16;
    stamp.words[1] |= (uint32_t)htobe16(~(sum + (sum >> 16))) << 16;
    memcpy(ip, &stamp.words[0], 8);
    memcpy(ip + 8, &stamp.words[1], 8);
    memcpy(ip + 16, &stamp.words[2], 8);
    memcpy(ip + 24, &last, sizeof(last));
    return ip;
}

// Fills in the UDP checksum of a packet from outer_prepend().
void outer_checksum(uint8_t *ip);
// Whether the kernel would accept the UDP checksum of a datagram that outer_payload() took.
bool outer_checksum_holds(const uint8_t *ip);

// An IPv4 packet that routers may fragment needs an id of its own.
static inline bool outer_needs_id(const struct outer *outer)
{
    return !load_be16(outer->ip + AT_IP4_FRAGMENT);
}

void outer_set_id(uint8_t *ip, uint16_t id);

// The most payload bytes in one IP fragment of a packet with this header, on a path of `mtu`.
unsigned outer_fragment_step(const uint8_t *ip, unsigned mtu);
// Writes the IP fragment that starts `offset` bytes into the packet's IP payload, and returns its
// length, which is at most `mtu`. Returns 0 past the end.
unsigned outer_fragment(uint8_t *to, const uint8_t *ip, unsigned offset, unsigned mtu, uint32_t id);

// The UDP payload of a frame that is one unfragmented datagram with no IP options, or NULL.
static inline uint8_t *outer_payload(const struct frame *frame, unsigned *length)
{
    const uint8_t *ip = frame->ip;
    unsigned size = outer_size(ip);

    if (ip_header_is_v6(ip)
            ? ip[AT_IP6_PROTOCOL] != IPPROTO_UDP
            : ip[0] != IP4_NO_OPTIONS || ip[AT_IP4_PROTOCOL] != IPPROTO_UDP ||
                  (load_be16(ip + AT_IP4_FRAGMENT) & (IP4_MORE_FRAGMENTS | IP4_OFFSET_MASK)))
        return NULL;
    if (frame->length < size ||
        load_be16(frame->ip + size - SIZE_UDP + AT_UDP_LENGTH) != frame->length - size + SIZE_UDP)
        return NULL;
    *length = frame->length - size;
    return frame->ip + size;
}

// Whether a received datagram's addresses and ports are the mirror image of ours.
static ALWAYS_INLINE bool outer_matches(const struct outer *outer, const uint8_t *ip)
{
    const uint8_t *ours = outer->ip;

    if (ip_header_is_v6(ip))
        return ip_header_is_v6(ours) &&
               !memcmp(ip + AT_IP6_SOURCE, ours + AT_IP6_DESTINATION, 16) &&
               !memcmp(ip + AT_IP6_DESTINATION, ours + AT_IP6_SOURCE, 16) &&
               !memcmp(ip + SIZE_IP6, ours + SIZE_IP6 + 2, 2) &&
               !memcmp(ip + SIZE_IP6 + 2, ours + SIZE_IP6, 2);
    return ours[0] == IP4_NO_OPTIONS && !memcmp(ip + AT_IP4_SOURCE, ours + AT_IP4_DESTINATION, 4) &&
           !memcmp(ip + AT_IP4_DESTINATION, ours + AT_IP4_SOURCE, 4) &&
           !memcmp(ip + SIZE_IP4, ours + SIZE_IP4 + 2, 2) &&
           !memcmp(ip + SIZE_IP4 + 2, ours + SIZE_IP4, 2);
}

// The endpoints of a received datagram.
void outer_endpoints(const uint8_t *ip, struct endpoint *remote, struct endpoint *local);

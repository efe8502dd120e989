// Where things lie in Ethernet, IP, TCP and UDP headers. Packets come at any alignment, so they are
// read by offset.
#pragma once

#include <net/ethernet.h>
#include <netinet/in.h>

#include "common/util.h"
#include "dataplane/host/checksum.h"

enum {
    AT_ETHER_TYPE = 12,

    AT_IP4_LENGTH = 2,
    AT_IP4_ID = 4,
    AT_IP4_FRAGMENT = 6,
    AT_IP4_TTL = 8,
    AT_IP4_PROTOCOL = 9,
    AT_IP4_CHECKSUM = 10,
    AT_IP4_SOURCE = 12,
    AT_IP4_DESTINATION = 16,
    SIZE_IP4 = 20,

    AT_IP6_LENGTH = 4,
    AT_IP6_PROTOCOL = 6,
    AT_IP6_HOPS = 7,
    AT_IP6_SOURCE = 8,
    AT_IP6_DESTINATION = 24,
    SIZE_IP6 = 40,

    AT_TCP_SEQUENCE = 4,
    AT_TCP_ACK = 8,
    AT_TCP_OFFSET = 12,
    AT_TCP_FLAGS = 13,
    AT_TCP_WINDOW = 14,
    AT_TCP_CHECKSUM = 16,
    SIZE_TCP = 20,

    AT_UDP_LENGTH = 4,
    AT_UDP_CHECKSUM = 6,
    SIZE_UDP = 8,
};

enum {
    FLAG_FIN = 0x01,
    FLAG_SYN = 0x02,
    FLAG_PSH = 0x08,
    FLAG_ACK = 0x10,
    FLAG_ECE = 0x40,
    FLAG_CWR = 0x80,
};

#define IP4_DONT_FRAGMENT 0x4000
#define IP4_MORE_FRAGMENTS 0x2000
#define IP4_OFFSET_MASK 0x1fff
#define IP4_NO_OPTIONS 0x45 // the first byte of such a header

// Linux 6.2 added it.
#define GSO_UDP_SEGMENTS 5

// Returns where the IP header starts, past any two VLAN tags, or 0 if the frame does not hold IP.
static inline uint32_t headers_skip_ethernet(const uint8_t *frame, uint32_t length)
{
    for (uint32_t at = ETH_HLEN; at <= ETH_HLEN + 8 && at < length; at += 4) {
        uint16_t type = load_be16(frame + at - 2);

        if (type == ETH_P_IP || type == ETH_P_IPV6)
            return frame[at] >> 4 == (type == ETH_P_IP ? 4 : 6) ? at : 0;
        if (type != ETH_P_8021Q && type != ETH_P_8021AD)
            break;
    }
    return 0;
}

static inline uint32_t headers_ip4_size(const uint8_t *ip)
{
    return (ip[0] & 15) * 4;
}

static inline uint32_t headers_tcp_size(const uint8_t *tcp)
{
    return (tcp[AT_TCP_OFFSET] >> 4) * 4;
}

// Both as the word lies in memory.
static inline uint16_t headers_load16(const uint8_t *from)
{
    uint16_t word;

    memcpy(&word, from, sizeof(word));
    return word;
}

static inline void headers_store16(uint8_t *to, uint16_t word)
{
    memcpy(to, &word, sizeof(word));
}

// Sets a field that the checksum at `checksum` covers.
static inline void headers_change16(uint8_t *field, uint16_t value, uint8_t *checksum)
{
    checksum_replace(checksum, headers_load16(field), htobe16(value));
    store_be16(field, value);
}

#include "dataplane/channel/mss.h"

#include <netinet/tcp.h>

#include "dataplane/host/headers.h"

static void lower(uint8_t *tcp, uint32_t at, uint16_t mss)
{
    uint16_t before = headers_load16(tcp + at);
    uint16_t after = htobe16(mss);

    if (be16toh(before) <= mss)
        return;
    headers_store16(tcp + at, after);
    // At an odd offset, its two bytes count the other way round.
    if (at % 2 != 0)
        checksum_replace(tcp + AT_TCP_CHECKSUM, __builtin_bswap16(before),
                         __builtin_bswap16(after));
    else
        checksum_replace(tcp + AT_TCP_CHECKSUM, before, after);
}

static void clamp_tcp(uint8_t *tcp, uint32_t length, uint16_t mss)
{
    if (length < SIZE_TCP || !(tcp[AT_TCP_FLAGS] & FLAG_SYN) || headers_tcp_size(tcp) > length)
        return;

    uint32_t end = headers_tcp_size(tcp);

    for (uint32_t at = SIZE_TCP; at + 1 < end && tcp[at] != TCPOPT_EOL;) {
        uint32_t size = tcp[at] == TCPOPT_NOP ? 1 : tcp[at + 1];

        if ((size < 2 && tcp[at] != TCPOPT_NOP) || at + size > end)
            return;
        if (tcp[at] == TCPOPT_MAXSEG && size == TCPOLEN_MAXSEG)
            lower(tcp, at + 2, mss);
        at += size;
    }
}

// Bytes after the IP packet, such as Ethernet's padding, are allowed.
void mss_clamp_ip(uint8_t *packet, uint32_t length, uint32_t mss)
{
    if (length < SIZE_IP4 + SIZE_TCP || mss <= SIZE_IP6 - SIZE_IP4 || mss > UINT16_MAX)
        return;
    if (packet[0] >> 4 == 4) {
        uint32_t header = headers_ip4_size(packet);
        uint32_t total = load_be16(packet + AT_IP4_LENGTH);

        if (packet[AT_IP4_PROTOCOL] == IPPROTO_TCP && header >= SIZE_IP4 && header <= total &&
            total <= length && !(load_be16(packet + AT_IP4_FRAGMENT) & IP4_OFFSET_MASK))
            clamp_tcp(packet + header, total - header, mss);
    } else if (packet[0] >> 4 == 6) {
        uint32_t payload = load_be16(packet + AT_IP6_LENGTH);

        if (packet[AT_IP6_PROTOCOL] == IPPROTO_TCP && payload <= length - SIZE_IP6)
            clamp_tcp(packet + SIZE_IP6, payload, mss - (SIZE_IP6 - SIZE_IP4));
    }
}

void mss_clamp_frame(uint8_t *frame, uint32_t length, uint32_t mss)
{
    uint32_t network = headers_skip_ethernet(frame, length);

    if (network > 0)
        mss_clamp(frame + network, length - network, mss);
}

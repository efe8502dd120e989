#include "dataplane/headers/outer.h"

#define SMALLEST_MTU 552 // Linux's own floor under a path MTU that it is told

void link_header_init(struct link_header *link, const struct next_hop *hop, bool ipv6)
{
    uint8_t *start;

    *link = (struct link_header){
        .port = hop->port < MAX_PORTS && hop->mtu >= SMALLEST_MTU ? hop->port : PORT_NONE,
        .mtu = hop->mtu < UINT16_MAX ? (uint16_t)hop->mtu : UINT16_MAX,
        .size = hop->vlan ? ETH_HLEN + VLAN_TAG : ETH_HLEN,
        .may_detour = hop->may_detour,
    };
    start = link->bytes + LINK_HEADER_MAX - link->size;
    memcpy(start, hop->destination, MAC_SIZE);
    memcpy(start + MAC_SIZE, hop->source, MAC_SIZE);
    if (hop->vlan) {
        store_be16(start + AT_ETHER_TYPE, ETHERTYPE_VLAN);
        store_be16(start + ETH_HLEN, hop->vlan);
    }
    store_be16(start + link->size - 2, ipv6 ? ETHERTYPE_IPV6 : ETHERTYPE_IP);
}

void outer_init(struct outer *outer, const struct endpoint *remote, const struct endpoint *local,
                const struct next_hop *hop, const struct outer_style *style)
{
    bool ipv6 = !ip_is_v4(&remote->addr);
    uint8_t *ip = outer->ip;

    *outer = (struct outer){.link.port = PORT_NONE};
    if (!ip_is_set(&remote->addr) || !ip_is_set(&local->addr) || ip_is_v4(&local->addr) == ipv6)
        return;
    link_header_init(&outer->link, hop, ipv6);
    if (ipv6) {
        store_be32(ip, 6U << 28 | (uint32_t)style->tos << 20 | (style->flow_label & 0xfffff));
        ip[AT_IP6_PROTOCOL] = IPPROTO_UDP;
        ip[AT_IP6_HOPS] = style->ttl;
        memcpy(ip + AT_IP6_SOURCE, &local->addr, 16);
        memcpy(ip + AT_IP6_DESTINATION, &remote->addr, 16);
    } else {
        ip[0] = IP4_NO_OPTIONS;
        ip[1] = style->tos;
        store_be16(ip + AT_IP4_FRAGMENT, style->may_fragment ? 0 : IP4_DONT_FRAGMENT);
        ip[AT_IP4_TTL] = style->ttl;
        ip[AT_IP4_PROTOCOL] = IPPROTO_UDP;
        memcpy(ip + AT_IP4_SOURCE, ip_bytes(&local->addr), 4);
        memcpy(ip + AT_IP4_DESTINATION, ip_bytes(&remote->addr), 4);
        outer->sum = be16toh(checksum_fold(checksum_sum_words(ip, SIZE_IP4)));
    }
    store_be16(ip + outer_size(ip) - SIZE_UDP, local->port);
    store_be16(ip + outer_size(ip) - SIZE_UDP + 2, remote->port);
}

void outer_checksum(uint8_t *ip)
{
    uint8_t *udp = ip + outer_size(ip) - SIZE_UDP;
    unsigned length = load_be16(udp + AT_UDP_LENGTH);
    uint16_t value =
        checksum_finish_udp(checksum_pseudo(ip, IPPROTO_UDP, length) + checksum_sum(udp, length));

    memcpy(udp + AT_UDP_CHECKSUM, &value, sizeof(value));
}

bool outer_checksum_holds(const uint8_t *ip)
{
    const uint8_t *udp = ip + outer_size(ip) - SIZE_UDP;
    unsigned length = load_be16(udp + AT_UDP_LENGTH);
    uint64_t pseudo = checksum_pseudo(ip, IPPROTO_UDP, length);
    uint16_t field;

    memcpy(&field, udp + AT_UDP_CHECKSUM, sizeof(field));
    if (!field)
        return !ip_header_is_v6(ip);
    // A sender on the same machine, behind a veth or virtio, leaves it at the pseudo-header's sum.
    return field == checksum_fold(pseudo) || !checksum_finish(pseudo + checksum_sum(udp, length));
}

// Sets an IPv4 header's id, and its flags and offset, and sums it afresh.
static void set_fragment(uint8_t *ip, uint16_t id, uint16_t flags_and_offset)
{
    uint16_t sum;

    store_be16(ip + AT_IP4_ID, id);
    store_be16(ip + AT_IP4_FRAGMENT, flags_and_offset);
    store_be16(ip + AT_IP4_CHECKSUM, 0);
    sum = checksum_finish(checksum_sum_words(ip, SIZE_IP4));
    memcpy(ip + AT_IP4_CHECKSUM, &sum, sizeof(sum));
}

void outer_set_id(uint8_t *ip, uint16_t id)
{
    set_fragment(ip, id, 0);
}

unsigned outer_fragment_step(const uint8_t *ip, unsigned mtu)
{
    return (mtu - (ip_header_is_v6(ip) ? SIZE_IP6 + IPV6_FRAGMENT_HEADER : SIZE_IP4)) & ~7U;
}

unsigned outer_fragment(uint8_t *to, const uint8_t *ip, unsigned offset, unsigned mtu, uint32_t id)
{
    unsigned header = outer_size(ip) - SIZE_UDP;
    unsigned total = ip_header_total(ip) - header;
    unsigned size = outer_fragment_step(ip, mtu);
    bool more = offset + size < total;
    const uint8_t *from = ip + header + offset;

    if (offset >= total)
        return 0;
    if (!more)
        size = total - offset;
    memcpy(to, ip, header);
    if (ip_header_is_v6(ip)) {
        to[AT_IP6_PROTOCOL] = IPPROTO_FRAGMENT;
        store_be16(to + AT_IP6_LENGTH, (uint16_t)(IPV6_FRAGMENT_HEADER + size));
        store_be16(to + header, IPPROTO_UDP << 8);
        store_be16(to + header + 2, (uint16_t)(offset | more));
        store_be32(to + header + 4, id);
        header += IPV6_FRAGMENT_HEADER;
    } else {
        store_be16(to + AT_IP4_LENGTH, (uint16_t)(header + size));
        set_fragment(to, (uint16_t)id, (uint16_t)(offset / 8 | (more ? IP4_MORE_FRAGMENTS : 0)));
    }
    memcpy(to + header, from, size);
    return header + size;
}

void outer_endpoints(const uint8_t *ip, struct endpoint *remote, struct endpoint *local)
{
    const uint8_t *udp = ip + outer_size(ip) - SIZE_UDP;

    *remote = (struct endpoint){.addr = ip_header_source(ip), .port = load_be16(udp)};
    *local = (struct endpoint){.addr = ip_header_destination(ip), .port = load_be16(udp + 2)};
}

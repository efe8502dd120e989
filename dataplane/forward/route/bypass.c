#include "dataplane/forward/route/bypass.h"

#include <stdlib.h>

#include "dataplane/forward/send/egress.h"
#include "dataplane/shared/table.h"

#define HOP_REQUEST_MS 250

struct lan_rule {
    uint64_t network[2], mask[2];
    bool ipv6;
    struct bypass_rule given;
};

struct bypass {
    unsigned lan_count, count;
    struct lan_rule rules[]; // the LANs, and then the destinations, longest first
};

static int compare_rules(const void *left, const void *right)
{
    const struct bypass_rule *a = &((const struct lan_rule *)left)->given;
    const struct bypass_rule *b = &((const struct lan_rule *)right)->given;

    if ((a->kind == BYPASS_LAN) != (b->kind == BYPASS_LAN))
        return a->kind == BYPASS_LAN ? -1 : 1;
    if (a->prefix.length != b->prefix.length)
        return a->prefix.length > b->prefix.length ? -1 : 1;
    return (b->kind == BYPASS_KERNEL) - (a->kind == BYPASS_KERNEL);
}

// A route that stays with the kernel matters only inside one that leads into the tunnel.
static bool matters(const struct bypass_rule *rule, const struct bypass_rule *rules, unsigned count)
{
    for (unsigned i = 0; i < count && rule->kind == BYPASS_KERNEL; i++)
        if (rules[i].kind == BYPASS_TUNNEL && prefix_contains(&rules[i].prefix, &rule->prefix.addr))
            return true;
    return rule->kind != BYPASS_KERNEL;
}

struct bypass *bypass_new(const struct bypass_rule *rules, unsigned count)
{
    struct bypass *bypass = calloc(1, sizeof(*bypass) + count * sizeof(struct lan_rule));

    if (!bypass)
        return NULL;
    for (unsigned i = 0; i < count; i++) {
        struct lan_rule *rule = &bypass->rules[bypass->count];
        struct ip_prefix network, mask;

        if (!prefix_is_valid(&rules[i].prefix) || !matters(&rules[i], rules, count))
            continue;
        rule->given = rules[i];
        rule->ipv6 = !ip_is_v4(&rules[i].prefix.addr);
        network = prefix_network(&rules[i].prefix);
        memset(&mask.addr, 0xff, sizeof(mask.addr));
        mask.length = network.length + (rule->ipv6 ? 0 : 96);
        mask = prefix_network(&mask);
        memcpy(rule->network, &network.addr, sizeof(rule->network));
        memcpy(rule->mask, &mask.addr, sizeof(rule->mask));
        bypass->lan_count += rules[i].kind == BYPASS_LAN;
        bypass->count++;
    }
    qsort(bypass->rules, bypass->count, sizeof(struct lan_rule), compare_rules);
    return bypass;
}

// Takes the address as it stands in the header.
static ALWAYS_INLINE bool rule_holds(const struct lan_rule *rule, bool ipv6, const uint8_t *address)
{
    uint64_t words[2];
    uint32_t word;

    if (!ipv6) {
        memcpy(&word, address, sizeof(word));
        return !rule->ipv6 && (word & rule->mask[1] >> 32) == rule->network[1] >> 32;
    }
    memcpy(words, address, sizeof(words));
    return rule->ipv6 && (words[0] & rule->mask[0]) == rule->network[0] &&
           (words[1] & rule->mask[1]) == rule->network[1];
}

// Not "this network", loopback, multicast or broadcast.
static inline bool is_routable_v4(const uint8_t *address)
{
    return address[0] != 0 && address[0] != 127 && address[0] < 224;
}

// Not unspecified, loopback, link-local or multicast.
static inline bool is_routable_v6(const uint8_t *address)
{
    return load_be16(address) != 0 && load_be16(address) < 0xfe80;
}

static ALWAYS_INLINE bool is_simple_to_forward(const uint8_t *ip, bool ipv6)
{
    if (ipv6)
        return ip[AT_IP6_HOPS] > 1 && ip[AT_IP6_PROTOCOL] != IPPROTO_HOPOPTS &&
               is_routable_v6(ip + AT_IP6_SOURCE) && is_routable_v6(ip + AT_IP6_DESTINATION);
    return ip[0] == IP4_NO_OPTIONS && ip[AT_IP4_TTL] > 1 && is_routable_v4(ip + AT_IP4_SOURCE) &&
           is_routable_v4(ip + AT_IP4_DESTINATION) && checksum_ip4_holds(ip);
}

static ALWAYS_INLINE void lower_ttl(uint8_t *ip, bool ipv6)
{
    if (ipv6) {
        ip[AT_IP6_HOPS]--;
    } else {
        uint32_t sum = load_be16(ip + AT_IP4_CHECKSUM) + 0x100U;

        ip[AT_IP4_TTL]--;
        store_be16(ip + AT_IP4_CHECKSUM, (uint16_t)(sum + (sum >= 0xffff)));
    }
}

static ALWAYS_INLINE bool comes_from_lan(const struct bypass *bypass, unsigned port,
                                         const uint8_t *mac, const struct frame *frame, bool ipv6)
{
    for (const struct lan_rule *rule = bypass->rules; rule < bypass->rules + bypass->lan_count;
         rule++)
        if (rule->given.port == port && rule->given.vlan == frame->vlan &&
            memcmp(rule->given.mac, mac, MAC_SIZE) == 0 &&
            rule_holds(rule, ipv6, frame->ip + (ipv6 ? AT_IP6_SOURCE : AT_IP4_SOURCE)))
            return true;
    return false;
}

// The first of some rules that holds the packet's destination, or NULL.
static ALWAYS_INLINE const struct lan_rule *rule_for(const struct lan_rule *rules, unsigned count,
                                                     const uint8_t *ip, bool ipv6)
{
    for (unsigned i = 0; i < count; i++)
        if (rule_holds(&rules[i], ipv6, ip + (ipv6 ? AT_IP6_DESTINATION : AT_IP4_DESTINATION)))
            return &rules[i];
    return NULL;
}

static ALWAYS_INLINE bool from_lan(const struct worker *worker, unsigned port,
                                   struct rte_mbuf *mbuf, const struct frame *frame, bool ipv6)
{
    const struct bypass *bypass = worker->devices->bypass;
    const struct lan_rule *rule;
    uint8_t *ip = frame->ip;

    if (frame->length > worker->devices->host_mtu ||
        !comes_from_lan(bypass, port, packet_data(mbuf), frame, ipv6))
        return false;
    rule = rule_for(bypass->rules + bypass->lan_count, bypass->count - bypass->lan_count, ip, ipv6);
    if (!rule || rule->given.kind != BYPASS_TUNNEL || !is_simple_to_forward(ip, ipv6))
        return false;
    packet_place(mbuf, ip, frame->length);
    lower_ttl(ip, ipv6);
    return true;
}

// Each family gets code of its own.
bool bypass_from_lan(const struct worker *worker, unsigned port, struct rte_mbuf *mbuf,
                     const struct frame *frame)
{
    return ip_header_is_v6(frame->ip) ? from_lan(worker, port, mbuf, frame, true)
                                      : from_lan(worker, port, mbuf, frame, false);
}

// The requests are limited both for each address and in all, since a client picks the addresses.
static void request_hop(struct worker *worker, const struct ip_addr *destination)
{
    unsigned index = (destination->bytes[15] + destination->bytes[14] * 7U) % HOP_REQUESTS;
    struct rte_mbuf *request;

    if (worker->now_ms - worker->hop_request_ms[index] < HOP_REQUEST_MS)
        return;
    worker->hop_request_ms[index] = worker->now_ms;
    request = packet_from_bytes(destination, sizeof(*destination));
    if (request)
        send_to_main(worker, (struct handoff_item){.mbuf = request, .kind = ITEM_HOP_WANTED});
}

static __attribute__((noinline)) void find_hop(struct worker *worker, const uint8_t *ip)
{
    const struct bypass *bypass = worker->devices->bypass;
    bool on_lan = rule_for(bypass->rules, bypass->lan_count, ip, ip_header_is_v6(ip));
    struct memo *hop = &worker->hop;

    hop->key = ip_header_destination(ip);
    hop->value = on_lan ? table_get(dataplane.hops, &hop->key) : 0;
    hop->valid = true;
    if (on_lan && !hop->value)
        request_hop(worker, &hop->key);
}

static ALWAYS_INLINE bool to_lan(struct worker *worker, struct rte_mbuf *mbuf, uint8_t *ip,
                                 bool ipv6)
{
    unsigned length = ip_header_total(ip);
    const struct link_header *link;

    if (unlikely(!worker->hop.valid || !ip_header_is_for(ip, &worker->hop.key)))
        find_hop(worker, ip);
    link = (const struct link_header *)worker->hop.value;
    if (!link || length != mbuf->data_len || length > link->mtu || !is_simple_to_forward(ip, ipv6))
        return false;
    packet_reset(mbuf, mbuf->data_off - link->size, link->size + length);
    lower_ttl(ip, ipv6);
    link_header_prepend(link, ip);
    egress_port(worker, link->port, WAY_BYPASS, mbuf);
    return true;
}

bool bypass_to_lan(struct worker *worker, struct rte_mbuf *mbuf)
{
    uint8_t *ip = packet_data(mbuf);

    return ip_header_is_v6(ip) ? to_lan(worker, mbuf, ip, true) : to_lan(worker, mbuf, ip, false);
}

#include "supervisor/inspect/facts.h"

#include <netinet/in.h>

#include <linux/if_ether.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/xt_conntrack.h>

#include "common/util.h"

#define TCP_ACK 0x10
#define TCP_PUSH_AND_CONGESTION 0xc8

#define FILL(fields, name) memset((fields).name, 0xff, sizeof((fields).name))

static void describe_ipv4(struct facts *facts)
{
    uint8_t *value = facts->value.network, *varying = facts->varying.network;

    value[0] = 0x45;
    facts->unknown.network[1] = 0xff;
    varying[1] = facts->varying.tos[0];
    memset(varying + 2, 0xff, 4);     // length and id
    facts->unknown.network[6] = 0xc0; // the flags, other than "more fragments"
    varying[6] = facts->forwarded ? 0xc0 : 0;
    facts->unknown.network[8] = 0xff;
    varying[8] = facts->varying.hops[0];
    value[9] = facts->value.protocol[0];
    memset(varying + 10, 0xff, 2); // checksum
}

static void describe_ipv6(struct facts *facts)
{
    uint8_t *value = facts->value.network, *varying = facts->varying.network;

    value[0] = 0x60;
    store_be32(facts->unknown.network, 0x0fffffff);
    store_be32(varying, (uint32_t)facts->varying.tos[0] << 20 | (facts->forwarded ? 0xfffff : 0));
    memset(varying + 4, 0xff, 2); // length
    value[6] = facts->value.protocol[0];
    facts->unknown.network[7] = 0xff;
    varying[7] = facts->varying.hops[0];
}

static void describe_headers(struct facts *facts, const struct endpoint *from,
                             const struct endpoint *to)
{
    size_t size = facts->ipv4 ? 4 : 16, udp = facts->ipv4 ? 20 : 40;

    (facts->ipv4 ? describe_ipv4 : describe_ipv6)(facts);
    for (size_t i = 0; i < 2; i++) {
        const struct endpoint *end = i ? to : from;
        size_t at = udp - (2 - i) * size;

        if (ip_is_set(&end->addr) && ip_size(&end->addr) == size)
            memcpy(facts->value.network + at, ip_bytes(&end->addr), size);
        else
            memset(facts->unknown.network + at, 0xff, size);
        store_be16(facts->value.transport + 2 * i, end->port);
    }
    memset(facts->varying.transport + 4, 0xff, sizeof(facts->varying.transport) - 4);
    if (facts->value.protocol[0] == IPPROTO_TCP) {
        facts->value.transport[TCP_FLAGS_AT] = TCP_ACK;
        facts->varying.transport[TCP_FLAGS_AT] = TCP_PUSH_AND_CONGESTION;
        FILL(facts->varying, tcp_option);
    }
    memcpy(facts->value.network + udp, facts->value.transport, 4);
    memset(facts->varying.network + udp + 4, 0xff, sizeof(facts->varying.network) - udp - 4);
    facts->value.family[0] = facts->ipv4 ? NFPROTO_IPV4 : NFPROTO_IPV6;
}

static void describe_link(struct facts *facts, const struct inspected_device *device, bool stacked)
{
    uint16_t type = facts->ipv4 ? ETH_P_IP : ETH_P_IPV6;
    uint16_t doubt = stacked ? (type ^ ETH_P_8021Q) | (type ^ ETH_P_8021AD) : 0;
    struct fields *fields = device ? &facts->value : &facts->unknown;
    uint8_t *index = facts->outgoing ? fields->out_index : fields->in_index;
    uint8_t *name = facts->outgoing ? fields->out_name : fields->in_name;

    store_be16(facts->value.ethertype, type);
    FILL(facts->unknown, link);
    store_be16(facts->value.link + 12, type & ~doubt);
    store_be16(facts->unknown.link + 12, doubt);
    if (stacked)
        FILL(facts->unknown, packet_type);
    else
        memset(facts->varying.link + ETH_HLEN, 0xff, 4);
    if (device) {
        memcpy(index, &device->ifindex, sizeof(device->ifindex));
        memcpy(name, device->name, strnlen(device->name, IFNAMSIZ));
    } else {
        memset(index, 0xff, sizeof(fields->in_index));
        memset(name, 0xff, IFNAMSIZ);
    }
}

static void describe_tracking(struct facts *facts, enum tracking tracking)
{
    uint32_t established = NF_CT_STATE_BIT(IP_CT_ESTABLISHED);
    uint32_t value = 0, doubt = 0, xt_doubt = XT_CONNTRACK_STATE_SNAT | XT_CONNTRACK_STATE_DNAT;

    if (tracking == TRACKING_ESTABLISHED) {
        value = established;
    } else if (tracking == TRACKING_DOUBTFUL) {
        doubt = established | NF_CT_STATE_BIT(IP_CT_NEW) | NF_CT_STATE_UNTRACKED_BIT;
        xt_doubt |= doubt | XT_CONNTRACK_STATE_UNTRACKED;
    } else {
        doubt = xt_doubt = UINT32_MAX;
    }
    memcpy(facts->value.state, &value, sizeof(value));
    memcpy(facts->value.xt_state, &value, sizeof(value));
    memcpy(facts->unknown.state, &doubt, sizeof(doubt));
    memcpy(facts->unknown.xt_state, &xt_doubt, sizeof(xt_doubt));
}

void facts_describe(struct facts *facts, const struct inspected_flow *flow,
                    enum inspected_direction direction, const struct inspected_device *device,
                    bool stacked, enum tracking tracking)
{
    bool outgoing = direction == INSPECT_OUT;

    *facts = (struct facts){.outgoing = outgoing,
                            .ipv4 = ip_is_v4(&flow->remote.addr),
                            .tos_passed = outgoing && flow->pass_tos,
                            .forwarded = flow->forwards,
                            .value.protocol = {flow->forwards ? flow->forwards : IPPROTO_UDP}};
    FILL(facts->unknown, steady);
    FILL(facts->unknown, tos);
    FILL(facts->unknown, hops);
    FILL(facts->unknown, priority);
    FILL(facts->varying, varying);
    if (flow->forwards && facts->ipv4)
        FILL(facts->varying, priority);
    if (!outgoing || flow->pass_tos)
        FILL(facts->varying, tos);
    if (!outgoing || flow->forwards)
        FILL(facts->varying, hops);
    if (flow->forwards)
        describe_headers(facts, outgoing ? &flow->leaves_from : &flow->local,
                         outgoing ? &flow->remote : &flow->arrives_for);
    else
        describe_headers(facts, outgoing ? &flow->local : &flow->remote,
                         outgoing ? &flow->remote : &flow->local);
    describe_link(facts, device, stacked);
    describe_tracking(facts, tracking);
    for (size_t i = 0; i < sizeof(struct fields); i++)
        ((uint8_t *)&facts->unknown)[i] |= ((uint8_t *)&facts->varying)[i];
}

// A chain may come before or after NAT at its hook, and only some kernels tell the last hook by
// which device a packet came. So what differs between the two ends of a hook is not known.
void facts_describe_routed(struct facts *facts, const struct inspected_flow *flow, unsigned hook,
                           enum tracking tracking)
{
    struct inspected_flow between = *flow;
    bool first = hook == NF_INET_PRE_ROUTING;
    struct facts other;

    between.arrives_for = flow->remote;
    facts_describe(facts, &between, INSPECT_IN, flow->in, false, tracking);
    if (!first) {
        memcpy(facts->value.out_index, &flow->out->ifindex, sizeof(flow->out->ifindex));
        memcpy(facts->value.out_name, flow->out->name, strnlen(flow->out->name, IFNAMSIZ));
    }
    if (hook == NF_INET_FORWARD)
        return;
    facts_describe(&other, flow, first ? INSPECT_IN : INSPECT_OUT, first ? flow->in : flow->out,
                   false, tracking);
    for (size_t i = 0; i < sizeof(struct fields); i++) {
        uint8_t *value = (uint8_t *)&facts->value + i;
        uint8_t differs = *value ^ ((const uint8_t *)&other.value)[i];

        *value &= ~differs;
        ((uint8_t *)&facts->unknown)[i] |= differs;
    }
}

static void forget(struct facts *facts, size_t field, size_t size)
{
    memset((uint8_t *)&facts->value + field, 0, size);
    memset((uint8_t *)&facts->unknown + field, 0xff, size);
}

void facts_forget_peer(struct facts *facts)
{
    size_t size = facts->ipv4 ? 4 : 16, udp = FIELD(network) + (facts->ipv4 ? 20 : 40);
    size_t port = facts->outgoing ? 2 : 0;

    if (facts->forwarded) {
        forget(facts, udp - 2 * size, 2 * size + 4);
        forget(facts, FIELD(transport), 4);
    }
    forget(facts, udp - (facts->outgoing ? size : 2 * size), size);
    forget(facts, udp + port, 2);
    forget(facts, FIELD(transport) + port, 2);
}

// The XDP program. It hands established peers' data packets, and what `bypass` names, to the
// dataplane's sockets. It drops nothing: whatever it is unsure of goes on to the kernel.
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "common/wire.h"
#include "xdp/maps.h"

#define VLAN_ID_MASK 0x0fff
#define IPV4_FRAGMENT_MASK 0x3fff // "more fragments" and the offset

struct steer_settings settings;

struct {
    __uint(type, BPF_MAP_TYPE_XSKMAP);
    __uint(max_entries, STEER_MAX_SOCKETS);
    __type(key, __u32);
    __type(value, __u32);
} sockets SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 1); // set by the loader
    __type(key, struct steer_flow_key);
    __type(value, struct steer_flow);
} flows SEC(".maps");

// A change adds the new rules before it removes the old, so both tables hold twice the limit.
struct {
    __uint(type, BPF_MAP_TYPE_LPM_TRIE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 2 * STEER_MAX_RULES);
    __type(key, struct steer_lan_key);
    __type(value, __u32);
} lans SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_LPM_TRIE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 2 * STEER_MAX_RULES);
    __type(key, struct steer_route_key);
    __type(value, __u32);
} routes SEC(".maps");

struct vlan_tag {
    __be16 control;
    __be16 protocol;
};

struct packet {
    struct steer_flow_key flow;
    const struct udphdr *udp; // unless it is something else, or a fragment
    __u32 size;               // by its IP header, since only the first buffer is in view
    __u16 vlan;
    __u8 ip_version;
    bool may_forward; // a router need only lower the TTL
};

static __always_inline bool read_ipv4(struct packet *packet, const struct iphdr *ip,
                                      const void *end)
{
    if ((const void *)(ip + 1) > end || ip->version != 4 || ip->ihl != sizeof(*ip) / 4)
        return false;
    packet->flow.remote = (struct steer_address){{0, 0, bpf_htonl(0xffff), ip->saddr}};
    packet->flow.local = (struct steer_address){{0, 0, bpf_htonl(0xffff), ip->daddr}};
    packet->size = bpf_ntohs(ip->tot_len);
    packet->ip_version = 4;
    packet->may_forward = ip->ttl > 1;
    if (ip->protocol == IPPROTO_UDP && !(ip->frag_off & bpf_htons(IPV4_FRAGMENT_MASK)))
        packet->udp = (const void *)(ip + 1);
    return true;
}

static __always_inline bool read_ipv6(struct packet *packet, const struct ipv6hdr *ip,
                                      const void *end)
{
    if ((const void *)(ip + 1) > end || ip->version != 6)
        return false;
    packet->flow.remote = *(const struct steer_address *)&ip->saddr;
    packet->flow.local = *(const struct steer_address *)&ip->daddr;
    packet->size = sizeof(*ip) + bpf_ntohs(ip->payload_len);
    packet->ip_version = 6;
    packet->may_forward = ip->hop_limit > 1 && ip->nexthdr != IPPROTO_HOPOPTS;
    if (ip->nexthdr == IPPROTO_UDP)
        packet->udp = (const void *)(ip + 1);
    return true;
}

static __always_inline bool read_frame(struct packet *packet, const struct ethhdr *ethernet,
                                       const void *end)
{
    const void *next = ethernet + 1;
    __be16 protocol = ethernet->h_proto;

    if (protocol == bpf_htons(ETH_P_8021Q)) {
        const struct vlan_tag *tag = next;

        next = tag + 1;
        if (next > end)
            return false;
        packet->vlan = bpf_ntohs(tag->control) & VLAN_ID_MASK;
        protocol = tag->protocol;
    }
    if (protocol == bpf_htons(ETH_P_IP))
        return read_ipv4(packet, next, end);
    return protocol == bpf_htons(ETH_P_IPV6) && read_ipv6(packet, next, end);
}

static __always_inline bool is_peer_data(struct packet *packet, const void *end)
{
    const struct udphdr *udp = packet->udp;

    if (!udp || (const void *)(udp + 1) + 1 > end)
        return false;
    packet->flow.remote_port = udp->source;
    packet->flow.local_port = udp->dest;

    const struct steer_flow *flow = bpf_map_lookup_elem(&flows, &packet->flow);
    __u8 opcode = *(const __u8 *)(udp + 1) >> WIRE_OPCODE_SHIFT;

    return flow && (flow->no_opcode || opcode == WIRE_DATA_V2 || opcode == WIRE_DATA_V1);
}

static __always_inline bool is_bypassed(const struct packet *packet, const struct ethhdr *ethernet,
                                        __u32 port)
{
    if (!settings.bypass_mtu || packet->size > settings.bypass_mtu || !packet->may_forward)
        return false;

    struct steer_lan_key lan = {.bits = STEER_KEY_BITS(lan),
                                .vlan = packet->vlan,
                                .port = port,
                                .ip_version = packet->ip_version,
                                .source = packet->flow.remote};

    __builtin_memcpy(lan.mac, ethernet->h_dest, sizeof(lan.mac));
    if (!bpf_map_lookup_elem(&lans, &lan))
        return false;

    struct steer_route_key route = {STEER_KEY_BITS(route), packet->ip_version, packet->flow.local};
    const __u32 *into_tunnel = bpf_map_lookup_elem(&routes, &route);

    return into_tunnel && *into_tunnel;
}

SEC("xdp")
int penstock_steer(struct xdp_md *context)
{
    // NOLINTBEGIN(performance-no-int-to-ptr): the verifier turns these fields into pointers
    const struct ethhdr *ethernet = (const void *)(long)context->data;
    const void *end = (const void *)(long)context->data_end;
    // NOLINTEND(performance-no-int-to-ptr)
    __u32 ifindex = context->ingress_ifindex, queue = context->rx_queue_index;
    __u32 port, max_packet = 0;
    struct packet packet = {0};

    for (port = 0; port < STEER_MAX_PORTS; port++) {
        if (settings.ports[port].ifindex == ifindex) {
            max_packet = settings.ports[port].max_packet;
            break;
        }
    }
    if (queue >= STEER_MAX_QUEUES || (const void *)(ethernet + 1) > end ||
        !read_frame(&packet, ethernet, end) || !packet.size || packet.size > max_packet)
        return XDP_PASS;
    if (!is_peer_data(&packet, end) && !is_bypassed(&packet, ethernet, port))
        return XDP_PASS;
    return (int)bpf_redirect_map(&sockets, port * STEER_MAX_QUEUES + queue, XDP_PASS);
}

char program_license[] SEC("license") = "BSD";

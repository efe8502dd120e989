// The XDP program. It hands the data packets of peers that hold a lease, what `bypass` names,
// and the connections of `flow-offload` to the dataplane's sockets. It drops nothing: whatever it
// is unsure of goes on to the kernel.
//
// It is built twice. With READS_TAGS it asks the driver for a VLAN tag that the NIC has stripped,
// which takes Linux 6.8 and ties the loaded program to one interface.
#include <linux/bpf.h>
#include <linux/errno.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "common/messages/flow_tuple.h"
#include "common/wire.h"
#include "xdp/lease.h"
#include "xdp/maps.h"

#define VLAN_ID_MASK 0x0fff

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

// By a peer's slot. The dataplane maps it.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1); // set by the loader
    __type(key, __u32);
    __type(value, struct lease);
} leases SEC(".maps");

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

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 1); // set by the loader
    __type(key, struct flow_tuple);
    __type(value, struct steer_connection);
} connections SEC(".maps");

struct vlan_tag {
    __be16 control;
    __be16 protocol;
};

struct parsed_frame {
    struct steer_flow_key flow;
    const struct udphdr *udp; // or whatever follows the IP header
    __u64 mark;               // of a peer's payload
    __u32 size;               // by its IP header, since only the first buffer is in view
    __u16 vlan;
    __u16 stripped_tag; // its control field, or 0
    __u8 ip_version, ttl;
    __u8 protocol;    // 0 for a fragment
    bool may_forward; // a router need only lower the TTL
};

static __always_inline bool read_ipv4(struct parsed_frame *packet, const struct iphdr *ip,
                                      const void *end)
{
    if ((const void *)(ip + 1) > end || ip->version != 4 || ip->ihl != sizeof(*ip) / 4)
        return false;
    packet->flow.remote = (struct steer_address){{0, 0, bpf_htonl(0xffff), ip->saddr}};
    packet->flow.local = (struct steer_address){{0, 0, bpf_htonl(0xffff), ip->daddr}};
    packet->size = bpf_ntohs(ip->tot_len);
    packet->ip_version = 4;
    packet->ttl = ip->ttl;
    packet->may_forward = ip->ttl > 1;
    packet->protocol = ip->frag_off & bpf_htons(IPV4_FRAGMENT_MASK) ? 0 : ip->protocol;
    packet->udp = (const void *)(ip + 1);
    return true;
}

static __always_inline bool read_ipv6(struct parsed_frame *packet, const struct ipv6hdr *ip,
                                      const void *end)
{
    if ((const void *)(ip + 1) > end || ip->version != 6)
        return false;
    packet->flow.remote = *(const struct steer_address *)&ip->saddr;
    packet->flow.local = *(const struct steer_address *)&ip->daddr;
    packet->size = sizeof(*ip) + bpf_ntohs(ip->payload_len);
    packet->ip_version = 6;
    packet->ttl = ip->hop_limit;
    packet->may_forward = ip->hop_limit > 1 && ip->nexthdr != IPPROTO_HOPOPTS;
    packet->protocol = ip->nexthdr;
    packet->udp = (const void *)(ip + 1);
    return true;
}

static __always_inline bool read_frame(struct parsed_frame *packet, const struct ethhdr *ethernet,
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

// Returns NULL unless it is a data packet between the endpoints of a peer.
static __always_inline struct lease *lease_of(struct parsed_frame *packet, const void *end)
{
    const struct udphdr *udp = packet->udp;

    if (packet->protocol != IPPROTO_UDP || (const void *)(udp + 1) + LEASE_MARKED > end)
        return NULL;
    packet->flow.remote_port = udp->source;
    packet->flow.local_port = udp->dest;

    const struct steer_flow *flow = bpf_map_lookup_elem(&flows, &packet->flow);
    const __u64 *payload = (const void *)(udp + 1);
    __u8 opcode = *(const __u8 *)payload >> WIRE_OPCODE_SHIFT;

    if (!flow || !(flow->no_opcode || opcode == WIRE_DATA_V2 || opcode == WIRE_DATA_V1))
        return NULL;
    packet->mark = lease_mark(payload[0], payload[1]);
    return bpf_map_lookup_elem(&leases, &flow->slot);
}

static __always_inline bool is_leased(struct lease *lease, const struct parsed_frame *packet,
                                      const struct ethhdr *ethernet, __u32 port)
{
    const __u64 *macs = (const void *)ethernet;
    __u64 way = lease_way(macs[0], *(const __u32 *)(macs + 1), packet->vlan, packet->ttl, port);
    __u64 now_ns = bpf_ktime_get_ns();
    enum lease_verdict verdict = lease_judge(lease, port, way, now_ns);

    if (verdict == LEASE_SAMPLE_NEW || verdict == LEASE_SAMPLE_DUE)
        lease_sample(lease, way, packet->mark, now_ns, false);
    return verdict == LEASE_TAKE;
}

#ifdef READS_TAGS
extern int bpf_xdp_metadata_rx_vlan_tag(const struct xdp_md *context, __be16 *protocol,
                                        __u16 *control) __ksym;

// Returns false unless the frame was sent with one 802.1Q tag at most.
static __always_inline bool read_stripped_tag(struct parsed_frame *packet,
                                              const struct ethhdr *ethernet,
                                              const struct xdp_md *context)
{
    __be16 protocol = 0;
    __u16 control = 0;
    int error = bpf_xdp_metadata_rx_vlan_tag(context, &protocol, &control);

    if (error)
        return error == -ENODATA;
    packet->stripped_tag = control;
    packet->vlan = control & VLAN_ID_MASK;
    return protocol == bpf_htons(ETH_P_8021Q) && ethernet->h_proto != protocol;
}

// The kernel lets a program ask the driver only if its licence is compatible with the GPL.
char program_license[] SEC("license") = "Dual BSD/GPL";
#else
// The loader names no LAN on a port that may hide a tag.
static __always_inline bool read_stripped_tag(struct parsed_frame *packet,
                                              const struct ethhdr *ethernet,
                                              const struct xdp_md *context)
{
    return true;
}

char program_license[] SEC("license") = "BSD";
#endif

// The dataplane finds a LAN by the frame alone. Returns false, and changes nothing, if there is no
// room.
static __always_inline bool restore_tag(struct xdp_md *context, __u16 control)
{
    struct {
        __u8 addresses[2 * ETH_ALEN];
        __be16 protocol, control;
    } __attribute__((packed)) * front;

    if (bpf_xdp_adjust_head(context, -(int)sizeof(struct vlan_tag)))
        return false;
    // NOLINTBEGIN(performance-no-int-to-ptr)
    front = (void *)(long)context->data;
    if ((void *)(front + 1) <= (void *)(long)context->data_end) {
        __builtin_memmove(front, (__u8 *)front + sizeof(struct vlan_tag), sizeof(front->addresses));
        front->protocol = bpf_htons(ETH_P_8021Q);
        front->control = bpf_htons(control);
    }
    // NOLINTEND(performance-no-int-to-ptr)
    return true;
}

static __always_inline bool is_bypassed(struct parsed_frame *packet, const struct ethhdr *ethernet,
                                        const struct xdp_md *context, __u32 port)
{
    if (!settings.bypass_mtu || packet->size > settings.bypass_mtu || !packet->may_forward ||
        !read_stripped_tag(packet, ethernet, context))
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

// The dataplane gives back to the kernel what it may not carry, and so keeps them in order.
static __always_inline bool is_granted(struct parsed_frame *packet, const struct ethhdr *ethernet,
                                       const struct xdp_md *context, __u32 port, const void *end)
{
    const struct udphdr *ports = packet->udp;

    if (!settings.carrier || (packet->protocol != IPPROTO_UDP && packet->protocol != IPPROTO_TCP) ||
        (const void *)(ports + 1) > end || !read_stripped_tag(packet, ethernet, context))
        return false;

    struct flow_tuple tuple = {.source_port = ports->source,
                               .destination_port = ports->dest,
                               .protocol = packet->protocol,
                               .entrance = port + 1,
                               .vlan = packet->vlan};

    __builtin_memcpy(tuple.source, &packet->flow.remote, sizeof(tuple.source));
    __builtin_memcpy(tuple.destination, &packet->flow.local, sizeof(tuple.destination));

    const struct steer_connection *connection = bpf_map_lookup_elem(&connections, &tuple);

    return connection && connection->carrier == settings.carrier;
}

SEC("xdp")
int penstock_steer(struct xdp_md *context)
{
    // NOLINTBEGIN(performance-no-int-to-ptr): the verifier turns these fields into pointers
    const struct ethhdr *ethernet = (const void *)(long)context->data;
    const void *end = (const void *)(long)context->data_end;
    // NOLINTEND(performance-no-int-to-ptr)
    __u32 queue = context->rx_queue_index, port, max_packet = 0;
    struct parsed_frame packet = {0};

    for (port = 0; port < STEER_MAX_PORTS; port++) {
        __u32 ifindex = settings.ports[port].ifindex;

        // Reading the frame's interface follows a pointer that veth clears when it detaches us,
        // with GRO on even under a running program. So every port is closed before that.
        if (ifindex && ifindex == *(volatile __u32 *)&context->ingress_ifindex) {
            max_packet = settings.ports[port].max_packet;
            break;
        }
    }
    if (queue >= STEER_MAX_QUEUES || (const void *)(ethernet + 1) > end ||
        !read_frame(&packet, ethernet, end) || !packet.size || packet.size > max_packet)
        return XDP_PASS;

    struct lease *lease = lease_of(&packet, end);

    if (lease ? !read_stripped_tag(&packet, ethernet, context) ||
                    !is_leased(lease, &packet, ethernet, port)
              : !is_bypassed(&packet, ethernet, context, port) &&
                    !is_granted(&packet, ethernet, context, port, end))
        return XDP_PASS;
    if (bpf_redirect_map(&sockets, port * STEER_MAX_QUEUES + queue, XDP_PASS) != XDP_REDIRECT)
        return XDP_PASS;
    return lease || !packet.stripped_tag || restore_tag(context, packet.stripped_tag) ? XDP_REDIRECT
                                                                                      : XDP_PASS;
}

#ifndef READS_TAGS
// The filter of the dataplane's socket, which keeps every packet. It runs after the firewall and
// IPsec, and before the kernel looks for room in the socket.
SEC("socket")
int penstock_witness(struct __sk_buff *skb)
{
    const struct lease *spare = bpf_map_lookup_elem(&leases, &settings.spare_slot);
    struct parsed_frame packet = {0};
    union {
        struct iphdr v4;
        struct ipv6hdr v6;
    } ip;
    struct {
        struct udphdr udp;
        __u64 payload[LEASE_MARKED / sizeof(__u64)];
    } front;

    if (!spare || !lease_socket_overflows(spare, bpf_ktime_get_ns()) ||
        bpf_skb_load_bytes(skb, 0, &front, sizeof(front)) ||
        bpf_skb_load_bytes_relative(skb, 0, &ip, sizeof(ip.v4), BPF_HDR_START_NET))
        return (int)skb->len;
    if (!read_ipv4(&packet, &ip.v4, &ip + 1) &&
        (bpf_skb_load_bytes_relative(skb, 0, &ip, sizeof(ip.v6), BPF_HDR_START_NET) ||
         !read_ipv6(&packet, &ip.v6, &ip + 1)))
        return (int)skb->len;
    packet.udp = &front.udp;
    packet.protocol = IPPROTO_UDP;

    struct lease *lease = lease_of(&packet, &front + 1);

    if (lease)
        lease_renew(lease, packet.mark);
    return (int)skb->len;
}
#endif

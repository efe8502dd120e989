// The two programs by which `flow-offload` has the kernel judge samples of a connection.
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <linux/tcp.h>
#include <linux/udp.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "xdp/maps.h"
#include "xdp/witness.h"

struct offload_settings settings;

// The dataplane maps it.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, FLOW_WITNESSES);
    __type(key, __u32);
    __type(value, struct flow_witness);
} witnesses SEC(".maps");

// At the ingress of a door: a TAP device whose frames the kernel takes as having come by a NIC.
SEC("tc")
int penstock_door(struct __sk_buff *skb)
{
    for (__u32 port = 0; port < STEER_MAX_PORTS; port++)
        if (settings.doors[port].tap == skb->ifindex)
            return (int)bpf_redirect(settings.doors[port].nic, BPF_F_INGRESS);
    return TC_ACT_SHOT;
}

struct leaving_frame {
    struct flow_tuple tuple;
    __u32 transport; // where that header starts
    __u16 length, id;
};

static __always_inline bool read_network(struct __sk_buff *skb, __be16 type,
                                         struct leaving_frame *frame)
{
    struct flow_tuple *tuple = &frame->tuple;
    struct ipv6hdr v6;
    struct iphdr v4;

    if (type == bpf_htons(ETH_P_IP) && !bpf_skb_load_bytes(skb, ETH_HLEN, &v4, sizeof(v4))) {
        tuple->source[2] = tuple->destination[2] = bpf_htonl(0xffff);
        tuple->source[3] = v4.saddr;
        tuple->destination[3] = v4.daddr;
        tuple->protocol = v4.protocol;
        frame->transport = ETH_HLEN + sizeof(v4);
        frame->length = bpf_ntohs(v4.tot_len);
        frame->id = v4.id;
        return v4.ihl == sizeof(v4) / 4 && !(v4.frag_off & bpf_htons(IPV4_FRAGMENT_MASK));
    }
    if (type != bpf_htons(ETH_P_IPV6) || bpf_skb_load_bytes(skb, ETH_HLEN, &v6, sizeof(v6)))
        return false;
    __builtin_memcpy(tuple->source, &v6.saddr, sizeof(v6.saddr));
    __builtin_memcpy(tuple->destination, &v6.daddr, sizeof(v6.daddr));
    tuple->protocol = v6.nexthdr;
    frame->transport = ETH_HLEN + sizeof(v6);
    frame->length = sizeof(v6) + bpf_ntohs(v6.payload_len);
    return true;
}

// Returns 0 for a packet that cannot be a sample.
static __always_inline __u32 read_mark(struct __sk_buff *skb, struct leaving_frame *frame)
{
    struct flow_tuple *tuple = &frame->tuple;
    struct tcphdr tcp;
    struct udphdr udp;

    if (tuple->protocol == IPPROTO_UDP &&
        !bpf_skb_load_bytes(skb, frame->transport, &udp, sizeof(udp))) {
        tuple->source_port = udp.source;
        tuple->destination_port = udp.dest;
        return flow_mark(tuple, frame->length, frame->id, udp.check, 0);
    }
    if (tuple->protocol != IPPROTO_TCP ||
        bpf_skb_load_bytes(skb, frame->transport, &tcp, sizeof(tcp)) || !tcp.ack || tcp.syn ||
        tcp.fin || tcp.rst || tcp.urg)
        return 0;
    tuple->source_port = tcp.source;
    tuple->destination_port = tcp.dest;
    return flow_mark(tuple, frame->length, frame->id, tcp.check, tcp.seq);
}

// The filter of a packet socket on an interface, which keeps nothing. It sees a frame after the
// firewall, NAT and the qdisc.
SEC("socket")
int penstock_leaving(struct __sk_buff *skb)
{
    struct leaving_frame frame = {0};
    struct flow_witness *witness;
    struct ethhdr ethernet;
    __u32 mark, number;

    if (skb->pkt_type != PACKET_OUTGOING || skb->ingress_ifindex != settings.tunnel ||
        !settings.tunnel || skb->vlan_present ||
        bpf_skb_load_bytes(skb, 0, &ethernet, sizeof(ethernet)) ||
        !read_network(skb, ethernet.h_proto, &frame))
        return 0;
    mark = read_mark(skb, &frame);
    number = mark % FLOW_WITNESSES;
    witness = bpf_map_lookup_elem(&witnesses, &number);
    if (!mark || !witness || witness->wanted != mark)
        return 0;
    witness->ifindex = skb->ifindex;
    __builtin_memcpy(witness->macs, &ethernet, sizeof(witness->macs));
    witness->tuple = frame.tuple;
    __asm__ volatile("" ::: "memory");
    witness->seen = mark;
    return 0;
}

char program_license[] SEC("license") = "BSD";

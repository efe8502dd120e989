// The load generator's DPDK ports. On each it is one IPv4 host that sends everything to one
// gateway.
#pragma once

#include <rte_ether.h>
#include <rte_mbuf.h>
#include <stdbool.h>

#include "dataplane/host/headers.h"

#define WIRE_BURST 32
#define WIRE_HEADERS (ETH_HLEN + SIZE_IP4 + SIZE_UDP)
#define WIRE_FRAME_MAX 1800

// Addresses and ports are in host order throughout.
struct wire {
    uint16_t port;
    bool present;
    uint32_t address, gateway;
    bool resolved;
    struct rte_ether_hdr ethernet; // for IPv4 to the gateway
};

struct wire_flow {
    uint32_t source, destination;
    uint16_t source_port, destination_port;
};

extern struct rte_mempool *wire_pool;

// Returns 0 or a negative errno. `address` and `gateway` are set already.
int wire_open(struct wire *wire, uint16_t port);
void wire_close(struct wire *wire);

void wire_ask_gateway(struct wire *wire);

// Sees to ARP, and returns the frames that hold IPv4 with at least a UDP header's worth after it.
unsigned wire_receive(struct wire *wire, struct rte_mbuf **frames);
// The same for frames that the caller has taken from the port.
unsigned wire_sift(struct wire *wire, struct rte_mbuf **frames, unsigned count);

// Sends one datagram, or drops it if the port stays full.
void wire_send_udp(struct wire *wire, const struct wire_flow *flow, const void *payload,
                   size_t size);

static inline uint8_t *wire_data(const struct rte_mbuf *frame)
{
    return rte_pktmbuf_mtod(frame, uint8_t *);
}

static inline void wire_write_ip(uint8_t *ip, const struct wire_flow *flow, uint8_t protocol,
                                 uint32_t length)
{
    uint32_t first = 0x45000000 | length, third = 64U << 24 | (uint32_t)protocol << 16;
    uint64_t sum = (uint64_t)first + IP4_DONT_FRAGMENT + third + flow->source + flow->destination;

    store_be32(ip, first);
    store_be32(ip + 4, IP4_DONT_FRAGMENT);
    store_be32(ip + 8, third | checksum_finish(sum));
    store_be32(ip + 12, flow->source);
    store_be32(ip + 16, flow->destination);
}

// An IP and a UDP header, with no UDP checksum. `length` counts both.
static inline void wire_write_udp(uint8_t *ip, const struct wire_flow *flow, uint32_t length)
{
    wire_write_ip(ip, flow, IPPROTO_UDP, length);
    store_be16(ip + SIZE_IP4, flow->source_port);
    store_be16(ip + SIZE_IP4 + 2, flow->destination_port);
    store_be32(ip + SIZE_IP4 + 4, (length - SIZE_IP4) << 16);
}

// Makes `frame` the IP packet at `ip`, which is inside its buffer, behind an Ethernet header.
static inline void wire_frame(const struct wire *wire, struct rte_mbuf *frame, uint8_t *ip,
                              uint32_t length)
{
    memcpy(ip - ETH_HLEN, &wire->ethernet, ETH_HLEN);
    frame->data_off = ip - ETH_HLEN - (uint8_t *)frame->buf_addr;
    frame->pkt_len = frame->data_len = ETH_HLEN + length;
}

// The same for a UDP payload.
static inline void wire_frame_udp(const struct wire *wire, struct rte_mbuf *frame,
                                  const struct wire_flow *flow, uint8_t *payload, uint32_t size)
{
    uint8_t *ip = payload - SIZE_UDP - SIZE_IP4;

    wire_write_udp(ip, flow, SIZE_IP4 + SIZE_UDP + size);
    wire_frame(wire, frame, ip, SIZE_IP4 + SIZE_UDP + size);
}

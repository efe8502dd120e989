#include "load/wire.h"

#include <rte_arp.h>
#include <rte_ethdev.h>

#define DESCRIPTORS 1024
#define SEND_PATIENCE_MS 5

struct rte_mempool *wire_pool;

int wire_open(struct wire *wire, uint16_t port)
{
    struct rte_eth_conf settings = {0};
    uint16_t receive = DESCRIPTORS, transmit = DESCRIPTORS;
    int socket = rte_eth_dev_socket_id(port);
    int error = rte_eth_dev_configure(port, 1, 1, &settings);

    if (error == 0)
        error = rte_eth_dev_adjust_nb_rx_tx_desc(port, &receive, &transmit);
    if (error == 0)
        error = rte_eth_rx_queue_setup(port, 0, receive, socket, NULL, wire_pool);
    if (error == 0)
        error = rte_eth_tx_queue_setup(port, 0, transmit, socket, NULL);
    if (error == 0)
        error = rte_eth_dev_start(port);
    if (error != 0)
        return error < 0 ? error : -EIO;
    wire->port = port;
    wire->present = true;
    wire->ethernet.ether_type = htobe16(ETH_P_IP);
    // Until ARP has answered: an address that nobody has, which a plain forwarder does not mind.
    wire->ethernet.dst_addr.addr_bytes[0] = RTE_ETHER_LOCAL_ADMIN_ADDR;
    return rte_eth_macaddr_get(port, &wire->ethernet.src_addr);
}

void wire_close(struct wire *wire)
{
    if (!wire->present)
        return;
    rte_eth_dev_stop(wire->port);
    rte_eth_dev_close(wire->port);
}

static void send_one(struct wire *wire, struct rte_mbuf *frame)
{
    uint64_t deadline = clock_ms() + SEND_PATIENCE_MS;

    while (rte_eth_tx_burst(wire->port, 0, &frame, 1) == 0) {
        if (clock_ms() > deadline) {
            rte_pktmbuf_free(frame);
            return;
        }
    }
}

static void send_arp(struct wire *wire, uint16_t operation, const struct rte_ether_addr *mac,
                     uint32_t address)
{
    const struct rte_ether_addr *ours = &wire->ethernet.src_addr;
    struct rte_ether_hdr ethernet = {*mac, *ours, htobe16(ETH_P_ARP)};
    struct rte_arp_hdr arp = {
        .arp_hardware = htobe16(RTE_ARP_HRD_ETHER),
        .arp_protocol = htobe16(ETH_P_IP),
        .arp_hlen = ETH_ALEN,
        .arp_plen = 4,
        .arp_opcode = htobe16(operation),
        .arp_data = {*ours, htobe32(wire->address), *mac, htobe32(address)},
    };
    struct rte_mbuf *frame = rte_pktmbuf_alloc(wire_pool);

    if (!frame)
        return;
    memset(wire_data(frame), 0, ETH_ZLEN);
    memcpy(wire_data(frame), &ethernet, ETH_HLEN);
    memcpy(wire_data(frame) + ETH_HLEN, &arp, sizeof(arp));
    frame->pkt_len = frame->data_len = ETH_ZLEN;
    send_one(wire, frame);
}

void wire_ask_gateway(struct wire *wire)
{
    static const struct rte_ether_addr everyone = {{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}};

    send_arp(wire, RTE_ARP_OP_REQUEST, &everyone, wire->gateway);
}

static void take_arp(struct wire *wire, const struct rte_mbuf *frame)
{
    struct rte_arp_hdr arp;

    memcpy(&arp, wire_data(frame) + ETH_HLEN, sizeof(arp));

    struct rte_ether_addr sender = arp.arp_data.arp_sha;

    if (be32toh(arp.arp_data.arp_tip) != wire->address)
        return;
    if (be32toh(arp.arp_data.arp_sip) == wire->gateway) {
        wire->ethernet.dst_addr = sender;
        wire->resolved = true;
    }
    if (be16toh(arp.arp_opcode) == RTE_ARP_OP_REQUEST)
        send_arp(wire, RTE_ARP_OP_REPLY, &sender, be32toh(arp.arp_data.arp_sip));
}

unsigned wire_sift(struct wire *wire, struct rte_mbuf **frames, unsigned count)
{
    unsigned kept = 0;

    for (unsigned i = 0; i < count; i++)
        __builtin_prefetch(wire_data(frames[i]));
    for (unsigned i = 0; i < count; i++) {
        const uint8_t *data = wire_data(frames[i]);
        uint16_t type = frames[i]->data_len < WIRE_HEADERS ? 0 : load_be16(data + ETH_HLEN - 2);

        if (type == ETH_P_IP && data[ETH_HLEN] == 0x45 &&
            load_be16(data + ETH_HLEN + AT_IP4_LENGTH) >= SIZE_IP4 + SIZE_UDP &&
            load_be16(data + ETH_HLEN + AT_IP4_LENGTH) <= frames[i]->data_len - ETH_HLEN) {
            frames[kept++] = frames[i];
            continue;
        }
        if (type == ETH_P_ARP)
            take_arp(wire, frames[i]);
        rte_pktmbuf_free(frames[i]);
    }
    return kept;
}

unsigned wire_receive(struct wire *wire, struct rte_mbuf **frames)
{
    if (!wire->present)
        return 0;
    return wire_sift(wire, frames, rte_eth_rx_burst(wire->port, 0, frames, WIRE_BURST));
}

void wire_send_udp(struct wire *wire, const struct wire_flow *flow, const void *payload,
                   size_t size)
{
    struct rte_mbuf *frame = size <= WIRE_FRAME_MAX ? rte_pktmbuf_alloc(wire_pool) : NULL;

    if (!frame)
        return;
    wire_frame_udp(wire, frame, flow, memcpy(wire_data(frame) + WIRE_HEADERS, payload, size), size);
    send_one(wire, frame);
}

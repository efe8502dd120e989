// Joins a burst's TCP segments and UDP datagrams, flow by flow, into the large packets that a TUN
// or TAP device takes. Only packets with sound checksums are joined; the kernel judges the others.
#pragma once

#include <linux/virtio_net.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

#define MERGE_BURST 256
#define MERGE_HEADROOM sizeof(struct virtio_net_hdr)

enum host_offload {
    HOST_OFFLOAD_TCP = 1,
    HOST_OFFLOAD_UDP = 2,
};

struct host_packet {
    uint8_t *data;
    uint32_t length;
};

// One write: a virtio-net header and the first packet, then the payload of each later one.
struct merge_write {
    struct iovec *parts;
    uint32_t count; // of parts, and so of packets
    uint32_t bytes; // the packets' lengths before merging
};

struct merge_result {
    unsigned count;
    struct merge_write writes[MERGE_BURST];
    struct iovec parts[MERGE_BURST];
};

// Takes at most MERGE_BURST packets. `offloads` is a set of enum host_offload. The result points
// into the packets, and into the MERGE_HEADROOM bytes before each.
void merge_burst(const struct host_packet *packets, unsigned count, bool ethernet,
                 unsigned offloads, struct merge_result *result);

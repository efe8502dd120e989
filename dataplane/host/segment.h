// Cuts what one read of a TUN or TAP device returned into packets fit for the wire.
#pragma once

#include <linux/virtio_net.h>
#include <stdbool.h>
#include <stdint.h>

// The longest packet that a read returns, after its struct virtio_net_hdr.
#define SEGMENT_READ_MAX (65535 + 18)

struct segmenter {
    uint32_t count;   // packets still to come
    uint32_t longest; // no packet is longer
    // The rest is private.
    const uint8_t *packet;
    uint32_t length, offset;
    uint32_t network, transport, payload; // where each starts
    uint32_t step;
    uint64_t pseudo; // the pseudo-header's sum, without the length
    uint32_t index;
    uint8_t protocol; // 0 if there is nothing to cut
};

// `packet` must stay in place until the last segment_next. Its own headers serve to route all its
// segments. If `header->gso_type` is VIRTIO_NET_HDR_GSO_NONE, its checksum is finished in place
// here, so it may be sent from where it lies. Returns 0, or -EINVAL for DROP_BAD_OFFLOAD.
int segment_start(struct segmenter *segmenter, const struct virtio_net_hdr *header, uint8_t *packet,
                  uint32_t length, bool ethernet);

// Writes the next packet, with all its checksums, to `to`, which has room for `longest` bytes.
// Returns its length, or 0 after the last.
uint32_t segment_next(struct segmenter *segmenter, uint8_t *to);

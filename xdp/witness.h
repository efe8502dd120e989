// How a worker learns that the kernel has forwarded a packet from the tunnel to an interface.
//
// It works out the mark that the packet will have once translated, puts that in the witness of that
// number, and writes the packet to the tunnel's device. A filter that sees the interface's outgoing
// frames fills in the rest.
#pragma once

#include "common/messages/flow_tuple.h"

#define FLOW_WITNESSES 65536

struct flow_witness {
    uint32_t wanted;
    uint32_t seen; // the same mark, written after the fields below
    uint32_t ifindex;
    uint8_t macs[12];
    struct flow_tuple tuple;
};

// Tells a packet from the others of its connection, and is never 0. All but `length` are as they
// lie in the packet. IPv6 has no `id`, and UDP no `sequence`.
static inline uint32_t flow_mark(const struct flow_tuple *tuple, uint16_t length, uint16_t id,
                                 uint16_t checksum, uint32_t sequence)
{
    const uint64_t mixer = 0x9e3779b97f4a7c15ULL;
    uint64_t mark = (uint64_t)tuple->source[3] << 32 | tuple->destination[3];

    mark =
        (mark ^ mark >> 29) * mixer +
        ((uint64_t)sequence << 32 | (uint32_t)tuple->source_port << 16 | tuple->destination_port);
    mark = (mark ^ mark >> 29) * mixer + ((uint64_t)length << 32 | (uint32_t)id << 16 | checksum);
    return (uint32_t)((mark ^ mark >> 29) * mixer >> 32) | 1U << 31;
}

// Cutting and merging. The input is flags(1), a virtio-net header and a packet. The segments, one
// of them damaged by the flags, are merged again, and so is the packet as it came.
#include <stdlib.h>
#include <string.h>

#include "dataplane/host/merge.h"
#include "dataplane/host/segment.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct host_packet exact_copy(const uint8_t *data, uint32_t length)
{
    uint8_t *buffer = malloc(MERGE_HEADROOM + length);

    return (struct host_packet){memcpy(buffer + MERGE_HEADROOM, data, length), length};
}

static void merge_and_free(struct host_packet *packets, unsigned count, bool ethernet)
{
    static struct merge_result result;
    unsigned parts = 0;
    uint32_t bytes = 0;

    merge_burst(packets, count, ethernet, HOST_OFFLOAD_TCP | HOST_OFFLOAD_UDP, &result);
    for (unsigned i = 0; i < result.count; i++) {
        parts += result.writes[i].count;
        bytes += result.writes[i].bytes;
    }
    for (unsigned i = 0; i < count; i++) {
        bytes -= packets[i].length;
        free(packets[i].data - MERGE_HEADROOM);
    }
    if (parts != count || bytes != 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct virtio_net_hdr header;
    struct segmenter segmenter;
    struct host_packet packets[MERGE_BURST];
    unsigned count = 1;

    if (size <= 1 + sizeof(header))
        return 0;
    memcpy(&header, data + 1, sizeof(header));
    packets[0] = exact_copy(data + 1 + sizeof(header), size - 1 - sizeof(header));
    if (segment_start(&segmenter, &header, packets[0].data, packets[0].length, data[0] & 1) == 0) {
        uint8_t *segment = malloc(segmenter.longest);

        while (segmenter.count > 0 && count < MERGE_BURST)
            packets[count++] = exact_copy(segment, segment_next(&segmenter, segment));
        free(segment);
    }
    packets[count / 2].data[data[0] / 2 % packets[count / 2].length] ^= data[size - 1];
    merge_and_free(packets, count, data[0] & 1);
    return 0;
}

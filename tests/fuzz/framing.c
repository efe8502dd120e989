// Opened payloads on their way through fragments, compression framing and the MSS clamp.
// The input is a series of: framing(1), length(1), bytes.
#include <stdlib.h>

#include "dataplane/channel/compress.h"
#include "dataplane/channel/fragment.h"
#include "dataplane/channel/mss.h"

#define ROOM 600
#define FRAGMENTED 0x80

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void clamp(const struct channel_packet *packet)
{
    uint8_t *exact = memcpy(malloc(packet->length), packet->data, packet->length);

    mss_clamp(exact, packet->length, 1400);
    mss_clamp_frame(exact, packet->length, 1400);
    free(exact);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct compressor *compressor;
    static struct fragment_table *table;
    static uint64_t now_ms;
    unsigned dropped = 0;

    if (!compressor) {
        compressor = compressor_new();
        table = fragment_table_new(ROOM + 100);
    }
    now_ms += 60000; // so that no piece outlives its input
    for (size_t at = 0; at + 2 <= size && at + 2 + data[at + 1] <= size; at += 2 + data[at + 1]) {
        uint8_t *buffer = memcpy(malloc(ROOM), data + at + 2, data[at + 1]);
        struct channel_packet packet = {buffer, .length = data[at + 1]};

        if ((!(data[at] & FRAGMENTED) ||
             fragment_join(table, 1, now_ms, &packet, ROOM, &dropped)) &&
            compress_unframe(compressor, data[at] % FRAMING_COUNT, &packet,
                             buffer + ROOM - packet.data) == DROP_NONE)
            clamp(&packet);
        free(buffer);
    }
    return 0;
}

#include "dataplane/channel/compress.h"

#include <lz4.h>
#include <stdlib.h>
#include <string.h>

#include "dataplane/channel/lzo.h"

enum marker {
    MARKER_PLAIN = 0xfa,
    MARKER_PLAIN_SWAPPED = 0xfb,
    MARKER_LZO = 0x66,
    MARKER_LZ4 = 0x69,
    MARKER_V2 = 0x50,
    // The byte after MARKER_V2. Stock sends the second kind, but defines the first.
    V2_PLAIN = 0x00,
    V2_PLAIN_AS_SENT = 0x0a,
    V2_LZ4 = 0x01,
};

// Shorter payloads gain too little.
#define WORTH_TRYING 100

struct compressor {
    LZ4_stream_t lz4;
    struct lzo_memory lzo;
    uint8_t scratch[LZO_BOUND(CHANNEL_PACKET_MAX)];
};

struct compressor *compressor_new(void)
{
    struct compressor *compressor = lzo_start() < 0 ? NULL : calloc(1, sizeof(*compressor));

    if (compressor)
        LZ4_initStream(&compressor->lz4, sizeof(compressor->lz4));
    return compressor;
}

void compressor_free(struct compressor *compressor)
{
    free(compressor);
}

// Returns whether the payload was replaced by a shorter one.
static bool shrink(struct compressor *compressor, enum wire_framing framing,
                   struct channel_packet *packet)
{
    int length = (int)packet->length;
    int size = 0;

    if (length < WORTH_TRYING || length > CHANNEL_PACKET_MAX)
        return false;
    if (framing == FRAMING_LZO) {
        size = lzo_pack(&compressor->lzo, packet->data, length, compressor->scratch);
    } else if (framing == FRAMING_LZ4 || framing == FRAMING_LZ4_V2) {
        LZ4_resetStream_fast(&compressor->lz4);
        size = LZ4_compress_fast_continue(&compressor->lz4, (const char *)packet->data,
                                          (char *)compressor->scratch, length,
                                          sizeof(compressor->scratch), 1);
    }
    if (size <= 0 || size + 2 >= length)
        return false;
    memcpy(packet->data, compressor->scratch, size);
    packet->length = size;
    return true;
}

static void prepend(struct channel_packet *packet, uint8_t byte)
{
    *--packet->data = byte;
    packet->length++;
}

void compress_frame(struct compressor *compressor, enum wire_framing framing, bool compress,
                    struct channel_packet *packet)
{
    bool shrunk = compress && shrink(compressor, framing, packet);

    switch (framing) {
    case FRAMING_LZO:
    case FRAMING_LZO_STUB:
        prepend(packet, shrunk ? MARKER_LZO : MARKER_PLAIN);
        break;
    case FRAMING_STUB:
    case FRAMING_LZ4:
        packet->data[packet->length++] = packet->data[0];
        packet->data[0] = shrunk ? MARKER_LZ4 : MARKER_PLAIN_SWAPPED;
        break;
    case FRAMING_STUB_V2:
    case FRAMING_LZ4_V2:
        if (shrunk || packet->data[0] == MARKER_V2) {
            prepend(packet, shrunk ? V2_LZ4 : V2_PLAIN);
            prepend(packet, MARKER_V2);
        }
        break;
    default:
        break;
    }
}

static enum drop skip(struct channel_packet *packet, uint32_t size)
{
    packet->data += size;
    packet->length -= size;
    return DROP_NONE;
}

// The compressed bytes start at `offset`.
static enum drop grow(struct compressor *compressor, enum wire_framing framing,
                      struct channel_packet *packet, uint32_t offset, uint32_t room)
{
    const uint8_t *from = packet->data + offset;
    int length = (int)(packet->length - offset);
    int limit = room < CHANNEL_PACKET_MAX ? (int)room : CHANNEL_PACKET_MAX;
    int size =
        framing == FRAMING_LZO
            ? lzo_unpack(from, length, compressor->scratch, limit)
            : LZ4_decompress_safe((const char *)from, (char *)compressor->scratch, length, limit);

    if (size <= 0)
        return DROP_COMPRESSION;
    memcpy(packet->data, compressor->scratch, size);
    packet->length = size;
    return DROP_NONE;
}

static enum drop unframe_swapped(struct compressor *compressor, enum wire_framing framing,
                                 struct channel_packet *packet, uint32_t room)
{
    uint8_t marker = packet->data[0];

    packet->data[0] = packet->data[--packet->length];
    if (marker == MARKER_LZ4 && framing == FRAMING_LZ4)
        return grow(compressor, framing, packet, 0, room);
    return marker == MARKER_PLAIN_SWAPPED ? DROP_NONE : DROP_COMPRESSION;
}

static enum drop unframe_v2(struct compressor *compressor, enum wire_framing framing,
                            struct channel_packet *packet, uint32_t room)
{
    if (packet->data[0] != MARKER_V2)
        return DROP_NONE;
    if (packet->length < 2)
        return DROP_COMPRESSION;

    uint8_t kind = packet->data[1];

    if (kind == V2_LZ4 && framing == FRAMING_LZ4_V2)
        return grow(compressor, framing, packet, 2, room);
    return kind == V2_PLAIN || kind == V2_PLAIN_AS_SENT ? skip(packet, 2) : DROP_COMPRESSION;
}

enum drop compress_unframe(struct compressor *compressor, enum wire_framing framing,
                           struct channel_packet *packet, uint32_t room)
{
    if (framing == FRAMING_NONE)
        return DROP_NONE;
    if (packet->length == 0)
        return DROP_COMPRESSION;
    if (framing == FRAMING_STUB || framing == FRAMING_LZ4)
        return unframe_swapped(compressor, framing, packet, room);
    if (framing == FRAMING_STUB_V2 || framing == FRAMING_LZ4_V2)
        return unframe_v2(compressor, framing, packet, room);
    if (packet->data[0] == MARKER_LZO && framing == FRAMING_LZO)
        return grow(compressor, framing, packet, 1, room);
    return packet->data[0] == MARKER_PLAIN ? skip(packet, 1) : DROP_COMPRESSION;
}

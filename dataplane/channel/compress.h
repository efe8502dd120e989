// Compression framing, with LZO and LZ4. FRAMING_NONE needs no call.
#pragma once

#include "common/wire.h"
#include "dataplane/channel/packet.h"

// Scratch memory, one for each thread. Returns NULL on failure.
struct compressor *compressor_new(void);
void compressor_free(struct compressor *compressor);

// Frames a payload of at least one byte in place, compressed if `compress` is set and it pays.
void compress_frame(struct compressor *compressor, enum wire_framing framing, bool compress,
                    struct channel_packet *packet);

// Undoes it in place. A decompressed payload starts at the old `packet->data`, and may be `room`
// bytes long at most. Returns DROP_NONE or DROP_COMPRESSION.
enum drop compress_unframe(struct compressor *compressor, enum wire_framing framing,
                           struct channel_packet *packet, uint32_t room);

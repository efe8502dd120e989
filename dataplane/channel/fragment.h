// The `fragment` directive: cutting payloads inside the tunnel, and joining them again.
#pragma once

#include "dataplane/channel/packet.h"

#define FRAGMENT_HEADER 4
#define FRAGMENT_PIECES_MAX 32

// How many pieces a payload needs, with `limit` as in data_format.fragment. 0 if it is too long.
unsigned fragment_count(uint32_t length, uint32_t limit);

// pieces[0] is the payload, and becomes the first piece where it lies. The other `count` - 1 come
// with `data` pointing at `limit` free bytes, with the usual room around them. Each gets its header
// and its length. `sequence` is a byte of the peer's that its sending thread owns.
void fragment_cut(struct channel_packet *pieces, unsigned count, uint8_t *sequence);

// A fixed table of unfinished payloads of up to `payload_max` bytes, one for each thread. One peer
// can fill only a small part of it. Its memory is not touched until used. Returns NULL on failure.
struct fragment_table *fragment_table_new(uint32_t payload_max);
void fragment_table_free(struct fragment_table *table);

// Takes one opened packet. `peer` is any number that no other peer has had, such as
// generation << 32 | slot. Returns true if `packet` is now a whole payload: either it was never
// cut, or it was joined and copied to the old `packet->data`, where `room` bytes are free.
// Otherwise the caller frees the packet. Bad and abandoned pieces are added to `*dropped`.
bool fragment_join(struct fragment_table *table, uint64_t peer, uint64_t now_ms,
                   struct channel_packet *packet, uint32_t room, unsigned *dropped);

#include "dataplane/channel/fragment.h"

#include <stdlib.h>
#include <string.h>

// The header is one 32-bit word.
enum kind {
    KIND_WHOLE,
    KIND_MORE,
    KIND_LAST,
};

#define KIND_MASK 3
#define SEQUENCE_SHIFT 2
#define INDEX_SHIFT 10
#define STEP_SHIFT 15 // in the last piece: the size of the others, in units of 4 bytes
#define STEP_MASK 0x3fff

#define TABLE_BITS 10
#define TABLE_SLOTS (1U << TABLE_BITS)
#define SLOTS_PER_PEER 32
#define PATIENCE_MS 10000

struct slot {
    uint64_t peer;
    uint64_t started_ms;
    uint32_t have;   // one bit for each piece; 0 for a free slot
    uint32_t wanted; // likewise, once the last piece has come
    uint32_t step;   // the size of all pieces but the last
    uint32_t length;
    uint8_t sequence;
};

struct fragment_table {
    uint32_t payload_max;
    struct slot slots[TABLE_SLOTS];
    uint8_t payloads[];
};

// Pieces are about equal, and all but the last are a multiple of 4.
static uint32_t step_of(uint32_t length, unsigned count)
{
    return ((length + count - 1) / count + 3) & ~3U;
}

unsigned fragment_count(uint32_t length, uint32_t limit)
{
    if (length <= limit)
        return 1;
    limit &= ~3U;
    if (limit == 0 || length > FRAGMENT_PIECES_MAX * limit)
        return 0;
    // These steps are no longer than the limit, so the last piece is never empty.
    return (length + limit - 1) / limit;
}

void fragment_cut(struct channel_packet *pieces, unsigned count, uint8_t *sequence)
{
    const uint8_t *payload = pieces[0].data;
    uint32_t length = pieces[0].length;
    uint32_t step = step_of(length, count);

    if (count > 1)
        ++*sequence;
    for (unsigned i = 0; i < count; i++) {
        struct channel_packet *piece = &pieces[i];
        bool last = i == count - 1;
        uint32_t size = last ? length - i * step : step;
        uint32_t header = (uint32_t)*sequence << SEQUENCE_SHIFT | i << INDEX_SHIFT |
                          (last ? KIND_LAST | step / 4 << STEP_SHIFT : KIND_MORE);

        if (i > 0)
            memcpy(piece->data, payload + i * step, size);
        piece->data -= FRAGMENT_HEADER;
        piece->length = FRAGMENT_HEADER + size;
        store_be32(piece->data, count > 1 ? header : KIND_WHOLE);
    }
}

struct fragment_table *fragment_table_new(uint32_t payload_max)
{
    struct fragment_table *table = calloc(1, sizeof(*table) + (size_t)TABLE_SLOTS * payload_max);

    if (table)
        table->payload_max = payload_max;
    return table;
}

void fragment_table_free(struct fragment_table *table)
{
    free(table);
}

static void abandon(struct slot *slot, unsigned *dropped)
{
    *dropped += __builtin_popcount(slot->have);
    slot->have = 0;
}

static struct slot *claim_slot(struct fragment_table *table, uint64_t peer, uint8_t sequence,
                               uint32_t step, uint64_t now_ms, unsigned *dropped)
{
    uint64_t first = peer * 0x9e3779b97f4a7c15 >> (64 - TABLE_BITS);
    struct slot *slot = &table->slots[(first + sequence % SLOTS_PER_PEER) % TABLE_SLOTS];

    if (slot->peer != peer || slot->sequence != sequence || slot->step != step ||
        now_ms - slot->started_ms > PATIENCE_MS)
        abandon(slot, dropped);
    if (slot->have == 0)
        *slot =
            (struct slot){.peer = peer, .started_ms = now_ms, .step = step, .sequence = sequence};
    return slot;
}

// A payload is whole only when each of its bytes has been written, so nothing that another peer
// left in the slot can come out.
static bool add_piece(struct fragment_table *table, uint64_t peer, uint64_t now_ms, uint32_t header,
                      struct channel_packet *packet, uint32_t room, unsigned *dropped)
{
    bool last = (header & KIND_MASK) == KIND_LAST;
    uint32_t index = (header >> INDEX_SHIFT) % FRAGMENT_PIECES_MAX;
    uint32_t size = packet->length - FRAGMENT_HEADER;
    uint32_t step = last ? (header >> STEP_SHIFT & STEP_MASK) * 4 : size;

    if (step == 0 || step % 4 != 0 || index * step + size > table->payload_max) {
        ++*dropped;
        return false;
    }

    struct slot *slot = claim_slot(table, peer, header >> SEQUENCE_SHIFT, step, now_ms, dropped);
    uint8_t *payload = table->payloads + (slot - table->slots) * table->payload_max;

    if (slot->have & 1U << index || (last && slot->wanted)) {
        ++*dropped;
        return false;
    }
    memcpy(payload + index * step, packet->data + FRAGMENT_HEADER, size);
    slot->have |= 1U << index;
    if (last) {
        slot->wanted = UINT32_MAX >> (31 - index);
        slot->length = index * step + size;
    }
    if (slot->have != slot->wanted)
        return false;
    if (slot->length > room) {
        abandon(slot, dropped);
        return false;
    }
    memcpy(packet->data, payload, slot->length);
    packet->length = slot->length;
    slot->have = 0;
    return true;
}

bool fragment_join(struct fragment_table *table, uint64_t peer, uint64_t now_ms,
                   struct channel_packet *packet, uint32_t room, unsigned *dropped)
{
    uint32_t header = packet->length < FRAGMENT_HEADER ? KIND_MASK : load_be32(packet->data);
    uint32_t kind = header & KIND_MASK;

    if (header == KIND_WHOLE) {
        packet->data += FRAGMENT_HEADER;
        packet->length -= FRAGMENT_HEADER;
        return true;
    }
    if (kind == KIND_MORE || kind == KIND_LAST)
        return add_piece(table, peer, now_ms, header, packet, room, dropped);
    ++*dropped;
    return false;
}

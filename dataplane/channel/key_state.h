// The inside of a data key, for this folder alone. With many peers each packet finds its key out of
// cache, so all that it needs besides the cipher's schedule is in the first line of its half.
#pragma once

#include "dataplane/channel/channel.h"
#include "dataplane/channel/replay.h"
#include "dataplane/crypto/aead.h"
#include "dataplane/crypto/cbc.h"
#include "dataplane/crypto/likely.h"

// Packets go through the ciphers this many at a time.
#define KEY_BATCH 32

#define PACKET_ID_SIZE 4
#define LONG_ID_SIZE 8 // with an epoch or a timestamp

#define AEAD_HEAD_MAX (4 + PACKET_ID_SIZE + AEAD_TAG) // in front of the text

#define GCM_BLOCKS_LIMIT ((1ULL << 36) - 1)
#define FORGERIES_LIMIT (1ULL << 36)

enum layout {
    LAYOUT_AEAD,   // header, packet id, tag, ciphertext
    LAYOUT_EPOCH,  // header, epoch and counter, ciphertext, tag
    LAYOUT_CBC,    // header, HMAC, IV, and encrypted: packet id, payload, padding
    LAYOUT_STATIC, // the same with no header, and a timestamp after the packet id
};

union secret {
    struct aead_key aead;
    struct cbc_key cbc;
};

// Written by the sending thread, but for `wanted_epoch`.
struct send_half {
    alignas(CACHE_LINE) _Atomic uint64_t position;
    _Atomic uint64_t blocks;
    uint64_t position_limit, blocks_limit;
    uint8_t iv[AEAD_NONCE];
    uint8_t header[4];
    _Atomic uint32_t wanted_epoch; // raised by the receiving thread
    uint8_t header_size;
    uint8_t layout, cipher, digest;
    union secret secret;
};

// Written by the receiving thread.
struct receive_half {
    alignas(CACHE_LINE) _Atomic uint64_t blocks;
    _Atomic uint64_t forgeries;
    uint8_t iv[AEAD_NONCE];
    uint8_t layout, cipher, digest;
    struct replay_window window;
    union secret secret;
};

struct channel_key {
    struct send_half send;
    struct receive_half receive;
    struct epochs *epochs; // LAYOUT_EPOCH only
    struct channel_key *next_free;
};

// The cipher's part of sealing and of opening, for KEY_BATCH packets at most. They write nothing to
// a key. Unless `sources` is NULL, an AEAD packet's text is read from the same place in its source.
void key_encrypt(struct crypto *crypto, struct channel_packet *packets,
                 const uint8_t *const *sources, unsigned count);
void key_decrypt(struct crypto *crypto, struct channel_packet *packets,
                 const uint8_t *const *sources, unsigned count);

// Fetches the line at `offset` of each key. In a loop this short, many misses overlap.
static inline void key_prefetch(const struct channel_packet *packets, unsigned count, size_t offset)
{
    for (const struct channel_packet *packet = packets; packet < packets + count; packet++)
        __builtin_prefetch((const void *)((uintptr_t)packet->key + offset), 1);
}

static inline void key_drop_unsound(const struct aead_op *ops,
                                    struct channel_packet *const *packets, unsigned count,
                                    enum drop reason)
{
    for (unsigned i = 0; i < count; i++)
        if (!ops[i].sound)
            packets[i]->drop = reason;
}

static inline uint64_t key_blocks(uint32_t length)
{
    return (length + 15) / 16 + 1;
}

static inline uint64_t key_load64(const uint8_t *from)
{
    uint64_t value;

    memcpy(&value, from, sizeof(value));
    return value;
}

static inline uint32_t key_load32(const uint8_t *from)
{
    uint32_t value;

    memcpy(&value, from, sizeof(value));
    return value;
}

static inline void key_store128(uint8_t *to, uint64_t low, uint64_t high)
{
    // One store, because the cipher reads it back with one load.
    uint64_t value __attribute__((vector_size(16))) = {low, high};

    memcpy(to, &value, sizeof(value));
}

// Fills in where the parts of a whole AEAD packet lie, its nonce and its additional data.
// `iv` is a half's: in LAYOUT_AEAD its first four bytes are zero.
static ALWAYS_INLINE void key_describe_aead(struct aead_op *op, const struct channel_packet *packet,
                                            const uint8_t *source, enum layout layout,
                                            unsigned header_size, const uint8_t *iv)
{
    uint8_t *data = packet->data;
    uint8_t *id = data + header_size, *text;
    uint32_t length = packet->length;
    uint64_t nonce;

    if (layout == LAYOUT_EPOCH) {
        nonce = key_load64(id);
        text = id + LONG_ID_SIZE;
        length -= 4 + LONG_ID_SIZE + AEAD_TAG;
        op->aad_length = 4 + LONG_ID_SIZE;
        key_store128(op->aad, key_load64(data), key_load32(data + 8));
        op->tag = text + length;
    } else {
        // DATA_V1 leaves its opcode out of the additional data.
        nonce = key_load32(id);
        text = id + PACKET_ID_SIZE + AEAD_TAG;
        length -= header_size + PACKET_ID_SIZE + AEAD_TAG;
        op->aad_length = header_size == 4 ? 4 + PACKET_ID_SIZE : PACKET_ID_SIZE;
        key_store128(op->aad, header_size == 4 ? key_load64(data) : nonce, 0);
        op->tag = id + PACKET_ID_SIZE;
    }
    op->data = text;
    op->length = length;
    op->source = source ? source + (text - data) : NULL;
    key_store128(op->nonce, nonce ^ key_load64(iv), key_load32(iv + 8));
}

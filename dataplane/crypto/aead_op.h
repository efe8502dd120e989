// One packet's work for an AEAD cipher, and its key.
#pragma once

#include <stdalign.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/util.h"
#include "dataplane/crypto/library.h"

#define AEAD_NONCE 12
#define AEAD_TAG 16

// Its layout depends on the cipher and the instruction set. It may be copied.
struct aead_key {
    alignas(CACHE_LINE) uint8_t bytes[LIBRARY_KEY_SIZE];
};

struct aead_op {
    alignas(16) uint8_t nonce[16]; // the last four bytes are zero
    uint8_t aad[16];               // zero after aad_length
    const struct aead_key *key;
    uint8_t *data;
    const uint8_t *source; // what `data` is made from, or NULL to work in place
    uint8_t *tag;
    uint32_t length;
    uint8_t aad_length; // 1 to 16
    uint8_t cipher;     // enum cipher
    bool sound;         // the result: it was encrypted, or its tag is right
};

static inline const uint8_t *aead_source(const struct aead_op *op)
{
    return op->source ? op->source : op->data;
}

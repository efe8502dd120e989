// AES-GCM and ChaCha20-Poly1305 over a burst, in place.
#pragma once

#include <stdalign.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/cipher.h"
#include "common/util.h"
#include "dataplane/crypto/crypto.h"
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
    uint8_t *tag;
    uint32_t length;
    uint8_t aad_length; // 1 to 16
    uint8_t cipher;     // enum cipher
    bool sound;         // the result: it was encrypted, or its tag is right
};

void aead_key_init(struct crypto *crypto, struct aead_key *key, enum cipher cipher,
                   const uint8_t *secret);

void aead_encrypt(struct crypto *crypto, struct aead_op *ops, unsigned count);
// Compares tags in constant time. Unless `sound` is set afterwards, the data is to be thrown away.
void aead_decrypt(struct crypto *crypto, struct aead_op *ops, unsigned count);

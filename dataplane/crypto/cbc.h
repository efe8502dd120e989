// A CBC cipher, or none, followed by an HMAC, or none, over a burst, in place.
// The library runs several packets side by side, so long bursts are much the fastest.
#pragma once

#include <stdalign.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/cipher.h"
#include "dataplane/crypto/crypto.h"

#define HMAC_SIZE_MAX 64

// For one direction.
struct cbc_key {
    alignas(16) uint8_t round_keys[15][16];
    uint8_t inner[HMAC_SIZE_MAX], outer[HMAC_SIZE_MAX]; // the hash's state after each padded key
    struct bf_key_st *blowfish;
    uint8_t cipher; // enum cipher
    uint8_t digest; // enum digest
};

// Room for what a key keeps outside itself.
struct cbc_spare {
    uint32_t words[1042];
};

// The bytes at `data` are: HMAC, IV, text. The text is whole blocks, and at least one byte.
struct cbc_op {
    const struct cbc_key *key;
    uint8_t *data;
    uint32_t text_length;
    bool sound; // the result: it was encrypted, or its HMAC is right
    uint8_t computed[HMAC_SIZE_MAX];
};

// Returns 0 or -ENOMEM.
int cbc_key_init(struct crypto *crypto, struct cbc_key *key, enum cipher cipher, enum digest digest,
                 const uint8_t *cipher_secret, const uint8_t *mac_secret, bool decrypt);
void cbc_key_destroy(struct cbc_key *key);
// The copy lasts as long as `spare`, and is wiped rather than destroyed.
void cbc_key_copy(struct cbc_key *copy, struct cbc_spare *spare, const struct cbc_key *key);

// Chooses the IVs too.
void cbc_encrypt(struct crypto *crypto, struct cbc_op *ops, unsigned count);
// Compares in constant time. Unless `sound` is set afterwards, the text must not be looked at.
void cbc_decrypt(struct crypto *crypto, struct cbc_op *ops, unsigned count);

// AES-GCM and ChaCha20-Poly1305 over a burst.
#pragma once

#include <stdint.h>

#include "common/cipher.h"
#include "dataplane/crypto/aead_op.h"
#include "dataplane/crypto/crypto.h"

void aead_key_init(struct crypto *crypto, struct aead_key *key, enum cipher cipher,
                   const uint8_t *secret);

// Both return whether all came out sound.
bool aead_encrypt(struct crypto *crypto, struct aead_op *ops, unsigned count);
// Compares tags in constant time. Unless `sound` is set afterwards, the data is to be thrown away.
bool aead_decrypt(struct crypto *crypto, struct aead_op *ops, unsigned count);

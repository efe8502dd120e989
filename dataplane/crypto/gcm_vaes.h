// AES-GCM for CPUs that have VAES and VPCLMULQDQ but not AVX-512, where intel-ipsec-mb would work
// on 128 bits at a time. Nothing in it branches on, or indexes by, a secret.
#pragma once

#include "dataplane/crypto/aead_op.h"

// Sixteen blocks of data, the block before them and the lengths after them.
#define GCM_VAES_POWERS 18

struct gcm_vaes_key {
    alignas(32) uint8_t powers[GCM_VAES_POWERS][16]; // of the hash key, highest first
    uint8_t round_keys[15][16];
    uint32_t rounds;
};

// Completes a key whose round keys are in place.
void gcm_vaes_init(struct gcm_vaes_key *key, unsigned rounds);

// Neither touches a byte outside the data, the source and the tag. Meanwhile they fetch as much of
// `next` into the cache.
void gcm_vaes_encrypt(struct aead_op *op, const struct aead_op *next);
void gcm_vaes_decrypt(struct aead_op *op, const struct aead_op *next);

// A short packet needs only the low powers. Returns the offset of the first byte that it reads.
static inline size_t gcm_vaes_first_used(uint32_t length)
{
    return length >= 256 ? 0 : (256 - length) & -16;
}

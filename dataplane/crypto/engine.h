// The inside of struct crypto, for this folder alone.
#pragma once

#include <stdalign.h>
#include <stdbool.h>

#include "dataplane/crypto/library.h"

#define AES_BLOCK 16
#define AES_ROUND_KEYS 15

struct crypto {
    IMB_MGR *manager;
    bool own_gcm;      // AES-GCM is gcm_vaes.c's, and not the library's
    bool avx512;       // and then gcm_avx512.c's
    size_t key_in_use; // how many bytes of a key the library's AES-GCM may read
    // CBC's IVs are a counter encrypted under a random AES-128 key.
    uint64_t iv_counter;
    alignas(AES_BLOCK) uint8_t iv_keys[AES_ROUND_KEYS][AES_BLOCK];
};

// Writes the round keys for encrypting, or for decrypting. `size` is 16, 24 or 32.
void crypto_expand_aes(struct crypto *crypto, const uint8_t *key, unsigned size, int decrypt,
                       uint8_t round_keys[AES_ROUND_KEYS][AES_BLOCK]);

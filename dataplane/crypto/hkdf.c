#include "dataplane/crypto/hkdf.h"

#include <string.h>

#include "dataplane/crypto/engine.h"

#define SHA256_BLOCK 64

static void pad_secret(uint8_t *block, const uint8_t *secret, uint8_t pad)
{
    memset(block, pad, SHA256_BLOCK);
    for (int i = 0; i < HKDF_SIZE; i++)
        block[i] ^= secret[i];
}

void hkdf_expand(struct crypto *crypto, const uint8_t secret[HKDF_SIZE], const uint8_t *info,
                 size_t info_size, uint8_t *out, size_t size)
{
    uint8_t inner[SHA256_BLOCK + HKDF_INFO_MAX + 1];
    uint8_t outer[SHA256_BLOCK + HKDF_SIZE];

    pad_secret(inner, secret, 0x36);
    pad_secret(outer, secret, 0x5c);
    memcpy(inner + SHA256_BLOCK, info, info_size);
    inner[SHA256_BLOCK + info_size] = 1;
    IMB_SHA256(crypto->manager, inner, SHA256_BLOCK + info_size + 1, outer + SHA256_BLOCK);
    IMB_SHA256(crypto->manager, outer, sizeof(outer), inner);
    memcpy(out, inner, size);
    explicit_bzero(inner, sizeof(inner));
    explicit_bzero(outer, sizeof(outer));
}

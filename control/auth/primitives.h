// HMAC, SHA-256 and AES-CTR over byte strings. Each thread keeps its OpenSSL contexts, because
// setting one up costs more than a control packet does. All return 0 or -EIO.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#include "common/cipher.h"

#define SHA256_SIZE 32
#define DIGEST_SIZE_MAX 64

// As everywhere in OpenVPN's protocol, the key is as long as the digest.
int primitive_hmac(enum digest digest, const uint8_t *key, const struct iovec *parts,
                   unsigned count, uint8_t *mac);
int primitive_sha256(const void *data, size_t size, uint8_t digest[SHA256_SIZE]);

// The authenticated encryption of tls-crypt. `key` is 64 bytes for the cipher and 64 for the MAC.
// The sealed form is a tag over `header` and `clear`, then the ciphertext: `size` + 32 bytes.
int primitive_seal(const uint8_t key[128], const uint8_t *header, size_t header_size,
                   const uint8_t *clear, size_t size, uint8_t *sealed);
// `size` is that of the clear text. Returns -EBADMSG, and leaves `clear` wiped, for a wrong tag.
int primitive_open(const uint8_t key[128], const uint8_t *header, size_t header_size,
                   const uint8_t *sealed, size_t size, uint8_t *clear);

// The two above leave their last key in contexts that this thread keeps. This overwrites it.
void primitive_forget_keys(void);

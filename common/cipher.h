// The data channel's ciphers and digests, by name and size.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum cipher {
    CIPHER_NONE,
    CIPHER_AES_128_GCM,
    CIPHER_AES_192_GCM,
    CIPHER_AES_256_GCM,
    CIPHER_CHACHA20_POLY1305,
    CIPHER_AES_128_CBC,
    CIPHER_AES_192_CBC,
    CIPHER_AES_256_CBC,
    CIPHER_BF_CBC,
    CIPHER_COUNT,
};

enum digest {
    DIGEST_NONE,
    DIGEST_MD5,
    DIGEST_SHA1,
    DIGEST_SHA224,
    DIGEST_SHA256,
    DIGEST_SHA384,
    DIGEST_SHA512,
    DIGEST_COUNT,
};

struct cipher_info {
    const char *name; // as OpenVPN and OpenSSL spell it
    uint8_t key_size;
    uint8_t block_size; // CBC only; also the size of its IV
    bool aead;
};

struct digest_info {
    const char *name;
    uint8_t size;
};

extern const struct cipher_info cipher_table[CIPHER_COUNT];
extern const struct digest_info digest_table[DIGEST_COUNT];

// Both ignore case, and return the enum value or -ENOENT.
int cipher_by_name(const char *name);
int digest_by_name(const char *name);

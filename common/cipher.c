#include "common/cipher.h"

#include <errno.h>
#include <strings.h>

const struct cipher_info cipher_table[CIPHER_COUNT] = {
    [CIPHER_NONE] = {"none", 0, 0, false},
    [CIPHER_AES_128_GCM] = {"AES-128-GCM", 16, 0, true},
    [CIPHER_AES_192_GCM] = {"AES-192-GCM", 24, 0, true},
    [CIPHER_AES_256_GCM] = {"AES-256-GCM", 32, 0, true},
    [CIPHER_CHACHA20_POLY1305] = {"CHACHA20-POLY1305", 32, 0, true},
    [CIPHER_AES_128_CBC] = {"AES-128-CBC", 16, 16, false},
    [CIPHER_AES_192_CBC] = {"AES-192-CBC", 24, 16, false},
    [CIPHER_AES_256_CBC] = {"AES-256-CBC", 32, 16, false},
    [CIPHER_BF_CBC] = {"BF-CBC", 16, 8, false},
};

const struct digest_info digest_table[DIGEST_COUNT] = {
    [DIGEST_NONE] = {"none", 0},      [DIGEST_MD5] = {"MD5", 16},
    [DIGEST_SHA1] = {"SHA1", 20},     [DIGEST_SHA224] = {"SHA224", 28},
    [DIGEST_SHA256] = {"SHA256", 32}, [DIGEST_SHA384] = {"SHA384", 48},
    [DIGEST_SHA512] = {"SHA512", 64},
};

int cipher_by_name(const char *name)
{
    for (int i = 0; i < CIPHER_COUNT; i++)
        if (strcasecmp(name, cipher_table[i].name) == 0)
            return i;
    return -ENOENT;
}

int digest_by_name(const char *name)
{
    for (int i = 0; i < DIGEST_COUNT; i++)
        if (strcasecmp(name, digest_table[i].name) == 0)
            return i;
    return -ENOENT;
}

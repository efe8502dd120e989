#include "control/auth/primitives.h"

#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <stdbool.h>
#include <string.h>

#define MAC_KEY_OFFSET 64

static EVP_MAC_CTX *hmac_context(enum digest digest)
{
    static _Thread_local EVP_MAC_CTX *contexts[DIGEST_COUNT];

    if (contexts[digest])
        return contexts[digest];

    OSSL_PARAM params[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, (char *)digest_table[digest].name,
                                         0),
        OSSL_PARAM_END,
    };
    EVP_MAC *mac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    EVP_MAC_CTX *context = mac ? EVP_MAC_CTX_new(mac) : NULL;

    EVP_MAC_free(mac);
    if (context && EVP_MAC_CTX_set_params(context, params))
        contexts[digest] = context;
    else
        EVP_MAC_CTX_free(context);
    return contexts[digest];
}

int primitive_hmac(enum digest digest, const uint8_t *key, const struct iovec *parts,
                   unsigned count, uint8_t *mac)
{
    EVP_MAC_CTX *context = hmac_context(digest);
    size_t size = digest_table[digest].size;
    bool ok = context && EVP_MAC_init(context, key, size, NULL);

    for (unsigned i = 0; ok && i < count; i++)
        ok = EVP_MAC_update(context, parts[i].iov_base, parts[i].iov_len);
    return ok && EVP_MAC_final(context, mac, NULL, size) ? 0 : -EIO;
}

int primitive_sha256(const void *data, size_t size, uint8_t digest[SHA256_SIZE])
{
    static _Thread_local EVP_MD *sha256;

    if (!sha256)
        sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
    return sha256 && EVP_Digest(data, size, digest, NULL, sha256, NULL) ? 0 : -EIO;
}

static int aes_ctr(const uint8_t key[32], const uint8_t counter[16], const uint8_t *in, size_t size,
                   uint8_t *out)
{
    static _Thread_local EVP_CIPHER_CTX *context;
    int written;

    if (!context) {
        context = EVP_CIPHER_CTX_new();
        if (!context || !EVP_EncryptInit_ex2(context, EVP_aes_256_ctr(), NULL, NULL, NULL)) {
            EVP_CIPHER_CTX_free(context);
            context = NULL;
            return -EIO;
        }
    }
    if (!EVP_EncryptInit_ex2(context, NULL, key, counter, NULL) ||
        !EVP_EncryptUpdate(context, out, &written, in, (int)size))
        return -EIO;
    return 0;
}

int primitive_seal(const uint8_t key[128], const uint8_t *header, size_t header_size,
                   const uint8_t *clear, size_t size, uint8_t *sealed)
{
    struct iovec parts[] = {{(void *)header, header_size}, {(void *)clear, size}};
    int error = primitive_hmac(DIGEST_SHA256, key + MAC_KEY_OFFSET, parts, 2, sealed);

    return error ? error : aes_ctr(key, sealed, clear, size, sealed + SHA256_SIZE);
}

int primitive_open(const uint8_t key[128], const uint8_t *header, size_t header_size,
                   const uint8_t *sealed, size_t size, uint8_t *clear)
{
    struct iovec parts[] = {{(void *)header, header_size}, {clear, size}};
    uint8_t tag[SHA256_SIZE];
    int error = aes_ctr(key, sealed, sealed + SHA256_SIZE, size, clear);

    if (!error)
        error = primitive_hmac(DIGEST_SHA256, key + MAC_KEY_OFFSET, parts, 2, tag);
    if (!error && CRYPTO_memcmp(tag, sealed, sizeof(tag)) != 0)
        error = -EBADMSG;
    if (error)
        explicit_bzero(clear, size);
    return error;
}

void primitive_forget_keys(void)
{
    static const uint8_t zeros[128];
    uint8_t tag[SHA256_SIZE];

    primitive_seal(zeros, zeros, 0, zeros, 0, tag);
}

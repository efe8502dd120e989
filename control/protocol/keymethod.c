#include "control/protocol/keymethod.h"

#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>

#include "common/util.h"

#define PREFIX "\0\0\0\0\2"
#define PREFIX_SIZE 5
#define METHOD_MASK 0x0f
#define RANDOM_SIZE 32
#define STRING_COUNT 4

static size_t fixed_size(bool server, const struct key_source *source)
{
    return PREFIX_SIZE + (server ? 0 : sizeof(source->pre_master)) + 2 * RANDOM_SIZE;
}

int key_message_build(uint8_t *out, size_t capacity, bool server, struct key_source *source,
                      const struct key_message *message)
{
    const char *strings[STRING_COUNT] = {message->options, message->username, message->password,
                                         message->info};
    uint8_t *at = out;

    if (capacity < fixed_size(server, source))
        return -EMSGSIZE;
    if (RAND_priv_bytes(source->random1[server], RANDOM_SIZE) != 1 ||
        RAND_priv_bytes(source->random2[server], RANDOM_SIZE) != 1 ||
        (!server && RAND_priv_bytes(source->pre_master, sizeof(source->pre_master)) != 1))
        return -EIO;
    at = mempcpy(at, PREFIX, PREFIX_SIZE);
    if (!server)
        at = mempcpy(at, source->pre_master, sizeof(source->pre_master));
    at = mempcpy(at, source->random1[server], RANDOM_SIZE);
    at = mempcpy(at, source->random2[server], RANDOM_SIZE);
    for (size_t i = 0; i < STRING_COUNT; i++) {
        size_t size = strings[i] && *strings[i] ? strlen(strings[i]) + 1 : 0;

        if (size > UINT16_MAX || 2 + size > capacity - (size_t)(at - out))
            return -EMSGSIZE;
        store_be16(at, (uint16_t)size);
        at = mempcpy(at + 2, size ? strings[i] : "", size);
    }
    return (int)(at - out);
}

int key_message_parse(const uint8_t *data, size_t size, bool server, struct key_source *source,
                      struct key_message *message)
{
    const char **strings[STRING_COUNT] = {&message->options, &message->username, &message->password,
                                          &message->info};

    if (size < fixed_size(server, source) + 2 || (data[PREFIX_SIZE - 1] & METHOD_MASK) != 2)
        return -EPROTO;

    const uint8_t *at = data + PREFIX_SIZE, *end = data + size;

    if (!server) {
        memcpy(source->pre_master, at, sizeof(source->pre_master));
        at += sizeof(source->pre_master);
    }
    memcpy(source->random1[server], at, RANDOM_SIZE);
    memcpy(source->random2[server], at + RANDOM_SIZE, RANDOM_SIZE);
    at += 2 * RANDOM_SIZE;

    // Old peers stop after the options or the password.
    *message = (struct key_message){"", "", "", ""};
    for (size_t i = 0; i < STRING_COUNT && end - at >= 2; i++) {
        size_t length = load_be16(at);

        at += 2;
        if (length > (size_t)(end - at) || (length && at[length - 1] != '\0'))
            return -EPROTO;
        if (length)
            *strings[i] = (const char *)at;
        at += length;
    }
    if (strlen(message->username) >= KEY_LOGIN_MAX || strlen(message->password) >= KEY_LOGIN_MAX)
        return -EPROTO;
    return 0;
}

// The PRF of TLS 1.0, whichever version is in use.
static int prf(const uint8_t secret[48], const uint8_t *seed, size_t seed_size, uint8_t *out,
               size_t size)
{
    OSSL_PARAM params[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, "MD5-SHA1", 0),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_SECRET, (void *)secret, 48),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_SEED, (void *)seed, seed_size),
        OSSL_PARAM_END,
    };
    EVP_KDF *kdf = EVP_KDF_fetch(NULL, "TLS1-PRF", NULL);
    EVP_KDF_CTX *context = kdf ? EVP_KDF_CTX_new(kdf) : NULL;
    bool ok = context && EVP_KDF_derive(context, out, size, params) == 1;

    EVP_KDF_CTX_free(context);
    EVP_KDF_free(kdf);
    return ok ? 0 : -EIO;
}

int key_block_from_source(const struct key_source *source, const uint8_t client_id[8],
                          const uint8_t server_id[8], uint8_t block[KEY_BLOCK_SIZE])
{
    uint8_t master[48], seed[128];
    uint8_t *at = (uint8_t *)stpcpy((char *)seed, "OpenVPN master secret");

    at = mempcpy(at, source->random1, sizeof(source->random1));

    int error = prf(source->pre_master, seed, at - seed, master, sizeof(master));

    at = (uint8_t *)stpcpy((char *)seed, "OpenVPN key expansion");
    at = mempcpy(at, source->random2, sizeof(source->random2));
    at = mempcpy(at, client_id, 8);
    at = mempcpy(at, server_id, 8);
    if (!error)
        error = prf(master, seed, at - seed, block, KEY_BLOCK_SIZE);
    explicit_bzero(master, sizeof(master));
    explicit_bzero(seed, sizeof(seed));
    return error;
}

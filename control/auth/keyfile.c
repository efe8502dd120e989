#include "control/auth/keyfile.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/pem.h>
#include <string.h>

#include "common/base64.h"
#include "common/util.h"
#include "control/auth/primitives.h"

// A wrapped key is a tag, the encrypted key and metadata, and two bytes with the size of it all.
#define WRAP_OVERHEAD (SHA256_SIZE + 2)
#define WRAPPED_KEY_MIN (WRAP_OVERHEAD + STATIC_KEY_SIZE)

static_assert(WRAPPED_KEY_MIN + WRAPPED_METADATA_MAX == WRAPPED_KEY_MAX, "the metadata fills it");

static const struct {
    const char *label;
    const char *missing;
    size_t min, max;
} kinds[] = {
    [KEYFILE_STATIC] = {"OpenVPN Static key V1", "it is not an OpenVPN static key", STATIC_KEY_SIZE,
                        STATIC_KEY_SIZE},
    [KEYFILE_CRYPT_V2_SERVER] = {"OpenVPN tls-crypt-v2 server key",
                                 "it is not a tls-crypt-v2 server key", SERVER_KEY_SIZE,
                                 SERVER_KEY_SIZE},
    [KEYFILE_CRYPT_V2_CLIENT] = {"OpenVPN tls-crypt-v2 client key",
                                 "it is not a tls-crypt-v2 client key",
                                 STATIC_KEY_SIZE + WRAPPED_KEY_MIN, KEYFILE_MAX},
    [KEYFILE_AUTH_TOKEN] = {"OpenVPN auth-token server key", "it is not an auth-token server key",
                            SERVER_KEY_SIZE, SERVER_KEY_SIZE},
};

static int hex_decode(uint8_t *data, size_t capacity, const char *text, size_t length)
{
    size_t digits = 0;

    for (size_t i = 0; i < length; i++) {
        int value = OPENSSL_hexchar2int((unsigned char)text[i]);

        if (isspace((unsigned char)text[i]))
            continue;
        if (value < 0)
            return -EINVAL;
        if (digits == 2 * capacity)
            return -E2BIG;
        data[digits / 2] = (uint8_t)(digits % 2 ? data[digits / 2] | value : value << 4);
        digits++;
    }
    return digits % 2 ? -EINVAL : (int)(digits / 2);
}

const char *keyfile_parse(struct keyfile *key, enum keyfile_kind kind, const void *text,
                          size_t size)
{
    char marker[64];
    size_t length = snprintf(marker, sizeof(marker), "-----BEGIN %s-----", kinds[kind].label);
    const char *start = memmem(text, size, marker, length);

    if (!start)
        return kinds[kind].missing;
    start += length;
    length = snprintf(marker, sizeof(marker), "-----END %s-----", kinds[kind].label);

    const char *end = memmem(start, (const char *)text + size - start, marker, length);

    if (!end)
        return "its END line is missing";

    int decoded = (kind == KEYFILE_STATIC ? hex_decode : base64_decode)(key->bytes, kinds[kind].max,
                                                                        start, end - start);

    if (decoded == -EINVAL)
        return "it has a stray or missing character";
    if (decoded < (int)kinds[kind].min)
        return decoded < 0 ? "it is too long" : "it is too short";
    key->size = decoded;
    if (kind == KEYFILE_CRYPT_V2_CLIENT &&
        load_be16(key->bytes + key->size - 2) != key->size - STATIC_KEY_SIZE)
        return "its wrapped key has the wrong length";
    return NULL;
}

void keyfile_print(FILE *out, const struct keyfile *key, enum keyfile_kind kind)
{
    if (kind != KEYFILE_STATIC) {
        PEM_write(out, kinds[kind].label, "", key->bytes, (long)key->size);
        return;
    }
    fprintf(out, "#\n# 2048 bit OpenVPN static key\n#\n-----BEGIN %s-----\n", kinds[kind].label);
    for (size_t i = 0; i < key->size; i++)
        fprintf(out, "%02x%s", key->bytes[i], i % 16 == 15 ? "\n" : "");
    fprintf(out, "-----END %s-----\n", kinds[kind].label);
}

void keyfile_split(const uint8_t key[STATIC_KEY_SIZE], int direction, struct key_material *send,
                   struct key_material *receive)
{
    memcpy(send, key + (direction == 1 ? sizeof(*send) : 0), sizeof(*send));
    memcpy(receive, key + (direction == 0 ? sizeof(*receive) : 0), sizeof(*receive));
}

int keyfile_wrap(struct keyfile *client, const uint8_t server[SERVER_KEY_SIZE],
                 const uint8_t *metadata, size_t metadata_size)
{
    uint8_t clear[STATIC_KEY_SIZE + WRAPPED_METADATA_MAX];
    uint8_t *wrapped = client->bytes + STATIC_KEY_SIZE;
    size_t size = WRAPPED_KEY_MIN + metadata_size;
    int error;

    if (metadata_size > WRAPPED_METADATA_MAX)
        return -E2BIG;
    memcpy(mempcpy(clear, client->bytes, STATIC_KEY_SIZE), metadata, metadata_size);
    store_be16(wrapped + size - 2, (uint16_t)size);
    error = primitive_seal(server, wrapped + size - 2, 2, clear, size - WRAP_OVERHEAD, wrapped);
    client->size = STATIC_KEY_SIZE + size;
    explicit_bzero(clear, sizeof(clear));
    return error;
}

int keyfile_unwrap(struct keyfile *client, const uint8_t server[SERVER_KEY_SIZE],
                   const uint8_t *wrapped, size_t size)
{
    if (size < WRAPPED_KEY_MIN || size > WRAPPED_KEY_MAX || load_be16(wrapped + size - 2) != size)
        return -EBADMSG;
    client->size = size - WRAP_OVERHEAD;
    if (primitive_open(server, wrapped + size - 2, 2, wrapped, client->size, client->bytes) != 0)
        return -EBADMSG;
    return 0;
}

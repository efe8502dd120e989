// The data channel's wire formats, written a second time, plainly, on OpenSSL.
#pragma once

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/kdf.h>
#include <stdio.h>

#include "common/cipher.h"
#include "dataplane/channel/channel.h"
#include "tests/unit/seeded.h"

// Encrypts in place. `tag` is NULL for CBC, which grows by its padding. Returns the new length.
static inline int reference_encrypt(enum cipher cipher, const uint8_t *key, const uint8_t *iv,
                                    const uint8_t *aad, int aad_length, uint8_t *text, int length,
                                    uint8_t *tag)
{
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    int done = 0, more = 0;

    assert_true(EVP_EncryptInit(context, EVP_get_cipherbyname(cipher_table[cipher].name), key, iv));
    if (tag)
        assert_true(EVP_EncryptUpdate(context, NULL, &more, aad, aad_length));
    assert_true(EVP_EncryptUpdate(context, text, &done, text, length));
    assert_true(EVP_EncryptFinal(context, text + done, &more));
    if (tag)
        assert_true(EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, 16, tag));
    EVP_CIPHER_CTX_free(context);
    return done + more;
}

static inline void reference_expand(const uint8_t *secret, const char *label, uint8_t *out,
                                    size_t size)
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, NULL);
    uint8_t info[64] = {0, size, strlen(label) + 5};
    int length = 3 + sprintf((char *)info + 3, "ovpn %s", label) + 1;

    assert_true(EVP_PKEY_derive_init(context) > 0 &&
                EVP_PKEY_CTX_set_hkdf_mode(context, EVP_PKEY_HKDEF_MODE_EXPAND_ONLY) > 0 &&
                EVP_PKEY_CTX_set_hkdf_md(context, EVP_sha256()) > 0 &&
                EVP_PKEY_CTX_set1_hkdf_key(context, secret, 32) > 0 &&
                EVP_PKEY_CTX_add1_hkdf_info(context, info, length) > 0 &&
                EVP_PKEY_derive(context, out, &size) > 0);
    EVP_PKEY_CTX_free(context);
}

static inline int reference_epoch(enum cipher cipher, const struct key_material *material,
                                  uint64_t position, const uint8_t *payload, int length,
                                  uint8_t *out)
{
    uint8_t secret[32], key[32], nonce[12];

    memcpy(secret, material->cipher, sizeof(secret));
    for (uint64_t epoch = 1; epoch < position >> 48; epoch++)
        reference_expand(secret, "datakey upd", secret, sizeof(secret));
    reference_expand(secret, "data_key", key, cipher_table[cipher].key_size);
    reference_expand(secret, "data_iv", nonce, sizeof(nonce));
    store_be64(out + 4, position);
    for (int i = 0; i < 8; i++)
        nonce[i] ^= out[4 + i];
    memcpy(out + 12, payload, length);
    reference_encrypt(cipher, key, nonce, out, 12, out + 12, length, out + 12 + length);
    return length + 28;
}

static inline int reference_cbc(const struct data_format *format,
                                const struct key_material *material, uint64_t position,
                                const uint8_t *iv, const uint8_t *payload, int length, uint8_t *out)
{
    int digest = digest_table[format->digest].size;
    int block = cipher_table[format->cipher].block_size;
    int id_size = format->static_key ? 8 : 4;
    uint8_t *text = out + digest + block;

    memcpy(out + digest, iv, block);
    store_be32(text, (uint32_t)position);
    store_be32(text + 4, position >> 32);
    memcpy(text + id_size, payload, length);
    length += id_size;
    if (block > 0)
        length =
            reference_encrypt(format->cipher, material->cipher, iv, NULL, 0, text, length, NULL);
    if (digest > 0)
        assert_non_null(HMAC(EVP_get_digestbyname(digest_table[format->digest].name), material->mac,
                             digest, out + digest, block + length, out, NULL));
    return digest + block + length;
}

static inline int reference_header_size(const struct data_format *format)
{
    return format->static_key ? 0 : format->peer_id == WIRE_PEER_ID_NONE ? 1 : 4;
}

// Writes a whole packet to `out`, and returns its length. Only CBC uses `iv`.
static inline int reference_seal(const struct data_format *format, const struct msg_key *message,
                                 uint64_t position, const uint8_t *iv, const uint8_t *payload,
                                 int length, uint8_t *out)
{
    const struct key_material *material = &message->send;
    int header = reference_header_size(format);
    uint8_t nonce[12];

    store_be32(out, format->peer_id);
    out[0] = (header == 4 ? 0x48 : 0x30) + message->key_id;
    if (format->epoch)
        return reference_epoch(format->cipher, material, position, payload, length, out);
    if (!cipher_table[format->cipher].aead)
        return header +
               reference_cbc(format, material, position, iv, payload, length, out + header);
    store_be32(out + header, (uint32_t)position);
    store_be32(nonce, (uint32_t)position);
    memcpy(nonce + 4, material->mac, 8);
    memcpy(out + header + 20, payload, length);
    reference_encrypt(format->cipher, material->cipher, nonce, header == 4 ? out : out + 1,
                      header == 4 ? 8 : 4, out + header + 20, length, out + header + 4);
    return header + 20 + length;
}

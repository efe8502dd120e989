#include "dataplane/crypto/cbc.h"

#include <assert.h>
#include <errno.h>
#include <immintrin.h>
#include <stdlib.h>
#include <string.h>

// OpenSSL's newer interface would need a provider loaded from disk, and a context that each packet
// writes to.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/blowfish.h>
#include <openssl/crypto.h>

#include "dataplane/crypto/engine.h"

static const IMB_HASH_ALG algorithms[DIGEST_COUNT] = {
    [DIGEST_NONE] = IMB_AUTH_NULL,           [DIGEST_MD5] = IMB_AUTH_MD5,
    [DIGEST_SHA1] = IMB_AUTH_HMAC_SHA_1,     [DIGEST_SHA224] = IMB_AUTH_HMAC_SHA_224,
    [DIGEST_SHA256] = IMB_AUTH_HMAC_SHA_256, [DIGEST_SHA384] = IMB_AUTH_HMAC_SHA_384,
    [DIGEST_SHA512] = IMB_AUTH_HMAC_SHA_512,
};

static void hash_padded_key(IMB_MGR *manager, enum digest digest, const uint8_t *secret,
                            uint8_t pad, uint8_t *state)
{
    const hash_one_block_t hashes[DIGEST_COUNT] = {
        [DIGEST_MD5] = manager->md5_one_block,       [DIGEST_SHA1] = manager->sha1_one_block,
        [DIGEST_SHA224] = manager->sha224_one_block, [DIGEST_SHA256] = manager->sha256_one_block,
        [DIGEST_SHA384] = manager->sha384_one_block, [DIGEST_SHA512] = manager->sha512_one_block,
    };
    alignas(16) uint8_t block[128];

    memset(block, pad, sizeof(block));
    for (unsigned i = 0; i < digest_table[digest].size; i++)
        block[i] ^= secret[i];
    hashes[digest](block, state);
    explicit_bzero(block, sizeof(block));
}

int cbc_key_init(struct crypto *crypto, struct cbc_key *key, enum cipher cipher, enum digest digest,
                 const uint8_t *cipher_secret, const uint8_t *mac_secret, bool decrypt)
{
    *key = (struct cbc_key){.cipher = cipher, .digest = digest};
    if (digest != DIGEST_NONE) {
        hash_padded_key(crypto->manager, digest, mac_secret, 0x36, key->inner);
        hash_padded_key(crypto->manager, digest, mac_secret, 0x5c, key->outer);
    }
    if (cipher == CIPHER_BF_CBC) {
        key->blowfish = malloc(sizeof(*key->blowfish));
        if (!key->blowfish)
            return -ENOMEM;
        BF_set_key(key->blowfish, cipher_table[cipher].key_size, cipher_secret);
    } else if (cipher != CIPHER_NONE) {
        crypto_expand_aes(crypto, cipher_secret, cipher_table[cipher].key_size, decrypt,
                          key->round_keys);
    }
    return 0;
}

void cbc_key_destroy(struct cbc_key *key)
{
    if (key->blowfish)
        explicit_bzero(key->blowfish, sizeof(*key->blowfish));
    free(key->blowfish);
    explicit_bzero(key, sizeof(*key));
}

void cbc_key_copy(struct cbc_key *copy, struct cbc_spare *spare, const struct cbc_key *key)
{
    static_assert(sizeof(*spare) >= sizeof(*key->blowfish), "Blowfish's tables fit");
    *copy = *key;
    if (key->blowfish)
        copy->blowfish = memcpy(spare, key->blowfish, sizeof(*key->blowfish));
}

static uint8_t *iv_of(const struct cbc_op *op)
{
    return op->data + digest_table[op->key->digest].size;
}

__attribute__((target("aes"))) static void choose_iv(struct crypto *crypto, struct cbc_op *op)
{
    const __m128i *keys = (const __m128i *)crypto->iv_keys;
    __m128i iv = _mm_cvtsi64_si128((long long)crypto->iv_counter++) ^ keys[0];

    for (int round = 1; round < 10; round++)
        iv = _mm_aesenc_si128(iv, keys[round]);
    iv = _mm_aesenclast_si128(iv, keys[10]);
    memcpy(iv_of(op), &iv, cipher_table[op->key->cipher].block_size);
}

static void run_blowfish(const struct cbc_op *op, int direction)
{
    uint8_t *text = iv_of(op) + BF_BLOCK;
    uint8_t iv[BF_BLOCK];

    memcpy(iv, iv_of(op), sizeof(iv));
    BF_cbc_encrypt(text, text, op->text_length, op->key->blowfish, iv, direction);
}

static void note_result(const IMB_JOB *job)
{
    struct cbc_op *op = job->user_data;

    op->sound = job->status == IMB_STATUS_COMPLETED;
}

static void submit(IMB_MGR *manager, struct cbc_op *op, bool encrypt)
{
    const struct cbc_key *key = op->key;
    const struct cipher_info *cipher = &cipher_table[key->cipher];
    IMB_JOB *job = IMB_GET_NEXT_JOB(manager);
    uint8_t *iv = iv_of(op);

    *job = (IMB_JOB){
        .cipher_mode = cipher->block_size == AES_BLOCK ? IMB_CIPHER_CBC : IMB_CIPHER_NULL,
        .hash_alg = algorithms[key->digest],
        .cipher_direction = encrypt ? IMB_DIR_ENCRYPT : IMB_DIR_DECRYPT,
        .chain_order = encrypt ? IMB_ORDER_CIPHER_HASH : IMB_ORDER_HASH_CIPHER,
        .enc_keys = key->round_keys,
        .dec_keys = key->round_keys,
        .key_len_in_bytes = cipher->key_size,
        .src = iv,
        .dst = iv + cipher->block_size,
        .cipher_start_src_offset_in_bytes = cipher->block_size,
        .msg_len_to_cipher_in_bytes = op->text_length,
        .msg_len_to_hash_in_bytes = cipher->block_size + op->text_length,
        .iv = iv,
        .iv_len_in_bytes = cipher->block_size,
        .auth_tag_output = encrypt ? op->data : op->computed,
        .auth_tag_output_len_in_bytes = digest_table[key->digest].size,
        .u.HMAC = {key->inner, key->outer},
        .user_data = op,
    };
    op->sound = false;
    for (job = IMB_SUBMIT_JOB(manager); job; job = IMB_GET_COMPLETED_JOB(manager))
        note_result(job);
}

static void flush(IMB_MGR *manager)
{
    for (IMB_JOB *job; (job = IMB_FLUSH_JOB(manager));)
        note_result(job);
}

void cbc_encrypt(struct crypto *crypto, struct cbc_op *ops, unsigned count)
{
    for (struct cbc_op *op = ops; op < ops + count; op++) {
        choose_iv(crypto, op);
        if (op->key->blowfish)
            run_blowfish(op, BF_ENCRYPT);
        submit(crypto->manager, op, true);
    }
    flush(crypto->manager);
}

void cbc_decrypt(struct crypto *crypto, struct cbc_op *ops, unsigned count)
{
    for (struct cbc_op *op = ops; op < ops + count; op++)
        submit(crypto->manager, op, false);
    flush(crypto->manager);
    for (struct cbc_op *op = ops; op < ops + count; op++) {
        op->sound = op->sound &&
                    CRYPTO_memcmp(op->data, op->computed, digest_table[op->key->digest].size) == 0;
        if (op->sound && op->key->blowfish)
            run_blowfish(op, BF_DECRYPT);
    }
}

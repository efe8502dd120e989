#include "dataplane/crypto/aead.h"

#include <assert.h>
#include <emmintrin.h>

#include "dataplane/crypto/engine.h"
#include "dataplane/crypto/gcm_avx512.h"
#include "dataplane/crypto/gcm_vaes.h"
#include "dataplane/crypto/likely.h"
#include "dataplane/crypto/touch.h"

static_assert(sizeof(struct gcm_vaes_key) <= sizeof(struct aead_key), "our key fits");

// Keys are fetched this many packets ahead, so that the cipher works while they come.
#define KEYS_AHEAD 12
#define FETCHED_MAX 1536 // bytes of the next packet; further on, the CPU sees the pattern

void aead_key_init(struct crypto *crypto, struct aead_key *key, enum cipher cipher,
                   const uint8_t *secret)
{
    unsigned size = cipher_table[cipher].key_size;
    struct gcm_key_data *schedule = (struct gcm_key_data *)key;

    if (cipher == CIPHER_CHACHA20_POLY1305) {
        memcpy(key->bytes, secret, size);
    } else if (crypto->own_gcm) {
        struct gcm_vaes_key *ours = (struct gcm_vaes_key *)key;

        crypto_expand_aes(crypto, secret, size, 0, ours->round_keys);
        gcm_vaes_init(ours, size / 4 + 6);
    } else if (size == 16) {
        IMB_AES128_GCM_PRE(crypto->manager, secret, schedule);
    } else if (size == 24) {
        IMB_AES192_GCM_PRE(crypto->manager, secret, schedule);
    } else {
        IMB_AES256_GCM_PRE(crypto->manager, secret, schedule);
    }
}

// Fetches the parts of its key that `op` will use. With `wait` there is no work to do meanwhile.
static ALWAYS_INLINE void fetch_key(const struct crypto *crypto, const struct aead_op *op,
                                    bool wait)
{
    size_t from = 0;
    size_t to = crypto->key_in_use;

    if (op->cipher == CIPHER_CHACHA20_POLY1305) {
        to = CACHE_LINE;
    } else if (crypto->own_gcm) {
        from = gcm_vaes_first_used(op->length) & -CACHE_LINE;
        to = sizeof(struct gcm_vaes_key);
    }
    for (; from < to; from += CACHE_LINE) {
        if (wait)
            touch_line(op->key->bytes + from);
        else
            __builtin_prefetch(op->key->bytes + from);
    }
}

// These jobs are never queued: each is done when it has been submitted.
static bool run_chacha(IMB_MGR *manager, const struct aead_op *op, bool encrypt, uint8_t *tag)
{
    IMB_JOB *job = IMB_GET_NEXT_JOB(manager);

    *job = (IMB_JOB){
        .cipher_mode = IMB_CIPHER_CHACHA20_POLY1305,
        .hash_alg = IMB_AUTH_CHACHA20_POLY1305,
        .cipher_direction = encrypt ? IMB_DIR_ENCRYPT : IMB_DIR_DECRYPT,
        .chain_order = encrypt ? IMB_ORDER_CIPHER_HASH : IMB_ORDER_HASH_CIPHER,
        .enc_keys = op->key,
        .dec_keys = op->key,
        .key_len_in_bytes = 32,
        .src = aead_source(op),
        .dst = op->data,
        .msg_len_to_cipher_in_bytes = op->length,
        .msg_len_to_hash_in_bytes = op->length,
        .iv = op->nonce,
        .iv_len_in_bytes = AEAD_NONCE,
        .auth_tag_output = tag,
        .auth_tag_output_len_in_bytes = AEAD_TAG,
        .u.CHACHA20_POLY1305 = {.aad = op->aad, .aad_len_in_bytes = op->aad_length},
    };
    job = IMB_SUBMIT_JOB(manager);
    if (!job)
        job = IMB_FLUSH_JOB(manager);
    return job && job->status == IMB_STATUS_COMPLETED;
}

static bool run_library(IMB_MGR *manager, const struct aead_op *op, bool encrypt, uint8_t *tag)
{
    struct gcm_context_data context;
    aes_gcm_enc_dec_t run;

    if (op->cipher == CIPHER_AES_256_GCM)
        run = encrypt ? manager->gcm256_enc : manager->gcm256_dec;
    else if (op->cipher == CIPHER_AES_128_GCM)
        run = encrypt ? manager->gcm128_enc : manager->gcm128_dec;
    else if (op->cipher == CIPHER_AES_192_GCM)
        run = encrypt ? manager->gcm192_enc : manager->gcm192_dec;
    else
        return run_chacha(manager, op, encrypt, tag);
    run((const struct gcm_key_data *)op->key, &context, op->data, aead_source(op), op->length,
        op->nonce, op->aad, op->aad_length, tag, AEAD_TAG);
    return true;
}

static bool tags_equal(const uint8_t *one, const uint8_t *other)
{
    __m128i same = _mm_cmpeq_epi8(_mm_loadu_si128((const __m128i *)one),
                                  _mm_loadu_si128((const __m128i *)other));

    return _mm_movemask_epi8(same) == 0xffff;
}

// For the ciphers that do not fetch the next packet as they go.
static void run_other(struct crypto *crypto, struct aead_op *op, const struct aead_op *next,
                      bool encrypt)
{
    uint8_t tag[AEAD_TAG];

    for (size_t at = 0; next != op && at < next->length && at < FETCHED_MAX; at += CACHE_LINE) {
        __builtin_prefetch(aead_source(next) + at);
        if (next->source)
            __builtin_prefetch(next->data + at);
    }
    if (encrypt)
        op->sound = run_library(crypto->manager, op, true, op->tag);
    else
        op->sound = run_library(crypto->manager, op, false, tag) && tags_equal(tag, op->tag);
}

static ALWAYS_INLINE bool run_burst(struct crypto *crypto, struct aead_op *ops, unsigned count,
                                    bool encrypt)
{
    const struct aead_op *end = ops + count, *ahead = ops;
    bool own_gcm = crypto->own_gcm, avx512 = crypto->avx512, sound = true;

    for (; ahead < end && ahead - ops < KEYS_AHEAD; ahead++)
        if (ahead == ops || ahead->key != ahead[-1].key)
            fetch_key(crypto, ahead, true);
    for (struct aead_op *op = ops; op < end; op++) {
        const struct aead_op *next = op + 1 < end ? op + 1 : op;

        if (ahead < end) {
            if (ahead->key != ahead[-1].key)
                fetch_key(crypto, ahead, false);
            ahead++;
        }
        if (unlikely(!own_gcm || op->cipher == CIPHER_CHACHA20_POLY1305))
            run_other(crypto, op, next, encrypt);
        else if (avx512)
            (encrypt ? gcm_avx512_encrypt : gcm_avx512_decrypt)(op, next);
        else
            (encrypt ? gcm_vaes_encrypt : gcm_vaes_decrypt)(op, next);
        sound &= op->sound;
    }
    return sound;
}

bool aead_encrypt(struct crypto *crypto, struct aead_op *ops, unsigned count)
{
    return run_burst(crypto, ops, count, true);
}

bool aead_decrypt(struct crypto *crypto, struct aead_op *ops, unsigned count)
{
    return run_burst(crypto, ops, count, false);
}

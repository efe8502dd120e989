// The method and the key are gcm_vaes.c's. Masks deal with the last bytes.
#include "dataplane/crypto/gcm_avx512.h"

#include <immintrin.h>

#include "dataplane/crypto/gcm_cursor.h"
#include "dataplane/crypto/gcm_vaes.h"

#define WIDE \
    __attribute__((target("avx512f,avx512vl,avx512bw,bmi2,prfchw,aes,pclmul,vaes,vpclmulqdq")))
#define INLINE static inline __attribute__((always_inline)) WIDE
#define UNROLL _Pragma("GCC unroll 16")

#define BLOCK 16
#define VECTOR 64
#define VECTORS 4
#define CHUNK (VECTORS * VECTOR)

// One packet on its way.
struct gcm_pass {
    const struct gcm_vaes_key *key;
    struct gcm_cursor at;
    __m512i counter;           // the next four counter blocks, reversed
    __m512i low, middle, high; // a 256-bit product in each lane, as overlapping parts
};

INLINE __m512i spread(const void *block)
{
    return _mm512_broadcast_i32x4(_mm_loadu_si128(block));
}

INLINE __m512i reverse(__m512i blocks)
{
    return _mm512_shuffle_epi8(blocks,
                               _mm512_set4_epi32(0x00010203, 0x04050607, 0x08090a0b, 0x0c0d0e0f));
}

INLINE __m128i reverse_block(__m128i block)
{
    return _mm_shuffle_epi8(block, _mm_set_epi32(0x00010203, 0x04050607, 0x08090a0b, 0x0c0d0e0f));
}

INLINE const uint8_t *power(const struct gcm_pass *pass, size_t exponent)
{
    return pass->key->powers[GCM_VAES_POWERS - exponent];
}

// With `first`, the sum starts afresh.
INLINE void multiply_add(struct gcm_pass *pass, __m512i blocks, const uint8_t *powers, bool first)
{
    __m512i by = _mm512_loadu_si512(powers);
    __m512i low = _mm512_clmulepi64_epi128(blocks, by, 0x00);
    __m512i one = _mm512_clmulepi64_epi128(blocks, by, 0x01);
    __m512i other = _mm512_clmulepi64_epi128(blocks, by, 0x10);
    __m512i high = _mm512_clmulepi64_epi128(blocks, by, 0x11);

    if (first)
        pass->low = pass->middle = pass->high = _mm512_setzero_si512();
    pass->low ^= low;
    pass->middle ^= one ^ other;
    pass->high ^= high;
}

INLINE __m256i fold(__m512i lanes)
{
    return _mm512_castsi512_si256(lanes) ^ _mm512_extracti64x4_epi64(lanes, 1);
}

// Reduces both lanes and adds them.
INLINE __m128i reduce(__m256i low, __m256i middle, __m256i high)
{
    const __m256i polynomial = _mm256_set1_epi64x((long long)0xc200000000000000);

    middle ^= _mm256_shuffle_epi32(low, 0x4e) ^ _mm256_clmulepi64_epi128(low, polynomial, 0);
    high ^= _mm256_shuffle_epi32(middle, 0x4e) ^ _mm256_clmulepi64_epi128(middle, polynomial, 0);
    return _mm256_castsi256_si128(high) ^ _mm256_extracti128_si256(high, 1);
}

// Adds the products of two more blocks to the sum, and reduces it.
INLINE __m128i reduce_with(const struct gcm_pass *pass, __m256i blocks, __m256i by)
{
    return reduce(fold(pass->low) ^ _mm256_clmulepi64_epi128(blocks, by, 0x00),
                  fold(pass->middle) ^ _mm256_clmulepi64_epi128(blocks, by, 0x01) ^
                      _mm256_clmulepi64_epi128(blocks, by, 0x10),
                  fold(pass->high) ^ _mm256_clmulepi64_epi128(blocks, by, 0x11));
}

INLINE void aes_start(struct gcm_pass *pass, __m512i *state, int count)
{
    __m512i first = spread(pass->key->round_keys[0]);

    UNROLL
    for (int i = 0; i < count; i++) {
        state[i] = reverse(pass->counter) ^ first;
        pass->counter = _mm512_add_epi32(pass->counter, _mm512_set4_epi32(0, 0, 0, 4));
    }
}

// `extra` is one more block that goes through the rounds, or NULL.
INLINE void aes_rounds(const struct gcm_pass *pass, int from, int to, __m512i *state, int count,
                       __m128i *extra)
{
    UNROLL
    for (int round = from; round < to; round++) {
        __m512i key = spread(pass->key->round_keys[round]);

        UNROLL
        for (int i = 0; i < count; i++)
            state[i] = _mm512_aesenc_epi128(state[i], key);
        if (extra)
            *extra = _mm_aesenc_si128(*extra, _mm512_castsi512_si128(key));
    }
}

// Runs every round from `round`, which is 10 at most, but the last. Returns that one's key.
INLINE __m512i aes_rest(const struct gcm_pass *pass, int round, __m512i *state, int count,
                        __m128i *extra)
{
    aes_rounds(pass, round, 10, state, count, extra);
    if (pass->key->rounds > 10)
        aes_rounds(pass, 10, 12, state, count, extra);
    if (pass->key->rounds > 12)
        aes_rounds(pass, 12, 14, state, count, extra);
    return spread(pass->key->round_keys[pass->key->rounds]);
}

INLINE void hash_step(struct gcm_pass *pass, __m128i hash, const uint8_t *chunk, int index)
{
    __m512i blocks = reverse(_mm512_loadu_si512(chunk + index * VECTOR));

    if (index == 0)
        blocks ^= _mm512_zextsi128_si512(hash);
    multiply_add(pass, blocks, power(pass, 4 * (VECTORS - index)), index == VECTORS - 1);
}

// Applies the key stream to a chunk. Between its rounds it hashes `hashed`, if `hashing`.
INLINE __m128i crypt_chunk(struct gcm_pass *pass, __m128i hash, const uint8_t *hashed, bool hashing)
{
    __m512i state[VECTORS];

    aes_start(pass, state, VECTORS);
    UNROLL
    for (int i = 0; i < VECTORS; i++) {
        aes_rounds(pass, 2 * i + 1, 2 * i + 3, state, VECTORS, NULL);
        cursor_fetch(&pass->at, i);
        if (hashing)
            hash_step(pass, hash, hashed, VECTORS - 1 - i);
    }
    if (hashing)
        hash = reduce(fold(pass->low), fold(pass->middle), fold(pass->high));

    __m512i last = aes_rest(pass, 2 * VECTORS + 1, state, VECTORS, NULL);

    UNROLL
    for (int i = 0; i < VECTORS; i++)
        _mm512_storeu_si512(pass->at.to + i * VECTOR,
                            _mm512_aesenclast_epi128(
                                state[i], last ^ _mm512_loadu_si512(pass->at.from + i * VECTOR)));
    cursor_advance(&pass->at, CHUNK);
    // Or the round keys would be copied to the stack ahead of the loop.
    __asm__ volatile("" ::: "memory");
    return hash;
}

INLINE __m128i crypt_chunks(struct gcm_pass *pass, size_t count, __m128i hash, bool encrypt)
{
    if (!encrypt) {
        for (; count > 0; count--)
            hash = crypt_chunk(pass, hash, pass->at.from, true);
        return hash;
    }
    crypt_chunk(pass, hash, NULL, false);
    while (--count > 0)
        hash = crypt_chunk(pass, hash, pass->at.to - CHUNK, true);
    UNROLL
    for (int i = VECTORS - 1; i >= 0; i--)
        hash_step(pass, hash, pass->at.to - CHUNK, i);
    return reduce(fold(pass->low), fold(pass->middle), fold(pass->high));
}

// Handles the last bytes, which need `count` vectors, and leaves their hash in the sum.
// Returns `first`, encrypted, which masks the tag.
INLINE __m128i crypt_tail(struct gcm_pass *pass, __m128i first, size_t length, int count,
                          bool encrypt)
{
    // The last vector's powers may run on into the round keys, but only beside blocks of zeros.
    const uint8_t *powers = power(pass, (length + BLOCK - 1) / BLOCK + 1);
    __m512i state[VECTORS];

    aes_start(pass, state, count);
    first ^= _mm_loadu_si128((const void *)pass->key->round_keys[0]);

    __m512i last = aes_rest(pass, 1, state, count, &first);

    UNROLL
    for (int i = 0; i < count; i++) {
        __mmask64 bytes = i + 1 < count ? ~0ULL : _bzhi_u64(~0ULL, (unsigned)length - i * VECTOR);
        __m512i in = _mm512_maskz_loadu_epi8(bytes, pass->at.from + i * VECTOR);
        __m512i out = _mm512_aesenclast_epi128(state[i], last ^ in);

        _mm512_mask_storeu_epi8(pass->at.to + i * VECTOR, bytes, out);
        multiply_add(pass, reverse(encrypt ? _mm512_maskz_mov_epi8(bytes, out) : in),
                     powers + i * VECTOR, i == 0);
        cursor_fetch(&pass->at, i);
    }
    cursor_fetch(&pass->at, count);
    return _mm_aesenclast_si128(first, _mm512_castsi512_si128(last));
}

// Returns the tag.
INLINE __m128i crypt_packet(const struct aead_op *op, const struct aead_op *next, bool encrypt)
{
    __m128i first = _mm_loadu_si128((const void *)op->nonce) | _mm_set_epi32(0x01000000, 0, 0, 0);
    struct gcm_pass pass = {(const struct gcm_vaes_key *)op->key, cursor_start(op, next),
                            _mm512_add_epi32(_mm512_broadcast_i32x4(reverse_block(first)),
                                             _mm512_set_epi64(0, 4, 0, 3, 0, 2, 0, 1))};
    __m128i lengths = _mm_set_epi64x(op->aad_length * 8LL, op->length * 8LL);
    __m128i hash = reverse_block(_mm_loadu_si128((const void *)op->aad));
    __m128i hash_key = _mm_loadu_si128((const void *)power(&pass, 1)), mask;
    size_t rest = op->length % CHUNK;
    // A short packet's additional data joins the one and only reduction, a power higher.
    size_t exponent = (rest + BLOCK - 1) / BLOCK + 2;

    if (op->length >= CHUNK) {
        hash = reduce_with(&pass, _mm256_zextsi128_si256(hash), _mm256_zextsi128_si256(hash_key));
        hash = crypt_chunks(&pass, op->length / CHUNK, hash, encrypt);
        exponent--;
    }
    if (rest <= VECTOR)
        mask = crypt_tail(&pass, first, rest, 1, encrypt);
    else if (rest <= 2 * VECTOR)
        mask = crypt_tail(&pass, first, rest, 2, encrypt);
    else if (rest <= 3 * VECTOR)
        mask = crypt_tail(&pass, first, rest, 3, encrypt);
    else
        mask = crypt_tail(&pass, first, rest, VECTORS, encrypt);
    hash = reduce_with(
        &pass, _mm256_set_m128i(lengths, hash),
        _mm256_set_m128i(hash_key, _mm_loadu_si128((const void *)power(&pass, exponent))));
    return reverse_block(hash) ^ mask;
}

WIDE void gcm_avx512_encrypt(struct aead_op *op, const struct aead_op *next)
{
    _mm_storeu_si128((__m128i *)op->tag, crypt_packet(op, next, true));
    op->sound = true;
}

WIDE void gcm_avx512_decrypt(struct aead_op *op, const struct aead_op *next)
{
    __m128i difference = crypt_packet(op, next, false) ^ _mm_loadu_si128((const void *)op->tag);

    op->sound = _mm_testz_si128(difference, difference);
}

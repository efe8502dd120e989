// GHASH is computed as POLYVAL on byte-reversed blocks (RFC 8452, appendix A), so that no bits need
// reflecting. Products are summed unreduced, and reduced once for every 256 bytes. Karatsuba
// multiplication would gain 5% at most, and needs a larger key.
#include "dataplane/crypto/gcm_vaes.h"

#include <immintrin.h>

#include "dataplane/crypto/gcm_cursor.h"

#define WIDE __attribute__((target("avx2,prfchw,aes,pclmul,vaes,vpclmulqdq")))
#define INLINE static inline __attribute__((always_inline)) WIDE
#define UNROLL _Pragma("GCC unroll 16")

#define BLOCK 16
#define VECTOR 32
#define VECTORS 8 // enough independent work to hide the latency of an AES round
#define CHUNK (VECTORS * VECTOR)

// A 256-bit product in each lane, as three overlapping parts.
struct product {
    __m256i low, middle, high;
};

INLINE __m128i load_block(const void *from)
{
    return _mm_loadu_si128(from);
}

INLINE __m256i load_vector(const void *from)
{
    return _mm256_loadu_si256(from);
}

INLINE __m256i widen(__m128i block)
{
    return _mm256_zextsi128_si256(block);
}

INLINE __m256i reverse(__m256i blocks)
{
    const __m128i order = _mm_set_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);

    return _mm256_shuffle_epi8(blocks, _mm256_broadcastsi128_si256(order));
}

INLINE __m128i reverse_block(__m128i block)
{
    return _mm256_castsi256_si128(reverse(_mm256_castsi128_si256(block)));
}

INLINE const uint8_t *power(const struct gcm_vaes_key *key, size_t exponent)
{
    return key->powers[GCM_VAES_POWERS - exponent];
}

INLINE void multiply_add(struct product *sum, __m256i blocks, __m256i powers)
{
    sum->low ^= _mm256_clmulepi64_epi128(blocks, powers, 0x00);
    sum->middle ^= _mm256_clmulepi64_epi128(blocks, powers, 0x01);
    sum->middle ^= _mm256_clmulepi64_epi128(blocks, powers, 0x10);
    sum->high ^= _mm256_clmulepi64_epi128(blocks, powers, 0x11);
    // Left alone, the compiler puts off the additions, and spills every product to the stack.
    __asm__("" : "+x"(sum->low), "+x"(sum->middle), "+x"(sum->high));
}

// Reduces both lanes and adds them.
INLINE __m128i reduce(struct product sum)
{
    const __m256i polynomial = _mm256_set1_epi64x((long long)0xc200000000000000);

    sum.middle ^=
        _mm256_shuffle_epi32(sum.low, 0x4e) ^ _mm256_clmulepi64_epi128(sum.low, polynomial, 0);
    sum.high ^= _mm256_shuffle_epi32(sum.middle, 0x4e) ^
                _mm256_clmulepi64_epi128(sum.middle, polynomial, 0);
    return _mm256_castsi256_si128(sum.high) ^ _mm256_extracti128_si256(sum.high, 1);
}

INLINE __m128i multiply(__m128i one, __m128i other)
{
    struct product sum = {0};

    multiply_add(&sum, widen(one), widen(other));
    return reduce(sum);
}

INLINE __m256i round_key(const struct gcm_vaes_key *key, size_t round)
{
    return _mm256_broadcastsi128_si256(load_block(key->round_keys[round]));
}

// `counter` holds the next two counter blocks, reversed so that they can be added to.
INLINE void aes_start(const struct gcm_vaes_key *key, __m256i *counter, __m256i *state, int count)
{
    __m256i first = round_key(key, 0);

    UNROLL
    for (int i = 0; i < count; i++) {
        state[i] = reverse(*counter) ^ first;
        *counter = _mm256_add_epi32(*counter, _mm256_set_epi32(0, 0, 0, 2, 0, 0, 0, 2));
    }
}

INLINE void aes_round(const struct gcm_vaes_key *key, int round, __m256i *state, int count)
{
    __m256i this_key = round_key(key, round);

    UNROLL
    for (int i = 0; i < count; i++)
        state[i] = _mm256_aesenc_epi128(state[i], this_key);
}

// Runs every round from `round`, which is 10 at most.
INLINE void aes_finish(const struct gcm_vaes_key *key, int round, __m256i *state, int count)
{
    UNROLL
    for (; round < 10; round++)
        aes_round(key, round, state, count);
    if (key->rounds > 10) {
        aes_round(key, 10, state, count);
        aes_round(key, 11, state, count);
    }
    if (key->rounds > 12) {
        aes_round(key, 12, state, count);
        aes_round(key, 13, state, count);
    }

    __m256i last = round_key(key, key->rounds);

    UNROLL
    for (int i = 0; i < count; i++)
        state[i] = _mm256_aesenclast_epi128(state[i], last);
}

WIDE void gcm_vaes_init(struct gcm_vaes_key *key, unsigned rounds)
{
    const __m128i polynomial = _mm_set_epi64x((long long)0xc200000000000000, 1);
    __m256i zero = round_key(key, 0);

    key->rounds = rounds;
    aes_finish(key, 1, &zero, 1);

    // The hash key times x: shift it left, and fold the bit that falls off back in.
    __m128i hash_key = reverse_block(_mm256_castsi256_si128(zero));
    __m128i overflow = _mm_srai_epi32(_mm_shuffle_epi32(hash_key, 0xff), 31);

    hash_key = _mm_slli_epi64(hash_key, 1) ^ _mm_slli_si128(_mm_srli_epi64(hash_key, 63), 8) ^
               (overflow & polynomial);

    __m128i next = hash_key;

    for (int i = GCM_VAES_POWERS - 1; i >= 0; i--) {
        _mm_storeu_si128((__m128i *)key->powers[i], next);
        next = multiply(next, hash_key);
    }
}

INLINE void hash_step(const struct gcm_vaes_key *key, struct product *sum, __m128i hash,
                      const uint8_t *chunk, int index)
{
    __m256i blocks = reverse(load_vector(chunk + index * VECTOR));

    if (index == 0)
        blocks ^= widen(hash);
    multiply_add(sum, blocks, load_vector(power(key, 2 * (VECTORS - index))));
}

INLINE __m128i hash_chunk(const struct gcm_vaes_key *key, __m128i hash, const uint8_t *chunk)
{
    struct product sum = {0};

    UNROLL
    for (int i = VECTORS - 1; i >= 0; i--)
        hash_step(key, &sum, hash, chunk, i);
    return reduce(sum);
}

// Applies the key stream to a chunk. Between its rounds it hashes `hashed`, if `hashing`: the two
// kinds of work use different parts of the core.
INLINE __m128i crypt_chunk(const struct gcm_vaes_key *key, __m256i *counter, struct gcm_cursor *at,
                           __m128i hash, const uint8_t *hashed, bool hashing)
{
    __m256i state[VECTORS];
    struct product sum = {0};

    aes_start(key, counter, state, VECTORS);
    UNROLL
    for (int i = 0; i < VECTORS; i++) {
        aes_round(key, i + 1, state, VECTORS);
        if (i % 2 == 0)
            cursor_fetch(at, i / 2);
        if (hashing)
            hash_step(key, &sum, hash, hashed, VECTORS - 1 - i);
    }
    if (hashing)
        hash = reduce(sum);
    aes_finish(key, VECTORS + 1, state, VECTORS);
    UNROLL
    for (int i = 0; i < VECTORS; i++)
        _mm256_storeu_si256((__m256i *)at->to + i, state[i] ^ load_vector(at->from + i * VECTOR));
    cursor_advance(at, CHUNK);
    // Or the round keys would be copied to the stack ahead of the loop.
    __asm__ volatile("" ::: "memory");
    return hash;
}

INLINE __m128i crypt_chunks(const struct gcm_vaes_key *key, __m256i *counter, struct gcm_cursor *at,
                            size_t count, __m128i hash, bool encrypt)
{
    if (!encrypt) {
        for (; count > 0; count--)
            hash = crypt_chunk(key, counter, at, hash, at->from, true);
        return hash;
    }
    crypt_chunk(key, counter, at, hash, NULL, false);
    while (--count > 0)
        hash = crypt_chunk(key, counter, at, hash, at->to - CHUNK, true);
    return hash_chunk(key, hash, at->to - CHUNK);
}

// Applies `stream` to 1 to 15 bytes, and returns their ciphertext, padded with zeros.
INLINE __m128i crypt_bytes(const uint8_t *from, uint8_t *to, size_t length, __m128i stream,
                           bool encrypt)
{
    uint64_t key = (uint64_t)_mm_cvtsi128_si64(stream);
    uint64_t whole = 0;
    uint64_t part = 0;
    unsigned shift = 0;

    if (length & 8) {
        memcpy(&whole, from, 8);

        uint64_t out = whole ^ key;

        memcpy(to, &out, 8);
        whole = encrypt ? out : whole;
        key = (uint64_t)_mm_extract_epi64(stream, 1);
        from += 8;
        to += 8;
    }
    UNROLL
    for (size_t size = 4; size > 0; size /= 2) {
        if (!(length & size))
            continue;

        uint32_t in = 0;

        memcpy(&in, from, size);

        uint32_t out = (in ^ (uint32_t)(key >> shift)) & (UINT32_MAX >> (32 - 8 * size));

        memcpy(to, &out, size);
        part |= (uint64_t)(encrypt ? out : in) << shift;
        shift += 8 * size;
        from += size;
        to += size;
    }
    return length & 8 ? _mm_set_epi64x((long long)part, (long long)whole)
                      : _mm_cvtsi64_si128((long long)part);
}

// The same for 1 to 31 bytes.
INLINE __m256i crypt_partial(const uint8_t *from, uint8_t *to, size_t length, __m256i stream,
                             bool encrypt)
{
    __m128i first = _mm256_castsi256_si128(stream);

    if (length < BLOCK)
        return widen(crypt_bytes(from, to, length, first, encrypt));

    __m128i in = load_block(from);
    __m128i out = in ^ first;

    _mm_storeu_si128((__m128i *)to, out);
    first = encrypt ? out : in;
    if (length == BLOCK)
        return widen(first);
    return _mm256_set_m128i(crypt_bytes(from + BLOCK, to + BLOCK, length - BLOCK,
                                        _mm256_extracti128_si256(stream, 1), encrypt),
                            first);
}

// Handles the last bytes, which fit in `count` vectors, and adds their hash to `sum`.
// Returns the encrypted first counter block, which masks the tag.
INLINE __m128i crypt_tail(const struct gcm_vaes_key *key, __m256i counter, __m128i first,
                          struct gcm_cursor at, size_t length, struct product *sum, int count,
                          bool encrypt)
{
    const uint8_t *powers = power(key, (length + BLOCK - 1) / BLOCK + 1);
    __m256i state[VECTORS + 1];

    UNROLL
    for (int line = 0; line <= (count + 1) / 2; line++)
        cursor_fetch(&at, line);
    aes_start(key, &counter, state, count);
    state[count] = widen(first) ^ round_key(key, 0);
    aes_finish(key, 1, state, count + 1);

    __m256i stream = state[0];

    UNROLL
    for (int i = 0; i < count; i++) {
        stream = state[i];
        if (length < VECTOR)
            break;

        __m256i in = load_vector(at.from);
        __m256i out = in ^ stream;

        _mm256_storeu_si256((__m256i *)at.to, out);
        multiply_add(sum, reverse(encrypt ? out : in), load_vector(powers));
        at.from += VECTOR;
        at.to += VECTOR;
        powers += VECTOR;
        length -= VECTOR;
    }
    if (length > 0)
        multiply_add(sum, reverse(crypt_partial(at.from, at.to, length, stream, encrypt)),
                     load_vector(powers));
    return _mm256_castsi256_si128(state[count]);
}

// Returns the tag.
INLINE __m128i crypt_packet(const struct aead_op *op, const struct aead_op *next, bool encrypt)
{
    const struct gcm_vaes_key *key = (const struct gcm_vaes_key *)op->key;
    __m128i first = load_block(op->nonce) | _mm_set_epi32(0x01000000, 0, 0, 0);
    __m256i counter = _mm256_add_epi32(reverse(_mm256_broadcastsi128_si256(first)),
                                       _mm256_set_epi32(0, 0, 0, 2, 0, 0, 0, 1));
    __m128i lengths = _mm_set_epi64x(op->aad_length * 8LL, op->length * 8LL);
    __m128i hash = reverse_block(load_block(op->aad));
    size_t rest = op->length % CHUNK;
    struct gcm_cursor at = cursor_start(op, next);
    // A short packet's additional data joins the one and only reduction, a power higher.
    size_t exponent = (rest + BLOCK - 1) / BLOCK + 2;

    if (op->length >= CHUNK) {
        hash = multiply(hash, load_block(power(key, 1)));
        hash = crypt_chunks(key, &counter, &at, op->length / CHUNK, hash, encrypt);
        exponent--;
    }

    struct product sum = {0};
    __m128i mask;

    if (rest <= 2 * VECTOR)
        mask = crypt_tail(key, counter, first, at, rest, &sum, 2, encrypt);
    else if (rest <= 5 * VECTOR)
        mask = crypt_tail(key, counter, first, at, rest, &sum, 5, encrypt);
    else
        mask = crypt_tail(key, counter, first, at, rest, &sum, VECTORS, encrypt);
    multiply_add(&sum, _mm256_set_m128i(lengths, hash),
                 _mm256_set_m128i(load_block(power(key, 1)), load_block(power(key, exponent))));
    return reverse_block(reduce(sum)) ^ mask;
}

WIDE void gcm_vaes_encrypt(struct aead_op *op, const struct aead_op *next)
{
    _mm_storeu_si128((__m128i *)op->tag, crypt_packet(op, next, true));
    op->sound = true;
}

WIDE void gcm_vaes_decrypt(struct aead_op *op, const struct aead_op *next)
{
    __m128i difference = crypt_packet(op, next, false) ^ load_block(op->tag);

    op->sound = _mm_testz_si128(difference, difference);
}

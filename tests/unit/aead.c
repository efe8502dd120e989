// Every AEAD cipher against OpenSSL, at every length that matters, on every instruction set here.
#include "dataplane/crypto/aead.h"

#include <errno.h>
#include <stdlib.h>

#include "dataplane/crypto/engine.h"
#include "tests/unit/channel_reference.h"

// The buffers are exactly as long as the data, so that a sanitizer sees any byte too many.
static void check_length(struct crypto *crypto, enum cipher cipher, uint32_t length)
{
    uint8_t *clear = malloc(length + 1), *expected = malloc(length + 1);
    uint8_t *buffer = malloc(length + 1);
    uint8_t secret[32], tag[AEAD_TAG], expected_tag[AEAD_TAG];
    struct aead_key key;
    struct aead_op op = {.key = &key, .data = buffer + 1, .tag = tag, .length = length};

    op.cipher = cipher;
    op.aad_length = 4 + 4 * seeded_below(3);
    seeded_fill(secret, sizeof(secret));
    seeded_fill(op.nonce, AEAD_NONCE);
    seeded_fill(op.aad, op.aad_length);
    seeded_fill(clear, length);
    memcpy(expected, clear, length);
    memcpy(op.data, clear, length);
    aead_key_init(crypto, &key, cipher, secret);
    reference_encrypt(cipher, secret, op.nonce, op.aad, op.aad_length, expected, (int)length,
                      expected_tag);

    aead_encrypt(crypto, &op, 1);
    assert_true(op.sound);
    assert_memory_equal(op.data, expected, length);
    assert_memory_equal(tag, expected_tag, AEAD_TAG);
    aead_decrypt(crypto, &op, 1);
    assert_true(op.sound);
    assert_memory_equal(op.data, clear, length);

    // From elsewhere, which it leaves as it was.
    memset(op.data, 0, length);
    op.source = clear;
    aead_encrypt(crypto, &op, 1);
    assert_memory_equal(op.data, expected, length);
    op.source = expected;
    aead_decrypt(crypto, &op, 1);
    assert_true(op.sound);
    assert_memory_equal(op.data, clear, length);
    op.source = NULL;

    uint32_t at = seeded_below(length + AEAD_TAG);

    memcpy(op.data, expected, length);
    *(at < length ? &op.data[at] : &tag[at - length]) ^= 1 << seeded_below(8);
    aead_decrypt(crypto, &op, 1);
    assert_false(op.sound);
    free(clear);
    free(expected);
    free(buffer);
}

static void check_engine(struct crypto *crypto)
{
    static const uint32_t long_ones[] = {1420, 1500, 4064, 4096, 4097, 9000, CHANNEL_PACKET_MAX};

    for (enum cipher cipher = 0; cipher < CIPHER_COUNT; cipher++) {
        if (!cipher_table[cipher].aead)
            continue;
        for (uint32_t length = 0; length <= 1040; length++)
            check_length(crypto, cipher, length);
        for (size_t i = 0; i < ARRAY_SIZE(long_ones); i++)
            check_length(crypto, cipher, long_ones[i]);
    }
}

static void matches_openssl(void **state)
{
    assert_int_equal(crypto_set_isa(CRYPTO_ISA_SSE), 0);
    for (enum crypto_isa isa = 0; isa < CRYPTO_ISA_COUNT; isa++) {
        if (crypto_set_isa(isa) < 0)
            continue;

        struct crypto *crypto = crypto_new();

        check_engine(crypto);
        // Ours and the library's are tested whichever was chosen.
        if (isa == CRYPTO_ISA_VAES || crypto->avx512) {
            crypto->own_gcm = !crypto->own_gcm;
            crypto->avx512 = false;
            check_engine(crypto);
        }
        crypto_free(crypto);
    }
}

static void our_gcm_stands_in_only_where_it_is_faster(void **state)
{
    for (enum crypto_isa isa = 0; isa < CRYPTO_ISA_COUNT; isa++) {
        if (crypto_set_isa(isa) < 0)
            continue;

        struct crypto *crypto = crypto_new();
        Dl_info chosen = {0};

        dladdr((void *)crypto->manager->gcm128_dec, &chosen);
        assert_non_null(chosen.dli_sname);
        bool vaes = strstr(chosen.dli_sname, "vaes");

        assert_int_equal(crypto->avx512, isa == CRYPTO_ISA_AVX512 && vaes);
        assert_int_equal(crypto->own_gcm, crypto->avx512 || (isa == CRYPTO_ISA_VAES && !vaes));
        crypto_free(crypto);
    }
}

static void the_environment_narrows_the_choice(void **state)
{
    setenv("PENSTOCK_ISA", "sse", 1);
    assert_int_equal(crypto_init(), 0);
    assert_int_equal(crypto_get_isa(), CRYPTO_ISA_SSE);
    setenv("PENSTOCK_ISA", "mmx", 1);
    assert_int_equal(crypto_init(), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_openssl),
        cmocka_unit_test(our_gcm_stands_in_only_where_it_is_faster),
        cmocka_unit_test(the_environment_narrows_the_choice),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

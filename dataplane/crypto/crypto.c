#include "dataplane/crypto/crypto.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>

#include "dataplane/crypto/engine.h"

static const struct {
    const char *name;
    uint64_t features;
    void (*init)(IMB_MGR *manager);
} isas[CRYPTO_ISA_COUNT] = {
    [CRYPTO_ISA_SSE] = {"SSE", IMB_CPUFLAGS_SSE, init_mb_mgr_sse},
    [CRYPTO_ISA_AVX] = {"AVX", IMB_CPUFLAGS_AVX, init_mb_mgr_avx},
    [CRYPTO_ISA_AVX2] = {"AVX2", IMB_CPUFLAGS_AVX2, init_mb_mgr_avx2},
    [CRYPTO_ISA_VAES] = {"VAES", IMB_CPUFLAGS_AVX2 | IMB_FEATURE_VAES | IMB_FEATURE_VPCLMULQDQ,
                         init_mb_mgr_avx2},
    [CRYPTO_ISA_AVX512] = {"AVX512", IMB_CPUFLAGS_AVX512, init_mb_mgr_avx512},
};

static enum crypto_isa chosen;

static bool has(uint64_t wanted)
{
    uint64_t features = imb_get_feature_flags();

    // The library asks the CPU alone, but the kernel must also save the wide registers.
    if (!__builtin_cpu_supports("avx"))
        features &= ~IMB_FEATURE_AVX;
    if (!__builtin_cpu_supports("avx512f"))
        features &= ~IMB_FEATURE_AVX512F;
    return (features & wanted) == wanted;
}

int crypto_set_isa(enum crypto_isa isa)
{
    if (!has(isas[isa].features))
        return -ENOTSUP;
    chosen = isa;
    return 0;
}

// Setting a manager up has the library check its ciphers and hashes against known answers.
static int make_manager(IMB_MGR **made)
{
    const uint64_t verdict = IMB_FEATURE_SELF_TEST | IMB_FEATURE_SELF_TEST_PASS;
    IMB_MGR *manager = alloc_mb_mgr(0);

    if (!manager)
        return -ENOMEM;
    isas[chosen].init(manager);
    if ((manager->features & verdict) == IMB_FEATURE_SELF_TEST) {
        free_mb_mgr(manager);
        return -EIO;
    }
    *made = manager;
    return 0;
}

static int test_library(void)
{
    IMB_MGR *manager;
    int error = make_manager(&manager);

    if (!error)
        free_mb_mgr(manager);
    return error;
}

const char *crypto_explain(int error)
{
    switch (error) {
    case -ENOTSUP:
        return "This CPU has no AES-NI, which the dataplane needs. In a virtual machine, pass the "
               "host's CPU model through";
    case -EINVAL:
        return "PENSTOCK_ISA names no instruction set";
    case -EIO:
        return "intel-ipsec-mb failed its self-test, so its ciphers cannot be trusted. Reinstall "
               "the library, and suspect the CPU or the memory if it fails again";
    default:
        return "Cannot start the crypto engine";
    }
}

int crypto_init(void)
{
    const char *name = getenv("PENSTOCK_ISA");
    int isa = CRYPTO_ISA_COUNT - 1;

    while (name && isa >= 0 && strcasecmp(name, isas[isa].name) != 0)
        isa--;
    if (isa < 0)
        return -EINVAL;
    for (; isa >= 0; isa--)
        if (crypto_set_isa(isa) == 0)
            return test_library();
    return -ENOTSUP;
}

enum crypto_isa crypto_get_isa(void)
{
    return chosen;
}

const char *crypto_isa_name(enum crypto_isa isa)
{
    return isas[isa].name;
}

struct crypto *crypto_new(void)
{
    struct crypto *crypto = calloc(1, sizeof(*crypto));
    uint8_t seed[16];

    if (!crypto)
        return NULL;
    if (make_manager(&crypto->manager) < 0 || getrandom(seed, sizeof(seed), 0) != sizeof(seed)) {
        crypto_free(crypto);
        return NULL;
    }
    crypto->avx512 = chosen == CRYPTO_ISA_AVX512 && has(isas[CRYPTO_ISA_VAES].features);
    crypto->own_gcm =
        crypto->avx512 || (chosen == CRYPTO_ISA_VAES && !library_chose_vaes_avx2(crypto->manager));
    crypto->key_in_use = chosen >= CRYPTO_ISA_VAES ? LIBRARY_KEY_SIZE : LIBRARY_KEY_HOT;
    crypto_expand_aes(crypto, seed, sizeof(seed), 0, crypto->iv_keys);
    explicit_bzero(seed, sizeof(seed));
    return crypto;
}

void crypto_free(struct crypto *crypto)
{
    if (!crypto)
        return;
    if (crypto->manager)
        free_mb_mgr(crypto->manager);
    explicit_bzero(crypto, sizeof(*crypto));
    free(crypto);
}

// A thread's cryptographic engine. The instruction set is chosen at run time.
#pragma once

// From narrowest to widest. All need AES-NI.
enum crypto_isa {
    CRYPTO_ISA_SSE,
    CRYPTO_ISA_AVX,
    CRYPTO_ISA_AVX2,
    CRYPTO_ISA_VAES, // AVX2 with AES and carry-less multiplication on 256 bits
    CRYPTO_ISA_AVX512,
    CRYPTO_ISA_COUNT,
};

struct crypto;

// Call once, before any thread starts.
// It picks the widest instruction set that the CPU has, or the one that the environment variable
// PENSTOCK_ISA names if that is narrower. Returns 0, -ENOTSUP if the CPU has no AES-NI, -EINVAL if
// the variable names no instruction set, -EIO if intel-ipsec-mb fails its self-test, or -ENOMEM.
int crypto_init(void);
// What to tell the user about such an error.
const char *crypto_explain(int error);

// Changes the instruction set. Engines and keys made earlier must not be used again.
// Returns -ENOTSUP if the CPU lacks it.
int crypto_set_isa(enum crypto_isa isa);
enum crypto_isa crypto_get_isa(void);
const char *crypto_isa_name(enum crypto_isa isa);

// One for each thread that makes keys, seals or opens. Returns NULL on failure.
struct crypto *crypto_new(void);
void crypto_free(struct crypto *crypto);

// A provider that passes everything on to the default one, with two changes.
//
// For each certificate that it reads, OpenSSL 3.0 matches every decoder it has against every type
// of key, which takes longer than checking the signature. Only the decoders of public keys are
// listed here.
//
// It also multiplies a peer's key share by the order of the curve, to see that it lies in the right
// subgroup. On the NIST curves every point does (RFC 8446, section 4.2.8.2), so the check that the
// point is on the curve, which stays, is the whole test.
#include "control/auth/lean.h"

#include <openssl/core_dispatch.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/provider.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define PROVIDER "penstock-lean"
#define LIST_MAX 64

// Written once, before any handshake.
static struct {
    OSSL_PROVIDER *inner;
    OSSL_ALGORITHM decoders[LIST_MAX], key_types[LIST_MAX];
    OSSL_DISPATCH ec_functions[LIST_MAX];
    OSSL_FUNC_keymgmt_validate_fn *validate;
    OSSL_FUNC_keymgmt_get_params_fn *get_params;
} lean;

static bool has_prime_order(const void *key)
{
    char name[32] = "";
    OSSL_PARAM params[] = {
        OSSL_PARAM_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME, name, sizeof(name) - 1), OSSL_PARAM_END};

    return lean.get_params((void *)key, params) &&
           (strcmp(name, SN_X9_62_prime256v1) == 0 || strcmp(name, SN_secp384r1) == 0 ||
            strcmp(name, SN_secp521r1) == 0);
}

static int ec_validate(const void *key, int selection, int kind)
{
    if (selection == OSSL_KEYMGMT_SELECT_PUBLIC_KEY && has_prime_order(key))
        kind = OSSL_KEYMGMT_VALIDATE_QUICK_CHECK;
    return lean.validate(key, selection, kind);
}

static const OSSL_DISPATCH *adapt_ec(const OSSL_DISPATCH *functions)
{
    for (size_t i = 0; functions[i].function_id; i++) {
        if (i == LIST_MAX - 1)
            return functions;
        lean.ec_functions[i] = functions[i];
        if (functions[i].function_id == OSSL_FUNC_KEYMGMT_GET_PARAMS)
            lean.get_params = OSSL_FUNC_keymgmt_get_params(&functions[i]);
        if (functions[i].function_id == OSSL_FUNC_KEYMGMT_VALIDATE) {
            lean.validate = OSSL_FUNC_keymgmt_validate(&functions[i]);
            lean.ec_functions[i].function = (void (*)(void))ec_validate;
        }
    }
    return lean.get_params ? lean.ec_functions : functions;
}

// `names` is a list such as ":RSA:EC:", in which the algorithm's first name is looked for.
static bool is_among(const OSSL_ALGORITHM *algorithm, const char *names)
{
    char first[64];

    snprintf(first, sizeof(first), ":%.*s:", (int)strcspn(algorithm->algorithm_names, ":"),
             algorithm->algorithm_names);
    return strstr(names, first) != NULL;
}

static bool make_lists(void)
{
    const OSSL_ALGORITHM *each;
    size_t decoders = 0, key_types = 0;
    int no_cache;

    each = OSSL_PROVIDER_query_operation(lean.inner, OSSL_OP_DECODER, &no_cache);
    for (; each && each->algorithm_names && decoders < LIST_MAX - 1; each++)
        if (strstr(each->property_definition, "structure=SubjectPublicKeyInfo") &&
            !is_among(each, ":DER:DH:DHX:X25519:X448:SM2:")) // these sign no certificate for TLS
            lean.decoders[decoders++] = *each;

    each = OSSL_PROVIDER_query_operation(lean.inner, OSSL_OP_KEYMGMT, &no_cache);
    for (; each && each->algorithm_names && key_types < LIST_MAX - 1; each++) {
        if (is_among(each, ":DHX:SM2:TLS1-PRF:HKDF:SCRYPT:SIPHASH:POLY1305:CMAC:"))
            continue;
        lean.key_types[key_types] = *each;
        if (is_among(each, ":EC:"))
            lean.key_types[key_types].implementation = adapt_ec(each->implementation);
        key_types++;
    }
    return decoders > 0 && each && !each->algorithm_names;
}

static const OSSL_ALGORITHM *provider_query(void *provider, int operation, int *no_cache)
{
    *no_cache = 0;
    if (operation == OSSL_OP_DECODER)
        return lean.decoders;
    if (operation == OSSL_OP_KEYMGMT)
        return lean.key_types;
    return OSSL_PROVIDER_query_operation(lean.inner, operation, no_cache);
}

static int provider_capabilities(void *provider, const char *name, OSSL_CALLBACK *visit, void *arg)
{
    return OSSL_PROVIDER_get_capabilities(lean.inner, name, visit, arg);
}

static int provider_init(const OSSL_CORE_HANDLE *core, const OSSL_DISPATCH *in,
                         const OSSL_DISPATCH **out, void **provider)
{
    static const OSSL_DISPATCH functions[] = {
        {OSSL_FUNC_PROVIDER_QUERY_OPERATION, (void (*)(void))provider_query},
        {OSSL_FUNC_PROVIDER_GET_CAPABILITIES, (void (*)(void))provider_capabilities},
        {0},
    };

    *out = functions;
    *provider = OSSL_PROVIDER_get0_provider_ctx(lean.inner);
    return 1;
}

static int note_provider(OSSL_PROVIDER *provider, void *arg)
{
    lean.inner = provider;
    return strcmp(OSSL_PROVIDER_get0_name(provider), "default") == 0;
}

OSSL_LIB_CTX *lean_library(void)
{
    static OSSL_LIB_CTX *library;
    static bool tried;

    if (tried)
        return library;
    tried = true;
    if (!OSSL_PROVIDER_do_all(NULL, note_provider, NULL) || !lean.inner ||
        EVP_default_properties_is_fips_enabled(NULL) || !make_lists())
        return NULL;
    library = OSSL_LIB_CTX_new();
    if (library && (!OSSL_PROVIDER_add_builtin(library, PROVIDER, provider_init) ||
                    !OSSL_PROVIDER_load(library, PROVIDER))) {
        OSSL_LIB_CTX_free(library);
        library = NULL;
    }
    return library;
}

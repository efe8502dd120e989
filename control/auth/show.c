#include "control/auth/show.h"

#include <errno.h>
#include <openssl/err.h>

#include "common/util.h"
#include "control/auth/context.h"

void show_ciphers(FILE *out)
{
    fputs("Ciphers for --data-ciphers and --cipher. A static key needs one in CBC mode.\n\n", out);
    for (int i = 0; i < CIPHER_COUNT; i++) {
        const struct cipher_info *cipher = &cipher_table[i];

        if (i == CIPHER_NONE)
            continue;
        fprintf(out, "%s  (%u bit key, ", cipher->name, cipher->key_size * 8U);
        if (i == CIPHER_CHACHA20_POLY1305)
            fputs("stream cipher", out);
        else
            fprintf(out, "%u bit block", cipher->aead ? 128 : cipher->block_size * 8U);
        fprintf(out, "%s)\n",
                cipher->aead              ? ", TLS client/server mode only"
                : cipher->block_size < 16 ? ", insecure: only for old peers"
                                          : "");
    }
}

void show_digests(FILE *out)
{
    fputs("Digests for --auth, which serves CBC ciphers and --tls-auth.\n\n", out);
    for (int i = 0; i < DIGEST_COUNT; i++)
        if (i != DIGEST_NONE)
            fprintf(out, "%s %u bit digest size\n", digest_table[i].name,
                    digest_table[i].size * 8U);
}

void show_groups(FILE *out)
{
    static const char *const modern[] = {"X25519",    "X448",      "ffdhe2048", "ffdhe3072",
                                         "ffdhe4096", "ffdhe6144", "ffdhe8192"};
    SSL_CTX *ssl = SSL_CTX_new(TLS_method());
    EC_builtin_curve curves[128];
    size_t count = EC_get_builtin_curves(curves, ARRAY_SIZE(curves));

    fputs("Groups for --tls-groups and --ecdh-curve.\n\n", out);
    for (size_t i = 0; ssl && i < ARRAY_SIZE(modern); i++)
        if (SSL_CTX_set1_groups_list(ssl, modern[i]))
            fprintf(out, "%s\n", modern[i]);
    for (size_t i = 0; ssl && i < count && i < ARRAY_SIZE(curves); i++)
        if (SSL_CTX_set1_groups_list(ssl, OBJ_nid2sn(curves[i].nid)))
            fprintf(out, "%s\n", OBJ_nid2sn(curves[i].nid));
    SSL_CTX_free(ssl);
    ERR_clear_error();
}

static void show_suites(FILE *out, SSL_CTX *ssl, bool newest)
{
    STACK_OF(SSL_CIPHER) *suites = SSL_CTX_get_ciphers(ssl);

    for (int i = 0; i < sk_SSL_CIPHER_num(suites); i++) {
        const SSL_CIPHER *suite = sk_SSL_CIPHER_value(suites, i);

        if ((SSL_CIPHER_get_kx_nid(suite) == NID_kx_any) != newest)
            continue;
        for (const char *at = SSL_CIPHER_standard_name(suite); at && *at; at++)
            fputc(*at == '_' && !newest ? '-' : *at, out);
        fputc('\n', out);
    }
}

int show_tls(FILE *out, const char *tls_cipher, const char *tls_ciphersuites)
{
    SSL_CTX *ssl = SSL_CTX_new(TLS_method());
    const char *fault = ssl ? tls_set_ciphers(ssl, tls_cipher, tls_ciphersuites) : "OpenSSL";

    if (fault) {
        SSL_CTX_free(ssl);
        return tls_refuse(fault, "it selects no cipher");
    }
    fputs("For TLS 1.3 and newer (--tls-ciphersuites), most preferred first:\n\n", out);
    show_suites(out, ssl, true);
    fputs("\nFor TLS 1.2 and older (--tls-cipher), most preferred first:\n\n", out);
    show_suites(out, ssl, false);
    SSL_CTX_free(ssl);
    return 0;
}

const char *show_library(void)
{
    return OpenSSL_version(OPENSSL_VERSION);
}

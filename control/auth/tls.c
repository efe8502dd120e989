#include "control/auth/tls.h"

#include <errno.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/provider.h>
#include <openssl/rand.h>
#include <stdlib.h>

#include "control/auth/context.h"

#define LIST_MAX 4096
#define CHAIN_DEPTH_MAX 15
#define CHAIN_BYTES_MAX (64 * 1024)

int tls_library_init(const struct config *config)
{
    const struct config_strings *providers = &config->tls.providers;
    uint8_t byte;

    if (!OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG | OPENSSL_INIT_LOAD_SSL_STRINGS, NULL))
        return tls_refuse("OpenSSL", "it cannot start");
    for (unsigned i = 0; i < providers->count; i++) {
        if (!OSSL_PROVIDER_load(NULL, providers->items[i])) {
            log_error("providers: cannot load %s (%s)", providers->items[i], tls_error_text());
            return -EINVAL;
        }
    }
    if (RAND_bytes(&byte, 1) != 1)
        return tls_refuse("OpenSSL", "it has no random numbers; is `default` among the providers?");
    return 0;
}

static const char *cipher_name(char *name)
{
    char standard[128];

    snprintf(standard, sizeof(standard), "%s", name);
    for (char *dash = standard; (dash = strchr(dash, '-'));)
        *dash = '_';

    const char *known = OPENSSL_cipher_name(standard);

    return strcmp(known, "(NONE)") == 0 ? name : known;
}

static const char *group_name(char *name)
{
    return strcmp(name, "secp256r1") == 0 ? "prime256v1" : name;
}

// Respells each name in a list for OpenSSL.
static bool translate(char out[LIST_MAX], const char *list, const char *(*respell)(char *name))
{
    char *copy = strdup(list), *rest = copy;
    size_t length = 0;

    out[0] = '\0';
    for (char *name; length < LIST_MAX && (name = strsep(&rest, ":"));)
        length +=
            snprintf(out + length, LIST_MAX - length, "%s%s", length ? ":" : "", respell(name));
    free(copy);
    return length > 0 && length < LIST_MAX;
}

// Returns NULL, or the name of the directive whose list selects nothing.
static const char *set_ciphers(SSL_CTX *ssl, const char *cipher_list, const char *ciphersuites)
{
    char list[LIST_MAX];

    if (!translate(list, cipher_list ? cipher_list : TLS_DEFAULT_CIPHERS, cipher_name) ||
        !SSL_CTX_set_cipher_list(ssl, list))
        return "tls-cipher";
    if (ciphersuites &&
        (!translate(list, ciphersuites, cipher_name) || !SSL_CTX_set_ciphersuites(ssl, list)))
        return "tls-ciphersuites";
    return NULL;
}

static int set_algorithms(SSL_CTX *ssl, const struct config_tls *config)
{
    const char *profile = config->cert_profile ? config->cert_profile : "legacy";
    bool suite_b = strcmp(profile, "suiteb") == 0;
    char list[LIST_MAX];

    // Before the lists, which may set a level of their own with @SECLEVEL.
    SSL_CTX_set_security_level(ssl, suite_b                             ? 3
                                    : strcmp(profile, "preferred") == 0 ? 2
                                    : strcmp(profile, "insecure") == 0  ? 0
                                                                        : 1);

    const char *fault =
        set_ciphers(ssl, suite_b && !config->cipher_list ? "SUITEB128" : config->cipher_list,
                    config->ciphersuites);

    if (fault)
        return tls_refuse(fault, "the list names no cipher that OpenSSL has; see --show-tls");
    if (config->groups &&
        (!translate(list, config->groups, group_name) || !SSL_CTX_set1_groups_list(ssl, list)))
        return tls_refuse("tls-groups", "OpenSSL does not know a name in it; see --show-groups");
    if (!SSL_CTX_set_min_proto_version(ssl, config->version_min) ||
        !SSL_CTX_set_max_proto_version(ssl, config->version_max))
        return tls_refuse("tls-version-min or tls-version-max", "OpenSSL lacks that version");
    return 0;
}

static int set_dh(SSL_CTX *ssl, const struct config_blob *blob)
{
    BIO *bio = BIO_new_mem_buf(blob->data, (int)blob->size);
    EVP_PKEY *parameters = bio ? PEM_read_bio_Parameters(bio, NULL) : NULL;

    BIO_free(bio);
    if (!parameters)
        return tls_refuse(blob->where, "it holds no valid PEM Diffie-Hellman parameters");
    if (SSL_CTX_set0_tmp_dh_pkey(ssl, parameters))
        return 0;
    EVP_PKEY_free(parameters);
    return tls_refuse(blob->where, "OpenSSL refuses the parameters; `dh none` needs no file");
}

static void set_policy(SSL_CTX *ssl, const struct config_tls *config)
{
    int mode = SSL_VERIFY_PEER;

    if (config->server && config->verify_client_cert == CLIENT_CERT_REQUIRE)
        mode |= SSL_VERIFY_FAIL_IF_NO_PEER_CERT;
    if (config->server && config->verify_client_cert == CLIENT_CERT_NONE)
        mode = SSL_VERIFY_NONE;
    SSL_CTX_set_verify(ssl, mode, NULL);
    SSL_CTX_set_cert_verify_callback(ssl, verify_chain, NULL);
    SSL_CTX_set_verify_depth(ssl, CHAIN_DEPTH_MAX);
    SSL_CTX_set_max_cert_list(ssl, CHAIN_BYTES_MAX);

    // Every key is a full handshake, so nothing is ever resumed.
    SSL_CTX_set_options(ssl, SSL_OP_NO_TICKET | SSL_OP_NO_COMPRESSION | SSL_OP_NO_RENEGOTIATION |
                                 SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_CLEANSE_PLAINTEXT);
    SSL_CTX_clear_options(ssl, SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(ssl, 0);
    SSL_CTX_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
}

static int context_fill(struct tls_context *context, const struct key_access *access)
{
    const struct config_tls *config = &context->config->tls;
    int error = tls_library_init(context->config);

    if (error)
        return error;
    context->ssl = SSL_CTX_new(config->server ? TLS_server_method() : TLS_client_method());
    if (!context->ssl)
        return tls_refuse("OpenSSL", "it cannot make a TLS context");
    set_policy(context->ssl, config);
    error = set_algorithms(context->ssl, config);
    if (!error && config->server && config->dh.data)
        error = set_dh(context->ssl, &config->dh);
    if (!error)
        error = issuers_init(&context->issuers, config);
    return error ? error : credentials_load(context, access);
}

static int context_new(struct tls_context **context, const struct config *config,
                       const struct key_access *access)
{
    struct tls_context *made = calloc(1, sizeof(*made));

    *context = NULL;
    if (!made)
        return -ENOMEM;
    made->references = 1;
    made->config = config_copy(config, 0);
    ERR_clear_error();

    int error = made->config ? context_fill(made, access) : -ENOMEM;

    if (error)
        tls_context_free(made);
    else
        *context = made;
    return error;
}

int tls_context_new(struct tls_context **context, const struct config *config,
                    const char *passphrase)
{
    return context_new(context, config, &(struct key_access){passphrase});
}

int tls_context_new_signed(struct tls_context **context, const struct config *config,
                           struct signer *signer, const void *certificate, size_t size)
{
    return context_new(context, config, &(struct key_access){NULL, signer, certificate, size});
}

void tls_context_free(struct tls_context *context)
{
    if (!context || --context->references > 0)
        return;
    SSL_CTX_free(context->ssl);
    issuers_clear(&context->issuers);
    config_free(context->config);
    free(context);
}

bool tls_context_has_authorities(const struct tls_context *context)
{
    return !context->issuers.capath.unusable;
}

static bool has_suite(const struct tls_context *context, uint32_t suite)
{
    STACK_OF(SSL_CIPHER) *suites = SSL_CTX_get_ciphers(context->ssl);

    for (int i = 0; i < sk_SSL_CIPHER_num(suites); i++)
        if (SSL_CIPHER_get_id(sk_SSL_CIPHER_value(suites, i)) == suite)
            return true;
    return false;
}

// OpenSSL does not give its list back.
static bool has_group(const char *groups, int group)
{
    char list[LIST_MAX], *rest = list;

    if (!groups || group == NID_undef)
        return true;
    translate(list, groups, group_name);
    for (const char *name; (name = strsep(&rest, ":"));)
        if (EC_curve_nist2nid(name) == group || OBJ_sn2nid(name) == group ||
            (group & TLSEXT_nid_unknown && OBJ_sn2nid(name) == NID_undef))
            return true;
    return false;
}

bool tls_context_allows(const struct tls_context *context, const struct tls_algorithms *used)
{
    const struct config_tls *config = &context->config->tls;
    int version = (int)used->version;

    return version >= config->version_min &&
           (!config->version_max || version <= config->version_max) &&
           has_suite(context, used->suite) && has_group(config->groups, (int)used->group);
}

SSL *tls_begin(struct tls_context *context, struct certificate_chain *chain)
{
    SSL *ssl = SSL_new(context->ssl);

    issuers_refresh(&context->issuers, &context->config->tls);
    if (!ssl || !SSL_set1_verify_cert_store(ssl, context->issuers.store) ||
        !SSL_set_app_data(ssl, chain)) {
        SSL_free(ssl);
        return NULL;
    }
    if (context->config->tls.server)
        SSL_set_accept_state(ssl);
    else
        SSL_set_connect_state(ssl);
    context->references++;
    *chain = (struct certificate_chain){.context = context, .store = context->issuers.store};
    return ssl;
}

void tls_end(struct certificate_chain *chain)
{
    sk_X509_pop_free(chain->certificates, X509_free);
    free(chain->failure);
    free(chain->claimed_name);
    free(chain->shown);
    tls_context_free(chain->context);
    *chain = (struct certificate_chain){0};
}

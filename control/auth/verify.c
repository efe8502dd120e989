// What a peer's certificates must satisfy.
#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/auth/certificate.h"
#include "control/auth/context.h"
#include "control/auth/tls.h"

static void chain_refuse(struct certificate_chain *chain, int depth, X509 *certificate,
                         enum end_reason reason, const char *cause)
{
    char *subject = certificate ? certificate_name_text(X509_get_subject_name(certificate)) : NULL;
    char *serial =
        certificate ? certificate_number_text(X509_get0_serialNumber(certificate), false) : NULL;

    chain->reason = reason;
    chain->cause = cause;
    free(chain->failure);
    if (asprintf(&chain->failure, "depth=%d, error=%s: %s, serial=%s", depth, cause,
                 subject ? subject : "", serial ? serial : "") < 0)
        chain->failure = NULL;
    free(subject);
    free(serial);
}

static bool has_key_usage(const struct config_tls *config, X509 *certificate)
{
    if (!config->remote_cert_ku_required && config->remote_cert_ku.count == 0)
        return true;
    if (!(X509_get_extension_flags(certificate) & EXFLAG_KUSAGE))
        return false;
    for (unsigned i = 0; i < config->remote_cert_ku.count; i++)
        if ((config->remote_cert_ku.items[i] & ~X509_get_key_usage(certificate)) == 0)
            return true;
    return config->remote_cert_ku.count == 0;
}

static bool has_extended_usage(const char *wanted, X509 *certificate)
{
    EXTENDED_KEY_USAGE *usages = X509_get_ext_d2i(certificate, NID_ext_key_usage, NULL, NULL);
    bool found = false;
    char text[256];

    for (int i = 0; !found && i < sk_ASN1_OBJECT_num(usages); i++)
        for (int numeric = 0; !found && numeric <= 1; numeric++)
            found = OBJ_obj2txt(text, sizeof(text), sk_ASN1_OBJECT_value(usages, i), numeric) > 0 &&
                    strcmp(text, wanted) == 0;
    EXTENDED_KEY_USAGE_free(usages);
    return found;
}

// The role must be stated, by Netscape's extension or by the standard one that replaced it.
static bool has_role(enum config_cert_role role, X509 *certificate)
{
    int purpose = role == CERT_ROLE_SERVER ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT;

    return (X509_get_extension_flags(certificate) & (EXFLAG_NSCERT | EXFLAG_XKUSAGE)) &&
           X509_check_purpose(certificate, purpose, 0) == 1;
}

static bool has_name(const struct config_tls *config, X509 *certificate, const char *name)
{
    if (config->verify_name_kind == NAME_CHECK_NAME)
        return strcmp(name, config->verify_name) == 0;
    if (config->verify_name_kind == NAME_CHECK_NAME_PREFIX)
        return strncmp(name, config->verify_name, strlen(config->verify_name)) == 0;

    char *subject = certificate_name_text(X509_get_subject_name(certificate));
    bool equal = subject && strcmp(subject, config->verify_name) == 0;

    free(subject);
    return equal;
}

static bool has_fingerprint(const struct config_tls *config, X509 *certificate)
{
    const EVP_MD *digest = config->fingerprint_digest == DIGEST_SHA1 ? EVP_sha1() : EVP_sha256();
    uint8_t fingerprint[EVP_MAX_MD_SIZE];
    unsigned size;

    if (!certificate || !X509_digest(certificate, digest, fingerprint, &size))
        return false;
    for (unsigned i = 0; i < config->fingerprints.count; i++)
        if (memcmp(config->fingerprints.items[i].bytes, fingerprint, size) == 0)
            return true;
    return false;
}

static const char *peer_fault(const struct config_tls *config, STACK_OF(X509) * certificates)
{
    X509 *peer = sk_X509_value(certificates, 0);
    char name[IDENTITY_NAME_MAX];
    int error = certificate_name(peer, &config->username_fields, name);

    if ((config->fingerprints.count || config->fingerprint_only) &&
        !has_fingerprint(config, sk_X509_value(certificates, config->fingerprint_depth)))
        return "the fingerprint is not one of those configured";
    if (error)
        return error == -ENOENT ? "the field that names the peer is missing"
                                : "the peer's name is too long or malformed";
    if (config->ns_cert_type != CERT_ROLE_ANY && !has_role(config->ns_cert_type, peer))
        return "wrong type for ns-cert-type";
    if (!has_key_usage(config, peer))
        return "wrong key usage for remote-cert-tls or remote-cert-ku";
    if (config->remote_cert_eku && !has_extended_usage(config->remote_cert_eku, peer))
        return "wrong extended key usage for remote-cert-tls or remote-cert-eku";
    if (config->verify_name_kind != NAME_CHECK_NONE && !has_name(config, peer, name))
        return "the name does not match verify-x509-name";
    return NULL;
}

static enum end_reason reason_of(const X509_STORE_CTX *store)
{
    switch (X509_STORE_CTX_get_error(store)) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return X509_STORE_CTX_get_error_depth(store) ? REASON_CA_EXPIRED : REASON_EXPIRED;
    case X509_V_ERR_CERT_REVOKED:
        return REASON_REVOKED;
    case X509_V_ERR_INVALID_PURPOSE:
        return REASON_WRONG_CERTIFICATE;
    case X509_V_ERR_CRL_HAS_EXPIRED:
    case X509_V_ERR_CRL_NOT_YET_VALID:
    case X509_V_ERR_CRL_SIGNATURE_FAILURE:
    case X509_V_ERR_ERROR_IN_CRL_LAST_UPDATE_FIELD:
    case X509_V_ERR_ERROR_IN_CRL_NEXT_UPDATE_FIELD:
    case X509_V_ERR_UNABLE_TO_GET_CRL_ISSUER:
    case X509_V_ERR_KEYUSAGE_NO_CRL_SIGN:
    case X509_V_ERR_UNHANDLED_CRITICAL_CRL_EXTENSION:
    case X509_V_ERR_DIFFERENT_CRL_SCOPE:
    case X509_V_ERR_CRL_PATH_VALIDATION_ERROR:
        return REASON_CRL_UNUSABLE;
    case X509_V_ERR_OUT_OF_MEM:
        return REASON_INTERNAL;
    default:
        return REASON_UNTRUSTED;
    }
}

// OpenSSL looks at usage and revocation lists before any signature. So a stranger's forgery could
// pass for a revoked client, or for a fault in the server's list, which sets off an alert.
static bool is_forged(const STACK_OF(X509) * certificates)
{
    for (int depth = sk_X509_num(certificates) - 1; depth > 0; depth--)
        if (X509_verify(sk_X509_value(certificates, depth - 1),
                        X509_get0_pubkey(sk_X509_value(certificates, depth))) != 1)
            return true;
    return false;
}

// Returns the chain up to an authority, or only the peer where a fingerprint takes its place.
static STACK_OF(X509) * build_chain(X509_STORE_CTX *store, struct certificate_chain *chain)
{
    STACK_OF(X509) * certificates;

    if (chain->context->config->tls.fingerprint_only) {
        certificates = sk_X509_new_null();
        if (certificates &&
            X509_add_cert(certificates, X509_STORE_CTX_get0_cert(store), X509_ADD_FLAG_UP_REF))
            return certificates;
        sk_X509_free(certificates);
        return NULL;
    }
    if (X509_verify_cert(store) == 1)
        return X509_STORE_CTX_get1_chain(store);
    chain_refuse(chain, X509_STORE_CTX_get_error_depth(store),
                 X509_STORE_CTX_get_current_cert(store), reason_of(store),
                 X509_verify_cert_error_string(X509_STORE_CTX_get_error(store)));
    ERR_set_mark();
    if (chain->reason != REASON_UNTRUSTED && is_forged(X509_STORE_CTX_get0_chain(store))) {
        chain->reason = REASON_UNTRUSTED;
        chain->cause = X509_verify_cert_error_string(X509_V_ERR_CERT_SIGNATURE_FAILURE);
    }
    ERR_pop_to_mark();
    return NULL;
}

static bool judge(X509_STORE_CTX *store, struct certificate_chain *chain)
{
    STACK_OF(X509) *certificates = build_chain(store, chain);

    if (!certificates)
        return false;

    const char *fault = peer_fault(&chain->context->config->tls, certificates);

    if (fault) {
        chain_refuse(chain, 0, sk_X509_value(certificates, 0), REASON_WRONG_CERTIFICATE, fault);
        X509_STORE_CTX_set_error(store, X509_V_ERR_CERT_REJECTED);
        sk_X509_pop_free(certificates, X509_free);
        return false;
    }
    sk_X509_pop_free(chain->certificates, X509_free);
    chain->certificates = certificates;
    return true;
}

static bool note_shown(struct certificate_chain *chain, X509 *certificate)
{
    int size = i2d_X509(certificate, NULL);
    uint8_t *all = size > 0 ? realloc(chain->shown, chain->shown_size + (size_t)size) : NULL;

    if (!all)
        return false;
    chain->shown = all;
    all += chain->shown_size;
    chain->shown_size += (size_t)size;
    return i2d_X509(certificate, &all) == size;
}

int verify_chain(X509_STORE_CTX *store, void *context)
{
    SSL *ssl = X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx());
    struct certificate_chain *chain = SSL_get_app_data(ssl);
    STACK_OF(X509) *sent = X509_STORE_CTX_get0_untrusted(store);
    X509 *peer = X509_STORE_CTX_get0_cert(store);
    bool ok = judge(store, chain) && note_shown(chain, peer);
    char name[IDENTITY_NAME_MAX];

    if (!chain->claimed_name &&
        certificate_name(peer, &chain->context->config->tls.username_fields, name) == 0)
        chain->claimed_name = strdup(name);
    // A root counts only where the store has it too.
    for (int i = 0; ok && i < sk_X509_num(sent); i++)
        if (sk_X509_value(sent, i) != peer && X509_self_signed(sk_X509_value(sent, i), 0) != 1)
            ok = note_shown(chain, sk_X509_value(sent, i));
    return ok;
}

static STACK_OF(X509) * read_shown(const uint8_t *next, size_t size)
{
    STACK_OF(X509) *certificates = sk_X509_new_null();

    for (const uint8_t *end = next + size; certificates && next < end;) {
        X509 *certificate = d2i_X509(NULL, &next, end - next);

        if (!certificate || !sk_X509_push(certificates, certificate)) {
            X509_free(certificate);
            sk_X509_pop_free(certificates, X509_free);
            return NULL;
        }
    }
    return certificates;
}

// Sets the verifier up as a handshake would.
static bool judge_shown(struct certificate_chain *chain, const uint8_t *shown, size_t size)
{
    const struct tls_context *context = chain->context;
    X509_STORE_CTX *store = X509_STORE_CTX_new();
    STACK_OF(X509) *sent = read_shown(shown, size);
    bool ok = store && sent &&
              X509_STORE_CTX_init(store, context->issuers.store, sk_X509_value(sent, 0), sent);

    if (ok) {
        X509_VERIFY_PARAM *param = X509_STORE_CTX_get0_param(store);

        X509_VERIFY_PARAM_set_auth_level(param, SSL_CTX_get_security_level(context->ssl));
        X509_VERIFY_PARAM_set_flags(param, (unsigned long)SSL_CTX_set_cert_flags(context->ssl, 0) &
                                               SSL_CERT_FLAG_SUITEB_128_LOS);
        ok = X509_STORE_CTX_set_default(store, context->config->tls.server ? "ssl_client"
                                                                           : "ssl_server") &&
             X509_VERIFY_PARAM_set1(param, SSL_CTX_get0_param(context->ssl)) && judge(store, chain);
    }
    X509_STORE_CTX_free(store);
    sk_X509_pop_free(sent, X509_free);
    ERR_clear_error();
    return ok;
}

// Puts the outcome in the place of the chain's earlier one.
static bool judge_again(struct certificate_chain *chain, struct tls_context *context,
                        const uint8_t *shown, size_t size)
{
    struct tls_context *own = chain->context;
    bool ok;

    chain->context = context;
    ok = judge_shown(chain, shown, size);
    chain->context = own;
    if (!ok && !chain->failure)
        chain_refuse(chain, 0, NULL, REASON_INTERNAL, "out of memory");
    return ok;
}

// A list that cannot be used keeps out only those who are not in yet.
static bool passes_lists(struct certificate_chain *chain, const struct tls_context *context,
                         bool is_in)
{
    for (int depth = 0; depth < sk_X509_num(chain->certificates); depth++) {
        X509 *certificate = sk_X509_value(chain->certificates, depth);
        int found = issuers_look_up(&context->issuers, &context->config->tls, certificate);

        if (found > 0 || (!is_in && (found < 0 || !issuers_are_current(&context->issuers)))) {
            chain_refuse(chain, depth, certificate,
                         found > 0 ? REASON_REVOKED : REASON_CRL_UNUSABLE,
                         found > 0   ? "certificate revoked"
                         : found < 0 ? "cannot search the CRL directory"
                                     : "CRL not loaded");
            return false;
        }
    }
    return true;
}

static bool may_be_anonymous(const struct config_tls *config)
{
    return config->server && config->verify_client_cert != CLIENT_CERT_REQUIRE;
}

int verify_finish(struct certificate_chain *chain, SSL *ssl, struct tls_context *current,
                  const struct identity *earlier, struct identity *identity)
{
    const struct config_tls *config = &current->config->tls;
    X509 *peer;

    *identity = (struct identity){
        .algorithms = {(uint32_t)SSL_version(ssl), SSL_CIPHER_get_id(SSL_get_current_cipher(ssl)),
                       (uint32_t)SSL_get_negotiated_group(ssl)},
    };
    if (current != chain->context && !tls_context_allows(current, &identity->algorithms)) {
        chain_refuse(chain, 0, NULL, REASON_RELOAD,
                     "a reload has ruled out this TLS version, suite or group");
        return -EACCES;
    }
    if (certificate_chain_length(chain) == 0) {
        // An anonymous cipher suite in tls-cipher would get this far.
        if (may_be_anonymous(config))
            return 0;
        chain_refuse(chain, 0, NULL, REASON_NO_CERTIFICATE, "the peer showed no certificate");
        return -EACCES;
    }
    issuers_refresh(&current->issuers, config);
    if (current->issuers.store != chain->store &&
        !judge_again(chain, current, chain->shown, chain->shown_size))
        return -EACCES;

    // The peer's own certificate fixes its issuer's key, and stays the same when a CA is renewed.
    peer = sk_X509_value(chain->certificates, 0);
    if (certificate_name(peer, &config->username_fields, identity->common_name) != 0 ||
        !X509_digest(peer, EVP_sha256(), identity->chain_digest, NULL)) {
        chain_refuse(chain, 0, peer, REASON_INTERNAL, "out of memory");
        return -EACCES;
    }

    bool is_in = earlier && memcmp(earlier->chain_digest, identity->chain_digest,
                                   sizeof(identity->chain_digest)) == 0;

    return passes_lists(chain, current, is_in) ? 0 : -EACCES;
}

int tls_context_trusts(struct tls_context *context, const uint8_t *shown, size_t size,
                       char **failure)
{
    struct certificate_chain chain = {0};
    bool ok = may_be_anonymous(&context->config->tls);

    if (size) {
        issuers_refresh(&context->issuers, &context->config->tls);
        ok = judge_again(&chain, context, shown, size) && passes_lists(&chain, context, true);
    }
    sk_X509_pop_free(chain.certificates, X509_free);
    *failure = chain.failure;
    if (ok)
        return 0;
    return chain.reason == REASON_REVOKED ? -EKEYREVOKED : -EACCES;
}

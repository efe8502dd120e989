// Whether the keys load, and whether any handshake could succeed with them.
#include <errno.h>
#include <glob.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/forecast/forecast.h"
#include "control/auth/certificate.h"
#include "control/auth/context.h"
#include "control/auth/tls.h"

#define HEX "[0-9a-f]"
#define HASHED_NAME HEX HEX HEX HEX HEX HEX HEX HEX ".[r0-9]*"

struct short_text {
    char text[256];
};

static struct short_text name_text(const X509_NAME *name)
{
    char *whole = certificate_name_text(name);
    struct short_text result;

    snprintf(result.text, sizeof(result.text), "%s", whole ? whole : "");
    free(whole);
    return result;
}

static struct short_text date_text(const ASN1_TIME *date)
{
    struct short_text result = {"an unreadable date"};
    struct tm fields;

    if (ASN1_TIME_to_tm(date, &fields))
        strftime(result.text, sizeof(result.text), "%F %R UTC", &fields);
    return result;
}

static bool has_passed(const ASN1_TIME *date)
{
    return date && X509_cmp_current_time(date) <= 0;
}

static bool is_current(const X509_CRL *list)
{
    return has_passed(X509_CRL_get0_lastUpdate(list)) &&
           !has_passed(X509_CRL_get0_nextUpdate(list));
}

// What has yet to begin may be meant for later, or this host's clock may be wrong.
static void check_dates(const char *where, const char *kind, const X509_NAME *name,
                        const ASN1_TIME *start, const ASN1_TIME *end, bool shuts_out)
{
    const char *outcome = shuts_out ? ", so handshakes fail" : "";

    if (has_passed(end))
        log_write(shuts_out ? LEVEL_ERROR : LEVEL_WARNING, "%s: the %s of %s expired on %s%s",
                  where, kind, name_text(name).text, date_text(end).text, outcome);
    else if (!has_passed(start))
        log_write(shuts_out ? forecast_host_level : LEVEL_WARNING,
                  "%s: the %s of %s is not valid until %s%s", where, kind, name_text(name).text,
                  date_text(start).text, outcome);
}

static void check_own_dates(const char *where, const X509 *certificate, bool shuts_out)
{
    check_dates(where, "certificate", X509_get_subject_name(certificate),
                X509_get0_notBefore(certificate), X509_get0_notAfter(certificate), shuts_out);
}

// Where this end goes by fingerprints, its peers are taken to. A peer has its own copy of the root,
// and may have its own of an intermediate.
static void check_own(const struct config_tls *tls, X509 *own, STACK_OF(X509) * chain)
{
    const char *where = tls->pkcs12.path ? tls->pkcs12.where : tls->cert.where;
    int purpose = tls->server ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT;

    if (!own)
        return;
    check_own_dates(where, own, !tls->fingerprint_only);
    for (int i = 0; i < sk_X509_num(chain); i++)
        if (X509_self_signed(sk_X509_value(chain, i), 0) != 1)
            check_own_dates(where, sk_X509_value(chain, i), false);
    if (!tls->fingerprint_only && X509_check_purpose(own, purpose, 0) != 1)
        log_error("%s: its key usage is not that of a TLS %s, so peers refuse it", where,
                  tls->server ? "server" : "client");
}

static void check_own_in_file(const struct config_tls *tls)
{
    STACK_OF(X509) *chain = sk_X509_new_null();
    X509 *own = NULL;

    if (chain && tls->cert.size > 0 &&
        issuers_read_pem(tls->cert.data, tls->cert.size, chain, NULL) > 0)
        own = sk_X509_shift(chain);
    check_own(tls, own, chain);
    X509_free(own);
    sk_X509_pop_free(chain, X509_free);
}

// The first flights of a handshake, in memory, with a client that has the same settings.
static bool can_agree(SSL_CTX *context, bool server)
{
    SSL *caller = SSL_new(context), *called = SSL_new(context);
    BIO *near = NULL, *far = NULL;
    bool agreed = true;

    ERR_clear_error();
    if (caller && called && SSL_set_ssl_method(caller, TLS_client_method()) &&
        BIO_new_bio_pair(&near, 0, &far, 0)) {
        SSL_set_bio(caller, near, near);
        SSL_set_bio(called, far, far);
        agreed = SSL_get_error(caller, SSL_connect(caller)) != SSL_ERROR_SSL &&
                 (!server || SSL_get_error(called, SSL_accept(called)) != SSL_ERROR_SSL);
    }
    SSL_free(caller);
    SSL_free(called);
    return agreed;
}

static void check_handshake(const struct config_tls *tls, SSL_CTX *context)
{
    STACK_OF(X509) *chain = NULL;

    SSL_CTX_get0_chain_certs(context, &chain);
    check_own(tls, SSL_CTX_get0_certificate(context), chain);
    // A peer may well offer more groups than the default ones.
    if (!can_agree(context, tls->server))
        log_write(tls->cipher_list || tls->ciphersuites ? LEVEL_ERROR : LEVEL_WARNING,
                  "no TLS version, cipher and group that are allowed go with this key (%s)",
                  tls_error_text());
}

static void add_capath(X509_STORE *store, const char *folder)
{
    char pattern[PATH_MAX];
    glob_t files = {0};

    snprintf(pattern, sizeof(pattern), "%s/" HASHED_NAME, folder);
    glob(pattern, 0, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc; i++)
        if (access(files.gl_pathv[i], R_OK) == 0 && !X509_STORE_load_file(store, files.gl_pathv[i]))
            log_error("capath: %s is damaged, or not in PEM", files.gl_pathv[i]);
    globfree(&files);
    X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL);
}

// A list's own faults are told once, and not for each authority under it.
static int overlook_lists(int ok, X509_STORE_CTX *verifier)
{
    int error = X509_STORE_CTX_get_error(verifier);

    return ok || error == X509_V_ERR_UNABLE_TO_GET_CRL || error == X509_V_ERR_CRL_HAS_EXPIRED ||
           error == X509_V_ERR_CRL_NOT_YET_VALID || error == X509_V_ERR_CRL_SIGNATURE_FAILURE;
}

// Returns X509_V_OK if a chain through this authority could be trusted.
static int verify_authority(const struct tls_context *context, X509 *authority)
{
    X509_STORE_CTX *verifier = X509_STORE_CTX_new();
    int error = X509_V_OK;

    if (verifier && X509_STORE_CTX_init(verifier, context->issuers.store, authority, NULL)) {
        X509_STORE_CTX_set_verify_cb(verifier, overlook_lists);
        X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(verifier),
                                         SSL_CTX_get_security_level(context->ssl));
        if (X509_verify_cert(verifier) != 1)
            error = X509_STORE_CTX_get_error(verifier);
    }
    X509_STORE_CTX_free(verifier);
    return error;
}

static void check_authorities(const struct tls_context *context, const char *where,
                              STACK_OF(X509) * authorities)
{
    bool any = false;

    for (int i = 0; i < sk_X509_num(authorities); i++)
        any |= verify_authority(context, sk_X509_value(authorities, i)) == X509_V_OK;
    for (int i = 0; i < sk_X509_num(authorities); i++) {
        X509 *authority = sk_X509_value(authorities, i);
        int error = verify_authority(context, authority);
        enum log_level level =
            error == X509_V_ERR_CERT_NOT_YET_VALID ? forecast_host_level : LEVEL_ERROR;

        if (error != X509_V_OK)
            log_write(any ? LEVEL_WARNING : level, "%s: no peer can be trusted through %s: %s",
                      where, name_text(X509_get_subject_name(authority)).text,
                      X509_verify_cert_error_string(error));
    }
}

static bool is_replaced(const X509_CRL *list, const STACK_OF(X509_OBJECT) * all)
{
    for (int i = 0; !is_current(list) && i < sk_X509_OBJECT_num(all); i++) {
        const X509_CRL *other = X509_OBJECT_get0_X509_CRL(sk_X509_OBJECT_value(all, i));

        if (other && X509_CRL_cmp(list, other) == 0 && is_current(other))
            return true;
    }
    return false;
}

// Its issuer may be an intermediate that only the peers have, or one that nobody uses any more.
static void check_list(const char *where, X509_CRL *list, STACK_OF(X509) * authorities)
{
    const X509_NAME *issuer = X509_CRL_get_issuer(list);
    bool in_use = false, is_signed = false;

    for (int i = 0; i < sk_X509_num(authorities); i++) {
        const X509 *authority = sk_X509_value(authorities, i);

        if (X509_NAME_cmp(issuer, X509_get_subject_name(authority)) == 0) {
            in_use |= !has_passed(X509_get0_notAfter(authority));
            is_signed |= X509_CRL_verify(list, X509_get0_pubkey(authority)) == 1;
        }
    }
    check_dates(where, "revocation list", issuer, X509_CRL_get0_lastUpdate(list),
                X509_CRL_get0_nextUpdate(list), in_use);
    // One that names another key as its signer's is passed over, and so revokes nobody.
    if (in_use && !is_signed)
        log_write(X509_CRL_get_ext_by_NID(list, NID_authority_key_identifier, -1) < 0
                      ? LEVEL_ERROR
                      : LEVEL_WARNING,
                  "%s: the revocation list of %s is signed by another key than that authority's",
                  where, name_text(issuer).text);
}

static void check_trust(const struct config_tls *tls, const struct tls_context *context)
{
    X509_STORE *store = context->issuers.store;
    const char *where = tls->ca.path ? tls->ca.where : tls->capath ? "capath" : tls->pkcs12.where;
    const STACK_OF(X509_OBJECT) * all;
    STACK_OF(X509) * authorities;

    if (tls->capath)
        add_capath(store, tls->capath);
    authorities = X509_STORE_get1_all_certs(store);
    if (sk_X509_num(authorities) == 0 && tls->capath && access(tls->capath, R_OK | X_OK) == 0)
        host_fault("capath %s has no authority under its hashed name; run 'openssl rehash' on it",
                   tls->capath);
    check_authorities(context, where, authorities);
    all = X509_STORE_get0_objects(store);
    for (int i = 0; (tls->capath || tls->crl.size > 0) && i < sk_X509_OBJECT_num(all); i++) {
        X509_CRL *list = X509_OBJECT_get0_X509_CRL(sk_X509_OBJECT_value(all, i));

        if (list && !is_replaced(list, all))
            check_list(tls->crl.size > 0 ? tls->crl.where : "capath", list, authorities);
    }
    sk_X509_pop_free(authorities, X509_free);
}

// What could not be read has been reported already.
static bool is_unread(const struct config_blob *blob)
{
    return blob->path && blob->size == 0;
}

static void forget_unread(struct config_blob *blob)
{
    if (is_unread(blob))
        *blob = (struct config_blob){0};
}

static bool has_own_key(const struct config_tls *tls)
{
    return !is_unread(&tls->cert) && !is_unread(&tls->key) && !is_unread(&tls->pkcs12) &&
           !is_unread(&tls->extra_certs) && !tls->pkcs11.id &&
           (tls->pkcs12.path || (tls->key.path && tls->cert.path));
}

// Returns as tls_context_new() does.
static int load_with_key(struct tls_context **context, const struct config *config)
{
    const struct config_blob *file = &config->tls.askpass_file;
    char passphrase[1024] = "";
    int error;

    if (file->size > 0)
        sscanf((const char *)file->data, "%1023[^\n]", passphrase);
    error = tls_context_new(context, config, passphrase[0] ? passphrase : NULL);
    if (error == -ENOKEY)
        log_warning("the private key is not checked, because it needs a passphrase");
    else if (error == -EKEYREJECTED)
        log_error("%s: this is not the private key's passphrase", file->where);
    explicit_bzero(passphrase, sizeof(passphrase));
    return error;
}

// A context that shows no certificate still has the authorities and their lists.
static void load_without_key(struct tls_context **context, struct config *copy)
{
    struct config_tls *tls = &copy->tls;

    tls->cert = tls->key = tls->pkcs12 = tls->extra_certs = (struct config_blob){0};
    tls->server = false;
    tls_context_new(context, copy, NULL);
}

// A bare name is one of OpenSSL's own modules. A path may be any code, and loading it runs that.
static bool has_foreign_provider(const struct config_tls *tls)
{
    for (unsigned i = 0; i < tls->providers.count; i++) {
        if (strchr(tls->providers.items[i], '/')) {
            log_warning("providers: certificates and keys are not checked, because that would "
                        "run %s",
                        tls->providers.items[i]);
            return true;
        }
    }
    return false;
}

void forecast_tls(const struct config *config)
{
    const struct config_tls *tls = &config->tls;
    struct config *copy = has_foreign_provider(tls) ? NULL : config_copy(config, 0);
    struct tls_context *context = NULL;
    int error;

    if (!copy)
        return;
    forget_unread(&copy->tls.ca);
    forget_unread(&copy->tls.dh);
    forget_unread(&copy->tls.crl);
    error = has_own_key(tls) ? load_with_key(&context, copy) : -ENOKEY;
    if (error == 0) {
        check_handshake(tls, context->ssl);
    } else if (error == -ENOKEY || error == -EKEYREJECTED) {
        check_own_in_file(tls);
        load_without_key(&context, copy);
    }
    if (context && !tls->fingerprint_only && !is_unread(&tls->ca) &&
        (tls->client || tls->verify_client_cert != CLIENT_CERT_NONE))
        check_trust(tls, context);
    tls_context_free(context);
    config_free(copy);
}

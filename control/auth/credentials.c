// Our own certificate, its chain and its private key.
#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/pkcs12.h>

#include "config/text.h"
#include "control/auth/context.h"
#include "control/auth/signer.h"

struct tls_credentials {
    X509 *certificate;
    EVP_PKEY *key;
    STACK_OF(X509) * chain;
};

struct passphrase {
    const char *text;
    bool asked;
};

static int give_passphrase(char *buffer, int size, int writing, void *arg)
{
    struct passphrase *passphrase = arg;
    size_t length = passphrase->text ? strlen(passphrase->text) : 0;

    passphrase->asked = true;
    if (!passphrase->text || length > (size_t)size)
        return -1;
    memcpy(buffer, passphrase->text, length);
    return (int)length;
}

static int locked(const char *passphrase)
{
    ERR_clear_error();
    return passphrase ? -EKEYREJECTED : -ENOKEY;
}

static int read_key(const struct config_blob *blob, const char *text, EVP_PKEY **key)
{
    struct passphrase passphrase = {text};
    BIO *bio = BIO_new_mem_buf(blob->data, (int)blob->size);
    const uint8_t *der = blob->data;

    if (!bio)
        return -ENOMEM;
    if (!text_is_der(blob->data, blob->size))
        *key = PEM_read_bio_PrivateKey(bio, NULL, give_passphrase, &passphrase);
    else if (!(*key = d2i_AutoPrivateKey(NULL, &der, (long)blob->size)))
        *key = d2i_PKCS8PrivateKey_bio(bio, NULL, give_passphrase, &passphrase);
    BIO_free(bio);
    ERR_clear_error();
    if (*key)
        return 0;
    return passphrase.asked ? locked(text) : -EINVAL;
}

static int read_pkcs12(const struct config_blob *blob, const char *passphrase,
                       struct tls_credentials *credentials)
{
    const uint8_t *data = blob->data;
    PKCS12 *file = d2i_PKCS12(NULL, &data, (long)blob->size);
    int error = 0;

    if (!file)
        return -EINVAL;
    if (!PKCS12_mac_present(file))
        passphrase = passphrase ? passphrase : "";
    else if (PKCS12_verify_mac(file, "", 0) || PKCS12_verify_mac(file, NULL, 0))
        passphrase = "";
    else if (!passphrase || !PKCS12_verify_mac(file, passphrase, -1))
        error = locked(passphrase);
    ERR_clear_error();
    if (!error && (!PKCS12_parse(file, passphrase, &credentials->key, &credentials->certificate,
                                 &credentials->chain) ||
                   !credentials->key || !credentials->certificate))
        error = -EINVAL;
    PKCS12_free(file);
    return error;
}

static void credentials_clear(struct tls_credentials *credentials)
{
    X509_free(credentials->certificate);
    EVP_PKEY_free(credentials->key);
    sk_X509_pop_free(credentials->chain, X509_free);
}

static bool is_pkcs12(const struct config_blob *blob)
{
    const uint8_t *data = blob->data;
    PKCS12 *file = data ? d2i_PKCS12(NULL, &data, (long)blob->size) : NULL;

    PKCS12_free(file);
    ERR_clear_error();
    return file;
}

// `cert` and `key` may each name a bundle, and then take only their own part of it.
static int read_secret(const struct config_tls *config, const char *passphrase,
                       struct tls_credentials *credentials)
{
    struct tls_credentials bundle = {0};
    int error = 0;

    if (config->pkcs12.data)
        return read_pkcs12(&config->pkcs12, passphrase, credentials);
    if (is_pkcs12(&config->cert)) {
        error = read_pkcs12(&config->cert, passphrase, credentials);
        EVP_PKEY_free(credentials->key);
        credentials->key = NULL;
    }
    if (error || !config->key.data)
        return error;
    if (!is_pkcs12(&config->key))
        return read_key(&config->key, passphrase, &credentials->key);
    error = read_pkcs12(&config->key, passphrase, &bundle);
    credentials->key = bundle.key;
    bundle.key = NULL;
    credentials_clear(&bundle);
    return error;
}

static int read_certificates(const struct config_blob *blob, struct tls_credentials *credentials)
{
    if (!blob->data)
        return 0;
    if (!credentials->chain)
        credentials->chain = sk_X509_new_null();
    if (!credentials->chain ||
        issuers_read_pem(blob->data, blob->size, credentials->chain, NULL) <= 0)
        return tls_refuse(blob->where, "it holds no valid PEM certificate");
    return 0;
}

static int read_own_certificate(const struct config_blob *blob, struct tls_credentials *credentials)
{
    const uint8_t *der = blob->data;
    int error;

    if (text_is_der(blob->data, blob->size)) {
        credentials->certificate = d2i_X509(NULL, &der, (long)blob->size);
        return credentials->certificate ? 0 : tls_refuse(blob->where, "it holds no certificate");
    }
    error = read_certificates(blob, credentials);
    credentials->certificate = error ? NULL : sk_X509_shift(credentials->chain);
    return error;
}

static int credentials_read(struct tls_context *context, const char *passphrase,
                            struct tls_credentials *credentials)
{
    const struct config_tls *config = &context->config->tls;
    int error = read_secret(config, passphrase, credentials);
    bool in_cert = is_pkcs12(&config->cert) && !credentials->certificate;
    bool bundled = config->pkcs12.data || in_cert || is_pkcs12(&config->key);
    const char *where = config->pkcs12.data ? config->pkcs12.where
                        : in_cert           ? config->cert.where
                                            : config->key.where;

    if (error == -EKEYREJECTED)
        log_error("%s: the passphrase is wrong", where);
    if (error == -EINVAL)
        return tls_refuse(where, bundled
                                     ? "it holds no certificate and key that can be read; a file "
                                       "from before OpenSSL 3 may need `providers legacy default`"
                                     : "it holds no valid PEM private key");
    if (error)
        return error;

    if (config->pkcs12.data) {
        // With no `ca`, the file's other certificates are the authorities.
        if (!config->ca.data && credentials->chain &&
            !X509_add_certs(context->issuers.ca.certificates, credentials->chain,
                            X509_ADD_FLAG_UP_REF))
            return -ENOMEM;
    } else if (config->cert.data && !credentials->certificate) {
        error = read_own_certificate(&config->cert, credentials);
    }
    return error ? error : read_certificates(&config->extra_certs, credentials);
}

static int credentials_install(struct tls_context *context,
                               const struct tls_credentials *credentials)
{
    const struct config_tls *config = &context->config->tls;
    const char *where = config->pkcs12.data ? config->pkcs12.where
                        : config->cert.data ? config->cert.where
                                            : "external certificate";
    X509 *certificate = credentials->certificate;

    if (!certificate || !credentials->key) {
        if (!certificate && !credentials->key && !config->server)
            return 0;
        return tls_refuse(certificate ? "key" : "cert", "the directive is missing");
    }
    if (X509_check_private_key(certificate, credentials->key) != 1)
        return tls_refuse(config->key.data ? config->key.where : where,
                          "the private key does not match the certificate");
    if (!SSL_CTX_use_cert_and_key(context->ssl, certificate, credentials->key, credentials->chain,
                                  1))
        return tls_refuse(where, "OpenSSL refuses the certificate; see tls-cert-profile");
    if (X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0)
        log_warning("WARNING: Your certificate is not yet valid!");
    if (X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0)
        log_warning("WARNING: Your certificate has expired!");

    // Intermediates may stand in `ca`. Find them now, rather than in every handshake, and leave out
    // the root, which a peer has or does not trust.
    if (sk_X509_num(credentials->chain) <= 0) {
        SSL_CTX_set1_chain_cert_store(context->ssl, context->issuers.store);
        SSL_CTX_build_cert_chain(context->ssl,
                                 SSL_BUILD_CHAIN_FLAG_NO_ROOT | SSL_BUILD_CHAIN_FLAG_IGNORE_ERROR);
        ERR_clear_error();
    }
    return 0;
}

static int credentials_borrow(const struct key_access *access, struct tls_credentials *credentials)
{
    const uint8_t *der = access->certificate;

    if (der) {
        X509_free(credentials->certificate);
        credentials->certificate = d2i_X509(NULL, &der, (long)access->size);
    }
    if (!credentials->certificate)
        return tls_refuse("external key", "its certificate is missing or damaged");
    EVP_PKEY_free(credentials->key);
    credentials->key = signer_key_new(access->signer, X509_get0_pubkey(credentials->certificate));
    return credentials->key ? 0 : tls_refuse("external key", "it must be an RSA or an EC key");
}

int credentials_load(struct tls_context *context, const struct key_access *access)
{
    struct tls_credentials credentials = {0};
    int error = credentials_read(context, access->passphrase, &credentials);

    if (!error && access->signer)
        error = credentials_borrow(access, &credentials);
    if (!error)
        error = issuers_build(&context->issuers, &context->config->tls);
    if (!error)
        error = credentials_install(context, &credentials);
    credentials_clear(&credentials);
    return error;
}

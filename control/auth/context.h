// The inside of a TLS context, for this folder and for the code that runs a handshake.
#pragma once

#include <openssl/ssl.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/messages/reasons.h"
#include "config/config.h"
#include "control/auth/identity.h"
#include "control/auth/issuers.h"
#include "control/auth/openssl_text.h"

struct signer;

// Handshake threads read `ssl` and `config`. The rest belongs to the event loop.
struct tls_context {
    unsigned references;
    SSL_CTX *ssl;
    struct config *config; // a copy, for what a peer's certificate must satisfy
    struct issuers issuers;
};

// Filled in during a handshake.
struct certificate_chain {
    struct tls_context *context;
    const X509_STORE *store;       // that the handshake began with
    STACK_OF(X509) * certificates; // once they have passed
    char *failure;                 // else why not
    enum end_reason reason;        // the kind of that failure
    const char *cause;             // and its words alone, which are static
    char *claimed_name;            // in the peer's certificate, good or not; or NULL
    uint8_t *shown;                // those that the peer sent, in DER, its own first
    size_t shown_size;
};

// Starts a handshake whose checks report to `chain`, which must outlive the result.
SSL *tls_begin(struct tls_context *context, struct certificate_chain *chain);
// After SSL_free().
void tls_end(struct certificate_chain *chain);

// OpenSSL's callback for a peer's chain.
int verify_chain(X509_STORE_CTX *store, void *context);
// The checks that wait for the event loop, once TLS is up. Fills in `identity` but for the
// username. `current` decides, which a reload may have put in the place of the chain's context.
// `earlier` is who the peer of an established tunnel was, or NULL. Returns 0, or -EACCES with the
// chain's `failure` set.
int verify_finish(struct certificate_chain *chain, SSL *ssl, struct tls_context *current,
                  const struct identity *earlier, struct identity *identity);

// The arguments of tls_context_new() or tls_context_new_signed().
struct key_access {
    const char *passphrase;
    struct signer *signer;
    const uint8_t *certificate;
    size_t size;
};

// Our certificate, chain and private key. Returns as tls_context_new() does.
int credentials_load(struct tls_context *context, const struct key_access *access);

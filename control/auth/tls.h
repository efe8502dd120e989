// Our certificate and key, whom we trust, and the TLS settings. Revocation lists and `capath`
// come through file_request_open(), and are looked at again for each handshake.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "control/auth/identity.h"

// Only suites with forward secrecy and a certificate, as in OpenVPN.
#define TLS_DEFAULT_CIPHERS "DEFAULT:!EXP:!LOW:!MEDIUM:!kDH:!kECDH:!DSS:!PSK:!SRP:!kRSA"

struct config;
struct signer;
struct tls_context;

// Loads OpenSSL's configuration and providers, which takes files. The first context does it
// unasked; call it if that may come after the sandbox has closed. Returns 0, or -EINVAL after
// logging.
int tls_library_init(const struct config *config);

// `passphrase` unlocks the key or the PKCS#12 file, and may be NULL. Returns 0, -ENOKEY
// if one is needed (nothing is logged: ask, and call again), -EKEYREJECTED if it is wrong, or
// another negative errno after logging file, line and cause. `config` need not outlive the context.
int tls_context_new(struct tls_context **context, const struct config *config,
                    const char *passphrase);
// The same with a key that `signer` keeps. `certificate` is in DER, or NULL for that of `cert`.
int tls_context_new_signed(struct tls_context **context, const struct config *config,
                           struct signer *signer, const void *certificate, size_t size);
// Handshakes that are under way keep it alive, so it may be replaced at any time.
void tls_context_free(struct tls_context *context);

// False while `capath` cannot be read, and so may have authorities that the context lacks.
bool tls_context_has_authorities(const struct tls_context *context);
// Judges a peer that is already in, by the certificates `shown` in its handshake. Returns
// 0; or -EKEYREVOKED or -EACCES, with *failure set to why not, from malloc(), or to NULL.
int tls_context_trusts(struct tls_context *context, const uint8_t *shown, size_t size,
                       char **failure);
// Whether a handshake could end with these.
bool tls_context_allows(const struct tls_context *context, const struct tls_algorithms *used);

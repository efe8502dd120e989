// Our certificate and key, whom we trust, and the TLS settings. Opens no file.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "control/auth/identity.h"

struct config;
struct tls_context;

// `passphrase` unlocks the key, the PKCS#12 file or the token, and may be NULL. Returns 0, -ENOKEY
// if one is needed (nothing is logged: ask, and call again), -EKEYREJECTED if it is wrong, or
// another negative errno after logging file, line and cause. `config` need not outlive the context.
int tls_context_new(struct tls_context **context, const struct config *config,
                    const char *passphrase);
// Handshakes that are under way keep it alive, so it may be replaced at any time.
void tls_context_free(struct tls_context *context);

// Whether tls_context_new() would say -ENOKEY without a passphrase.
bool tls_needs_passphrase(const struct config *config);

// Replaces the lists of `crl-verify FILE` with the file's content. Until the first success every
// peer is refused. Returns 0, or a negative errno after logging; the old lists then stay.
// For `crl-verify DIR dir`, look for a file named certificate_serial() at SESSION_CERTIFICATE.
int tls_context_load_crl(struct tls_context *context, const void *data, size_t size);
// Likewise for `capath`: `data` is its HASH.N and HASH.rN files, one after another.
int tls_context_load_capath(struct tls_context *context, const void *data, size_t size);

// Whether the current lists revoke a peer that is already connected.
bool tls_context_revokes(const struct tls_context *context, const struct identity *identity);

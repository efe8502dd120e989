// Authorities and revocation lists, kept up to date with their files.
#pragma once

#include <openssl/x509.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "control/auth/identity.h"

struct config_tls;

struct revocation_list {
    X509_CRL *crl;
    uint32_t issuer;  // as in struct identity_serial
    EVP_PKEY *signer; // the key that its signature has been checked against
};

struct revocation_lists {
    struct revocation_list *items;
    unsigned count;
};

struct issuers {
    STACK_OF(X509) * authorities; // from `ca` or `pkcs12`
    X509_STORE *store;            // those, and the ones in `capath`
    struct revocation_lists from_ca, from_file, from_capath;
    struct stat file_version;
    uint8_t capath_version[32];
    uint64_t file_checked, capath_checked;
    bool file_missing;
};

// Appends what PEM text holds. Either list may be NULL. Returns how many it took, or -EINVAL.
int issuers_read_pem(const void *text, size_t size, STACK_OF(X509) * certificates,
                     struct revocation_lists *lists);

// Takes `ca` and `crl-verify` from the configuration. Returns 0, or -EINVAL after logging.
int issuers_init(struct issuers *issuers, const struct config_tls *config);
// Makes `store` from `authorities` and `capath`. Returns 0 or -ENOMEM.
int issuers_build(struct issuers *issuers, const struct config_tls *config);
void issuers_clear(struct issuers *issuers);

// Reads whatever has changed. A file that cannot be read or parsed leaves things as they were.
void issuers_refresh(struct issuers *issuers, const struct config_tls *config);

// Returns NULL, or why the lists refuse a certificate.
const char *issuers_check(struct issuers *issuers, const struct config_tls *config,
                          X509 *certificate, X509 *issuer);
bool issuers_revokes(struct issuers *issuers, const struct config_tls *config,
                     const struct identity_serial *serial);

// A private key that is kept elsewhere, on a token or by a management client, as an OpenSSL key.
#pragma once

#include <openssl/evp.h>
#include <stdbool.h>
#include <stdint.h>

#define SIGNATURE_MAX 1024

enum sign_scheme {
    SIGN_ECDSA,     // of a digest; the signature is in DER
    SIGN_RSA_PKCS1, // of a DigestInfo
    SIGN_RSA_PSS,   // of a digest, with a salt of the same size
    SIGN_RSA_RAW,   // of a block that is already padded
};

struct sign_request {
    uint32_t scheme;
    int32_t digest; // OpenSSL's NID
    uint32_t size;
    uint8_t data[SIGNATURE_MAX];
};

struct signer {
    // Runs where handshakes do, and may block. Returns the size, or a negative errno after logging.
    int (*sign)(struct signer *signer, const struct sign_request *request,
                uint8_t signature[SIGNATURE_MAX]);
    bool lacks_pkcs1, lacks_pss; // it then gets SIGN_RSA_RAW
};

// `signer` must outlive the key and every handshake with it. Returns NULL unless `public` is an RSA
// or an EC key.
EVP_PKEY *signer_key_new(struct signer *signer, EVP_PKEY *public);

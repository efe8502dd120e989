// Who a peer is. It is plain data, which a server locks at a session's first key.
#pragma once

#include <stdint.h>

#define IDENTITY_NAME_MAX 128 // with its NUL
#define IDENTITY_DEPTH_MAX 8

// Enough of a certificate to find it in a revocation list.
struct identity_serial {
    uint32_t issuer; // OpenSSL's hash of the name
    uint8_t size;
    uint8_t number[27];
};

struct identity {
    char common_name[IDENTITY_NAME_MAX]; // from x509-username-field; empty with no certificate
    uint8_t chain_digest[32];            // equal for peers that show the same certificate
    uint8_t username_digest[32];
    uint32_t depth; // the length of the chain
    struct identity_serial serials[IDENTITY_DEPTH_MAX];
};

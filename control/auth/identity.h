// Who a peer is. It is plain data, locked at a session's first key.
#pragma once

#include <stdint.h>

#define IDENTITY_NAME_MAX 256 // with its NUL
#define IDENTITY_DEPTH_MAX 8

struct identity {
    char common_name[IDENTITY_NAME_MAX]; // from x509-username-field; empty with no certificate
    uint8_t chain_digest[32];            // equal for peers that show the same certificates
    uint8_t username_digest[32];
    uint32_t depth;                         // the length of the chain
    uint8_t issued[IDENTITY_DEPTH_MAX][16]; // a digest of each one's issuer and serial number
};

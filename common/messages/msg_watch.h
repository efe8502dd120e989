// What control tells the supervisor for `status`, the metrics and `penstockctl why`. Nothing here
// decides anything, and all of it may be sent at any time.
#pragma once

#include <stdint.h>

#include "common/address.h"
#include "common/messages/reasons.h"

#define VISIT_TEXT_SIZE 128 // with its NUL

enum {
    MSG_VISIT = 0x380, // msg_visit. Its tail: common name, username and detail, each with a NUL
    MSG_REFUSALS,      // msg_refusals
    MSG_POOL_USE,      // msg_pool_use
    MSG_EXPIRY,        // msg_expiry
};

enum visit_kind {
    VISIT_LOGIN,
    VISIT_REFUSAL,   // of one that never was let in
    VISIT_DEPARTURE, // of one that was, a failed renegotiation included
    VISIT_KIND_COUNT,
};

// What the peer has proved. The rest is only its word.
enum visit_proof {
    PROOF_ADDRESS = 1,
    PROOF_COMMON_NAME = 2,
    PROOF_USERNAME = 4,
    PROOF_LIMIT = 8,
};

struct msg_visit {
    uint32_t kind;
    uint32_t reason; // REASON_NONE for a login, and only then
    uint32_t proofs;
    struct endpoint remote;
    struct ip_addr address4, address6; // in the tunnel
    uint64_t duration_ms;              // since its session began
};

// Refusals that came too fast to be told one by one.
struct msg_refusals {
    uint32_t counts[REASON_COUNT];
};

struct msg_pool_use {
    uint32_t size;
    uint32_t used; // lent, or reserved for a name
};

enum expiry_kind {
    EXPIRY_CERTIFICATE,
    EXPIRY_CA,
    EXPIRY_CRL,
    EXPIRY_KIND_COUNT,
};

// Of each kind in use, the one that ends first.
struct msg_expiry {
    struct expiry_date {
        int64_t time; // a time_t, or 0 if there is none
        char subject[VISIT_TEXT_SIZE];
    } dates[EXPIRY_KIND_COUNT];
    uint64_t lists_unusable; // 1: crl-verify or capath cannot be read, which lets nobody new in
};

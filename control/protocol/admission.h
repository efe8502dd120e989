// The first look at a UDP control packet that belongs to no session. A server answers a client's
// first packet without keeping anything: its session id is a cookie, which the client must repeat.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/address.h"
#include "common/messages/reasons.h"
#include "control/protocol/params.h"

#define ADMISSION_REPLY_MAX 128

enum admission_result {
    ADMISSION_DROP,  // logged if it deserves it, a few lines a second at most
    ADMISSION_REPLY, // send the reply, if the limits on first packets allow
    ADMISSION_OPEN,  // the sender has proved its address: give the packet to session_accept()
    // An authentic first packet that cannot be answered with a cookie (an older tls-crypt-v2
    // client, or we are the TLS client). session_accept() takes it, but the address may be forged
    // and the packet replayed: limit these, and let them displace nothing before they log in.
    ADMISSION_OPEN_UNPROVEN,
};

struct admission_reply {
    uint8_t packet[ADMISSION_REPLY_MAX];
    size_t size;
    enum end_reason refusal; // with ADMISSION_DROP; REASON_NONE unless it was a first packet
};

struct admission;

struct admission *admission_new(const struct session_params *params); // `params` must outlive it
void admission_free(struct admission *admission);

enum admission_result admission_check(struct admission *admission, const uint8_t *packet,
                                      size_t size, const struct endpoint *from, uint64_t now,
                                      struct admission_reply *reply);

// A TCP stream needs no admission. This logs and returns why session_accept() refused its first
// packet, which must not be empty.
enum end_reason admission_explain(const struct session_params *params, const uint8_t *packet,
                                  size_t size, const struct endpoint *from, const char *prefix);

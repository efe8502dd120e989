// What a server grants to callers that it does not know yet. Every limit is kept by source, in
// tables of a fixed size, so that a flood uses up only its own share.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/address.h"

// Numbers of unfinished handshakes.
#define LIMITS_BUSY 64
#define LIMITS_CROWDED 512 // past this, a source gets only a few
#define LIMITS_FULL 2048

struct rate {
    uint32_t count; // 0 for no limit
    uint32_t seconds;
};

// Starts as zeros.
struct allowance {
    uint32_t first_second, used;
};

// Counts one event. Returns false if that is one too many for the current period, which begins with
// its first event: periods by the clock would give twice as much to a burst that spans two.
bool allowance_take(struct allowance *allowance, struct rate rate, uint64_t now_ms);

struct limits;

struct limits *limits_new(void);
void limits_free(struct limits *limits);

// Whether two addresses count as one source: an IPv4 address, or an IPv6 /64.
bool limits_same_source(const struct ip_addr *a, const struct ip_addr *b);

// May a first packet from `source` be answered? Its address gets `rate`, and its network a few
// times that, which bounds what forged sources can reflect onto a victim.
bool limits_take_reply(struct limits *limits, const struct ip_addr *source, struct rate rate,
                       uint64_t now_ms);
// The source has shown that it got the reply, which therefore does not count.
void limits_return_reply(struct limits *limits, const struct ip_addr *source);

// May `source` start a handshake? One that is granted must be returned when it ends either way.
bool limits_take_handshake(struct limits *limits, const struct ip_addr *source);
void limits_return_handshake(struct limits *limits, const struct ip_addr *source);
// Failures are remembered for a few seconds.
void limits_note_failure(struct limits *limits, const struct ip_addr *source, uint64_t now_ms);
bool limits_has_failed_often(const struct limits *limits, const struct ip_addr *source,
                             uint64_t now_ms);
// A server leaves such a source alone only while it is busy: the source may be a proxy or a NAT,
// with good clients behind it too.
bool limits_shut_out(const struct limits *limits, const struct ip_addr *source, uint64_t now_ms);
// True if room must be made, by ending the oldest handshake.
bool limits_are_exceeded(const struct limits *limits);

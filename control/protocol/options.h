// The options string and the peer-info that each end sends in its key message.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct config;

#define OPTIONS_MAX 512

// Our string, or with `mirror` the one that a matching peer would send. Serves static-key mode too.
void options_build(char options[OPTIONS_MAX], const struct config *config, bool mirror);

// Whether the string has an item called `name`. Its argument is copied to `value`, if not NULL.
bool options_find(const char *options, const char *name, char *value, size_t size);

// Warns, after `prefix`, of each difference that will break the tunnel (device type, compression
// framing, fragment, digest) or may (MTU, addresses). `expected` is from options_build() with
// `mirror`. Returns the number of differences, for opt-verify.
unsigned options_compare(const char *expected, const char *received, const char *prefix);

// Bits of IV_PROTO.
enum {
    PROTO_DATA_V2 = 1 << 1,
    PROTO_UNASKED_PUSH = 1 << 2,
    PROTO_EXPORTER = 1 << 3,
    PROTO_PENDING_KEYWORDS = 1 << 4,
    PROTO_POINT_TO_POINT = 1 << 5,
    PROTO_DNS = 1 << 6,
    PROTO_EXIT = 1 << 7,
    PROTO_TEMPORARY_FAILURE = 1 << 8,
    PROTO_DYNAMIC_WRAP = 1 << 9,
    PROTO_EPOCH = 1 << 10,
    PROTO_PUSH_UPDATE = 1 << 12,
};

// Our peer-info, from malloc(): empty for a multi-client server.
char *peer_info_build(const struct config *config);

// Whether there is such a line. A value that does not fit counts as missing.
bool peer_info_find(const char *info, const char *name, char *value, size_t size);
uint32_t peer_info_number(const char *info, const char *name); // 0 if missing

// Visits the IV_* and UV_* lines, made safe for a script's environment and for the log.
void peer_info_each(const char *info, void (*visit)(void *arg, const char *name, const char *value),
                    void *arg);

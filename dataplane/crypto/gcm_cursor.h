// How far AES-GCM has come through a packet, and the same place in the next one, which it fetches.
#pragma once

#include "dataplane/crypto/aead_op.h"

struct gcm_cursor {
    const uint8_t *from;
    uint8_t *to;
    const uint8_t *next_from, *next_to;
};

static ALWAYS_INLINE struct gcm_cursor cursor_start(const struct aead_op *op,
                                                    const struct aead_op *next)
{
    return (struct gcm_cursor){aead_source(op), op->data, aead_source(next), next->data};
}

static ALWAYS_INLINE void cursor_advance(struct gcm_cursor *at, size_t bytes)
{
    at->from += bytes;
    at->to += bytes;
    at->next_from += bytes;
    at->next_to += bytes;
}

static ALWAYS_INLINE void cursor_fetch(const struct gcm_cursor *at, int line)
{
    __builtin_prefetch(at->next_from + line * CACHE_LINE, 1);
    __builtin_prefetch(at->next_to + line * CACHE_LINE, 1);
}

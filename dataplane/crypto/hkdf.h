// HKDF-Expand with SHA-256 (RFC 5869) for one block of output. It needs no heap, so a worker may
// call it.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "dataplane/crypto/crypto.h"

#define HKDF_SIZE 32
#define HKDF_INFO_MAX 31

// `size` is HKDF_SIZE at most. `out` may be `secret`.
void hkdf_expand(struct crypto *crypto, const uint8_t secret[HKDF_SIZE], const uint8_t *info,
                 size_t info_size, uint8_t *out, size_t size);

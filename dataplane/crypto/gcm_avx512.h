// AES-GCM for CPUs that have VAES and VPCLMULQDQ on 512 bits. Against intel-ipsec-mb's, it costs a
// short packet less than half, and has half the key. Nothing in it branches on, or indexes by, a
// secret.
#pragma once

#include "dataplane/crypto/aead_op.h"

// The key is a struct gcm_vaes_key. Neither touches a byte outside the data, the source and the
// tag. Meanwhile they fetch as much of `next` into the cache.
void gcm_avx512_encrypt(struct aead_op *op, const struct aead_op *next);
void gcm_avx512_decrypt(struct aead_op *op, const struct aead_op *next);

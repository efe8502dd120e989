// intel-ipsec-mb, and what differs between its versions. Nothing else in the tree asks for the
// version of a library.
#pragma once

#define NO_COMPAT_IMB_API_053
#include <intel-ipsec-mb.h>
#include <stddef.h>
#include <stdint.h>

// 1,024 bytes in version 1.3, and 1,280 in 2.0.
#define LIBRARY_KEY_SIZE sizeof(struct gcm_key_data)
// The round keys and the powers of the hash key that the library uses short of AVX-512.
#define LIBRARY_KEY_HOT                          \
    (offsetof(struct gcm_key_data, ghash_keys) + \
     sizeof(((struct gcm_key_data *)0)->ghash_keys.avx2_avx512))

#if IMB_VERSION_NUM >= IMB_VERSION(2, 0, 0)
// The code for AVX without AVX2 is gone. No CPU has every feature, so those CPUs get SSE.
#define IMB_CPUFLAGS_AVX UINT64_MAX
#define init_mb_mgr_avx NULL
#endif

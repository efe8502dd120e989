// LZO1X. Its library is a build option; without it, nothing compresses or decompresses.
#pragma once

#include <errno.h>
#include <stdalign.h>
#include <stdint.h>

// The most that `length` bytes can become.
#define LZO_BOUND(length) ((length) + (length) / 16 + 67)

#if PENSTOCK_LZO
#include <lzo/lzo1x.h>

// The smallest of the library's tables, which it clears for every packet.
struct lzo_memory {
    alignas(16) uint8_t bytes[LZO1X_1_11_MEM_COMPRESS];
};

static inline int lzo_start(void)
{
    return lzo_init() == LZO_E_OK ? 0 : -ENOTSUP;
}

// Both return the size of the output, or a negative errno.
static inline int lzo_pack(struct lzo_memory *memory, const uint8_t *from, int length, uint8_t *to)
{
    lzo_uint size = 0;

    return lzo1x_1_11_compress(from, length, to, &size, memory) == LZO_E_OK ? (int)size : -EINVAL;
}

static inline int lzo_unpack(const uint8_t *from, int length, uint8_t *to, int room)
{
    lzo_uint size = room;

    return lzo1x_decompress_safe(from, length, to, &size, NULL) == LZO_E_OK ? (int)size : -EINVAL;
}
#else
struct lzo_memory {
    char unused;
};

static inline int lzo_start(void)
{
    return 0;
}

static inline int lzo_pack(struct lzo_memory *memory, const uint8_t *from, int length, uint8_t *to)
{
    return -ENOTSUP;
}

static inline int lzo_unpack(const uint8_t *from, int length, uint8_t *to, int room)
{
    return -ENOTSUP;
}
#endif

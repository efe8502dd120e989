#include "dataplane/host/checksum.h"

#include <stdbool.h>

#define VECTOR 32
#define INLINE static inline __attribute__((always_inline))

typedef uint64_t lanes __attribute__((vector_size(VECTOR), aligned(1), may_alias));

static bool narrow_only;

INLINE uint64_t sum_short(uint8_t *to, const uint8_t *from, uint32_t length, bool copy)
{
    uint64_t sum = checksum_sum_words(from, length & ~3U);
    uint32_t rest = 0;

    for (uint32_t at = length & ~3U; at < length; at++)
        rest |= (uint32_t)from[at] << at % 4 * 8;
    if (copy)
        memcpy(to, from, length);
    return sum + rest;
}

// Each lane adds 64-bit words, and overflows. The upper halves are also added by themselves, which
// is enough to recover the sum of the lower halves at the end.
INLINE uint64_t sum_any(uint8_t *to, const uint8_t *from, uint32_t length, bool copy)
{
    static const uint64_t masks[8] = {0, 0, 0, 0, ~0ULL, ~0ULL, ~0ULL, ~0ULL};
    lanes all = {0}, upper = {0}, words;
    uint32_t even = length & ~1U;
    size_t at = 0;

    if (even < VECTOR)
        return sum_short(to, from, length, copy);
#pragma GCC unroll 4
    for (; at + VECTOR <= even; at += VECTOR) {
        words = *(const lanes *)(from + at);
        if (copy)
            *(lanes *)(to + at) = words;
        all += words;
        upper += words >> 32;
    }
    // The last vector overlaps those before it.
    words = *(const lanes *)(from + even - VECTOR);
    if (copy)
        *(lanes *)(to + even - VECTOR) = words;
    words &= *(const lanes *)((const uint8_t *)masks + (even - at));
    all += words;
    upper += words >> 32;
    all += upper - (upper << 32);

    uint64_t sum = all[0] + all[1] + all[2] + all[3];

    if (even == length)
        return sum;
    if (copy)
        to[even] = from[even];
    return sum + from[even];
}

__attribute__((target("avx2"))) static uint64_t sum_wide(const void *data, uint32_t length)
{
    return sum_any(NULL, data, length, false);
}

__attribute__((target("avx2"))) static uint64_t copy_wide(void *to, const void *from,
                                                          uint32_t length)
{
    return sum_any(to, from, length, true);
}

static bool may_go_wide(void)
{
    return __builtin_cpu_supports("avx2") && !narrow_only;
}

uint64_t checksum_sum(const void *data, uint32_t length)
{
    return may_go_wide() ? sum_wide(data, length) : sum_any(NULL, data, length, false);
}

uint64_t checksum_copy(void *to, const void *from, uint32_t length)
{
    return may_go_wide() ? copy_wide(to, from, length) : sum_any(to, from, length, true);
}

void checksum_set_narrow(int narrow)
{
    narrow_only = narrow;
}

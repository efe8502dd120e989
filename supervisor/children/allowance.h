// How much memory control may have the supervisor keep, for each kind of thing that it keeps about
// clients. Control is not trusted, so the bound follows from the configuration alone.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define ALLOWANCE_FLOOR ((size_t)64 << 20)
#define ALLOWANCE_PER_CLIENT ((size_t)128 << 10) // twice the most that a script's variables take

static inline size_t allowance(uint32_t max_clients, size_t ceiling)
{
    size_t bytes = ALLOWANCE_FLOOR + max_clients * ALLOWANCE_PER_CLIENT;

    return bytes < ceiling ? bytes : ceiling;
}

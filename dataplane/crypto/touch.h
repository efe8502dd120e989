#pragma once

// Brings a line into the cache by reading it, so the address must be mapped. In a tight loop this
// beats a prefetch, which an AMD core drops when it has many misses under way.
static inline void touch_line(const void *address)
{
    __asm__ volatile("cmpb $0, (%0)" ::"r"(address) : "cc");
}

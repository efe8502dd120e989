// A limit on what packets from the network may ask of another thread or process.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Starts as zeros.
struct quota {
    uint64_t second;
    uint32_t spent; // in that second
};

// Returns false once `limit` has been reached in this second.
static inline bool quota_spend(struct quota *quota, uint64_t now_ms, uint32_t cost, uint32_t limit)
{
    if (quota->second != now_ms / 1000)
        *quota = (struct quota){.second = now_ms / 1000};
    if (quota->spent >= limit)
        return false;
    quota->spent += cost;
    return true;
}

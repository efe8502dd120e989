// A queue of bytes that takes no memory while it is empty, and wipes what it lets go.
#pragma once

#include <stddef.h>
#include <stdint.h>

struct bytes {
    uint8_t *memory;
    uint32_t start, size, capacity;
};

static inline uint8_t *bytes_data(const struct bytes *bytes)
{
    return bytes->memory ? bytes->memory + bytes->start : NULL;
}

int bytes_append(struct bytes *bytes, const void *data, size_t size); // 0 or -ENOMEM
void bytes_drop(struct bytes *bytes, size_t size);                    // from the front
void bytes_clear(struct bytes *bytes);

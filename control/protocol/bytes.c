#include "control/protocol/bytes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BYTES_MAX (1U << 30)

int bytes_append(struct bytes *bytes, const void *data, size_t size)
{
    if (size == 0)
        return 0;
    if (size > BYTES_MAX - bytes->size)
        return -ENOMEM;
    if (size > bytes->capacity - bytes->start - bytes->size) {
        struct bytes grown = {.size = bytes->size, .capacity = 2 * bytes->size + (uint32_t)size};

        grown.memory = malloc(grown.capacity);
        if (!grown.memory)
            return -ENOMEM;
        if (bytes->size)
            memcpy(grown.memory, bytes_data(bytes), bytes->size);
        bytes_clear(bytes);
        *bytes = grown;
    }
    memcpy(bytes->memory + bytes->start + bytes->size, data, size);
    bytes->size += size;
    return 0;
}

void bytes_drop(struct bytes *bytes, size_t size)
{
    if (size >= bytes->size) {
        bytes_clear(bytes);
        return;
    }
    bytes->start += size;
    bytes->size -= size;
}

void bytes_clear(struct bytes *bytes)
{
    if (bytes->memory)
        explicit_bzero(bytes->memory, bytes->start + bytes->size);
    free(bytes->memory);
    *bytes = (struct bytes){0};
}

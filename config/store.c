#include "config/store.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>

// Chunks start small because a server holds one store for each client.
#define FIRST_CHUNK 512
#define LARGEST_CHUNK 65536

struct store_chunk {
    struct store_chunk *next;
    size_t used, size;
    alignas(max_align_t) uint8_t bytes[];
};

// Precedes the items of every list.
struct list_header {
    alignas(max_align_t) const struct config_store *owner;
    size_t capacity;
};

struct config_store *store_new(struct config_store *parent, size_t limit)
{
    struct config_store *store = calloc(1, sizeof(*store));

    if (store == NULL)
        return NULL;
    store->parent = parent;
    store->references = 1;
    store->limit = limit;
    if (parent != NULL)
        parent->references++;
    return store;
}

void store_release(struct config_store *store)
{
    while (store != NULL && --store->references == 0) {
        struct config_store *parent = store->parent;

        while (store->chunks != NULL) {
            struct store_chunk *chunk = store->chunks;

            store->chunks = chunk->next;
            explicit_bzero(chunk->bytes, chunk->used);
            free(chunk);
        }
        free(store);
        store = parent;
    }
}

const struct config_store *store_root(const struct config_store *store)
{
    while (store->parent != NULL)
        store = store->parent;
    return store;
}

static struct store_chunk *add_chunk(struct config_store *store, size_t needed)
{
    size_t size = store->size < LARGEST_CHUNK ? store->size + FIRST_CHUNK : LARGEST_CHUNK;
    struct store_chunk *chunk;

    if (size < needed)
        size = needed;
    if (size > store->limit - store->size)
        return NULL;
    chunk = calloc(1, sizeof(*chunk) + size);
    if (chunk == NULL)
        return NULL;
    chunk->size = size;
    chunk->next = store->chunks;
    store->chunks = chunk;
    store->size += size;
    return chunk;
}

void *store_alloc(struct config_store *store, size_t size)
{
    struct store_chunk *chunk = store->chunks;

    size = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (chunk == NULL || size > chunk->size - chunk->used)
        chunk = add_chunk(store, size);
    if (chunk == NULL) {
        store->exhausted = true;
        return NULL;
    }
    chunk->used += size;
    return chunk->bytes + chunk->used - size;
}

const char *store_copy(struct config_store *store, const void *data, size_t size)
{
    char *copy = store_alloc(store, size + 1);

    if (copy == NULL)
        return "";
    return size == 0 ? copy : memcpy(copy, data, size);
}

const char *store_string(struct config_store *store, const char *text)
{
    return store_copy(store, text, strlen(text));
}

const char *store_printf(struct config_store *store, const char *format, ...)
{
    const char *copy;
    va_list arguments;
    char *text;
    int length;

    va_start(arguments, format);
    length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        store->exhausted = true;
        return "";
    }
    copy = store_copy(store, text, (size_t)length);
    explicit_bzero(text, (size_t)length);
    free(text);
    return copy;
}

bool store_reserve(struct config_store *store, void *items_pointer, unsigned count, size_t size)
{
    size_t capacity = (size_t)count * 2 + 2;
    struct list_header *header;
    void *items;

    memcpy(&items, items_pointer, sizeof(items));
    if (items != NULL) {
        header = (struct list_header *)items - 1;
        if (header->owner == store && count < header->capacity)
            return true;
    }
    header = store_alloc(store, sizeof(*header) + capacity * size);
    if (header == NULL)
        return false;
    header->owner = store;
    header->capacity = capacity;
    if (items != NULL)
        memcpy(header + 1, items, count * size);
    items = header + 1;
    memcpy(items_pointer, &items, sizeof(items));
    return true;
}

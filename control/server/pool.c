#include "control/server/pool.h"

#include <errno.h>
#include <event2/buffer.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "common/util.h"
#include "control/core/status.h"

#define LINE_SIZE 512

struct pool_lease {
    char *name; // of its last holder; first, because the tree compares entries through it
    TAILQ_ENTRY(pool_lease) next;
    bool reserved;
    unsigned farewells;
};

struct pool {
    struct pool_layout layout;
    unsigned size, used;
    void *by_name;                  // a tsearch() tree of the entries that have a name
    TAILQ_HEAD(, pool_lease) spare; // neither lent nor reserved; longest free first
    bool *lent;
    struct pool_lease entries[];
};

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static unsigned ipv4_entries(const struct pool_layout *layout)
{
    uint64_t first = ip_to_v4(&layout->first4), last = ip_to_v4(&layout->last4);

    if (last < first)
        return 0;
    return (unsigned)MIN(layout->net30 ? last / 4 - first / 4 + 1 : last - first + 1,
                         POOL_MAX_ENTRIES);
}

static unsigned ipv6_entries(const struct ip_prefix *first)
{
    unsigned host_bits = 128 - first->length;

    if (host_bits > 32)
        return POOL_MAX_ENTRIES;

    uint64_t span = 1ULL << host_bits;

    return (unsigned)MIN(span - (load_be32(first->addr.bytes + 12) & (span - 1)), POOL_MAX_ENTRIES);
}

struct pool *pool_new(const struct pool_layout *layout)
{
    bool has4 = ip_is_set(&layout->first4), has6 = ip_is_set(&layout->first6.addr);
    unsigned size = MIN(has4 ? ipv4_entries(layout) : POOL_MAX_ENTRIES,
                        has6 ? ipv6_entries(&layout->first6) : POOL_MAX_ENTRIES);
    struct pool *pool;

    if (size == 0 || !(has4 || has6))
        return NULL;
    pool = calloc(1, sizeof(*pool) + size * (sizeof(struct pool_lease) + sizeof(bool)));
    if (!pool)
        return NULL;
    pool->layout = *layout;
    if (has4 && layout->net30)
        pool->layout.first4 = ip_from_v4(ip_to_v4(&layout->first4) & ~3U);
    pool->size = size;
    pool->lent = (bool *)(pool->entries + size);
    TAILQ_INIT(&pool->spare);
    for (unsigned i = 0; i < size; i++)
        TAILQ_INSERT_TAIL(&pool->spare, &pool->entries[i], next);
    return pool;
}

static void forget_name(struct pool *pool, struct pool_lease *entry)
{
    if (!entry->name)
        return;
    tdelete(entry, &pool->by_name, compare_names);
    free(entry->name);
    entry->name = NULL;
}

void pool_free(struct pool *pool)
{
    for (unsigned i = 0; pool && i < pool->size; i++)
        forget_name(pool, &pool->entries[i]);
    free(pool);
}

unsigned pool_size(const struct pool *pool)
{
    return pool->size;
}

unsigned pool_used(const struct pool *pool)
{
    return pool->used;
}

// Names are kept as they will stand in the file, so that they match after a restart.
static struct status_field stored_name(const char *name)
{
    struct status_field field = status_field(name, ',');

    if (field.text[0] == '#' || field.text[0] == ';')
        field.text[0] = '_';
    return field;
}

static struct pool_lease *find_name(const struct pool *pool, const char *name)
{
    struct status_field field = stored_name(name);
    const char *key = field.text;
    struct pool_lease **node = tfind((const void *)&key, &pool->by_name, compare_names);

    return node ? *node : NULL;
}

// A name is only a hint, so running out of memory merely loses it.
static void remember_name(struct pool *pool, struct pool_lease *entry, const char *name)
{
    struct pool_lease *earlier = find_name(pool, name);

    if (entry->reserved || earlier == entry)
        return;
    forget_name(pool, entry);
    if (pool->layout.anonymous || (earlier && earlier->reserved))
        return;
    if (earlier)
        forget_name(pool, earlier);
    entry->name = strdup(stored_name(name).text);
    if (entry->name && !tsearch(entry, &pool->by_name, compare_names)) {
        free(entry->name);
        entry->name = NULL;
    }
}

int pool_claim(struct pool *pool, unsigned index, const char *name)
{
    if (index >= pool->size || pool->lent[index])
        return -EBUSY;

    struct pool_lease *entry = &pool->entries[index];

    if (!entry->reserved) {
        TAILQ_REMOVE(&pool->spare, entry, next);
        pool->used++;
    }
    pool->lent[index] = true;
    if (name)
        remember_name(pool, entry, name);
    return 0;
}

static struct pool_lease *lowest_free(struct pool *pool)
{
    const bool *end = pool->lent + pool->size, *lowest = memchr(pool->lent, false, pool->size);

    for (const bool *at = lowest; at; at = memchr(at + 1, false, (size_t)(end - at - 1)))
        if (!pool->entries[at - pool->lent].farewells)
            return &pool->entries[at - pool->lent];
    return lowest ? &pool->entries[lowest - pool->lent] : NULL;
}

unsigned *pool_farewells(struct pool *pool, unsigned index)
{
    return &pool->entries[index].farewells;
}

int pool_acquire(struct pool *pool, const char *name)
{
    struct pool_lease *entry = find_name(pool, name);

    if (pool->layout.anonymous)
        entry = lowest_free(pool);
    else if (!entry || pool->lent[entry - pool->entries])
        entry = TAILQ_FIRST(&pool->spare);
    if (!entry)
        return -ENOSPC;
    pool_claim(pool, (unsigned)(entry - pool->entries), name);
    return (int)(entry - pool->entries);
}

void pool_release(struct pool *pool, unsigned index, bool forget)
{
    struct pool_lease *entry = &pool->entries[index];

    pool->lent[index] = false;
    if (entry->reserved)
        return;
    pool->used--;
    if (forget) {
        forget_name(pool, entry);
        TAILQ_INSERT_HEAD(&pool->spare, entry, next);
    } else {
        TAILQ_INSERT_TAIL(&pool->spare, entry, next);
    }
}

struct ip_addr pool_ipv4(const struct pool *pool, unsigned index)
{
    const struct ip_addr *first = &pool->layout.first4;

    return ip_is_set(first) ? ip_add(first, pool->layout.net30 ? index * 4 : index) : *first;
}

struct ip_addr pool_ipv6(const struct pool *pool, unsigned index)
{
    const struct ip_addr *first = &pool->layout.first6.addr;

    return ip_is_set(first) ? ip_add(first, index) : *first;
}

int pool_find(const struct pool *pool, const struct ip_addr *addr)
{
    const struct ip_addr *first = ip_is_v4(addr) ? &pool->layout.first4 : &pool->layout.first6.addr;
    uint32_t offset = load_be32(addr->bytes + 12) - load_be32(first->bytes + 12);
    struct ip_addr reached = ip_add(first, offset);
    uint32_t index = ip_is_v4(addr) && pool->layout.net30 ? offset / 4 : offset;

    return ip_is_set(first) && ip_equal(&reached, addr) && index < pool->size ? (int)index
                                                                              : -ENOENT;
}

static int find_text(const struct pool *pool, const char *text)
{
    struct ip_addr addr;

    return text && ip_parse(&addr, text) == 0 ? pool_find(pool, &addr) : -ENOENT;
}

static void load_line(struct pool *pool, char *line, bool reserve)
{
    const char *name = strsep(&line, ",");
    int index4 = find_text(pool, strsep(&line, ","));
    int index = index4 >= 0 ? index4 : find_text(pool, strsep(&line, ","));

    if (index < 0 || strchr("#;", name[0]) || pool_claim(pool, (unsigned)index, name) < 0)
        return;

    struct pool_lease *entry = &pool->entries[index];

    entry->reserved = entry->reserved || (reserve && entry->name);
    pool_release(pool, (unsigned)index, false);
}

void pool_load(struct pool *pool, const char *text, size_t size, bool reserve)
{
    for (size_t start = 0, end = 0; start < size; start = ++end) {
        char line[LINE_SIZE];

        while (end < size && text[end] != '\n' && text[end] != '\r')
            end++;
        if (end - start >= sizeof(line))
            continue;
        memcpy(line, text + start, end - start);
        line[end - start] = '\0';
        load_line(pool, line, reserve);
    }
}

void pool_save(const struct pool *pool, struct evbuffer *out)
{
    for (unsigned i = 0; i < pool->size; i++) {
        if (!pool->entries[i].name)
            continue;

        struct ip_addr ipv4 = pool_ipv4(pool, i), ipv6 = pool_ipv6(pool, i);

        evbuffer_add_printf(out, "%s,%s,%s\n", pool->entries[i].name, status_address(&ipv4).text,
                            status_address(&ipv6).text);
    }
}

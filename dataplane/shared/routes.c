// One hash for single addresses and one for prefixes, probed once for each length in use. Real
// servers use a few lengths, and unlike a trie this is small and safe to change under readers.
#include "dataplane/shared/routes.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/util.h"
#include "dataplane/shared/table.h"

#define SPARE_ROUTES 16384 // to begin with

struct lengths {
    _Atomic uint64_t in_use[2]; // a bit for each length
    uint32_t counts[128];       // the main thread's
};

struct route_set {
    struct table *_Atomic hosts, *_Atomic prefixes;
    struct lengths lengths[2]; // by ip_is_v4()
    struct rte_rcu_qsbr *readers;
    _Atomic uint32_t guesses[UINT16_MAX + 1]; // by the low 16 bits of an address
};

struct route_set *routes_new(unsigned max_peers, struct rte_rcu_qsbr *readers)
{
    struct route_set *routes = calloc(1, sizeof(*routes));

    if (!routes)
        return NULL;
    routes->readers = readers;
    routes->hosts =
        table_new("hosts", sizeof(struct ip_addr), 2 * max_peers + SPARE_ROUTES, readers);
    routes->prefixes =
        table_new("prefixes", sizeof(struct ip_prefix), 2 * max_peers + SPARE_ROUTES, readers);
    if (routes->hosts && routes->prefixes)
        return routes;
    free(routes);
    return NULL;
}

// The hosts' keys are the first member of a prefix, so either table takes a prefix as its key.
static struct table *table_for(const struct route_set *routes, const struct ip_prefix *prefix)
{
    return prefix->length == ip_size(&prefix->addr) * 8 ? routes->hosts : routes->prefixes;
}

static void count_length(struct route_set *routes, const struct ip_prefix *prefix, int change)
{
    struct lengths *lengths = &routes->lengths[ip_is_v4(&prefix->addr)];
    uint64_t bit = 1ULL << prefix->length % 64;

    if (table_for(routes, prefix) == routes->hosts)
        return;
    lengths->counts[prefix->length] += (uint32_t)change;
    if (lengths->counts[prefix->length])
        lengths->in_use[prefix->length / 64] |= bit;
    else
        lengths->in_use[prefix->length / 64] &= ~bit;
}

uintptr_t routes_owner(const struct route_set *routes, const struct ip_prefix *prefix)
{
    return table_get(table_for(routes, prefix), prefix);
}

int routes_set(struct route_set *routes, const struct ip_prefix *prefix, uintptr_t owner)
{
    bool is_new = !routes_owner(routes, prefix);
    bool host = table_for(routes, prefix) == routes->hosts;
    int error =
        table_set_or_grow(host ? &routes->hosts : &routes->prefixes, prefix,
                          host ? sizeof(prefix->addr) : sizeof(*prefix), owner, routes->readers);

    if (!error && is_new)
        count_length(routes, prefix, 1);
    if (!error && host && ip_is_v4(&prefix->addr))
        routes->guesses[load_be16(ip_bytes(&prefix->addr) + 2)] = (uint32_t)owner;
    return error;
}

void routes_delete(struct route_set *routes, const struct ip_prefix *prefix)
{
    if (!routes_owner(routes, prefix))
        return;
    table_delete(table_for(routes, prefix), prefix);
    count_length(routes, prefix, -1);
}

void routes_guess(const struct route_set *routes, uint32_t *addresses, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        addresses[i] =
            atomic_load_explicit(&routes->guesses[(uint16_t)addresses[i]], memory_order_relaxed);
}

static uintptr_t lookup_prefixes(const struct route_set *routes, const struct ip_addr *addr)
{
    const struct lengths *lengths = &routes->lengths[ip_is_v4(addr)];

    for (int word = 1; word >= 0; word--) {
        uint64_t left = atomic_load_explicit(&lengths->in_use[word], memory_order_relaxed);

        while (left) {
            int bit = 63 - __builtin_clzll(left);
            struct ip_prefix key =
                prefix_network(&(struct ip_prefix){*addr, (uint32_t)(word * 64 + bit)});
            uintptr_t owner = table_get(routes->prefixes, &key);

            if (owner)
                return owner;
            left &= ~(1ULL << bit);
        }
    }
    return 0;
}

uintptr_t routes_lookup(const struct route_set *routes, const struct ip_addr *addr)
{
    uintptr_t owner = table_get(routes->hosts, addr);

    return owner ? owner : lookup_prefixes(routes, addr);
}

void routes_lookup_bulk(const struct route_set *routes, const struct ip_addr *addrs, unsigned count,
                        uintptr_t *owners)
{
    const void *keys[TABLE_BULK];

    if (count == 0)
        return;
    for (unsigned i = 0; i < count; i++)
        keys[i] = &addrs[i];
    table_get_bulk(routes->hosts, keys, count, owners);
    for (unsigned i = 0; i < count; i++)
        if (!owners[i])
            owners[i] = lookup_prefixes(routes, &addrs[i]);
}

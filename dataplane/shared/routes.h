// Which peer owns an address inside the tunnel: exact addresses first, then the longest prefix.
// The main thread changes it while workers read it. Owners are numbers other than 0.
#pragma once

#include "common/address.h"

struct route_set;
struct rte_rcu_qsbr;

// Returns NULL on failure.
struct route_set *routes_new(unsigned max_peers, struct rte_rcu_qsbr *readers);
// A prefix has no host bits set. Returns 0 or -ENOSPC.
int routes_set(struct route_set *routes, const struct ip_prefix *prefix, uintptr_t owner);
void routes_delete(struct route_set *routes, const struct ip_prefix *prefix);

// Replaces each IPv4 address, in host order, by the low 32 bits of its likely owner, which the
// caller must check. A pool's guesses lie side by side, so they stay in cache where a hash would
// not.
void routes_guess(const struct route_set *routes, uint32_t *addresses, unsigned count);

// These give 0 where there is no owner.
uintptr_t routes_owner(const struct route_set *routes, const struct ip_prefix *prefix);
uintptr_t routes_lookup(const struct route_set *routes, const struct ip_addr *addr);
// For at most TABLE_BULK addresses, overlapping the cache misses.
void routes_lookup_bulk(const struct route_set *routes, const struct ip_addr *addrs, unsigned count,
                        uintptr_t *owners);

// The addresses that a server lends to its clients, and the file that remembers who had which.
// An entry has the same index in the IPv4 and the IPv6 range. No I/O happens here.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/address.h"

#define POOL_MAX_ENTRIES 65536

struct evbuffer;
struct pool;

struct pool_layout {
    struct ip_addr first4, last4; // not set if there is no IPv4 range
    bool net30;                   // an entry is a block of four addresses
    struct ip_prefix first6;      // not set if there is no IPv6 range
    bool anonymous;               // names are not unique, so none is remembered
};

// Returns NULL if the layout holds no address, or without memory.
struct pool *pool_new(const struct pool_layout *layout);
void pool_free(struct pool *pool);
unsigned pool_size(const struct pool *pool);
unsigned pool_used(const struct pool *pool); // entries that are lent or reserved

// Lends the free entry that `name` had last, or else the one that has been free the longest.
// Returns its index, or -ENOSPC.
int pool_acquire(struct pool *pool, const char *name);
// Lends a particular entry; with no `name`, it goes on remembering the old one. Returns 0, or
// -EBUSY if it is not there to be had.
int pool_claim(struct pool *pool, unsigned index, const char *name);
// With `forget`, the entry counts as never used.
void pool_release(struct pool *pool, unsigned index, bool forget);

// How many of the entry's holders are still being seen off by a script, for the caller to count.
// While there are any, a pool that remembers no names lends the entry last.
unsigned *pool_farewells(struct pool *pool, unsigned index);

// An entry's addresses; a family without a range is not set. Under net30, the block's base.
struct ip_addr pool_ipv4(const struct pool *pool, unsigned index);
struct ip_addr pool_ipv6(const struct pool *pool, unsigned index);
// The entry that holds `addr`, or -ENOENT.
int pool_find(const struct pool *pool, const struct ip_addr *addr);

// Takes in `name,IPv4,IPv6` lines, skipping any that make no sense. With `reserve`, each entry
// is from then on lent to that name alone.
void pool_load(struct pool *pool, const char *text, size_t size, bool reserve);
void pool_save(const struct pool *pool, struct evbuffer *out);

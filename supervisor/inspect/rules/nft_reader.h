// What the files that read nftables share.
#pragma once

#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>

#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

#include "kernel/netlink.h"
#include "supervisor/inspect/rules/nft_copy.h"

// The key of a table, chain or set.
struct nft_name {
    uint8_t family;
    const char *table, *name;
};

struct nft_table {
    struct nft_name name;
    bool dormant, updates_known;
};

struct nft_set {
    struct nft_name name;
    struct set set;
    uint32_t object_type;
    uint8_t data_size;
    bool read, has_verdicts;
};

struct plain_set {
    const struct plain_set *next;
    struct nft_name name;
};

struct nft_reader {
    struct ruleset *rules;
    struct netlink *socket;
    void *tables, *chains, *sets; // trees for tsearch()
    struct nft_chain *unread;
    const struct plain_set *trusted, *plain_sets;
    const struct hooked_device *devices;
    unsigned owned;
    size_t bytes, max_bytes;
    bool forwarding;
};

// Asks about `name`, whose strings may be NULL. `callback` must not ask in its turn, and may end a
// dump early by MNL_CB_STOP. Failures go to the ruleset's `error`.
void nft_ask(struct nft_reader *reader, uint16_t type, bool dump, const struct nft_name *name,
             mnl_cb_t callback, void *context);
int nft_compare_names(const void *left, const void *right);
// Finds the object in `tree` that starts with such a name, or makes one of `size` bytes.
void *nft_find(struct nft_reader *reader, void **tree, struct nft_name name, size_t size);
// Calls `visit` with each rule of a chain, or of a table if `name` has no chain. It may ask.
// `whole` is false if the rule goes on with an expression that libnftnl does not know.
typedef void nft_rule_visitor(struct nft_reader *reader, struct nftnl_rule *rule, bool whole,
                              void *context);
void nft_each_rule(struct nft_reader *reader, const struct nft_name *name, nft_rule_visitor *visit,
                   void *context);
// Returns false for one that is not understood. `chain` is in the table of `scope`.
bool nft_verdict(struct nft_reader *reader, const struct nft_name *scope, int code,
                 const char *chain, struct verdict *verdict);

// nft_sets.c. Returns NULL for one that is not understood.
const struct nft_set *nft_read_set(struct nft_reader *reader, const struct nft_name *scope,
                                   const char *name);
// nft_expressions.c
void nft_translate(struct nft_reader *reader, const struct nft_name *scope, struct nftnl_rule *rule,
                   struct rule_draft *draft);

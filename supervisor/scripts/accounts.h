// What each client that was let in is still owed: its client-disconnect, and a learn-address delete
// for each address. Control asks for those as a rule; this is for when it cannot. No I/O happens
// here.
#pragma once

#include <sys/queue.h>

#include "requests/hook_request.h"

// An upgrade hands over the members that state/state.proto names.
struct account_facts {
    struct msg_hook_account told;
    bool left;   // its client-disconnect has been asked for
    bool closed; // and so has the last call about it
};

struct account_address {
    char *address; // first, because the tree compares them through it
    LIST_ENTRY(account_address) next;
};

struct account {
    struct account_facts facts; // first, because the tree compares accounts through its client
    struct variables variables;
    LIST_HEAD(, account_address) learned;
    TAILQ_ENTRY(account) next;
};

struct accounts {
    TAILQ_HEAD(, account) all; // oldest first
    void *by_client, *by_address;
    size_t bytes, max_bytes;
};

void accounts_init(struct accounts *accounts, uint32_t max_clients);
void accounts_bound(struct accounts *accounts, uint32_t max_clients);
struct account *accounts_find(const struct accounts *accounts, uint64_t client);
// Opens the account, or brings it up to date. Returns NULL without memory or past the limit.
struct account *accounts_note(struct accounts *accounts, const struct msg_hook_account *told,
                              const struct variables *variables);
void accounts_drop(struct accounts *accounts, struct account *account);
// Takes the address from whoever had it, and gives it to `account`, which may be NULL.
void accounts_learn(struct accounts *accounts, struct account *account, const char *address);

// A server's recent logins, refusals and departures, in bounded memory. What peers have proved
// decides the shelf, and a full shelf makes room only on itself, so strangers cannot push clients
// out. On a shelf, one party's older visits go before anybody's last few.
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "common/messages/msg_watch.h"

#define HISTORY_KEPT 8 // visits of one party
#define HISTORY_MERGE_SECONDS 600

// The numbers are stored in an upgrade.
enum shelf_kind {
    SHELF_CLIENTS, // by the names that they proved
    SHELF_CLAIMS,  // by the name, of one on that shelf, that they gave without proof
    SHELF_CALLERS, // by address
    SHELF_PACKETS, // by an address that may be forged
    SHELF_ISSUED,  // by the name in a certificate that the CA did sign, but that no longer serves
    SHELF_COUNT,
};

extern const unsigned shelf_sizes[SHELF_COUNT];

struct visit {
    struct msg_visit facts;
    const char *common_name, *username, *detail; // never NULL
    int64_t time, first_time;                    // as time_t
    uint32_t repeats;                            // like refusals before this one, from `first_time`
    uint32_t shelf;
};

struct shelved {
    struct visit visit;
    struct party *party; // NULL once it is surplus
    TAILQ_ENTRY(shelved) next, next_on_shelf, next_of_party;
    char texts[];
};

// All lists have the oldest first.
TAILQ_HEAD(shelved_list, shelved);

struct visit_history {
    struct shelved_list all;
    struct shelf {
        struct shelved_list kept, surplus;
        void *parties; // a tsearch() tree
        unsigned count;
    } shelves[SHELF_COUNT];
};

void history_init(struct visit_history *history);
void history_clear(struct visit_history *history);

// Copies the visit, of which only `facts`, the texts and `time` count. Without memory it is lost.
void history_add(struct visit_history *history, struct visit visit);
// The same for one from an earlier process's `all`, whose other members are set and in range.
void history_restore(struct visit_history *history, const struct visit *visit);

// Whether somebody in the history has proved this username.
bool history_knows_username(const struct visit_history *history, const char *username);

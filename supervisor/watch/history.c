#include "supervisor/watch/history.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"

const unsigned shelf_sizes[SHELF_COUNT] = {
    [SHELF_CLIENTS] = 20000, [SHELF_ISSUED] = 4000,  [SHELF_CLAIMS] = 4000,
    [SHELF_CALLERS] = 2000,  [SHELF_PACKETS] = 1000,
};

struct party_key {
    const char *common_name, *username;
    struct ip_addr source;
};

struct party {
    struct party_key key; // first, because the tree compares parties through it
    struct shelved_list kept;
    unsigned count;
    char texts[];
};

static int compare_common_names(const void *a, const void *b)
{
    return strcmp(((const struct party_key *)a)->common_name,
                  ((const struct party_key *)b)->common_name);
}

static int compare_parties(const void *a, const void *b)
{
    const struct party_key *left = a, *right = b;
    int order = compare_common_names(a, b);

    if (!order)
        order = strcmp(left->username, right->username);
    return order ? order : memcmp(&left->source, &right->source, sizeof(left->source));
}

static struct party_key key_of(const struct visit *visit)
{
    struct party_key key = {"", ""};

    if (visit->shelf == SHELF_CLIENTS) {
        if (visit->facts.proofs & PROOF_COMMON_NAME)
            key.common_name = visit->common_name;
        if (visit->facts.proofs & PROOF_USERNAME)
            key.username = visit->username;
    } else if (visit->shelf == SHELF_CLAIMS || visit->shelf == SHELF_ISSUED) {
        key.common_name = visit->common_name;
        key.username = *visit->common_name ? "" : visit->username;
    } else {
        key.source = visit->facts.remote.addr;
        // An IPv6 host has a whole /64 to choose from.
        if (!ip_is_v4(&key.source))
            memset(key.source.bytes + 8, 0, 8);
    }
    return key;
}

// Control gives these only for a certificate whose signatures hold.
static bool needs_real_certificate(enum end_reason reason)
{
    return reason == REASON_EXPIRED || reason == REASON_REVOKED || reason == REASON_CA_EXPIRED ||
           reason == REASON_CRL_UNUSABLE;
}

static enum shelf_kind shelf_for(const struct visit_history *history, const struct visit *visit)
{
    void *const *clients = &history->shelves[SHELF_CLIENTS].parties;
    struct party_key claim = {visit->common_name, visit->username};

    if (visit->facts.kind != VISIT_REFUSAL ||
        visit->facts.proofs & (PROOF_COMMON_NAME | PROOF_USERNAME))
        return SHELF_CLIENTS;
    if (*visit->common_name && needs_real_certificate(visit->facts.reason))
        return SHELF_ISSUED;
    if (*claim.common_name ? tfind(&claim, clients, compare_common_names) != NULL
                           : *claim.username && tfind(&claim, clients, compare_parties))
        return SHELF_CLAIMS;
    return visit->facts.proofs & PROOF_ADDRESS ? SHELF_CALLERS : SHELF_PACKETS;
}

static struct party *find_party(const struct shelf *shelf, const struct party_key *key)
{
    struct party **node = tfind(key, &shelf->parties, compare_parties);

    return node ? *node : NULL;
}

static const char *copy_text(char **to, const char *text)
{
    const char *copy = *to;

    *to = stpcpy(*to, text) + 1;
    return copy;
}

static struct party *add_party(struct shelf *shelf, const struct party_key *key)
{
    struct party *party =
        calloc(1, sizeof(*party) + strlen(key->common_name) + strlen(key->username) + 2);
    char *texts;

    if (!party)
        return NULL;
    texts = party->texts;
    party->key.common_name = copy_text(&texts, key->common_name);
    party->key.username = copy_text(&texts, key->username);
    party->key.source = key->source;
    TAILQ_INIT(&party->kept);
    if (tsearch(party, &shelf->parties, compare_parties))
        return party;
    free(party);
    return NULL;
}

static void stop_keeping(struct shelf *shelf, struct shelved *entry)
{
    struct party *party = entry->party;

    TAILQ_REMOVE(&shelf->kept, entry, next_on_shelf);
    TAILQ_REMOVE(&party->kept, entry, next_of_party);
    entry->party = NULL;
    if (--party->count == 0) {
        tdelete(party, &shelf->parties, compare_parties);
        free(party);
    }
}

static void forget(struct visit_history *history, struct shelved *entry)
{
    struct shelf *shelf = &history->shelves[entry->visit.shelf];

    if (entry->party)
        stop_keeping(shelf, entry);
    else
        TAILQ_REMOVE(&shelf->surplus, entry, next_on_shelf);
    TAILQ_REMOVE(&history->all, entry, next);
    shelf->count--;
    free(entry);
}

static struct shelved *copy_visit(const struct visit *visit)
{
    struct shelved *entry = calloc(1, sizeof(*entry) + strlen(visit->common_name) +
                                          strlen(visit->username) + strlen(visit->detail) + 3);
    char *texts;

    if (!entry)
        return NULL;
    texts = entry->texts;
    entry->visit = *visit;
    entry->visit.common_name = copy_text(&texts, visit->common_name);
    entry->visit.username = copy_text(&texts, visit->username);
    entry->visit.detail = copy_text(&texts, visit->detail);
    return entry;
}

void history_restore(struct visit_history *history, const struct visit *visit)
{
    struct shelf *shelf = &history->shelves[visit->shelf];
    struct party_key key = key_of(visit);
    struct party *party = find_party(shelf, &key);
    struct shelved *entry = copy_visit(visit);

    if (!entry || !(party || (party = add_party(shelf, &key)))) {
        free(entry);
        return;
    }
    entry->party = party;
    TAILQ_INSERT_TAIL(&history->all, entry, next);
    TAILQ_INSERT_TAIL(&shelf->kept, entry, next_on_shelf);
    TAILQ_INSERT_TAIL(&party->kept, entry, next_of_party);
    if (++party->count > HISTORY_KEPT) {
        struct shelved *oldest = TAILQ_FIRST(&party->kept);

        stop_keeping(shelf, oldest);
        TAILQ_INSERT_TAIL(&shelf->surplus, oldest, next_on_shelf);
    }
    if (++shelf->count > shelf_sizes[visit->shelf])
        forget(history, TAILQ_FIRST(TAILQ_EMPTY(&shelf->surplus) ? &shelf->kept : &shelf->surplus));
}

static bool is_repeat(const struct visit *last, const struct visit *visit)
{
    return last->facts.kind == VISIT_REFUSAL && visit->facts.kind == VISIT_REFUSAL &&
           last->facts.reason == visit->facts.reason && last->facts.proofs == visit->facts.proofs &&
           ip_equal(&last->facts.remote.addr, &visit->facts.remote.addr) &&
           last->time <= visit->time && last->time >= visit->time - HISTORY_MERGE_SECONDS &&
           last->repeats < INT32_MAX && strcmp(last->common_name, visit->common_name) == 0 &&
           strcmp(last->username, visit->username) == 0 && strcmp(last->detail, visit->detail) == 0;
}

void history_add(struct visit_history *history, struct visit visit)
{
    visit.shelf = shelf_for(history, &visit);
    visit.first_time = visit.time;
    visit.repeats = 0;

    struct party_key key = key_of(&visit);
    struct party *party = find_party(&history->shelves[visit.shelf], &key);
    struct shelved *last = party ? TAILQ_LAST(&party->kept, shelved_list) : NULL;

    if (last && is_repeat(&last->visit, &visit)) {
        visit.first_time = last->visit.first_time;
        visit.repeats = last->visit.repeats + 1;
        forget(history, last);
    }
    history_restore(history, &visit);
}

bool history_knows_username(const struct visit_history *history, const char *username)
{
    const struct shelved *entry;

    TAILQ_FOREACH (entry, &history->shelves[SHELF_CLIENTS].kept, next_on_shelf)
        if (entry->visit.facts.proofs & PROOF_USERNAME &&
            strcmp(entry->visit.username, username) == 0)
            return true;
    return false;
}

void history_init(struct visit_history *history)
{
    *history = (struct visit_history){0};
    TAILQ_INIT(&history->all);
    for (size_t i = 0; i < ARRAY_SIZE(history->shelves); i++) {
        TAILQ_INIT(&history->shelves[i].kept);
        TAILQ_INIT(&history->shelves[i].surplus);
    }
}

void history_clear(struct visit_history *history)
{
    for (struct shelved *entry = TAILQ_FIRST(&history->all), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, next);
        forget(history, entry);
    }
}

#include "supervisor/scripts/accounts.h"

#include <search.h>
#include <stdlib.h>

#include "supervisor/children/allowance.h"

#define MAX_BYTES (2UL << 30)

void accounts_bound(struct accounts *accounts, uint32_t max_clients)
{
    accounts->max_bytes = allowance(max_clients, MAX_BYTES);
}

void accounts_init(struct accounts *accounts, uint32_t max_clients)
{
    *accounts = (struct accounts){0};
    accounts_bound(accounts, max_clients);
    TAILQ_INIT(&accounts->all);
}

struct account *accounts_find(const struct accounts *accounts, uint64_t client)
{
    void *found = tfind(&client, &accounts->by_client, hook_compare_ids);

    return found != NULL ? *(struct account **)found : NULL;
}

static struct account *open_account(struct accounts *accounts, uint64_t client)
{
    struct account *account = malloc(sizeof(*account));

    if (account == NULL)
        return NULL;
    *account = (struct account){.facts.told.client = client};
    if (tsearch(account, &accounts->by_client, hook_compare_ids) == NULL) {
        free(account);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&accounts->all, account, next);
    accounts->bytes += sizeof(*account);
    return account;
}

struct account *accounts_note(struct accounts *accounts, const struct msg_hook_account *told,
                              const struct variables *variables)
{
    struct account *account = accounts_find(accounts, told->client);
    char *bytes = accounts->bytes < accounts->max_bytes ? malloc(variables->size + 1) : NULL;

    if (account == NULL && bytes != NULL)
        account = open_account(accounts, told->client);
    if (account == NULL || bytes == NULL) {
        free(bytes);
        return NULL;
    }
    account->facts.told = *told;
    accounts->bytes += variables->size - account->variables.size;
    variables_clear(&account->variables);
    if (variables->size > 0)
        memcpy(bytes, variables->bytes, variables->size);
    account->variables = (struct variables){bytes, variables->size, variables->size};
    return account;
}

static void unlearn(struct accounts *accounts, struct account_address *learned)
{
    tdelete(learned, &accounts->by_address, hook_compare_names);
    LIST_REMOVE(learned, next);
    accounts->bytes -= sizeof(*learned) + strlen(learned->address);
    free(learned);
}

void accounts_learn(struct accounts *accounts, struct account *account, const char *address)
{
    void *found = tfind((const void *)&address, &accounts->by_address, hook_compare_names);
    size_t length = strlen(address);
    struct account_address *learned;

    if (found != NULL)
        unlearn(accounts, *(struct account_address **)found);
    if (account == NULL || accounts->bytes >= accounts->max_bytes ||
        (learned = malloc(sizeof(*learned) + length + 1)) == NULL)
        return;
    learned->address = memcpy(learned + 1, address, length + 1);
    if (tsearch(learned, &accounts->by_address, hook_compare_names) == NULL) {
        free(learned);
        return;
    }
    LIST_INSERT_HEAD(&account->learned, learned, next);
    accounts->bytes += sizeof(*learned) + length;
}

void accounts_drop(struct accounts *accounts, struct account *account)
{
    while (!LIST_EMPTY(&account->learned))
        unlearn(accounts, LIST_FIRST(&account->learned));
    tdelete(account, &accounts->by_client, hook_compare_ids);
    TAILQ_REMOVE(&accounts->all, account, next);
    accounts->bytes -= sizeof(*account) + account->variables.size;
    variables_clear(&account->variables);
    free(account);
}

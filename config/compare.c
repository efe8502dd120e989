// Which differences between two configurations a running daemon can take on.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/util.h"
#include "config/config.h"
#include "config/parser.h"

static const struct config_record *next_record(const struct config_store *store,
                                               const struct directive *directive, unsigned *at)
{
    while (*at < store->records.count)
        if (store->records.items[(*at)++].directive == directive)
            return &store->records.items[*at - 1];
    return NULL;
}

// Moving a directive changes nothing, but the order of its own uses matters.
static bool same_uses(const struct config *old, const struct config *new,
                      const struct directive *directive)
{
    unsigned old_at = 0, new_at = 0;

    for (;;) {
        const struct config_record *a = next_record(store_root(old->store), directive, &old_at);
        const struct config_record *b = next_record(store_root(new->store), directive, &new_at);

        if (a == NULL || b == NULL)
            return a == b;
        if (strcmp(a->arguments, b->arguments) != 0)
            return false;
    }
}

bool config_differs(const struct config *old, const struct config *new, const char *directive)
{
    return !same_uses(old, new, directive_find(directive));
}

static bool same_blob(const struct config_blob *a, const struct config_blob *b)
{
    return a->size == b->size && (a->size == 0 || memcmp(a->data, b->data, a->size) == 0);
}

static const char *changed_link_key(const struct config_link *old, const struct config_link *new)
{
    if (!same_blob(&old->tls_auth, &new->tls_auth))
        return "tls-auth";
    if (!same_blob(&old->tls_crypt, &new->tls_crypt))
        return "tls-crypt";
    return same_blob(&old->tls_crypt_v2, &new->tls_crypt_v2) ? NULL : "tls-crypt-v2";
}

// A daemon with one peer takes a new TLS context from a reload, and keeps its other settings until
// it restarts.
static bool reloads(const struct config *config, const struct directive *directive)
{
    if (directive->flags & SERVER_RELOADS)
        return config->server.enabled;
    return directive->flags & RELOADS;
}

const char *config_needs_restart(const struct config *old, const struct config *new)
{
    for (const struct directive_table *table = directive_tables; table->rows != NULL; table++)
        for (const struct directive *row = table->rows; row->name != NULL; row++)
            if (!reloads(old, row) && !same_uses(old, new, row))
                return row->name;
    for (unsigned i = 0; i < old->connections.count && i < new->connections.count; i++) {
        const char *name = changed_link_key(&old->connections.items[i], &new->connections.items[i]);

        if (name != NULL)
            return name;
    }
    if (!same_blob(&old->data.secret, &new->data.secret))
        return "secret";
    if (!same_blob(&old->login.token_secret, &new->login.token_secret))
        return "auth-gen-token-secret";
    return same_blob(&old->management.password, &new->management.password) ? NULL : "management";
}

struct change_list {
    void (*visit)(void *context, char sign, const char *text);
    void *context;
};

struct directive_use {
    const char *arguments;
    unsigned place; // the old configuration's come first
    char sign;      // 0 if the other configuration has it too
};

static int by_place(const void *a, const void *b)
{
    const struct directive_use *one = a, *other = b;

    return (one->place > other->place) - (one->place < other->place);
}

static int by_arguments(const void *a, const void *b)
{
    const struct directive_use *one = a, *other = b;
    int order = strcmp(one->arguments, other->arguments);

    return order != 0 ? order : by_place(a, b);
}

static unsigned add_uses(struct directive_use *uses, unsigned count, const struct config *config,
                         const struct directive *directive, char sign)
{
    const struct config_record *record;

    for (unsigned at = 0; (record = next_record(store_root(config->store), directive, &at));
         count++)
        uses[count] = (struct directive_use){record->arguments, count, sign};
    return count;
}

// Sorted, equal lines stand together with the old ones first, so they pair off like brackets.
static void pair_off(struct directive_use *uses, unsigned count)
{
    qsort(uses, count, sizeof(*uses), by_arguments);
    for (unsigned i = 1; i < count; i++)
        for (unsigned left = i, right = i;
             left > 0 && right < count && uses[left - 1].sign == '-' && uses[right].sign == '+' &&
             strcmp(uses[left - 1].arguments, uses[right].arguments) == 0;
             left--, right++)
            uses[left - 1].sign = uses[right].sign = 0;
    qsort(uses, count, sizeof(*uses), by_place);
}

static void tell_use(const struct change_list *list, const char *name,
                     const struct directive_use *use)
{
    // A token is as good as a password.
    const char *word = strstr(use->arguments, "auth-token") ? "[hidden]\n" : use->arguments;
    char text[CONFIG_MAX_LINE];
    size_t size = (size_t)snprintf(text, sizeof(text), "%s", name);

    for (const char *end; size < sizeof(text) && (end = strchr(word, '\n')); word = end + 1) {
        const char *quote = memchr(word, ' ', (size_t)(end - word)) ? "\"" : "";

        size += (size_t)snprintf(text + size, sizeof(text) - size, " %s%.*s%s", quote,
                                 (int)(end - word), word, quote);
    }
    list->visit(list->context, use->sign, text);
}

static void tell_uses(const struct change_list *list, struct directive_use *uses, unsigned count,
                      const char *name)
{
    bool any = false;

    pair_off(uses, count);
    for (unsigned i = 0; i < count; i++) {
        any |= uses[i].sign != 0;
        if (uses[i].sign != 0)
            tell_use(list, name, &uses[i]);
    }
    if (!any)
        list->visit(list->context, '~', name);
}

static void tell_contents(const struct change_list *list, const struct config *old,
                          const struct config *new)
{
    const struct config_tls *a = &old->tls, *b = &new->tls;
    const struct {
        const char *name;
        bool is_same;
    } contents[] = {
        {"ca", same_blob(&a->ca, &b->ca)},
        {"cert", same_blob(&a->cert, &b->cert)},
        {"extra-certs", same_blob(&a->extra_certs, &b->extra_certs)},
        {"key", same_blob(&a->key, &b->key)},
        {"pkcs12", same_blob(&a->pkcs12, &b->pkcs12)},
        {"dh", same_blob(&a->dh, &b->dh)},
        {"crl-verify", same_blob(&a->crl, &b->crl)},
        {a->fingerprint_depth ? "verify-hash" : "peer-fingerprint",
         a->fingerprints.count == b->fingerprints.count &&
             (a->fingerprints.count == 0 ||
              memcmp(a->fingerprints.items, b->fingerprints.items,
                     a->fingerprints.count * sizeof(*a->fingerprints.items)) == 0)},
    };

    for (size_t i = 0; i < ARRAY_SIZE(contents); i++)
        if (!contents[i].is_same && !config_differs(old, new, contents[i].name))
            list->visit(list->context, '~', contents[i].name);
}

int config_each_change(const struct config *old, const struct config *new,
                       void (*visit)(void *context, char sign, const char *text), void *context)
{
    const struct change_list list = {visit, context};
    struct directive_use *uses =
        calloc(store_root(old->store)->records.count + store_root(new->store)->records.count + 1,
               sizeof(*uses));

    if (uses == NULL)
        return -ENOMEM;
    for (const struct directive_table *table = directive_tables; table->rows != NULL; table++)
        for (const struct directive *row = table->rows; row->name != NULL; row++)
            if (!same_uses(old, new, row))
                tell_uses(&list, uses,
                          add_uses(uses, add_uses(uses, 0, old, row, '-'), new, row, '+'),
                          row->name);
    free(uses);
    tell_contents(&list, old, new);
    return 0;
}

// In an upgrade, keys are worked out while the old dataplane still uses them. No worker can reach
// one until it has been claimed with its last positions.
#include <stdlib.h>

#include "dataplane/channel/channel.h"
#include "dataplane/commands/commands.h"

struct early_key {
    struct msg_key given;
    struct channel_key *key;
};

static struct early_key *early; // two for each slot
static size_t early_count;

static struct early_key *find(const struct key_ref *ref)
{
    size_t index = 2 * (size_t)ref->peer.slot + (ref->serial & 1);

    return index < early_count ? &early[index] : NULL;
}

// After a failure here the key is made when it is needed.
void early_keys_take(const struct msg_key *keys, size_t count)
{
    if (!early && (early = calloc(2 * (size_t)dataplane.slots_used + 1, sizeof(*early))))
        early_count = 2 * (size_t)dataplane.slots_used;
    for (size_t i = 0; i < count; i++) {
        const struct peer_record *record = record_find(keys[i].key.peer);
        struct early_key *place = find(&keys[i].key);

        if (record && place && !place->key &&
            channel_key_new(dataplane.crypto, &record->draft.settings.format, &keys[i],
                            &place->key) == 0)
            place->given = keys[i];
    }
}

static bool is_same_key(const struct msg_key *a, const struct msg_key *b)
{
    return memcmp(&a->key, &b->key, sizeof(a->key)) == 0 && a->key_id == b->key_id &&
           a->use == b->use && memcmp(&a->send, &b->send, sizeof(a->send)) == 0 &&
           memcmp(&a->receive, &b->receive, sizeof(a->receive)) == 0;
}

struct channel_key *early_keys_claim(const struct msg_key *given)
{
    struct early_key *place = find(&given->key);
    struct channel_key *key = place ? place->key : NULL;

    if (!key)
        return NULL;
    if (!is_same_key(&place->given, given) || !channel_key_resume(key, given)) {
        channel_key_free(key);
        key = NULL;
    }
    explicit_bzero(place, sizeof(*place));
    return key;
}

void early_keys_free(void)
{
    for (size_t i = 0; i < early_count; i++) {
        if (early[i].key) {
            channel_key_free(early[i].key);
            explicit_bzero(&early[i], sizeof(*early));
        }
    }
    free(early);
    early = NULL;
    early_count = 0;
}

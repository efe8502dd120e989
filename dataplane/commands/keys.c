// Installing and retiring data keys, and asking for new ones before their limits come.
#include "dataplane/channel/channel.h"
#include "dataplane/commands/commands.h"
#include "dataplane/shared/reclaim.h"

#define STACK_WIPED 16384
#define ASK_AGAIN_MS 3000
#define SWAP_MARGIN_SECONDS 5

static void release_key(void *key)
{
    channel_key_free(key);
}

static struct key_record *key_find(struct peer_record *record, uint32_t serial)
{
    return record && serial && record->keys[serial & 1].given.key.serial == serial
               ? &record->keys[serial & 1]
               : NULL;
}

// Takes a key out of the draft, and returns it, to be released once the draft is published.
static struct channel_key *key_remove(struct peer_record *record, unsigned which)
{
    struct channel_key *key = record->draft.keys[which];
    const struct msg_key *other = &record->keys[!which].given;

    if (record->send_serial == record->keys[which].given.key.serial)
        record->send_serial = other->use == KEY_RECEIVE_ONLY ? 0 : other->key.serial;
    explicit_bzero(&record->keys[which], sizeof(record->keys[which]));
    record->draft.keys[which] = NULL;
    record->draft.key_ids[which] = KEY_ID_NONE;
    return key;
}

static bool key_delete(struct peer_record *record, unsigned which)
{
    struct channel_key *key = key_remove(record, which);
    bool alive = record_publish(record);

    reclaim_defer(release_key, key);
    return alive;
}

static uint64_t both_ways(const _Atomic uint64_t *received, const _Atomic uint64_t *sent)
{
    return counter_get(received) + counter_get(sent);
}

// Over TCP the peer forgets with the connection, and may insist on id 1.
static void start_at_clock(const struct peer *peer, struct channel_key *key)
{
    if (peer->static_key && !peer->stream)
        channel_key_skip_to(key, wire_static_position(date_ns()));
}

static void publish_floor(const struct peer_record *record, const struct msg_key *given)
{
    struct peer_counters *counters = peer_counters(&record->draft);
    unsigned which = given->key.serial & 1;

    // The same key, after a crash: its floor must not fall even for a moment.
    if (counters->accepted_serial[which] == given->key.serial &&
        counters->accepted[which] >= given->accepted)
        return;
    if (counters->accepted_serial[which] != given->key.serial)
        counters->accepted_serial[which] = 0;
    counters->accepted[which] = given->accepted;
    counters->accepted_serial[which] = given->key.serial;
}

static void key_install(struct peer_record *record, const struct msg_kept_key *kept,
                        struct channel_key *key)
{
    const struct msg_key *given = &kept->key;
    const struct peer_counters *counters = peer_counters(&record->draft);
    unsigned which = given->key.serial & 1;
    struct channel_key *old[2] = {key_remove(record, which), NULL};
    struct channel_usage sent, received;

    start_at_clock(&record->draft, key);
    channel_key_usage(key, &sent, &received);
    if (record->draft.key_ids[!which] == given->key_id)
        old[1] = key_remove(record, !which);
    record->keys[which] = (struct key_record){
        .given = *given,
        .expires_ms = given->lifetime ? clock_ms() + given->lifetime * 1000ULL : 0,
        .bytes_before = both_ways(&counters->received.wire.bytes, &counters->sent.wire.bytes),
        .packets_before = both_ways(&counters->received.wire.packets, &counters->sent.wire.packets),
        .last = {given->sent, given->sent_usage, given->accepted},
        .floor = received.position,
        .used = kept->used,
    };
    record->draft.keys[which] = key;
    record->draft.key_ids[which] = (uint8_t)given->key_id;
    if ((kept->sends || !record->send_serial) && given->use != KEY_RECEIVE_ONLY)
        record->send_serial = given->key.serial;
    publish_floor(record, given);
    if (record_publish(record) && kept->answers)
        ipc_send(dataplane.supervisor, MSG_KEY_READY, &given->key, sizeof(given->key));
    reclaim_defer(release_key, old[0]);
    reclaim_defer(release_key, old[1]);
}

static __attribute__((noinline)) void key_take(const struct msg_kept_key *kept)
{
    const struct msg_key *given = &kept->key;
    struct peer_record *record = record_find(given->key.peer);
    struct channel_key *key;
    int error;

    if (key_find(record, given->key.serial)) {
        // Installing it again would start its counter again.
        ipc_send(dataplane.supervisor, MSG_KEY_READY, &given->key, sizeof(given->key));
    } else if (record) {
        key = early_keys_claim(given);
        error = key ? 0 : -EINVAL;
        if (!key && given->key.serial && given->key_id <= WIRE_KEY_ID_MASK)
            error = channel_key_new(dataplane.crypto, &record->draft.settings.format, given, &key);
        if (error)
            record_abandon(record, "its key", error);
        else
            key_install(record, kept, key);
    }
}

// Making a key leaves copies in the frames below the caller's, the cipher library's among them.
static __attribute__((noinline)) void wipe_stack(void)
{
    char below[STACK_WIPED];

    explicit_bzero(below, sizeof(below));
}

static void on_early_keys(void *context, struct ipc_message *message)
{
    early_keys_take(message->tail, message->tail_size / sizeof(struct msg_key));
    wipe_stack();
}

static void on_key_new(void *context, struct ipc_message *message)
{
    struct msg_kept_key fresh = {*(const struct msg_key *)message->body, .answers = 1};

    key_take(&fresh);
    explicit_bzero(&fresh, sizeof(fresh));
    wipe_stack();
}

static void on_kept_keys(void *context, struct ipc_message *message)
{
    const struct msg_kept_key *keys = message->tail;

    for (size_t i = 0; i < message->tail_size / sizeof(*keys); i++)
        key_take(&keys[i]);
    wipe_stack();
    if (!message->tail_size)
        early_keys_free();
}

static void on_key_swap(void *context, struct ipc_message *message)
{
    const struct key_ref *ref = message->body;
    struct peer_record *record = record_find(ref->peer);
    const struct key_record *key = key_find(record, ref->serial);

    if (key && key->given.use != KEY_RECEIVE_ONLY) {
        record->send_serial = ref->serial;
        record_publish(record);
    }
}

static void on_key_delete(void *context, struct ipc_message *message)
{
    const struct key_ref *ref = message->body;
    struct peer_record *record = record_find(ref->peer);

    if (key_find(record, ref->serial))
        key_delete(record, ref->serial & 1);
}

const struct ipc_route key_routes[] = {
    {MSG_KEY_NEW, sizeof(struct msg_key), on_key_new},
    {MSG_EARLY_KEYS, 0, on_early_keys},
    {MSG_DP_KEYS, 0, on_kept_keys},
    {MSG_KEY_SWAP, sizeof(struct key_ref), on_key_swap},
    {MSG_KEY_DELETE, sizeof(struct key_ref), on_key_delete},
    {0},
};

// A stock peer goes on with an old key for rekey_seconds, so ask while twice that much is left.
// A key that is less than a quarter used is never replaced: the next would last no longer.
static bool is_near_limits(const struct peer_record *record, struct key_record *key,
                           const struct channel_usage usage[2], uint64_t elapsed_ms, bool *urgent)
{
    uint64_t seconds = record->draft.settings.rekey_seconds;
    bool near = usage[0].worn || usage[1].worn;

    *urgent = usage[0].worn;
    for (unsigned i = 0; i < 4 && !record->draft.settings.format.epoch; i++) {
        uint64_t used = i & 1 ? usage[i / 2].blocks : usage[i / 2].position;
        uint64_t limit = i & 1 ? usage[i / 2].blocks_limit : usage[i / 2].position_limit;
        uint64_t left = limit > used ? limit - used : 0;
        uint64_t rate = used > key->last[i] ? (used - key->last[i]) * 1000 / elapsed_ms : 0;

        key->last[i] = used;
        key->rates[i] = RTE_MAX(rate, key->rates[i] - key->rates[i] / 16);
        near |= left < limit / 4 || (used > limit / 4 && left / (2 * seconds + 1) < key->rates[i]);
        *urgent |= i < 2 && used > limit / 4 && left / SWAP_MARGIN_SECONDS < key->rates[i];
    }
    return near || *urgent;
}

static bool is_past_volume(const struct peer_record *record, const struct key_record *key)
{
    const struct peer_counters *counters = peer_counters(&record->draft);
    const struct msg_peer *settings = &record->draft.settings;

    return (settings->rekey_bytes &&
            both_ways(&counters->received.wire.bytes, &counters->sent.wire.bytes) -
                    key->bytes_before >=
                settings->rekey_bytes) ||
           (settings->rekey_packets &&
            both_ways(&counters->received.wire.packets, &counters->sent.wire.packets) -
                    key->packets_before >=
                settings->rekey_packets);
}

static void key_watch(struct peer_record *record, unsigned which, uint64_t now_ms,
                      uint64_t elapsed_ms)
{
    struct key_record *key = &record->keys[which];
    struct key_ref ref = key->given.key;
    bool newest = ref.serial > record->keys[!which].given.key.serial;
    struct channel_usage usage[2];
    bool needed, urgent;

    channel_key_usage(record->draft.keys[which], &usage[0], &usage[1]);
    if (!key->used && usage[1].position > key->floor) {
        key->used = true;
        ipc_send(dataplane.supervisor, MSG_KEY_USED, &ref, sizeof(ref));
    }
    if (record->draft.static_key)
        return;
    needed = is_near_limits(record, key, usage, elapsed_ms, &urgent) || is_past_volume(record, key);
    urgent &= ref.serial == record->send_serial;
    if (((needed && newest) || urgent) &&
        now_ms - key->asked_ms >= (urgent ? TICK_MS : ASK_AGAIN_MS) &&
        !ipc_is_congested(dataplane.supervisor)) {
        key->asked_ms = now_ms;
        ipc_send(dataplane.supervisor, MSG_REKEY_NEEDED, &(struct msg_rekey){ref, urgent},
                 sizeof(struct msg_rekey));
    }
}

bool keys_tick(struct peer_record *record, uint64_t now_ms, uint64_t elapsed_ms)
{
    for (unsigned which = 0; which < 2; which++) {
        if (!record->draft.keys[which])
            continue;
        if (!record->keys[which].expires_ms || now_ms < record->keys[which].expires_ms)
            key_watch(record, which, now_ms, elapsed_ms);
        else if (!key_delete(record, which))
            return false;
    }
    return true;
}

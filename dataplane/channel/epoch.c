#include "dataplane/channel/epoch.h"

#include <errno.h>
#include <stdlib.h>

#include "dataplane/crypto/hkdf.h"

// Steps are taken between bursts, and so this far short of the limits.
#define STEP_MARGIN (1ULL << 24)

struct epoch_key {
    struct aead_key key;
    uint8_t iv[AEAD_NONCE];
    uint32_t epoch; // 0 for none
};

struct epochs {
    // The sending thread's.
    uint8_t send_secret[HKDF_SIZE];
    // The receiving thread's. Secrets are worked out once, when first wanted, and the last key
    // tried is kept, so that a forged packet costs little.
    struct epoch_key previous, candidate;
    struct replay_window previous_window;
    uint8_t ahead[EPOCH_AHEAD][HKDF_SIZE]; // ahead[0] is for the epoch after the current one
    bool is_ahead;                         // until then, the last of `ahead` is the current epoch's
};

static void expand(struct crypto *crypto, const uint8_t *secret, const char *label, uint8_t *out,
                   size_t size)
{
    uint8_t info[HKDF_INFO_MAX];
    size_t length = strlen(label);

    store_be16(info, size);
    info[2] = length;
    memcpy(info + 3, label, length + 1);
    hkdf_expand(crypto, secret, info, length + 4, out, size);
}

static void next_secret(struct crypto *crypto, const uint8_t *secret, uint8_t *next)
{
    expand(crypto, secret, "ovpn datakey upd", next, HKDF_SIZE);
}

static void derive(struct crypto *crypto, enum cipher cipher, const uint8_t *secret,
                   struct aead_key *key, uint8_t *iv)
{
    uint8_t bytes[HKDF_SIZE];

    expand(crypto, secret, "ovpn data_key", bytes, cipher_table[cipher].key_size);
    expand(crypto, secret, "ovpn data_iv", iv, AEAD_NONCE);
    aead_key_init(crypto, key, cipher, bytes);
    explicit_bzero(bytes, sizeof(bytes));
}

// Finds the secret for `position`, and returns the position, or the first one if it was 0.
static uint64_t wind_to(struct crypto *crypto, const struct key_material *material,
                        uint64_t position, uint8_t *secret)
{
    memcpy(secret, material->cipher, HKDF_SIZE);
    for (uint64_t epoch = 1; epoch < position >> EPOCH_SHIFT; epoch++)
        next_secret(crypto, secret, secret);
    return position >> EPOCH_SHIFT ? position : 1ULL << EPOCH_SHIFT;
}

static void start_sending(struct crypto *crypto, struct channel_key *key, uint64_t position)
{
    struct send_half *send = &key->send;

    derive(crypto, send->cipher, key->epochs->send_secret, &send->secret.aead, send->iv);
    send->position_limit = position | EPOCH_COUNTER_MAX;
    counter_set(&send->position, position);
}

// The last of `ahead` holds the secret that is `steps` before the one that it should hold.
static void slide_ahead(struct crypto *crypto, struct epochs *epochs, unsigned steps)
{
    while (steps-- > 0) {
        memmove(epochs->ahead[0], epochs->ahead[1], sizeof(epochs->ahead) - HKDF_SIZE);
        next_secret(crypto, epochs->ahead[EPOCH_AHEAD - 1], epochs->ahead[EPOCH_AHEAD - 1]);
    }
}

int epoch_init(struct crypto *crypto, struct channel_key *key, const struct msg_key *message)
{
    struct receive_half *receive = &key->receive;
    struct epochs *epochs = aligned_alloc(alignof(struct epochs), sizeof(*epochs));

    if (!epochs)
        return -ENOMEM;
    memset(epochs, 0, sizeof(*epochs));
    key->epochs = epochs;
    if (replay_open(&epochs->previous_window) < 0)
        return -ENOMEM;
    start_sending(crypto, key, wind_to(crypto, &message->send, message->sent, epochs->send_secret));

    uint8_t *secret = epochs->ahead[EPOCH_AHEAD - 1];

    replay_init(&receive->window, wind_to(crypto, &message->receive, message->accepted, secret));
    derive(crypto, receive->cipher, secret, &receive->secret.aead, receive->iv);
    return 0;
}

void epoch_free(struct epochs *epochs)
{
    if (!epochs)
        return;
    replay_close(&epochs->previous_window);
    explicit_bzero(epochs, sizeof(*epochs));
    free(epochs);
}

// A step is taken only from an epoch that has been used. So the peer sees every one, and we are
// never further ahead of it than it allows.
void epoch_step_if_due(struct crypto *crypto, struct channel_key *key)
{
    struct send_half *send = &key->send;
    uint64_t position = counter_get(&send->position);
    uint64_t epoch = position >> EPOCH_SHIFT;
    bool due = atomic_load_explicit(&send->wanted_epoch, memory_order_relaxed) > epoch ||
               counter_get(&send->blocks) > send->blocks_limit - STEP_MARGIN ||
               (position & EPOCH_COUNTER_MAX) > EPOCH_COUNTER_MAX - STEP_MARGIN;

    if (!due || (position & EPOCH_COUNTER_MAX) == 0 || epoch == EPOCH_LAST ||
        send->position_limit == 0)
        return;
    next_secret(crypto, key->epochs->send_secret, key->epochs->send_secret);
    start_sending(crypto, key, (epoch + 1) << EPOCH_SHIFT);
    counter_set(&send->blocks, 0);
}

static uint32_t receiving_epoch(const struct channel_key *key)
{
    return counter_get(&key->receive.window.highest) >> EPOCH_SHIFT;
}

static void want_epoch(struct channel_key *key, uint32_t epoch)
{
    if (atomic_load_explicit(&key->send.wanted_epoch, memory_order_relaxed) < epoch)
        atomic_store_explicit(&key->send.wanted_epoch, epoch, memory_order_relaxed);
}

void epoch_note_received(struct channel_key *key)
{
    if (counter_get(&key->receive.blocks) > GCM_BLOCKS_LIMIT &&
        key->receive.cipher != CIPHER_CHACHA20_POLY1305)
        want_epoch(key, receiving_epoch(key) + 1);
}

static void adopt_candidate(struct crypto *crypto, struct channel_key *key)
{
    struct receive_half *receive = &key->receive;
    struct epochs *epochs = key->epochs;
    uint32_t epoch = epochs->candidate.epoch;

    epochs->previous.epoch = receiving_epoch(key);
    epochs->previous.key = receive->secret.aead;
    memcpy(epochs->previous.iv, receive->iv, AEAD_NONCE);
    replay_copy(&epochs->previous_window, &receive->window);

    receive->secret.aead = epochs->candidate.key;
    memcpy(receive->iv, epochs->candidate.iv, AEAD_NONCE);
    explicit_bzero(&epochs->candidate, sizeof(epochs->candidate));
    replay_init(&receive->window, (uint64_t)epoch << EPOCH_SHIFT);
    counter_set(&receive->blocks, 0);
    counter_set(&receive->forgeries, 0);
    slide_ahead(crypto, epochs, epoch - epochs->previous.epoch);
    want_epoch(key, epoch);
}

static struct epoch_key *find_other(struct crypto *crypto, struct channel_key *key, uint32_t epoch)
{
    struct epochs *epochs = key->epochs;
    struct epoch_key *candidate = &epochs->candidate;
    uint32_t current = receiving_epoch(key);

    if (epoch != 0 && epoch == epochs->previous.epoch)
        return &epochs->previous;
    if (epoch <= current || epoch - current > EPOCH_AHEAD)
        return NULL;
    if (!epochs->is_ahead)
        slide_ahead(crypto, epochs, EPOCH_AHEAD);
    epochs->is_ahead = true;
    if (candidate->epoch != epoch) {
        derive(crypto, key->receive.cipher, epochs->ahead[epoch - current - 1], &candidate->key,
               candidate->iv);
        candidate->epoch = epoch;
    }
    return candidate;
}

struct replay_window *epoch_decrypt_other(struct crypto *crypto, struct channel_packet *packet,
                                          struct aead_op *op)
{
    struct channel_key *key = packet->key;
    struct epoch_key *other = find_other(crypto, key, packet->position >> EPOCH_SHIFT);

    if (!other) {
        packet->drop = DROP_UNKNOWN_KEY;
        return NULL;
    }
    op->key = &other->key;
    op->cipher = key->receive.cipher;
    key_describe_aead(op, packet, NULL, LAYOUT_EPOCH, 4, other->iv);
    aead_decrypt(crypto, op, 1);
    if (!op->sound) {
        counter_add(&key->receive.forgeries, 1);
        packet->drop = DROP_AUTHENTICATION;
        return NULL;
    }
    if (other == &key->epochs->previous)
        return &key->epochs->previous_window;
    adopt_candidate(crypto, key);
    return &key->receive.window;
}

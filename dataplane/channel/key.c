// Making data keys, and asking how worn they are.
#include <errno.h>
#include <sys/mman.h>

#include "dataplane/channel/epoch.h"
#include "dataplane/channel/fragment.h"
#include "dataplane/channel/key_state.h"
#include "dataplane/shared/huge_page.h"

#define PACKET_ID_WORN 0xff000000U

// Keys lie together on huge pages, which spares each packet a TLB miss when peers are many, and
// out of core dumps. The pages are kept for later keys.
static struct {
    struct channel_key *free_list;
    struct channel_key *fresh, *end;
} store;

static int store_grow(void)
{
    uint8_t *area =
        mmap(NULL, 2 * HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (area == MAP_FAILED)
        return -ENOMEM;

    size_t before = -(uintptr_t)area % HUGE_PAGE;

    if (before > 0)
        munmap(area, before);
    area += before;
    munmap(area + HUGE_PAGE, HUGE_PAGE - before);
    madvise(area, HUGE_PAGE, MADV_HUGEPAGE);
    madvise(area, HUGE_PAGE, MADV_DONTDUMP);
    store.fresh = (struct channel_key *)area;
    store.end = store.fresh + HUGE_PAGE / sizeof(struct channel_key);
    return 0;
}

// Returns a key that is all zeros.
static struct channel_key *store_take(void)
{
    struct channel_key *key = store.free_list;

    if (key) {
        store.free_list = key->next_free;
        key->next_free = NULL;
        return key;
    }
    if (store.fresh == store.end && store_grow() < 0)
        return NULL;
    return store.fresh++;
}

static bool is_gcm(enum cipher cipher)
{
    return cipher_table[cipher].aead && cipher != CIPHER_CHACHA20_POLY1305;
}

// Returns an enum layout, or -EINVAL.
static int layout_of(const struct data_format *format)
{
    if (format->cipher >= CIPHER_COUNT || format->digest >= DIGEST_COUNT ||
        format->peer_id > WIRE_PEER_ID_NONE)
        return -EINVAL;
    if (!cipher_table[format->cipher].aead) {
        if (format->epoch)
            return -EINVAL;
        return format->static_key ? LAYOUT_STATIC : LAYOUT_CBC;
    }
    // A static key starts its counter again, which would repeat nonces.
    if (format->static_key || (format->epoch && format->peer_id == WIRE_PEER_ID_NONE))
        return -EINVAL;
    return format->epoch ? LAYOUT_EPOCH : LAYOUT_AEAD;
}

static unsigned header_size_of(const struct data_format *format)
{
    if (format->static_key)
        return 0;
    return format->peer_id == WIRE_PEER_ID_NONE ? 1 : 4;
}

// Never a timestamp from the future, which would make replays of what the next daemon sends.
static uint64_t first_static_position(uint64_t sent)
{
    uint64_t now = (uint64_t)time(NULL) << 32;

    return now > sent ? now : sent;
}

static void init_counters(struct channel_key *key, const struct data_format *format,
                          const struct msg_key *message, enum layout layout)
{
    struct send_half *send = &key->send;
    struct receive_half *receive = &key->receive;
    unsigned opcode = header_size_of(format) == 4 ? WIRE_DATA_V2 : WIRE_DATA_V1;
    bool is_static = layout == LAYOUT_STATIC;

    send->layout = receive->layout = layout;
    send->cipher = receive->cipher = format->cipher;
    send->digest = receive->digest = format->digest;
    send->header_size = header_size_of(format);
    store_be32(send->header, format->peer_id);
    send->header[0] = opcode << WIRE_OPCODE_SHIFT | message->key_id;
    send->position_limit = is_static ? UINT64_MAX - 1 : UINT32_MAX;
    send->blocks_limit = is_gcm(format->cipher) ? GCM_BLOCKS_LIMIT : UINT64_MAX;
    counter_set(&send->position, is_static ? first_static_position(message->sent) : message->sent);
    counter_set(&send->blocks, message->sent_usage);
    replay_init(&receive->window, message->accepted);
}

static int init_secrets(struct crypto *crypto, struct channel_key *key,
                        const struct msg_key *message)
{
    struct send_half *send = &key->send;
    struct receive_half *receive = &key->receive;

    if (send->layout == LAYOUT_EPOCH)
        return epoch_init(crypto, key, message);
    if (send->layout == LAYOUT_AEAD) {
        aead_key_init(crypto, &send->secret.aead, send->cipher, message->send.cipher);
        aead_key_init(crypto, &receive->secret.aead, send->cipher, message->receive.cipher);
        memcpy(send->iv + PACKET_ID_SIZE, message->send.mac, AEAD_NONCE - PACKET_ID_SIZE);
        memcpy(receive->iv + PACKET_ID_SIZE, message->receive.mac, AEAD_NONCE - PACKET_ID_SIZE);
        return 0;
    }

    int error = cbc_key_init(crypto, &send->secret.cbc, send->cipher, send->digest,
                             message->send.cipher, message->send.mac, false);

    if (error < 0)
        return error;
    return cbc_key_init(crypto, &receive->secret.cbc, send->cipher, send->digest,
                        message->receive.cipher, message->receive.mac, true);
}

int channel_key_new(struct crypto *crypto, const struct data_format *format,
                    const struct msg_key *message, struct channel_key **key)
{
    int layout = layout_of(format);

    if (layout < 0 || message->key_id > WIRE_KEY_ID_MASK || message->sent_usage > INT64_MAX)
        return -EINVAL;

    struct channel_key *made = store_take();

    if (!made)
        return -ENOMEM;

    int error = replay_open(&made->receive.window);

    if (!error) {
        init_counters(made, format, message, layout);
        error = init_secrets(crypto, made, message);
    }
    if (error < 0) {
        channel_key_free(made);
        return error;
    }
    if (message->use == KEY_RECEIVE_ONLY)
        made->send.position_limit = 0;
    *key = made;
    return 0;
}

bool channel_key_resume(struct channel_key *key, const struct msg_key *message)
{
    uint64_t sent = counter_get(&key->send.position);
    uint64_t accepted = counter_get(&key->receive.window.highest);

    if (message->sent_usage > INT64_MAX ||
        (key->epochs && (message->sent >> EPOCH_SHIFT > sent >> EPOCH_SHIFT ||
                         message->accepted >> EPOCH_SHIFT > accepted >> EPOCH_SHIFT)))
        return false;
    channel_key_skip_to(key, message->sent);
    counter_set(&key->send.blocks, message->sent_usage);
    if (message->accepted > accepted)
        replay_init(&key->receive.window, message->accepted);
    return true;
}

void channel_key_free(struct channel_key *key)
{
    if (!key)
        return;
    if (!cipher_table[key->send.cipher].aead) {
        cbc_key_destroy(&key->send.secret.cbc);
        cbc_key_destroy(&key->receive.secret.cbc);
    }
    epoch_free(key->epochs);
    replay_close(&key->receive.window);
    explicit_bzero(key, sizeof(*key));
    key->next_free = store.free_list;
    store.free_list = key;
}

static struct channel_usage usage_of(const struct channel_key *key, uint64_t position,
                                     uint64_t blocks)
{
    struct channel_usage usage = {position, UINT64_MAX, blocks, UINT64_MAX, false};

    if (key->send.layout == LAYOUT_EPOCH) {
        usage.worn = position >> EPOCH_SHIFT >= EPOCH_WORN;
    } else if (key->send.layout != LAYOUT_STATIC) {
        usage.position_limit = UINT32_MAX;
        usage.blocks_limit = key->send.blocks_limit;
        usage.worn = position >= PACKET_ID_WORN || blocks > usage.blocks_limit / 8 * 7;
    }
    return usage;
}

void channel_key_usage(const struct channel_key *key, struct channel_usage *sent,
                       struct channel_usage *received)
{
    const struct receive_half *receive = &key->receive;

    *sent = usage_of(key, counter_get(&key->send.position), counter_get(&key->send.blocks));
    *received = usage_of(key, counter_get(&receive->window.highest), counter_get(&receive->blocks));
    received->worn |= counter_get(&receive->forgeries) > FORGERIES_LIMIT / 2;
}

void channel_key_skip_to(struct channel_key *key, uint64_t position)
{
    if (position > counter_get(&key->send.position))
        counter_set(&key->send.position, position);
}

uint32_t channel_overhead(const struct data_format *format)
{
    const struct cipher_info *cipher = &cipher_table[format->cipher];
    uint32_t size = header_size_of(format);

    size += format->epoch || format->static_key ? LONG_ID_SIZE : PACKET_ID_SIZE;
    size += cipher->aead ? AEAD_TAG : digest_table[format->digest].size + 2 * cipher->block_size;
    size += format->fragment ? FRAGMENT_HEADER : 0;
    if (format->framing == FRAMING_STUB_V2 || format->framing == FRAMING_LZ4_V2)
        return size + 2;
    return size + (format->framing != FRAMING_NONE);
}

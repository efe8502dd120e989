// Sealing: number each packet and write its header, encrypt, then see to the key.
#include "dataplane/channel/epoch.h"
#include "dataplane/channel/key_state.h"

static void prepend(struct channel_packet *packet, uint32_t size)
{
    packet->data -= size;
    packet->length += size;
}

static void lay_out_cbc(const struct send_half *send, struct channel_packet *packet)
{
    unsigned block = cipher_table[send->cipher].block_size;

    if (send->layout == LAYOUT_STATIC) {
        prepend(packet, 4);
        store_be32(packet->data, packet->position >> 32);
    }
    prepend(packet, PACKET_ID_SIZE);
    store_be32(packet->data, (uint32_t)packet->position);
    if (block > 0) {
        unsigned padding = block - (packet->length & (block - 1));

        memset(packet->data + packet->length, (int)padding, padding);
        packet->length += padding;
    }
    prepend(packet, send->header_size + digest_table[send->digest].size + block);
    memcpy(packet->data, send->header, send->header_size);
}

// Gives it the key's next position. Returns false if there is none.
static ALWAYS_INLINE bool number(struct send_half *send, struct channel_packet *packet,
                                 enum layout layout)
{
    uint64_t position = counter_get(&send->position);
    uint64_t blocks = counter_get(&send->blocks) + key_blocks(packet->length);

    if (unlikely(position >= send->position_limit || blocks > send->blocks_limit)) {
        packet->drop = DROP_KEY_EXHAUSTED;
        return false;
    }
    position++;
    // When the packet id wraps, it carries into the timestamp, and starts again from 1.
    if (layout == LAYOUT_STATIC && (uint32_t)position == 0)
        position++;
    counter_set(&send->position, position);
    counter_set(&send->blocks, blocks);
    packet->position = position;
    return true;
}

static ALWAYS_INLINE void prepare(struct channel_packet *packet, enum layout layout,
                                  unsigned header_size)
{
    struct send_half *send = &packet->key->send;

    if (!number(send, packet, layout))
        return;

    uint64_t position = packet->position;

    if (layout == LAYOUT_AEAD) {
        prepend(packet, header_size + PACKET_ID_SIZE + AEAD_TAG);

        uint8_t *data = packet->data;

        // The packet id overwrites what DATA_V1 does not need.
        memcpy(data, send->header, sizeof(send->header));
        store_be32(data + header_size, (uint32_t)position);
    } else if (layout == LAYOUT_EPOCH) {
        prepend(packet, sizeof(send->header) + LONG_ID_SIZE);
        memcpy(packet->data, send->header, sizeof(send->header));
        store_be64(packet->data + sizeof(send->header), position);
        packet->length += AEAD_TAG;
    } else {
        lay_out_cbc(send, packet);
    }
}

// The commonest format, which gets code of its own.
static inline bool is_usual(const struct send_half *send)
{
    return likely(send->layout == LAYOUT_AEAD && send->header_size == 4);
}

void channel_seal_prepare(struct crypto *crypto, struct channel_packet *packets, unsigned count)
{
    key_prefetch(packets, count, offsetof(struct channel_key, send));
    for (struct channel_packet *packet = packets; packet < packets + count; packet++) {
        if (unlikely(packet->drop))
            continue;
        if (is_usual(&packet->key->send))
            prepare(packet, LAYOUT_AEAD, 4);
        else
            prepare(packet, packet->key->send.layout, packet->key->send.header_size);
    }
}

static void encrypt_cbc(struct crypto *crypto, struct channel_packet **packets, unsigned count)
{
    struct cbc_op ops[KEY_BATCH];

    for (unsigned i = 0; i < count; i++) {
        const struct send_half *send = &packets[i]->key->send;

        ops[i].key = &send->secret.cbc;
        ops[i].data = packets[i]->data + send->header_size;
        ops[i].text_length = packets[i]->length - send->header_size -
                             digest_table[send->digest].size -
                             cipher_table[send->cipher].block_size;
    }
    cbc_encrypt(crypto, ops, count);
    for (unsigned i = 0; i < count; i++)
        if (!ops[i].sound)
            packets[i]->drop = DROP_TOO_BIG;
}

void key_encrypt(struct crypto *crypto, struct channel_packet *packets,
                 const uint8_t *const *sources, unsigned count)
{
    struct aead_op ops[KEY_BATCH], *op = ops;
    struct channel_packet *aead[KEY_BATCH], **owner = aead, *cbc[KEY_BATCH];
    unsigned cbc_count = 0;

    for (struct channel_packet *packet = packets; packet < packets + count; packet++) {
        if (unlikely(packet->drop))
            continue;

        const struct send_half *send = &packet->key->send;

        if (is_usual(send) && likely(!sources)) {
            key_describe_aead(op, packet, NULL, LAYOUT_AEAD, 4, send->iv);
        } else if (send->layout < LAYOUT_CBC) {
            key_describe_aead(op, packet, sources ? sources[packet - packets] : NULL, send->layout,
                              send->header_size, send->iv);
        } else {
            cbc[cbc_count++] = packet;
            continue;
        }
        op->key = &send->secret.aead;
        op++->cipher = send->cipher;
        *owner++ = packet;
    }
    // What the library refused is still clear, and must not leave.
    if (op > ops && !aead_encrypt(crypto, ops, (unsigned)(op - ops)))
        key_drop_unsound(ops, aead, (unsigned)(op - ops), DROP_TOO_BIG);
    if (cbc_count > 0)
        encrypt_cbc(crypto, cbc, cbc_count);
}

void channel_seal_encrypt(struct crypto *crypto, struct channel_packet *packets, unsigned count)
{
    for (unsigned done = 0; done < count; done += KEY_BATCH)
        key_encrypt(crypto, packets + done, NULL,
                    count - done < KEY_BATCH ? count - done : KEY_BATCH);
}

void channel_seal_finish(struct crypto *crypto, struct channel_packet *packets, unsigned count)
{
    const struct channel_key *last = NULL;

    for (struct channel_packet *packet = packets; packet < packets + count; packet++) {
        if (packet->key == last)
            continue;
        last = packet->key;
        if (last && last->send.layout == LAYOUT_EPOCH)
            epoch_step_if_due(crypto, packet->key);
    }
}

void channel_seal(struct crypto *crypto, struct channel_packet *packets, unsigned count)
{
    channel_seal_prepare(crypto, packets, count);
    channel_seal_encrypt(crypto, packets, count);
    channel_seal_finish(crypto, packets, count);
}

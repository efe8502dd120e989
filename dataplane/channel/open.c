// Opening: check each packet's shape, decrypt a batch, and only then believe anything in it.
#include "dataplane/channel/epoch.h"
#include "dataplane/channel/key_state.h"

// Returns 0 for anything but a data packet.
static unsigned header_size_of(const struct channel_packet *packet)
{
    unsigned opcode = packet->length > 0 ? packet->data[0] >> WIRE_OPCODE_SHIFT : 0;

    return opcode == WIRE_DATA_V2 ? 4 : opcode == WIRE_DATA_V1;
}

static inline bool is_shaped_for_aead(const struct channel_packet *packet, enum layout layout,
                                      unsigned header_size)
{
    bool epochs = layout == LAYOUT_EPOCH;

    return header_size >= (epochs ? 4 : 1) &&
           packet->length >= header_size + (epochs ? LONG_ID_SIZE : PACKET_ID_SIZE) + AEAD_TAG;
}

static unsigned id_size_of(const struct receive_half *receive)
{
    return receive->layout == LAYOUT_STATIC ? LONG_ID_SIZE : PACKET_ID_SIZE;
}

static bool describe_cbc(struct cbc_op *op, const struct channel_packet *packet)
{
    const struct receive_half *receive = &packet->key->receive;
    unsigned header_size = receive->layout == LAYOUT_STATIC ? 0 : header_size_of(packet);
    unsigned block = cipher_table[receive->cipher].block_size;
    unsigned before = header_size + digest_table[receive->digest].size + block;

    if ((header_size == 0 && receive->layout != LAYOUT_STATIC) ||
        packet->length < before + id_size_of(receive))
        return false;
    op->key = &receive->secret.cbc;
    op->data = packet->data + header_size;
    op->text_length = packet->length - before;
    return block == 0 || op->text_length % block == 0;
}

// Returns how many bytes of PKCS#7 padding end at `end`, or 0 if they are wrong.
static unsigned padding_size(const uint8_t *end, unsigned block)
{
    unsigned size = end[-1];

    if (size > block)
        return 0;
    for (const uint8_t *at = end - size; at < end; at++)
        if (*at != size)
            return 0;
    return size;
}

static void finish_cbc(struct channel_packet *packet, uint32_t text_length)
{
    struct receive_half *receive = &packet->key->receive;
    unsigned block = cipher_table[receive->cipher].block_size;
    uint8_t *text = packet->data + packet->length - text_length;
    unsigned padding = block > 0 ? padding_size(text + text_length, block) : 0;
    unsigned id_size = id_size_of(receive);

    if ((block > 0 && padding == 0) || text_length < id_size + padding) {
        packet->drop = DROP_MALFORMED;
        return;
    }
    packet->position = load_be32(text);
    if (packet->position == 0) {
        packet->drop = DROP_REPLAY;
        return;
    }
    if (receive->layout == LAYOUT_STATIC)
        packet->position |= (uint64_t)load_be32(text + PACKET_ID_SIZE) << 32;
    packet->data = text + id_size;
    packet->length = text_length - id_size - padding;
}

static void open_cbc(struct crypto *crypto, struct channel_packet **packets, unsigned count)
{
    struct cbc_op ops[KEY_BATCH];
    unsigned shaped = 0;

    for (unsigned i = 0; i < count; i++) {
        if (describe_cbc(&ops[shaped], packets[i]))
            packets[shaped++] = packets[i];
        else
            packets[i]->drop = DROP_MALFORMED;
    }
    if (shaped > 0)
        cbc_decrypt(crypto, ops, shaped);
    for (unsigned i = 0; i < shaped; i++) {
        if (ops[i].sound)
            finish_cbc(packets[i], ops[i].text_length);
        else
            packets[i]->drop = DROP_AUTHENTICATION;
    }
}

// Returns false if the packet is too short for that, or has no data packet's opcode.
static ALWAYS_INLINE bool describe_aead(struct aead_op *op, struct channel_packet *packet,
                                        const uint8_t *source, enum layout layout,
                                        unsigned header_size)
{
    const struct receive_half *receive = &packet->key->receive;

    if (unlikely(!is_shaped_for_aead(packet, layout, header_size)))
        return false;
    packet->position = layout == LAYOUT_EPOCH ? load_be64(packet->data + 4)
                                              : load_be32(packet->data + header_size);
    op->key = &receive->secret.aead;
    op->cipher = receive->cipher;
    key_describe_aead(op, packet, source, layout, header_size, receive->iv);
    packet->data = op->data;
    packet->length = op->length;
    return true;
}

void key_decrypt(struct crypto *crypto, struct channel_packet *packets,
                 const uint8_t *const *sources, unsigned count)
{
    struct aead_op ops[KEY_BATCH], *op = ops;
    struct channel_packet *aead[KEY_BATCH], **owner = aead, *cbc[KEY_BATCH];
    unsigned cbc_count = 0;

    for (struct channel_packet *packet = packets; packet < packets + count; packet++) {
        if (unlikely(packet->drop))
            continue;

        enum layout layout = packet->key->receive.layout;
        unsigned header_size = header_size_of(packet);
        bool shaped;

        if (unlikely(packet->length > CHANNEL_PACKET_MAX)) {
            shaped = false;
        } else if (likely(layout == LAYOUT_AEAD && header_size == 4 && !sources)) {
            shaped = describe_aead(op, packet, NULL, LAYOUT_AEAD, 4); // the commonest, in constants
        } else if (layout < LAYOUT_CBC) {
            shaped = describe_aead(op, packet, sources ? sources[packet - packets] : NULL, layout,
                                   header_size);
        } else {
            cbc[cbc_count++] = packet;
            continue;
        }
        if (unlikely(!shaped)) {
            packet->drop = DROP_MALFORMED;
            continue;
        }
        *owner++ = packet;
        op++;
    }
    if (op > ops && !aead_decrypt(crypto, ops, (unsigned)(op - ops)))
        key_drop_unsound(ops, aead, (unsigned)(op - ops), DROP_AUTHENTICATION);
    if (cbc_count > 0)
        open_cbc(crypto, cbc, cbc_count);
}

void channel_open_decrypt(struct crypto *crypto, struct channel_packet *packets, unsigned count)
{
    for (unsigned done = 0; done < count; done += KEY_BATCH)
        key_decrypt(crypto, packets + done, NULL,
                    count - done < KEY_BATCH ? count - done : KEY_BATCH);
}

// Returns false for a replay.
static inline bool judge(struct channel_packet *packet, struct replay_window *window)
{
    enum replay_verdict verdict = replay_accept(window, packet->position);

    if (verdict == REPLAY_REFUSED)
        packet->drop = DROP_REPLAY;
    packet->newest = verdict == REPLAY_NEWEST;
    return verdict != REPLAY_REFUSED;
}

void channel_open_accept(struct channel_packet *packets, unsigned count)
{
    for (struct channel_packet *packet = packets; packet < packets + count; packet++) {
        if (unlikely(packet->drop)) {
            packet->newest = false;
            if (packet->drop == DROP_AUTHENTICATION && packet->key->receive.layout < LAYOUT_CBC)
                counter_add(&packet->key->receive.forgeries, 1);
            continue;
        }

        struct receive_half *receive = &packet->key->receive;

        if (unlikely(!judge(packet, &receive->window) || receive->layout >= LAYOUT_CBC))
            continue;
        counter_add(&receive->blocks, key_blocks(packet->length));
        if (receive->layout == LAYOUT_EPOCH)
            epoch_note_received(packet->key);
    }
}

static inline bool is_ordinary(const struct channel_packet *packet)
{
    if (packet->drop)
        return true;

    const struct receive_half *receive = &packet->key->receive;

    if (counter_get(&receive->forgeries) > FORGERIES_LIMIT)
        return false;
    return receive->layout != LAYOUT_EPOCH || packet->length > CHANNEL_PACKET_MAX ||
           !is_shaped_for_aead(packet, LAYOUT_EPOCH, header_size_of(packet)) ||
           load_be64(packet->data + 4) >> EPOCH_SHIFT ==
               counter_get(&receive->window.highest) >> EPOCH_SHIFT;
}

static unsigned count_ordinary(const struct channel_packet *packets, unsigned count)
{
    unsigned i = 0;

    while (i < count && is_ordinary(&packets[i]))
        i++;
    return i;
}

bool channel_open_is_separable(const struct channel_packet *packets, unsigned count)
{
    return count_ordinary(packets, count) == count;
}

// This may replace the key, so the packets before it must have been accepted.
static void open_unusual(struct crypto *crypto, struct channel_packet *packet)
{
    struct aead_op op;

    packet->newest = false;
    if (counter_get(&packet->key->receive.forgeries) > FORGERIES_LIMIT) {
        packet->drop = DROP_AUTHENTICATION;
        return;
    }
    packet->position = load_be64(packet->data + 4);

    struct replay_window *window = epoch_decrypt_other(crypto, packet, &op);

    if (!window)
        return;
    judge(packet, window);
    packet->newest = packet->newest && window == &packet->key->receive.window;
    packet->data = op.data;
    packet->length = op.length;
}

void channel_open(struct crypto *crypto, struct channel_packet *packets, unsigned count)
{
    key_prefetch(packets, count, offsetof(struct channel_key, receive));
    for (unsigned done = 0; done < count;) {
        unsigned run = count_ordinary(packets + done, count - done);

        if (run == 0) {
            open_unusual(crypto, &packets[done++]);
            continue;
        }
        channel_open_decrypt(crypto, packets + done, run);
        channel_open_accept(packets + done, run);
        done += run;
    }
}

#include "control/protocol/wrap.h"

#include <errno.h>
#include <openssl/crypto.h>

#include "common/util.h"
#include "common/wire.h"
#include "control/auth/primitives.h"

#define SLOT_SIZE (STATIC_KEY_SIZE / 2)
#define SLOT_MAC_OFFSET 64
#define REPLAY_SIZE 8
#define REPLAY_WINDOW 64
#define CRYPT_HEADER_SIZE (PACKET_HEADER_SIZE + REPLAY_SIZE)

void wrap_init_crypt(struct wrap *wrap, const uint8_t key[STATIC_KEY_SIZE], bool server)
{
    *wrap = (struct wrap){
        .mode = WRAP_CRYPT,
        .digest = DIGEST_SHA256,
        .send_key = key + (server ? 0 : SLOT_SIZE),
        .receive_key = key + (server ? SLOT_SIZE : 0),
    };
}

void wrap_init(struct wrap *wrap, const struct wrap_keys *keys, bool server)
{
    if (keys->mode == WRAP_CRYPT || keys->mode == WRAP_CRYPT_V2) {
        wrap_init_crypt(wrap, keys->key, server);
        wrap->send_id = keys->wrapped_size ? WRAP_COOKIE_MARK : 0;
        return;
    }
    *wrap = (struct wrap){
        .mode = keys->mode,
        .digest = keys->digest,
        .send_key = keys->key + (keys->direction == 1 ? SLOT_SIZE : 0),
        .receive_key = keys->key + (keys->direction == 0 ? SLOT_SIZE : 0),
    };
}

// What stands between the header and the body.
static size_t protection_size(const struct wrap *wrap)
{
    return wrap->mode == WRAP_PLAIN ? 0 : REPLAY_SIZE + digest_table[wrap->digest].size;
}

size_t wrap_overhead(const struct wrap *wrap, unsigned acks)
{
    return PACKET_HEADER_SIZE + protection_size(wrap) + 1 + 4 * acks +
           (acks ? SESSION_ID_SIZE : 0) + 4;
}

static size_t body_write(const struct packet *packet, uint8_t *body)
{
    uint8_t *at = body;

    *at++ = (uint8_t)packet->ack_count;
    for (unsigned i = 0; i < packet->ack_count; i++, at += 4)
        store_be32(at, packet->acks[i]);
    if (packet->ack_count)
        at = mempcpy(at, packet->receiver, SESSION_ID_SIZE);
    if (packet->opcode == WIRE_ACK)
        return at - body;
    store_be32(at, packet->id);
    if (packet->size)
        memcpy(at + 4, packet->payload, packet->size);
    return at + 4 + packet->size - body;
}

static int body_parse(struct packet *packet, const uint8_t *body, size_t size)
{
    unsigned acks = size ? body[0] : 0;
    size_t fixed = 1 + 4 * acks + (acks ? SESSION_ID_SIZE : 0);

    if (acks > PACKET_ACKS_MAX || size < fixed + (packet->opcode == WIRE_ACK ? 0 : 4))
        return -EPROTO;
    packet->ack_count = acks;
    for (unsigned i = 0; i < acks; i++)
        packet->acks[i] = load_be32(body + 1 + 4 * i);
    if (acks)
        memcpy(packet->receiver, body + fixed - SESSION_ID_SIZE, SESSION_ID_SIZE);
    if (packet->opcode != WIRE_ACK) {
        packet->id = load_be32(body + fixed);
        packet->payload = body + fixed + 4;
        packet->size = size - fixed - 4;
    }
    return 0;
}

// tls-auth hashes the replay fields first, though they follow the MAC on the wire.
static int auth_mac(const struct wrap *wrap, const uint8_t *key, const uint8_t *data, size_t size,
                    uint8_t *mac)
{
    size_t body = PACKET_HEADER_SIZE + protection_size(wrap);
    struct iovec parts[] = {
        {(void *)(data + body - REPLAY_SIZE), REPLAY_SIZE},
        {(void *)data, PACKET_HEADER_SIZE},
        {(void *)(data + body), size - body},
    };

    return primitive_hmac(wrap->digest, key + SLOT_MAC_OFFSET, parts, ARRAY_SIZE(parts), mac);
}

static void replay_write(struct wrap *wrap, uint8_t *out)
{
    if (wrap->send_time == 0 || wrap->send_id == UINT32_MAX) {
        uint32_t now = (uint32_t)time(NULL);

        wrap->send_time = now > wrap->send_time ? now : wrap->send_time + 1;
        wrap->send_id = wrap->send_id == UINT32_MAX ? 0 : wrap->send_id;
    }
    store_be32(out, ++wrap->send_id);
    store_be32(out + 4, wrap->send_time);
}

int wrap_seal(struct wrap *wrap, const struct packet *packet, uint8_t *out)
{
    size_t offset = PACKET_HEADER_SIZE + protection_size(wrap);
    int error = 0;

    if (wrap_overhead(wrap, packet->ack_count) + packet->size > SESSION_PACKET_MAX)
        return -EMSGSIZE;
    out[0] = (uint8_t)(packet->opcode << WIRE_OPCODE_SHIFT | packet->key_id);
    memcpy(out + 1, packet->sender, SESSION_ID_SIZE);

    size_t body = body_write(packet, out + offset);

    if (wrap->mode == WRAP_AUTH) {
        replay_write(wrap, out + offset - REPLAY_SIZE);
        error = auth_mac(wrap, wrap->send_key, out, offset + body, out + PACKET_HEADER_SIZE);
    } else if (wrap->mode == WRAP_CRYPT) {
        replay_write(wrap, out + PACKET_HEADER_SIZE);
        error = primitive_seal(wrap->send_key, out, CRYPT_HEADER_SIZE, out + offset, body,
                               out + CRYPT_HEADER_SIZE);
    }
    return error ? error : (int)(offset + body);
}

int wrap_open(const struct wrap *wrap, const uint8_t *data, size_t size, struct packet *packet,
              uint8_t *scratch)
{
    size_t offset = PACKET_HEADER_SIZE + protection_size(wrap);
    const uint8_t *body, *replay = NULL;

    if (size > SESSION_PACKET_MAX)
        return -EPROTO;
    if (size <= offset)
        return wrap->mode == WRAP_PLAIN ? -EPROTO : -ENODATA;
    body = data + offset;
    if (wrap->mode == WRAP_AUTH) {
        uint8_t mac[DIGEST_SIZE_MAX];

        if (auth_mac(wrap, wrap->receive_key, data, size, mac) != 0 ||
            CRYPTO_memcmp(mac, data + PACKET_HEADER_SIZE, digest_table[wrap->digest].size) != 0)
            return -EBADMSG;
        replay = body - REPLAY_SIZE;
    } else if (wrap->mode == WRAP_CRYPT) {
        if (primitive_open(wrap->receive_key, data, CRYPT_HEADER_SIZE, data + CRYPT_HEADER_SIZE,
                           size - offset, scratch) != 0)
            return -EBADMSG;
        replay = data + PACKET_HEADER_SIZE;
        body = scratch;
    }
    *packet = (struct packet){
        .opcode = data[0] >> WIRE_OPCODE_SHIFT,
        .key_id = data[0] & WIRE_KEY_ID_MASK,
        .replay_id = replay ? load_be32(replay) : 0,
        .replay_time = replay ? load_be32(replay + 4) : 0,
    };
    memcpy(packet->sender, data + 1, SESSION_ID_SIZE);
    return load_be64(packet->sender) ? body_parse(packet, body, size - offset) : -EPROTO;
}

bool wrap_admit(struct wrap *wrap, const struct packet *packet)
{
    if (wrap->mode == WRAP_PLAIN)
        return true;
    if (packet->replay_id == 0 || packet->replay_time < wrap->receive_time)
        return false;
    if (packet->replay_time > wrap->receive_time) {
        wrap->receive_time = packet->replay_time;
        wrap->receive_id = 0;
        wrap->seen = 0;
    }
    if (packet->replay_id > wrap->receive_id) {
        uint32_t ahead = packet->replay_id - wrap->receive_id;

        wrap->seen = ahead < REPLAY_WINDOW ? wrap->seen << ahead : 0;
        wrap->receive_id = packet->replay_id;
    }

    uint32_t behind = wrap->receive_id - packet->replay_id;

    if (behind >= REPLAY_WINDOW || wrap->seen >> behind & 1)
        return false;
    wrap->seen |= 1ULL << behind;
    return true;
}

int wrap_trailer_size(const uint8_t *data, size_t size)
{
    unsigned opcode = size ? data[0] >> WIRE_OPCODE_SHIFT : 0;

    if (opcode != WIRE_HARD_RESET_CLIENT_V3 && opcode != WIRE_CONTROL_WKC)
        return 0;
    if (size < PACKET_HEADER_SIZE + 2)
        return -EPROTO;

    size_t trailer = load_be16(data + size - 2);

    return trailer >= 2 && trailer <= size - PACKET_HEADER_SIZE ? (int)trailer : -EPROTO;
}

// The metadata is a type, which is 1 for the time of making.
static bool is_young(const struct keyfile *client, int64_t max_age)
{
    const uint8_t *metadata = client->bytes + STATIC_KEY_SIZE;

    return client->size == STATIC_KEY_SIZE + 1 + sizeof(int64_t) && metadata[0] == 1 &&
           (int64_t)load_be64(metadata + 1) >= time(NULL) - max_age;
}

int wrap_init_for_client(struct wrap *wrap, const struct wrap_keys *keys, const uint8_t *data,
                         size_t *size, struct keyfile *client)
{
    int trailer = wrap_trailer_size(data, *size), error;

    client->size = 0;
    if (trailer == 0 && keys->mode != WRAP_CRYPT_V2) {
        wrap_init(wrap, keys, true);
        return 0;
    }
    if (trailer <= 0 || !keys->has_server_key)
        return -EPROTO;
    *size -= trailer;
    wrap_init_crypt(wrap, client->bytes, true);
    error = keyfile_unwrap(client, keys->server_key, data + *size, trailer);
    return !error && keys->max_age && !is_young(client, keys->max_age) ? -EKEYEXPIRED : error;
}

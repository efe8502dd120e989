// Data packets in every format. The first four bytes choose the format, and the rest is opened
// twice: as it is, and after being sealed, when it must come back unchanged.
#include <stdlib.h>

#include "common/cipher.h"
#include "dataplane/channel/channel.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void open_as_it_is(struct crypto *crypto, struct channel_key *key, const uint8_t *data,
                          size_t size)
{
    uint8_t *copy = memcpy(malloc(size), data, size);
    struct channel_packet packet = {copy, key, .length = size};

    channel_open(crypto, &packet, 1);
    if (!packet.drop && (packet.data < copy || packet.data + packet.length > copy + size))
        abort();
    free(copy);
}

static void seal_and_open(struct crypto *crypto, struct channel_key *key, const uint8_t *data,
                          size_t size)
{
    uint8_t *buffer = malloc(CHANNEL_HEADROOM + size + CHANNEL_TAILROOM);
    struct channel_packet packet = {memcpy(buffer + CHANNEL_HEADROOM, data, size), key,
                                    .length = size};

    channel_seal(crypto, &packet, 1);
    channel_open(crypto, &packet, 1);
    if (packet.drop || packet.length != size || memcmp(packet.data, data, size) != 0)
        abort();
    free(buffer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct crypto *crypto;
    struct channel_key *key;

    if (!crypto && crypto_init() == 0)
        crypto = crypto_new();
    if (size < 5 || size > CHANNEL_PACKET_MAX - CHANNEL_HEADROOM - CHANNEL_TAILROOM)
        return 0;

    struct data_format format = {
        .peer_id = data[2] & 1 ? WIRE_PEER_ID_NONE : data[3],
        .cipher = data[0] % CIPHER_COUNT,
        .digest = data[1] % DIGEST_COUNT,
        .epoch = data[2] >> 1 & 1,
        .static_key = data[2] >> 2 & 1,
    };

    if (channel_key_new(crypto, &format, &(struct msg_key){0}, &key) < 0)
        return 0;
    seal_and_open(crypto, key, data + 4, size - 4);
    open_as_it_is(crypto, key, data + 4, size - 4);
    channel_key_free(key);
    return 0;
}

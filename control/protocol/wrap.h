// Control packets on the wire: plain, under tls-auth, or under tls-crypt in any of its forms.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/cipher.h"
#include "control/auth/keyfile.h"
#include "control/protocol/params.h"

#define SESSION_ID_SIZE 8
#define PACKET_ACKS_MAX 8
#define PACKET_HEADER_SIZE (1 + SESSION_ID_SIZE)
// A tls-crypt-v2 client that can repeat its wrapped key starts its replay ids above this.
#define WRAP_COOKIE_MARK 0x0f000000U

struct packet {
    uint8_t opcode, key_id;
    uint8_t sender[SESSION_ID_SIZE];
    uint8_t receiver[SESSION_ID_SIZE]; // only with acknowledgements
    unsigned ack_count;
    uint32_t acks[PACKET_ACKS_MAX];
    uint32_t id; // not in WIRE_ACK
    const uint8_t *payload;
    size_t size;
    uint32_t replay_id, replay_time; // set by wrap_open()
};

struct wrap {
    enum wrap_mode mode; // WRAP_CRYPT for every kind of tls-crypt
    enum digest digest;
    const uint8_t *send_key, *receive_key; // halves of a key block that the caller keeps
    uint32_t send_id, send_time;           // of the last packet
    uint32_t receive_id, receive_time;     // the highest
    uint64_t seen;                         // bit N: receive_id - N
};

void wrap_init(struct wrap *wrap, const struct wrap_keys *keys, bool server);
void wrap_init_crypt(struct wrap *wrap, const uint8_t key[STATIC_KEY_SIZE], bool server);

// The size of a packet with a message id and that many acknowledgements, without its payload.
size_t wrap_overhead(const struct wrap *wrap, unsigned acks);

// `out` holds SESSION_PACKET_MAX bytes. Returns the size, or a negative errno.
int wrap_seal(struct wrap *wrap, const struct packet *packet, uint8_t *out);

// The payload then points into `data` or into `scratch`, which holds SESSION_PACKET_MAX bytes.
// Returns 0, -ENODATA if it is too short to have a MAC, -EBADMSG for a wrong one, or -EPROTO.
int wrap_open(const struct wrap *wrap, const uint8_t *data, size_t size, struct packet *packet,
              uint8_t *scratch);

// Whether an opened packet is not a replay. It is one from now on.
bool wrap_admit(struct wrap *wrap, const struct packet *packet);

// How many bytes at the end of a packet are a wrapped client key: 0 if its opcode has none, and
// -EPROTO if they cannot be.
int wrap_trailer_size(const uint8_t *data, size_t size);

// Sets up a server's wrapping from a client's first packet, and takes any wrapped key off `size`.
// `client` receives that key and its metadata, and must outlive `wrap`; its size is 0 with none.
// Returns 0, -EBADMSG, or -EPROTO for a kind of packet that the server does not take.
int wrap_init_for_client(struct wrap *wrap, const struct wrap_keys *keys, const uint8_t *data,
                         size_t *size, struct keyfile *client);

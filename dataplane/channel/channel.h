// Data keys, and sealing and opening bursts of packets in place, in every wire format.
//
// Sending:   mss_clamp, compress_frame, fragment_cut, channel_seal.
// Receiving: channel_open, fragment_join, compress_unframe, mss_clamp.
#pragma once

#include "common/messages/msg_peer.h"
#include "common/util.h"
#include "common/wire.h"
#include "dataplane/channel/packet.h"
#include "dataplane/crypto/crypto.h"

// A key has a sending half and a receiving half, on separate cache lines. Each half belongs to one
// thread at a time. `message->sent` and `message->accepted` and all positions below them are never
// used again; `use` and `lifetime` are the caller's business, except that a KEY_RECEIVE_ONLY key
// seals nothing. Returns 0, -EINVAL for an impossible format, or -ENOMEM.
// Only one thread may make and free keys.
int channel_key_new(struct crypto *crypto, const struct data_format *format,
                    const struct msg_key *message, struct channel_key **key);
// Moves a key that has never been used to the positions in a later message about it. Returns false
// if that takes a new key.
bool channel_key_resume(struct channel_key *key, const struct msg_key *message);
// Wipes it. Takes NULL too.
void channel_key_free(struct channel_key *key);

// What one direction has used of a key. Sending stops when either figure reaches its limit.
// A limit that does not apply is UINT64_MAX.
struct channel_usage {
    uint64_t position, position_limit; // the highest sent or accepted
    uint64_t blocks, blocks_limit;     // AES-GCM: 16-byte blocks plus packets
    bool worn;                         // past the point where a stock peer renegotiates
};

// Any thread may read these while the workers run.
void channel_key_usage(const struct channel_key *key, struct channel_usage *sent,
                       struct channel_usage *received);
// Leaves out the sending positions up to this one. Not for epochs, nor once a worker sees the key.
void channel_key_skip_to(struct channel_key *key, uint64_t position);

// The most that framing, the fragment header and sealing add to a payload.
uint32_t channel_overhead(const struct data_format *format);

// Turns payloads into OpenVPN packets, numbered in the order given. Each needs CHANNEL_HEADROOM and
// CHANNEL_TAILROOM. Fails with DROP_KEY_EXHAUSTED or DROP_TOO_BIG. Keys are prefetched here.
void channel_seal(struct crypto *crypto, struct channel_packet *packets, unsigned count);

// The three steps of channel_seal. One burst must be finished before the next is prepared.
void channel_seal_prepare(struct crypto *crypto, struct channel_packet *packets, unsigned count);
void channel_seal_encrypt(struct crypto *crypto, struct channel_packet *packets, unsigned count);
void channel_seal_finish(struct crypto *crypto, struct channel_packet *packets, unsigned count);

// Turns OpenVPN packets, from the opcode on, into payloads, which may be empty. Takes DATA_V1 and
// DATA_V2 alike. Fails with DROP_MALFORMED, DROP_UNKNOWN_KEY (epoch), DROP_AUTHENTICATION or
// DROP_REPLAY, and the packet's bytes are then meaningless. Keys are prefetched here.
void channel_open(struct crypto *crypto, struct channel_packet *packets, unsigned count);

// The two steps of channel_open, for a burst that channel_open_is_separable(): none of its packets
// would take a key to another epoch, or find it worn out by forgeries. Several such bursts may be
// decrypted before the first is accepted. Until then, nothing in a packet is to be believed.
bool channel_open_is_separable(const struct channel_packet *packets, unsigned count);
void channel_open_decrypt(struct crypto *crypto, struct channel_packet *packets, unsigned count);
void channel_open_accept(struct channel_packet *packets, unsigned count);

// Reads what selects the key; static-key packets have no such header. `peer_id` is
// WIRE_PEER_ID_NONE for DATA_V1. Returns false if this is not a data packet.
static inline bool channel_parse_header(const uint8_t *data, uint32_t length, uint32_t *peer_id,
                                        uint32_t *key_id)
{
    if (length < 4)
        return false;

    unsigned opcode = data[0] >> WIRE_OPCODE_SHIFT;

    *key_id = data[0] & WIRE_KEY_ID_MASK;
    *peer_id = opcode == WIRE_DATA_V2 ? load_be32(data) & WIRE_PEER_ID_NONE : WIRE_PEER_ID_NONE;
    return opcode == WIRE_DATA_V2 || opcode == WIRE_DATA_V1;
}

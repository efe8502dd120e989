// The inside of a session. session.c takes calls and packets in, handshake.c moves one key through
// its steps, keys.c decides when keys change, and output.c makes packets.
#pragma once

#include <openssl/sha.h>

#include "control/protocol/bytes.h"
#include "control/protocol/keymethod.h"
#include "control/protocol/reliable.h"
#include "control/protocol/session_types.h"
#include "control/protocol/stream.h"
#include "control/protocol/wrap.h"

enum step {
    STEP_RESET,       // until the resets have passed both ways
    STEP_METADATA,    // a question
    STEP_TLS,         // until the TLS handshake ends
    STEP_CERTIFICATE, // a question
    STEP_KEY_MESSAGE, // until the peer's has come
    STEP_LOGIN,       // a question
    STEP_REFUSED,     // the end, for a login that failed
    STEP_AGREE,       // until session_agree()
    STEP_INSTALL,     // until the dataplane has the key and the peer our key message
    STEP_DONE,
};

enum question {
    QUESTION_UNASKED,
    QUESTION_OPEN,
    QUESTION_ACCEPTED,
    QUESTION_REFUSED,
};

// The newest key id's exchange. Peers take control packets for no other.
struct handshake {
    enum step step;
    enum question question;
    uint8_t key_id;
    uint32_t attempt;
    uint64_t started, ended, deadline;
    struct reliable reliable;
    struct tls_stream *stream; // NULL before STEP_TLS, and after session_import()
    struct key_source source;
    struct bytes record; // the peer's messages that are not yet delivered
    bool key_message_flushed;
    bool key_ready;
    bool pending_told; // a message was queued during STEP_LOGIN
    bool late;         // a renegotiation that has outlasted `deadline`
};

struct session {
    const struct session_params *params;
    void *owner;
    char prefix[72]; // of log lines

    // Its keys and times are those of the newest key that was made. `wrap` is stale.
    struct session_state state;
    struct wrap wraps[2]; // the second is dynamic tls-crypt
    struct handshake handshake;
    struct session_peer peer;
    char *username, *password; // a client's own, or the peer's
    char *options, *info;
    uint8_t
        alias_digest[SHA256_DIGEST_LENGTH]; // of a username that may stand for the first; or zeros
    uint8_t *certificates;
    struct bytes metadata;
    struct bytes outbox; // NUL-ended messages
    struct bytes event;  // what the last event points to

    struct agreement pending_agreement; // in force from the first key, when its wrapping key exists
    bool agreed;
    bool repeat_wrapped_key; // the server asked for it
    bool swap_now, hurry;    // the newest key is to send at once, or as soon as is safe
    bool renegotiate;
    bool has_missed; // see session_has_missed()
    bool key_spent;  // the newest key cannot send, or soon will not
    bool changed;
    uint64_t quiet_until; // no renegotiation starts before this
    uint64_t held_until;  // see session_hold()

    int error; // once it has failed
    const char *failure;
    bool failure_told;
};

static inline struct wrap *session_wrap(struct session *session, unsigned key_id)
{
    return &session->wraps[key_id != 0 && session->state.agreement.dynamic_wrap];
}

static inline unsigned key_id_after(unsigned key_id)
{
    return key_id % 7 + 1;
}

// Logs, and makes SESSION_FAILED the next event but for packets. `text` must be static.
void session_fail(struct session *session, int error, const char *text);
// Copies what an event points to. Returns NULL after failing the session.
void *session_keep(struct session *session, const void *data, size_t size);
void session_forget_login(struct session *session);

// Drops the previous handshake, and queues a reset with that opcode.
void handshake_start(struct session *session, uint8_t key_id, uint8_t opcode, uint64_t now);
void handshake_clear(struct handshake *handshake);
// When an unfinished handshake fails.
uint64_t handshake_deadline(const struct session *session);
// Goes as far as it can. Returns true with an event.
bool handshake_advance(struct session *session, uint64_t now, struct session_event *event);
// Whether acknowledgements must wait, because the last of them lets the peer use the new key.
bool handshake_holds_acks(const struct handshake *handshake);

// Makes the handshake's key, and its event. Returns false after failing the session.
bool keys_make(struct session *session, uint64_t now, struct session_event *event);
// Swaps, retires and renegotiates. Returns true with an event.
bool keys_advance(struct session *session, uint64_t now, struct session_event *event);
uint64_t keys_deadline(const struct session *session);

// Returns true with a packet's event.
bool output_next(struct session *session, uint64_t now, struct session_event *event);

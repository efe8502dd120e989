// What a session gives its owner: events, what the peer showed, and the state to go on from.
// session.h has the functions.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/messages/msg_peer.h"
#include "common/messages/reasons.h"
#include "control/auth/identity.h"

#define SESSION_MESSAGE_MAX 2048
#define SESSION_NEVER UINT64_MAX

enum session_event_type {
    // Send `data`, `size` bytes long, to the peer. On TCP the length is still to be put in front.
    SESSION_PACKET,
    // Only with params.verify_metadata: `data` and `size` are the metadata of a tls-crypt-v2 client
    // key, from its type byte on. TLS waits for session_verdict().
    SESSION_METADATA,
    // The chain in session_peer() passed every check of the TLS context, revocation included.
    // This is the time to run tls-verify, and on a client to call session_set_login().
    SESSION_CERTIFICATE,
    // The rest of session_peer() is there too, and on a server the identity is the first key's.
    SESSION_LOGIN,
    // Fill in `key->key.peer` and send `key` as MSG_KEY_NEW.
    SESSION_KEY_NEW,
    SESSION_KEY_SWAP,   // send MSG_KEY_SWAP for `serial`
    SESSION_KEY_DELETE, // send MSG_KEY_DELETE for `serial`
    // `text` is a control message with no control characters. On a server it may come before the
    // login's verdict (CR_RESPONSE, PUSH_REQUEST, EXIT).
    SESSION_MESSAGE,
    // session_export() would now give something new.
    SESSION_CHANGED,
    // The last event: free the session and delete its peer. `text` says why, and has been logged.
    // `error` is -ETIMEDOUT (hand-window), -EACCES (certificate, identity, verdict) or -EPROTO.
    SESSION_FAILED,
};

// Its pointers last until the next session_next() or session_free() in this thread.
struct session_event {
    enum session_event_type type;
    uint32_t attempt; // numbers the session's handshakes from 0; the management interface's KID
    uint32_t serial;  // as in struct key_ref; a session's first key is 1
    const uint8_t *data;
    size_t size;
    const char *text;
    int error;
    struct msg_key *key;
};

// What the peer showed in the newest handshake. Strings are never NULL, and are the peer's own:
// they may hold anything but NUL.
struct session_peer {
    struct identity identity;    // zeros until the first SESSION_CERTIFICATE
    const uint8_t *certificates; // as tls_context_trusts() takes them
    size_t certificates_size;
    // From SESSION_CERTIFICATE until the login's verdict, else NULL. See certificate.h.
    const struct certificate_chain *chain;
    const char *username; // these two from SESSION_LOGIN until its verdict, else empty
    const char *password;
    const char *options; // these two from SESSION_LOGIN on; empty after session_import()
    const char *info;
    // Zeros until the session has failed. Its strings may be NULL.
    struct session_fault {
        enum end_reason reason;
        const char *detail;       // our own words or OpenSSL's, never the peer's
        const char *claimed_name; // in a certificate with which TLS did not finish
    } fault;
};

// What the two ends have settled about the data channel.
struct agreement {
    uint32_t peer_id;     // WIRE_PEER_ID_NONE for DATA_V1
    uint8_t cipher;       // enum cipher
    uint8_t exporter;     // tls-ekm
    uint8_t dynamic_wrap; // dyn-tls-crypt
    uint8_t exit_message; // cc-exit
    uint8_t epoch;        // aead-epoch
    uint8_t zero[3];
};

// All that a new control process needs to go on with a session. It holds keys: wipe it.
struct session_state {
    uint8_t local_id[8], remote_id[8];
    uint8_t client_key[256];  // tls-crypt-v2
    uint8_t dynamic_key[256]; // dynamic tls-crypt
    struct {
        uint32_t send_time, receive_time, receive_id;
    } wrap[2];
    uint32_t has_client_key, key_id, attempt, serial, sending, zero;
    uint64_t swap_at, retire_at, renegotiate_at;
    struct agreement agreement;
    struct identity identity;
};

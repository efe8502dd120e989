// What all the sessions of one server, or of one connection attempt, have in common.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "control/auth/keyfile.h"
#include "control/protocol/options.h"

#define SESSION_PACKET_MAX 4096 // no control packet is larger

struct config;
struct tls_threads;
struct tls_context;

enum wrap_mode {
    WRAP_PLAIN,
    WRAP_AUTH,     // tls-auth
    WRAP_CRYPT,    // tls-crypt
    WRAP_CRYPT_V2, // tls-crypt-v2
};

struct wrap_keys {
    enum wrap_mode mode; // a server with tls-crypt-v2 has here what it takes from other clients
    int direction;       // tls-auth: 0, 1, or -1 for none
    int digest;          // tls-auth: enum digest
    uint8_t key[STATIC_KEY_SIZE];
    uint8_t wrapped[WRAPPED_KEY_MAX]; // a tls-crypt-v2 client's key, as only the server can read it
    unsigned wrapped_size;
    bool has_server_key; // tls-crypt-v2
    bool force_cookie;
    int64_t max_age; // of a client's key, in seconds; 0 for any
    uint8_t server_key[SERVER_KEY_SIZE];
};

struct session_params {
    // The caller sets these, after session_params_init().
    struct tls_context *tls;
    struct tls_threads
        *threads; // threads for TLS handshakes, or NULL to run them in session_next()
    void (*wake)(
        void *owner); // with `threads`: the session has events again; called by the event loop

    bool server;        // the TLS server
    bool lock_identity; // a renegotiation may change neither certificate nor username
    bool verify_metadata;
    bool datagrams; // the transport may lose packets
    struct wrap_keys wrap;
    unsigned packet_size;                      // the largest control packet to send
    unsigned retransmit_seconds;               // tls-timeout
    unsigned handshake_seconds;                // hand-window
    unsigned transition_seconds;               // tran-window
    unsigned renegotiate_min, renegotiate_max; // reneg-sec; a maximum of 0 for never
    char options[OPTIONS_MAX];
    char *info; // our peer-info
};

// Reads the wrapping keys, timers, options string and peer-info from the configuration.
// Returns 0, or a negative errno after logging file, line and cause.
int session_params_init(struct session_params *params, const struct config *config);
void session_params_clear(struct session_params *params); // leaves `tls` and `threads` alone

// For msg_peer.rekey_seconds.
unsigned session_params_swap_seconds(const struct session_params *params);

// What the daemon with one peer knows: across attempts to connect, and within one.
#pragma once

#include "control/client/credentials.h"
#include "control/client/dial.h"
#include "control/core/limits.h"
#include "control/tunnel/tunnel.h"

#define MAX_CALLERS 32
#define PUSHED_MAX (8U << 20)

struct client;

// The answers to >REMOTE and >PROXY. They hold for each address of the connection.
struct frontend {
    char host[256]; // empty unless it was changed
    uint16_t port;
    bool has_proxy;
    char proxy_host[256];
    struct config_proxy proxy;
    void (*done)(struct client *client);
};

struct client {
    struct control *control;
    struct dial_memory memory;
    struct credentials credentials;
    struct frontend frontend;
    struct attempt *attempt; // NULL between attempts
    struct event *pause;
    bool has_device;
    bool keeps_device, keeps_keys; // persist-tun and persist-key, which stay once they are pushed
    unsigned greetings;            // runs of `ipchange` for a new peer, which traffic waits for
    uint64_t replay_floor;         // for replay-persist
    uint64_t last_hook_client;

    // How to go on when this attempt has ended.
    enum remote_advance advance;
    unsigned backoff;          // seconds that the server asked us to stay away
    uint64_t unresolved_since; // clock_ms(), or 0 if the last name did resolve
    bool leaving;              // the peer is being told; then restart for `reason`, or stop
    char reason[32];
};

struct attempt {
    struct client *client;
    struct control *control;
    struct config *own;    // our own copy, with this connection
    struct config *config; // the same with whatever was pushed
    struct session_params params;
    struct dial *dial;
    struct tunnel *tunnel; // to the peer; NULL while dialling, or waiting to be called
    struct event *patience;

    bool answered;      // something has come from the peer
    bool authenticated; // the peer has proved who it is
    bool keyed;         // the dataplane has a key
    bool device_asked;
    unsigned device_answers; // that are still to come
    bool device_outdated;    // by an update that came meanwhile
    unsigned route_errors;
    bool connected; // all of these
    struct endpoint first_hop;
    bool resumed; // it was made by an earlier process, which had this socket:
    struct msg_socket_open socket;

    // With pull.
    struct evbuffer *pushed; // the options so far, each with its NUL
    bool pulled;
    struct evbuffer *amendments; // likewise, of an update whose parts are still coming
    unsigned amended;            // a bit for each enum push_name in that
    bool is_amending;
    uint32_t handshake; // the session's number for the latest one
    uint64_t handshake_ms;
    struct event *push_timer;
    uint64_t push_deadline;

    // Without. Callers are tunnels in their first handshake, which displace nothing until it ends.
    struct admission *admission;
    struct limits *limits; // NULL until somebody calls
    struct tunnel *callers[MAX_CALLERS];
    struct event *replay_timer;
};

// Messages between the supervisor and control: life cycle, sockets, the device, and what a
// replacement needs. Files are in file_request.h. A message that breaks these rules ends control.
//
// A start runs: MSG_CONTROL_START, any MSG_STATE and MSG_PEER_RESTORE, MSG_RESTORED; then control
// builds its TLS context and sends MSG_CONTROL_READY; then MSG_CONTROL_GO. Before GO, control may
// ask only for files, names, prompts and the management socket.
#pragma once

#include <net/if.h>
#include <stdint.h>

#include "common/address.h"
#include "common/messages/msg_peer.h"
#include "common/process/sandbox.h"

#define RESOLVE_MAX_ADDRESSES 160
#define RECORD_MAX_SIZE (32 * 1024) // of the tail of MSG_STATE
#define RECORD_NAME_SIZE 128

enum {
    // From the supervisor.
    MSG_CONTROL_START = 0x300, // msg_control_start and the START_FD_ descriptors; always first
    MSG_PEER_RESTORE,          // msg_peer_restore; the tail is that of its MSG_PEER_RECORD
    MSG_RESTORED,              // no body; sent on a first start too
    MSG_CONTROL_GO,            // no body; the dataplane runs
    MSG_SIGNAL,                // msg_signal
    MSG_SOCKET_OPENED,         // msg_socket_opened and, without an error, the socket
    MSG_RESOLVED,              // msg_resolved
    MSG_PROMPT_ANSWER,         // msg_answer; the tail is the line typed, without its end
    MSG_DEVICE_READY,          // msg_device_ready; for management-up-down, a memfd of variables
    MSG_DEVICE_CLOSED,         // no body
    // No body. Every TLS key can now only receive, so renegotiate with every peer at once. Static
    // keys need nothing. Each TCP stream has already had its MSG_STREAM_CLOSE.
    MSG_DATAPLANE_RESTARTED,
    MSG_RELOAD, // msg_reload; a new configuration snapshot, which needs no restart
    MSG_KICK,   // msg_kick
    MSG_LOG,    // msg_log; the tail is a line of any process. Only with `management`; never log it
    // uint32_t: an upgrade is near. Give renegotiations that many milliseconds at most to finish,
    // store what has been counted, and answer with MSG_SETTLED.
    MSG_SETTLE,
    // These three go only to a server.
    MSG_DRAIN,       // uint32_t: 1 to refuse new logins, 0 to take them. Also before each GO
    MSG_SEND_AWAY,   // peer_ref; tell the client to log in at another server
    MSG_ROUTE_TAKEN, // msg_route; a later login at another server has the prefix now

    // From control.
    MSG_CONTROL_READY, // no body
    MSG_CONTROL_EXIT,  // msg_control_exit. Ending without it counts as a crash
    MSG_SOCKET_OPEN,   // msg_socket_open
    MSG_SOCKET_CLOSE,  // msg_socket_open, of which only `kind` counts; not for SOCKET_TCP_OUT
    MSG_RESOLVE,       // msg_resolve; the tail is a host name or a numeric address
    MSG_PROMPT,        // msg_prompt; the tail is the question. Asked on the console, one at a time
    MSG_DEVICE_UP,     // msg_device; built by device_request_send(); answered by MSG_DEVICE_READY
    MSG_DEVICE_DOWN,   // msg_device_down; answered by MSG_DEVICE_CLOSED
    MSG_DEVICE_LINK,   // msg_device_link; never from a server
    MSG_PEER_RECORD,   // msg_peer_record; the tail is control's own state for the peer
    MSG_RELOAD_TAKEN,  // no body; all that follows is by the new configuration
    MSG_RELOAD_EFFECT, // msg_reload_effect
    MSG_RELOADED,      // msg_answer; after an error nothing has changed, and the tail says why
    MSG_VERB,          // int32_t; the management interface changed `verb`
    MSG_MUTE,          // int32_t; likewise
    MSG_READ_KEYS,     // no body; a restart without persist-key. MSG_RELOAD follows if any is new
    MSG_SETTLED,       // no body

    // Both ways: stored from control, and given back to its replacement.
    MSG_STATE, // msg_state, a tail and at most one descriptor; with neither, it is forgotten
    // No body. The tail goes in front of that of the next MSG_PEER_RECORD or MSG_PEER_RESTORE.
    MSG_RECORD_PART,
};

enum {
    START_FD_SNAPSHOT, // the configuration
    START_FD_COUNTERS, // read-only; for counters_map()
    START_FD_FILES,    // for file_request_init()
    START_FD_COUNT,
};

// Load OpenSSL's providers and call tzset() before sandbox_enter(): no path can be opened after
// it, and no socket or process made. Threads, memfds, accept() and getsockname() still work.
struct msg_control_start {
    struct sandbox sandbox;
    int32_t verb;
    uint32_t max_peers;
    uint32_t resumed;         // 1: this process replaces another, whose peers are still connected
    uint32_t last_generation; // the highest in any peer_ref so far; go on above it
    uint32_t last_stream;     // likewise
    int64_t start_time;       // of the daemon, as a time_t
};

// SIGTERM, SIGINT, SIGHUP, SIGUSR1 or SIGUSR2. Control does all that SIGUSR1 and SIGUSR2 mean. For
// the others it takes leave of its peers, writes its files and sends MSG_CONTROL_EXIT, within 5 s
// more than explicit-exit-notify takes.
struct msg_signal {
    int32_t number;
};

// The supervisor then takes the device down, with its scripts, and closes the channel. Control may
// exit at once. Log the cause of a failure first.
struct msg_control_exit {
    int32_t status;   // of the whole daemon
    uint32_t restart; // 1: SIGHUP; read the configuration again and start afresh
    char reason[32];  // the `signal` variable of the down script, such as "sigterm"
};

// The supervisor holds one socket of each kind but SOCKET_TCP_OUT for each listener, and a request
// replaces it. The first such request of a replacement control gets its predecessor's instead.
enum socket_kind {
    // Control gets the half of a reuseport pair that receives all but data packets, and the
    // dataplane the other. IP_PKTINFO or IPV6_RECVPKTINFO is on. With `secret` control gets
    // nothing.
    SOCKET_UDP,
    SOCKET_TCP_LISTEN,
    SOCKET_TCP_OUT,    // connect() has begun: wait until it is writable, then read SO_ERROR
    SOCKET_MANAGEMENT, // as configured: TCP or Unix, listening or (management-client) connecting
    SOCKET_KIND_COUNT,
};

// All sockets are non-blocking. The tunnel's have mark, bind-dev, mtu-disc, sndbuf, rcvbuf and
// TCP_NODELAY set; a client that is pushed other values sends them with MSG_DEVICE_UP.
struct msg_socket_open {
    uint32_t id; // comes back in the answer
    uint32_t kind;
    uint32_t family;        // AF_INET or AF_INET6
    uint32_t ipv6_only;     // else AF_INET6 takes IPv4 too
    struct endpoint local;  // an unset address is the wildcard; the port is 0 or a configured one
    struct endpoint remote; // whom we call, over UDP too; unset on a server
    uint32_t listener;      // a server's UDP or listening socket: its place in config->connections
};

struct msg_socket_opened {
    uint32_t id;
    uint32_t kind;
    int32_t error;             // an errno; already logged
    struct endpoint local;     // as bound
    uint8_t own_mac[MAC_SIZE]; // with push-peer-info: of the way to the default gateway, or zeros
    uint16_t zero;
};

struct msg_resolve {
    uint32_t id;
    uint32_t family; // AF_INET, AF_INET6 or AF_UNSPEC
    uint32_t timeout_ms;
};

struct msg_resolved {
    uint32_t id;
    int32_t error; // ENOENT, EAGAIN, ETIMEDOUT or EINVAL; not logged
    uint32_t count;
    struct endpoint addresses[RESOLVE_MAX_ADDRESSES]; // with port 0
};

struct msg_prompt {
    uint32_t id;
    uint32_t echo;
};

struct msg_answer {
    uint32_t id;   // 0 in MSG_RELOADED
    int32_t error; // an errno
};

// The supervisor makes the device, runs `up`, adds the routes and runs `route-up`; a server
// gets its answer before any route-delay. A device that is already up with the same plan is kept,
// which is all that persist-tun needs; one with another plan is closed first. The plan comes in a
// memfd, and is believed only if the configuration pulls.
struct msg_device {
    struct endpoint remote; // the host that our packets go to (a proxy, if any); may be unset
    int32_t sndbuf, rcvbuf;
    char common_name[RECORD_NAME_SIZE];
};

// Point to point, routes under route-delay are left to a request that comes when the peer is there.
struct msg_device_link {
    uint32_t peer_is_there;
    uint32_t hold; // enum hold, for `ipchange`
};

struct msg_device_ready {
    int32_t error;         // an errno; already logged, and the device is closed
    uint32_t route_errors; // routes that could not be added
    uint32_t kept;         // 1: it was up already
    char name[IFNAMSIZ];
    uint8_t mac[MAC_SIZE]; // of a TAP device
    uint16_t zero;
};

// Needed only for a restart within one control process: an exit takes the device down anyway.
struct msg_device_down {
    uint32_t keep;   // 1: persist-tun; only the name servers go, and up-restart's scripts run
    char reason[32]; // the `signal` variable
};

// Sent after MSG_PEER_NEW, and again whenever something in it changes. It goes with the peer. A
// peer with no record does not outlive its control process.
struct msg_peer_record {
    struct peer_ref peer;
    uint64_t client_id;
    int64_t connected_since; // a time_t
    struct ip_addr address4, address6;
    char common_name[RECORD_NAME_SIZE];
    char username[RECORD_NAME_SIZE];
};

struct restored_key {
    uint32_t serial; // 0 for no key
    uint32_t key_id;
    uint32_t receive_only; // 1: the dataplane was replaced since; renegotiate at once
};

// The dataplane still has the peer, with its routes and keys.
struct msg_peer_restore {
    struct msg_peer_record record;
    struct msg_peer peer;        // with the addresses that it last floated to
    struct restored_key keys[2]; // by serial & 1
    uint32_t last_serial;
    uint32_t sending_serial; // of the last MSG_KEY_SWAP, or 0
};

// Anything else that must outlive control: pool leases, the token secret, the cookie key,
// passphrases, a management connection. Control chooses both numbers.
struct msg_state {
    uint32_t kind;
    uint32_t index;
    uint32_t lasting; // 1: also given to the first control after a SIGHUP
};

struct msg_kick {
    struct peer_ref peer;
    uint32_t halt; // 1: tell the client not to come back
};

struct msg_log {
    int64_t time;
    uint32_t level; // enum log_level
    uint32_t zero;
};

// What is known of one peer, and the table of them all. tunnel.h has the functions.
#pragma once

#include <sys/queue.h>

#include "common/messages/ipc_parts.h"
#include "control/core/control.h"
#include "control/protocol/session.h"
#include "requests/hook_calls.h"
#include "state/codec.h"

// Each has been logged by the time `ended` is called.
enum tunnel_end {
    TUNNEL_HANDSHAKE_TIMEOUT,
    TUNNEL_HANDSHAKE_FAILED, // a refused certificate or verdict, or an error in TLS
    TUNNEL_REVOKED,          // by a reload
    TUNNEL_PING_RESTART,
    TUNNEL_PING_EXIT,
    TUNNEL_INACTIVE,
    TUNNEL_SESSION_TIMEOUT,
    TUNNEL_PEER_EXIT,     // an exit notice of either kind
    TUNNEL_STREAM_CLOSED, // by the peer, or with a dataplane that crashed
    TUNNEL_LOST,          // the dataplane could not hold it, or memory ran out
    TUNNEL_LEFT,          // tunnel_leave() or tunnel_dismiss() is done
    TUNNEL_END_COUNT,
};

// Only `ended` is always needed, and `login` with a session.
struct tunnel_ops {
    // The peer's certificate has passed. Call session_set_login() if need be, then
    // tunnel_verdict(). Without this callback the verdict is yes.
    void (*certificate)(struct tunnel *tunnel, uint32_t attempt);
    // SESSION_LOGIN: answer with tunnel_verdict(). For the first key, differences between the two
    // options strings have been logged, and counted in `mismatches`.
    void (*login)(struct tunnel *tunnel, uint32_t attempt);
    // A control message other than EXIT.
    void (*message)(struct tunnel *tunnel, const char *text);
    // The dataplane accepts packets under a new key. The first has serial 1.
    void (*key_ready)(struct tunnel *tunnel, uint32_t serial);
    // The first authentic packet under a key has come: how a static-key peer is known to be there.
    void (*key_used)(struct tunnel *tunnel, uint32_t serial);
    // Packets in its name cannot be decrypted, and none has been yet. Anybody can send such.
    void (*unreadable)(struct tunnel *tunnel);
    // `peer.remote` has changed from `before`.
    void (*moved)(struct tunnel *tunnel, const struct endpoint *before);
    // The peer wants an address that another one has. Return true, with the other gone, to move.
    bool (*may_displace)(struct tunnel *tunnel, const struct endpoint *wanted);
    // penstockctl kick. Without this callback the daemon restarts, or with `halt` stops.
    void (*kick)(struct tunnel *tunnel, bool halt);
    // Fill in `record`, apart from `peer`, and return codec_encode() of all that role->restore
    // needs. Without this callback the peer does not outlive the process.
    int (*save)(struct tunnel *tunnel, struct msg_peer_record *record, struct codec_memory *memory,
                struct codec_bytes *out);
    // The last callback. The tunnel is inert, apart from tunnel_leave(): free it.
    void (*ended)(struct tunnel *tunnel, enum tunnel_end why);
};

#define TUNNEL_NAME_SIZE 136

// In-band exchanges that we have begun.
struct tunnel_occ {
    uint64_t next_ms;
    unsigned option_requests; // still to be sent
    unsigned mtu_step;
    bool exiting, testing_mtu;
    uint32_t overhead; // of the data channel, as last seen
    uint32_t largest_sent, largest_received;
};

// The owner may read these fields, and set the first two.
struct tunnel {
    // The owner's, which must outlive the tunnel. Timers follow changes to it at tunnel_attach()
    // and tunnel_update().
    const struct config *config;
    void *owner;

    struct control *control;
    struct session *session; // or NULL. Call tunnel_wake() after using it directly
    struct msg_peer peer;    // `remote`, `local` and `stream` always; the rest once attached
    struct agreement agreement;
    bool attached;
    bool leaving; // since tunnel_leave() or tunnel_dismiss()
    unsigned mismatches;
    char name[TUNNEL_NAME_SIZE]; // what its log lines start with: empty, or ending in a space
    // For scripts: the peer's address, certificates and peer-info, while tunnel_is_watched().
    // The owner may add its own. They are part of the record.
    struct variables variables;
    uint64_t hook_client; // as in hook_request; 1 unless the owner sets it
    uint64_t started_ms;
    enum end_reason refusal; // why it is ending, where neither its session nor `end` says
    bool is_being_checked;   // from a handshake's certificates until its login
    // The owner sets it if the scripts change then. It holds for that handshake.
    bool checks_are_outdated;

    // The rest is the tunnel's own.
    uint32_t plugin_life; // at this handshake's first check; 0 before that
    const struct tunnel_ops *ops;
    const struct session_params *params;
    LIST_ENTRY(tunnel) next;
    struct event *wake;
    bool woken;     // setting the timer would cancel that
    unsigned calls; // callbacks under way, which keep the memory from being freed
    bool freed, finished, dismissed, failed;
    bool has_key, unsaved;
    bool key_lost; // its newest key can only receive, since the dataplane has crashed
    bool ends_when_flushed;
    bool login_open; // `attempt` awaits the login's verdict
    uint32_t attempt;
    struct hook_call *check;
    unsigned unverified; // certificates that tls-verify has yet to see
    enum tunnel_end end;
    uint64_t end_ms;
    uint64_t heard_ms;
    uint64_t active_ms, active_bytes;
    uint64_t bytes_received, bytes_sent; // all that the dataplane's counters do not hold
    struct tunnel_occ occ;
};

struct tunnels {
    LIST_HEAD(, tunnel) all;
    void *by_stream; // a tsearch() tree
    uint32_t last_generation, last_stream;
    STAILQ_HEAD(, saved_peer) saved; // until the role is prepared
    struct ipc_parts record_parts;   // of the next MSG_PEER_RESTORE
    struct drops *drops;
    struct recovery *recovery; // or NULL
    struct event *settling;    // likewise
    uint64_t settle_until_ms;
    struct tunnel *by_slot[];
};

// One peer, in any role: joins its session to the way its packets travel and to its twin in the
// dataplane. It moves keys, follows floats, answers OCC messages, checks certificates (revocation
// and tls-verify), keeps the timers, and has the supervisor keep a record for the next process.
//
// A life: tunnel_new(); tunnel_use_udp() or tunnel_use_stream(); tunnel_connect(), tunnel_accept()
// or tunnel_listen(), or none of them for a static key; tunnel_attach(); tunnel_free().
// Callbacks come only from the event loop, never from within these functions, and any of them may
// call tunnel_free().
#pragma once

#include "control/core/udp.h"
#include "control/tunnel/state.h"

// OpenVPN's word for it in logs, in the `signal` variable and in management states: "ping-restart".
const char *tunnel_end_name(enum tunnel_end why);

// Returns NULL without memory.
struct tunnel *tunnel_new(struct control *control, const struct config *config,
                          const struct tunnel_ops *ops, void *owner);
// Deletes the peer from the dataplane and closes its stream. Accepts NULL.
void tunnel_free(struct tunnel *tunnel);
void tunnel_set_name(struct tunnel *tunnel, const char *name); // without the space

// The attached tunnel that `peer` names, or NULL.
struct tunnel *tunnel_find(const struct control *control, struct peer_ref peer);

// Packets go through udp_send(). `remote` is NULL for a static-key peer that has yet to call.
// `local` may be as bound: the address is then taken from the peer's first authentic packet.
void tunnel_use_udp(struct tunnel *tunnel, const struct endpoint *remote,
                    const struct endpoint *local);
// Hands a connected TCP socket, at a packet boundary, to the dataplane, and closes it here in any
// case. The addresses are the socket's, unless tunnel_use_udp() has given others. Returns 0 or a
// negative errno.
int tunnel_use_stream(struct tunnel *tunnel, int fd);

// Each makes the session. `params` must outlive the tunnel, and have `wake` set to tunnel_wake.
// The first two return 0, or -EPROTO if session_connect() or session_accept() refused.
int tunnel_connect(struct tunnel *tunnel, const struct session_params *params);
int tunnel_accept(struct tunnel *tunnel, const struct session_params *params,
                  const struct control_datagram *datagram);
// Accepts the first packet of the stream, which must come within hand-window.
void tunnel_listen(struct tunnel *tunnel, const struct session_params *params);

// Returns as session_receive() does. The caller checks where the datagram came from; but if it is
// authentic and `may_float` is configured, a tunnel that is not attached yet follows it.
int tunnel_receive(struct tunnel *tunnel, const struct control_datagram *datagram);

// These are the session's functions of the same name, followed by tunnel_wake().
void tunnel_verdict(struct tunnel *tunnel, uint32_t attempt, bool accepted);
int tunnel_send(struct tunnel *tunnel, const char *message);
void tunnel_wake(void *tunnel);

// Makes the peer in the dataplane, from `config` and `agreement`, and lets the session make keys.
// `slot` must be free; it is 0 but on a server. With no session, give the agreement's `cipher`
// and WIRE_PEER_ID_NONE, and then the key to tunnel_add_key().
void tunnel_attach(struct tunnel *tunnel, uint32_t slot, const struct agreement *agreement);
void tunnel_add_key(struct tunnel *tunnel, struct msg_key *key); // fills in key->key.peer
void tunnel_add_route(struct tunnel *tunnel, const struct ip_prefix *prefix);
void tunnel_delete_route(struct tunnel *tunnel, const struct ip_prefix *prefix);
// After a change to `config`, such as to timers or the shaper. The data format stays.
void tunnel_update(struct tunnel *tunnel);
// Has `save` called soon. The tunnel does this itself whenever its own part changes.
void tunnel_save(struct tunnel *tunnel);

// Sends the exit notice that explicit-exit-notify asks for, and ends when that is acknowledged or
// its seconds are up; with none, or with no key yet, right away. It may also be called from
// `ended`, which then comes once more.
void tunnel_leave(struct tunnel *tunnel);
// Stops all data at once, sends `message`, and ends when that is acknowledged or after 5 s.
// Nothing that the peer does can put that off. `ended` is the only callback still to come.
void tunnel_dismiss(struct tunnel *tunnel, const char *message);

// Whether there is a script, a plugin or a management interface to see `variables`.
bool tunnel_is_watched(const struct tunnel *tunnel);
// hooks_run() about this peer, with its variables unless the request has others.
struct hook_call *tunnel_run_hook(struct tunnel *tunnel, struct hook_request *request);
// Ends a handshake's checks. Returns false if a plugin has been loaded afresh in their course: it
// may have meant to refuse at a later one for what it saw at an earlier one.
bool tunnel_end_checks(struct tunnel *tunnel);
// For a server, during a login. In other roles the tunnel does both before calling `login`.
struct hook_call *tunnel_run_tls_final(struct tunnel *tunnel,
                                       void (*done)(void *arg, bool accepted, const char *text),
                                       void *arg);

struct tunnel_traffic {
    uint64_t bytes_received, bytes_sent; // OpenVPN packets, data and control
    uint64_t last_ms;                    // clock_ms() when the peer was last heard
};

struct tunnel_traffic tunnel_traffic(const struct tunnel *tunnel);

// A peer that an earlier process left in the dataplane.
struct tunnel_saved {
    const struct msg_peer_restore *restore;
    struct codec_bytes role;     // what `save` gave
    struct codec_memory *memory; // to decode it into
    const struct tunnel_record *record;
};

// On a new tunnel, in place of all calls up to tunnel_attach(). `params` is NULL for a static key.
// It keeps still until the role is started and any UDP socket is open. Returns 0 or -EINVAL.
int tunnel_restore(struct tunnel *tunnel, const struct session_params *params,
                   const struct tunnel_saved *saved);

// Tells the operator what a reload does to this peer, if it is connected.
void tunnel_report_effect(const struct tunnel *tunnel, enum reload_effect effect);

// The control channel with one peer, in either role: wrapping, reliability, TLS, key method 2,
// renegotiation and control messages. It does no I/O. `now` is always clock_ms().
//
// Calls only record what they are told. After any call, and when session_deadline() comes, drain:
//
//     while (session_next(session, now, &event))
//         handle(&event); // may call any session_* function; stop if it frees the session
//     arm_timer(session_deadline(session));
//
// Every key, the first and each renegotiated one, passes these steps:
//
//     SESSION_CERTIFICATE -> session_verdict()    TLS is up, and no secret has been sent in it
//     SESSION_LOGIN       -> session_verdict()    the peer's key message has come
//                            session_agree()      once per session, whenever it is known
//     SESSION_KEY_NEW     -> session_key_ready()
//     SESSION_KEY_SWAP                            not for the first key
//
// A verdict may come at any time within `hand-window`. No key leaves without both verdicts.
// Over UDP, a renegotiation that has not reached its login by then goes on until `tran-window`.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "control/protocol/params.h"
#include "control/protocol/session_types.h"

struct session;

// `params` must outlive the session. It is read afresh for each handshake, so that its `tls` may
// be replaced. `owner` is passed to params->wake. Each returns NULL if it cannot.

// Sends the first packet: a client, or a point-to-point TLS server that knows its peer's address.
struct session *session_connect(const struct session_params *params, void *owner, uint64_t now);
// Takes a packet for which admission_check() said ADMISSION_OPEN, or the first packet of a TCP
// stream.
struct session *session_accept(const struct session_params *params, void *owner,
                               const uint8_t *packet, size_t size, uint64_t now);
void session_free(struct session *session);

// What the session's log lines start with. A server gives "address:port", which fail2ban needs.
void session_set_name(struct session *session, const char *name);

// Returns 0 for an authentic, fresh packet (it counts as a sign of life), -ESRCH for one of another
// session (show it to admission_check(): the peer may have restarted), or another negative errno
// for one that was dropped. No bad packet harms the session.
int session_receive(struct session *session, const uint8_t *packet, size_t size, uint64_t now);

bool session_next(struct session *session, uint64_t now, struct session_event *event);
uint64_t session_deadline(const struct session *session); // or SESSION_NEVER

const struct session_peer *session_peer(const struct session *session);

// Answers the open question of `attempt`; a late answer is ignored. Refusing metadata or a
// certificate fails the session. After a refused login no key is made, but messages still pass, so
// that AUTH_FAILED can be sent: the owner frees the session a little later.
void session_verdict(struct session *session, uint32_t attempt, bool accepted);

// Gives the current handshake until `deadline` instead of `hand-window`, for AUTH_PENDING.
void session_extend(struct session *session, uint64_t deadline);

// A client's credentials for the next key message, after which they are wiped. Returns 0, -E2BIG
// or -ENOMEM.
int session_set_login(struct session *session, const char *username, const char *password);

// Lets the peer renegotiate under this username as well as under its first. It is not exported.
// Returns 0 or a negative errno.
int session_allow_username(struct session *session, const char *username);

// Fixes how keys are derived and renegotiations wrapped. Only the first call counts. Make it once
// the dataplane can take a key: a server after MSG_PEER_NEW, a client after PUSH_REPLY.
void session_agree(struct session *session, const struct agreement *agreement);

// RFC 5705 with no context, from the newest TLS handshake. Returns 0 or -ENOTCONN.
int session_export_key(struct session *session, const char *label, uint8_t *key, size_t size);

// Queues one control message. It waits for a handshake that is under way, and starts one after
// session_import(). A PUSH_REPLY is dropped if that handshake's login is pending or refused.
// Returns 0, -EMSGSIZE, or -ENOBUFS if the peer has left too much unread.
int session_send(struct session *session, const char *message);
// Whether the peer has acknowledged every message.
bool session_is_flushed(const struct session *session);

// The dataplane's MSG_KEY_READY, MSG_KEY_USED and MSG_REKEY_NEEDED.
void session_key_ready(struct session *session, uint32_t serial);
void session_key_used(struct session *session, uint32_t serial);
void session_rekey_needed(struct session *session, uint32_t serial, bool urgent);
// Whether the newest handshake has made its key.
bool session_is_settled(const struct session *session);
// Whether a renegotiation is under way, and still within `hand-window`.
bool session_is_renegotiating(const struct session *session);
// No renegotiation begins before that time. Over UDP the peer's is ignored, and comes again.
void session_hold(struct session *session, uint64_t until);
// Asks for a key newer than any made so far, since those cannot be relied on, as after a crash of
// the dataplane. The session renegotiates by `reneg-sec` unasked.
void session_renegotiate(struct session *session);
// Whether the peer has sent something under the TLS session of an earlier process. That is lost.
bool session_has_missed(const struct session *session);

// Returns 0, or -EAGAIN before the first key.
int session_export(const struct session *session, struct session_state *state);
// The first event is SESSION_CHANGED.
struct session *session_import(const struct session_params *params, void *owner,
                               const struct session_state *state, uint64_t now);
// Gives it back the `certificates` of its session_peer(). Returns 0 or -ENOMEM.
int session_keep_certificates(struct session *session, const uint8_t *certificates, size_t size);

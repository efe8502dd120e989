// The daemon with one peer: a client that pulls its settings, or one end of a point-to-point link.
// It makes one attempt at a time, from resolving the peer's name until the tunnel ends.
//
//     client.c      the role: starting, pausing between attempts, signals
//     attempt.c     one attempt: joins its dial, its tunnel and the device
//     pull.c        what a server says to a client
//     update.c      the changes that it then makes to its push
//     p2p.c         what the two ends of a link do instead: answer calls, agree by themselves
//     static_key.c  a link with `secret`, and so no control channel
#pragma once

#include "control/client/frontend.h"
#include "control/client/state.h"

extern const struct role client_role; // for every configuration but mode server

// client.c. Each ends the attempt: return at once afterwards.
void client_retry(struct client *client, const char *reason);
void client_give_up(struct client *client, int status, const char *reason);
void client_name_unresolved(struct client *client);
void client_tunnel_left(struct client *client);

// attempt.c
// Returns NULL after logging, if the connection's keys are no good.
struct attempt *attempt_new(struct client *client, unsigned connection);
void attempt_free(struct attempt *attempt); // accepts NULL
void attempt_start(struct attempt *attempt);
int attempt_restore(struct client *client, const struct tunnel_saved *record);
struct tunnel *attempt_new_tunnel(struct attempt *attempt);
void attempt_open_device(struct attempt *attempt);
void attempt_change_device(struct attempt *attempt); // to what `config` now says
void attempt_peer_authenticated(struct attempt *attempt);

// pull.c
void pull_certificate(struct attempt *attempt, uint32_t handshake);
void pull_login(struct attempt *attempt, uint32_t handshake);
void pull_message(struct attempt *attempt, const char *message);
// Applies options, each ended by a NUL, and remembers them. Returns 0 or a negative errno.
int pull_apply(struct attempt *attempt, const char *options, size_t size);
// After attempt_restore(), once the attempt has been started.
void pull_resume(struct attempt *attempt);

// update.c
// Takes one message's options, each ended by a NUL. Returns 0, or a negative errno to reconnect.
int update_take(struct attempt *attempt, const char *options, size_t size);
// Whether these options were saved between the parts of an update.
bool update_was_cut_short(const char *options, size_t size);

// p2p.c
void p2p_receive(struct attempt *attempt, const struct control_datagram *datagram);
void p2p_accept_stream(struct attempt *attempt, int fd);
void p2p_login(struct attempt *attempt, struct tunnel *tunnel, uint32_t handshake);
void p2p_message(struct attempt *attempt, const char *message);
void p2p_drop_caller(struct attempt *attempt, struct tunnel *caller);

// static_key.c
int static_key_check(const struct config *config); // returns 0, or a negative errno after logging
void static_key_use(struct attempt *attempt);
void static_key_persist_replay(struct attempt *attempt);

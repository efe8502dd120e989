// What the files that make up a tunnel need of each other.
#pragma once

#include "common/timer.h"
#include "control/tunnel/state.h"

// ---- tunnel.c ----

// Around a callback. The second returns false if the tunnel has been freed meanwhile.
void tunnel_enter(struct tunnel *tunnel);
bool tunnel_return(struct tunnel *tunnel);
// Has `ended` called at `when_ms`, unless an earlier end is already fixed.
void tunnel_end_at(struct tunnel *tunnel, enum tunnel_end why, uint64_t when_ms);
void tunnel_receive_relayed(struct tunnel *tunnel, const uint8_t *packet, size_t size);

// ---- peer.c ----

void tunnel_detach(struct tunnel *tunnel);
void tunnel_send_key_ref(struct tunnel *tunnel, uint32_t type, uint32_t serial);
// The dataplane's counters for it, or zeros while it has none.
const struct peer_counters *tunnel_counters(const struct tunnel *tunnel);
int tunnel_index_stream(struct tunnel *tunnel);
struct tunnel *tunnel_find_stream(const struct control *control, uint32_t stream);
void tunnel_close_stream(struct tunnel *tunnel);

// ---- checks.c ----

// Each sees to it that the question of `attempt` is answered, by the hooks and then the owner.
void tunnel_check_metadata(struct tunnel *tunnel, const uint8_t *metadata, size_t size);
void tunnel_check_certificate(struct tunnel *tunnel);
void tunnel_check_login(struct tunnel *tunnel);

// ---- timers.c and occ.c ----

// Each does what is due, and returns when it next needs to be called.
uint64_t tunnel_check_timers(struct tunnel *tunnel, uint64_t now);
uint64_t tunnel_occ_advance(struct tunnel *tunnel, uint64_t now);

void tunnel_occ_begin(struct tunnel *tunnel); // at the first key
void tunnel_occ_receive(struct tunnel *tunnel, const uint8_t *message, size_t size,
                        uint32_t wire_size);
void tunnel_compare_options(struct tunnel *tunnel, const char *received);

// ---- record.c ----

void tunnel_send_record(struct tunnel *tunnel);
// Keeps a MSG_PEER_RESTORE until tunnels_restore() offers it to the role.
void tunnels_keep_part(void *control, struct ipc_message *message);
void tunnels_keep_saved(void *control, struct ipc_message *message);
void tunnels_drop_saved(struct control *control);

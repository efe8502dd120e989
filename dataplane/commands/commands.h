// The main thread's modules. Each has the messages that it takes, and may have a part in the tick.
#pragma once

#include "common/messages/ipc.h"
#include "dataplane/commands/record.h"
#include "dataplane/forward/worker.h"

#define TICK_MS 200

// peers.c
extern const struct ipc_route peer_routes[];
int peers_init(void);
void peers_tick(uint64_t now_ms, uint64_t elapsed_ms);
struct peer_record *record_in_slot(uint32_t slot);
struct peer_record *record_find(struct peer_ref ref);
// Returns false if there is no memory for it. The peer is then gone, and control has been told.
bool record_publish(struct peer_record *record);
// Deletes a peer that cannot be served, and tells control.
void record_abandon(struct peer_record *record, const char *what, int error);
// Moves a peer, unless another is at `remote`, and tells control. Returns true if it has moved.
bool record_float(struct peer_record *record, const struct endpoint *remote,
                  const struct endpoint *local);
void peers_free(void);

// leases.c
extern const struct ipc_route lease_routes[];
int leases_init(void);
// Asks for a peer's lease if it is busy and that is due. Requests wait for leases_flush().
void leases_consider(struct peer_record *record, uint64_t now_ms);
void leases_flush(void);
// For a peer that is new or has moved. Publish it afterwards.
void leases_revoke(struct peer_record *record);

// keys.c
extern const struct ipc_route key_routes[];
// Returns false if the peer is gone.
bool keys_tick(struct peer_record *record, uint64_t now_ms, uint64_t elapsed_ms);

// early_keys.c
void early_keys_take(const struct msg_key *keys, size_t count);
// Returns what channel_key_new() would make, if that has been worked out, and otherwise NULL.
struct channel_key *early_keys_claim(const struct msg_key *given);
void early_keys_free(void);

// export.c
// Answers MSG_EXPORT, once the workers have stopped.
void export_all(void);

// learning.c
extern const struct ipc_route learning_routes[];
int learning_init(void);
// Takes an ITEM_NEW_SOURCE, ITEM_NEW_TARGET or ITEM_NEW_HOST.
void learning_take(struct peer_record *record, const struct handoff_item *item);
// Sends the packet of one of the first two on its way.
void learning_pass(const struct peer_record *record, enum item_kind kind, struct rte_mbuf *mbuf);
void learning_tell(const struct peer_record *record, const struct learned_key *key,
                   enum learned_news news);
void learning_tick(struct peer_record *record, uint64_t now_ms);
// Drops the peer's hosts that are no longer routed to it.
void learning_review(struct peer_record *record);
// Drops a host that has got a route of its own.
void learning_yield(const struct ip_prefix *route);
// Both drop all of a peer's addresses. The first is for a peer that stays, and tells control.
void learning_expire(struct peer_record *record);
void learning_forget(struct peer_record *record);

// questions.c
#define QUESTION_MS 1000 // after silence, or a refusal
// Asks control about the address, if that is still to do. Takes the packet if it returns DROP_NONE.
enum drop questions_hold(struct peer_record *record, const struct learned_key *key,
                         const struct handoff_item *item);
// Passes or drops the packets that have waited.
void questions_settle(struct peer_record *record, const struct learned_key *key, bool pass);
void questions_tick(struct peer_record *record, uint64_t now_ms);
void questions_forget(struct peer_record *record);

// devices.c
extern const struct ipc_route device_routes[];
// Opens the DPDK ports. Workers do not see them before devices_announce().
int devices_open(void);
void devices_announce(void);
void devices_tick(void);
// Only once the workers have stopped.
void devices_close(void);

// streams.c
extern const struct ipc_route stream_routes[];
// Gives a stream's data packets to a peer, or to nobody. Returns its worker, or -ENOENT.
int streams_set_peer(uint32_t id, uintptr_t old_peer, uintptr_t peer);
// Frees the stream if its worker has ended it.
void streams_reap(uint32_t id);
void streams_tick(uint64_t now_ms);
void streams_export(void); // once the workers have stopped
void streams_free(void);

// events.c
extern const struct ipc_route event_routes[];
int events_init(void);
// Takes what the workers have sent.
void events_drain(void);
// Takes the item's packet. Returns false if the worker is too far behind.
bool events_to_worker(unsigned worker, struct handoff_item item);
// Has a worker count the drop and free the packet.
void events_refuse(struct rte_mbuf *mbuf, enum drop reason);
void events_ping(struct peer_record *record, uint64_t now_ms);

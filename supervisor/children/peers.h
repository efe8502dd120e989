// The supervisor's record of every peer: enough to give to a new control process or a new
// dataplane. It does no I/O, and trusts nothing that it is given.
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "common/messages/counters.h"
#include "common/messages/ipc_parts.h"
#include "common/messages/msg_control.h"
#include "common/messages/msg_export.h"

// Upper bounds on what a restored peer and each of its routes take of a channel's queue.
#define QUEUED_PER_PEER 4096UL
#define QUEUED_PER_ROUTE 256UL

struct peer_key {
    struct msg_key key;  // its serial is 0 for none
    uint64_t created_ms; // these two by clock_ms()
    uint64_t expires_ms; // or 0
    uint64_t date_ns;    // at `created_ms`, had it never been set back
    // A dataplane has been given the key in this form, and may have sent with it. Such a key is
    // never given out again until peers_seal() or peer_take_export() has made that safe.
    bool exposed;
    bool ready_told, used_told; // control has had MSG_KEY_READY, and MSG_KEY_USED
};

// An upgrade hands over the members that state/state.proto names.
struct kept_peer_state {
    struct msg_peer peer;
    struct peer_key keys[2]; // by serial & 1
    uint32_t last_serial, sending_serial;
    int64_t login_date; // when it got its first key
    struct msg_peer_record record;
    bool recorded;
    bool gone, floated;  // what the dataplane has said, and control has not yet heard
    bool kicked, halted; // kept until the peer has gone, since control may die before it obeys
};

struct peer_route {
    struct ip_prefix prefix;
    const struct kept_peer *owner;
    uint32_t exported; // its metric in the table of export-routes, or 0
    LIST_ENTRY(peer_route) next;
};

struct kept_peer {
    struct kept_peer_state state;
    LIST_HEAD(, peer_route) routes;
    void *opaque; // the tail of its record
    size_t opaque_size;
    bool exported; // the dataplane from before an upgrade has named it
};

struct kept_stream {
    uint32_t id;
    bool claimed; // scratch, for whoever walks the list
    // Between one dataplane and the next: the socket, or -1, and what was in its buffers.
    int fd;
    void *buffered;
    size_t buffered_size;
    LIST_ENTRY(kept_stream) next;
};

struct peers {
    struct kept_peer **slots;
    uint32_t max_peers, count;
    uint32_t allowed; // how many clients' worth of records may be kept
    uint32_t last_generation, last_stream;
    void *route_index, *stream_index;
    unsigned route_count;
    size_t opaque_bytes;
    struct ipc_parts record_parts;    // of the next MSG_PEER_RECORD
    LIST_HEAD(, kept_stream) streams; // those that the dataplane holds
    // If set, called before a route is freed.
    void (*route_dropped)(void *context, struct peer_route *route);
    void *context;
};

int peers_init(struct peers *peers, uint32_t max_peers);
// Makes `max_peers` at least that, while there is no peer. Returns 0 or -ENOMEM.
int peers_reserve(struct peers *peers, uint32_t max_peers);
void peers_free(struct peers *peers);

// Returns NULL for a peer that has gone, or never was.
struct kept_peer *peers_find(const struct peers *peers, struct peer_ref ref);
// The first peer at or after *slot, which moves past it. Returns NULL at the end.
struct kept_peer *peers_next(const struct peers *peers, uint32_t *slot);
void peers_delete(struct peers *peers, struct kept_peer *peer);

// These return 0, -EINVAL for what no sound control process sends, or -ENOMEM.
int peers_add(struct peers *peers, const struct msg_peer *message);
int peer_update(struct kept_peer *peer, const struct msg_peer *message);
int peers_add_route(struct peers *peers, struct kept_peer *peer, const struct ip_prefix *prefix);
int peers_set_record(struct peers *peers, struct kept_peer *peer,
                     const struct msg_peer_record *record, const void *opaque, size_t size);
int peer_add_key(struct kept_peer *peer, const struct msg_key *key, uint64_t now_ms,
                 uint64_t date_ns);
int peers_add_stream(struct peers *peers, uint32_t id);

struct peer_route *peers_find_route(const struct peers *peers, const struct ip_prefix *prefix);
// Does nothing unless the peer owns the prefix.
void peers_delete_route(struct peers *peers, struct kept_peer *peer,
                        const struct ip_prefix *prefix);

struct peer_key *peer_find_key(struct kept_peer *peer, uint32_t serial);
void peer_delete_key(struct kept_peer *peer, uint32_t serial);
// Wipes the keys whose lifetime is over.
void peers_expire_keys(struct peers *peers, uint64_t now_ms);
// Copies the key for a dataplane, and marks it exposed. Returns false if it must not have it.
bool peer_key_give(struct peer_key *key, struct msg_key *out, uint64_t now_ms);

// Call once a dataplane that did not export has been reaped. Each exposed key is left able only to
// receive, above the floor in `counters`. A static key goes on sending, from a later position.
void peers_seal(struct peers *peers, const struct counters *counters, uint64_t now_ms,
                uint64_t date_ns);
// Takes its keys' final positions from a dataplane that has stopped for good.
void peer_take_export(struct kept_peer *peer, const struct exported_peer *exported);

struct kept_stream *peers_find_stream(const struct peers *peers, uint32_t id);
// Takes over `fd`. Returns 0, -ENOENT or -ENOMEM.
int peers_park_stream(struct peers *peers, uint32_t id, int fd, const void *buffered, size_t size);
void stream_unpark(struct kept_stream *stream);
void peers_delete_stream(struct peers *peers, uint32_t id);

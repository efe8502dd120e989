// A TCP connection as its worker sees it. One worker serves both directions.
#pragma once

#include <sys/queue.h>

#include "common/quota.h"
#include "dataplane/forward/worker.h"
#include "dataplane/shared/table.h"

struct connection {
    // Fixed by the main thread, which also frees it.
    uint32_t id;
    unsigned worker;
    struct stream *stream;
    // Written by the main thread.
    _Atomic uintptr_t peer; // a peer_handle(), or 0
    // Written by the worker.
    _Atomic int ended; // 0 while open, and then an errno: ESHUTDOWN for an orderly end
    bool blocked;      // waiting until the socket is writable
    struct quota control;
    // The main thread's own.
    uint64_t close_by_ms; // 0 until control asks to close it
    LIST_ENTRY(connection) next;
};

static inline struct connection *connection_find_open(uint32_t id)
{
    struct connection *connection = table_get_pointer(dataplane.streams, &id);

    return connection && !connection->ended ? connection : NULL;
}

// `error` is for `ended`.
void connection_end(struct worker *worker, struct connection *connection, int error);
// Writes what is queued, as far as the socket takes it. A failure ends the connection.
void connection_flush(struct worker *worker, struct connection *connection);

void connection_send(struct worker *worker, uint32_t id, struct rte_mbuf *const *mbufs,
                     unsigned count);
// Takes ITEM_STREAM_PACKET and ITEM_STREAM_END from the main thread.
void connection_command(struct worker *worker, const struct handoff_item *item);
// As stream_room(), for this worker's stream. One that has ended has room for anything.
size_t connection_room(uint32_t id);

// Reads from the TUN or TAP device that wait for their turn, in a queue for each flow.
//
// The device's own queue counts packets of up to 64 KB, so bulk senders can put tens of megabytes
// in front of everybody else, and it never pushes back on a qdisc. So a worker that has fallen
// behind empties it into this one. As in fq_codel, flows take turns, a flow that had nothing
// waiting goes first, and one whose packets have waited too long for a while is told so by a drop.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "dataplane/host/segment.h"

#define BACKLOG_READ_MAX (sizeof(struct virtio_net_hdr) + SEGMENT_READ_MAX)
#define BACKLOG_READS 512
#define BACKLOG_BYTES (4U << 20)
#define BACKLOG_TARGET_NS 10000000ULL    // the wait that a flow may keep up
#define BACKLOG_INTERVAL_NS 100000000ULL // and for how long it may exceed that

struct backlog;

// A virtio-net header and its packet. The bytes are good until the next call.
struct backlog_read {
    uint8_t *bytes;
    uint32_t size;
    bool late; // its first packet is to be dropped
};

// For one thread. `seed` keeps senders from choosing their queue. Returns NULL on failure.
struct backlog *backlog_new(bool ethernet, uint32_t seed);
void backlog_free(struct backlog *backlog); // accepts NULL

bool backlog_is_empty(const struct backlog *backlog);

// Room for BACKLOG_READ_MAX bytes, or NULL while every place is taken. The caller may also use what
// it reads there at once, and not add it.
uint8_t *backlog_room(const struct backlog *backlog);
// Queues what has been read into that room.
void backlog_add(struct backlog *backlog, uint32_t size, uint64_t now_ns);

// Both return false if there is nothing to give. The second gives what has to be dropped so that
// more can be read: the oldest read of the longest queue.
bool backlog_next(struct backlog *backlog, uint64_t now_ns, struct backlog_read *read);
bool backlog_shed(struct backlog *backlog, uint64_t now_ns, struct backlog_read *read);

// Returns to the kernel what a long queue has made resident. Only while it is empty.
void backlog_trim(struct backlog *backlog);

// Messages between processes, over SOCK_SEQPACKET. Sending never blocks: what the socket will not
// take is queued. A message is a fixed struct, an optional tail of bytes, and descriptors.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define IPC_VERSION 1
#define IPC_CHILD_FD 3 // where a child finds its socket to the supervisor
#define IPC_MAX_SIZE (96 * 1024)
#define IPC_MAX_FDS 128
#define IPC_ANY_TYPE UINT32_MAX // in a route: whatever no earlier one has taken

struct event_base;
struct ipc;

struct ipc_message {
    uint32_t type;
    const void *body; // aligned for any struct
    size_t size;
    const void *tail; // received tails are followed by a NUL that tail_size does not count
    size_t tail_size;
    int *fds; // a handler keeps one with ipc_take_fd(); the rest are closed after it
    unsigned fd_count;
};

// One row for each type that a process accepts. A table ends with a row of zeros.
struct ipc_route {
    uint32_t type;
    size_t size; // of the body, exactly; anything after it is the tail
    void (*handle)(void *context, struct ipc_message *message);
};

// Takes over `fd`. `closed` is called once, with 0 at end of file, or with a negative errno after
// a failure or a message that fits no route. Nothing is delivered afterwards.
struct ipc *ipc_open(struct event_base *base, int fd, void (*closed)(void *context, int error),
                     void *context);
// Adds a table, so that each module can own its messages. Returns 0 or -ENOSPC.
int ipc_add_routes(struct ipc *ipc, const struct ipc_route *routes, void *context);
// Nothing more is delivered, not even the end of the channel. Sending goes on.
void ipc_stop_receiving(struct ipc *ipc);
// May be called from a handler or from `closed`. Queued messages get one last try.
void ipc_close(struct ipc *ipc);

// The caller keeps its descriptors. Returns 0 or a negative errno. A message that cannot be
// queued breaks the channel, so that the receiver never sees a gap.
int ipc_send_message(struct ipc *ipc, const struct ipc_message *message);
int ipc_send(struct ipc *ipc, uint32_t type, const void *body, size_t size);
// For a fork, which may use the socket but not the `struct ipc`. It passes whatever is queued
// there.
int ipc_send_and_wait(int fd, const struct ipc_message *message);
// Allows for a burst that the usual limit on the queue might not hold.
void ipc_raise_queue_limit(struct ipc *ipc, size_t bytes);
// True while the queue is long. Senders of what may be lost, such as relayed packets, then drop.
bool ipc_is_congested(const struct ipc *ipc);
// True when the socket has taken everything sent so far, or never will.
bool ipc_is_flushed(const struct ipc *ipc);

// Returns the descriptor, now the caller's, or -1 if the message has none at `index`.
int ipc_take_fd(struct ipc_message *message, unsigned index);

// The pool's buffers that the kernel has for one AF_XDP port. For the main thread.
//
// Closing a socket returns none of them, and the driver goes on using them until the kernel has
// freed the queue, which it does in the background. The only sign of that is that another socket
// can be bound there. So the buffers wait until a spare socket has been, on each of their queues.
#pragma once

#include <stdint.h>

struct loan;

// Returns NULL if there is no memory.
struct loan *loan_new(unsigned ifindex);
// What each buffer's `port` field holds for as long as the kernel has it.
uint16_t loan_mark(const struct loan *loan);
// A socket on the pool has been bound to this queue, which is below MAX_WORKERS.
void loan_add_queue(struct loan *loan, unsigned queue);
// The port's sockets are closed.
void loan_end(struct loan *loan);

// Unbound sockets for the interface's ended loan, one for each queue from 0. It owns them all.
void loans_take_spares(unsigned ifindex, const int *sockets, unsigned count);
// Puts back in the pool what the kernel has let go of. Call it regularly.
void loans_collect(void);
// Likewise, but waits a while for this interface, as binding to it would.
void loans_wait(unsigned ifindex);

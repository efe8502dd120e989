// Reading a worker's queue of the TUN or TAP device.
#pragma once

#include "dataplane/forward/worker.h"
#include "dataplane/host/backlog.h"

static inline bool host_reads_are_due(const struct worker *worker)
{
    return worker->index < worker->devices->host_readers &&
           (worker->host_ready || !backlog_is_empty(worker->backlog));
}

// Sorts a burst into the worker's batches, and returns its size. It starts on no further read once
// it has taken `room` bytes, which may be 0. Clears worker->host_ready when the queue is empty.
unsigned host_reads_take(struct worker *worker, size_t room);

// Reading a worker's queue of the TUN or TAP device.
#pragma once

#include "dataplane/forward/worker.h"

// Sorts a burst into the worker's batches, and returns its size. Clears worker->host_ready when it
// finds the queue empty.
unsigned host_reads_take(struct worker *worker);

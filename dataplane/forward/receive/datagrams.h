// Reading a worker's UDP sockets.
#pragma once

#include "dataplane/forward/worker.h"

// Sorts a burst from its socket of that listener into the worker's batches, and returns its size.
unsigned datagrams_receive(struct worker *worker, unsigned listener);
// Takes the packet of an ITEM_DATAGRAM.
void datagrams_take_relayed(struct worker *worker, struct rte_mbuf *mbuf);

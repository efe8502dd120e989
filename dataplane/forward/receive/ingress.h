// The ways into a worker. Each takes a burst, sorts it into the worker's batches, and returns its
// size. ingress_finish() then sends those on.
#pragma once

#include "dataplane/forward/worker.h"

unsigned ingress_port(struct worker *worker, unsigned port, unsigned queue);
unsigned ingress_handoff(struct worker *worker);

void ingress_finish(struct worker *worker);

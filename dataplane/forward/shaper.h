// The `shaper` directive. Packets wait in a short queue and leave evenly spaced: merely dropping
// the excess would hold a TCP stream far below the rate.
#pragma once

#include "dataplane/worker.h"

// For the main thread. Returns NULL on failure.
struct shaper *shaper_new(void);
void shaper_free(void *object);

// For the peer's sending worker.
void shaper_enqueue(struct worker *worker, const struct peer *peer, struct rte_mbuf *mbuf);
// Releases what is due. Call it each round, and every millisecond while worker->shaped.count > 0.
unsigned shaper_run(struct worker *worker);

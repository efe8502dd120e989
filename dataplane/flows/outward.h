// `flow-offload`, from the tunnel to an interface. A sample takes the kernel in place of the fast
// path, in its turn, and a filter on the interface tells how it left (xdp/witness.h).
#pragma once

#include "dataplane/flows/flows.h"

// For the peer's receiving worker: a packet with a sound header and a source that is the peer's.
// Such packets gather, so that their look-ups overlap.
void flows_from_peer(struct flows *flows, struct worker *worker, const struct peer *peer,
                     struct rte_mbuf *mbuf);
// Carries those that have gathered, or gives them to the host.
void flows_forward_opened(struct flows *flows, struct worker *worker);

// `flow-offload`, from an interface into the tunnel.
//
// The dataplane gets all of a granted flow's frames, and gives those that it may not carry to the
// kernel through the port's door. A sample goes the same way, and has been forwarded if it comes
// out of the tunnel's device. The first is the packet itself: those behind it wait, so that they
// overtake nothing. Later ones are copies, and are dropped when they come out.
#pragma once

#include "dataplane/flows/flows.h"

// Takes the frames that belong to flows, of at most TABLE_BULK. Returns how many are left.
unsigned flows_from_port(struct flows *flows, struct worker *worker, unsigned port,
                         struct rte_mbuf **mbufs, unsigned count);
// Takes the place of router_to_peers() for packets from the host.
void flows_from_host(struct flows *flows, struct worker *worker, struct rte_mbuf *const *mbufs,
                     unsigned count);
// For an ITEM_FLOW_FRAME or ITEM_FLOW_SAMPLE.
void flows_take_item(struct worker *worker, const struct handoff_item *item);
// Gives up on samples that are overdue. Returns true if any frame was waiting.
bool flows_end_waits(struct flows *flows, struct worker *worker);

// What workers do with a device's queues. Each is as in struct port_driver.
#pragma once

#include "dataplane/link/dpdk/ethdev.h"
#include "dataplane/link/driver.h"

unsigned ethdev_receive(struct ethdev *ethdev, unsigned index, struct rte_mbuf **frames,
                        unsigned max, struct worker_counters *counters);
unsigned ethdev_enqueue(struct ethdev *ethdev, unsigned index, struct rte_mbuf **frames,
                        unsigned count);
struct push_result ethdev_push(struct ethdev *ethdev, unsigned index,
                               struct worker_counters *counters);
bool ethdev_arm(struct ethdev *ethdev, unsigned index);
void ethdev_disarm(struct ethdev *ethdev, unsigned index);

// Sends a frame of the link's own on the first queue, even if that is congested. The caller has
// that queue's lock.
void ethdev_send_own(struct ethdev *ethdev, const void *frame, unsigned size);

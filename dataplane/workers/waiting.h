// Which sources a worker serves, when it looks at them, and when it sleeps.
// Ports are polled in every round. Sources behind a descriptor cost a system call, so each is read
// only from when poll() names it until it runs dry.
#pragma once

#include <poll.h>

#include "dataplane/forward/worker.h"

#define WORKER_QUEUES 1024

// All of it is one worker's own.
struct waiting {
    uint64_t version; // of the devices that the lists were made from
    bool pinned;

    // Set here, and cleared by the worker.
    bool streams_ready;
    uint32_t sockets_ready; // a bit for each listener
    uint32_t mirrors_ready; // a bit for each port
    // Set by the worker.
    bool host_held;   // it is leaving packets in the TUN queue
    bool stay_awake;  // it is sharing cipher work
    bool must_return; // it has packets waiting on something that has no descriptor

    uint32_t ports; // a bit for each
    unsigned queue_count;
    struct {
        uint16_t port, queue;
    } queues[WORKER_QUEUES];

    int queue_set; // an epoll descriptor that stands for all the queues, or -1

    uint64_t gather_ns; // 0 unless packets are coming in a steady stream
    uint64_t window_ns, window_packets;
    uint64_t run_packets; // since the last round that found none

    bool armed;
    bool blind;             // one of the queues has no descriptor
    uint64_t idle_since_ns; // 0 while busy
    uint64_t looked_ns;
    unsigned first_mirror, first_queue, fd_count; // places in `fds`
    uint8_t mirrors[MAX_PORTS];
    struct pollfd fds[3 + MAX_LISTENERS + MAX_PORTS + WORKER_QUEUES];
};

void waiting_rebuild(struct waiting *waiting, struct worker *worker);
void waiting_free(struct waiting *waiting);
void waiting_begin_round(struct waiting *waiting, struct worker *worker);
// May sleep, and then the worker's snapshots are no longer good.
void waiting_end_round(struct waiting *waiting, struct worker *worker, unsigned packets);

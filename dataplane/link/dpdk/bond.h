// Two devices as one port. The main thread chooses which of them carry traffic and speaks LACP, so
// both go on while the workers sleep.
#pragma once

#include "dataplane/link/dpdk/lacp.h"
#include "dataplane/link/dpdk/queue.h"

#define BOND_MAIL 4

struct bond {
    enum bond_kind kind;
    struct ethdev *members;
    _Atomic unsigned sending, receiving; // a bit for each member

    // LACP's frames, from the workers to the main thread.
    alignas(CACHE_LINE) pthread_mutex_t mail_lock;
    struct {
        unsigned count;
        uint8_t frames[BOND_MAIL][LACP_FRAME_SIZE];
    } mail[PORT_DEVICES];

    struct port *port;
    const struct msg_port_uses *uses;
    struct lacp lacp;
    uint64_t missed[PORT_DEVICES];
    bool alone;      // no switch has answered
    unsigned active; // the last that was chosen as the only one
    unsigned polls_since_choice;
};

// For the main thread. The port has its MAC by now, and its senders are locked from now on.
void bond_init(struct bond *bond, enum bond_kind kind, struct port *port, struct ethdev *members,
               const struct msg_port_uses *uses);
void bond_poll(struct bond *bond);

// For workers. Frees or keeps the received frames that are not the port's, and returns the rest.
unsigned bond_sift(struct bond *bond, unsigned member, struct rte_mbuf **frames, unsigned count,
                   struct worker_counters *counters);
unsigned bond_enqueue(struct bond *bond, unsigned queue, struct rte_mbuf **frames, unsigned count);

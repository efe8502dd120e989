// Keeps a device running: follows its link and its events, and resets, restarts or releases it.
//
// For the main thread. A device is first taken from the workers, and touched only at the next poll,
// when they have let go. A driver may then block for seconds, so it is called in a thread.
#pragma once

#include "dataplane/link/dpdk/ethdev.h"

enum keeper_step {
    KEEPER_IDLE,
    KEEPER_DUE,     // the workers are letting go
    KEEPER_WORKING, // the thread has the device
    KEEPER_WAITING, // the driver is mending it
};

struct device_keeper {
    struct ethdev *ethdev;
    enum device_condition condition;
    enum keeper_step step;
    unsigned wanted_mtu;
    unsigned max_mtu; // the device's, as of when the thread last ended
    const struct msg_port_uses *uses;
    bool groups_due;
    unsigned polls, polls_left;
    uint64_t missed_seen;
    char *bus_name;

    _Atomic unsigned events; // set by DPDK's threads
    pthread_t thread;
    bool threaded;
    atomic_bool done;
    int result;
    unsigned thread_mtu;
};

// Starts the device, if it is present. Returns 0 or a negative errno, and is fit for the other
// calls either way.
int keeper_open(struct device_keeper *keeper, struct ethdev *ethdev,
                const struct msg_dp_start *start, unsigned mtu);
void keeper_poll(struct device_keeper *keeper);
void keeper_set_mtu(struct device_keeper *keeper, unsigned mtu);
// `uses` stays the caller's.
void keeper_set_groups(struct device_keeper *keeper, const struct msg_port_uses *uses);
void keeper_close(struct device_keeper *keeper);

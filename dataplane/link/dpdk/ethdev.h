// One device that DPDK drives: finding, configuring, starting and closing it. A port has one, or
// a bond's two. What returns an int returns 0 or a negative errno.
#pragma once

#include <pthread.h>
#include <rte_ethdev.h>
#include <stdatomic.h>

#include "common/messages/msg_dataplane.h"
#include "dataplane/link/dpdk/quirks.h"
#include "dataplane/link/memif.h"

#define ETHDEV_BACKLOG 1024U  // frames that wait for room on the device
#define ETHDEV_EARLY_BURST 32 // vector paths round a burst down to their step, which divides this

struct ethdev_queue {
    // The receiving worker's.
    alignas(CACHE_LINE) int wait_fd; // an epoll set around the next two, which outlasts a restart
    int interrupt_fd, timer_fd;      // or -1
    bool armed;
    uint64_t missed_counted;
    unsigned early_next, early_count;
    struct rte_mbuf *early[ETHDEV_EARLY_BURST]; // found while arming
    // The sending worker's.
    alignas(CACHE_LINE) uint32_t head;
    uint32_t tail;
    unsigned refused; // by the driver, and not yet counted
    struct rte_mbuf *backlog[ETHDEV_BACKLOG];
};

struct ethdev {
    // Fixed once it is open. A device that was absent then has no queues.
    uint16_t id;
    unsigned queue_count;
    struct ethdev_queue *queues;
    const struct quirks *quirks;
    bool interrupts, checksums;

    // Workers call the driver only while it is `usable`, and send only while it is `up`.
    atomic_bool usable, up;
    _Atomic uint64_t missed;                            // frames that it had no room for
    alignas(CACHE_LINE) pthread_mutex_t interrupt_lock; // some keep all masks in one register

    // The main thread's, or while it runs, those of the thread that mends the device.
    const char *port_name;
    char name[RTE_ETH_NAME_MAX_LEN];
    struct rte_eth_dev_info info;
    bool present; // DPDK has a port for it
    unsigned mtu, max_mtu;
    struct rte_ether_addr own_mac, mac;
    struct memif_end memif_end;
};

// Fills in a zeroed struct. Returns -ENODEV if DPDK has no such port, and then it is only named.
int ethdev_find(struct ethdev *ethdev, const char *port_name, const char *device,
                unsigned worker_count);
// For the first time, while the process has its privileges. A memif client is only configured.
int ethdev_open(struct ethdev *ethdev, unsigned mtu);
// For a stopped device. If it refuses a large MTU, `max_mtu` falls and it starts with the usual
// one.
int ethdev_start(struct ethdev *ethdev, unsigned mtu);
// Makes the queues' descriptors follow the device's interrupts, or stay silent.
int ethdev_watch_interrupts(struct ethdev *ethdev);
void ethdev_ignore_interrupts(struct ethdev *ethdev);
// Gives the device back to DPDK, or to the kernel, which waits for that before it unplugs one.
void ethdev_release(struct ethdev *ethdev, bool unplugged);
void ethdev_free(struct ethdev *ethdev);

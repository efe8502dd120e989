// What DPDK's drivers expect of an application and do not say in struct rte_eth_dev_info.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct quirks {
    const char *driver;

    uint16_t most_queues; // or 0
    bool power_of_two;    // of queues
    bool all_queues;      // it spreads frames over all that its device string asked for
    // For a driver that fills more than one ring for each queue; otherwise 0.
    uint16_t descriptors, jumbo_descriptors;

    bool polled;           // its receive interrupts cannot be relied on
    bool polled_if_many;   // only those of a single queue can
    bool late_write_back;  // a frame may show only some time after its interrupt was due
    bool reads_own_events; // disabling an interrupt reads its descriptor, or fails with EAGAIN

    bool sets_mtu;           // the MTU in struct rte_eth_conf does not reach the device
    bool bifurcated;         // the kernel keeps its interface, and a start takes privileges
    bool sums_pseudo_header; // unless rte_eth_tx_prepare() puts that sum in
    bool no_rx_checksums;    // asking for them also lets in frames with unfinished ones
    bool lists_groups;       // the host may ignore its request for all multicast
    bool memif;
};

const struct quirks *quirks_of(const char *driver);

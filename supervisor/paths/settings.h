// What paths_open() is told.
#pragma once

#include <net/if.h>

#include "common/address.h"
#include "common/messages/msg_dataplane.h"
#include "supervisor/paths/dpdk/settings.h"

enum paths_mode {
    PATHS_AUTO,
    PATHS_XDP,    // fail where AF_XDP cannot be used, and heed no rule that must see every packet
    PATHS_SOCKET, // never attach an XDP program; DPDK ports are still used
};

struct paths_bypass {
    char interface[IFNAMSIZ];
    struct ip_prefix prefix;
};

// What lives through a re-exec of the supervisor, so that no link is reset and no mirror loses its
// addresses and routes. Plain bytes.
struct paths_kept {
    uint32_t count;
    struct paths_kept_port {
        int32_t fd;
        uint32_t ifindex;
        uint32_t mirror;
        uint32_t generic;
        struct port_events events;
    } ports[MAX_PORTS];
};

// paths_open() copies all that it needs.
struct paths_settings {
    enum paths_mode mode;
    uint32_t max_peers;
    unsigned pinned_workers;
    uint32_t mark; // `mark`, or 0
    bool pass_tos;
    uint32_t export_table;              // `export-routes`, or 0
    char bind_device[IFNAMSIZ];         // `bind-dev`, or empty
    const struct paths_dpdk_port *dpdk; // in the order of msg_dp_start.dpdk
    unsigned dpdk_count;
    const struct paths_bypass *bypass;
    unsigned bypass_count;
    const char *const *offload; // the interfaces of `flow-offload`
    unsigned offload_count;
    const struct paths_kept *kept; // after a re-exec or a restart, else NULL
    // `dataplane xdp` cannot be honoured at start-up, or a DPDK port cannot be opened. The cause
    // has been logged, and the daemon should exit. Called from the event loop only.
    void (*failed)(void *context);
    // A DPDK device can be opened only by a new dataplane. Returns false if that has to wait.
    bool (*renew_dataplane)(void *context);
    void *context;
    const char *folder; // of this program; it is not copied
};

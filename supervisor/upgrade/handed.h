// The supervisor's state in the shape of state.proto's Handover. Its pointers own nothing.
#pragma once

#include "config/store.h"
#include "state/codec.h"
#include "supervisor/children/child.h"
#include "supervisor/children/peers.h"
#include "supervisor/device/routes.h"
#include "supervisor/device/tun.h"
#include "supervisor/network/sockets.h"
#include "supervisor/orders/state.h"
#include "supervisor/paths/paths.h"
#include "supervisor/scripts/kept_format.h"
#include "supervisor/upgrade/state.h"
#include "supervisor/watch/watch_format.h"

struct handed_config {
    const char *directory;
    const char *const *arguments;
    const struct config_input *inputs;
    size_t argument_count, input_count;
};

struct handed_address {
    uint32_t kind;
    const char *name;
    struct ip_addr ip;
};

struct handed_route {
    struct handed_address network, gateway;
    uint32_t ipv6, length;
    int32_t metric;
    uint32_t table;
};

struct handed_plan {
    struct handed_address gateway4;
    struct handed_route *routes;
    const char *variables;
    size_t route_count, variables_size;
    struct plan fixed; // all that is not above
};

struct handed_device {
    struct handed_plan *plan;
    struct routes routes;
    struct tun tun;
    struct msg_device peer;
    struct msg_device_link link;
    struct ip_addr dhcp_router;
    bool routed, paused;
};

struct handed_entry {
    struct msg_state key;
    const void *data;
    size_t size;
    int fd;
};

struct handed_stream {
    uint32_t id;
    int fd;
    const void *buffered;
    size_t size;
};

struct handed_peer {
    struct kept_peer_state state;
    const void *record;
    struct ip_prefix *routes;
    size_t record_size, route_count;
};

struct handed_counters {
    uint32_t slot;
    struct peer_counters counters;
};

struct handed_totals {
    struct worker_counters workers[MAX_WORKERS];
    struct handed_counters *peers;
    size_t peer_count;
    uint64_t handshakes, rekeys;
    unsigned control_restarts, dataplane_restarts;
};

struct handed_dataplane {
    struct child_kept process;
    struct tally tally;
};

struct handed_state {
    bool trial;
    struct handed_config config;
    uint32_t hooks_channel, export_channel;
    int64_t start_time;
    int call;
    uint32_t last_generation, last_stream;
    bool keys_sealed;
    struct drain drain;
    struct sockets sockets, more_sockets[MAX_LISTENERS - 1];
    unsigned more_socket_count, listeners;
    uint32_t slots;
    struct handed_device device;
    struct paths_kept paths;
    struct handed_entry *stored;
    struct handed_stream *streams;
    struct handed_peer *peers;
    size_t stored_count, stream_count, peer_count;
    struct handed_totals totals;
    struct kept_logins logins;
    struct kept_scripts *scripts;
    struct child_kept hooks_process, dns_process;
    struct handed_dataplane dataplane;
};

extern const struct codec_format handover_format;

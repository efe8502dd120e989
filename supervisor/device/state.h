// What the supervisor keeps about the tunnel's device.
#pragma once

#include <sys/queue.h>

#include "common/messages/msg_hooks.h"
#include "supervisor/children/child.h"
#include "supervisor/device/routes.h"
#include "supervisor/device/tun.h"
#include "supervisor/network/resolver.h"

struct supervisor;

struct device_dns {
    struct child child;
    bool wanted;         // the plan's settings are to be in force
    bool has_run;        // a child that has died had carried out every order
    bool is_awaited;     // `done` is to be called
    unsigned unanswered; // orders
    void (*done)(struct supervisor *supervisor);
};

struct device {
    struct netlink *netlink;
    struct plan *plan; // NULL while it is down
    struct tun tun;
    struct routes routes;
    struct route_names names;
    struct device_dns dns;
    struct msg_device peer; // the latest request
    struct msg_device_link link;
    struct ip_addr dhcp_router;
    bool changing; // so no traffic passes
    bool routed;   // its routes are in, and `route-up` has run
    bool paused;   // kept over a restart

    STAILQ_HEAD(, device_request) requests; // the first is being served
    unsigned request_count;
    bool waiting;
    struct resolver resolver;
    struct event *delay;
    struct hook_call *script;
    void (*finished)(struct supervisor *supervisor);
};

// The kernel routes that a plan asks for, with those of redirect-gateway.
#pragma once

#include "requests/plan.h"

struct msg_resolved;
struct netlink;

struct route {
    struct ip_prefix prefix;
    struct ip_addr gateway; // unset for a route on the link
    uint32_t ifindex;       // 0 leaves the choice to the kernel
    int32_t metric;         // or -1
    bool listed;            // scripts are told of it
    bool outside;           // it does not go through the tunnel, so it would outlast the device
    bool direct;            // only scripts are told of the gateway
    bool installed;
    uint32_t table; // 0 for the main one
};

// Plain bytes but for `items`.
struct routes {
    struct route *items;
    unsigned count;
    unsigned errors;
    char last_error[400];
    uint32_t tunnel;       // the device that they were installed for
    bool replaces_default; // and the host's own has been set aside
    struct ip_addr vpn_gateway, net_gateway, net_gateway6;
    struct route pin; // keeps the peer's own address out of the tunnel
};

// What the names in a plan have been resolved to.
struct route_names {
    struct route_name {
        const struct plan_address *name;
        struct ip_addr ip;
    } * items;
    unsigned count;
};

// `index`, and the answer's id, are as in plan_address_at().
int route_names_family(const struct plan *plan, unsigned index);
void route_names_add(struct route_names *names, const struct plan *plan,
                     const struct msg_resolved *answer);

struct routes_setting {
    struct netlink *netlink;
    const struct plan *plan;
    const struct route_names *names;
    uint32_t ifindex; // of the tunnel
    bool tap;
    struct ip_addr remote, dhcp_router; // may be unset
};

// Replaces the list, which must not be installed, and changes nothing in the kernel. A route that
// cannot be worked out is counted in `errors`, and logged if `complain`. Returns 0 or -ENOMEM.
int routes_work_out(struct routes *routes, const struct routes_setting *setting, bool complain);
void routes_install(struct routes *routes, const struct routes_setting *setting);
// Moves the pin to another remote address, or to a new way there.
void routes_pin(struct routes *routes, const struct routes_setting *setting);
// Installs `to` in place of `from`, and does not touch the routes that both have, the pin or the
// host's default route. Returns 0, or a negative errno with nothing changed and the cause in `to`.
int routes_move(struct routes *from, struct routes *to, struct netlink *netlink);
// As routes_remove() and then routes_install(), but with no moment in which a packet that both send
// into the tunnel would go outside. Returns 0, or -ENOMEM with nothing changed.
int routes_replace(struct routes *from, struct routes *to, struct netlink *netlink);
// Removes what was installed, but for routes that another daemon needs too, and keeps the list.
void routes_remove(struct routes *routes, struct netlink *netlink);
void routes_free(struct routes *routes);

// All that the TUN or TAP device is to be given, as one block of plain bytes. A client's plan holds
// what its server pushed, so the supervisor checks it before believing any of it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/address.h"

#define PLAN_MAX_SIZE (64U << 20) // room for CONFIG_MAX_ROUTES

struct config;

struct plan_address {
    uint32_t kind;     // enum config_address_kind
    uint32_t name;     // ADDRESS_NAME: the offset of the name in the plan
    struct ip_addr ip; // ADDRESS_IP
};

struct plan_route {
    struct plan_address network, gateway;
    uint32_t ipv6;
    uint32_t length;
    int32_t metric; // or -1
    uint32_t table; // 0 for the main one
};

// The routes are followed by their names, and then by "name=value" strings for the scripts.
struct plan {
    uint32_t size;                       // of it all
    uint32_t variables;                  // the offset of the first
    struct ip_prefix address4, address6; // either may be unset
    struct ip_addr peer4;                // the far end, unless `address4` is on a subnet
    struct ip_addr peer6, gateway6;
    struct plan_address gateway4;
    uint32_t mtu;
    uint32_t redirect; // enum config_redirect
    uint32_t route_delay;
    uint32_t route_count;
    uint8_t lladdr[MAC_SIZE]; // or zeros
    uint8_t ifconfig_noexec;
    uint8_t zero;
    struct plan_route routes[];
};

// Returns a plan from malloc(), or NULL.
struct plan *plan_build(const struct config *config);
bool plan_is_valid(const struct plan *plan, size_t size);
// Whether it puts routes only in tables that the configuration names. No server can push another.
bool plan_keeps_to_tables(const struct plan *plan, const struct config *config);
// Returns the valid plan in that memfd, from malloc(), or NULL.
struct plan *plan_read(int fd);

// Every address that may be a name, by number. Returns NULL past the last.
const struct plan_address *plan_address_at(const struct plan *plan, unsigned index);
bool plan_equal(const struct plan *one, const struct plan *other);
// Whether they differ at most in routes and variables.
bool plan_has_same_device(const struct plan *one, const struct plan *other);

static inline const char *plan_text(const struct plan *plan, uint32_t offset)
{
    return (const char *)plan + offset;
}

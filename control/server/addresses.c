// Which addresses a client gets, and keeping the pool's memory in its file and with the supervisor.
#include <errno.h>
#include <event2/buffer.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/messages/file_request.h"
#include "control/core/states.h"
#include "control/server/server.h"

static bool is_net30(const struct config *config)
{
    return !config->tunnel.tap && config->tunnel.topology == TOPOLOGY_NET30;
}

void addresses_save(struct server *server)
{
    struct evbuffer *text = server->pool_timer ? evbuffer_new() : NULL;
    int error;

    if (!text)
        return;
    pool_save(server->pool, text);
    error =
        file_request_replace(FILE_POOL, NULL, evbuffer_pullup(text, -1), evbuffer_get_length(text));
    if (error)
        log_warning("Cannot save the address pool: %s", strerror(-error));
    evbuffer_free(text);
}

static void on_pool_timer(evutil_socket_t fd, short events, void *argument)
{
    addresses_save(argument);
}

static int load_file(struct server *server)
{
    const struct config_server *config = &server->control->config->server;
    char *text;
    size_t size;
    int error = file_request_read(FILE_POOL, NULL, FILE_SIZE_MAX, &text, &size);

    if (!error) {
        pool_load(server->pool, text, size, config->pool_persist_seconds == 0);
        free(text);
    } else if (error != -ENOENT) {
        // To go on would be to overwrite it.
        log_error("Cannot read ifconfig-pool-persist %s: %s", config->pool_persist,
                  strerror(-error));
        return error;
    }
    if (config->pool_persist_seconds == 0)
        return 0;
    server->pool_timer = event_new(server->control->base, -1, EV_PERSIST, on_pool_timer, server);
    if (!server->pool_timer)
        control_out_of_memory();
    timer_set_in(server->pool_timer, (uint64_t)config->pool_persist_seconds * SECOND_MS);
    return 0;
}

int addresses_open(struct server *server)
{
    const struct config *config = server->control->config;
    struct pool_layout layout = {config->server.pool_start, config->server.pool_end,
                                 is_net30(config), config->server.pool_ipv6,
                                 config->server.duplicate_cn};
    const struct state *lease = NULL;
    int error = 0;

    if (!ip_is_set(&layout.first4) && !ip_is_set(&layout.first6.addr))
        return 0;
    server->pool = pool_new(&layout);
    if (!server->pool) {
        log_error("The address pool holds no address");
        return -EINVAL;
    }
    log_info("IFCONFIG POOL: room for %u clients", pool_size(server->pool));
    if (config->server.pool_persist)
        error = load_file(server);
    while ((lease = state_next(server->control, STATE_LEASE, lease)))
        if (pool_claim(server->pool, lease->index, lease->data) == 0)
            pool_release(server->pool, lease->index, false);
    visits_note_pool(server);
    return error;
}

void addresses_close(struct server *server)
{
    timer_free(server->pool_timer);
    pool_free(server->pool);
}

void addresses_release(struct instance *instance)
{
    struct server *server = instance->server;
    struct assignment *assignment = &instance->assignment;
    unsigned index = (unsigned)assignment->lease;

    if (assignment->lease < 0)
        return;
    assignment->lease = -1;
    pool_release(server->pool, index, false);
    visits_note_pool(server);
    if (instance->admitted && !assignment->is_fixed && !instance->config->server.duplicate_cn)
        state_save(server->control, STATE_LEASE, index, false, instance->common_name,
                   strlen(instance->common_name) + 1, -1);
}

static void assign_from_pool(struct assignment *assignment, const struct pool *pool,
                             const struct config *config)
{
    struct ip_addr base = pool_ipv4(pool, (unsigned)assignment->lease);

    assignment->ipv4 = base;
    assignment->ipv6 = (struct ip_prefix){pool_ipv6(pool, (unsigned)assignment->lease),
                                          config->tunnel.ifconfig_ipv6_local.length};
    assignment->remote6 = config->tunnel.ifconfig_ipv6_local.addr;
    if (!ip_is_set(&base))
        return;
    if (is_net30(config)) {
        assignment->ipv4 = ip_add(&base, 2);
        assignment->remote_netmask = ip_add(&base, 1);
    } else if (!config->tunnel.tap && config->tunnel.topology == TOPOLOGY_P2P) {
        assignment->remote_netmask = config->tunnel.ifconfig_local;
    } else if (ip_is_set(&config->server.pool_netmask)) {
        assignment->remote_netmask = config->server.pool_netmask;
    } else {
        assignment->remote_netmask = config->tunnel.ifconfig_remote_netmask;
    }
}

// A fixed address that lies within the pool is kept from other clients while it is in use.
static void assign_fixed(struct instance *instance)
{
    const struct config_instance *wanted = &instance->config->instance;
    struct assignment *assignment = &instance->assignment;
    struct pool *pool = instance->server->pool;
    int index = pool ? pool_find(pool, &wanted->ifconfig_local) : -ENOENT;

    if (assignment->lease >= 0)
        pool_release(pool, (unsigned)assignment->lease, !assignment->is_fixed);
    *assignment = (struct assignment){
        .ipv4 = wanted->ifconfig_local,
        .remote_netmask = wanted->ifconfig_remote_netmask,
        .lease = index >= 0 && pool_claim(pool, (unsigned)index, NULL) == 0 ? index : -1,
        .is_fixed = true,
    };
}

int addresses_assign(struct instance *instance)
{
    const struct config_instance *wanted = &instance->config->instance;
    struct assignment *assignment = &instance->assignment;
    struct pool *pool = instance->server->pool;
    bool fixed6 = ip_is_set(&wanted->ifconfig_ipv6_local.addr);

    visits_note_pool(instance->server);
    if (ip_is_set(&wanted->ifconfig_local)) {
        assign_fixed(instance);
    } else if (pool && assignment->lease < 0 &&
               !(fixed6 && !ip_is_set(&instance->config->server.pool_start))) {
        int index = pool_acquire(pool, instance->common_name);

        if (index < 0)
            return index;
        assignment->lease = index;
        assignment->is_fixed = false; // a reload during the login may have taken that away
        assign_from_pool(assignment, pool, instance->config);
        log_info("%sMULTI_sva: pool returned IPv4=%s, IPv6=%s", instance->tunnel->name,
                 status_address(&assignment->ipv4).text,
                 status_address(&assignment->ipv6.addr).text);
    }
    if (fixed6) {
        assignment->ipv6 = wanted->ifconfig_ipv6_local;
        assignment->remote6 = wanted->ifconfig_ipv6_remote;
    }
    return 0;
}

// ---- Moving a connected client ----

static bool is_taken(const struct instance *instance, const struct ip_addr *addr)
{
    const struct config_tunnel *device = &instance->server->control->config->tunnel;
    const struct client_route *route =
        routes_find(instance->server, &(struct route_key){prefix_of_host(addr)});

    return ip_is_set(addr) && ((route && !route->is_seen && route->owner != instance) ||
                               ip_equal(addr, &device->ifconfig_local) ||
                               ip_equal(addr, &device->ifconfig_ipv6_local.addr));
}

static int entry_of(const struct pool *pool, const struct ip_addr *addr)
{
    return pool && ip_is_set(addr) ? pool_find(pool, addr) : -ENOENT;
}

static void drop_address(struct instance *instance, const struct ip_addr *old,
                         const struct ip_addr *new)
{
    struct client_route *route =
        routes_find(instance->server, &(struct route_key){prefix_of_host(old)});

    if (ip_equal(old, new) || !route || route->owner != instance)
        return;
    tunnel_delete_route(instance->tunnel, &route->key.prefix);
    routes_forget(route);
}

// A reload ends a client whose file names another address than it has, unless this overrules it.
static char *grant_addresses(const struct instance *instance, const struct assignment *wanted)
{
    char line4[128] = "", line6[160] = "", *text;

    if (ip_is_set(&wanted->ipv4))
        snprintf(line4, sizeof(line4), "\nifconfig-push %.15s %.15s", ip_text(&wanted->ipv4).text,
                 ip_text(&wanted->remote_netmask).text);
    if (ip_is_set(&wanted->ipv6.addr))
        snprintf(line6, sizeof(line6), "\nifconfig-ipv6-push %.50s",
                 prefix_text(&wanted->ipv6).text);
    return asprintf(&text, "%s%s%s", instance->granted ? instance->granted : "", line4, line6) < 0
               ? NULL
               : text;
}

const char *addresses_move(struct instance *instance, const struct assignment *wanted)
{
    struct pool *pool = instance->server->pool;
    struct assignment old = instance->assignment;
    int entry4 = entry_of(pool, &wanted->ipv4), entry6 = entry_of(pool, &wanted->ipv6.addr);
    int entry = entry4 >= 0 ? entry4 : entry6;
    char *granted;

    if (ip_equal(&old.ipv4, &wanted->ipv4) && ip_equal(&old.ipv6.addr, &wanted->ipv6.addr)) {
        instance->assignment = *wanted;
        return NULL;
    }
    if (instance->claim_count)
        return "learn-address has yet to answer about its present addresses";
    if (entry4 >= 0 && entry6 >= 0 && entry4 != entry6)
        return "its two addresses would be of different entries in the pool";
    if (is_taken(instance, &wanted->ipv4) || is_taken(instance, &wanted->ipv6.addr) ||
        (entry >= 0 && entry != old.lease && pool_claim(pool, (unsigned)entry, NULL) < 0))
        return "the address is in use";
    granted = grant_addresses(instance, wanted);
    if (!granted)
        control_out_of_memory();
    free(instance->granted);
    instance->granted = granted;
    instance->address_names = 0;
    if (entry != old.lease)
        addresses_release(instance);
    drop_address(instance, &old.ipv4, &wanted->ipv4);
    drop_address(instance, &old.ipv6.addr, &wanted->ipv6.addr);
    instance->assignment = *wanted;
    instance->assignment.lease = entry < 0 ? -1 : entry;
    instance->assignment.is_fixed |= entry != old.lease;
    scripts_describe(instance);
    if (routes_claim_wanted(instance) < 0)
        control_out_of_memory();
    return NULL;
}

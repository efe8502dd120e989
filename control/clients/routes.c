// Who owns each inner address. The dataplane forwards by its own table; this one is for the status,
// for scripts and for the record.
#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/clients/server.h"

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct route_key));
}

struct address_text route_text(const struct route_key *key)
{
    struct address_text out;

    if (!ip_is_set(&key->prefix.addr) && memcmp(key->mac, "\0\0\0\0\0", MAC_SIZE) != 0) {
        snprintf(out.text, sizeof(out.text), "%.17s@%u", mac_text(key->mac).text, key->vlan);
        return out;
    }
    if (key->prefix.length == ip_size(&key->prefix.addr) * 8)
        return ip_text(&key->prefix.addr);
    return prefix_text(&key->prefix);
}

bool routes_wanted(const struct instance *instance, unsigned index, struct route_key *key)
{
    const struct ip_addr *own[] = {&instance->assignment.ipv4, &instance->assignment.ipv6.addr};
    const struct config_instance *config = &instance->config->instance;

    if (instance->config->tunnel.tap)
        return false;
    for (unsigned i = 0; i < ARRAY_SIZE(own); i++) {
        if (ip_is_set(own[i]) && index-- == 0) {
            *key = (struct route_key){prefix_of_host(own[i])};
            return true;
        }
    }
    if (index >= config->iroutes.count)
        return false;
    *key = (struct route_key){config->iroutes.items[index]};
    return true;
}

struct route *routes_find(const struct server *server, const struct route_key *key)
{
    struct route **node = tfind(key, &server->routes, compare_keys);

    return node ? *node : NULL;
}

static void leave_owner(struct route *route)
{
    struct instance *owner = route->owner;

    TAILQ_REMOVE(&owner->routes, route, next);
    if (!owner->retired)
        tunnel_save(owner->tunnel);
}

int routes_take(struct instance *instance, const struct route_key *key)
{
    struct route *route = routes_find(instance->server, key);

    if (route) {
        leave_owner(route);
    } else {
        route = malloc(sizeof(*route));
        if (route)
            route->key = *key;
        if (!route || !tsearch(route, &instance->server->routes, compare_keys)) {
            free(route);
            return -ENOMEM;
        }
    }
    route->owner = instance;
    TAILQ_INSERT_TAIL(&instance->routes, route, next);
    tunnel_save(instance->tunnel);
    return 0;
}

int routes_install(struct instance *instance, const struct route_key *key)
{
    const struct route *earlier = routes_find(instance->server, key);
    const char *name = instance->tunnel->name;

    if (earlier && earlier->owner != instance && !earlier->owner->retired)
        log_warning("%sMULTI: %s is taken over from '%s'", name, route_text(key).text,
                    earlier->owner->common_name);
    if (routes_take(instance, key) < 0)
        return -ENOMEM;
    tunnel_add_route(instance->tunnel, &key->prefix);
    log_info("%sMULTI: Learn: %s -> %s", name, route_text(key).text, instance->common_name);
    return 0;
}

void routes_forget(struct route *route)
{
    tdelete(route, &route->owner->server->routes, compare_keys);
    leave_owner(route);
    free(route);
}

static bool is_wanted(const struct instance *instance, const struct route_key *key)
{
    struct route_key wanted;

    for (unsigned i = 0; routes_wanted(instance, i, &wanted); i++)
        if (compare_keys(&wanted, key) == 0)
            return true;
    return false;
}

void routes_update(struct instance *instance)
{
    struct route_key key;

    if (instance->config->tunnel.tap)
        return;
    for (struct route *route = TAILQ_FIRST(&instance->routes), *next; route; route = next) {
        next = TAILQ_NEXT(route, next);
        if (is_wanted(instance, &route->key))
            continue;
        tunnel_delete_route(instance->tunnel, &route->key.prefix);
        routes_forget(route);
    }
    for (unsigned i = 0; routes_wanted(instance, i, &key); i++)
        if (!routes_find(instance->server, &key))
            routes_install(instance, &key);
}

void routes_handle_mac(void *server, struct ipc_message *message)
{
    const struct msg_mac *learned = message->body;
    struct tunnel *tunnel = tunnel_find(((struct server *)server)->control, learned->peer);
    struct route_key key = {.vlan = learned->vlan};
    struct route *route;

    memcpy(key.mac, learned->mac, MAC_SIZE);
    route = routes_find(server, &key);
    if (tunnel && routes_take(tunnel->owner, &key) == 0)
        log_info("%sMULTI: Learn: %s", tunnel->name, route_text(&key).text);
    else if (route && learned->peer.generation == 0)
        routes_forget(route);
}

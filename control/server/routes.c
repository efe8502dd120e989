// Who owns each inner address. The dataplane forwards by its own table; this one is for the status,
// for scripts and for the record.
#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/server/server.h"

bool route_is_mac(const struct route_key *key)
{
    return memcmp(key->mac, (uint8_t[MAC_SIZE]){0}, MAC_SIZE) != 0;
}

int route_compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct route_key));
}

static bool is_single(const struct ip_prefix *prefix)
{
    return prefix->length == ip_size(&prefix->addr) * 8;
}

static struct route_key key_of(const struct instance *instance, const struct ip_prefix *prefix)
{
    bool is_own = ip_equal(&prefix->addr, &instance->assignment.ipv4) ||
                  ip_equal(&prefix->addr, &instance->assignment.ipv6.addr);

    return (struct route_key){*prefix,
                              .vlan = is_single(prefix) && !is_own ? ROUTE_LONE_IROUTE : 0};
}

struct address_text route_text(const struct route_key *key)
{
    struct address_text out;

    if (route_is_mac(key)) {
        snprintf(out.text, sizeof(out.text), "%.17s@%u", mac_text(key->mac).text, key->vlan);
        return out;
    }
    if (is_single(&key->prefix) && key->vlan != ROUTE_LONE_IROUTE)
        return ip_text(&key->prefix.addr);
    return prefix_text(&key->prefix);
}

// The prefixes that the client's configuration gives it, from `index` 0 until it returns false.
static bool routes_wanted(const struct instance *instance, unsigned index, struct route_key *key)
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
    *key = key_of(instance, &config->iroutes.items[index]);
    return true;
}

struct client_route *routes_find(const struct server *server, const struct route_key *key)
{
    struct client_route **node = tfind(key, &server->routes, route_compare);

    return node ? *node : NULL;
}

static void leave_owner(struct client_route *route)
{
    struct instance *owner = route->owner;

    TAILQ_REMOVE(&owner->routes, route, next);
    if (!owner->retired)
        tunnel_save(owner->tunnel);
}

int routes_take(struct instance *instance, const struct route_key *key, bool is_seen)
{
    struct client_route *route = routes_find(instance->server, key);

    if (route) {
        leave_owner(route);
    } else {
        route = malloc(sizeof(*route));
        if (route)
            route->key = *key;
        if (!route || !tsearch(route, &instance->server->routes, route_compare)) {
            free(route);
            return -ENOMEM;
        }
    }
    route->owner = instance;
    route->is_seen = is_seen;
    TAILQ_INSERT_TAIL(&instance->routes, route, next);
    tunnel_save(instance->tunnel);
    return 0;
}

void routes_forget(struct client_route *route)
{
    scripts_unlearn(route->owner, &route->key);
    tdelete(route, &route->owner->server->routes, route_compare);
    leave_owner(route);
    free(route);
}

int routes_install(struct instance *instance, const struct route_key *key)
{
    const struct client_route *earlier = routes_find(instance->server, key);
    const char *name = instance->tunnel->name;

    if (earlier && earlier->owner != instance && !earlier->is_seen)
        log_warning("%sMULTI: %s is taken over from '%s'", name, route_text(key).text,
                    earlier->owner->common_name);
    if (routes_take(instance, key, false) < 0)
        return -ENOMEM;
    tunnel_add_route(instance->tunnel, &key->prefix);
    managed_tell_address(instance, key);
    log_info("%sMULTI: Learn: %s -> %s", name, route_text(key).text, instance->common_name);
    return 0;
}

static bool is_wanted(const struct instance *instance, const struct route_key *key)
{
    struct route_key wanted;

    for (unsigned i = 0; routes_wanted(instance, i, &wanted); i++)
        if (route_compare(&wanted, key) == 0)
            return true;
    return false;
}

static bool is_claimed(const struct instance *instance, const struct route_key *key)
{
    const struct claim *claim;

    LIST_FOREACH (claim, &instance->claims, next)
        if (!claim->is_seen && route_compare(&claim->key, key) == 0)
            return true;
    return false;
}

void routes_drop_unwanted(struct instance *instance)
{
    struct claim *claim;

    LIST_FOREACH (claim, &instance->claims, next)
        claim->is_withdrawn = !claim->is_seen && !is_wanted(instance, &claim->key);
    for (struct client_route *route = TAILQ_FIRST(&instance->routes), *next; route; route = next) {
        next = TAILQ_NEXT(route, next);
        if (route->is_seen || is_wanted(instance, &route->key))
            continue;
        tunnel_delete_route(instance->tunnel, &route->key.prefix);
        routes_forget(route);
    }
}

int routes_claim_wanted(struct instance *instance)
{
    bool has_script = hooks_want(instance->server->control->hooks, HOOK_LEARN_ADDRESS);
    bool was_waiting = instance->claim_count > 0;
    struct route_key key;
    int error = 0;

    for (unsigned i = 0; !error && routes_wanted(instance, i, &key); i++) {
        const struct client_route *route = routes_find(instance->server, &key);

        // A login takes an address from whoever has it. A reload leaves it where it is.
        if ((route && !route->is_seen && (route->owner == instance || instance->tunnel->has_key)) ||
            (was_waiting && is_claimed(instance, &key)))
            continue;
        error = has_script ? learning_ask(instance, &key, false) : routes_install(instance, &key);
    }
    return error;
}

bool routes_would_change(const struct instance *instance, struct config *config)
{
    const struct instance next = {.config = config, .assignment = instance->assignment};
    const struct client_route *route;
    struct route_key key;

    TAILQ_FOREACH (route, &instance->routes, next)
        if (!route->is_seen && !is_wanted(&next, &route->key))
            return true;
    for (unsigned i = 0; routes_wanted(&next, i, &key); i++) {
        route = routes_find(instance->server, &key);
        if (!route || route->is_seen)
            return true;

        const struct instance *owner = route->owner;

        if (owner != instance &&
            (!owner->staged || !is_wanted(&(struct instance){.config = owner->staged,
                                                             .assignment = owner->assignment},
                                          &key)))
            return true;
    }
    return false;
}

void routes_release(struct instance *instance)
{
    learning_cancel(instance);
    while (!TAILQ_EMPTY(&instance->routes))
        routes_forget(TAILQ_FIRST(&instance->routes));
}

// As when a later login at this server takes the address, or the name.
void routes_handle_taken(void *server, struct ipc_message *message)
{
    const struct msg_route *taken = message->body;
    struct tunnel *tunnel = tunnel_find(((struct server *)server)->control, taken->peer);
    struct route_key key = tunnel ? key_of(tunnel->owner, &taken->prefix) : (struct route_key){0};
    struct client_route *route = routes_find(server, &key);

    if (!tunnel || !route || route->owner != tunnel->owner)
        return;

    const struct assignment *own = &route->owner->assignment;
    const struct ip_addr *address = ip_is_v4(&taken->prefix.addr) ? &own->ipv4 : &own->ipv6.addr;

    log_notice("%sMULTI: %s is taken over by a login at another server", tunnel->name,
               route_text(&route->key).text);
    if (taken->prefix.length == ip_size(address) * 8 && ip_equal(&taken->prefix.addr, address)) {
        instance_close(route->owner, REASON_MOVED);
    } else {
        tunnel_delete_route(tunnel, &taken->prefix);
        routes_forget(route);
    }
}

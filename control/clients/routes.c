// Who owns each inner address. The dataplane forwards by its own table; this one is for the status,
// for scripts and for the record.
#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/clients/server.h"

struct claim {
    LIST_ENTRY(claim) next;
    struct instance *instance;
    struct route_key key;
    struct hook_call *call;
};

static bool is_mac(const struct route_key *key)
{
    return memcmp(key->mac, (uint8_t[MAC_SIZE]){0}, MAC_SIZE) != 0;
}

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct route_key));
}

struct address_text route_text(const struct route_key *key)
{
    struct address_text out;

    if (is_mac(key)) {
        snprintf(out.text, sizeof(out.text), "%.17s@%u", mac_text(key->mac).text, key->vlan);
        return out;
    }
    if (key->prefix.length == ip_size(&key->prefix.addr) * 8)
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
    *key = (struct route_key){config->iroutes.items[index]};
    return true;
}

static struct route *routes_find(const struct server *server, const struct route_key *key)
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

static void forget(struct route *route)
{
    scripts_unlearn(route->owner, &route->key);
    tdelete(route, &route->owner->server->routes, compare_keys);
    leave_owner(route);
    free(route);
}

static int install(struct instance *instance, const struct route_key *key)
{
    const struct route *earlier = routes_find(instance->server, key);
    const char *name = instance->tunnel->name;

    if (earlier && earlier->owner != instance)
        log_warning("%sMULTI: %s is taken over from '%s'", name, route_text(key).text,
                    earlier->owner->common_name);
    if (routes_take(instance, key) < 0)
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
        if (compare_keys(&wanted, key) == 0)
            return true;
    return false;
}

static void claim_free(struct claim *claim)
{
    claim->instance->claim_count--;
    LIST_REMOVE(claim, next);
    free(claim);
}

static void on_learned(void *arg, bool accepted, const char *text)
{
    struct claim *claim = arg;
    struct instance *instance = claim->instance;
    struct route_key key = claim->key;

    claim_free(claim);
    if (!accepted)
        log_warning("%sMULTI: Learn FAILED: %s", instance->tunnel->name, route_text(&key).text);
    // The dataplane learns a MAC before anybody is asked, so only the whole client can be refused.
    if (is_mac(&key) ? !accepted
                     : accepted && is_wanted(instance, &key) && install(instance, &key) < 0)
        instance_close(instance);
    else
        login_continue(instance);
}

static int ask_learn_address(struct instance *instance, const struct route_key *key)
{
    struct claim *claim = malloc(sizeof(*claim));
    struct address_text address = route_text(key);
    struct hook_request request = {
        .hook = HOOK_LEARN_ADDRESS,
        .arguments = {routes_find(instance->server, key) ? "update" : "add", address.text,
                      instance->common_name},
        .done = on_learned,
        .arg = claim,
    };

    if (!claim)
        return -ENOMEM;
    *claim = (struct claim){.instance = instance, .key = *key};
    LIST_INSERT_HEAD(&instance->claims, claim, next);
    instance->claim_count++;
    claim->call = tunnel_run_hook(instance->tunnel, &request);
    if (claim->call)
        return 0;
    claim_free(claim);
    return -ENOMEM;
}

static bool has_learn_address(const struct server *server)
{
    return hooks_want(server->control->hooks, HOOK_LEARN_ADDRESS);
}

void routes_drop_unwanted(struct instance *instance)
{
    for (struct route *route = TAILQ_FIRST(&instance->routes), *next; route; route = next) {
        next = TAILQ_NEXT(route, next);
        if (is_mac(&route->key) || is_wanted(instance, &route->key))
            continue;
        tunnel_delete_route(instance->tunnel, &route->key.prefix);
        forget(route);
    }
}

int routes_claim_wanted(struct instance *instance)
{
    struct route_key key;
    int error = 0;

    for (unsigned i = 0; !error && routes_wanted(instance, i, &key); i++) {
        const struct route *route = routes_find(instance->server, &key);

        // A login takes an address from whoever has it. A reload leaves it where it is.
        if (route && (route->owner == instance || instance->tunnel->has_key))
            continue;
        error = has_learn_address(instance->server) ? ask_learn_address(instance, &key)
                                                    : install(instance, &key);
    }
    return error;
}

void routes_release(struct instance *instance)
{
    while (!LIST_EMPTY(&instance->claims)) {
        hooks_cancel(LIST_FIRST(&instance->claims)->call);
        claim_free(LIST_FIRST(&instance->claims));
    }
    while (!TAILQ_EMPTY(&instance->routes))
        forget(TAILQ_FIRST(&instance->routes));
}

// As when a later login at this server takes the address, or the name.
void routes_handle_taken(void *server, struct ipc_message *message)
{
    const struct msg_route *taken = message->body;
    struct tunnel *tunnel = tunnel_find(((struct server *)server)->control, taken->peer);
    struct route *route = routes_find(server, &(struct route_key){taken->prefix});

    if (!tunnel || !route || route->owner != tunnel->owner)
        return;

    const struct assignment *own = &route->owner->assignment;
    const struct ip_addr *address = ip_is_v4(&taken->prefix.addr) ? &own->ipv4 : &own->ipv6.addr;

    log_notice("%sMULTI: %s is taken over by a login at another server", tunnel->name,
               route_text(&route->key).text);
    if (taken->prefix.length == ip_size(address) * 8 && ip_equal(&taken->prefix.addr, address)) {
        instance_close(route->owner);
    } else {
        tunnel_delete_route(tunnel, &taken->prefix);
        forget(route);
    }
}

static void learn_mac(struct instance *instance, const struct route_key *key)
{
    unsigned most = 2 * (unsigned)instance->config->server.max_routes_per_client;
    int error = 0;

    if (has_learn_address(instance->server))
        error = instance->claim_count < most ? ask_learn_address(instance, key) : -ENOBUFS;
    if (!error)
        error = routes_take(instance, key);
    if (error) {
        log_warning("%sMULTI: Learn FAILED: %s: %s", instance->tunnel->name, route_text(key).text,
                    strerror(-error));
        instance_close(instance);
    } else {
        managed_tell_address(instance, key);
        log_info("%sMULTI: Learn: %s -> %s", instance->tunnel->name, route_text(key).text,
                 instance->common_name);
    }
}

void routes_handle_mac(void *server, struct ipc_message *message)
{
    const struct msg_mac *learned = message->body;
    struct tunnel *tunnel = tunnel_find(((struct server *)server)->control, learned->peer);
    struct route_key key = {.vlan = learned->vlan};
    struct route *route;

    memcpy(key.mac, learned->mac, MAC_SIZE);
    if (!is_mac(&key))
        return;
    route = routes_find(server, &key);
    if (tunnel && !(route && route->owner == tunnel->owner))
        learn_mac(tunnel->owner, &key);
    else if (route && learned->peer.generation == 0)
        forget(route);
}

void routes_report_macs(void *context, struct ipc_message *message)
{
    const struct server *server = context;
    const struct instance *instance;
    const struct route *route;

    TAILQ_FOREACH (instance, &server->instances, next) {
        TAILQ_FOREACH (route, &instance->routes, next) {
            struct msg_mac known = {.peer = instance->tunnel->peer.peer, .vlan = route->key.vlan};

            memcpy(known.mac, route->key.mac, MAC_SIZE);
            ipc_send(server->control->ipc, MSG_MAC_LEARNED, &known, sizeof(known));
        }
    }
}

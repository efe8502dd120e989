// Asking learn-address about a client's addresses: those that it is given, and those that the
// dataplane sees behind it.
#include <errno.h>
#include <search.h>
#include <stdlib.h>

#include "control/server/server.h"

static void answer(const struct instance *instance, const struct route_key *key,
                   enum learned_news news)
{
    struct msg_learned message = {instance->tunnel->peer.peer, .key.host = key->prefix.addr,
                                  .key.mac.vlan = key->vlan, .news = news};

    memcpy(message.key.mac.mac, key->mac, MAC_SIZE);
    ipc_send(instance->server->control->ipc, MSG_LEARNED, &message, sizeof(message));
}

// An address that a client was given is not merely a host behind one.
static int take_seen(struct instance *instance, const struct route_key *key)
{
    const struct client_route *route = routes_find(instance->server, key);

    if (route && (route->owner == instance || !route->is_seen))
        return 0;
    if (routes_take(instance, key, true) < 0)
        return -ENOMEM;
    if (route_is_mac(key))
        managed_tell_address(instance, key);
    log_info("%sMULTI: Learn: %s -> %s", instance->tunnel->name, route_text(key).text,
             instance->common_name);
    return 0;
}

static void claim_free(struct claim *claim)
{
    struct instance *instance = claim->instance;

    if (claim->is_seen)
        tdelete(claim, &instance->server->claims, route_compare);
    else
        instance->claim_count--;
    LIST_REMOVE(claim, next);
    free(claim);
}

static int ask(struct claim *claim);

static void on_verdict(void *arg, bool accepted, const char *text)
{
    struct claim *pending = arg, claim = *pending;
    struct instance *instance = claim.instance;

    // The last owner has left meanwhile, and its `delete` comes after this `update`.
    if (accepted && claim.is_update && !routes_find(instance->server, &claim.key) &&
        ask(pending) == 0)
        return;
    claim_free(pending);
    if (!claim.is_seen)
        tunnel_save(instance->tunnel);
    if (!accepted)
        log_warning("%sMULTI: Learn FAILED: %s", instance->tunnel->name,
                    route_text(&claim.key).text);
    // Without a verdict it is asked again: by the dataplane, or at the client's next login.
    if (claim.is_seen) {
        if (accepted ? take_seen(instance, &claim.key) == 0 : text != hooks_undecided)
            answer(instance, &claim.key, accepted ? LEARNED_ACCEPTED : LEARNED_REFUSED);
    } else if (claim.is_withdrawn) {
        if (accepted && !routes_find(instance->server, &claim.key))
            scripts_unlearn(instance, &claim.key);
        login_continue(instance);
    } else if (accepted ? routes_install(instance, &claim.key) < 0 : text == hooks_undecided) {
        instance_dismiss(instance, accepted ? REASON_INTERNAL : REASON_SCRIPT_FAILED, "RESTART");
    } else {
        login_continue(instance);
    }
}

static int ask(struct claim *claim)
{
    struct instance *instance = claim->instance;
    struct address_text address = route_text(&claim->key);

    claim->is_update = routes_find(instance->server, &claim->key) != NULL;
    claim->call = tunnel_run_hook(
        instance->tunnel, &(struct hook_request){HOOK_LEARN_ADDRESS,
                                                 .arguments = {claim->is_update ? "update" : "add",
                                                               address.text, instance->common_name},
                                                 .done = on_verdict, .arg = claim});
    return claim->call ? 0 : -ENOMEM;
}

struct claim *learning_note(struct instance *instance, const struct route_key *key, bool is_seen)
{
    struct claim *claim = malloc(sizeof(*claim));

    if (!claim)
        return NULL;
    *claim = (struct claim){*key, instance, .is_seen = is_seen};
    if (is_seen && !tsearch(claim, &instance->server->claims, route_compare)) {
        free(claim);
        return NULL;
    }
    LIST_INSERT_HEAD(&instance->claims, claim, next);
    instance->claim_count += !is_seen;
    return claim;
}

int learning_ask(struct instance *instance, const struct route_key *key, bool is_seen)
{
    struct claim *claim = learning_note(instance, key, is_seen);

    if (claim && ask(claim) == 0)
        return 0;
    if (claim)
        claim_free(claim);
    return -ENOMEM;
}

void learning_resume(struct server *server)
{
    struct instance *instance;
    struct claim *claim;

    TAILQ_FOREACH (instance, &server->instances, next)
        LIST_FOREACH (claim, &instance->claims, next)
            if (!claim->call && ask(claim) < 0)
                control_out_of_memory();
}

void learning_cancel(struct instance *instance)
{
    for (struct claim *claim = LIST_FIRST(&instance->claims), *next; claim; claim = next) {
        next = LIST_NEXT(claim, next);
        hooks_cancel(claim->call);
        claim_free(claim);
    }
}

// The dataplane repeats a question that gets no answer now. One address has one at a time.
static void take_question(struct instance *instance, const struct route_key *key)
{
    struct server *server = instance->server;
    const struct client_route *route = routes_find(server, key);

    if ((route && (route->owner == instance || !route->is_seen)) ||
        !hooks_want(server->control->hooks, HOOK_LEARN_ADDRESS)) {
        if (take_seen(instance, key) == 0)
            answer(instance, key, LEARNED_ACCEPTED);
    } else if (instance->tunnel->has_key && !tfind(key, &server->claims, route_compare)) {
        learning_ask(instance, key, true);
    }
}

void learning_take_news(void *context, struct ipc_message *message)
{
    const struct msg_learned *told = message->body;
    struct server *server = context;
    const struct tunnel *tunnel = tunnel_find(server->control, told->peer);
    struct instance *instance = tunnel ? tunnel->owner : NULL;
    struct route_key key = {0};
    struct client_route *route;

    if (!instance || instance->retired)
        return;
    if (instance->config->tunnel.tap) {
        memcpy(key.mac, told->key.mac.mac, MAC_SIZE);
        key.vlan = told->key.mac.vlan;
        if (!route_is_mac(&key))
            return;
    } else {
        key.prefix = prefix_of_host(&told->key.host);
    }
    route = routes_find(server, &key);
    if (told->news == LEARNED_ASKED)
        take_question(instance, &key);
    else if (told->news == LEARNED_HELD)
        take_seen(instance, &key);
    else if (told->news == LEARNED_GONE && route && route->is_seen && route->owner == instance)
        routes_forget(route);
}

void learning_report(void *context, struct ipc_message *message)
{
    const struct server *server = context;
    const struct instance *instance;
    const struct client_route *route;

    TAILQ_FOREACH (instance, &server->instances, next)
        TAILQ_FOREACH (route, &instance->routes, next)
            if (route->is_seen && !ipc_is_congested(server->control->ipc))
                answer(instance, &route->key, LEARNED_HELD);
}

// A client's part of the record that the supervisor keeps, and a client made again from it.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/server/record_format.h"
#include "control/server/server.h"

// The dataplane itself asks again about what it has seen.
static bool is_stored(const struct claim *claim)
{
    return !claim->is_seen && !claim->is_withdrawn;
}

int record_write(struct tunnel *tunnel, struct msg_peer_record *record, struct codec_memory *memory,
                 struct codec_bytes *out)
{
    const struct instance *instance = tunnel->owner;
    const struct config *config = instance->config;
    const struct client_route *route;
    const struct claim *claim;
    size_t count = 0;
    struct client_record client = {
        .common_name = instance->common_name,
        .username = instance->username,
        .granted = instance->granted,
        .is_renamed = instance->is_renamed,
        .is_unchecked = instance->is_unchecked,
        .takes_updates = instance->takes_updates,
        .keeps_dns = instance->keeps_dns,
        .sent = instance->sent,
        .address_names = instance->address_names,
        .assignment = instance->assignment,
        .token = instance->token,
        .timers = config->timers,
        .framing = config->data.framing,
        .shaper = config->socket.shaper,
        .max_routes = config->server.max_routes_per_client,
        .vlan = config->tunnel.vlan_pvid,
    };

    scripts_account(instance);
    record->client_id = instance->id;
    record->connected_since = instance->since;
    record->address4 = instance->assignment.ipv4;
    record->address6 = instance->assignment.ipv6.addr;
    snprintf(record->common_name, sizeof(record->common_name), "%s", instance->common_name);
    snprintf(record->username, sizeof(record->username), "%s", instance->username);

    TAILQ_FOREACH (route, &instance->routes, next)
        count++;
    LIST_FOREACH (claim, &instance->claims, next)
        count += is_stored(claim);
    client.routes = codec_allocate(memory, count, sizeof(*client.routes));
    if (!client.routes)
        return -ENOMEM;
    TAILQ_FOREACH (route, &instance->routes, next)
        client.routes[client.route_count++] = (struct recorded_route){route->key, route->is_seen};
    LIST_FOREACH (claim, &instance->claims, next)
        if (is_stored(claim))
            client.routes[client.route_count++] =
                (struct recorded_route){claim->key, .is_claim = true};
    return codec_encode(memory, &client_format, &client, out);
}

static void restore_settings(struct instance *instance, const struct client_record *client)
{
    struct config *config = instance->config;
    struct pool *pool = instance->server->pool;
    int32_t lease = client->assignment.lease;

    config->timers = client->timers;
    config->data.framing = client->framing;
    config->socket.shaper = client->shaper;
    config->server.max_routes_per_client = client->max_routes;
    config->tunnel.vlan_pvid = client->vlan;
    instance->token = client->token;
    instance->takes_updates = client->takes_updates;
    instance->keeps_dns = client->keeps_dns;
    instance->sent = client->sent.of[PUSH_LIVE_COUNT] ? client->sent : updates_digest(config);
    instance->address_names = client->address_names;
    instance->assignment = client->assignment;
    if (lease < 0 || !pool ||
        pool_claim(pool, (unsigned)lease,
                   client->assignment.is_fixed ? NULL : instance->common_name) < 0)
        instance->assignment.lease = -1;
}

static int restore_route(struct instance *instance, const struct recorded_route *route)
{
    const struct route_key *key = &route->key;

    if (route_is_mac(key))
        return routes_take(instance, key, true);
    if (key->prefix.length > 8 * ip_size(&key->prefix.addr) || key->vlan > ROUTE_LONE_IROUTE)
        return -EINVAL;
    if (route->is_claim)
        return learning_note(instance, key, false) ? 0 : -ENOMEM;
    return routes_take(instance, key, route->is_seen);
}

static int restore(struct instance *instance, const struct tunnel_saved *saved,
                   const struct client_record *client)
{
    int error;

    instance->common_name = strdup(client->common_name);
    instance->username = strdup(client->username);
    instance->granted = strdup(client->granted);
    if (!instance->common_name || !instance->username || !instance->granted)
        return -ENOMEM;
    instance->since = (time_t)saved->restore->record.connected_since;
    instance->pushed = instance->connected = true;
    instance->announced = instance->config->management.client_auth;
    restore_settings(instance, client);
    error = tunnel_restore(instance->tunnel, instance_params(instance), saved);
    instance->is_renamed = client->is_renamed;
    if (!error && client->is_renamed)
        error = session_allow_username(instance->tunnel->session, client->username);
    if (!error)
        error = instance_take_name(instance);
    if (!error)
        error = instance_admit(instance, saved->restore->peer.peer.slot);
    for (size_t i = 0; i < client->route_count && !error; i++)
        error = restore_route(instance, &client->routes[i]);
    return error;
}

int record_restore(struct control *control, const struct tunnel_saved *saved)
{
    struct client_record client = {0};
    int error = codec_decode(saved->memory, &client_format, &client, saved->role);
    struct instance *instance;

    if (error)
        return error;
    // Control crashed in the reload that began to ask for passwords, before it had put this one
    // out.
    if (client.is_unchecked && passwords_are_required(control->role_state))
        return -EACCES;
    instance = instance_new(control->role_state, &saved->restore->peer.remote,
                            saved->restore->peer.stream != 0, saved->restore->record.client_id);
    if (!instance)
        return -ENOMEM;
    instance->logged_in = instance->has_answered = instance->has_passed_password = true;
    instance->is_unchecked = client.is_unchecked;
    error = restore(instance, saved, &client);
    if (error) {
        instance_close(instance, REASON_INTERNAL);
        instance_destroy(instance);
    }
    return error;
}

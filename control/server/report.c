// The server's status: its clients and their routes.
#include <event2/buffer.h>
#include <stdio.h>

#include "control/server/server.h"

static bool is_listed(const struct instance *instance)
{
    return instance && instance->admitted && !instance->retired;
}

static struct status_client describe(const struct instance *instance)
{
    const struct tunnel *tunnel = instance->tunnel;
    struct tunnel_traffic traffic = tunnel_traffic(tunnel);

    return (struct status_client){
        .common_name = instance->common_name,
        .username = instance->username,
        .cipher = cipher_table[tunnel->peer.format.cipher].name,
        .real = instance->address,
        .ipv4 = instance->assignment.ipv4,
        .ipv6 = instance->assignment.ipv6.addr,
        .bytes_received = traffic.bytes_received,
        .bytes_sent = traffic.bytes_sent,
        .since = instance->since,
        .client_id = instance->id,
        .peer_id = tunnel->peer.peer.slot,
    };
}

// The dataplane does not time each route, so all of a client's were last used when it was heard.
static void add_routes(struct evbuffer *out, unsigned version, const struct instance *instance,
                       time_t now)
{
    struct status_client owner = describe(instance);
    uint64_t heard_ms = tunnel_traffic(instance->tunnel).last_ms;
    time_t last_used = now - (time_t)((clock_ms() - heard_ms) / SECOND_MS);
    const struct client_route *route;

    TAILQ_FOREACH (route, &instance->routes, next) {
        char text[sizeof(struct address_text) + 1];

        // OpenVPN calls a host within an iroute "cached".
        snprintf(text, sizeof(text), "%s%s", route_text(&route->key).text,
                 route->is_seen && !route_is_mac(&route->key) ? "C" : "");
        status_add_route(out, version, text, &owner, last_used);
    }
}

// A client and its routes are written together, so that no route is without its client.
bool report_status(struct control *control, struct status_pass *pass, unsigned count)
{
    time_t now = time(NULL);

    if (pass->slot == 0)
        status_begin(pass->out, pass->version, now);
    for (; pass->slot < control->max_peers; pass->slot++) {
        const struct tunnel *tunnel = control->tunnels->by_slot[pass->slot];
        const struct instance *instance = tunnel ? tunnel->owner : NULL;
        struct status_client client;

        if (!is_listed(instance))
            continue;
        if (count-- == 0)
            return false;
        client = describe(instance);
        status_add_client(pass->out, pass->version, &client);
        add_routes(pass->routes, pass->version, instance, now);
    }
    status_begin_routes(pass->out, pass->version);
    evbuffer_add_buffer(pass->out, pass->routes);
    status_end(pass->out, pass->version);
    return true;
}

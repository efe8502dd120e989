// What scripts are told about a client that is in, and the scripts that see it off.
#include <inttypes.h>

#include "control/clients/server.h"

static void set_address(struct variables *variables, const char *name, const struct ip_addr *addr)
{
    variables_set(variables, name, ip_is_set(addr) ? ip_text(addr).text : NULL);
}

void scripts_describe(struct instance *instance)
{
    const struct config_tunnel *device = &instance->config->tunnel;
    const struct assignment *given = &instance->assignment;
    struct variables *variables = &instance->tunnel->variables;
    bool has_netmask = device->tap || device->topology == TOPOLOGY_SUBNET;

    if (!tunnel_is_watched(instance->tunnel))
        return;
    variables_set(variables, "common_name", *instance->common_name ? instance->common_name : NULL);
    variables_add_endpoint(variables, "trusted", &instance->address);
    variables_set(variables, "time_ascii", status_date(instance->since).text);
    variables_printf(variables, "time_unix", "%lld", (long long)instance->since);
    set_address(variables, "ifconfig_pool_remote_ip", &given->ipv4);
    set_address(variables, has_netmask ? "ifconfig_pool_netmask" : "ifconfig_pool_local_ip",
                &given->remote_netmask);
    set_address(variables, "ifconfig_pool_remote_ip6", &given->ipv6.addr);
    if (ip_is_set(&given->ipv6.addr)) {
        set_address(variables, "ifconfig_pool_local_ip6", &given->remote6);
        variables_printf(variables, "ifconfig_pool_ip6_netbits", "%u", given->ipv6.length);
    } else {
        variables_set(variables, "ifconfig_pool_local_ip6", NULL);
        variables_set(variables, "ifconfig_pool_ip6_netbits", NULL);
    }
}

static void on_farewell_done(void *arg, bool accepted, const char *text)
{
    struct server *server = arg;

    server->farewells--;
    server_note_departure(server);
}

// Nothing depends on the result, but a server that is stopping waits for it.
static void run_farewell(struct instance *instance, struct hook_request *request)
{
    struct server *server = instance->server;

    request->done = on_farewell_done;
    request->arg = server;
    if (hooks_want(server->control->hooks, request->hook) &&
        tunnel_run_hook(instance->tunnel, request))
        server->farewells++;
}

void scripts_disconnect(struct instance *instance)
{
    struct variables *variables = &instance->tunnel->variables;
    struct tunnel_traffic traffic = tunnel_traffic(instance->tunnel);

    if (!(instance->connected || instance->announced) || !tunnel_is_watched(instance->tunnel))
        return;
    scripts_describe(instance);
    variables_printf(variables, "bytes_received", "%" PRIu64, traffic.bytes_received);
    variables_printf(variables, "bytes_sent", "%" PRIu64, traffic.bytes_sent);
    variables_printf(variables, "time_duration", "%" PRIu64,
                     (clock_ms() - instance->tunnel->started_ms) / SECOND_MS);
    if (instance->connected)
        run_farewell(instance, &(struct hook_request){HOOK_CLIENT_DISCONNECT});
    if (instance->announced)
        managed_tell(instance, "DISCONNECT");
}

void scripts_unlearn(struct instance *instance, const struct route_key *key)
{
    static const struct variables none;
    struct address_text address = route_text(key);

    run_farewell(instance,
                 &(struct hook_request){HOOK_LEARN_ADDRESS, .arguments = {"delete", address.text},
                                        .variables = &none});
}

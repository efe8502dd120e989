#include "control/client/frontend.h"

#include <stdio.h>

#include "control/client/client.h"

// ---- Commands ----

static bool send_response(void *arg, const char *base64)
{
    const struct attempt *attempt = ((struct client *)arg)->attempt;
    char message[SESSION_MESSAGE_MAX];
    bool sent =
        attempt && attempt->tunnel &&
        snprintf(message, sizeof(message), "CR_RESPONSE,%s", base64) < (int)sizeof(message) &&
        tunnel_send(attempt->tunnel, message) == 0;

    explicit_bzero(message, sizeof(message));
    return sent;
}

static void forget_passwords(void *arg)
{
    struct client *client = arg;

    credentials_forget(&client->credentials);
}

void frontend_open(struct client *client)
{
    static const struct management_role role = {.cr_response = send_response,
                                                .forget_passwords = forget_passwords};

    management_set_role(client->control->management, &role, client);
    if (!client->control->resumed)
        frontend_echo(client->control, client->control->config, 0);
}

void frontend_close(struct client *client)
{
    management_set_role(client->control->management, NULL, NULL);
}

// ---- Choosing the remote and the proxy ----

static struct config_link chosen_link(const struct client *client)
{
    unsigned connection = remotes_connection(&client->memory.remotes);
    struct config_link link = client->control->config->connections.items[connection];

    frontend_apply_choice(client, &link);
    return link;
}

void frontend_apply_choice(const struct client *client, struct config_link *link)
{
    const struct frontend *frontend = &client->frontend;

    if (frontend->host[0]) {
        link->remote = frontend->host;
        link->remote_port = frontend->port;
    }
    if (frontend->has_proxy)
        link->proxy = frontend->proxy;
}

static void proxy_chosen(void *arg, const struct config_proxy *proxy)
{
    struct client *client = arg;
    struct frontend *frontend = &client->frontend;

    if (proxy->kind == PROXY_HTTP && chosen_link(client).transport != TRANSPORT_TCP_CLIENT) {
        log_warning("An HTTP proxy can carry only TCP, so this connection goes without it");
    } else {
        snprintf(frontend->proxy_host, sizeof(frontend->proxy_host), "%s",
                 proxy->kind == PROXY_NONE ? "" : proxy->host);
        frontend->has_proxy = true;
        frontend->proxy = (struct config_proxy){.kind = proxy->kind,
                                                .host = frontend->proxy_host,
                                                .port = proxy->port,
                                                .auth = proxy->auth,
                                                .http_version = "1.0"};
    }
    client->memory.reached = (struct endpoint){0};
    frontend->done(client);
}

static void choose_proxy(struct client *client)
{
    struct config_link link = chosen_link(client);

    if (!management_ask_proxy(client->control->management,
                              remotes_connection(&client->memory.remotes), &link, proxy_chosen,
                              client))
        client->frontend.done(client);
}

static void remote_chosen(void *arg, unsigned skip, const char *host, uint16_t port)
{
    struct client *client = arg;
    struct remotes *remotes = &client->memory.remotes;

    if (skip) {
        remotes_skip(remotes, skip);
        frontend_choose(client, client->frontend.done);
        return;
    }
    if (host) {
        snprintf(client->frontend.host, sizeof(client->frontend.host), "%s", host);
        client->frontend.port = port;
    }
    client->memory.reached = (struct endpoint){0};
    choose_proxy(client);
}

void frontend_choose(struct client *client, void (*done)(struct client *client))
{
    struct frontend *frontend = &client->frontend;
    struct config_link link;

    if (remotes_address(&client->memory.remotes)) {
        done(client);
        return;
    }
    frontend->host[0] = '\0';
    frontend->has_proxy = false;
    frontend->done = done;
    link = chosen_link(client);
    if (!link.remote)
        done(client);
    else if (!management_ask_remote(client->control->management, &link, remote_chosen, client))
        choose_proxy(client);
}

// ---- Telling ----

void frontend_state(struct control *control, const char *name, const char *detail)
{
    management_set_state(control->management, &(struct management_state){name, detail});
}

static struct management_state state_with_addresses(const struct attempt *attempt, const char *name)
{
    const struct config_tunnel *tunnel = &attempt->config->tunnel;

    return (struct management_state){.name = name,
                                     .address4 = tunnel->ifconfig_local,
                                     .address6 = tunnel->ifconfig_ipv6_local.addr};
}

void frontend_device_asked(const struct attempt *attempt)
{
    struct management_state state = state_with_addresses(attempt, "ASSIGN_IP");

    if (attempt->resumed)
        return;
    if (ip_is_set(&state.address4) || ip_is_set(&state.address6))
        management_set_state(attempt->control->management, &state);
    if (attempt->config->routes.list.count)
        frontend_state(attempt->control, "ADD_ROUTES", NULL);
}

void frontend_connected(const struct attempt *attempt)
{
    struct management_state state = state_with_addresses(attempt, "CONNECTED");

    state.detail = attempt->route_errors ? "ROUTE_ERROR" : "SUCCESS";
    state.remote = attempt->tunnel->peer.remote;
    state.local = attempt->tunnel->peer.local;
    // Like OpenVPN, name only what we have bound.
    if (!attempt->tunnel->peer.stream)
        state.local = dial_socket(attempt->dial)->local;
    management_set_state(attempt->control->management, &state);
}

static void add_address(struct variables *variables, const char *name, const struct ip_addr *addr)
{
    if (ip_is_set(addr))
        variables_set(variables, name, ip_text(addr).text);
}

static void add_tunnel(struct variables *variables, const struct attempt *attempt)
{
    const struct config *config = attempt->config;
    const struct config_tunnel *tunnel = &config->tunnel;
    bool has_netmask = tunnel->tap || tunnel->topology == TOPOLOGY_SUBNET;

    if (attempt->tunnel) {
        variables_merge(variables, attempt->tunnel->variables.bytes,
                        attempt->tunnel->variables.size);
        variables_add_endpoint(variables, "trusted", &attempt->tunnel->peer.remote);
    }
    variables_add_pushed(variables, config);
    variables_printf(variables, "tun_mtu", "%d", config->link.tun_mtu);
    add_address(variables, "ifconfig_local", &tunnel->ifconfig_local);
    add_address(variables, has_netmask ? "ifconfig_netmask" : "ifconfig_remote",
                &tunnel->ifconfig_remote_netmask);
    add_address(variables, "ifconfig_ipv6_local", &tunnel->ifconfig_ipv6_local.addr);
    add_address(variables, "ifconfig_ipv6_remote", &tunnel->ifconfig_ipv6_remote);
    add_address(variables, "route_vpn_gateway", &config->routes.gateway.ip);
    if (ip_is_set(&tunnel->ifconfig_ipv6_local.addr))
        variables_printf(variables, "ifconfig_ipv6_netbits", "%u",
                         tunnel->ifconfig_ipv6_local.length);
}

static void notify_up_down(struct client *client, const char *word, struct variables *variables)
{
    struct management *management = client->control->management;

    variables_set(variables, "dev", client->frontend.device);
    variables_set(variables, "dev_type", client->control->config->tunnel.tap ? "tap" : "tun");
    management_notify(management, "UPDOWN:%s", word);
    for (const char *entry = NULL; (entry = variables_next(variables, entry));) {
        int length = (int)strcspn(entry, "=");
        char name[256];

        snprintf(name, sizeof(name), "%.*s", length, entry);
        management_variable(management, name, entry + length + 1);
    }
    management_variables_end(management);
    variables_clear(variables);
}

void frontend_device_up(const struct attempt *attempt, const char *name)
{
    struct client *client = attempt->client;
    struct variables variables = {0};

    if (!attempt->config->management.up_down)
        return;
    frontend_device_down(client); // persist-tun kept one, which this replaces
    snprintf(client->frontend.device, sizeof(client->frontend.device), "%s", name);
    if (attempt->resumed)
        return;
    add_tunnel(&variables, attempt);
    notify_up_down(client, "UP", &variables);
}

void frontend_device_down(struct client *client)
{
    if (client->frontend.device[0])
        notify_up_down(client, "DOWN", &(struct variables){0});
    client->frontend.device[0] = '\0';
}

void frontend_echo(struct control *control, const struct config *config, unsigned first)
{
    for (unsigned i = first; i < config->client.echo.count; i++)
        management_echo(control->management, config->client.echo.items[i]);
}

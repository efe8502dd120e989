// The helper directives, which stand for several others, and the defaults that depend on the role.
#include <strings.h>

#include "config/input.h"
#include "config/parser.h"

#define PUSH(parser, ...)                                        \
    STORE_APPEND((parser)->store, (parser)->config->server.push, \
                 store_printf((parser)->store, __VA_ARGS__))

void expand_device(struct parser *parser)
{
    struct config_tunnel *tunnel = &parser->config->tunnel;
    const char *type = parser->draft.dev_type;

    if (!parser_given(parser, "dev"))
        tunnel->dev = word_is(type, "tap") ? "tap" : word_is(type, "null") ? "null" : "tun";
    if (tunnel->dev == NULL)
        return;
    if (type == NULL)
        type = tunnel->dev;
    tunnel->tap = strncasecmp(type, "tap", 3) == 0;
    tunnel->null_device = word_is(type, "null");
    if (!tunnel->tap && !tunnel->null_device && strncasecmp(type, "tun", 3) != 0)
        parser_error(parser, "'%s' does not start with tun or tap: add dev-type", type);
}

static void expand_server_ipv6(struct parser *parser)
{
    struct config *config = parser->config;
    const struct ip_prefix *network = &parser->draft.server_ipv6;

    if (ip_is_set(&config->server.pool_ipv6.addr))
        parser_error(parser, "makes a pool of its own: leave out ifconfig-ipv6-pool");
    config->tunnel.ifconfig_ipv6_local =
        (struct ip_prefix){ip_add(&network->addr, 1), network->length};
    config->tunnel.ifconfig_ipv6_remote = ip_add(&network->addr, 2);
    if (!parser->draft.nopool)
        config->server.pool_ipv6 = (struct ip_prefix){
            ip_add(&network->addr, network->length < 112 ? 0x1000 : 2), network->length};
    PUSH(parser, "tun-ipv6");
}

static void set_pool(struct parser *parser, uint32_t first, uint32_t last)
{
    if (parser->draft.nopool)
        return;
    if (ip_is_set(&parser->config->server.pool_start))
        parser_error(parser, "makes a pool of its own: add nopool, or leave out ifconfig-pool");
    parser->config->server.pool_start = ip_from_v4(first);
    parser->config->server.pool_end = ip_from_v4(last);
}

static void expand_server(struct parser *parser)
{
    static const char *const topologies[] = {"net30", "p2p", "subnet"};
    struct config *config = parser->config;
    struct config_tunnel *tunnel = &config->tunnel;
    const struct ip_prefix *network = &parser->draft.server;
    const struct ip_addr mask = ip_from_v4(netmask_of(network->length));
    uint32_t first = ip_to_v4(&network->addr), last = first | ~ip_to_v4(&mask);
    unsigned longest = tunnel->tap ? 30 : 29;

    if (network->length < (parser->draft.nopool ? 1 : 16) || network->length > longest) {
        parser_error(parser, "the network must be between /16 and /%u", longest);
        return;
    }
    tunnel->ifconfig_local = ip_from_v4(first + 1);
    if (tunnel->tap || tunnel->topology == TOPOLOGY_SUBNET) {
        tunnel->ifconfig_remote_netmask = config->server.pool_netmask = mask;
        set_pool(parser, first + 2, last - 1);
        PUSH(parser, "route-gateway %s", ip_text(&tunnel->ifconfig_local).text);
        if (!tunnel->tap && config->routes.gateway.kind == ADDRESS_DEFAULT)
            config->routes.gateway = (struct config_address){ADDRESS_IP, ip_from_v4(first + 2)};
        if (!parser_given(parser, "ifconfig-push-constraint"))
            config->server.push_constraint = *network;
    } else {
        tunnel->ifconfig_remote_netmask = ip_from_v4(first + 2);
        set_pool(parser, first + 4, network->length == 29 ? last : last - 4);
        parser_add_route(parser, network);
        if (config->server.client_to_client)
            PUSH(parser, "route %s %s", ip_text(&network->addr).text, ip_text(&mask).text);
        else if (tunnel->topology == TOPOLOGY_NET30)
            PUSH(parser, "route %s", ip_text(&tunnel->ifconfig_local).text);
    }
    if (!tunnel->tap)
        PUSH(parser, "topology %s", topologies[tunnel->topology]);
}

static void expand_server_bridge(struct parser *parser)
{
    if (!parser->config->tunnel.tap)
        parser_error(parser, "needs 'dev tap'");
    if (ip_is_set(&parser->draft.server.addr))
        parser_error(parser, "cannot be used with 'server'");
    if (ip_is_set(&parser->draft.bridge_gateway))
        PUSH(parser, "route-gateway %s", ip_text(&parser->draft.bridge_gateway).text);
    else if (!parser->draft.bridge_nogw)
        PUSH(parser, "route-gateway dhcp");
}

static void expand_keepalive(struct parser *parser)
{
    struct config_timers *timers = &parser->config->timers;

    if (timers->ping != 0 || timers->ping_restart != 0 || timers->ping_exit != 0)
        parser_error(parser, "cannot be used with ping, ping-restart or ping-exit");
    timers->ping = parser->draft.keepalive_ping;
    timers->ping_restart = parser->draft.keepalive_timeout;
    if (parser->config->server.enabled) {
        PUSH(parser, "ping %d", timers->ping);
        PUSH(parser, "ping-restart %d", timers->ping_restart);
        timers->ping_restart *= 2;
    }
}

static void fill_defaults(struct parser *parser)
{
    struct config *config = parser->config;

    config->tunnel.topology_assumed = config->server.enabled && !config->tunnel.tap &&
                                      !parser_given(parser, "topology") &&
                                      ip_is_set(&config->tunnel.ifconfig_local);
    if (config->tls.username_fields.count == 0)
        STORE_APPEND(parser->store, config->tls.username_fields, "CN");
    config->tls.fingerprint_only = config->tls.fingerprints.count > 0 &&
                                   config->tls.fingerprint_depth == 0 &&
                                   config->tls.ca.path == NULL && config->tls.capath == NULL;
    if (config->login.token_renewal == 0)
        config->login.token_renewal = config->tls.reneg_sec;
    if (config->hooks.tmp_dir == NULL)
        config->hooks.tmp_dir = input_getenv(parser->store, "TMPDIR");
    if (config->hooks.tmp_dir[0] == '\0')
        config->hooks.tmp_dir = "/tmp";
    if (config->process.log != NULL)
        config->process.syslog = false;
    if (config->process.chroot != NULL)
        config->process.chroot = parser_path(parser, config->process.chroot);
    // A server that spells its settings out may leave the pool's netmask to its own address.
    if (ip_is_set(&config->server.pool_start) && !ip_is_set(&config->server.pool_netmask) &&
        (config->tunnel.tap || config->tunnel.topology == TOPOLOGY_SUBNET))
        config->server.pool_netmask = config->tunnel.ifconfig_remote_netmask;
}

void expand_helpers(struct parser *parser)
{
    struct config *config = parser->config;

    expand_device(parser);
    if (parser_given(parser, "server") || parser_given(parser, "server-ipv6") ||
        parser_given(parser, "server-bridge"))
        config->server.enabled = config->tls.server = true;
    if (ip_is_set(&parser->draft.server_ipv6.addr) && parser_given(parser, "server-ipv6"))
        expand_server_ipv6(parser);
    if (ip_is_set(&parser->draft.server.addr) && parser_given(parser, "server"))
        expand_server(parser);
    if (parser_given(parser, "server-bridge"))
        expand_server_bridge(parser);
    if (parser->draft.keepalive_ping > 0 && parser_given(parser, "keepalive"))
        expand_keepalive(parser);
    if (config->server.enabled && config->server.tcp_nodelay)
        PUSH(parser, "socket-flags TCP_NODELAY");
    fill_defaults(parser);
}

// A server with many clients, and the settings for one of them.
#include <linux/rtnetlink.h>

#include "config/parser.h"

// What OpenVPN takes as one option of a PUSH_REPLY.
#define MAX_PUSHED_OPTION 255
// Looking for a likely name is slow, and a list this long was not typed.
#define MAX_SUGGESTIONS 1000

static void set_mode(struct parser *parser, const struct line *line)
{
    parser->config->server.enabled = parse_choice(parser, line->args[0], "p2p|server") == 1;
}

static bool parse_network(struct parser *parser, const char *network, const char *netmask,
                          struct ip_prefix *prefix)
{
    struct ip_prefix parsed = {.length = 32};

    if (!parse_ipv4_or_name(parser, network, &parsed.addr) ||
        (netmask != NULL && !parse_netmask(parser, netmask, &parsed.length)))
        return false;
    *prefix = prefix_network(&parsed);
    if (!ip_equal(&prefix->addr, &parsed.addr))
        return parser_error(parser, "%s is not the start of a network with that netmask: %s is",
                            network, ip_text(&prefix->addr).text);
    return true;
}

static void set_server(struct parser *parser, const struct line *line)
{
    parse_network(parser, line->args[0], line->args[1], &parser->draft.server);
    parser->draft.nopool = line->count > 2 && parse_choice(parser, line->args[2], "nopool") == 0;
}

static bool parse_pool_prefix(struct parser *parser, const char *text, struct ip_prefix *prefix)
{
    return parse_ipv6_prefix(parser, text, prefix) &&
           ((prefix->length >= 64 && prefix->length <= 124) ||
            parser_error(parser, "the prefix must be between /64 and /124"));
}

static void set_server_ipv6(struct parser *parser, const struct line *line)
{
    parse_pool_prefix(parser, line->args[0], &parser->draft.server_ipv6);
}

static void parse_pool(struct parser *parser, const char *start, const char *end,
                       const char *netmask)
{
    struct config_server *server = &parser->config->server;
    unsigned length = 0;

    if (!parse_ipv4_or_name(parser, start, &server->pool_start) ||
        !parse_ipv4_or_name(parser, end, &server->pool_end))
        return;
    if (ip_to_v4(&server->pool_end) - ip_to_v4(&server->pool_start) > UINT16_MAX)
        parser_error(parser, "the pool must run upwards, over at most 65536 addresses");
    if (netmask != NULL && parse_netmask(parser, netmask, &length))
        server->pool_netmask = ip_from_v4(netmask_of(length));
}

static void set_server_bridge(struct parser *parser, const struct line *line)
{
    const struct config_server *server = &parser->config->server;
    struct draft *draft = &parser->draft;
    unsigned errors = parser->errors;
    uint32_t gateway;

    draft->bridge_nogw = line->count == 1 && word_is(line->args[0], "nogw");
    if (line->count != 4) {
        if (line->count > 0 && !draft->bridge_nogw)
            parser_error(parser, "takes four addresses, or nogw, or nothing");
        return;
    }
    parse_ipv4_or_name(parser, line->args[0], &draft->bridge_gateway);
    parse_pool(parser, line->args[2], line->args[3], line->args[1]);
    gateway = ip_to_v4(&draft->bridge_gateway);
    if (parser->errors == errors &&
        ((gateway ^ ip_to_v4(&server->pool_start)) | (gateway ^ ip_to_v4(&server->pool_end))) &
            ip_to_v4(&server->pool_netmask))
        parser_error(parser, "the gateway and the pool must be in one network");
}

static void set_pool(struct parser *parser, const struct line *line)
{
    parse_pool(parser, line->args[0], line->args[1], line->args[2]);
}

static void set_ipv6_pool(struct parser *parser, const struct line *line)
{
    struct ip_prefix *pool = &parser->config->server.pool_ipv6, network;

    if (!parse_pool_prefix(parser, line->args[0], pool))
        return;
    network = prefix_network(pool);
    if (ip_equal(&network.addr, &pool->addr))
        pool->addr = ip_add(&network.addr, 1);
}

static void set_pool_persist(struct parser *parser, const struct line *line)
{
    struct config_server *server = &parser->config->server;

    server->pool_persist = line->args[0];
    if (line->count > 1)
        parse_number(parser, line->args[1], 0, CONFIG_FOREVER, &server->pool_persist_seconds);
}

// Clients know directives only in lower case, and say little about one that they do not know.
static const char *tidy_pushed_name(struct parser *parser, const char *option)
{
    size_t length = strcspn(option, " \t");
    const char *name = store_copy(parser->store, option, length), *suggestion;
    const struct directive *directive = directive_find(name);

    if (directive != NULL)
        return store_printf(parser->store, "%s%s", directive->name, option + length);
    suggestion =
        parser->config->server.push.count < MAX_SUGGESTIONS ? directive_suggest(name) : NULL;
    if (text_typography(name) != NULL)
        parser_error(parser, "no client will know '%s'", name);
    else if (suggestion != NULL)
        parser_warn(parser, "clients may not know '%s' (did you mean '%s'?)", name, suggestion);
    return option;
}

static void add_push(struct parser *parser, const struct line *line)
{
    const char *option = line->args[0] + strspn(line->args[0], " \t");

    if (line->count > 1) {
        parser_error(parser, "put the whole option in quotes: push \"%s %s%s\"", option,
                     line->args[1], line->count > 2 ? " ..." : "");
    } else if (strchr(option, ',') != NULL) {
        parser_warn(parser, "skipped, because the protocol cannot carry a comma");
    } else if (strlen(option) > MAX_PUSHED_OPTION) {
        parser_error(parser, "clients take at most %d bytes", MAX_PUSHED_OPTION);
    } else if (option[0] != '\0') {
        if (parser->typography != NULL && text_typography(option) != NULL)
            parser_warn(parser, "clients will get %s", parser->typography);
        option = tidy_pushed_name(parser, option);
        STORE_APPEND(parser->store, parser->config->server.push, option);
    }
}

static void reset_push(struct parser *parser, const struct line *line)
{
    parser->config->server.push = (struct config_strings){0};
}

static void remove_push(struct parser *parser, const struct line *line)
{
    struct config_strings *push = &parser->config->server.push;
    const char *start = line->args[0];
    unsigned kept = 0;

    if (strcmp(start, "ifconfig") == 0) {
        parser->config->instance.no_ifconfig = true;
    } else if (strcmp(start, "ifconfig-ipv6") == 0) {
        parser->config->instance.no_ifconfig_ipv6 = true;
    } else if (STORE_RESERVE(parser->store, *push)) {
        for (unsigned i = 0; i < push->count; i++)
            if (strncmp(push->items[i], start, strlen(start)) != 0)
                push->items[kept++] = push->items[i];
        push->count = kept;
    }
}

// A name is looked up at the login.
static bool parse_pushed(struct parser *parser, const char *text, bool ipv6, struct ip_addr *addr,
                         const char **name)
{
    *addr = (struct ip_addr){0};
    *name = NULL;
    if (strchr(text, ':') != NULL || text[strspn(text, "0123456789./")] == '\0')
        return ipv6 ? parse_ipv6(parser, text, addr) : parse_ipv4(parser, text, addr);
    *name = text;
    return parse_host(parser, text);
}

static void set_ifconfig_push(struct parser *parser, const struct line *line)
{
    struct config_instance new = parser->config->instance;

    new.ifconfig_alias = (struct ip_addr){0};
    new.names[PUSH_ALIAS] = NULL;
    if (parse_pushed(parser, line->args[0], false, &new.ifconfig_local, &new.names[PUSH_LOCAL]) &&
        parse_pushed(parser, line->args[1], false, &new.ifconfig_remote_netmask,
                     &new.names[PUSH_REMOTE_NETMASK]) &&
        (line->count < 3 ||
         parse_pushed(parser, line->args[2], false, &new.ifconfig_alias, &new.names[PUSH_ALIAS])))
        parser->config->instance = new;
    if (parser->config->tunnel.topology_assumed &&
        ip_to_v4(&new.ifconfig_remote_netmask) >> 24 == 0xff)
        parser_warn(parser, "has a netmask, but with no topology line the server is net30: add "
                            "'topology subnet'");
}

static bool parse_pushed_prefix(struct parser *parser, const char *text, struct ip_prefix *prefix,
                                const char **name)
{
    size_t length = strcspn(text, "/");
    int bits = 64;

    if (!parse_pushed(parser, store_copy(parser->store, text, length), true, &prefix->addr, name) ||
        (text[length] != '\0' && !parse_number(parser, text + length + 1, 0, 128, &bits)))
        return false;
    prefix->length = (uint32_t)bits;
    return true;
}

static void set_ifconfig_ipv6_push(struct parser *parser, const struct line *line)
{
    struct config_instance new = parser->config->instance;

    new.ifconfig_ipv6_remote = parser->config->tunnel.ifconfig_ipv6_local.addr;
    new.names[PUSH_IPV6_REMOTE] = NULL;
    if (!parse_pushed_prefix(parser, line->args[0], &new.ifconfig_ipv6_local,
                             &new.names[PUSH_IPV6_LOCAL]) ||
        (line->count > 1 && !parse_pushed(parser, line->args[1], true, &new.ifconfig_ipv6_remote,
                                          &new.names[PUSH_IPV6_REMOTE])))
        return;
    if (line->count < 2 && !ip_is_set(&new.ifconfig_ipv6_remote))
        parser_error(parser, "needs a second address, since the server has none in IPv6");
    else
        parser->config->instance = new;
}

static void set_push_constraint(struct parser *parser, const struct line *line)
{
    parse_network(parser, line->args[0], line->args[1], &parser->config->server.push_constraint);
}

static void add_iroute(struct parser *parser, const struct line *line)
{
    struct ip_prefix prefix = {.length = 32};

    if (parse_ipv4(parser, line->args[0], &prefix.addr) &&
        (line->count < 2 || parse_netmask(parser, line->args[1], &prefix.length)))
        STORE_APPEND(parser->store, parser->config->instance.iroutes, prefix_network(&prefix));
}

static void add_iroute_ipv6(struct parser *parser, const struct line *line)
{
    struct ip_prefix prefix;

    if (parse_ipv6_prefix(parser, line->args[0], &prefix))
        STORE_APPEND(parser->store, parser->config->instance.iroutes, prefix_network(&prefix));
}

static void parse_rate(struct parser *parser, const struct line *line, struct config_rate *rate)
{
    if (parse_number(parser, line->args[0], 0, INT_MAX, &rate->count))
        parse_number(parser, line->args[1], 0, CONFIG_FOREVER, &rate->seconds);
}

static void set_connect_freq(struct parser *parser, const struct line *line)
{
    parse_rate(parser, line, &parser->config->server.connect_freq);
}

static void set_connect_freq_initial(struct parser *parser, const struct line *line)
{
    parse_rate(parser, line, &parser->config->server.connect_freq_initial);
}

static void set_port_share(struct parser *parser, const struct line *line)
{
    struct config_server *server = &parser->config->server;

    parse_host(parser, line->args[0]);
    parse_port(parser, line->args[1], &server->port_share_port);
    server->port_share_host = line->args[0];
    server->port_share_dir = line->args[2];
}

static void set_export_table(struct parser *parser, const struct line *line)
{
    int *table = &parser->config->server.export_table;

    if (parse_number(parser, line->args[0], 1, INT_MAX, table) && *table >= (int)RT_TABLE_COMPAT &&
        *table <= (int)RT_TABLE_LOCAL)
        parser_error(parser, "tables %d to %d are the kernel's own", RT_TABLE_COMPAT,
                     RT_TABLE_LOCAL);
}

static void add_export_address(struct parser *parser, const struct line *line)
{
    const char *text = line->args[0];
    struct ip_addr addr;

    if (!(strchr(text, ':') ? parse_ipv6(parser, text, &addr) : parse_ipv4(parser, text, &addr)))
        return;
    if (ip_is_v4(&addr) ? ip_to_v4(&addr) == 0 : !ip_is_set(&addr))
        parser_error(parser, "needs the address that clients call, not a wildcard");
    else
        STORE_APPEND(parser->store, parser->config->server.export_addresses, prefix_of_host(&addr));
}

#define LIVE (SERVER_ONLY | RELOADS)
#define INSTANCE (PER_CLIENT | NOT_IN_FILE)

const struct directive server_directives[] = {
    {"server", "NETWORK NETMASK [nopool]", 0, CALL(set_server),
     "Serve many clients from this network, taking its first address."},
    {"server-ipv6", "NETWORK/BITS", 0, CALL(set_server_ipv6), "The same for IPv6."},
    {"server-bridge", "[GATEWAY|nogw] [NETMASK] [FIRST] [LAST]", 0, CALL(set_server_bridge),
     "Serve clients on a bridged TAP, from a pool or by the LAN's DHCP."},
    {"mode", "p2p|server", 0, CALL(set_mode), "One peer, or many clients."},
    {"ifconfig-pool", "FIRST LAST [NETMASK]", SERVER_ONLY, CALL(set_pool),
     "The IPv4 addresses to hand out."},
    {"ifconfig-ipv6-pool", "FIRST/BITS", SERVER_ONLY, CALL(set_ipv6_pool),
     "The IPv6 addresses to hand out."},
    {"ifconfig-pool-persist", "FILE [SECONDS]", SERVER_ONLY, CALL(set_pool_persist),
     "Keep who had which address. Written every 600 s; 0 only reads."},
    {"ifconfig-push-constraint", "NETWORK NETMASK", SERVER_ONLY, CALL(set_push_constraint),
     "Warn about an ifconfig-push outside this network."},
    {"push", "\"OPTION\" ...", PER_CLIENT | RELOADS | SERVER_RELOADS, CALL(add_push),
     "Send clients this one option."},
    {"client-config-dir", "DIRECTORY", LIVE, STRING(server.client_config_dir),
     "Per-client files, named after the common name, or DEFAULT."},
    {"ccd-exclusive", "", LIVE, FLAG(server.ccd_exclusive),
     "Refuse a client that has no such file."},
    {"client-to-client", "", SERVER_ONLY, FLAG(server.client_to_client),
     "Forward between clients inside the dataplane, past the firewall."},
    {"duplicate-cn", "", SERVER_ONLY, FLAG(server.duplicate_cn),
     "Allow several clients with one name."},
    {"opt-verify", "", LIVE, FLAG(server.opt_verify),
     "Refuse a client whose options differ from ours."},
    {"max-clients", "COUNT", RELOADS, NUMBER(server.max_clients, 1, WIRE_PEER_ID_NONE - 1),
     "The most clients at once. Default 1024."},
    {"max-routes-per-client", "COUNT", PER_CLIENT | RELOADS,
     NUMBER(server.max_routes_per_client, 1, INT_MAX),
     "The most addresses learned from one client. Default 256."},
    {"tcp-queue-limit", "PACKETS", 0, NUMBER(server.tcp_queue_limit, 1, INT_MAX),
     "The most that wait for a TCP client. By default the queue follows its link."},
    {"connect-freq", "COUNT SECONDS", SERVER_ONLY, CALL(set_connect_freq), "Limit new sessions."},
    {"connect-freq-initial", "COUNT SECONDS", 0, CALL(set_connect_freq_initial),
     "Limit replies to first packets. Default 100 in 10."},
    {"stale-routes-check", "AGE [INTERVAL]", SERVER_ONLY,
     NUMBER(server.stale_routes_age, 1, CONFIG_FOREVER),
     "Forget learned addresses that have been silent for AGE seconds."},
    {"port-share", "HOST PORT [DIRECTORY]", SERVER_ONLY, CALL(set_port_share),
     "Pass TCP connections that are not OpenVPN to this server."},
    {"export-routes", "TABLE", SERVER_ONLY, CALL(set_export_table),
     "Keep connected clients' addresses and iroutes in this routing table."},
    {"export-address", "ADDRESS", SERVER_ONLY, CALL(add_export_address),
     "Keep this shared address there too, until stopped or drained. Repeatable."},
    {"ifconfig-push", "LOCAL REMOTE|NETMASK [ALIAS]", INSTANCE, CALL(set_ifconfig_push),
     "This client's IPv4 address. A name is looked up at each login."},
    {"ifconfig-ipv6-push", "ADDRESS/BITS [REMOTE]", INSTANCE, CALL(set_ifconfig_ipv6_push),
     "This client's IPv6 address."},
    {"iroute", "NETWORK [NETMASK]", INSTANCE, CALL(add_iroute),
     "An IPv4 network behind this client."},
    {"iroute-ipv6", "NETWORK/BITS", INSTANCE, CALL(add_iroute_ipv6),
     "An IPv6 network behind this client."},
    {"push-reset", "", INSTANCE, CALL(reset_push), "Forget all pushes so far."},
    {"push-remove", "TEXT", INSTANCE, CALL(remove_push),
     "Forget the pushes that start with this text."},
    {"disable", "", INSTANCE, FLAG(instance.disable), "Refuse this client."},
    {0},
};

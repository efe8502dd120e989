// Routes through the tunnel, and the DNS settings.
#include <ctype.h>
#include <stdio.h>

#include "common/util.h"
#include "config/parser.h"

// Each becomes a variable for scripts, and a process's environment is not endless.
#define MAX_DNS_SERVERS 16

// What pushed values may hold. Scripts name files after domains, so those have no slash.
#define NAME_PUNCTUATION ".-_"
#define DOMAIN_PUNCTUATION NAME_PUNCTUATION "~*"
#define OTHER_PUNCTUATION DOMAIN_PUNCTUATION ":/%#@+=[]"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"

static bool is_default(const char *word)
{
    return word == NULL || word[0] == '\0' || word_is(word, "default");
}

static bool parse_address(struct parser *parser, const char *text, struct config_address *address)
{
    static const char *const keywords[] = {"vpn_gateway", "net_gateway", "remote_host"};

    for (unsigned i = 0; i < ARRAY_SIZE(keywords); i++) {
        if (word_is(text, keywords[i])) {
            address->kind = ADDRESS_VPN_GATEWAY + i;
            return true;
        }
    }
    if (text[strspn(text, "0123456789./,")] == '\0' || strchr(text, ':') != NULL) {
        address->kind = ADDRESS_IP;
        return parse_ipv4(parser, text, &address->ip);
    }
    if (parser->source == SOURCE_PUSH && !parser->config->client.allow_pull_fqdn)
        return parser_error(parser, "'%s' is a name, which needs allow-pull-fqdn", text);
    address->kind = ADDRESS_NAME;
    address->name = text;
    return parse_host(parser, text);
}

static bool parse_metric(struct parser *parser, const char *text, int *metric)
{
    return is_default(text) || parse_number(parser, text, 0, INT_MAX, metric);
}

static void add_route(struct parser *parser, const struct line *line)
{
    struct config_route route = {.length = 32, .metric = -1, .table = parser->config->routes.table};

    if (parse_address(parser, line->args[0], &route.network) &&
        (is_default(line->args[1]) || parse_netmask(parser, line->args[1], &route.length)) &&
        (is_default(line->args[2]) || parse_address(parser, line->args[2], &route.gateway)) &&
        parse_metric(parser, line->args[3], &route.metric))
        STORE_APPEND(parser->store, parser->config->routes.list, route);
}

static struct config_route route_to(const struct ip_prefix *prefix)
{
    return (struct config_route){
        .ipv6 = !ip_is_v4(&prefix->addr),
        .network = {ADDRESS_IP, prefix_network(prefix).addr},
        .length = prefix->length,
        .metric = -1,
        .table = -1,
    };
}

void parser_add_route(struct parser *parser, const struct ip_prefix *prefix)
{
    STORE_APPEND(parser->store, parser->config->routes.list, route_to(prefix));
}

static void add_route_ipv6(struct parser *parser, const struct line *line)
{
    struct config_route route;
    struct ip_prefix prefix;

    if (!parse_ipv6_prefix(parser, line->args[0], &prefix))
        return;
    route = route_to(&prefix);
    route.table = parser->config->routes.table;
    if (!is_default(line->args[1])) {
        route.gateway.kind = ADDRESS_IP;
        if (!parse_ipv6(parser, line->args[1], &route.gateway.ip))
            return;
    }
    if (parse_metric(parser, line->args[2], &route.metric))
        STORE_APPEND(parser->store, parser->config->routes.list, route);
}

static void set_route_gateway(struct parser *parser, const struct line *line)
{
    struct config_address gateway = {ADDRESS_DHCP};

    if (word_is(line->args[0], "dhcp") || parse_address(parser, line->args[0], &gateway))
        parser->config->routes.gateway = gateway;
}

static void set_route_ipv6_gateway(struct parser *parser, const struct line *line)
{
    parse_ipv6(parser, line->args[0], &parser->config->routes.ipv6_gateway);
}

static void redirect_ipv6(struct parser *parser)
{
    // More specific than a default route, which therefore stays as it is.
    static const struct ip_prefix all[] = {
        {{{0x00}}, 3}, {{{0x20}}, 4}, {{{0x30}}, 4}, {{{0xfc}}, 7}};

    for (unsigned i = 0; i < ARRAY_SIZE(all); i++)
        parser_add_route(parser, &all[i]);
}

static void set_redirect(struct parser *parser, const struct line *line)
{
    static const unsigned bits[] = {REDIRECT_DEF1,
                                    REDIRECT_LOCAL,
                                    REDIRECT_AUTOLOCAL,
                                    REDIRECT_BLOCK_LOCAL,
                                    REDIRECT_IPV6,
                                    0,
                                    0,
                                    0};
    unsigned *redirect = &parser->config->routes.redirect, flags = REDIRECT_ENABLED;
    bool ipv4 = true;

    for (unsigned i = 0; i < line->count; i++) {
        int index =
            parse_choice(parser, line->args[i],
                         "def1|local|autolocal|block-local|ipv6|!ipv4|bypass-dhcp|bypass-dns");

        if (index < 0)
            return;
        flags |= bits[index];
        ipv4 = ipv4 && !word_is(line->args[i], "!ipv4");
    }
    if (word_is(line->directive->name, "redirect-gateway"))
        flags |= REDIRECT_IPV4;
    if (flags & ~*redirect & REDIRECT_IPV6)
        redirect_ipv6(parser);
    *redirect |= flags;
    if (!ipv4)
        *redirect &= ~(unsigned)(REDIRECT_IPV4 | REDIRECT_ENABLED);
}

// In a URL's query. To a shell, what follows it is then an assignment to no variable of its own.
static bool joins_parameters(const char *at)
{
    size_t length = strspn(at + 1, LOWER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");

    return *at == '&' && isalpha((uint8_t)at[1]) && at[1 + length] == '=' &&
           strcspn(at + 1, LOWER_CASE) < length;
}

// Scripts paste these values into commands, so a server may send nothing that could start another,
// or pass for an option.
static bool check_plain(struct parser *parser, const char *text, const char *punctuation)
{
    bool good = text[0] != '\0' && text[0] != '-' && !strstr(text, " -") && strlen(text) <= 255;

    if (parser->source == SOURCE_FILE)
        return text_typography(text) == NULL || parser_error(parser, "'%s' cannot be meant", text);
    for (const char *at = text; *at != '\0'; at++)
        good = good &&
               (isalnum((uint8_t)*at) || (uint8_t)*at >= 0x80 || strchr(punctuation, *at) != NULL ||
                (strchr(punctuation, '?') != NULL && joins_parameters(at)));
    return good ||
           parser_error(parser, "'%s' may hold only letters, digits and \"%s\"", text, punctuation);
}

static const char *punctuation_of(const char *type)
{
    if (strcasestr(type, "DOMAIN") != NULL)
        return DOMAIN_PUNCTUATION " ";
    if (strcasestr(type, "URL") != NULL || strcasestr(type, "WPAD") != NULL)
        return OTHER_PUNCTUATION "?";
    return OTHER_PUNCTUATION " ";
}

static void add_dhcp_option(struct parser *parser, const struct line *line)
{
    const char *text = line->directive->name;

    for (unsigned i = 0; i < line->count; i++) {
        if (!check_plain(parser, line->args[i],
                         i ? punctuation_of(line->args[0]) : NAME_PUNCTUATION))
            return;
        // A shell would run the word that follows an assignment.
        if (parser->source != SOURCE_FILE && strchr(text, '&') != NULL) {
            parser_error(parser, "nothing may follow a URL that holds '&'");
            return;
        }
        text = store_printf(parser->store, "%s %s", text, line->args[i]);
    }
    STORE_APPEND(parser->store, parser->config->client.foreign_options, text);
}

static void add_domains(struct parser *parser, struct config_strings *list,
                        const char *const *names)
{
    for (; *names != NULL; names++)
        if (check_plain(parser, *names, DOMAIN_PUNCTUATION))
            STORE_APPEND(parser->store, *list, *names);
}

// ADDRESS, IPV4:PORT or [IPV6]:PORT
static void add_dns_address(struct parser *parser, struct config_dns_server *server,
                            const char *text)
{
    struct endpoint endpoint = {0};
    const char *colon = strrchr(text, ':');
    bool bracket = text[0] == '[';
    char host[64];
    int port = 0;

    if (ip_parse(&endpoint.addr, text) < 0) {
        snprintf(host, sizeof(host), "%.*s", (int)strcspn(text + bracket, bracket ? "]" : ":"),
                 text + bracket);
        if (colon == NULL || ip_parse(&endpoint.addr, host) < 0) {
            parser_error(parser, "'%s' is not an address", text);
            return;
        }
        if (!parse_number(parser, colon + 1, 1, UINT16_MAX, &port))
            return;
    }
    endpoint.port = (uint16_t)port;
    if (server->address_count == CONFIG_MAX_DNS_ADDRESSES)
        parser_error(parser, "a server has at most %d addresses", CONFIG_MAX_DNS_ADDRESSES);
    else
        server->addresses[server->address_count++] = endpoint;
}

// A pushed server replaces a configured one of the same priority.
static struct config_dns_server *find_dns_server(struct parser *parser, int priority)
{
    struct config_client *client = &parser->config->client;
    const struct config_dns_server fresh = {priority, parser->source == SOURCE_PUSH};
    struct config_dns_server *servers;
    unsigned at = 0;

    if (!STORE_RESERVE(parser->store, client->dns_servers))
        return NULL;
    servers = client->dns_servers.items;
    while (at < client->dns_servers.count && servers[at].priority < priority)
        at++;
    if (at == client->dns_servers.count || servers[at].priority != priority) {
        if (client->dns_servers.count == MAX_DNS_SERVERS) {
            parser_error(parser, "there can be at most %d servers", MAX_DNS_SERVERS);
            return NULL;
        }
        memmove(servers + at + 1, servers + at, (client->dns_servers.count++ - at) * sizeof(fresh));
        servers[at] = fresh;
    } else if (servers[at].pushed != fresh.pushed) {
        servers[at] = fresh;
    }
    return &servers[at];
}

static void set_dns_server(struct parser *parser, struct config_dns_server *server,
                           const char *what, const char *const *values)
{
    static const char *const dnssec[] = {"yes", "optional", "no"};
    static const char *const transports[] = {"DoH", "DoT", "plain"};
    int index;

    switch (parse_choice(parser, what, "address|resolve-domains|dnssec|transport|sni")) {
    case 0:
        for (; *values != NULL; values++)
            add_dns_address(parser, server, *values);
        break;
    case 1:
        add_domains(parser, &server->domains, values);
        break;
    case 2:
        index = parse_choice(parser, values[0], "yes|optional|no");
        server->dnssec = index >= 0 ? dnssec[index] : NULL;
        break;
    case 3:
        index = parse_choice(parser, values[0], "DoH|DoT|plain");
        server->transport = index >= 0 ? transports[index] : NULL;
        break;
    case 4:
        server->sni = check_plain(parser, values[0], NAME_PUNCTUATION) ? values[0] : NULL;
        break;
    default:
        break;
    }
}

static void set_dns(struct parser *parser, const struct line *line)
{
    int kind = parse_choice(parser, line->args[0], "search-domains|server"), priority = 0;
    struct config_dns_server *server;

    if (kind == 0)
        add_domains(parser, &parser->config->client.dns_search, line->args + 1);
    if (kind != 1)
        return;
    if (line->count < 4) {
        parser_error(parser, "the form is 'dns server PRIORITY SETTING VALUE ...'");
        return;
    }
    if (!parse_number(parser, line->args[1], parser->source == SOURCE_PUSH ? 0 : -128, 127,
                      &priority))
        return;
    server = find_dns_server(parser, priority);
    if (server != NULL)
        set_dns_server(parser, server, line->args[2], line->args + 3);
}

#define ROUTE (PUSHED | ROUTING)

const struct directive route_directives[] = {
    {"route", "NETWORK [NETMASK] [GATEWAY] [METRIC]", ROUTE | RELOADS | SERVER_RELOADS,
     CALL(add_route), "Add an IPv4 route. Names, vpn_gateway, net_gateway and remote_host work."},
    {"route-ipv6", "NETWORK/BITS [GATEWAY] [METRIC]", ROUTE | RELOADS | SERVER_RELOADS,
     CALL(add_route_ipv6), "Add an IPv6 route."},
    {"route-gateway", "GATEWAY|dhcp", PUSHED, CALL(set_route_gateway),
     "The gateway of IPv4 routes that name none."},
    {"route-ipv6-gateway", "GATEWAY", PUSHED, CALL(set_route_ipv6_gateway),
     "The gateway of IPv6 routes that name none."},
    {"route-metric", "METRIC", ROUTE, NUMBER(routes.metric, 0, INT_MAX),
     "The metric of routes that name none."},
    {"route-table", "TABLE", 0, NUMBER(routes.table, 0, INT_MAX),
     "The routing table for the routes after this line, and for pushed ones. Default 0: main."},
    {"route-delay", "[SECONDS] [WINDOW]", PUSHED, NUMBER(routes.delay, 0, 86400),
     "Add routes this long after the peer has connected."},
    {"route-noexec", "", 0, FLAG(routes.noexec), "Leave adding routes to the route-up script."},
    {"redirect-gateway", "[FLAG] ...", ROUTE, CALL(set_redirect),
     "Send all traffic through the tunnel: def1, local, autolocal, block-local, ipv6, !ipv4."},
    {"redirect-private", "[FLAG] ...", ROUTE, CALL(set_redirect),
     "The same, but leave the default route alone."},
    {"dhcp-option", "TYPE [VALUE] ...", ROUTE, CALL(add_dhcp_option),
     "Name servers and domains are applied on a client. Scripts get foreign_option_N."},
    {"dns", "search-domains|server VALUE ...", ROUTE, CALL(set_dns),
     "Applied on a client. Scripts get dns_* and foreign_option_N."},
    {0},
};

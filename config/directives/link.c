// The outer link: where to listen or connect, packet sizes, proxies, sockets and timers.
#include <netinet/in.h>
#include <stdlib.h>

#include "config/parser.h"

#define PROTOCOLS                                                                              \
    "udp|udp4|udp6|tcp-server|tcp4-server|tcp6-server|tcp-client|tcp4-client|tcp6-client|tcp|" \
    "tcp4|tcp6"

bool link_set_proto(struct parser *parser, const char *name, struct config_link *link,
                    struct link_wording *wording)
{
    static const int families[] = {AF_UNSPEC, AF_INET, AF_INET6};
    int index = parse_choice(parser, name, PROTOCOLS);

    if (index < 0)
        return false;
    link->family = families[index % 3];
    wording->plain_tcp = index / 3 > TRANSPORT_TCP_CLIENT;
    link->transport = wording->plain_tcp ? TRANSPORT_TCP_CLIENT : (unsigned)index / 3;
    return true;
}

static void set_proto(struct parser *parser, const struct line *line)
{
    link_set_proto(parser, line->args[0], &parser->config->link, &parser->draft.wording);
}

static void set_proto_force(struct parser *parser, const struct line *line)
{
    if (parse_choice(parser, line->args[0], PROTOCOLS) >= 0)
        parser->draft.proto_force = line->args[0];
}

static void add_remote(struct parser *parser, const struct line *line)
{
    struct remote_draft remote = {line->args[0], 0, line->args[2], parser->origin};
    struct config_link *link = &parser->config->link;

    parse_host(parser, remote.host);
    if (line->count > 1 && parse_port(parser, line->args[1], &remote.port) && remote.port == 0)
        parser_error(parser, "the port cannot be 0");
    if (remote.proto != NULL && parse_choice(parser, remote.proto, PROTOCOLS) < 0)
        remote.proto = NULL;
    if (!parser->in_connection) {
        STORE_APPEND(parser->store, parser->draft.remotes, remote);
        return;
    }
    if (link->remote != NULL)
        parser_error(parser, "a <connection> block takes only one");
    link->remote = remote.host;
    if (remote.port != 0)
        link->remote_port = remote.port;
    if (remote.proto != NULL)
        link_set_proto(parser, remote.proto, link, &parser->draft.wording);
}

// Lists that share an array would append to the same place in it.
static struct config_strings copy_strings(struct parser *parser, struct config_strings from)
{
    struct config_strings copy = {0};

    for (unsigned i = 0; i < from.count; i++)
        STORE_APPEND(parser->store, copy, from.items[i]);
    return copy;
}

// A block starts from the settings before it, and its own do not outlast it.
static void add_connection(struct parser *parser, const struct line *line)
{
    struct link_draft outer = {parser->config->link, parser->draft.wording, parser->origin}, block;

    if (line->block == NULL) {
        parser_error(parser, "write it as a block: <connection> ... </connection>");
        return;
    }
    parser->config->link.proxy.http_headers = copy_strings(parser, outer.link.proxy.http_headers);
    parser->in_connection = true;
    parser->subject = NULL;
    parser_read_lines(parser, line->block);
    parser->in_connection = false;
    block = (struct link_draft){parser->config->link, parser->draft.wording, outer.origin};
    parser->config->link = outer.link;
    parser->draft.wording = outer.wording;
    parser->origin = outer.origin;
    if (block.link.remote == NULL)
        parser_error(parser, "a <connection> block needs a remote");
    else
        STORE_APPEND(parser->store, parser->draft.blocks, block);
}

static void set_local(struct parser *parser, const struct line *line)
{
    struct local_draft local = {line->args[0], -1, line->args[2], parser->origin};
    uint16_t port;

    if (strcmp(local.host, "*") == 0)
        local.host = NULL;
    if ((local.host != NULL && !parse_host(parser, local.host)) ||
        (line->count > 1 && !parse_port(parser, line->args[1], &port)) ||
        (local.proto != NULL && parse_choice(parser, local.proto, PROTOCOLS) < 0))
        return;
    if (line->count > 1)
        local.port = port;
    parser->draft.wording.has_local = true;
    parser->draft.wording.local = local;
    if (!parser->in_connection)
        STORE_APPEND(parser->store, parser->draft.locals, local);
}

static void set_multihome(struct parser *parser, const struct line *line)
{
    parser->config->socket.multihome = true;
    parser->config->socket.same_interface =
        line->count > 0 && parse_choice(parser, line->args[0], "same-interface") == 0;
}

static void set_port(struct parser *parser, const struct line *line)
{
    struct config_link *link = &parser->config->link;

    if (parse_port(parser, line->args[0], &link->local_port))
        link->remote_port = link->local_port;
}

static void set_lport(struct parser *parser, const struct line *line)
{
    parser->draft.wording.lport = true;
    parse_port(parser, line->args[0], &parser->config->link.local_port);
}

static void set_rport(struct parser *parser, const struct line *line)
{
    parse_port(parser, line->args[0], &parser->config->link.remote_port);
}

static void set_bind(struct parser *parser, const struct line *line)
{
    parser->draft.wording.bind = true;
    if (line->count > 0 && parse_choice(parser, line->args[0], "ipv6only") == 0)
        parser->config->link.ipv6_only = true;
}

static void set_nobind(struct parser *parser, const struct line *line)
{
    parser->draft.wording.nobind = true;
}

static void set_connect_retry(struct parser *parser, const struct line *line)
{
    struct config_link *link = &parser->config->link;

    parse_number(parser, line->args[0], 0, 65535, &link->connect_retry);
    if (line->count > 1)
        parse_number(parser, line->args[1], 0, CONFIG_FOREVER, &link->connect_retry_max_wait);
    if (link->connect_retry_max_wait < link->connect_retry)
        link->connect_retry_max_wait = link->connect_retry;
}

static void set_exit_notify(struct parser *parser, const struct line *line)
{
    struct config_link *link = &parser->config->link;

    if (parser->source == SOURCE_PUSH && link->transport != TRANSPORT_UDP)
        return;
    parse_number(parser, line->count > 0 ? line->args[0] : "1", 0, 3600,
                 &link->explicit_exit_notify);
}

static void set_tun_mtu(struct parser *parser, const struct line *line)
{
    struct config_link *link = &parser->config->link;

    if (!parse_number(parser, line->args[0], 100, CONFIG_MAX_MTU, &link->tun_mtu))
        return;
    if (parser->source == SOURCE_FILE && line->count > 1)
        parse_number(parser, line->args[1], 0, UINT16_MAX, &link->occ_mtu);
    if (parser->source == SOURCE_PUSH && link->tun_mtu > link->tun_mtu_max) {
        parser_warn(parser, "%d is lowered to %d: raise tun-mtu-max to allow it", link->tun_mtu,
                    link->tun_mtu_max);
        link->tun_mtu = link->tun_mtu_max;
    }
}

static void set_tun_mtu_extra(struct parser *parser, const struct line *line)
{
    parser->draft.wording.tun_mtu_extra = true;
    parse_number(parser, line->args[0], 0, 1024, &parser->config->link.tun_mtu_extra);
}

static void set_link_mtu(struct parser *parser, const struct line *line)
{
    parse_number(parser, line->args[0], 256, CONFIG_MAX_MTU, &parser->draft.wording.link_mtu);
}

// Where it is not 0, a size must leave room for the headers and some payload.
static bool parse_size(struct parser *parser, const struct line *line, const char *kinds, int *size,
                       enum config_size_kind *kind)
{
    int index = line->count > 1 ? parse_choice(parser, line->args[1], kinds) : -1;

    *kind = (unsigned)(index + 1);
    if (!parse_number(parser, line->args[0], 0, UINT16_MAX, size))
        return false;
    return *size == 0 || *size >= 68 || parser_error(parser, "must be 0 or at least 68");
}

static void set_mssfix(struct parser *parser, const struct line *line)
{
    struct config_link *link = &parser->config->link;

    parser->draft.wording.mssfix =
        line->count > 0 && parse_size(parser, line, "mtu|fixed", &link->mssfix, &link->mssfix_kind);
}

static void set_fragment(struct parser *parser, const struct line *line)
{
    struct config_link *link = &parser->config->link;

    parse_size(parser, line, "mtu", &link->fragment, &link->fragment_kind);
}

static void set_max_packet_size(struct parser *parser, const struct line *line)
{
    struct config_link *link = &parser->config->link;

    if (!parse_number(parser, line->args[0], 68, UINT16_MAX, &link->mssfix))
        return;
    link->mssfix_kind = SIZE_MTU;
    parser->draft.wording.mssfix = true;
    link->max_packet_size = link->mssfix < 154 ? 154 : link->mssfix > 2048 ? 2048 : link->mssfix;
}

static void set_mtu_disc(struct parser *parser, const struct line *line)
{
    static const int values[] = {IP_PMTUDISC_DONT, IP_PMTUDISC_WANT, IP_PMTUDISC_DO};
    int index = parse_choice(parser, line->args[0], line->directive->syntax);

    if (index >= 0)
        parser->config->link.mtu_disc = values[index];
}

static struct config_proxy *start_proxy(struct parser *parser, const struct line *line,
                                        enum config_proxy_kind kind)
{
    struct config_proxy *proxy = &parser->config->link.proxy;

    proxy->kind = kind;
    proxy->host = line->args[0];
    proxy->port = 1080;
    proxy->auth = PROXY_AUTH_NONE;
    parse_host(parser, proxy->host);
    if (line->count > 1)
        parse_port(parser, line->args[1], &proxy->port);
    return proxy;
}

static void set_proxy_login(struct parser *parser, struct config_proxy *proxy, const char *path)
{
    proxy->auth = PROXY_AUTH_BASIC;
    if (path[0] != '\0' && strcmp(path, "stdin") != 0)
        parse_blob(parser, &proxy->credentials, path, NULL);
}

static void set_http_proxy(struct parser *parser, const struct line *line)
{
    struct config_proxy *proxy = start_proxy(parser, line, PROXY_HTTP);
    const char *method = line->args[3];

    if (word_is(line->args[2], "auto") || word_is(line->args[2], "auto-nct")) {
        proxy->auth = word_is(line->args[2], "auto") ? PROXY_AUTH_AUTO : PROXY_AUTH_AUTO_NCT;
    } else if (word_is(method, "ntlm") || word_is(method, "ntlm2")) {
        parser_error(parser, "refused: NTLM is not supported; run a local relay such as cntlm");
    } else if (line->count > 2 &&
               (method == NULL || parse_choice(parser, method, "basic|none") == 0)) {
        set_proxy_login(parser, proxy, line->args[2]);
    }
}

static void set_socks_proxy(struct parser *parser, const struct line *line)
{
    struct config_proxy *proxy = start_proxy(parser, line, PROXY_SOCKS);

    if (line->count > 2)
        set_proxy_login(parser, proxy, line->args[2]);
}

static void set_proxy_option(struct parser *parser, const struct line *line)
{
    struct config_proxy *proxy = &parser->config->link.proxy;
    const char *header = line->args[1];

    switch (parse_choice(parser, line->args[0], "VERSION|AGENT|CUSTOM-HEADER|EXT1|EXT2")) {
    case -1:
        break;
    case 0:
        proxy->http_version = line->args[1];
        break;
    case 1:
        proxy->http_agent = line->args[1];
        break;
    default:
        if (line->count > 2)
            header = store_printf(parser->store, "%s: %s", line->args[1], line->args[2]);
        STORE_APPEND(parser->store, proxy->http_headers, header);
    }
}

static void set_mark(struct parser *parser, const struct line *line)
{
    const char *text = line->args[0];
    char *end;
    unsigned long long mark = strtoull(text, &end, strncmp(text, "0x", 2) == 0 ? 16 : 10);

    if (end == text || *end != '\0' || mark > UINT32_MAX)
        parser_error(parser, "'%s' is not a number of 32 bits", text);
    parser->config->socket.mark = (uint32_t)mark;
}

static void set_bind_dev(struct parser *parser, const struct line *line)
{
    if (parse_interface(parser, line->args[0]))
        parser->config->socket.bind_dev = line->args[0];
}

static void set_keepalive(struct parser *parser, const struct line *line)
{
    struct draft *draft = &parser->draft;

    if (parse_number(parser, line->args[0], 0, CONFIG_FOREVER / 2, &draft->keepalive_ping) &&
        parse_number(parser, line->args[1], 0, CONFIG_FOREVER / 2, &draft->keepalive_timeout) &&
        (draft->keepalive_timeout < 2 * draft->keepalive_ping ||
         (draft->keepalive_ping == 0 && draft->keepalive_timeout != 0)))
        parser_error(parser,
                     "the interval must be above 0, and the timeout at least twice as long");
}

static void set_ping_restart(struct parser *parser, const struct line *line)
{
    if (parse_number(parser, line->args[0], 0, CONFIG_FOREVER,
                     &parser->config->timers.ping_restart))
        parser->config->timers.ping_exit = 0;
}

static void set_ping_exit(struct parser *parser, const struct line *line)
{
    if (parse_number(parser, line->args[0], 0, CONFIG_FOREVER, &parser->config->timers.ping_exit))
        parser->config->timers.ping_restart = 0;
}

static void set_inactive(struct parser *parser, const struct line *line)
{
    int64_t bytes = 0;

    if ((line->count < 2 || parse_large_number(parser, line->args[1], &bytes)) &&
        parse_number(parser, line->args[0], 0, CONFIG_FOREVER, &parser->config->timers.inactive))
        parser->config->timers.inactive_bytes = (uint64_t)bytes;
}

#define TIMER (PUSHED | PER_CLIENT)

const struct directive link_directives[] = {
    {"proto", "PROTOCOL", CONNECTION, CALL(set_proto),
     "udp (the default), tcp-server, tcp-client or tcp; udp4, tcp6-client and so on fix the family."},
    {"local", "HOST|* [PORT] [PROTOCOL]", CONNECTION, CALL(set_local),
     "Listen on this address, or on any. A server may have 16 such lines."},
    {"port", "PORT", CONNECTION, CALL(set_port), "The local and the remote port. Default 1194."},
    {"lport", "PORT", CONNECTION, CALL(set_lport), "The local port; 0 for any."},
    {"rport", "PORT", CONNECTION, CALL(set_rport), "The remote port."},
    {"remote", "HOST [PORT] [PROTOCOL]", CONNECTION, CALL(add_remote),
     "A peer to connect to. Several are tried in turn."},
    {"connection", "BLOCK", INLINE, CALL(add_connection),
     "One remote with link settings of its own."},
    {"proto-force", "PROTOCOL", 0, CALL(set_proto_force),
     "Use only the remotes with this transport."},
    {"bind", "[ipv6only]", CONNECTION, CALL(set_bind), "Bind the local port, even as a client."},
    {"nobind", "", CONNECTION, CALL(set_nobind), "Let the kernel choose the local port."},
    {"float", "", CONNECTION, FLAG(link.may_float), "Follow the peer to a new address."},
    {"multihome", "[same-interface]", 0, CALL(set_multihome),
     "Answer from the address that the peer called, and with that word by the interface that it used."},
    {"bind-dev", "INTERFACE", 0, CALL(set_bind_dev), "Bind the socket to an interface or a VRF."},
    {"mark", "NUMBER", 0, CALL(set_mark), "Set this mark on the socket, for policy routing."},
    {"passtos", "", 0, FLAG(socket.passtos), "Copy the inner TOS to the outer header."},
    {"sndbuf", "BYTES", PUSHED, NUMBER(socket.sndbuf, 0, INT_MAX),
     "The socket's send buffer; 0 leaves it to the kernel."},
    {"rcvbuf", "BYTES", PUSHED, NUMBER(socket.rcvbuf, 0, INT_MAX),
     "The socket's receive buffer; 0 leaves it to the kernel."},
    {"tcp-nodelay", "", 0, FLAG(server.tcp_nodelay),
     "Have clients send TCP segments without delay, as Penstock always does."},
    {"shaper", "BYTES", PUSHED | PER_CLIENT | RELOADS | SERVER_RELOADS,
     NUMBER(socket.shaper, 0, INT_MAX), "Send each peer at most this much a second."},
    {"connect-retry", "SECONDS [LONGEST]", CONNECTION, CALL(set_connect_retry),
     "The wait between attempts. Default 1, growing to 300."},
    {"connect-timeout", "SECONDS", CONNECTION, SECONDS(link.connect_timeout),
     "How long to wait for a remote to answer. Default 120."},
    {"server-poll-timeout", "SECONDS", CONNECTION, SECONDS(link.connect_timeout),
     "Another name for connect-timeout."},
    {"explicit-exit-notify", "[COUNT]", CONNECTION | PUSHED, CALL(set_exit_notify),
     "Tell a UDP peer when leaving."},
    {"tun-mtu", "BYTES [ANNOUNCED]", CONNECTION | PUSHED, CALL(set_tun_mtu),
     "The MTU of the tunnel device. Default 1500."},
    {"tun-mtu-max", "BYTES", CONNECTION, NUMBER(link.tun_mtu_max, 68, CONFIG_MAX_MTU),
     "The largest tun-mtu that a server may push. At least 1600."},
    {"tun-max-mtu", "BYTES", CONNECTION, NUMBER(link.tun_mtu_max, 68, CONFIG_MAX_MTU),
     "Another name for tun-mtu-max."},
    {"tun-mtu-extra", "BYTES", CONNECTION, CALL(set_tun_mtu_extra),
     "Room for frames beyond the MTU. Default 32 on TAP."},
    {"link-mtu", "BYTES", CONNECTION, CALL(set_link_mtu),
     "Work tun-mtu out from the size of the outer payload."},
    {"udp-mtu", "BYTES", CONNECTION, CALL(set_link_mtu), "An old name for link-mtu."},
    {"mssfix", "[BYTES] [mtu|fixed]", CONNECTION, CALL(set_mssfix),
     "Clamp inner TCP so that packets fit. Default 1492 mtu; 0 for off."},
    {"fragment", "BYTES [mtu]", CONNECTION, CALL(set_fragment),
     "Split larger packets inside the tunnel. Both ends need it."},
    {"max-packet-size", "BYTES", CONNECTION, CALL(set_max_packet_size),
     "Limit control packets (default 1250), and set mssfix."},
    {"mtu-disc", "no|maybe|yes", CONNECTION, CALL(set_mtu_disc),
     "With no, routers may fragment outer IPv4 packets."},
    {"mtu-test", "", 0, FLAG(socket.mtu_test), "Measure the path's MTU after connecting."},
    {"http-proxy", "HOST PORT [FILE|stdin|auto|auto-nct] [basic|none]", CONNECTION,
     CALL(set_http_proxy), "Connect through an HTTP proxy. NTLM is refused."},
    {"http-proxy-user-pass", "FILE", CONNECTION | INLINE, BLOB(link.proxy.credentials),
     "The proxy's user name and password."},
    {"http-proxy-option", "VERSION|AGENT|CUSTOM-HEADER TEXT [TEXT]", CONNECTION,
     CALL(set_proxy_option), "Shape the CONNECT request."},
    {"socks-proxy", "HOST [PORT] [FILE|stdin]", CONNECTION, CALL(set_socks_proxy),
     "Connect through a SOCKS 5 proxy."},
    {"keepalive", "INTERVAL TIMEOUT", 0, CALL(set_keepalive),
     "ping and ping-restart. A server pushes both, and waits twice as long."},
    {"ping", "SECONDS", TIMER, SECONDS(timers.ping), "Send a keepalive after this much silence."},
    {"ping-restart", "SECONDS", TIMER, CALL(set_ping_restart),
     "Restart when the peer is silent for this long."},
    {"ping-exit", "SECONDS", TIMER, CALL(set_ping_exit),
     "Exit when the peer is silent for this long."},
    {"ping-timer-rem", "", TIMER, FLAG(timers.ping_timer_rem),
     "Start those timers only once there is a peer."},
    {"inactive", "SECONDS [BYTES]", TIMER, CALL(set_inactive),
     "End a tunnel that carries less than this."},
    {"session-timeout", "SECONDS", TIMER, SECONDS(timers.session_timeout),
     "End a tunnel after this long."},
    {0},
};

// Turns `remote` lines, <connection> blocks and a server's `local` lines into complete links.
#include <strings.h>

#include "common/listeners.h"
#include "config/parser.h"

#define MAX_LINKS 4096
#define DEFAULT_TUN_MTU 1500
#define DEFAULT_TUN_MTU_MAX 1600
#define DEFAULT_MSSFIX 1492
#define TAP_ALLOWANCE 32
#define CLIENT_PING_RESTART 120

// What OpenVPN takes off link-mtu. It is not the true overhead, but both ends must get one result.
static int configured_overhead(const struct config *config, const struct config_link *link)
{
    const struct cipher_info *cipher = &cipher_table[config->data.cipher];
    int header = (config->data.secret.path == NULL) + (link->transport != TRANSPORT_UDP ? 2 : 0);
    int digest = digest_table[config->data.auth].size;

    if (cipher->aead)
        return header + 48;
    return header + digest + (cipher->block_size == 16 ? 32 : 4);
}

static void finish_sizes(struct parser *parser, struct config_link *link,
                         const struct link_wording *wording)
{
    if (parser->config->tunnel.tap && !wording->tun_mtu_extra)
        link->tun_mtu_extra = TAP_ALLOWANCE;
    if (wording->link_mtu > 0 && link->tun_mtu > 0)
        parser_error(parser, "give tun-mtu or link-mtu, not both");
    else if (wording->link_mtu > 0)
        link->tun_mtu = wording->link_mtu - configured_overhead(parser->config, link);
    else if (link->tun_mtu == 0)
        link->tun_mtu = DEFAULT_TUN_MTU;
    if (link->tun_mtu < 100)
        parser_error(parser, "link-mtu leaves a tun-mtu below 100");
    if (link->occ_mtu == 0)
        link->occ_mtu = link->tun_mtu;
    if (link->tun_mtu_max < DEFAULT_TUN_MTU_MAX)
        link->tun_mtu_max = DEFAULT_TUN_MTU_MAX;
    if (link->tun_mtu_max < link->tun_mtu)
        link->tun_mtu_max = link->tun_mtu;
    if (wording->mssfix)
        return;
    link->mssfix = link->fragment > 0 ? link->fragment : DEFAULT_MSSFIX;
    link->mssfix_kind = SIZE_MTU;
    if (link->fragment == 0 && link->tun_mtu != DEFAULT_TUN_MTU) {
        link->mssfix = link->tun_mtu;
        link->mssfix_kind = SIZE_FIXED;
    }
}

static void finish_binding(struct parser *parser, struct config_link *link,
                           const struct link_wording *wording)
{
    bool asked = wording->bind || wording->lport || link->local != NULL;
    bool calls_out = link->transport == TRANSPORT_TCP_CLIENT || link->proxy.kind != PROXY_NONE ||
                     parser->config->client.pull;

    link->bind = !wording->nobind && (asked || !calls_out);
    if (!wording->nobind)
        return;
    if (wording->bind || link->local != NULL || (wording->lport && link->local_port != 0))
        parser_error(parser, "nobind cannot be used with bind, local or lport");
    else if (link->remote == NULL || link->transport == TRANSPORT_TCP_SERVER)
        parser_error(parser, "nobind needs a remote to connect to");
}

static void finish_transport(struct parser *parser, struct config_link *link,
                             const struct link_wording *wording)
{
    const struct config *config = parser->config;

    if (wording->plain_tcp && config->server.enabled)
        link->transport = TRANSPORT_TCP_SERVER;
    else if (wording->plain_tcp && !config->client.pull)
        parser_error(parser, "'proto tcp' is ambiguous here: write tcp-server or tcp-client");
    else if (link->transport == TRANSPORT_TCP_CLIENT && config->server.enabled)
        parser_error(parser, "a server cannot use 'proto tcp-client'");
    else if (link->remote == NULL &&
             (link->transport == TRANSPORT_TCP_CLIENT || parser_given(parser, "client")) &&
             !config->management.query_remote && !config->server.enabled)
        parser_error(parser, "there is no remote to connect to");
    if (link->transport != TRANSPORT_UDP) {
        link->explicit_exit_notify = 0;
        if (link->fragment > 0)
            parser_error(parser, "fragment works only over UDP");
    }
    if (link->proxy.kind == PROXY_HTTP && link->transport != TRANSPORT_TCP_CLIENT)
        parser_error(parser, "http-proxy needs 'proto tcp-client'");
    if (link->proxy.kind == PROXY_SOCKS &&
        (link->remote == NULL || link->transport == TRANSPORT_TCP_SERVER))
        parser_error(parser, "socks-proxy works only for connecting to a remote");
    if (link->proxy.kind == PROXY_HTTP && link->proxy.credentials.path != NULL &&
        link->proxy.auth == PROXY_AUTH_NONE)
        link->proxy.auth = PROXY_AUTH_AUTO;
}

// Keys usually stand at the end of a profile, after the blocks that need them.
static void finish_keys(struct parser *parser, struct config_link *link,
                        const struct link_wording *wording)
{
    const struct config_link *common = &parser->config->link;

    if (!wording->own_key) {
        link->tls_auth = common->tls_auth;
        link->tls_crypt = common->tls_crypt;
        link->tls_crypt_v2 = common->tls_crypt_v2;
        if (link->key_direction == KEY_DIRECTION_NONE)
            link->key_direction = common->key_direction;
    }
    if (link->proxy.credentials.path == NULL)
        link->proxy.credentials = common->proxy.credentials;
    if (link->tls_auth.path != NULL && link->tls_crypt.path != NULL)
        parser_error(parser, "give tls-auth or tls-crypt, not both");
    if (link->tls_crypt_v2.path != NULL && !parser->config->tls.server &&
        (link->tls_auth.path != NULL || link->tls_crypt.path != NULL))
        parser_error(parser, "a client cannot use tls-crypt-v2 with tls-auth or tls-crypt");
    if (link->tls_auth.path != NULL && parser->config->data.auth == DIGEST_NONE)
        parser_error(parser, "tls-auth cannot work with 'auth none'");
}

// The port of a `local` line outranks `port` and `lport`, wherever they stand.
static void apply_local(struct link_draft *draft)
{
    const struct local_draft *local = &draft->wording.local;

    if (!draft->wording.has_local)
        return;
    draft->link.local = local->host;
    if (local->port >= 0) {
        draft->link.local_port = (uint16_t)local->port;
        draft->wording.lport = true;
    }
}

static void add_link(struct parser *parser, struct link_draft draft)
{
    const char *forced = parser->draft.proto_force;

    if (forced != NULL &&
        (strncasecmp(forced, "udp", 3) == 0) != (draft.link.transport == TRANSPORT_UDP))
        return;
    parser->origin = draft.origin;
    parser->subject = NULL;
    if (parser->config->connections.count == MAX_LINKS) {
        parser_error(parser, "there can be at most %d remotes", MAX_LINKS);
        return;
    }
    apply_local(&draft);
    finish_keys(parser, &draft.link, &draft.wording);
    finish_sizes(parser, &draft.link, &draft.wording);
    finish_transport(parser, &draft.link, &draft.wording);
    finish_binding(parser, &draft.link, &draft.wording);
    STORE_APPEND(parser->store, parser->config->connections, draft.link);
}

static void add_remote(struct parser *parser, const struct remote_draft *remote)
{
    struct link_draft draft = {parser->config->link, parser->draft.wording, remote->origin};

    draft.link.remote = remote->host;
    if (remote->port != 0)
        draft.link.remote_port = remote->port;
    if (remote->proto != NULL)
        link_set_proto(parser, remote->proto, &draft.link, &draft.wording);
    add_link(parser, draft);
}

// A protocol with no 4 or 6 leaves the family to `proto`, and a numeric address settles it.
static struct link_draft listener_of(struct parser *parser, const struct local_draft *local)
{
    struct link_draft draft = {parser->config->link, parser->draft.wording, local->origin};
    int family = draft.link.family;
    struct ip_addr addr;

    draft.wording.local = *local;
    apply_local(&draft);
    draft.link.family = AF_UNSPEC;
    if (local->proto != NULL)
        link_set_proto(parser, local->proto, &draft.link, &draft.wording);
    if (draft.link.family == AF_UNSPEC &&
        (local->host == NULL || ip_parse(&addr, local->host) < 0 || ip_family(&addr) == family))
        draft.link.family = family;
    return draft;
}

// What a listener binds. Returns false for a name, which is known only at the start.
static bool bound_address(const struct config_link *link, struct ip_addr *addr)
{
    *addr = link->family == AF_INET6 ? (struct ip_addr){{0}} : ip_from_v4(0);
    return link->local == NULL || ip_parse(addr, link->local) == 0;
}

static bool is_wildcard(const struct ip_addr *addr)
{
    return ip_is_v4(addr) ? ip_to_v4(addr) == 0 : !ip_is_set(addr);
}

static bool share_port(const struct config_link *a, const struct config_link *b)
{
    return (a->transport == TRANSPORT_UDP) == (b->transport == TRANSPORT_UDP) &&
           a->local_port == b->local_port && a->local_port != 0;
}

// Returns false if the listener is not to be added. One that is said twice, as in a file and on the
// command line, is no mistake. IPv6's wildcard takes IPv4 too, unless another line has that.
static bool make_room_for(struct parser *parser, struct config_link *link)
{
    for (unsigned i = 0; i < parser->config->connections.count; i++) {
        struct config_link *other = &parser->config->connections.items[i];
        struct ip_addr ours, theirs;

        if (!share_port(link, other))
            continue;
        if (!bound_address(link, &ours) || !bound_address(other, &theirs)) {
            if (link->local != NULL && word_is(other->local, link->local) &&
                link->family == other->family)
                return false;
        } else if (ip_equal(&ours, &theirs)) {
            return false;
        } else if (ip_is_v4(&ours) != ip_is_v4(&theirs)) {
            (ip_is_v4(&ours) ? other : link)->ipv6_only = true;
        } else if (is_wildcard(&ours) || is_wildcard(&theirs)) {
            return parser_error(parser,
                                "%s and %s overlap on port %u: keep the wildcard, or name each "
                                "address",
                                ip_text(&theirs).text, ip_text(&ours).text, link->local_port);
        }
    }
    return parser->config->connections.count < MAX_LISTENERS ||
           parser_error(parser, "a server can have at most %d of these", MAX_LISTENERS);
}

static void add_listeners(struct parser *parser)
{
    const struct draft *draft = &parser->draft;
    bool any_udp = false;

    for (unsigned i = 0; i < draft->locals.count; i++)
        any_udp |= listener_of(parser, &draft->locals.items[i]).link.transport == TRANSPORT_UDP;
    for (unsigned i = 0; i < draft->locals.count; i++) {
        struct link_draft listener = listener_of(parser, &draft->locals.items[i]);

        parser->origin = listener.origin;
        parser->subject = "local";
        // No TCP client can have `fragment`, so it is meant for the others.
        if (any_udp && listener.link.transport != TRANSPORT_UDP)
            listener.link.fragment = 0;
        if (make_room_for(parser, &listener.link))
            add_link(parser, listener);
    }
}

static void warn_of_unused_locals(struct parser *parser)
{
    for (unsigned i = 0; i < parser->draft.locals.count; i++) {
        parser->origin = parser->draft.locals.items[i].origin;
        parser->subject = "local";
        if (i + 1 < parser->draft.locals.count)
            parser_warn(parser,
                        "has no effect: only a server can have several, so the last counts");
        else if (parser->draft.locals.items[i].proto != NULL)
            parser_warn(parser, "its protocol has no effect, since this is not a server");
    }
}

void links_finish(struct parser *parser)
{
    struct config *config = parser->config;
    const struct draft *draft = &parser->draft;

    if (!config->server.enabled)
        warn_of_unused_locals(parser);
    for (unsigned i = 0; i < draft->blocks.count; i++)
        add_link(parser, draft->blocks.items[i]);
    for (unsigned i = 0; i < draft->remotes.count; i++) {
        parser->origin = draft->remotes.items[i].origin;
        parser->subject = "remote";
        if (draft->blocks.count > 0)
            parser_warn(parser, "has no effect beside <connection> blocks");
        else
            add_remote(parser, &draft->remotes.items[i]);
    }
    if (config->server.enabled && draft->locals.count > 0)
        add_listeners(parser);
    else if (draft->blocks.count == 0 && draft->remotes.count == 0)
        add_link(parser,
                 (struct link_draft){config->link, draft->wording, parser_overall(parser)->origin});
    if (config->connections.count == 0) {
        if (parser_given(parser, "proto-force"))
            parser_error(parser, "leaves no remote");
        return;
    }
    config->link = config->connections.items[0];
    if (config->client.pull && config->link.transport == TRANSPORT_UDP &&
        config->timers.ping_restart == 0 && !parser_given(parser, "ping-restart") &&
        !parser_given(parser, "ping-exit"))
        config->timers.ping_restart = CLIENT_PING_RESTART;
}

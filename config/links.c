// Turns `remote` lines and <connection> blocks into complete links.
#include <strings.h>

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

void links_finish(struct parser *parser)
{
    struct config *config = parser->config;
    const struct draft *draft = &parser->draft;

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
    if (draft->blocks.count == 0 && draft->remotes.count == 0)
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

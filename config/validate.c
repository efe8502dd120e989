// Checks that concern more than one directive.
#include "common/util.h"
#include "config/parser.h"

// Reports `problem` against the directive, if it was given.
static void forbid(struct parser *parser, const char *name, const char *problem)
{
    if (parser_given(parser, name))
        parser_error(parser, "%s", problem);
}

static void forbid_all(struct parser *parser, unsigned flag, const char *problem)
{
    for (const struct directive_table *table = directive_tables; table->rows != NULL; table++)
        for (const struct directive *row = table->rows; row->name != NULL; row++)
            if (row->flags & flag)
                forbid(parser, row->name, problem);
}

static void check_role(struct parser *parser)
{
    const struct config *config = parser->config;
    bool tls = config->tls.server || config->tls.client, secret = parser_given(parser, "secret");

    if (config->server.enabled && (config->client.pull || config->tls.client))
        parser_error(parser_overall(parser), "a server cannot have client, pull or tls-client");
    else if (config->tls.server && config->tls.client)
        parser_error(parser_overall(parser), "give tls-server or tls-client, not both");
    else if (config->server.enabled && !config->tls.server)
        forbid(parser, "mode", "a server needs tls-server");
    else if (!tls && !secret)
        parser_error(parser_overall(parser),
                     "there is no server, client, tls-server, tls-client or "
                     "secret: Penstock runs no tunnel without keys");
    if (tls && parser_given(parser, "replay-persist"))
        parser_warn(parser, "has no effect with TLS, where each start makes new keys");
    if (tls)
        forbid(parser, "secret", "cannot be used with TLS");
    else if (secret)
        forbid_all(parser, TLS_ONLY, "cannot be used with a static key");
    if (!config->server.enabled && (tls || secret))
        forbid_all(parser, SERVER_ONLY, "works only on a server ('server' or 'mode server')");
    if (!config->server.enabled && parser_given(parser, "push") && !config->tls.server)
        parser_warn(parser, "has no effect, since this is not a server");
}

static void check_credentials(struct parser *parser)
{
    const struct config *config = parser->config;
    const struct config_tls *tls = &config->tls;
    bool bundle =
        parser_given(parser, "pkcs12") || tls->pkcs11.id != NULL || tls->pkcs11.id_management;
    bool cert = parser_given(parser, "cert") || config->management.external_cert != NULL;
    bool key = parser_given(parser, "key") || config->management.external_key;

    if (!parser_given(parser, "ca") && !parser_given(parser, "capath") &&
        !parser_given(parser, "pkcs12") && !parser_given(parser, "peer-fingerprint"))
        parser_error(parser_overall(parser),
                     "there is no ca, capath or peer-fingerprint to check the peer by");
    if (bundle) {
        forbid(parser, "cert", "cannot be used with pkcs12 or pkcs11-id");
        forbid(parser, "key", "cannot be used with pkcs12 or pkcs11-id");
    } else if (cert != key) {
        parser_error(parser_overall(parser), "there is a %s but no %s", cert ? "cert" : "key",
                     cert ? "key" : "cert");
    } else if (!cert && (tls->server || !config->login.auth_user_pass)) {
        parser_error(parser_overall(parser), "there is no cert and key, nor pkcs12%s",
                     tls->server ? "" : ", nor auth-user-pass");
    }
    if (config->login.username_only && config->login.credentials.path != NULL)
        forbid(parser, "auth-user-pass", "username-only cannot be used with a file or a block");
    if (config->login.username_only)
        forbid(parser, "static-challenge", "cannot be used with 'auth-user-pass username-only'");
    if (parser_given(parser, "tls-crypt-v2-max-age") &&
        (!tls->server || config->link.tls_crypt_v2.path == NULL))
        parser_warn(parser, "has no effect without a server's tls-crypt-v2");
    if (tls->version_max != 0 && tls->version_max < tls->version_min)
        forbid(parser, "tls-version-max", "is below tls-version-min, which is 1.2 by default");
    if (tls->client && tls->remote_cert_eku == NULL && tls->verify_name == NULL &&
        tls->ns_cert_type != CERT_ROLE_SERVER && !tls->fingerprint_only &&
        config->hooks.scripts[SCRIPT_TLS_VERIFY].argv == NULL)
        parser_warn(parser_overall(parser), "any certificate from the CA can pose as the server: "
                                            "add 'remote-cert-tls server'");
}

static bool listens_on_tcp(const struct config *config)
{
    for (unsigned i = 0; i < config->connections.count; i++)
        if (config->connections.items[i].transport == TRANSPORT_TCP_SERVER)
            return true;
    return false;
}

static void check_server(struct parser *parser)
{
    const struct config *config = parser->config;
    const struct config_server *server = &config->server;
    static const char *const client_only[] = {"remote", "connection", "auth-user-pass", "ipchange",
                                              "redirect-gateway"};

    for (unsigned i = 0; i < ARRAY_SIZE(client_only); i++)
        forbid(parser, client_only[i], "cannot be used on a server");
    if (config->tunnel.null_device)
        forbid(parser, parser_given(parser, "dev-type") ? "dev-type" : "dev",
               "a server needs a TUN or TAP device");
    if (!parser_given(parser, "client-config-dir"))
        forbid(parser, "ccd-exclusive", "needs client-config-dir");
    if (!listens_on_tcp(config))
        forbid(parser, "port-share", "works only over TCP");
    if (!config->tunnel.tap)
        forbid(parser, "vlan-tagging", "needs 'dev tap'");
    else
        forbid(parser, "export-routes", "needs 'dev tun'");
    if (!parser_given(parser, "export-routes"))
        forbid(parser, "export-address", "needs export-routes");
    if (config->login.gen_token && !parser_given(parser, "auth-gen-token-secret") &&
        parser_given(parser, "export-address"))
        parser_warn(parser, "without auth-gen-token-secret, no other server takes our tokens");
    if (!ip_is_set(&config->tunnel.ifconfig_ipv6_local.addr))
        forbid(parser, "ifconfig-ipv6-pool", "needs ifconfig-ipv6");
    if (ip_is_set(&server->pool_start) && !ip_is_set(&server->pool_netmask) &&
        (config->tunnel.tap || config->tunnel.topology == TOPOLOGY_SUBNET))
        forbid(parser, "ifconfig-pool", "needs a netmask on TAP and with topology subnet");
    if (server->max_clients > CONFIG_MAX_CLIENTS && parser_given(parser, "max-clients"))
        parser_warn(parser, "clients beyond %d will be refused", CONFIG_MAX_CLIENTS);
    if (server->duplicate_cn && parser_given(parser, "ifconfig-pool-persist"))
        parser_warn(parser, "has no effect with duplicate-cn");
    if (config->timers.ping_restart == 0 && config->timers.ping_exit == 0)
        parser_warn(parser_overall(parser),
                    "without keepalive, clients that vanish keep their place");
}

static void check_logins(struct parser *parser)
{
    const struct config *config = parser->config;
    const char *problem = "needs auth-user-pass-verify, a plugin or management-client-auth";

    if (!parser_given(parser, "auth-user-pass-verify") && !parser_given(parser, "plugin") &&
        !config->management.client_auth) {
        if (config->tls.verify_client_cert != CLIENT_CERT_REQUIRE)
            forbid(parser, "verify-client-cert", problem);
        forbid(parser, "username-as-common-name", problem);
        forbid(parser, "auth-user-pass-optional", problem);
    }
    if (parser_given(parser, "auth-user-pass-verify") && !config->hooks.password_via_file &&
        config->hooks.script_security == 2)
        parser_warn(parser, "via-env passes the password only with 'script-security 3'");
    if (config->login.token_renewal == 0)
        forbid(parser, "auth-gen-token", "needs a renewal time when reneg-sec is 0");
}

static void check_tunnel(struct parser *parser)
{
    const struct config *config = parser->config;
    const struct config_tunnel *tunnel = &config->tunnel;
    uint32_t second = ip_to_v4(&tunnel->ifconfig_remote_netmask);

    if (config->routes.list.count > CONFIG_MAX_ROUTES)
        parser_error(parser_overall(parser), "there are more than %d routes", CONFIG_MAX_ROUTES);
    if (!tunnel->tap)
        forbid(parser, "lladdr", "needs 'dev tap'");
    if (tunnel->tap) {
        forbid(parser, "bypass", "needs 'dev tun'");
        forbid(parser, "flow-offload", "needs 'dev tun'");
    }
    if (config->dataplane.mode == DATAPLANE_SOCKET && config->dataplane.dpdk_ports.count == 0) {
        forbid(parser, "bypass", "cannot work with 'dataplane socket'");
        forbid(parser, "flow-offload", "cannot work with 'dataplane socket'");
    }
    if (!ip_is_set(&tunnel->ifconfig_local) || !parser_given(parser, "ifconfig") ||
        config->client.pull)
        return;
    if (!tunnel->tap && tunnel->topology != TOPOLOGY_SUBNET) {
        if (second >> 24 == 0xff && !tunnel->topology_assumed)
            parser_warn(parser,
                        "the second address looks like a netmask, which needs 'topology subnet'");
    } else if (netmask_length(second) < 0) {
        parser_error(parser,
                     "the second address must be a netmask on TAP and with topology subnet");
    }
}

static void check_management(struct parser *parser)
{
    const struct config_management *management = &parser->config->management;

    if (!parser_given(parser, "management")) {
        for (const struct directive *row = management_directives; row->name != NULL; row++)
            forbid(parser, row->name, "needs 'management'");
    } else if (!management->unix_socket) {
        if (!management->connect_out && !management->ask_password &&
            management->password.path == NULL)
            parser_warn(parser, "without a password, anyone who can connect controls this daemon");
        forbid(parser, "management-client-user", "needs a Unix socket");
        forbid(parser, "management-client-group", "needs a Unix socket");
    }
}

void validate_config(struct parser *parser)
{
    const struct config *config = parser->config;

    check_role(parser);
    if (config->tls.server || config->tls.client)
        check_credentials(parser);
    if (config->server.enabled && !config->tls.client) {
        check_server(parser);
        check_logins(parser);
    }
    check_tunnel(parser);
    check_management(parser);
    topology_check_assumed(parser);
}

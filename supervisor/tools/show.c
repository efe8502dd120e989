// --help, --version and --show-*.
#include <errno.h>
#include <openssl/ec.h>
#include <openssl/ssl.h>
#include <stdio.h>

#include "common/title.h"
#include "common/util.h"
#include "config/directive.h"
#include "control/auth/tls.h"
#include "kernel/gateway.h"
#include "kernel/link.h"
#include "supervisor/tools/tools.h"

int tool_show_help(void)
{
    printf("Usage: penstock FILE\n"
           "       penstock --DIRECTIVE [ARGUMENT ...] ...\n\n"
           "Penstock reads OpenVPN's configuration files. Any directive can be an option too.\n");
    for (const struct directive_table *table = directive_tables; table->rows != NULL; table++) {
        if (table->rows->action.status != STATUS_IMPLEMENTED)
            continue;
        printf("\n%s:\n", table->title);
        for (const struct directive *row = table->rows; row->name != NULL; row++)
            printf("  --%s%s%s\n        %s\n", row->name, row->syntax[0] != '\0' ? " " : "",
                   row->syntax, row->summary);
    }
    return 0;
}

int tool_show_version(void)
{
    // Front ends pick their flags by the second word, which must be OpenVPN's version.
    printf(STATUS_TITLE " [SSL (OpenSSL)]%s [LZ4] [AEAD] [AF_XDP] [DPDK]\nlibrary versions: %s\n",
           PENSTOCK_LZO ? " [LZO]" : "", OpenSSL_version(OPENSSL_VERSION));
    return 0;
}

int tool_show_ciphers(void)
{
    printf("Ciphers for data-ciphers and cipher:\n\n");
    for (int i = CIPHER_NONE + 1; i < CIPHER_COUNT; i++)
        printf("%s  (%d bit key%s)\n", cipher_table[i].name, cipher_table[i].key_size * 8,
               cipher_table[i].aead ? ", TLS client/server mode only"
               : i == CIPHER_BF_CBC ? ", weak; needs 'providers legacy default'"
                                    : "");
    return 0;
}

int tool_show_digests(void)
{
    printf("Digests for auth:\n\n");
    for (int i = DIGEST_NONE + 1; i < DIGEST_COUNT; i++)
        printf("%s %d bit digest size\n", digest_table[i].name, digest_table[i].size * 8);
    return 0;
}

int tool_show_tls(void)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    STACK_OF(SSL_CIPHER) * suites;

    if (context == NULL || !SSL_CTX_set_cipher_list(context, TLS_DEFAULT_CIPHERS)) {
        log_error("cannot start OpenSSL");
        SSL_CTX_free(context);
        return 1;
    }
    printf("Cipher suites for tls-ciphersuites (TLS 1.3) and tls-cipher, best first:\n\n");
    suites = SSL_CTX_get_ciphers(context);
    for (int i = 0; i < sk_SSL_CIPHER_num(suites); i++)
        printf("%-32s %s\n", SSL_CIPHER_get_name(sk_SSL_CIPHER_value(suites, i)),
               SSL_CIPHER_get_version(sk_SSL_CIPHER_value(suites, i)));
    SSL_CTX_free(context);
    return 0;
}

int tool_show_groups(void)
{
    EC_builtin_curve curves[256];
    size_t count = EC_get_builtin_curves(curves, ARRAY_SIZE(curves));

    printf("Curves for tls-groups and ecdh-curve:\n\nX25519\nX448\n");
    for (size_t i = 0; i < count && i < ARRAY_SIZE(curves); i++)
        printf("%s\n", OBJ_nid2sn(curves[i].nid));
    return 0;
}

int tool_show_engines(void)
{
    puts("Penstock uses no OpenSSL engine.");
    return 0;
}

static void show_gateway(struct netlink *netlink, const char *title,
                         const struct kernel_route *route)
{
    struct link_facts link;

    if (route->ifindex == 0 || link_ask(netlink, route->ifindex, NULL, &link) < 0)
        printf("%s UNDEF\n", title);
    else
        printf("%s %s IFACE=%s\n", title,
               ip_is_set(&route->gateway) ? ip_text(&route->gateway).text : "ON_LINK", link.name);
}

int tool_show_gateway(const struct config *config)
{
    const struct config_strings *arguments = &config->tool.arguments;
    struct ip_addr target = {{0}};
    struct kernel_route route;
    struct netlink *netlink;

    if (arguments->count > 0 && ip_parse(&target, arguments->items[0]) < 0) {
        log_error("'%s' is not an IP address", arguments->items[0]);
        return 1;
    }
    netlink = netlink_open(NETLINK_ROUTE);
    if (netlink == NULL) {
        log_error("cannot ask the kernel for its routes: %s", strerror(errno));
        return 1;
    }
    if (ip_is_v4(&target)) {
        route_look_up(netlink, &(struct route_question){.to.addr = target}, &route);
        target = (struct ip_addr){{0}};
    } else {
        gateway_find(netlink, AF_INET, 0, 0, &route);
    }
    show_gateway(netlink, "ROUTE_GATEWAY", &route);
    route_look_up(netlink, &(struct route_question){.to.addr = target}, &route);
    show_gateway(netlink, "ROUTE6_GATEWAY", &route);
    netlink_close(netlink);
    return 0;
}

// penstockctl check: reads a configuration as the daemon would, and says whether it would start
// and where its traffic will go. It needs no privilege and changes nothing.
#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/ctl.h"
#include "cli/forecast/forecast.h"
#include "cli/nics/nic.h"
#include "common/messages/msg_dpdk.h"
#include "config/config.h"
#include "control/auth/keyfile.h"

static unsigned error_count, warning_count;

static void print_message(enum log_level level, const char *line)
{
    if (level > LEVEL_WARNING)
        return;
    error_count += level == LEVEL_ERROR;
    warning_count += level == LEVEL_WARNING;
    fprintf(stderr, "%s: %s\n", level == LEVEL_ERROR ? "error" : "warning", line);
}

static void check_key_file(const struct config_blob *blob, enum keyfile_kind kind)
{
    struct keyfile key;
    const char *cause = blob->size > 0 ? keyfile_parse(&key, kind, blob->data, blob->size) : NULL;

    if (cause != NULL)
        log_error("%s: %s", blob->where, cause);
    explicit_bzero(&key, sizeof(key));
}

static void check_key_files(const struct config *config)
{
    struct config_link previous = {0};

    for (unsigned i = 0; i < config->connections.count; i++) {
        const struct config_link *link = &config->connections.items[i];

        if (link->tls_auth.where != previous.tls_auth.where)
            check_key_file(&link->tls_auth, KEYFILE_STATIC);
        if (link->tls_crypt.where != previous.tls_crypt.where)
            check_key_file(&link->tls_crypt, KEYFILE_STATIC);
        if (link->tls_crypt_v2.where != previous.tls_crypt_v2.where)
            check_key_file(&link->tls_crypt_v2,
                           config->tls.server ? KEYFILE_CRYPT_V2_SERVER : KEYFILE_CRYPT_V2_CLIENT);
        if (link->tls_auth.where != previous.tls_auth.where && link->tls_auth.path != NULL &&
            config->data.auth == DIGEST_NONE)
            log_error("%s: it needs a digest, and `auth` is none", link->tls_auth.where);
        previous = *link;
    }
    check_key_file(&config->data.secret, KEYFILE_STATIC);
    check_key_file(&config->login.token_secret, KEYFILE_AUTH_TOKEN);
}

static void forecast(const struct config *config)
{
    if (config->tls.server != config->tls.client)
        forecast_tls(config);
    check_key_files(config);
    forecast_host(config);
    forecast_devices(config);
    forecast_sockets(config);
    forecast_scripts(config);
    forecast_plugins(config);
}

static void explain_link(const struct config *config, const struct config_link *link)
{
    bool dpdk = config->dataplane.dpdk_ports.count > 0;

    if (link->remote != NULL)
        printf("  To %s port %u: ", link->remote, link->remote_port);
    else if (link->local != NULL && config->connections.count > 1)
        printf("  On %s port %u: ", link->local, link->local_port);
    else
        printf("  On port %u: ", link->local_port);
    if (link->transport != TRANSPORT_UDP && config->server.enabled && config->connections.count > 1)
        puts("kernel sockets, because only the kernel speaks TCP.");
    else if (link->transport != TRANSPORT_UDP)
        puts(
            "kernel sockets, because only the kernel speaks TCP. Use 'proto udp' for the fast path.");
    else if (link->proxy.kind != PROXY_NONE)
        puts("kernel sockets, because the packets go through a SOCKS proxy.");
    else if (config->dataplane.mode == DATAPLANE_SOCKET && !dpdk)
        puts("kernel sockets, because of 'dataplane socket'.");
    else if (config->dataplane.mode == DATAPLANE_SOCKET)
        puts(
            "the fast path on the DPDK ports; kernel sockets elsewhere, because of 'dataplane socket'.");
    else
        printf("the fast path (%sAF_XDP), %s.\n", dpdk ? "DPDK or " : "",
               config->dataplane.mode == DATAPLANE_XDP
                   ? "or else the daemon will not start"
                   : "or kernel sockets where XDP cannot attach");
}

static void explain_drivers(const struct config *config)
{
    struct nic *nics;
    int count = nic_list(&nics);

    for (int i = 0; i < count; i++)
        if (nics[i].obstacle[0] && nics[i].use && !forecast_is_dpdk_port(config, nics[i].interface))
            printf("  Through %s: %s, because %s.\n", nics[i].interface,
                   config->dataplane.mode == DATAPLANE_XDP ? "generic XDP" : "kernel sockets",
                   nics[i].obstacle);
    free(nics);
}

static void explain_dpdk_port(const struct config_dpdk_port *port)
{
    printf("  Through %s: DPDK, on %s", port->name, port->devices[0]);
    if (port->bond != BOND_NONE)
        printf(" and %s, %s", port->devices[1],
               port->bond == BOND_LACP ? "joined by LACP" : "one at a time");
    puts(".");
    for (unsigned i = 0; i < 2; i++) {
        bool has_address = false;

        for (unsigned j = 0; j < port->addresses.count; j++)
            has_address |= ip_is_v4(&port->addresses.items[j].addr) == (i == 0);
        if (ip_is_set(&port->gateways[i]))
            printf("    Its IPv%d gateway is %s.\n", i ? 6 : 4, ip_text(&port->gateways[i]).text);
        else if (has_address)
            printf("    It has no IPv%d gateway: for peers beyond its own networks, add "
                   "'dpdk-gateway %s ADDRESS'.\n",
                   i ? 6 : 4, port->name);
    }
}

static void explain_interfaces(const struct config *config)
{
    struct ifaddrs *all;

    for (unsigned i = 0; i < config->dataplane.dpdk_ports.count; i++)
        explain_dpdk_port(&config->dataplane.dpdk_ports.items[i]);
    if (config->dataplane.mode == DATAPLANE_SOCKET || getifaddrs(&all) < 0)
        return;
    for (const struct ifaddrs *one = all; one != NULL; one = one->ifa_next) {
        const struct sockaddr_ll *link = (const struct sockaddr_ll *)one->ifa_addr;

        if ((link != NULL && link->sll_family != AF_PACKET) || !(one->ifa_flags & IFF_UP) ||
            (one->ifa_flags & IFF_LOOPBACK) || forecast_is_dpdk_port(config, one->ifa_name))
            continue;
        if (link == NULL || link->sll_hatype != ARPHRD_ETHER)
            printf("  Through %s: kernel sockets, because it is not Ethernet.\n", one->ifa_name);
    }
    freeifaddrs(all);
    explain_drivers(config);
}

static bool is_stacked(const struct config *config, const char *interface)
{
    struct driver driver;

    driver_describe(&driver, interface);
    return driver.stacked && !driver.vlan && !forecast_is_dpdk_port(config, interface);
}

static void explain_bypass(const struct config *config, const char *prefix, const char *interface)
{
    printf("  To and from %s on %s: %s.\n", prefix, interface,
           is_stacked(config, interface)
               ? "through the kernel, because bypass needs a NIC or a VLAN on one"
               : "inside the dataplane, past the firewall and NAT");
}

static void explain_flow_offload(const struct config *config, const char *interface)
{
    printf("  Busy TCP and UDP connections through %s: %s.\n", interface,
           is_stacked(config, interface)
               ? "through the kernel, because flow-offload needs a NIC or a VLAN on one"
               : "inside the dataplane, once the firewall has accepted them");
}

static void explain(const struct config *config)
{
    bool fast = false;

    if (config->tunnel.topology_assumed)
        puts("Addresses:\n  With no topology line, net30 is assumed, as in OpenVPN 2.6. For a file "
             "from 2.7, add 'topology subnet'.");
    puts("Data packets:");
    for (unsigned i = 0; i < config->connections.count; i++) {
        const struct config_link *link = &config->connections.items[i];

        explain_link(config, link);
        fast |= link->transport == TRANSPORT_UDP && link->proxy.kind == PROXY_NONE;
    }
    if (fast &&
        (config->dataplane.mode != DATAPLANE_SOCKET || config->dataplane.dpdk_ports.count > 0)) {
        explain_interfaces(config);
        puts(
            "  Kernel sockets also carry incoming IP fragments, a peer's first packets after it moves,\n"
            "  and all packets to a port that this host's firewall redirects.");
    }
    printf("Decrypted packets:\n  Through the kernel's %s device, and so its firewall and NAT.\n",
           config->tunnel.tap ? "TAP" : "TUN");
    if (config->server.client_to_client)
        puts("  Between clients: inside the dataplane, past the firewall.");
    for (unsigned i = 0; i < config->dataplane.bypass.count; i++)
        explain_bypass(config, prefix_text(&config->dataplane.bypass.items[i].prefix).text,
                       config->dataplane.bypass.items[i].interface);
    for (unsigned i = 0; i < config->dataplane.flow_offload.count; i++)
        explain_flow_offload(config, config->dataplane.flow_offload.items[i]);
}

// Every other argument is the daemon's. Returns how many are left.
static int take_elsewhere(int argc, char **argv)
{
    int kept = 1;

    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--elsewhere") == 0)
            forecast_host_level = LEVEL_WARNING;
        else
            argv[kept++] = argv[i];
    }
    argv[kept] = NULL;
    return kept;
}

int ctl_check(int argc, char **argv)
{
    struct config *config;
    int error;

    argc = take_elsewhere(argc, argv);
    if (argc < 2)
        return CTL_USAGE;
    log_set_sink(print_message);
    error = config_check(&config, argc, argv);
    config_log_messages(config);
    if (error == 0 && config->tool.kind != TOOL_NONE)
        log_error("these options run a tool, and describe no tunnel");
    if (config != NULL && config->connections.count > 0)
        forecast(config);
    if (error == 0 && error_count == 0)
        explain(config);
    config_free(config);
    printf("%u error%s, %u warning%s\n", error_count, error_count == 1 ? "" : "s", warning_count,
           warning_count == 1 ? "" : "s");
    return error < 0 || error_count > 0;
}

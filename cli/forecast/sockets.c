// The addresses and ports that the daemon binds.
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/forecast/forecast.h"
#include "cli/forecast/holder.h"
#include "common/util.h"

// The columns of /proc/net/tcp and its kin.
enum {
    COLUMN_LOCAL = 1,
    COLUMN_STATE = 3,
    COLUMN_INODE = 9,
    COLUMN_COUNT,
};

struct wanted_port {
    const char *directive;
    bool tcp;
    struct endpoint local; // an unset address is IPv6's wildcard
    bool ipv6_only;
};

static bool look_up(struct endpoint *found, const char *name, int family)
{
    struct addrinfo hints = {.ai_family = family, .ai_socktype = SOCK_DGRAM}, *list;

    if (getaddrinfo(name, NULL, &hints, &list) != 0)
        return false;
    endpoint_from_sockaddr(found, list->ai_addr, list->ai_addrlen);
    freeaddrinfo(list);
    return true;
}

static bool is_wildcard(const struct ip_addr *addr)
{
    return !ip_is_set(addr) || (ip_is_v4(addr) && ip_to_v4(addr) == 0);
}

static bool is_on_dpdk_port(const struct config *config, const struct ip_addr *addr)
{
    for (unsigned i = 0; i < config->dataplane.dpdk_ports.count; i++) {
        const struct config_dpdk_port *port = &config->dataplane.dpdk_ports.items[i];

        for (unsigned j = 0; j < port->addresses.count; j++)
            if (ip_equal(&port->addresses.items[j].addr, addr))
                return true;
    }
    return false;
}

// The kernel is asked, with no port, since sysctls and local routes count as addresses do.
static void check_address(const struct config *config, const struct wanted_port *wanted)
{
    struct endpoint local = {.addr = wanted->local.addr, .scope = wanted->local.scope};
    const char *device = config->socket.bind_dev;
    struct sockaddr_storage address;
    int family = ip_family(&local.addr), fd;
    socklen_t size = endpoint_to_sockaddr(&local, family, &address);

    if (is_on_dpdk_port(config, &local.addr))
        return;
    fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        host_fault("%s %s: %s", wanted->directive, ip_text(&local.addr).text, strerror(errno));
        return;
    }
    setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int));
    if (device && strcmp(wanted->directive, "local") == 0)
        setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device, (socklen_t)strlen(device));
    if (bind(fd, (struct sockaddr *)&address, size) < 0)
        host_fault("%s %s: %s", wanted->directive, ip_text(&local.addr).text,
                   errno == EADDRNOTAVAIL ? "this machine has no such address" : strerror(errno));
    close(fd);
}

// The address is written as 32-bit numbers, each in the host's byte order.
static struct endpoint parse_bound(const char *text)
{
    size_t count = strcspn(text, ":") / 8;
    uint32_t words[4] = {0};

    for (size_t i = 0; i < count && i < ARRAY_SIZE(words); i++) {
        char digits[9] = "";

        memcpy(digits, text + 8 * i, 8);
        words[i] = (uint32_t)strtoul(digits, NULL, 16);
    }
    return (struct endpoint){.addr = ip_from_bytes(count == 1 ? AF_INET : AF_INET6, words),
                             .port = (uint16_t)strtoul(text + 8 * count + 1, NULL, 16)};
}

// The table does not say whether another's IPv6 wildcard takes IPv4 too, so that is not counted.
static bool collides(const struct wanted_port *wanted, const struct endpoint *bound)
{
    const struct ip_addr *ours = &wanted->local.addr, *theirs = &bound->addr;

    if (wanted->local.port != bound->port)
        return false;
    if (ip_is_v4(ours) != ip_is_v4(theirs))
        return !ip_is_set(ours) && !wanted->ipv6_only;
    return is_wildcard(ours) || is_wildcard(theirs) || ip_equal(ours, theirs);
}

// Returns the inode of a socket in the way, or 0.
static unsigned long search_table(const struct wanted_port *wanted, const char *path)
{
    FILE *table = fopen(path, "re");
    unsigned long inode = 0;
    char line[256];

    while (table && !inode && fgets(line, sizeof(line), table)) {
        char *columns[COLUMN_COUNT], *rest;

        for (int i = 0; i < COLUMN_COUNT; i++)
            columns[i] = strtok_r(i ? NULL : line, " ", &rest);
        if (!columns[COLUMN_INODE] || !strchr(columns[COLUMN_LOCAL], ':') ||
            (wanted->tcp && strtol(columns[COLUMN_STATE], NULL, 16) != TCP_LISTEN))
            continue;

        struct endpoint bound = parse_bound(columns[COLUMN_LOCAL]);

        if (collides(wanted, &bound))
            inode = strtoul(columns[COLUMN_INODE], NULL, 10);
    }
    if (table)
        fclose(table);
    return inode;
}

// To bind it, however briefly, could make a daemon fail that is starting just then.
static void check_port(const struct config *config, const struct wanted_port *wanted)
{
    unsigned long inode = search_table(wanted, wanted->tcp ? "/proc/net/tcp" : "/proc/net/udp");
    char what[64], trace[32];

    if (!inode)
        inode = search_table(wanted, wanted->tcp ? "/proc/net/tcp6" : "/proc/net/udp6");
    if (!inode)
        return;
    snprintf(what, sizeof(what), "%s: %s port %u", wanted->directive, wanted->tcp ? "TCP" : "UDP",
             wanted->local.port);
    snprintf(trace, sizeof(trace), "ino:\t%lu", inode);
    holder_report(config, what, trace);
}

static struct wanted_port check_link(const struct config *config, const struct config_link *link)
{
    struct wanted_port wanted = {link->local ? "local" : "port", link->transport != TRANSPORT_UDP,
                                 .ipv6_only = link->ipv6_only};

    if (!link->local) {
        if (link->family != AF_INET6)
            wanted.local.addr = ip_from_v4(0);
    } else if (look_up(&wanted.local, link->local, link->family)) {
        check_address(config, &wanted);
    } else {
        host_fault("local %s: cannot resolve that name", link->local);
        return wanted;
    }
    wanted.local.port = link->local_port;
    // With bind-dev, each interface or VRF has ports of its own.
    if (!config->socket.bind_dev)
        check_port(config, &wanted);
    return wanted;
}

static struct wanted_port check_management(const struct config *config)
{
    const struct config_management *management = &config->management;
    struct wanted_port wanted = {"management", true};

    if (!management->address || management->unix_socket ||
        strcmp(management->address, "tunnel") == 0)
        return wanted;
    if (!look_up(&wanted.local, management->address, AF_INET) &&
        !look_up(&wanted.local, management->address, AF_INET6)) {
        host_fault("management %s: cannot resolve that name", management->address);
    } else if (!management->connect_out) {
        wanted.local.port = management->port;
        check_address(config, &wanted);
        check_port(config, &wanted);
    }
    return wanted;
}

static void check_apart(const struct wanted_port *one, const struct wanted_port *other)
{
    if (one->tcp && other->tcp && one->local.port &&
        (collides(one, &other->local) || collides(other, &one->local)))
        log_error("%s and %s both need TCP port %u", one->directive, other->directive,
                  one->local.port);
}

static bool binds_alike(const struct config_link *a, const struct config_link *b)
{
    return a->bind == b->bind && a->local == b->local && a->local_port == b->local_port &&
           a->transport == b->transport;
}

void forecast_sockets(const struct config *config)
{
    struct wanted_port management = check_management(config);
    struct wanted_port metrics = {"metrics", true, config->dataplane.metrics};
    const char *share = config->server.port_share_host;

    // It may listen on an address that does not exist yet.
    if (metrics.local.port)
        check_port(config, &metrics);
    check_apart(&management, &metrics);
    for (unsigned i = 0; i < config->connections.count; i++) {
        const struct config_link *link = &config->connections.items[i];

        if (link->bind && (i == 0 || !binds_alike(link, link - 1))) {
            struct wanted_port tunnel = check_link(config, link);

            check_apart(&tunnel, &management);
            check_apart(&tunnel, &metrics);
        }
    }
    if (share && !look_up(&(struct endpoint){0}, share, AF_UNSPEC))
        host_fault("port-share %s: cannot resolve that name", share);
}

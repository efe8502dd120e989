// --show-gateway: the best route to each family's default, or to one IPv6 address.
#include <net/route.h>
#include <stdio.h>
#include <stdlib.h>

#include "config/tools.h"

#define MAX_COLUMNS 11

struct route {
    struct ip_prefix prefix;
    struct ip_addr gateway;
    unsigned long metric, flags;
    char interface[32];
};

static struct ip_addr parse_ipv4_column(const char *text)
{
    uint32_t bytes = (uint32_t)strtoul(text, NULL, 16);

    return ip_from_bytes(AF_INET, &bytes);
}

static struct ip_addr parse_ipv6_column(const char *text)
{
    struct ip_addr addr = {{0}};

    for (size_t i = 0; i < sizeof(addr.bytes) && 2 * i + 1 < strlen(text); i++)
        addr.bytes[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    return addr;
}

static bool parse_route(char *line, bool ipv4, struct route *route)
{
    char *column[MAX_COLUMNS], *rest;
    unsigned count = 0;
    struct ip_addr mask;

    while (count < MAX_COLUMNS &&
           (column[count] = strtok_r(count == 0 ? line : NULL, " \t\n", &rest)) != NULL)
        count++;
    if (count < MAX_COLUMNS - 1 || strcmp(column[0], "Iface") == 0)
        return false;
    mask = parse_ipv4_column(column[7]);
    if (ipv4)
        *route = (struct route){{parse_ipv4_column(column[1]), netmask_length(ip_to_v4(&mask))},
                                parse_ipv4_column(column[2]),
                                strtoul(column[6], NULL, 10),
                                strtoul(column[3], NULL, 16)};
    else
        *route = (struct route){{parse_ipv6_column(column[0]), strtoul(column[1], NULL, 16)},
                                parse_ipv6_column(column[4]),
                                strtoul(column[5], NULL, 16),
                                strtoul(column[8], NULL, 16)};
    snprintf(route->interface, sizeof(route->interface), "%s", column[ipv4 ? 0 : 9]);
    return (route->flags & (RTF_UP | RTF_REJECT)) == RTF_UP;
}

// With no target, only a default route will do.
static void show_family(bool ipv4, const struct ip_addr *target)
{
    FILE *table = fopen(ipv4 ? "/proc/net/route" : "/proc/net/ipv6_route", "re");
    const char *title = ipv4 ? "ROUTE_GATEWAY" : "ROUTE6_GATEWAY";
    struct route best = {0}, route;
    char line[256];

    while (table != NULL && fgets(line, sizeof(line), table) != NULL) {
        if (!parse_route(line, ipv4, &route) ||
            !(route.prefix.length == 0 ||
              (target != NULL && prefix_contains(&route.prefix, target))))
            continue;
        if (best.flags == 0 || route.prefix.length > best.prefix.length ||
            (route.prefix.length == best.prefix.length && route.metric < best.metric))
            best = route;
    }
    if (table != NULL)
        fclose(table);
    if (best.flags == 0)
        printf("%s UNDEF\n", title);
    else
        printf("%s %s IFACE=%s\n", title,
               best.flags & RTF_GATEWAY ? ip_text(&best.gateway).text : "ON_LINK", best.interface);
}

int tool_show_gateway(const struct config *config)
{
    const struct config_strings *arguments = &config->tool.arguments;
    struct ip_addr target;

    if (arguments->count > 0 && (ip_parse(&target, arguments->items[0]) < 0 || ip_is_v4(&target))) {
        log_error("'%s' is not an IPv6 address", arguments->items[0]);
        return 1;
    }
    show_family(true, NULL);
    show_family(false, arguments->count > 0 ? &target : NULL);
    return 0;
}

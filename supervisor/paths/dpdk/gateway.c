// Each gateway is the default route of a table of the mirror's own, and the main table's last
// resort. Rules come in pairs: the first keeps every route of the main table but its default, and
// the second leads to the mirror's table.
#include "supervisor/paths/dpdk/gateway.h"

#include <errno.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "kernel/link.h"
#include "kernel/route.h"
#include "kernel/rule.h"

#define PROTOCOL 195
#define FIRST_TABLE 1950000 // this and the metric, plus the mirror's index
#define FIRST_METRIC 100000 // NetworkManager's stay below it
#define PRIORITY_OF_SOURCES 32761
#define PRIORITY_OF_REMOTE 32763
#define RULES_AT_ONCE 256

static const struct ip_addr *gateway_for(const struct gateways *gateways,
                                         const struct ip_addr *addr)
{
    const struct ip_addr *via = &gateways->via[!ip_is_v4(addr)];

    return ip_is_set(via) ? via : NULL;
}

static bool has_any(const struct gateways *gateways)
{
    return ip_is_set(&gateways->via[0]) || ip_is_set(&gateways->via[1]);
}

static int unless_there(int error)
{
    return error == -EEXIST ? 0 : error;
}

// As with a cloud's addresses of /32.
static bool is_off_the_networks(const struct gateways *gateways, const struct ip_addr *via)
{
    static const struct ip_prefix link_local = {{{0xfe, 0x80}}, 10};

    for (unsigned i = 0; i < gateways->address_count; i++)
        if (prefix_contains(&gateways->addresses[i], via))
            return false;
    return !prefix_contains(&link_local, via);
}

static int add_routes(const struct gateways *gateways, struct netlink *netlink,
                      const struct ip_addr *via)
{
    struct kernel_route route = {.prefix = prefix_of_host(via),
                                 .ifindex = gateways->ifindex,
                                 .table = RT_TABLE_MAIN,
                                 .metric = FIRST_METRIC + gateways->ifindex,
                                 .protocol = PROTOCOL};
    int error = is_off_the_networks(gateways, via) ? route_add(netlink, &route, true) : 0;

    route.prefix = (struct ip_prefix){ip_is_v4(via) ? ip_from_v4(0) : (struct ip_addr){{0}}};
    route.gateway = *via;
    if (!unless_there(error))
        error = route_add(netlink, &route, true);
    route.table = FIRST_TABLE + gateways->ifindex;
    return unless_there(unless_there(error) ? error : route_add(netlink, &route, true));
}

static struct address_rule first_of_pair(struct address_rule rule)
{
    rule.priority--;
    rule.table = RT_TABLE_MAIN;
    rule.no_default = true;
    return rule;
}

static int add_pair(const struct gateways *gateways, struct netlink *netlink,
                    struct address_rule rule)
{
    rule.table = FIRST_TABLE + gateways->ifindex;
    rule.protocol = PROTOCOL;

    struct address_rule first = first_of_pair(rule);
    int error = unless_there(rule_add(netlink, &first));

    return error ? error : unless_there(rule_add(netlink, &rule));
}

// The rules for a remote hold only while a socket has no address yet, so a connection from there
// to another of the host's addresses is still answered as before.
static int add_rules(const struct gateways *gateways, struct netlink *netlink,
                     const struct ip_addr *own)
{
    struct address_rule call = {ip_is_v4(own) ? ip_from_v4(0) : *own, gateways->remote,
                                PRIORITY_OF_REMOTE, .finds_source = !ip_is_v4(own)};
    int error =
        add_pair(gateways, netlink, (struct address_rule){*own, .priority = PRIORITY_OF_SOURCES});

    if (error || !ip_is_set(&call.to) || ip_is_v4(&call.to) != ip_is_v4(own))
        return error;
    return add_pair(gateways, netlink, call);
}

static int add_all(const struct gateways *gateways, struct netlink *netlink)
{
    int error = 0;

    for (size_t i = 0; i < ARRAY_SIZE(gateways->via) && !error; i++)
        if (ip_is_set(&gateways->via[i]))
            error = add_routes(gateways, netlink, &gateways->via[i]);
    for (unsigned i = 0; i < gateways->address_count && !error; i++)
        if (gateway_for(gateways, &gateways->addresses[i].addr))
            error = add_rules(gateways, netlink, &gateways->addresses[i].addr);
    return error;
}

// Deletes the mirror's own pairs from a priority on, and any that a killed daemon has left.
static void delete_rules(const struct gateways *gateways, struct netlink *netlink, uint32_t least)
{
    struct address_rule rules[RULES_AT_ONCE];
    unsigned count = rule_list(netlink, PROTOCOL, rules, RULES_AT_ONCE);

    for (const struct address_rule *rule = rules; rule < rules + count; rule++) {
        struct address_rule first = first_of_pair(*rule);
        uint32_t ifindex = rule->table - FIRST_TABLE;
        struct link_facts link;

        if (rule->table > FIRST_TABLE &&
            (ifindex == gateways->ifindex ? rule->priority >= least
                                          : link_ask(netlink, ifindex, NULL, &link) == -ENODEV)) {
            rule_delete(netlink, rule);
            rule_delete(netlink, &first);
        }
    }
}

static void recall_remote(struct gateways *gateways, struct netlink *netlink)
{
    struct address_rule rules[RULES_AT_ONCE];
    unsigned count = rule_list(netlink, PROTOCOL, rules, RULES_AT_ONCE);

    for (unsigned i = 0; i < count; i++)
        if (rules[i].table == FIRST_TABLE + gateways->ifindex && ip_is_set(&rules[i].to))
            gateways->remote = rules[i].to;
}

int gateways_open(struct gateways *gateways, struct netlink *netlink, uint32_t ifindex,
                  const struct paths_dpdk_port *settings, bool fresh)
{
    size_t size = settings->address_count * sizeof(*settings->addresses);

    *gateways = (struct gateways){ifindex, {settings->gateways[0], settings->gateways[1]}};
    if (!has_any(gateways))
        return 0;
    gateways->addresses = malloc(size);
    if (!gateways->addresses) {
        log_error("dpdk-gateway %s: out of memory", settings->about.name);
        return -ENOMEM;
    }
    memcpy(gateways->addresses, settings->addresses, size);
    gateways->address_count = settings->address_count;
    if (!fresh) {
        recall_remote(gateways, netlink);
        return 0;
    }
    delete_rules(gateways, netlink, 0);

    int error = add_all(gateways, netlink);

    if (error)
        log_error("dpdk-gateway %s: cannot add its routes and rules: %s", settings->about.name,
                  netlink_error(netlink));
    return error;
}

void gateways_restore(const struct gateways *gateways, struct netlink *netlink)
{
    add_all(gateways, netlink);
}

bool gateways_aim(struct gateways *gateways, struct netlink *netlink, const struct ip_addr *remote)
{
    struct ip_addr wanted =
        remote && gateway_for(gateways, remote) ? *remote : (struct ip_addr){{0}};

    if (!ip_equal(&wanted, &gateways->remote)) {
        gateways->remote = wanted;
        delete_rules(gateways, netlink, PRIORITY_OF_REMOTE);
        add_all(gateways, netlink);
    }
    return ip_is_set(&wanted);
}

// The routes go with the mirror.
void gateways_close(struct gateways *gateways, struct netlink *netlink)
{
    if (has_any(gateways))
        delete_rules(gateways, netlink, 0);
    free(gateways->addresses);
}

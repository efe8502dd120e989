// The `bypass` directive: rules for what comes from a LAN, and next hops for what goes to it.
#include "supervisor/paths/bypass.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "supervisor/paths/bypass_rules.h"
#include "supervisor/paths/state.h"

#define MAX_HOPS 16384
#define UNANSWERED_MS 5000 // how long a destination with no next hop is remembered

struct lan {
    struct paths_bypass settings;
    unsigned ifindex;                  // 0 while it has no open port
    char hindrance[PATHS_REASON_SIZE]; // as last logged
};

struct hop {
    struct ip_addr destination; // first, for compare()
    struct path path;
    TAILQ_ENTRY(hop) by_age;
    uint64_t wanted_ms;
};

struct bypass_routes {
    void *hops; // a tsearch() tree
    TAILQ_HEAD(, hop) oldest_first;
    unsigned hop_count;
    struct bypass_rule rules[STEER_MAX_RULES]; // as last sent
    struct bypass_rule draft[STEER_MAX_RULES];
    size_t rule_count;
    uint32_t mtu;
    unsigned port_serial;
    bool warned;
    unsigned lan_count;
    struct lan lans[];
};

static int compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct ip_addr));
}

// With `ifindex` 0, on any interface.
static bool on_lan(const struct bypass_routes *bypass, const struct ip_addr *addr, unsigned ifindex)
{
    for (const struct lan *lan = bypass->lans; lan < bypass->lans + bypass->lan_count; lan++)
        if (lan->ifindex && (!ifindex || lan->ifindex == ifindex) &&
            prefix_contains(&lan->settings.prefix, addr))
            return true;
    return false;
}

static void announce_hop(struct paths *paths, struct path *path)
{
    struct msg_bypass_hop message = {CONTAINER_OF(path, struct hop, path)->destination, path->hop};

    ipc_send(paths->dataplane, MSG_BYPASS_HOP, &message, sizeof(message));
}

static void forget_hop(struct paths *paths, struct hop *hop)
{
    struct bypass_routes *bypass = paths->bypass;

    path_block(paths, &hop->path);
    path_remove(paths, &hop->path);
    tdelete(hop, &bypass->hops, compare);
    TAILQ_REMOVE(&bypass->oldest_first, hop, by_age);
    bypass->hop_count--;
    free(hop);
}

static void refresh_hop(struct paths *paths, struct path *path)
{
    struct hop *hop = CONTAINER_OF(path, struct hop, path);
    struct kernel_route route;

    if (route_get(paths, &(struct endpoint){.addr = hop->destination}, NULL, &route) == 0 &&
        route.ifindex && on_lan(paths->bypass, &hop->destination, route.ifindex))
        path_follow(paths, path, &route);
    else
        path_block(paths, path);
    if (path->hop.port == PORT_NONE && clock_ms() - hop->wanted_ms > UNANSWERED_MS)
        forget_hop(paths, hop);
}

static void add_hop(struct paths *paths, const struct ip_addr *destination)
{
    struct bypass_routes *bypass = paths->bypass;
    struct hop *hop = malloc(sizeof(*hop));

    if (!hop)
        return;
    *hop = (struct hop){.destination = *destination,
                        .path = {.refresh = refresh_hop, .announce = announce_hop},
                        .wanted_ms = clock_ms()};
    if (!tsearch(hop, &bypass->hops, compare)) {
        free(hop);
        return;
    }
    if (bypass->hop_count == MAX_HOPS)
        forget_hop(paths, TAILQ_FIRST(&bypass->oldest_first));
    TAILQ_INSERT_TAIL(&bypass->oldest_first, hop, by_age);
    bypass->hop_count++;
    path_add(paths, &hop->path);
    refresh_hop(paths, &hop->path);
}

void bypass_on_hop_wanted(void *context, struct ipc_message *message)
{
    const struct ip_addr *destination = message->body;
    struct paths *paths = context;

    if (!paths->bypass || !on_lan(paths->bypass, destination, 0))
        return;

    struct hop **known = tfind(destination, &paths->bypass->hops, compare);

    if (!known) {
        add_hop(paths, destination);
        return;
    }
    (*known)->wanted_ms = clock_ms();
    if ((*known)->path.hop.port != PORT_NONE)
        announce_hop(paths, &(*known)->path);
}

static bool is_first_on_interface(const struct bypass_routes *bypass, const struct lan *lan)
{
    const struct lan *first = bypass->lans;

    while (strcmp(first->settings.interface, lan->settings.interface) != 0)
        first++;
    return first == lan;
}

static void report(struct bypass_routes *bypass, struct lan *lan, const char *hindrance)
{
    if (hindrance[0] && strcmp(hindrance, lan->hindrance) != 0 &&
        is_first_on_interface(bypass, lan))
        log_warning("bypass %s: %s", lan->settings.interface, hindrance);
    snprintf(lan->hindrance, sizeof(lan->hindrance), "%s", hindrance);
}

// Where a tag can go unseen, another VLAN's frames would pass for this LAN's.
static bool sees_tags(struct paths *paths, struct lan *lan, struct path_port *port,
                      const struct link *carrier)
{
    char remedy[64], hindrance[PATHS_REASON_SIZE] = "";
    const char *name = carrier->is.name;

    if (!port->dpdk && !port->reads_tags &&
        driver_strips_tags(&carrier->driver, name, remedy, sizeof(remedy)))
        snprintf(hindrance, sizeof(hindrance),
                 "%s hides VLAN tags from XDP, so packets from this LAN take the kernel%s%s%s",
                 name, remedy[0] ? "; run `" : "", remedy, remedy[0] ? "`" : "");
    report(paths->bypass, lan, hindrance);
    return !hindrance[0];
}

// Such a device filters and chooses among its members for each frame.
static bool is_stacked(struct paths *paths, struct lan *lan, const struct link *carrier)
{
    char hindrance[PATHS_REASON_SIZE];
    struct driver driver;

    driver_describe(&driver, carrier->is.name);
    if (!driver.stacked)
        return false;
    snprintf(hindrance, sizeof(hindrance),
             "this LAN's packets take the kernel and meet its firewall, because %s is a %s device; "
             "name a NIC, or a VLAN on one",
             carrier->is.name, driver.name);
    report(paths->bypass, lan, hindrance);
    return true;
}

// Returns 1 after filling in `rule`, 0 if there is none for now, or a negative errno.
static int describe_lan(struct paths *paths, struct lan *lan, bool required,
                        struct bypass_rule *rule)
{
    struct link *link = link_get_by_name(paths, lan->settings.interface);
    struct link *carrier = link ? link_carrier(paths, link) : NULL;

    lan->ifindex = 0;
    if (!link || is_stacked(paths, lan, carrier))
        return 0;

    struct path_port *port = port_for_link(paths, carrier, required);

    if (!port)
        return carrier->is.up ? -ENODEV : 0;
    if (port->state != PORT_OPEN || !link->is.up)
        return 0;
    lan->ifindex = link->is.ifindex;
    *rule = (struct bypass_rule){.kind = BYPASS_LAN,
                                 .prefix = prefix_network(&lan->settings.prefix),
                                 .port = (uint16_t)port->about.port,
                                 .vlan = carrier == link ? 0 : link->is.vlan};
    if (!sees_tags(paths, lan, port, carrier))
        rule->vlan = BYPASS_NO_TAG_FITS;
    memcpy(rule->mac, link->is.mac, MAC_SIZE);
    return 1;
}

static void warn_once(struct bypass_routes *bypass, int error)
{
    if (!bypass->warned)
        log_warning("bypass: packets from the LAN take the kernel: %s",
                    error == -E2BIG ? "there are too many routes" : strerror(-error));
    bypass->warned = true;
}

static size_t describe_routes(struct paths *paths, struct bypass_rule *rules, size_t room)
{
    struct table_route *routes;
    int count = routes_dump(paths, &routes);

    if (count >= 0)
        count = bypass_rules_from_routes(routes, (size_t)count, paths->tunnel, rules, room);
    free(routes);
    if (count >= 0)
        return (size_t)count;
    warn_once(paths->bypass, count);
    return 0;
}

static void publish(struct paths *paths, size_t count, uint32_t mtu)
{
    struct bypass_routes *bypass = paths->bypass;
    size_t size = count * sizeof(*bypass->rules);

    if (count == bypass->rule_count && mtu == bypass->mtu &&
        paths->port_serial == bypass->port_serial &&
        memcmp(bypass->draft, bypass->rules, size) == 0)
        return;
    memcpy(bypass->rules, bypass->draft, size);
    bypass->rule_count = count;
    bypass->mtu = mtu;
    bypass->port_serial = paths->port_serial;
    ipc_send_message(
        paths->dataplane,
        &(struct ipc_message){.type = MSG_BYPASS_RULES, .tail = bypass->rules, .tail_size = size});

    int error =
        paths->steering ? steering_set_bypass(paths->steering, bypass->rules, count, mtu) : 0;

    if (error)
        warn_once(bypass, error);
}

int bypass_refresh(struct paths *paths, bool required)
{
    struct bypass_routes *bypass = paths->bypass;
    size_t count = 0;

    if (!bypass)
        return 0;
    for (unsigned i = 0; i < bypass->lan_count; i++) {
        int described = describe_lan(paths, &bypass->lans[i], required, &bypass->draft[count]);

        if (described < 0 && required)
            return described;
        count += described > 0;
    }

    const struct link *tunnel = link_get(paths, paths->tunnel);

    if (count && tunnel)
        count += describe_routes(paths, bypass->draft + count, STEER_MAX_RULES - count);
    publish(paths, count, tunnel ? tunnel->is.mtu : 0);
    return 0;
}

static int adopt(struct paths *paths, const struct paths_bypass *lans, unsigned count)
{
    struct bypass_routes *bypass = calloc(1, sizeof(*bypass) + count * sizeof(struct lan));

    if (!bypass) {
        log_error("bypass: out of memory");
        return -ENOMEM;
    }
    paths->bypass = bypass;
    TAILQ_INIT(&bypass->oldest_first);
    bypass->lan_count = count;
    for (unsigned i = 0; i < count; i++) {
        bypass->lans[i].settings = lans[i];
        log_warning("bypass %s %s: traffic between the tunnel and this network skips the host's "
                    "firewall and NAT",
                    lans[i].interface, prefix_text(&lans[i].prefix).text);
        if (!link_get_by_name(paths, lans[i].interface))
            log_warning("bypass %s: no such interface; waiting for it", lans[i].interface);
    }
    return 0;
}

int bypass_open(struct paths *paths, const struct paths_bypass *lans, unsigned count)
{
    if (count > BYPASS_MAX_LINES) {
        log_error("bypass: at most %d lines are possible", BYPASS_MAX_LINES);
        return -E2BIG;
    }
    if (count && adopt(paths, lans, count) < 0)
        return -ENOMEM;
    return bypass_refresh(paths, paths->settings.mode == PATHS_XDP);
}

// Packets take the kernel for the moment in between.
void bypass_replace(struct paths *paths, const struct paths_bypass *lans, unsigned count)
{
    if (paths->bypass)
        publish(paths, 0, 0);
    bypass_free(paths);
    paths->bypass = NULL;
    if (count && adopt(paths, lans, count) == 0)
        bypass_refresh(paths, false);
}

void bypass_forget(struct paths *paths)
{
    struct bypass_routes *bypass = paths->bypass;

    // A new dataplane gets the rules when its ports open, which changes `port_serial`.
    while (bypass && !TAILQ_EMPTY(&bypass->oldest_first))
        forget_hop(paths, TAILQ_FIRST(&bypass->oldest_first));
}

void bypass_free(struct paths *paths)
{
    bypass_forget(paths);
    free(paths->bypass);
}

// Keeps what was read, and knows when to read it again. Nothing is read before it is needed.
#include "supervisor/inspect/inspect.h"

#include <errno.h>
#include <event2/event.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/util.h"
#include "kernel/news.h"
#include "supervisor/inspect/firewall.h"
#include "supervisor/inspect/policies.h"
#include "supervisor/inspect/programs.h"
#include "supervisor/inspect/rules/legacy.h"
#include "supervisor/inspect/rules/nft_mirror.h"
#include "supervisor/inspect/tc.h"

#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>
#include <linux/xfrm.h>

enum source {
    SOURCE_NFTABLES,
    SOURCE_TC,
    SOURCE_LINKS, // a link gets its default qdiscs with no other news
    SOURCE_RULES,
    SOURCE_ROUTES, // only those with a TOS
    SOURCE_XFRM,
    SOURCE_COUNT
};

struct device_findings {
    struct device_findings *next;
    struct inspected_device is;
    struct traffic_control tc;
    char programs[2][INSPECT_REASON_SIZE]; // by direction
};

// What is looked at only once a flow has needed it.
enum topic {
    TOPIC_IPV4,
    TOPIC_IPV6,
    TOPIC_BRIDGE,
    TOPIC_COUNT
};

struct inspector {
    struct event_base *base;
    void (*changed)(void *context);
    void *context;
    struct event *sources[SOURCE_COUNT], *announcement;
    struct netlink *route;
    bool current[SOURCE_COUNT], wanted[TOPIC_COUNT];
    bool forwarding; // a forwarded flow has been asked about
    uint32_t version;
    uint64_t polled_ms;

    struct nft_mirror nftables;
    struct legacy legacy[TOPIC_COUNT];
    struct surveys surveys;
    char netfilter_programs[TOPIC_BRIDGE][2][INSPECT_REASON_SIZE]; // for local flows, and forwarded
    char cgroup_programs[INSPECT_REASON_SIZE];
    struct policies policies;
    struct tos_rules tos_rules;
    struct tos_routes tos_routes;
    struct device_findings *devices;
};

static void advance(struct inspector *inspector)
{
    surveys_clear(&inspector->surveys);
    if (!++inspector->version)
        inspector->version = 1;
}

static void forget_devices(struct inspector *inspector)
{
    while (inspector->devices) {
        struct device_findings *device = inspector->devices;

        inspector->devices = device->next;
        ruleset_clear(&device->tc.rules);
        free(device);
    }
}

static void outdate(struct inspector *inspector, enum source source)
{
    if (source == SOURCE_NFTABLES)
        nft_mirror_outdate(&inspector->nftables);
    if (source == SOURCE_TC || source == SOURCE_LINKS) {
        if (inspector->devices)
            advance(inspector);
        forget_devices(inspector);
    } else if (inspector->current[source]) {
        inspector->current[source] = false;
        advance(inspector);
    }
}

static void read_nftables_news(const struct nlmsghdr *message, void *mirror)
{
    if (!message || nftables_news_adds_meter(message))
        nft_mirror_doubt_sets(mirror);
}

// News is a cue to read again, and what is lost may have said anything.
static void take_news(struct inspector *inspector, enum source source)
{
    if (!news_read(event_get_fd(inspector->sources[source]),
                   source == SOURCE_NFTABLES ? read_nftables_news : NULL, &inspector->nftables))
        return;
    if (source == SOURCE_LINKS)
        nft_mirror_doubt_devices(&inspector->nftables);
    outdate(inspector, source);
    if (source == SOURCE_LINKS && inspector->tos_routes.found) // they go with their link
        outdate(inspector, SOURCE_ROUTES);
    if (source == SOURCE_NFTABLES || source == SOURCE_TC || source == SOURCE_XFRM)
        event_active(inspector->announcement, EV_TIMEOUT, 0);
}

static void on_news(evutil_socket_t fd, short events, void *context)
{
    struct inspector *inspector = context;

    for (enum source source = 0; source < SOURCE_COUNT; source++)
        if (inspector->sources[source] && event_get_fd(inspector->sources[source]) == fd)
            take_news(inspector, source);
}

static void on_announcement(evutil_socket_t fd, short events, void *context)
{
    struct inspector *inspector = context;

    inspector->changed(inspector->context);
}

static void on_nftables_read(void *context)
{
    struct inspector *inspector = context;

    advance(inspector);
    inspector->changed(inspector->context);
}

static bool subscribe(struct inspector *inspector, enum source source)
{
    static const struct {
        int bus;
        uint32_t groups;
    } feeds[] = {
        [SOURCE_NFTABLES] = {NETLINK_NETFILTER, NEWS_GROUP(NFNLGRP_NFTABLES)},
        [SOURCE_TC] = {NETLINK_ROUTE, RTMGRP_TC},
        [SOURCE_LINKS] = {NETLINK_ROUTE, RTMGRP_LINK},
        [SOURCE_RULES] = {NETLINK_ROUTE, RTMGRP_IPV4_RULE | NEWS_GROUP(RTNLGRP_IPV6_RULE)},
        [SOURCE_ROUTES] = {NETLINK_ROUTE, RTMGRP_IPV4_ROUTE},
        [SOURCE_XFRM] = {NETLINK_XFRM, XFRMGRP_POLICY | XFRMGRP_EXPIRE},
    };
    int fd = news_subscribe(feeds[source].bus, feeds[source].groups);
    struct event *event;

    if (fd < 0)
        return errno == EPROTONOSUPPORT; // then there is nothing to read either, for now
    if (source == SOURCE_ROUTES)
        news_only_of_tos(fd);
    event = event_new(inspector->base, fd, EV_READ | EV_PERSIST, on_news, inspector);
    if (event && event_add(event, NULL) == 0) {
        inspector->sources[source] = event;
        return true;
    }
    if (event)
        event_free(event);
    close(fd);
    return false;
}

// Where the kernel could not load a module at the start, somebody may do so later.
static void subscribe_late(struct inspector *inspector, enum source source, const char *module)
{
    if (!inspector->sources[source] && access(module, F_OK) == 0) {
        subscribe(inspector, source);
        outdate(inspector, source);
    }
}

struct inspector *inspector_open(struct event_base *base, void (*changed)(void *context),
                                 void *context)
{
    struct inspector *inspector = calloc(1, sizeof(*inspector));
    bool ready;
    int error;

    if (!inspector)
        return NULL;
    *inspector = (struct inspector){base, changed, context, .version = 1};
    nft_mirror_init(&inspector->nftables, base, on_nftables_read, inspector);
    inspector->legacy[TOPIC_IPV4].family = NFPROTO_IPV4;
    inspector->legacy[TOPIC_IPV6].family = NFPROTO_IPV6;
    inspector->legacy[TOPIC_BRIDGE].family = NFPROTO_BRIDGE;
    inspector->announcement = event_new(base, -1, 0, on_announcement, inspector);
    ready = inspector->announcement && (inspector->route = netlink_open(NETLINK_ROUTE));
    for (enum source source = 0; ready && source < SOURCE_COUNT; source++)
        ready = subscribe(inspector, source);
    if (ready)
        return inspector;
    error = errno;
    inspector_close(inspector);
    errno = error;
    return NULL;
}

void inspector_close(struct inspector *inspector)
{
    if (!inspector)
        return;
    for (enum source source = 0; source < SOURCE_COUNT; source++) {
        int fd = inspector->sources[source] ? event_get_fd(inspector->sources[source]) : -1;

        if (fd >= 0) {
            event_free(inspector->sources[source]);
            close(fd);
        }
    }
    if (inspector->announcement)
        event_free(inspector->announcement);
    for (enum topic topic = 0; topic < TOPIC_COUNT; topic++)
        legacy_clear(&inspector->legacy[topic]);
    nft_mirror_clear(&inspector->nftables);
    surveys_clear(&inspector->surveys);
    policies_clear(&inspector->policies);
    forget_devices(inspector);
    netlink_close(inspector->route);
    free(inspector);
}

// Returns whether that changed it.
static bool replace(char kept[INSPECT_REASON_SIZE], const char now[INSPECT_REASON_SIZE])
{
    bool differs = strcmp(kept, now) != 0;

    memcpy(kept, now, strlen(now) + 1);
    return differs;
}

static bool poll_topic(struct inspector *inspector, enum topic topic)
{
    bool changed = legacy_refresh(&inspector->legacy[topic]);
    char now[INSPECT_REASON_SIZE];

    if (topic == TOPIC_BRIDGE)
        return changed;
    for (unsigned forwarded = 0; forwarded <= inspector->forwarding; forwarded++) {
        programs_on_netfilter(topic == TOPIC_IPV4, forwarded, now);
        changed |= replace(inspector->netfilter_programs[topic][forwarded], now);
    }
    programs_on_cgroup(now);
    return replace(inspector->cgroup_programs, now) || changed;
}

static bool poll_device(struct device_findings *device)
{
    char now[INSPECT_REASON_SIZE];
    bool changed = false;

    for (enum inspected_direction way = INSPECT_IN; way <= INSPECT_OUT; way++) {
        programs_on_device(&device->is, way, now);
        changed |= replace(device->programs[way], now);
    }
    return changed;
}

// Looks at what the kernel does not announce, and gives what could not be read another chance.
static void poll_unannounced(struct inspector *inspector)
{
    bool changed = false, failed = false;

    subscribe_late(inspector, SOURCE_NFTABLES, "/sys/module/nfnetlink");
    subscribe_late(inspector, SOURCE_XFRM, "/sys/module/xfrm_user");
    for (enum topic topic = 0; topic < TOPIC_COUNT; topic++)
        changed |= inspector->wanted[topic] && poll_topic(inspector, topic);
    for (struct device_findings *device = inspector->devices; device; device = device->next) {
        changed |= poll_device(device);
        failed |= device->tc.rules.error != 0;
    }
    if (changed)
        advance(inspector);
    if (failed)
        outdate(inspector, SOURCE_TC);
    if (nft_mirror_is_suspect(&inspector->nftables))
        outdate(inspector, SOURCE_NFTABLES);
    if (inspector->policies.error)
        outdate(inspector, SOURCE_XFRM);
    if (inspector->tos_rules.error)
        outdate(inspector, SOURCE_RULES);
    if (inspector->tos_routes.error)
        outdate(inspector, SOURCE_ROUTES);
}

uint32_t inspector_refresh(struct inspector *inspector)
{
    struct pollfd news[SOURCE_COUNT];
    uint64_t now = clock_ms();

    for (enum source source = 0; source < SOURCE_COUNT; source++) {
        const struct event *event = inspector->sources[source];

        news[source] = (struct pollfd){event ? event_get_fd(event) : -1, POLLIN};
    }
    poll(news, SOURCE_COUNT, 0);
    for (enum source source = 0; source < SOURCE_COUNT; source++)
        if (news[source].revents)
            take_news(inspector, source);
    if (nft_mirror_check_devices(&inspector->nftables))
        outdate(inspector, SOURCE_NFTABLES);
    if (now >= inspector->polled_ms + INSPECT_FRESH_MS) {
        inspector->polled_ms = now;
        poll_unannounced(inspector);
    }
    return inspector->version;
}

// Returns true once for each time that it was outdated.
static bool is_due(struct inspector *inspector, enum source source)
{
    bool due = !inspector->current[source];

    inspector->current[source] = true;
    return due;
}

static struct ruleset *want(struct inspector *inspector, enum topic topic)
{
    if (!inspector->wanted[topic] && poll_topic(inspector, topic))
        advance(inspector);
    inspector->wanted[topic] = true;
    return &inspector->legacy[topic].rules;
}

static void want_forwarding(struct inspector *inspector)
{
    inspector->forwarding = inspector->nftables.forwarding = true;
    outdate(inspector, SOURCE_NFTABLES);
    poll_unannounced(inspector);
}

static void explain(struct finding finding, bool unsure, char reason[INSPECT_REASON_SIZE])
{
    const struct rule *rule = finding.rule;
    char which[40] = "its policy";

    if (rule->handle)
        snprintf(which, sizeof(which), "handle %" PRIu64, rule->handle);
    else if (rule->number)
        snprintf(which, sizeof(which), "rule %" PRIu32, rule->number);
    snprintf(reason, INSPECT_REASON_SIZE, "%s, %s %s%s", rule->chain->label, which, finding.what,
             unsure ? ", among too many rules to try for each peer" : "");
}

static bool find_rule(struct inspector *inspector, const struct inspected_flow *flow,
                      enum topic topic, char reason[INSPECT_REASON_SIZE])
{
    const char *names[] = {"nftables", topic == TOPIC_IPV4 ? "iptables-legacy" : "ip6tables-legacy",
                           "ebtables-legacy"};
    struct ruleset *rulesets[ARRAY_SIZE(names)] = {&inspector->nftables.now.rules,
                                                   want(inspector, topic)};
    struct finding finding;
    size_t count = 2;
    bool unsure;

    if (flow_may_cross_bridge(flow))
        rulesets[count++] = want(inspector, TOPIC_BRIDGE);
    if (is_due(inspector, SOURCE_NFTABLES))
        nft_mirror_update(&inspector->nftables);
    for (size_t i = 0; i < count; i++) {
        // An old copy that stands in may lack the forward chains.
        if (rulesets[i]->error == -EINPROGRESS ||
            (i == 0 && flow->forwards && !inspector->nftables.now.forwarding)) {
            snprintf(reason, INSPECT_REASON_SIZE, "the rules of %s are still being read", names[i]);
            return true;
        }
        if (rulesets[i]->error) {
            snprintf(reason, INSPECT_REASON_SIZE, "the rules of %s cannot be read: %s", names[i],
                     rulesets[i]->error == -EAGAIN ? "they keep changing"
                                                   : strerror(-rulesets[i]->error));
            return true;
        }
    }
    finding = firewall_find(rulesets, count, &inspector->surveys, flow, &unsure);
    if (finding.rule)
        explain(finding, unsure, reason);
    return finding.rule;
}

static bool repeat(const char kept[INSPECT_REASON_SIZE], char reason[INSPECT_REASON_SIZE])
{
    if (*kept)
        memcpy(reason, kept, INSPECT_REASON_SIZE);
    return *kept;
}

// Names in the kernel are any bytes, and a long one may have been cut inside a character.
static bool conclude(bool found, char reason[INSPECT_REASON_SIZE])
{
    for (char *c = reason; found && *c; c++)
        if (*c < ' ' || *c > '~')
            *c = '_';
    return found;
}

bool inspect_ipsec(struct inspector *inspector, const struct inspected_flow *flow,
                   char reason[INSPECT_REASON_SIZE])
{
    if (is_due(inspector, SOURCE_XFRM))
        policies_read(&inspector->policies);
    return policies_find(&inspector->policies, flow, reason);
}

bool inspect_flow(struct inspector *inspector, const struct inspected_flow *flow,
                  char reason[INSPECT_REASON_SIZE])
{
    enum topic topic = ip_is_v4(&flow->remote.addr) ? TOPIC_IPV4 : TOPIC_IPV6;

    if (flow->forwards && !inspector->forwarding)
        want_forwarding(inspector);
    if (flow->pass_tos && is_due(inspector, SOURCE_RULES))
        tos_rules_read(inspector->route, &inspector->tos_rules);
    if (flow->pass_tos && is_due(inspector, SOURCE_ROUTES))
        tos_routes_read(inspector->route, &inspector->tos_routes);
    return conclude(find_rule(inspector, flow, topic, reason) ||
                        repeat(inspector->netfilter_programs[topic][flow->forwards != 0], reason) ||
                        (!flow->forwards && repeat(inspector->cgroup_programs, reason)) ||
                        inspect_ipsec(inspector, flow, reason) ||
                        tos_rules_find(&inspector->tos_rules, flow, reason) ||
                        tos_routes_find(&inspector->tos_routes, flow, reason),
                    reason);
}

static struct device_findings *want_device(struct inspector *inspector,
                                           const struct inspected_device *is)
{
    struct device_findings *device = inspector->devices;

    while (device && device->is.ifindex != is->ifindex)
        device = device->next;
    if (!device && (device = calloc(1, sizeof(*device)))) {
        *device = (struct device_findings){inspector->devices, *is};
        inspector->devices = device;
        tc_read(inspector->route, is->ifindex, &device->tc);
        poll_device(device);
    }
    return device;
}

bool inspect_device(struct inspector *inspector, const struct inspected_device *device,
                    enum inspected_direction direction, const struct inspected_flow *flow,
                    char reason[INSPECT_REASON_SIZE])
{
    struct device_findings *known = want_device(inspector, device);
    int error = known ? known->tc.rules.error : -ENOMEM;
    const char *what = error ? NULL : tc_find(&known->tc, direction, flow);

    if (error)
        snprintf(reason, INSPECT_REASON_SIZE, "the qdiscs and filters of %.15s cannot be read: %s",
                 device->name, strerror(-error));
    else if (what)
        snprintf(reason, INSPECT_REASON_SIZE, "%.15s has %s", device->name, what);
    return conclude(error || what || repeat(known->programs[direction], reason), reason);
}

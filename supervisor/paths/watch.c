// Notices changes in the host's network, and sweeps over all paths after them.
#include <errno.h>
#include <linux/filter.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/timer.h"
#include "kernel/news.h"
#include "supervisor/paths/offload.h"
#include "supervisor/paths/state.h"

#define SETTLE_MS 5     // changes come in bunches
#define PERIOD_MS 10000 // learned path MTUs expire without any event
#define REST_FACTOR 10  // a sweep is followed by this many times its length of rest
#define MAX_REST_MS 1000
#define PATHS_A_TURN 128 // and then the event loop gets a turn
#define EVENTS_A_TURN 256

enum {
    SOURCE_NETLINK,
    SOURCE_ICMP,
    SOURCE_ICMPV6,
    SOURCE_COUNT
};

struct watch {
    struct event *sources[SOURCE_COUNT];
    struct event *timer;
    bool sweeping;
    unsigned left; // bypass hops that this sweep has yet to visit
    uint32_t slot; // of the next peer
    bool thorough; // it visits every peer
    bool probes;   // and probes every busy one
    bool changed;  // since it began
    bool certain;  // that change was not merely hinted at by a packet
    uint64_t period_began_ms, worked_ms, rested_ms;
};

static void schedule(struct watch *watch)
{
    uint64_t periodic = watch->period_began_ms + PERIOD_MS;
    uint64_t soon = MAX(clock_ms() + SETTLE_MS, watch->rested_ms);

    timer_set(watch->timer, watch->changed ? MIN(soon, periodic) : periodic);
}

static void suspect_change(struct watch *watch)
{
    if (watch->changed)
        return;
    watch->changed = true;
    if (!watch->sweeping)
        schedule(watch);
}

void watch_sweep_soon(struct paths *paths)
{
    paths->watch->certain = true;
    offload_doubt(paths->offload);
    suspect_change(paths->watch);
}

static void begin_sweep(struct paths *paths)
{
    struct watch *watch = paths->watch;
    bool changed = watch->changed;

    watch->probes = watch->certain;
    watch->changed = watch->certain = false;
    watch->thorough = changed;
    if (!changed || clock_ms() >= watch->period_began_ms + PERIOD_MS) {
        watch->period_began_ms = clock_ms();
        stack_outdate(paths->stack); // no event tells of a program that is attached by a link
    }
    watch->worked_ms = 0;
    paths->sweep_number++;
    if (paths->settings.bind_device[0])
        paths->bound_ifindex = if_nametoindex(paths->settings.bind_device);
    links_refresh(paths);
    ports_refresh(paths);
    mirrors_refresh(paths);
    offload_refresh(paths->offload);
    if (changed) {
        outer_attach(paths, false);
        bypass_refresh(paths, false);
    }
    watch->left = paths->path_count;
    watch->slot = 0;
    watch->sweeping = true;
}

static void on_timer(evutil_socket_t fd, short events, void *context)
{
    struct paths *paths = context;
    struct watch *watch = paths->watch;
    uint64_t start = clock_ms();

    if (!watch->sweeping)
        begin_sweep(paths);
    watch->left = MIN(watch->left, paths->path_count);
    for (unsigned i = 0; i < PATHS_A_TURN && watch->left; i++, watch->left--) {
        struct path *path = TAILQ_FIRST(&paths->all);

        TAILQ_REMOVE(&paths->all, path, in_sweep);
        TAILQ_INSERT_TAIL(&paths->all, path, in_sweep);
        path->refresh(paths, path);
    }
    watch->sweeping =
        peers_sweep(paths, &watch->slot, watch->thorough, watch->probes) || watch->left;
    watch->worked_ms += clock_ms() - start;
    if (watch->sweeping) {
        timer_set(watch->timer, 0);
        return;
    }
    watch->rested_ms = clock_ms() + MIN(watch->worked_ms * REST_FACTOR, MAX_REST_MS);
    schedule(watch);
}

// That table changes with every login in a cluster, and its routes lead to no peer's outer address.
static bool is_exported_route(const struct paths *paths, const struct nlmsghdr *message)
{
    struct kernel_route route;

    return paths->settings.export_table && route_parse(message, &route) &&
           route.table == paths->settings.export_table;
}

static void take_news(const struct nlmsghdr *message, void *context)
{
    struct paths *paths = context;
    struct neighbour_facts neighbour;

    if (!message || message->nlmsg_type == RTM_NEWLINK || message->nlmsg_type == RTM_DELLINK)
        stack_outdate(paths->stack);
    // A sweep also makes up for events that were lost or cut short.
    if (message && neighbour_parse(message, &neighbour)) {
        neighbours_on_event(paths, &neighbour);
        hints_on_event(paths, &neighbour);
    } else if (!message || !is_exported_route(paths, message)) {
        watch_sweep_soon(paths);
    }
}

static void on_netlink(evutil_socket_t fd, short events, void *paths)
{
    news_read(fd, take_news, paths);
}

// Netlink is silent when ICMP lowers a path MTU or redirects a route. The message is only a cue to
// ask the kernel, which has judged it: nothing in it is read here. Anybody can send one, so only a
// peer whose route has changed gets a probe.
static void on_icmp(evutil_socket_t fd, short events, void *context)
{
    struct paths *paths = context;

    for (int i = 0; i < EVENTS_A_TURN && recv(fd, NULL, 0, 0) >= 0; i++)
        suspect_change(paths->watch);
}

static int open_netlink(void)
{
    uint32_t groups = RTMGRP_LINK | RTMGRP_NEIGH | RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE |
                      RTMGRP_IPV4_RULE | RTMGRP_IPV6_IFADDR | RTMGRP_IPV6_ROUTE |
                      NEWS_GROUP(RTNLGRP_IPV6_RULE) | NEWS_GROUP(RTNLGRP_NEXTHOP);
    int fd = news_subscribe(NETLINK_ROUTE, groups);

    if (fd >= 0)
        news_make_room(fd);
    return fd;
}

static int open_icmp(int family)
{
    bool v4 = family == AF_INET;
    // An IPv4 raw socket's packets start at the IP header, and an IPv6 one's after it.
    struct sock_filter code[] = {
        BPF_STMT(v4 ? BPF_LDX | BPF_B | BPF_MSH : BPF_LDX | BPF_IMM, 0),
        BPF_STMT(BPF_LD | BPF_H | BPF_IND, 0), // type and code
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K,
                 v4 ? ICMP_DEST_UNREACH << 8 | ICMP_FRAG_NEEDED : ICMP6_PACKET_TOO_BIG << 8, 2, 0),
        BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 8),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, v4 ? ICMP_REDIRECT : ND_REDIRECT, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter = {ARRAY_SIZE(code), code};
    int fd =
        socket(family, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, v4 ? IPPROTO_ICMP : IPPROTO_ICMPV6);

    if (fd >= 0)
        setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
    return fd;
}

static bool listen_to(struct paths *paths, unsigned source, int fd, event_callback_fn callback)
{
    struct event *event =
        fd < 0 ? NULL : event_new(paths->base, fd, EV_READ | EV_PERSIST, callback, paths);

    if (!event && fd >= 0)
        close(fd);
    paths->watch->sources[source] = event;
    return event && event_add(event, NULL) == 0;
}

int watch_open(struct paths *paths)
{
    paths->watch = calloc(1, sizeof(*paths->watch));
    if (!paths->watch)
        return -ENOMEM;
    paths->watch->timer = evtimer_new(paths->base, on_timer, paths);
    if (!paths->watch->timer || !listen_to(paths, SOURCE_NETLINK, open_netlink(), on_netlink))
        return errno ? -errno : -ENOMEM;
    // Without these, the periodic sweep finds the same changes later.
    listen_to(paths, SOURCE_ICMP, open_icmp(AF_INET), on_icmp);
    listen_to(paths, SOURCE_ICMPV6, open_icmp(AF_INET6), on_icmp);
    begin_sweep(paths);
    paths->watch->sweeping = false;
    schedule(paths->watch);
    return 0;
}

void watch_free(struct paths *paths)
{
    struct watch *watch = paths->watch;

    if (!watch)
        return;
    for (unsigned i = 0; i < SOURCE_COUNT; i++) {
        if (watch->sources[i]) {
            int fd = event_get_fd(watch->sources[i]);

            event_free(watch->sources[i]);
            close(fd);
        }
    }
    if (watch->timer)
        event_free(watch->timer);
    free(watch);
}

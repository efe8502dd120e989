// Whether the kernel may merge the datagrams that come to the daemon's ports (UDP_GRO).
//
// It merges before the firewall and tc see them, and cannot do so for some peers only. So merging
// is one lease on all the ports: busy peers on the socket renew it, and any peer can forbid it.
#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>

#include "common/timer.h"
#include "supervisor/paths/state.h"
#include "xdp/lease.h"

static void set_option(int fd, int on)
{
    setsockopt(fd, IPPROTO_UDP, UDP_GRO, &on, sizeof(on));
}

// The kernel asks one socket of the group, which it picks by the flow's hash and not by our filter.
static void set_group(const struct udp_group *group, bool on)
{
    if (!group->data_count)
        return;
    set_option(group->control_fd, on);
    set_option(group->probe_fd, on);
    for (unsigned i = 0; i < group->data_count; i++)
        set_option(group->data_fds[i], on);
}

static void set_merging(struct paths *paths, bool on)
{
    paths->merging.on = on;
    for (unsigned i = 0; i < MAX_LISTENERS; i++)
        set_group(&paths->outers[i].group, on);
}

static void on_lapse(evutil_socket_t fd, short events, void *paths)
{
    set_merging(paths, false);
}

static void postpone_lapse(struct paths *paths)
{
    timer_set_in(paths->merging.lapse, LEASE_MS);
}

int merging_open(struct paths *paths)
{
    paths->merging.lapse = evtimer_new(paths->base, on_lapse, paths);
    return paths->merging.lapse ? 0 : -ENOMEM;
}

// Sockets that come from an upgrade may be merging, and hold merged packets that need it to stay
// on.
void merging_follow_sockets(struct paths *paths)
{
    paths->merging.on = false;
    if (!evtimer_pending(paths->merging.lapse, NULL))
        postpone_lapse(paths);
}

void merging_object(struct paths *paths, bool *objects, bool value)
{
    paths->merging.objections += (unsigned)value - *objects;
    *objects = value;
    if (value && evtimer_pending(paths->merging.lapse, NULL)) {
        evtimer_del(paths->merging.lapse);
        set_merging(paths, false);
    }
}

void merging_renew(struct paths *paths, uint32_t rules_version)
{
    struct merging *merging = &paths->merging;

    if (merging->objections || paths->settings.mode == PATHS_XDP)
        return;
    // A change that the kernel did not announce may concern a peer that is idle now.
    if (merging->rules_version && merging->rules_version != rules_version)
        watch_sweep_soon(paths);
    merging->rules_version = rules_version;
    if (!merging->on)
        set_merging(paths, true);
    postpone_lapse(paths);
}

void merging_free(struct paths *paths)
{
    if (paths->merging.lapse)
        event_free(paths->merging.lapse);
}

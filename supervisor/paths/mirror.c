// The TAP device that stands for a DPDK port in the kernel, with its MAC, addresses and carrier.
#include "supervisor/paths/mirror.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/log.h"
#include "kernel/tuntap.h"
#include "supervisor/paths/dpdk/uses.h"
#include "supervisor/paths/state.h"

#define MEND_MS 500

static int create_tap(const char *wanted)
{
    char name[IFNAMSIZ];
    int tap = tuntap_open(NULL, memcpy(name, wanted, IFNAMSIZ), IFF_TAP | IFF_TUN_EXCL);

    if (tap >= 0)
        tuntap_set_carrier(tap, false);
    return tap == -EBUSY ? -EEXIST : tap;
}

static int find_kept_tap(const struct paths_kept *kept, unsigned ifindex,
                         struct port_events *events)
{
    for (unsigned i = 0; kept && i < MIN(kept->count, MAX_PORTS); i++) {
        if (kept->ports[i].mirror && kept->ports[i].ifindex == ifindex) {
            fcntl(kept->ports[i].fd, F_SETFD, FD_CLOEXEC);
            *events = kept->ports[i].events;
            return kept->ports[i].fd;
        }
    }
    return -ENOENT;
}

// A virtual device may have a new MAC each time that it is opened, and the neighbours must hear
// of it. Where /proc/sys is read-only they find out by themselves, later.
static void announce_new_macs(const char *name)
{
    static const char *const settings[][2] = {{"ipv4", "arp_notify"}, {"ipv6", "ndisc_notify"}};

    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        char path[80];

        snprintf(path, sizeof(path), "/proc/sys/net/%s/conf/%s/%s", settings[i][0], name,
                 settings[i][1]);

        FILE *file = fopen(path, "we");

        if (file) {
            fputs("1", file);
            fclose(file);
        }
    }
}

static int add_address(struct paths *paths, unsigned ifindex, const struct ip_prefix *address)
{
    // Duplicate detection waits for a carrier, and until then no socket could bind.
    uint8_t flags = ip_is_v4(&address->addr) ? 0 : IFA_F_NODAD;

    return link_add_address(paths->netlink,
                            &(struct link_address){ifindex, *address, .flags = flags});
}

static int configure(struct paths *paths, unsigned ifindex, const struct paths_dpdk_port *settings)
{
    int error;

    announce_new_macs(settings->about.name);
    error = link_change(paths->netlink, ifindex, &(struct link_change){.up = true});
    for (unsigned i = 0; i < settings->address_count && !error; i++)
        error = add_address(paths, ifindex, &settings->addresses[i]);
    if (error)
        log_error("dpdk-port %s: cannot set up its interface: %s", settings->about.name,
                  netlink_error(paths->netlink));
    return error;
}

int mirror_open(struct paths *paths, struct path_port *port, const struct paths_dpdk_port *settings,
                const struct paths_kept *kept)
{
    struct mirrored *mirror = &paths->mirrors[port - paths->ports];

    mirror->about = settings->about;
    health_init(&mirror->health, &mirror->about);

    int tap = find_kept_tap(kept, if_nametoindex(settings->about.name), &mirror->health.events);
    bool fresh = tap < 0;

    if (fresh)
        tap = create_tap(settings->about.name);

    const struct link *link = tap < 0 ? NULL : link_get_by_name(paths, settings->about.name);

    if (!link) {
        log_error("dpdk-port %s: cannot create an interface of that name: %s", settings->about.name,
                  strerror(tap < 0 ? -tap : ENODEV));
        if (tap >= 0)
            close(tap);
        return tap < 0 ? tap : -ENODEV;
    }
    *port = (struct path_port){.state = PORT_WAITING,
                               .about = {.port = (uint32_t)(port - paths->ports),
                                         .ifindex = link->is.ifindex,
                                         .mtu = link->is.mtu},
                               .fd = tap,
                               .dpdk = true,
                               .required = fresh};
    memcpy(port->about.name, settings->about.name, IFNAMSIZ);
    if (!fresh)
        memcpy(mirror->about.mac, link->is.mac, MAC_SIZE);

    int error = fresh ? configure(paths, port->about.ifindex, settings) : 0;

    return error ? error
                 : gateways_open(&mirror->gateways, paths->netlink, port->about.ifindex, settings,
                                 fresh);
}

struct dpdk_device mirror_describe(const struct paths *paths, unsigned number)
{
    struct dpdk_device about = paths->mirrors[number].about;

    about.mtu = paths->ports[number].about.mtu;
    return about;
}

const struct port_health *mirror_health(const struct paths *paths, unsigned number)
{
    return number < paths->settings.dpdk_count ? &paths->mirrors[number].health : NULL;
}

void mirrors_aim(struct paths *paths, const struct ip_addr *remote)
{
    for (unsigned i = 0; i < paths->settings.dpdk_count; i++)
        if (gateways_aim(&paths->mirrors[i].gateways, paths->netlink, remote))
            remote = NULL;
}

static void mend_soon(struct paths *paths)
{
    if (paths->mend_timer && !evtimer_pending(paths->mend_timer, NULL))
        evtimer_add(paths->mend_timer, &(struct timeval){.tv_usec = MEND_MS * 1000L});
}

static void on_mend_timer(evutil_socket_t fd, short events, void *context)
{
    struct paths *paths = context;
    bool worth = false;

    for (unsigned i = 0; i < paths->settings.dpdk_count; i++) {
        struct port_health *health = &paths->mirrors[i].health;

        if (!health_needs_help(health))
            continue;
        if (paths->ports[i].state == PORT_OPEN)
            worth |= health_look(health, paths->base, paths->settings.folder);
        mend_soon(paths);
    }
    if (!worth || !paths->settings.renew_dataplane(paths->settings.context))
        return;
    for (unsigned i = 0; i < paths->settings.dpdk_count; i++)
        health_note_new_dataplane(&paths->mirrors[i].health);
}

static void follow_devices(struct paths *paths, const struct path_port *port,
                           const struct msg_port_state *report)
{
    struct mirrored *mirror = &paths->mirrors[port->about.port];

    if (port->state != PORT_OPEN)
        mirror->uses = (struct msg_port_uses){.port = port->about.port};
    health_follow(&mirror->health, report, port->state != PORT_OPEN);
    if (!health_needs_help(&mirror->health))
        return;
    if (!paths->mend_timer)
        paths->mend_timer = evtimer_new(paths->base, on_mend_timer, paths);
    mend_soon(paths);
}

static int set_mac(struct paths *paths, const struct path_port *port, const uint8_t *mac)
{
    const struct link *link = link_get(paths, port->about.ifindex);

    if (memcmp(mac, (uint8_t[MAC_SIZE]){0}, MAC_SIZE) == 0) // it has no device for now
        return 0;
    memcpy(paths->mirrors[port->about.port].about.mac, mac, MAC_SIZE);
    // Even setting the same one again would empty the neighbour table.
    if (link && memcmp(link->is.mac, mac, MAC_SIZE) == 0)
        return 0;

    int error = link_change(paths->netlink, port->about.ifindex, &(struct link_change){.mac = mac});

    if (error)
        log_error("dpdk-port %s: cannot give its interface the address %s: %s", port->about.name,
                  mac_text(mac).text, netlink_error(paths->netlink));
    return error;
}

int mirror_follow(struct paths *paths, struct path_port *port, const struct msg_port_state *report)
{
    int error = report->error > 0 ? -report->error : report->error;

    if (error)
        log_error("dpdk-port %s: cannot open the device: %s", port->about.name, strerror(-error));
    else
        error = set_mac(paths, port, report->mac);
    tuntap_set_carrier(port->fd, !error && report->link_up);
    if (error)
        return error;
    follow_devices(paths, port, report);
    if (port->announced && !report->link_up != !port->report.link_up)
        log_notice("%s: link is %s", port->about.name, report->link_up ? "up" : "down");
    port->queue_count = report->queue_count;
    links_refresh(paths);
    return 0;
}

void mirrors_refresh(struct paths *paths)
{
    for (unsigned i = 0; i < MIN(paths->settings.dpdk_count, MAX_PORTS); i++) {
        const struct path_port *port = &paths->ports[i];
        struct mirrored *mirror = &paths->mirrors[i];
        struct msg_port_uses uses = {.port = i};

        if (port->state != PORT_OPEN)
            continue;
        gateways_restore(&mirror->gateways, paths->netlink);
        uses_find_groups(&uses, port->about.ifindex);
        if (mirror->about.bond != BOND_NONE)
            uses_find_vlans(&uses, port->about.ifindex, paths->netlink);
        if (memcmp(&uses, &mirror->uses, sizeof(uses)) != 0 &&
            ipc_send(paths->dataplane, MSG_PORT_USES, &uses, sizeof(uses)) == 0)
            mirror->uses = uses;
    }
}

void mirrors_free(struct paths *paths)
{
    for (unsigned i = 0; i < MAX_PORTS; i++) {
        health_free(&paths->mirrors[i].health);
        gateways_close(&paths->mirrors[i].gateways, paths->netlink);
    }
    if (paths->mend_timer)
        event_free(paths->mend_timer);
}

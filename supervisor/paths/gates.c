#include "supervisor/paths/gates.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/log.h"
#include "kernel/tuntap.h"
#include "xdp/sampling.h"

static const char is_down[] = "it is down";

void gates_open(struct gates *gates, const char *const *names, unsigned count)
{
    for (unsigned i = 0; i < count && gates->count < ARRAY_SIZE(gates->items); i++) {
        struct gate *gate = &gates->items[gates->count++];

        snprintf(gate->name, sizeof(gate->name), "%s", names[i]);
        gate->watch_fd = -1;
    }
    gates->sampling = sampling_load();
    gates->sampling_error = gates->sampling ? 0 : errno;
}

// IPv6 may have a lower one than the link.
static uint32_t ipv6_mtu(const struct link *link)
{
    char path[64], line[16] = "";
    uint32_t mtu;
    FILE *file;

    snprintf(path, sizeof(path), "/proc/sys/net/ipv6/conf/%s/mtu", link->is.name);
    file = fopen(path, "re");
    mtu = file && fgets(line, sizeof(line), file) ? (uint32_t)strtoul(line, NULL, 10) : 0;
    if (file)
        fclose(file);
    return MIN(mtu, link->is.mtu);
}

static void add_device(struct gate_facts *facts, const struct link *link)
{
    struct inspected_device *device = &facts->devices[facts->device_count++];

    device->ifindex = link->is.ifindex;
    memcpy(device->name, link->is.name, IFNAMSIZ);
    if (facts->device_count == 1) {
        facts->mtus[false] = ipv6_mtu(link);
        facts->mtus[true] = link->is.mtu;
    }
}

// The dataplane is its only holder. Without a carrier, the kernel sends nothing on it.
static int send_door(struct paths *paths, struct gates *gates, const struct path_port *port)
{
    char name[IFNAMSIZ] = "penstock%d";
    int tap = tuntap_open(NULL, name, IFF_TAP), error;
    unsigned ifindex = tap < 0 ? 0 : if_nametoindex(name);

    if (tap < 0)
        return tap;
    tuntap_set_carrier(tap, false);
    error = sampling_lead(gates->sampling, port->about.port, ifindex, port->about.ifindex);
    if (!error)
        error = link_change(paths->netlink, ifindex, &(struct link_change){.up = true});
    if (!error)
        error = ipc_send_message(
            paths->dataplane, &(struct ipc_message){MSG_FLOWS_DOOR, &port->about.port,
                                                    sizeof(uint32_t), .fds = &tap, .fd_count = 1});
    close(tap);
    return error;
}

// A failure is not tried again, since each try is news to the watch.
static int open_door(struct paths *paths, struct gates *gates, const struct path_port *port)
{
    struct door *door = &gates->doors[port->about.port];

    if (!gates->announced) {
        int map = sampling_witness_map(gates->sampling);

        gates->announced = true;
        ipc_send_message(paths->dataplane,
                         &(struct ipc_message){MSG_FLOWS_OPEN, .fds = &map, .fd_count = 1});
    }
    if (door->port_serial != port->serial)
        *door = (struct door){port->serial, send_door(paths, gates, port)};
    return door->error;
}

// A port's number may next be another interface's.
static void close_old_doors(struct paths *paths, struct gates *gates)
{
    for (uint32_t number = 0; number < MAX_PORTS; number++) {
        const struct path_port *port = &paths->ports[number];
        struct door *door = &gates->doors[number];

        if (door->port_serial && (port->state != PORT_OPEN || port->serial != door->port_serial)) {
            ipc_send(paths->dataplane, MSG_FLOWS_DOOR, &number, sizeof(number));
            *door = (struct door){0};
        }
    }
}

static int watch(struct gates *gates, struct gate *gate, unsigned ifindex)
{
    if (gate->watched == ifindex)
        return 0;
    if (gate->watch_fd >= 0)
        close(gate->watch_fd);
    gate->watch_fd = sampling_watch(gates->sampling, ifindex);
    gate->watched = gate->watch_fd < 0 ? 0 : ifindex;
    return MIN(gate->watch_fd, 0);
}

// Returns the interface's open port, or else NULL, perhaps after writing `why`.
static const struct path_port *find_port(struct paths *paths, struct link *link,
                                         struct link *carrier, char why[PATHS_REASON_SIZE])
{
    const struct path_port *port = NULL;
    struct driver driver;

    driver_describe(&driver, carrier->is.name);
    if (driver.stacked)
        snprintf(why, PATHS_REASON_SIZE, "%s is a %s device; name a NIC, or a VLAN on one",
                 carrier->is.name, driver.name);
    else if (link->is.master || carrier->is.master)
        snprintf(why, PATHS_REASON_SIZE, "it is a member of another device");
    else if (carrier != link && (!link->is.vlan || link->is.maps_priorities))
        snprintf(why, PATHS_REASON_SIZE, "it puts priorities into its VLAN tags");
    else if (!link->is.up)
        snprintf(why, PATHS_REASON_SIZE, "%s", is_down);
    else if (!(port = port_for_link(paths, carrier, false)))
        snprintf(why, PATHS_REASON_SIZE, "%s", carrier->refusal);
    else if (port->state == PORT_OPEN && port->about.generic)
        snprintf(why, PATHS_REASON_SIZE,
                 "XDP runs in generic mode, which is slower than the kernel");
    // On an AF_XDP port's own NIC, the program is ours.
    else if ((carrier != link && link->is.has_xdp) || (port->dpdk && carrier->is.has_xdp))
        snprintf(why, PATHS_REASON_SIZE, "%s has an XDP program, which must see each packet",
                 link->is.has_xdp && carrier != link ? link->is.name : carrier->is.name);
    return port && port->state == PORT_OPEN && !why[0] ? port : NULL;
}

static void describe(struct paths *paths, struct gates *gates, struct gate *gate,
                     struct gate_facts *facts, char why[PATHS_REASON_SIZE])
{
    struct link *link = link_get_by_name(paths, gate->name);
    struct link *carrier = link ? link_carrier(paths, link) : NULL;
    const struct path_port *port = NULL;
    char remedy[64];
    int error;

    if (!gates->sampling)
        snprintf(why, PATHS_REASON_SIZE, "cannot load a BPF program: %s",
                 strerror(gates->sampling_error));
    else if (!link)
        snprintf(why, PATHS_REASON_SIZE, "there is no such interface yet");
    else
        port = find_port(paths, link, carrier, why);
    if (!port || !paths->dataplane)
        return;
    if ((error = watch(gates, gate, link->is.ifindex)) || (error = open_door(paths, gates, port))) {
        snprintf(why, PATHS_REASON_SIZE, "cannot have the kernel judge samples: %s",
                 strerror(-error));
        return;
    }
    add_device(facts, link);
    if (carrier != link)
        add_device(facts, carrier);
    for (size_t i = 0; i < ARRAY_SIZE(facts->mtus); i++)
        facts->mtus[i] = MIN(facts->mtus[i], port->report.max_mtu);
    facts->port = port->about.port;
    facts->port_serial = port->serial;
    facts->vlan = carrier == link ? 0 : link->is.vlan;
    facts->steers = !port->dpdk;
    // Where a tag can go unseen, another VLAN's frames would pass for this one's.
    if (!port->dpdk && !port->reads_tags &&
        driver_strips_tags(&carrier->driver, carrier->is.name, remedy, sizeof(remedy))) {
        facts->steers = false;
        snprintf(why, PATHS_REASON_SIZE, "incoming packets only: %s hides VLAN tags from XDP%s%s%s",
                 carrier->is.name, remedy[0] ? "; run `" : "", remedy, remedy[0] ? "`" : "");
    }
}

static bool take_facts(struct gate_facts *kept, const struct gate_facts *now)
{
    bool changed = kept->device_count != now->device_count || kept->port != now->port ||
                   kept->port_serial != now->port_serial || kept->vlan != now->vlan ||
                   kept->steers != now->steers ||
                   memcmp(kept->mtus, now->mtus, sizeof(now->mtus)) != 0;

    for (uint32_t i = 0; i < now->device_count; i++)
        changed |= kept->devices[i].ifindex != now->devices[i].ifindex ||
                   strcmp(kept->devices[i].name, now->devices[i].name) != 0;
    *kept = *now;
    return changed;
}

bool gates_refresh(struct paths *paths, struct gates *gates)
{
    const struct link *tunnel = link_get(paths, paths->tunnel);
    struct gate_facts facts = {0};
    bool changed;

    if (tunnel && !tunnel->is.has_xdp && !tunnel->is.master)
        add_device(&facts, tunnel);
    changed = take_facts(&gates->tunnel, &facts);
    if (gates->sampling)
        sampling_set_tunnel(gates->sampling, paths->tunnel);
    close_old_doors(paths, gates);
    for (struct gate *gate = gates->items; gate < gates->items + gates->count; gate++) {
        char why[PATHS_REASON_SIZE] = "";

        facts = (struct gate_facts){0};
        if (tunnel && !gates->tunnel.device_count)
            snprintf(why, sizeof(why), "%s has an XDP program, or is in a VRF", tunnel->is.name);
        else
            describe(paths, gates, gate, &facts, why);
        changed |= take_facts(&gate->is, &facts);
        // One that is down has no flows, and a DPDK port starts so.
        if (why[0] && strcmp(why, gate->hindrance) != 0 && strcmp(why, is_down) != 0)
            log_warning("flow-offload %s: flows stay with the kernel: %s", gate->name, why);
        memcpy(gate->hindrance, why, sizeof(why));
    }
    return changed;
}

struct gate *gates_find(struct gates *gates, unsigned ifindex)
{
    for (struct gate *gate = gates->items; gate < gates->items + gates->count; gate++)
        if (gate->is.device_count && gate->is.devices[0].ifindex == ifindex)
            return gate;
    return NULL;
}

void gates_forget(struct gates *gates)
{
    gates->announced = false;
    memset(gates->doors, 0, sizeof(gates->doors));
    for (unsigned i = 0; i < gates->count; i++) {
        memset(&gates->items[i].is, 0, sizeof(gates->items[i].is));
        gates->items[i].flow_count = 0;
    }
}

void gates_close(struct gates *gates)
{
    for (unsigned i = 0; i < gates->count; i++)
        if (gates->items[i].watch_fd >= 0)
            close(gates->items[i].watch_fd);
    sampling_free(gates->sampling);
}

#include "supervisor/paths/dpdk/health.h"

#include <errno.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/log.h"
#include "common/process/program.h"
#include "supervisor/process/job.h"

#define TRIES_WHILE_UP 3 // each costs the device that works a moment's traffic
#define FIRST_PAUSE_MS 5000
#define DOUBLINGS 7
#define LOOKS_FOR_DRIVER 20
#define BIND_MS 60000

const char *health_condition_name(enum device_condition condition)
{
    static const char *const names[DEVICE_CONDITIONS] = {
        [DEVICE_RUNNING] = "running",     [DEVICE_RESTARTING] = "restarting",
        [DEVICE_RESETTING] = "resetting", [DEVICE_OUTGROWN] = "restarting",
        [DEVICE_FAILED] = "failed",       [DEVICE_ABSENT] = "absent",
    };

    return names[condition];
}

void health_init(struct port_health *health, const struct dpdk_device *about)
{
    *health = (struct port_health){.count = bond_device_count(about->bond)};
    for (unsigned i = 0; i < health->count; i++) {
        struct device_health *device = &health->devices[i];
        const char *name = about->devices[i];

        device->port = about;
        snprintf(device->name, sizeof(device->name), "%.*s", (int)strcspn(name, ","), name);
        device->slot = slot_of_device(name);
        device->view = slot_look(&device->slot);
        device->tries = TRIES_WHILE_UP; // nothing has changed since the first
    }
}

static void follow_condition(struct port_health *health, const struct device_health *device,
                             enum device_condition was)
{
    enum device_condition is = device->report.condition;

    if (is == DEVICE_RESETTING) {
        health->events.resets++;
        log_warning("%s: %s was reset, and is being started again", device->port->name,
                    device->name);
    } else if (is == DEVICE_ABSENT) {
        health->events.unplugs++;
        log_warning("%s: %s was unplugged", device->port->name, device->name);
    } else if (is == DEVICE_FAILED) {
        health->events.resets += was != DEVICE_RESETTING;
        log_warning("%s: %s has failed", device->port->name, device->name);
    } else if (is == DEVICE_RUNNING && was != DEVICE_RESTARTING && was != DEVICE_OUTGROWN) {
        log_notice("%s: %s is back", device->port->name, device->name);
    }
}

static void follow_device(struct port_health *health, struct device_health *device,
                          const struct device_report *report, bool anew)
{
    struct device_report was = device->report;

    device->report = (struct device_report){MIN(report->condition, DEVICE_ABSENT),
                                            !!report->link_up, !!report->active};
    if (memcmp(device->mac, (uint8_t[MAC_SIZE]){0}, MAC_SIZE) == 0)
        memcpy(device->mac, report->mac, MAC_SIZE);
    if (device->report.condition == DEVICE_RUNNING) {
        device->tries = 0;
        device->replugged = false;
    }
    if (health->known && device->report.condition != was.condition) {
        follow_condition(health, device, was.condition);
    } else if (!anew && device->report.link_up != was.link_up) {
        health->events.link_losses += was.link_up;
        if (health->count > 1)
            log_notice("%s: the link of %s is %s", device->port->name, device->name,
                       was.link_up ? "down" : "up");
    }
}

static unsigned active_devices(const struct port_health *health)
{
    return health->devices[0].report.active | health->devices[1].report.active << 1;
}

void health_follow(struct port_health *health, const struct msg_port_state *report, bool anew)
{
    const struct device_health *first = &health->devices[0], *second = &health->devices[1];
    unsigned was = anew ? 0 : active_devices(health);

    for (unsigned i = 0; i < health->count; i++)
        follow_device(health, &health->devices[i], &report->devices[i], anew);
    health->known = true;
    health->link_up = report->link_up;

    unsigned is = active_devices(health);

    if (health->count == 1 || is == was || !is)
        return;
    health->events.failovers += (was & ~is) != 0;
    log_notice("%s: traffic takes %s%s%s", first->port->name, is & 1 ? first->name : "",
               is == 3 ? " and " : "", is & 2 ? second->name : "");
}

static bool is_stranded(const struct device_health *device)
{
    return device->report.condition >= DEVICE_OUTGROWN;
}

bool health_needs_help(const struct port_health *health)
{
    return is_stranded(&health->devices[0]) || is_stranded(&health->devices[1]);
}

static int run_bind(const void *argument)
{
    char *const *argv = argument;

    dup2(STDOUT_FILENO, STDERR_FILENO);
    execv(argv[0], argv);
    return errno;
}

static void on_bind_done(void *context, int error, const void *output, size_t size)
{
    struct device_health *device = context;

    device->bind = NULL;
    if (error)
        log_warning("%s: cannot bind %s again: %.*s", device->port->name, device->name,
                    (int)strcspn(size ? output : strerror(error), "\n"),
                    size ? (const char *)output : strerror(error));
}

// The kernel gives a device that is plugged in to its own driver. Only the very NIC that the port
// had is taken from it, and `bind` refuses one that the host has started to use.
static void bind_again(struct device_health *device, struct event_base *base, const char *folder)
{
    char program[PATH_MAX];
    char *argv[] = {program, "bind", "--hugepages", "0", device->slot.address, NULL};

    // After an upgrade, only the mirror remembers.
    if ((slot_has_mac(&device->slot, device->mac) ||
         slot_has_mac(&device->slot, device->port->mac)) &&
        program_find(program, folder, "penstockctl") == 0)
        device->bind = job_start(base, &(struct job_order){.work = run_bind,
                                                           .argument = argv,
                                                           .timeout_ms = BIND_MS,
                                                           .done = on_bind_done,
                                                           .context = device});
    if (device->bind)
        log_notice("%s: %s is plugged in again; binding it", device->port->name, device->name);
    else if (++device->looks < LOOKS_FOR_DRIVER)
        return;
    else
        log_warning("%s: a device is plugged in at %s, but is not known to be the same NIC; "
                    "'penstockctl bind %s' puts it to use",
                    device->port->name, device->name, device->slot.address);
    device->replugged = false;
}

static bool look_at(struct device_health *device, bool port_is_up, struct event_base *base,
                    const char *folder)
{
    struct slot_view view = slot_look(&device->slot);

    if (view.device != device->view.device) {
        device->replugged = view.device;
        device->looks = 0;
    }
    if (view.binding != device->view.binding)
        device->next_try_ms = device->tries = 0;
    device->view = view;
    if (device->replugged && !view.binding && !device->bind)
        bind_again(device, base, folder);
    return view.binding && !device->bind && clock_ms() >= device->next_try_ms &&
           (!port_is_up || device->tries < TRIES_WHILE_UP);
}

bool health_look(struct port_health *health, struct event_base *base, const char *folder)
{
    bool worth = false;

    for (unsigned i = 0; i < health->count; i++)
        if (is_stranded(&health->devices[i]))
            worth |= look_at(&health->devices[i], health->link_up, base, folder);
    return worth;
}

void health_note_new_dataplane(struct port_health *health)
{
    for (struct device_health *device = health->devices; device < health->devices + health->count;
         device++) {
        if (is_stranded(device)) {
            device->next_try_ms = clock_ms() + (FIRST_PAUSE_MS << MIN(device->tries, DOUBLINGS));
            device->tries++;
        }
    }
}

void health_free(struct port_health *health)
{
    for (unsigned i = 0; i < health->count; i++)
        job_cancel(health->devices[i].bind);
}

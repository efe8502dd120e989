#define ALLOW_EXPERIMENTAL_API // for the events of a device on its bus
#include "dataplane/link/dpdk/keeper.h"

#include <rte_timer.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "dataplane/link/port.h"

#define STATISTICS_POLLS (1000 / PORT_POLL_MS)
#define RECOVERY_POLLS (120000 / PORT_POLL_MS)
#define RECONNECT_POLLS 3

enum {
    EVENT_RESET = 1,
    EVENT_UNPLUGGED = 2,
    EVENT_RECOVERING = 4,
    EVENT_RECOVERED = 8,
    EVENT_BROKEN = 16,
};

static const unsigned event_bits[RTE_ETH_EVENT_MAX] = {
    [RTE_ETH_EVENT_INTR_RESET] = EVENT_RESET,
    [RTE_ETH_EVENT_INTR_RMV] = EVENT_UNPLUGGED,
    [RTE_ETH_EVENT_ERR_RECOVERING] = EVENT_RECOVERING,
    [RTE_ETH_EVENT_RECOVERY_SUCCESS] = EVENT_RECOVERED,
    [RTE_ETH_EVENT_RECOVERY_FAILED] = EVENT_BROKEN,
};

static int on_event(uint16_t id, enum rte_eth_event_type type, void *context, void *details)
{
    struct device_keeper *keeper = context;

    // bnxt follows a failed recovery with a removal, though the device is still there.
    if (type != RTE_ETH_EVENT_INTR_RMV || !(keeper->events & EVENT_BROKEN))
        keeper->events |= event_bits[type];
    return 0;
}

// The kernel asks for a device behind vfio, and asks again until it has it.
static void on_request(const char *name, enum rte_dev_event_type type, void *keeper)
{
    if (type == RTE_DEV_EVENT_REMOVE)
        ((struct device_keeper *)keeper)->events |= EVENT_UNPLUGGED;
}

static void listen_for_events(struct device_keeper *keeper)
{
    for (unsigned type = 0; type < RTE_ETH_EVENT_MAX; type++)
        if (event_bits[type])
            rte_eth_dev_callback_register(keeper->ethdev->id, type, on_event, keeper);
    rte_dev_event_callback_register(keeper->bus_name, on_request, keeper);
}

static void stop_listening(struct device_keeper *keeper)
{
    for (unsigned type = 0; type < RTE_ETH_EVENT_MAX && keeper->ethdev->present; type++)
        while (event_bits[type] && rte_eth_dev_callback_unregister(keeper->ethdev->id, type,
                                                                   on_event, keeper) == -EAGAIN)
            usleep(1000);
    while (rte_dev_event_callback_unregister(keeper->bus_name, on_request, keeper) == -EAGAIN)
        usleep(1000);
}

static bool take_event(struct device_keeper *keeper, unsigned event)
{
    return atomic_fetch_and(&keeper->events, ~event) & event;
}

// A smaller MTU needs nothing of the device, and memif has no setting for it.
static unsigned device_mtu(const struct device_keeper *keeper)
{
    if (keeper->ethdev->quirks->memif)
        return RTE_ETHER_MTU;
    return RTE_MAX(RTE_MIN(keeper->wanted_mtu, keeper->max_mtu), (unsigned)RTE_ETHER_MTU);
}

static void *work(void *context)
{
    struct device_keeper *keeper = context;
    struct ethdev *ethdev = keeper->ethdev;
    int error = 0;

    if (keeper->condition == DEVICE_ABSENT) {
        stop_listening(keeper);
        ethdev_release(ethdev, true);
    } else {
        error = keeper->condition == DEVICE_RESETTING ? rte_eth_dev_reset(ethdev->id) : -ENOTSUP;
        if (error == -ENOTSUP)
            error = rte_eth_dev_stop(ethdev->id);
        // A virtual function hears of the reset that it has asked for itself.
        if (keeper->condition == DEVICE_RESETTING)
            take_event(keeper, EVENT_RESET);
        if (error == 0)
            error = ethdev_start(ethdev, keeper->thread_mtu);
    }
    keeper->result = error;
    keeper->done = true;
    return NULL;
}

static void start_work(struct device_keeper *keeper)
{
    keeper->step = KEEPER_WORKING;
    keeper->thread_mtu = device_mtu(keeper);
    keeper->done = false;
    keeper->threaded = pthread_create(&keeper->thread, NULL, work, keeper) == 0;
    if (!keeper->threaded) // as under a tight limit on tasks
        work(keeper);
}

static void end_work(struct device_keeper *keeper)
{
    if (keeper->step == KEEPER_WORKING && keeper->threaded)
        pthread_join(keeper->thread, NULL);
    keeper->step = KEEPER_IDLE;
    keeper->max_mtu = keeper->ethdev->max_mtu;
}

static void withdraw(struct device_keeper *keeper, enum device_condition condition,
                     enum keeper_step step)
{
    keeper->ethdev->up = keeper->ethdev->usable = false;
    ethdev_ignore_interrupts(keeper->ethdev);
    keeper->condition = condition;
    keeper->step = step;
}

static void fail(struct device_keeper *keeper, int error)
{
    log_warning("%s: %s did not start again: %s", keeper->ethdev->port_name, keeper->ethdev->name,
                strerror(-error));
    withdraw(keeper, DEVICE_FAILED, KEEPER_IDLE);
}

// Returns whether the device has to wait for another MTU.
static bool follow_mtu(struct device_keeper *keeper)
{
    const struct ethdev *ethdev = keeper->ethdev;

    if (ethdev->quirks->bifurcated && device_mtu(keeper) > ethdev->mtu)
        withdraw(keeper, DEVICE_OUTGROWN, KEEPER_IDLE);
    else if (!ethdev->quirks->bifurcated && device_mtu(keeper) != ethdev->mtu)
        withdraw(keeper, DEVICE_RESTARTING, KEEPER_DUE);
    return keeper->condition != DEVICE_RUNNING;
}

static void resume(struct device_keeper *keeper, int error)
{
    if (error) {
        fail(keeper, error);
        return;
    }
    keeper->condition = DEVICE_RUNNING;
    keeper->step = KEEPER_IDLE;
    keeper->groups_due = keeper->uses;
    if (!follow_mtu(keeper))
        keeper->ethdev->usable = !keeper->ethdev->quirks->memif;
}

// The memif driver calls its server once, as the device starts.
static void reconnect(struct device_keeper *keeper)
{
    struct ethdev *ethdev = keeper->ethdev;
    uint32_t log_level = rte_log_get_global_level();

    keeper->polls_left = RECONNECT_POLLS;
    if (!memif_may_connect(&ethdev->memif_end, ethdev->port_name))
        return;
    rte_log_set_global_level(RTE_LOG_CRIT);
    rte_eth_dev_stop(ethdev->id);
    // A call that was answered gets longer to finish.
    if (rte_eth_dev_start(ethdev->id) == 0)
        keeper->polls_left = 3 * RECONNECT_POLLS;
    rte_log_set_global_level(log_level);
}

static void count_missed(struct device_keeper *keeper)
{
    struct rte_eth_stats statistics;

    if (rte_eth_stats_get(keeper->ethdev->id, &statistics) < 0)
        return;
    if (statistics.imissed > keeper->missed_seen) // a restart may have cleared it
        counter_add(&keeper->ethdev->missed, statistics.imissed - keeper->missed_seen);
    keeper->missed_seen = statistics.imissed;
}

static void list_groups(struct device_keeper *keeper)
{
    struct rte_ether_addr groups[PORT_GROUPS];
    unsigned count = keeper->uses->group_count;

    keeper->groups_due = false;
    memcpy(groups, keeper->uses->groups, sizeof(groups));
    if (keeper->ethdev->quirks->lists_groups &&
        rte_eth_dev_set_mc_addr_list(keeper->ethdev->id, count ? groups : NULL, count) < 0)
        log_warning("%s: %s cannot listen to %u multicast groups, so IPv6 neighbours may not find "
                    "it unless its host trusts it",
                    keeper->ethdev->port_name, keeper->ethdev->name, count);
}

static void follow_link(struct device_keeper *keeper)
{
    struct ethdev *ethdev = keeper->ethdev;
    struct rte_eth_link link = {0};
    bool up =
        rte_eth_link_get_nowait(ethdev->id, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;

    ethdev->up = up;
    if (!ethdev->quirks->memif) {
        if (up && ++keeper->polls % STATISTICS_POLLS == 0)
            count_missed(keeper);
        if (keeper->groups_due)
            list_groups(keeper);
        return;
    }
    ethdev->usable = up;
    if (up)
        keeper->polls_left = RECONNECT_POLLS;
    else if (ethdev->memif_end.client && keeper->polls_left-- == 0)
        reconnect(keeper);
}

static void await_driver(struct device_keeper *keeper)
{
    if (take_event(keeper, EVENT_RECOVERED)) {
        take_event(keeper, EVENT_RECOVERING); // it says so more than once
        resume(keeper, ethdev_watch_interrupts(keeper->ethdev));
    } else if (keeper->events & EVENT_BROKEN) {
        fail(keeper, -EIO);
    } else if (keeper->polls_left-- == 0) {
        fail(keeper, -ETIMEDOUT);
    }
}

static void follow_events(struct device_keeper *keeper)
{
    if (take_event(keeper, EVENT_RECOVERING)) {
        withdraw(keeper, DEVICE_RESETTING, KEEPER_WAITING);
        keeper->polls_left = RECOVERY_POLLS;
    } else if (keeper->events & EVENT_BROKEN) {
        fail(keeper, -EIO);
    } else if (take_event(keeper, EVENT_RESET)) {
        withdraw(keeper, DEVICE_RESETTING, KEEPER_DUE);
    } else {
        follow_link(keeper);
    }
}

void keeper_poll(struct device_keeper *keeper)
{
    rte_timer_manage(); // ENA's watchdog is such a timer, and nothing else asks for its resets
    if (keeper->step == KEEPER_WORKING) {
        if (!keeper->done)
            return;
        end_work(keeper);
        if (keeper->condition != DEVICE_ABSENT)
            resume(keeper, keeper->result);
    } else if (keeper->condition != DEVICE_ABSENT && take_event(keeper, EVENT_UNPLUGGED)) {
        withdraw(keeper, DEVICE_ABSENT, KEEPER_DUE);
    } else if (keeper->step == KEEPER_DUE) {
        start_work(keeper);
    } else if (keeper->step == KEEPER_WAITING) {
        await_driver(keeper);
    } else if (keeper->condition == DEVICE_RUNNING) {
        follow_events(keeper);
    }
}

void keeper_set_mtu(struct device_keeper *keeper, unsigned mtu)
{
    keeper->wanted_mtu = mtu;
    if (keeper->condition == DEVICE_RUNNING)
        follow_mtu(keeper);
}

void keeper_set_groups(struct device_keeper *keeper, const struct msg_port_uses *uses)
{
    keeper->uses = uses;
    keeper->groups_due = true;
}

static void open_memif(struct device_keeper *keeper, const struct sandbox *sandbox)
{
    struct ethdev *ethdev = keeper->ethdev;

    if (!ethdev->memif_end.client) {
        memif_share_socket(&ethdev->memif_end, sandbox);
        return;
    }
    reconnect(keeper);
    if (memif_stays_in_reach(&ethdev->memif_end, sandbox))
        return;
    for (unsigned polls = 0; !ethdev->up && getppid() == sandbox->parent_pid; polls++) {
        if (polls == RECONNECT_POLLS)
            log_notice("%s: waiting for the memif peer before going on, since the daemon's user "
                       "cannot reach %s",
                       ethdev->port_name, ethdev->memif_end.path);
        usleep(PORT_POLL_MS * 1000);
        follow_link(keeper);
    }
}

int keeper_open(struct device_keeper *keeper, struct ethdev *ethdev,
                const struct msg_dp_start *start, unsigned mtu)
{
    *keeper = (struct device_keeper){.ethdev = ethdev,
                                     .condition = ethdev->present ? DEVICE_FAILED : DEVICE_ABSENT,
                                     .wanted_mtu = mtu,
                                     .max_mtu = ethdev->max_mtu};
    if (!ethdev->present)
        return -ENODEV;
    // DPDK's own spelling, which it frees with the device.
    keeper->bus_name = strdup(rte_dev_name(ethdev->info.device));
    if (!keeper->bus_name)
        return -ENOMEM;

    int error = ethdev_open(ethdev, device_mtu(keeper));

    listen_for_events(keeper);
    if (error)
        return error;
    keeper->max_mtu = ethdev->max_mtu;
    resume(keeper, 0);
    if (ethdev->quirks->memif)
        open_memif(keeper, &start->sandbox);
    return 0;
}

void keeper_close(struct device_keeper *keeper)
{
    end_work(keeper);
    if (keeper->bus_name)
        stop_listening(keeper);
    // After a failed reset, some drivers would free their things twice.
    if (keeper->condition != DEVICE_FAILED)
        ethdev_release(keeper->ethdev, false);
    free(keeper->bus_name);
}

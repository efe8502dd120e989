#include "supervisor/upgrade/overlap.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>

#include "common/messages/msg_dataplane.h"
#include "common/messages/msg_export.h"
#include "common/process/task_limit.h"
#include "supervisor/children/dataplane.h"
#include "supervisor/children/refill.h"
#include "supervisor/children/relay.h"
#include "supervisor/supervisor.h"
#include "supervisor/upgrade/handed.h"
#include "supervisor/upgrade/tally.h"

#define PREPARE_SECONDS 30
#define EXPORT_SECONDS 5
#define EXIT_GRACE_MS 2000

static void enter(struct supervisor *supervisor, enum upgrade_phase phase, int seconds)
{
    supervisor->upgrade.phase = phase;
    evtimer_add(supervisor->upgrade.deadline, &(struct timeval){seconds});
}

static struct child *exporter(struct supervisor *supervisor)
{
    struct overlap *overlap = &supervisor->upgrade.overlap;

    return overlap->in_place ? &supervisor->dataplane.child : &overlap->old;
}

static void finish(struct supervisor *supervisor)
{
    struct overlap *overlap = &supervisor->upgrade.overlap;

    child_stop(&overlap->old, EXIT_GRACE_MS);
    tally_end(&overlap->tally);
    overlap->done(supervisor);
}

static bool has_exposed_key(const struct kept_peer_state *state)
{
    return state->keys[0].exposed || state->keys[1].exposed;
}

// Nothing says what such a key has accepted, so it must accept nothing more.
static void drop_unaccounted(struct peers *peers)
{
    struct kept_peer *peer;

    for (uint32_t slot = 0; (peer = peers_next(peers, &slot));) {
        if (!has_exposed_key(&peer->state))
            continue;
        explicit_bzero(peer->state.keys, sizeof(peer->state.keys));
        peer->state.gone = true;
    }
}

// The old dataplane has either exported all that it had, or been reaped.
static void switch_over(struct supervisor *supervisor)
{
    struct overlap *overlap = &supervisor->upgrade.overlap;
    struct dataplane_child *dataplane = &supervisor->dataplane;
    int error = overlap->in_place ? 0 : tally_take(&overlap->tally, supervisor);
    struct kept_peer *peer;

    if (error) {
        log_warning("WARNING: the old dataplane's last counts are lost: %s", strerror(-error));
        drop_unaccounted(&supervisor->peers);
    }
    if (!overlap->exported)
        log_warning("WARNING: the dataplane did not export its keys; every peer will renegotiate");
    dataplane->keys_sealed |= !overlap->exported;
    for (uint32_t slot = 0; overlap->exported && (peer = peers_next(&supervisor->peers, &slot));)
        peer->state.gone |= !peer->exported;
    relay_dataplane_lost(supervisor);
    if (!dataplane->child.pid) {
        if (dataplane_spawn(supervisor) < 0)
            child_retry(&dataplane->child);
        finish(supervisor);
        return;
    }
    dataplane_put_to_work(supervisor);
    // Control's start would compete with it.
    ipc_send(dataplane->child.ipc, MSG_DP_MARK, NULL, 0);
    enter(supervisor, UPGRADE_FILLING, PREPARE_SECONDS);
}

static void retire(struct supervisor *supervisor)
{
    const struct child *old = exporter(supervisor);

    enter(supervisor, UPGRADE_EXPORTING, EXPORT_SECONDS);
    if (old->pid)
        ipc_send(old->ipc, MSG_EXPORT, NULL, 0);
    else
        switch_over(supervisor);
}

static void on_mark(void *context, struct ipc_message *message)
{
    struct supervisor *supervisor = context;

    if (supervisor->upgrade.phase == UPGRADE_PREPARING)
        retire(supervisor);
    else if (supervisor->upgrade.phase == UPGRADE_FILLING)
        finish(supervisor);
}

static bool is_exporting(struct supervisor *supervisor)
{
    struct upgrade *upgrade = &supervisor->upgrade;
    bool expected = upgrade->phase == UPGRADE_EXPORTING && !upgrade->overlap.exported;

    if (!expected)
        child_reject(exporter(supervisor), "an export that was not asked for");
    return expected;
}

static void on_begun(void *supervisor, struct ipc_message *message)
{
    if (is_exporting(supervisor))
        tally_ask(&((struct supervisor *)supervisor)->upgrade.overlap.tally);
}

static void take_peer(struct supervisor *supervisor, const struct exported_peer *exported)
{
    struct kept_peer *peer = peers_find(&supervisor->peers, exported->peer);
    struct msg_peer *settings = peer ? &peer->state.peer : NULL;

    if (!peer)
        return;
    peer_take_export(peer, exported);
    if (settings->stream || (endpoint_equal(&settings->remote, &exported->remote) &&
                             endpoint_equal(&settings->local, &exported->local)))
        return;
    settings->remote = exported->remote;
    settings->local = exported->local;
    ipc_send(supervisor->dataplane.child.ipc, MSG_PEER_SET, settings, sizeof(*settings));
}

static void on_peers(void *supervisor, struct ipc_message *message)
{
    const struct exported_peer *peers = message->tail;

    if (is_exporting(supervisor))
        for (size_t i = 0; i < message->tail_size / sizeof(*peers); i++)
            take_peer(supervisor, &peers[i]);
}

static void on_stream(void *supervisor, struct ipc_message *message)
{
    const struct msg_stream *stream = message->body;

    // One that is not parked is reported closed, like any of a dataplane that has gone.
    if (is_exporting(supervisor))
        peers_park_stream(&((struct supervisor *)supervisor)->peers, stream->stream,
                          ipc_take_fd(message, 0), message->tail, message->tail_size);
}

static void on_done(void *context, struct ipc_message *message)
{
    struct supervisor *supervisor = context;

    if (!is_exporting(supervisor))
        return;
    supervisor->upgrade.overlap.exported = true;
    // One that is yet to be started may need what the old one holds until it exits.
    if (supervisor->dataplane.child.pid && !supervisor->upgrade.overlap.in_place)
        switch_over(supervisor);
}

// What it says is in its own version's words. The export makes up for all that matters.
static void ignore(void *context, struct ipc_message *message)
{
}

static void on_old_ended(void *context)
{
    struct supervisor *supervisor = context;

    if (!supervisor->upgrade.overlap.exported)
        child_log_death(exporter(supervisor));
    if (supervisor->upgrade.phase == UPGRADE_EXPORTING)
        switch_over(supervisor);
}

static const struct ipc_route export_routes[] = {
    {MSG_EXPORT_BEGUN, 0, on_begun},
    {MSG_EXPORT_PEERS, 0, on_peers},
    {MSG_EXPORT_STREAM, sizeof(struct msg_stream), on_stream},
    {MSG_EXPORT_DONE, 0, on_done},
    {0},
};

int overlap_adopt(struct supervisor *supervisor, const struct handed_dataplane *old)
{
    static const struct ipc_route routes[] = {{IPC_ANY_TYPE, 0, ignore}, {0}};
    struct overlap *overlap = &supervisor->upgrade.overlap;
    const struct child *model = &supervisor->dataplane.child;
    int error;

    overlap->tally = old->tally;
    overlap->old = (struct child){.name = model->name,
                                  .sandbox = model->sandbox,
                                  .ended = on_old_ended,
                                  .context = supervisor};
    error = child_init(&overlap->old, supervisor->base, supervisor->process->folder);
    if (!error)
        error = child_adopt(&overlap->old, &old->process);
    if (!error)
        error = ipc_add_routes(overlap->old.ipc, export_routes, supervisor);
    return error ? error : ipc_add_routes(overlap->old.ipc, routes, supervisor);
}

// The number after `label` in a file of /proc, or 0.
static unsigned long read_figure(const char *path, const char *label)
{
    FILE *file = fopen(path, "re");
    unsigned long figure = 0;
    char line[256];

    while (file && fgets(line, sizeof(line), file))
        if (strncmp(line, label, strlen(label)) == 0)
            figure = strtoul(line + strlen(label), NULL, 10);
    if (file)
        fclose(file);
    return figure;
}

// A DPDK port has one owner. A dataplane that finds no hugepages at its start goes without for
// good.
static bool has_room_for_two(const struct supervisor *supervisor)
{
    char status[32];

    snprintf(status, sizeof(status), "/proc/%d/status", supervisor->upgrade.overlap.old.pid);
    return !supervisor->config->dataplane.dpdk_ports.count && !task_limit_tight() &&
           read_figure(status, "HugetlbPages:") <=
               read_figure("/proc/meminfo", "HugePages_Free:") *
                   read_figure("/proc/meminfo", "Hugepagesize:");
}

void overlap_begin(struct supervisor *supervisor, void (*done)(struct supervisor *supervisor))
{
    static const struct ipc_route routes[] = {{MSG_DP_MARK, 0, on_mark}, {0}};

    supervisor->upgrade.overlap.done = done;
    if (!has_room_for_two(supervisor) || dataplane_spawn_idle(supervisor) < 0) {
        retire(supervisor);
        return;
    }
    ipc_add_routes(supervisor->dataplane.child.ipc, routes, supervisor);
    refill_early_keys(supervisor);
    ipc_send(supervisor->dataplane.child.ipc, MSG_DP_MARK, NULL, 0);
    enter(supervisor, UPGRADE_PREPARING, PREPARE_SECONDS);
}

void overlap_renew(struct supervisor *supervisor, void (*done)(struct supervisor *supervisor))
{
    struct kept_peer *peer;

    supervisor->upgrade.overlap = (struct overlap){.in_place = true, .done = done};
    for (uint32_t slot = 0; (peer = peers_next(&supervisor->peers, &slot));)
        peer->exported = false;
    ipc_add_routes(supervisor->dataplane.child.ipc, export_routes, supervisor);
    retire(supervisor);
}

bool overlap_dataplane_ended(struct supervisor *supervisor)
{
    enum upgrade_phase phase = supervisor->upgrade.phase;

    if (phase == UPGRADE_EXPORTING && supervisor->upgrade.overlap.in_place) {
        dataplane_let_go(supervisor);
        on_old_ended(supervisor);
        return true;
    }
    if (phase == UPGRADE_FILLING)
        finish(supervisor);
    if (phase != UPGRADE_PREPARING && phase != UPGRADE_EXPORTING)
        return false;
    // It has used no key. The next one starts when the old one has gone, and left it its memory.
    child_log_death(&supervisor->dataplane.child);
    supervisor->dataplane.running = false;
    if (phase == UPGRADE_PREPARING)
        retire(supervisor);
    return true;
}

void overlap_time_out(struct supervisor *supervisor)
{
    const struct child *slow = supervisor->upgrade.phase == UPGRADE_EXPORTING
                                   ? exporter(supervisor)
                                   : &supervisor->dataplane.child;

    if (slow->pid)
        sandbox_kill(slow->pid, slow->sandbox.uid);
}

void overlap_free(struct supervisor *supervisor)
{
    child_free(&supervisor->upgrade.overlap.old);
    tally_end(&supervisor->upgrade.overlap.tally);
}

// Asks the supervisor for busy peers' leases on the fast path, and applies its answers.
#include <sys/mman.h>

#include "common/log.h"
#include "dataplane/commands/commands.h"

#define SPREAD_MS 300 // so that peers that came together do not renew together
#define WINDOW_MS 1000
#define LEAVING_MS 5000

static_assert(LEASE_RENEW_MS + SPREAD_MS + TICK_MS < LEASE_MS - LEASE_ENDING_MS,
              "renewed in good time");

static struct msg_lease_wanted wanted[LEASES_A_MESSAGE];
static unsigned wanted_count;

// The XDP program's map takes the place of the first mapping, at the same address.
static int map_leases(int fd)
{
    void *leases =
        mmap((void *)dataplane.leases, (dataplane.settings.max_peers + 1) * sizeof(struct lease),
             PROT_READ | PROT_WRITE, fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED | MAP_FIXED,
             fd, 0);

    if (leases == MAP_FAILED)
        return -errno;
    if (fd < 0)
        dataplane.leases = leases;
    return 0;
}

int leases_init(void)
{
    return map_leases(-1);
}

static uint32_t renewal_ms(const struct peer_record *record)
{
    return LEASE_RENEW_MS + record->draft.ref.slot * 37 % SPREAD_MS;
}

static void clear(uint32_t slot)
{
    dataplane.leases[slot].ports = 0;
    dataplane.leases[slot] = (struct lease){0};
}

void leases_revoke(struct peer_record *record)
{
    record->hop = (struct next_hop){.port = PORT_NONE};
    record->lease.receive_until_ms = record->lease.ask_ms = 0;
    record->state.merges = false;
    record->state.heard_on = 0;
    clear(record->draft.ref.slot);
}

static void on_leases(void *context, struct ipc_message *message)
{
    int error = message->fd_count ? map_leases(message->fds[0]) : -EMFILE;

    if (error)
        log_error("The dataplane cannot receive by AF_XDP: %s", strerror(-error));
    // An earlier dataplane may have left something there.
    for (uint32_t slot = 0; slot < dataplane.slots_used; slot++)
        clear(slot);
}

void leases_flush(void)
{
    if (wanted_count && !ipc_is_congested(dataplane.supervisor))
        ipc_send_message(dataplane.supervisor,
                         &(struct ipc_message){MSG_LEASES_WANTED, .tail = wanted,
                                               .tail_size = wanted_count * sizeof(*wanted)});
    wanted_count = 0;
}

void leases_consider(struct peer_record *record, uint64_t now_ms)
{
    const struct peer_counters *counters = peer_counters(&record->draft);
    struct lease_record *lease = &record->lease;

    if (record->draft.stream)
        return;
    if (lease->receive_until_ms && now_ms >= lease->receive_until_ms) {
        lease->receive_until_ms = 0;
        record->state.merges = false;
        dataplane.leases[record->draft.ref.slot].ports = 0;
    }

    uint64_t sent = counter_get(&counters->sent.wire.packets) - lease->sent;
    uint64_t received = counter_get(&counters->received.wire.packets) - lease->received;
    bool busy = sent + received >= BUSY_PACKETS || record->state.unleased >= BUSY_PACKETS;
    bool asks = busy && (now_ms >= lease->ask_ms || (sent && !lease->sending));

    if (asks) {
        if (wanted_count == LEASES_A_MESSAGE)
            leases_flush();
        lease->sending = sent > 0;
        lease->ask_ms = now_ms + renewal_ms(record);
        wanted[wanted_count++] =
            (struct msg_lease_wanted){record->draft.ref, lease->sending, record->state.heard_on};
    }
    if (asks || (!busy && now_ms >= lease->counted_ms + WINDOW_MS)) {
        lease->counted_ms = now_ms;
        lease->sent += sent;
        lease->received += received;
        atomic_store_explicit(&record->state.unleased, 0, memory_order_relaxed);
    }
}

static void take_path(struct msg_peer_path *path)
{
    struct peer_record *record = record_find(path->peer);
    const struct msg_peer *known = record ? &record->draft.settings : NULL;

    if (!record || record->draft.stream || !endpoint_equal(&path->remote, &known->remote))
        return;
    if (ip_is_set(&path->new_local)) {
        record->left = known->local.addr;
        record->left_until_ms = clock_ms() + LEAVING_MS;
        record_float(record, &path->remote,
                     &(struct endpoint){.addr = path->new_local, .port = known->local.port});
        return;
    }
    if (!endpoint_equal(&path->local, &known->local))
        return;
    record->lease.receive_until_ms = path->receive_until_ms;
    dataplane.leases[path->peer.slot].renew_ns = renewal_ms(record) * 1000000;
    dataplane.leases[path->peer.slot].ports = path->ports;
    record->state.merges = path->merges;
    record->draft.send_until_ms = path->send_until_ms;
    if (dataplane.settings.pass_tos)
        path->style.tos = 0;
    if (memcmp(&record->hop, &path->hop, sizeof(path->hop)) == 0 &&
        memcmp(&record->style, &path->style, sizeof(path->style)) == 0) {
        // The one field of a snapshot that changes, since thousands may be renewed in a second.
        atomic_store_explicit(&((struct peer *)peer_in_slot(path->peer.slot))->send_until_ms,
                              path->send_until_ms, memory_order_relaxed);
        return;
    }
    record->hop = path->hop;
    record->style = path->style;
    record_publish(record);
}

static void on_paths(void *context, struct ipc_message *message)
{
    struct msg_peer_path path;

    for (size_t at = 0; at + sizeof(path) <= message->tail_size; at += sizeof(path)) {
        memcpy(&path, (const char *)message->tail + at, sizeof(path));
        take_path(&path);
    }
}

const struct ipc_route lease_routes[] = {
    {MSG_DP_LEASES, 0, on_leases},
    {MSG_PEER_PATHS, 0, on_paths},
    {0},
};

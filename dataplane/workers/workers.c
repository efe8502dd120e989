#include "dataplane/workers/workers.h"

#include <rte_rcu_qsbr.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <unistd.h>

#include "common/log.h"
#include "dataplane/channel/compress.h"
#include "dataplane/channel/fragment.h"
#include "dataplane/crypto/crypto.h"
#include "dataplane/flows/inward.h"
#include "dataplane/forward/connection.h"
#include "dataplane/forward/receive/datagrams.h"
#include "dataplane/forward/receive/host_reads.h"
#include "dataplane/forward/receive/inbound.h"
#include "dataplane/forward/receive/ingress.h"
#include "dataplane/forward/receive/streams.h"
#include "dataplane/forward/send/egress.h"
#include "dataplane/forward/send/held.h"
#include "dataplane/forward/send/shaper.h"
#include "dataplane/forward/share/convoy.h"
#include "dataplane/link/port.h"
#include "dataplane/shared/board.h"
#include "dataplane/workers/sharing.h"
#include "dataplane/workers/waiting.h"

#define HANDOFF_RESERVE 256 // room for what one round can read from the host

static struct worker *workers[MAX_WORKERS];
static unsigned started;
// Written by each worker, for the main thread.
static struct {
    alignas(CACHE_LINE) _Atomic uint64_t began_ns;
} rounds[MAX_WORKERS];

static void refresh_devices(struct worker *worker, struct waiting *waiting)
{
    const struct devices *devices = atomic_load_explicit(&dataplane.devices, memory_order_acquire);

    worker->devices = devices;
    if (likely(devices->version == waiting->version))
        return;
    waiting_rebuild(waiting, worker);
    if (worker->writer)
        host_writer_free(worker->writer);
    worker->writer = host_writer_new(dataplane.settings.tap, devices->host_offloads);
    if (devices->hold == HOLD_NOTHING)
        egress_release_held(worker);
}

// The host's packets then wait in fair queues, and not in the rings and buffers that follow those.
static bool is_congested(const struct worker *worker, unsigned port_backlog)
{
    if (worker->offering && port_backlog)
        port_backlog += convoy_packets(worker->convoy, CONVOY_SEAL);
    if (port_backlog > PORT_CONGESTED)
        return true;
    for (unsigned to = 0; to < dataplane.settings.worker_count; to++)
        if (to != worker->index &&
            handoff_room(dataplane.handoff, worker->index, to) < HANDOFF_RESERVE)
            return true;
    return false;
}

// In bytes.
static size_t room_for_host(const struct worker *worker, unsigned port_backlog)
{
    const struct peer *only = dataplane.settings.server ? NULL : peer_in_slot(0);

    if (is_congested(worker, port_backlog))
        return 0;
    return only && only->stream && only->sender == worker->index ? connection_room(only->stream)
                                                                 : SIZE_MAX;
}

static unsigned serve_ports(struct worker *worker, struct waiting *waiting)
{
    unsigned packets = 0;

    for (unsigned i = 0; i < waiting->queue_count; i++) {
        unsigned port = waiting->queues[i].port, queue = waiting->queues[i].queue;

        if (!port_is_quiet(worker->devices->ports[port], queue))
            packets += ingress_port(worker, port, queue);
    }
    for (uint32_t ready = waiting->mirrors_ready; ready; ready &= ready - 1) {
        unsigned port = (unsigned)__builtin_ctz(ready);
        unsigned count =
            port_from_mirror(worker->devices->ports[port], worker->index, worker->counters);

        if (count == 0)
            waiting->mirrors_ready &= ~(1U << port);
        packets += count;
    }
    return packets;
}

// Returns the number of packets that it took.
static unsigned run_round(struct worker *worker, struct waiting *waiting)
{
    const struct devices *devices = worker->devices;
    unsigned packets, count, backlog = 0;

    worker->destination.valid = worker->source.valid = worker->hop.valid = false;
    worker->host.valid = false;
    packets = serve_ports(worker, waiting) + ingress_handoff(worker);
    for (uint32_t ready = waiting->sockets_ready; ready; ready &= ready - 1) {
        unsigned listener = (unsigned)__builtin_ctz(ready);

        count = datagrams_receive(worker, listener);
        if (count == 0)
            waiting->sockets_ready &= ~(1U << listener);
        packets += count;
    }
    // A worker that slept through the change has seen them become ready by its earlier poll set.
    if (waiting->streams_ready && !devices->unread) {
        count = connections_poll(worker);
        waiting->streams_ready = count > 0;
        packets += count;
    }
    if (worker->shaped.count)
        packets += shaper_run(worker);
    if (packets)
        ingress_finish(worker);

    for (uint32_t left = waiting->ports; left; left &= left - 1)
        backlog += port_flush(devices->ports[__builtin_ctz(left)], worker->index, worker->counters);
    waiting->host_held = false;
    if (host_reads_are_due(worker)) {
        size_t room = room_for_host(worker, backlog);

        waiting->host_held = room == 0;
        count = host_reads_take(worker, room);
        if (count)
            ingress_finish(worker);
        packets += count;
    }
    waiting->must_return = (flows_in_use() && flows_end_waits(flows_in_use(), worker)) || backlog ||
                           waiting->host_held || worker->shaped.count;
    return packets;
}

static void *worker_main(void *argument)
{
    struct worker *worker = argument;
    struct waiting waiting = {.pinned = dataplane.settings.cpus[worker->index] >= 0,
                              .queue_set = -1};
    struct sharing sharing = {.helping.pinned = waiting.pinned};
    unsigned packets = 0;

    memory_enter_thread();
    rte_rcu_qsbr_thread_online(dataplane.readers, worker->index);
    while (!atomic_load_explicit(&dataplane.stopping, memory_order_relaxed)) {
        uint64_t now = clock_ns();

        if (packets || waiting.stay_awake)
            counter_add(&worker->counters->busy_ns, now - worker->now_ns);
        if (!worker->convoy || sharing_between_rounds(&sharing, worker, now))
            rte_rcu_qsbr_quiescent(dataplane.readers, worker->index);
        atomic_store_explicit(&rounds[worker->index].began_ns, now, memory_order_relaxed);
        worker->now_ns = now;
        worker->now_ms = now / 1000000;
        refresh_devices(worker, &waiting);
        waiting_begin_round(&waiting, worker);
        sharing_begin_round(&sharing, worker);
        packets = run_round(worker, &waiting);
        waiting.stay_awake = worker->convoy && sharing_end_round(&sharing, worker, packets);
        waiting.must_return |= sharing.untidy;
        waiting_end_round(&waiting, worker, packets);
    }
    if (worker->offering)
        sharing_settle(&sharing, worker);
    rte_rcu_qsbr_thread_offline(dataplane.readers, worker->index);
    waiting_free(&waiting);
    memory_leave_thread();
    return NULL;
}

static void worker_free(struct worker *worker)
{
    if (worker->stream_poll >= 0)
        close(worker->stream_poll);
    convoy_free(worker->convoy);
    if (worker->crypto)
        crypto_free(worker->crypto);
    if (worker->compressor)
        compressor_free(worker->compressor);
    if (worker->fragments)
        fragment_table_free(worker->fragments);
    if (worker->writer)
        host_writer_free(worker->writer);
    backlog_free(worker->backlog);
    free(worker->held.bytes);
    free(worker->shaped.peers);
    free(worker);
}

static struct worker *worker_new(unsigned index, unsigned others)
{
    struct worker *worker = calloc(1, sizeof(*worker));

    if (!worker)
        return NULL;
    worker->index = index;
    worker->counters = &dataplane.counters->workers[index];
    worker->stream_poll = epoll_create1(EPOLL_CLOEXEC);
    detour_init(&worker->detour);
    worker->crypto = crypto_new();
    worker->convoy = others ? convoy_new(worker, others, inbound_deliver, egress_sealed) : NULL;
    worker->compressor = compressor_new();
    worker->fragments = fragment_table_new(payload_max());
    worker->backlog = backlog_new(dataplane.settings.tap, (uint32_t)clock_ns());
    worker->held.bytes = malloc(HELD_SIZE);
    worker->shaped.peers = calloc(dataplane.settings.max_peers + 1, sizeof(struct peer_ref));
    if (worker->stream_poll >= 0 && worker->crypto && worker->compressor && worker->fragments &&
        worker->backlog && worker->held.bytes && worker->shaped.peers &&
        (worker->convoy || !others) &&
        getrandom(&worker->fragment_id, sizeof(worker->fragment_id), 0) > 0)
        return worker;
    worker_free(worker);
    return NULL;
}

static int worker_start(struct worker *worker)
{
    int cpu = dataplane.settings.cpus[worker->index];
    pthread_attr_t attributes;
    cpu_set_t cpus;
    char name[16];
    int error;

    pthread_attr_init(&attributes);
    if (cpu >= 0) {
        CPU_ZERO(&cpus);
        CPU_SET(cpu, &cpus);
        pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus);
    }
    error = pthread_create(&worker->thread, &attributes, worker_main, worker);
    pthread_attr_destroy(&attributes);
    if (error == EINVAL && cpu >= 0)
        log_error("dataplane-cores: CPU %d is not available to this process", cpu);
    else if (error)
        log_error("Cannot start a dataplane thread: %s", strerror(error));
    if (error)
        return -error;
    snprintf(name, sizeof(name), "worker-%u", worker->index);
    pthread_setname_np(worker->thread, name);
    return 0;
}

int workers_start(void)
{
    unsigned helpers = helpers_wanted(), others = dataplane.settings.worker_count - 1 + helpers;

    static_assert(MAX_WORKERS <= BOARD_THREADS, "each can be on call");
    if (others && !getenv("PENSTOCK_NO_SHARING")) // for those who measure what it costs
        dataplane.board = board_new(dataplane.settings.worker_count);
    if (!dataplane.board)
        helpers = others = 0;
    for (; started < dataplane.settings.worker_count; started++) {
        struct worker *worker = worker_new(started, others);
        int error = worker ? worker_start(worker) : -ENOMEM;

        if (!worker)
            log_error("Cannot set up a dataplane thread: out of memory or descriptors");
        else if (error)
            worker_free(worker);
        if (error)
            return error;
        workers[started] = worker;
    }
    helpers_start(helpers);
    return 0;
}

void workers_wake(void)
{
    for (unsigned i = 0; i < started; i++)
        handoff_wake(dataplane.handoff, i);
}

bool workers_have_run_since(uint64_t time_ns)
{
    for (unsigned i = 0; i < started; i++)
        if (rounds[i].began_ns < time_ns)
            return false;
    return true;
}

void workers_stop(void)
{
    dataplane.stopping = true;
    workers_wake();
    // Any of them may be in a task of another's.
    for (unsigned i = 0; i < started; i++)
        pthread_join(workers[i]->thread, NULL);
    helpers_stop();
    while (started > 0)
        worker_free(workers[--started]);
}

int worker_stream_poll(unsigned index)
{
    return workers[index]->stream_poll;
}

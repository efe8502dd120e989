// penstock-dataplane: holds the data keys and moves the packets. The supervisor starts it.
#include <event2/event.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"
#include "common/messages/msg_export.h"
#include "common/wire.h"
#include "dataplane/channel/replay.h"
#include "dataplane/channel/speed.h"
#include "dataplane/commands/commands.h"
#include "dataplane/commands/grants.h"
#include "dataplane/crypto/crypto.h"
#include "dataplane/forward/route/switch.h"
#include "dataplane/link/driver_needs.h"
#include "dataplane/shared/capture.h"
#include "dataplane/shared/huge_page.h"
#include "dataplane/shared/reclaim.h"
#include "dataplane/shared/routes.h"
#include "dataplane/shared/table.h"
#include "dataplane/workers/workers.h"

#define SPARE_ENTRIES 1024
#define BYPASS_HOPS 16384
#define HUGE_HEAP_PEERS 2048
#define HEAP_PER_PEER 8192
#define HEAP_MAX (512UL << 20)
#define POOL_WARNING_MS 60000
#define TIMER_SLACK_NS 1000 // the default of 50 us would stretch every nap

struct dataplane dataplane;

static bool memory_started, ended;
static int exit_status = EXIT_SUCCESS;
static struct event *ticker;
static uint64_t roll_call_ns; // when the unanswered one came, or 0

static void on_roll_call(void *context, struct ipc_message *message)
{
    roll_call_ns = clock_ns();
    workers_wake();
}

static void answer_roll_call(void)
{
    if (!roll_call_ns || !workers_have_run_since(roll_call_ns))
        return;
    roll_call_ns = 0;
    ipc_send(dataplane.supervisor, MSG_ROLL_CALL, NULL, 0);
}

// A port with no buffers to receive into has nothing to wake its worker with.
static void watch_pool(uint64_t now_ms)
{
    static uint64_t quiet_until_ms;

    if (!memory_has_run_dry())
        return;
    workers_wake();
    if (now_ms < quiet_until_ms)
        return;
    quiet_until_ms = now_ms + POOL_WARNING_MS;
    log_warning("WARNING: the packet pool is empty; packets are dropped until buffers are free");
}

static void on_tick(evutil_socket_t fd, short events, void *argument)
{
    static uint64_t last_ms;
    uint64_t now_ms = clock_ms();

    if (ended) {
        if (ipc_is_flushed(dataplane.supervisor))
            event_base_loopbreak(dataplane.base);
        return;
    }
    events_drain();
    watch_pool(now_ms);
    devices_tick();
    answer_roll_call();
    streams_tick(now_ms);
    peers_tick(now_ms, RTE_MAX(now_ms - last_ms, (uint64_t)1));
    last_ms = now_ms;
}

static int make_tables(void)
{
    const struct msg_dp_start *settings = &dataplane.settings;
    unsigned peers = settings->max_peers + SPARE_ENTRIES;

    dataplane.handoff = handoff_new(settings->worker_count + 1);
    dataplane.readers = reclaim_start(dataplane.base, settings->worker_count);
    if (!dataplane.handoff || !dataplane.readers)
        return -ENOMEM;
    dataplane.endpoints = table_new("endpoints", sizeof(struct endpoint), peers, dataplane.readers);
    dataplane.streams = table_new("streams", sizeof(uint32_t), 2 * peers, dataplane.readers);
    dataplane.hops = table_new("hops", sizeof(struct ip_addr), BYPASS_HOPS, dataplane.readers);
    dataplane.routes = routes_new(settings->max_peers, dataplane.readers);
    dataplane.crypto = crypto_new();
    ticker = event_new(dataplane.base, -1, EV_PERSIST, on_tick, NULL);
    if (!dataplane.endpoints || !dataplane.streams || !dataplane.hops || !dataplane.routes ||
        learning_init() < 0 || !dataplane.crypto || !ticker ||
        event_add(ticker, &(struct timeval){.tv_usec = TICK_MS * 1000}) < 0)
        return -ENOMEM;
    return peers_init() < 0 || leases_init() < 0 ? -ENOMEM : events_init();
}

// Thousands of peers and keys, visited in random order, miss the TLB on every packet. This grows
// the heap once and asks for transparent huge pages under it. Nothing is resident until it is used.
static void use_huge_heap(uint32_t max_peers)
{
    size_t size = RTE_MIN((size_t)max_peers * HEAP_PER_PEER, (size_t)HEAP_MAX);
    void *heap;

    if (max_peers < HUGE_HEAP_PEERS || !mallopt(M_MMAP_MAX, 0) || !mallopt(M_TRIM_THRESHOLD, -1))
        return;
    heap = aligned_alloc(HUGE_PAGE, RTE_ALIGN_CEIL(size, HUGE_PAGE));
    if (heap)
        madvise(heap, size, MADV_HUGEPAGE);
    free(heap);
}

static int start(int counters_fd)
{
    const struct msg_dp_start *settings = &dataplane.settings;
    int error;

    if (settings->worker_count - 1 >= MAX_WORKERS || settings->dpdk_count > MAX_PORTS ||
        settings->max_peers - 1 >= WIRE_PEER_ID_NONE) {
        log_error("The dataplane was started with impossible settings");
        return -EINVAL;
    }
    error = crypto_init();
    if (error) {
        log_error("%s", crypto_explain(error));
        return error;
    }
    error = memory_start(settings);
    if (error)
        return error;
    memory_started = true;
    replay_set_width(settings->replay_window);
    dataplane.counters = counters_map(counters_fd, settings->max_peers, PROT_READ | PROT_WRITE);
    if (!dataplane.counters || make_tables() < 0) {
        log_error("The dataplane has no memory for %u peers", settings->max_peers);
        return -ENOMEM;
    }
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
    error = devices_open();
    if (!error)
        error = workers_start();
    use_huge_heap(settings->max_peers);
    dataplane.settings.sandbox.drivers = driver_needs_prepare();
    // No packet is looked at before the privileges have gone.
    return error ? error : sandbox_enter(&settings->sandbox, SANDBOX_DATAPLANE);
}

// Stops for good, and leaves once the supervisor has been told everything.
static void on_export(void *context, struct ipc_message *message)
{
    ipc_stop_receiving(dataplane.supervisor);
    workers_stop();
    export_all();
    ended = true;
    event_add(ticker, &(struct timeval){.tv_usec = 1000});
}

static void on_mark(void *context, struct ipc_message *message)
{
    ipc_send(dataplane.supervisor, MSG_DP_MARK, NULL, 0);
}

static void on_reload(void *context, struct ipc_message *message)
{
    const struct msg_dp_reload *settings = message->body;

    log_set_verb(settings->verb);
    if (settings->asks_first)
        __atomic_store_n(&dataplane.settings.asks_first, 1, __ATOMIC_RELAXED);
}

static const struct ipc_route running_routes[] = {
    {MSG_DP_RELOAD, sizeof(struct msg_dp_reload), on_reload},
    {MSG_EXPORT, 0, on_export},
    {MSG_DP_MARK, 0, on_mark},
    {MSG_ROLL_CALL, 0, on_roll_call},
    {0}};

static void on_start(void *context, struct ipc_message *message)
{
    const struct ipc_route *const tables[] = {peer_routes,   key_routes,    learning_routes,
                                              device_routes, stream_routes, event_routes,
                                              lease_routes,  grant_routes,  running_routes};

    if (dataplane.settings.worker_count)
        return;
    dataplane.settings = *(const struct msg_dp_start *)message->body;
    log_set_verb(dataplane.settings.verb);
    if (start(message->fd_count ? message->fds[0] : -1) < 0) {
        exit_status = EXIT_FAILURE;
        ipc_stop_receiving(dataplane.supervisor);
        event_base_loopbreak(dataplane.base);
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        ipc_add_routes(dataplane.supervisor, tables[i], NULL);
    capture_start(dataplane.base, dataplane.supervisor);
    devices_announce();
    log_info("Dataplane: %u worker%s, %s instructions", dataplane.settings.worker_count,
             dataplane.settings.worker_count == 1 ? "" : "s", crypto_isa_name(crypto_get_isa()));
    ipc_send(dataplane.supervisor, MSG_DP_STARTED, NULL, 0);
}

static const struct ipc_route starting_routes[] = {
    {MSG_DP_START, sizeof(struct msg_dp_start), on_start}, {0}};

static void on_closed(void *context, int error)
{
    if (error) {
        log_error("The dataplane lost its channel to the supervisor: %s", strerror(-error));
        exit_status = EXIT_FAILURE;
    }
    event_base_loopbreak(dataplane.base);
}

static void stop(void)
{
    workers_stop();
    devices_close();
    streams_free();
    // A successor may be waiting, and the supervisor stands still from the channel's end to ours.
    if (!ended) {
        peers_free();
        if (dataplane.readers)
            reclaim_now();
        ipc_close(dataplane.supervisor);
    }
    if (memory_started)
        memory_stop();
}

int main(int argc, char **argv)
{
    struct stat channel;

    if (argc > 1 && strcmp(argv[1], "--speed") == 0)
        return speed_main(argc - 1, argv + 1);
    if (fstat(IPC_CHILD_FD, &channel) < 0 || !S_ISSOCK(channel.st_mode)) {
        fputs("penstock-dataplane is a part of penstock, which starts it.\n", stderr);
        return EXIT_FAILURE;
    }
    log_set_sink(log_to_supervisor);
    dataplane.base = event_base_new();
    if (dataplane.base)
        dataplane.supervisor = ipc_open(dataplane.base, IPC_CHILD_FD, on_closed, NULL);
    if (!dataplane.supervisor)
        return EXIT_FAILURE;
    ipc_add_routes(dataplane.supervisor, starting_routes, NULL);
    event_base_dispatch(dataplane.base);
    stop();
    return exit_status;
}

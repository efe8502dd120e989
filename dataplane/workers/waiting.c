#include "dataplane/workers/waiting.h"

#include <rte_rcu_qsbr.h>
#include <sched.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "dataplane/link/port.h"
#include "dataplane/shared/board.h"

#define US 1000ULL
#define LOOK_NS (100 * US)         // between looks at the descriptors while busy
#define PINNED_SPIN_NS (5000 * US) // a pinned worker has its CPU to itself
// A stream's rate hardly depends on the next three, so they are chosen for CPU time and delay.
#define SHARED_SPIN_NS (10 * US)
#define GATHER_MIN_NS (100 * US)
#define GATHER_MAX_NS (250 * US)
#define GATHER_GOAL 24     // packets
#define GATHER_PACKETS 256 // a run this long needs no help
#define BULK_WINDOW_NS (1000 * US)
#define BULK_PACKETS 24 // in that window; a request and its answer in turn stay below it
#define NAP_MIN_NS (20 * US)
#define NAP_MAX_NS (1000 * US)
#define FEW_QUEUES 4

// The order of waiting->fds. After a socket for each listener come mirrors, and then queues.
enum {
    FD_DOORBELL,
    FD_HOST,
    FD_STREAMS,
    FD_SOCKETS
};

static struct pollfd reading(int fd)
{
    return (struct pollfd){.fd = fd, .events = POLLIN};
}

void waiting_free(struct waiting *waiting)
{
    if (waiting->queue_set >= 0)
        close(waiting->queue_set);
    waiting->queue_set = -1;
}

// ppoll() visits each descriptor at every sleep, and with zero-copy wakes its driver too. A port's
// first queue stays out of the set: it sends, and epoll would be called back for each frame.
static void combine_queues(struct waiting *waiting, const struct worker *worker)
{
    struct pollfd *queues = waiting->fds + waiting->first_queue;
    unsigned kept = 0;

    waiting->queue_set = epoll_create1(EPOLL_CLOEXEC);
    for (unsigned i = 0; i < waiting->queue_count; i++)
        if (waiting->queues[i].queue != worker->index && queues[i].fd >= 0 &&
            epoll_ctl(waiting->queue_set, EPOLL_CTL_ADD, queues[i].fd,
                      &(struct epoll_event){.events = EPOLLIN}) < 0)
            waiting_free(waiting);
    if (waiting->queue_set < 0)
        return;
    for (unsigned i = 0; i < waiting->queue_count; i++)
        if (waiting->queues[i].queue == worker->index)
            queues[kept++] = queues[i];
    if (kept < waiting->queue_count)
        queues[kept++] = reading(waiting->queue_set);
    waiting->fd_count -= waiting->queue_count - kept;
}

void waiting_rebuild(struct waiting *waiting, struct worker *worker)
{
    const struct devices *devices = worker->devices;
    unsigned workers = dataplane.settings.worker_count;
    struct pollfd *next = waiting->fds;

    *next++ = reading(handoff_fd(dataplane.handoff, worker->index));
    *next++ = reading(worker->index < devices->host_readers ? devices->host[worker->index] : -1);
    *next++ = reading(devices->unread ? -1 : worker->stream_poll);
    for (unsigned i = 0; i < devices->listener_count; i++) {
        const struct udp_listener *listener = &devices->listeners[i];

        *next++ = reading(worker->index < listener->count ? udp_fd(listener->sockets[worker->index])
                                                          : -1);
    }
    waiting->version = devices->version;
    waiting->blind = false;
    waiting->ports = waiting->sockets_ready = waiting->mirrors_ready = waiting->queue_count = 0;
    waiting->first_mirror = waiting->first_queue = (unsigned)(next - waiting->fds);
    for (unsigned port = 0; port < MAX_PORTS; port++) {
        if (devices->ports[port] && port_mirror_fd(devices->ports[port]) >= 0 &&
            port % workers == worker->index) {
            *next++ = reading(port_mirror_fd(devices->ports[port]));
            waiting->mirrors[waiting->first_queue++ - waiting->first_mirror] = (uint8_t)port;
        }
    }
    for (unsigned port = 0; port < MAX_PORTS; port++) {
        const struct port *device = devices->ports[port];

        if (!device)
            continue;
        waiting->ports |= 1U << port;
        for (unsigned queue = worker->index;
             queue < port_queue_count(device) && waiting->queue_count < WORKER_QUEUES;
             queue += workers) {
            waiting->queues[waiting->queue_count].port = (uint16_t)port;
            waiting->queues[waiting->queue_count++].queue = (uint16_t)queue;
            waiting->blind |= port_queue_fd(device, queue) < 0;
            *next++ = reading(port_queue_fd(device, queue));
        }
    }
    waiting->fd_count = (unsigned)(next - waiting->fds);
    waiting_free(waiting);
    if (waiting->queue_count > FEW_QUEUES)
        combine_queues(waiting, worker);
}

static struct port *port_of(const struct waiting *waiting, const struct worker *worker,
                            unsigned index)
{
    return worker->devices->ports[waiting->queues[index].port];
}

// Returns true if a source has become ready.
static bool note_ready(struct waiting *waiting, struct worker *worker)
{
    bool any = false;

    for (unsigned i = FD_HOST; i < waiting->first_queue; i++) {
        if (!(waiting->fds[i].revents & (POLLIN | POLLERR)))
            continue;
        any = true;
        if (i == FD_HOST)
            worker->host_ready = true;
        else if (i == FD_STREAMS)
            waiting->streams_ready = true;
        else if (i < waiting->first_mirror)
            waiting->sockets_ready |= 1U << (i - FD_SOCKETS);
        else
            waiting->mirrors_ready |= 1U << waiting->mirrors[i - waiting->first_mirror];
    }
    // A device that has been deleted reports an error for ever.
    if (waiting->fds[FD_HOST].revents & POLLERR)
        waiting->fds[FD_HOST].fd = -1;
    for (unsigned i = waiting->first_mirror; i < waiting->first_queue; i++)
        if (waiting->fds[i].revents & POLLERR)
            waiting->fds[i].fd = -1;
    return any;
}

static bool look(struct waiting *waiting, struct worker *worker)
{
    waiting->looked_ns = worker->now_ns;
    return poll(waiting->fds + FD_HOST, waiting->first_queue - FD_HOST, 0) > 0 &&
           note_ready(waiting, worker);
}

void waiting_begin_round(struct waiting *waiting, struct worker *worker)
{
    // Not straight after the sleep, when the ports may already have been closed.
    if (waiting->armed)
        for (unsigned i = 0; i < waiting->queue_count; i++)
            port_disarm(port_of(waiting, worker, i), waiting->queues[i].queue);
    waiting->armed = false;
    waiting->fds[FD_HOST].events = waiting->host_held ? 0 : POLLIN;
}

static void set_on_call(const struct worker *worker, int bell)
{
    if (dataplane.board)
        board_be_on_call(dataplane.board, worker->index, bell);
}

static void sleep_on_sources(struct waiting *waiting, struct worker *worker, uint64_t idle_ns)
{
    // With nothing to wait on, nap for a small part of the time that it has been quiet.
    struct timespec nap = {.tv_nsec = (long)RTE_MIN(NAP_MIN_NS + idle_ns / 8, NAP_MAX_NS)};
    bool quiet = handoff_sleep(dataplane.handoff, worker->index);
    int ready = 0;

    waiting->armed = true;
    for (unsigned i = 0; i < waiting->queue_count && quiet; i++)
        quiet = port_arm(port_of(waiting, worker, i), waiting->queues[i].queue);
    if (quiet) {
        counter_add(&worker->counters->sleeps, 1);
        set_on_call(worker, waiting->fds[FD_DOORBELL].fd);
        rte_rcu_qsbr_thread_offline(dataplane.readers, worker->index);
        ready = ppoll(waiting->fds, waiting->fd_count,
                      waiting->blind || waiting->must_return ? &nap : NULL, NULL);
        rte_rcu_qsbr_thread_online(dataplane.readers, worker->index);
        set_on_call(worker, -1);
    }
    handoff_awake(dataplane.handoff, worker->index, ready > 0 && waiting->fds[FD_DOORBELL].revents);
    if (ready > 0)
        note_ready(waiting, worker);
    if (quiet)
        waiting->looked_ns = clock_ns();
}

static void measure_load(struct waiting *waiting, uint64_t now_ns, unsigned packets)
{
    uint64_t elapsed_ns = now_ns - waiting->window_ns;

    if (elapsed_ns >= BULK_WINDOW_NS) {
        bool bulk = waiting->window_packets * BULK_WINDOW_NS >= BULK_PACKETS * elapsed_ns;
        uint64_t goal_ns = bulk ? GATHER_GOAL * elapsed_ns / waiting->window_packets : 0;

        goal_ns = RTE_MAX(goal_ns, GATHER_MIN_NS);
        waiting->gather_ns = bulk ? RTE_MIN(goal_ns, GATHER_MAX_NS) : 0;
        waiting->window_ns = now_ns;
        waiting->window_packets = 0;
    }
    waiting->window_packets += packets;
    waiting->run_packets += packets;
}

// Interrupt moderation, for a worker that shares its CPU. Waking for each packet of a steady stream
// costs more than the packets do, and leaves nothing to merge.
static bool gather(struct waiting *waiting, struct worker *worker)
{
    uint64_t run = waiting->run_packets;

    waiting->run_packets = 0;
    if (waiting->pinned || !waiting->gather_ns || run == 0 || run >= GATHER_PACKETS)
        return false;
    nanosleep(&(struct timespec){.tv_nsec = (long)waiting->gather_ns}, NULL);
    look(waiting, worker);
    return true;
}

void waiting_end_round(struct waiting *waiting, struct worker *worker, unsigned packets)
{
    uint64_t idle_ns;

    measure_load(waiting, worker->now_ns, packets);
    if (packets || waiting->stay_awake) {
        waiting->idle_since_ns = 0;
        if (worker->now_ns > waiting->looked_ns + LOOK_NS)
            look(waiting, worker);
        return;
    }
    if (gather(waiting, worker))
        return;
    if (!waiting->idle_since_ns)
        waiting->idle_since_ns = worker->now_ns;
    idle_ns = worker->now_ns - waiting->idle_since_ns;
    if (idle_ns >= (waiting->pinned ? PINNED_SPIN_NS : SHARED_SPIN_NS))
        sleep_on_sources(waiting, worker, idle_ns);
    else if (!look(waiting, worker))
        sched_yield();
}

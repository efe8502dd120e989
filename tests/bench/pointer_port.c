// Preloaded into a DPDK program with two memif ports, this makes them pass buffers by pointer.
//
// It gathers a train from memif, in the program's own buffers, and hands it over as a NIC's ring
// would. What the program transmits is kept until the train has gone by, and then goes back to the
// generator to be checked. Only the middle of a train is timed, when no copy is made.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <rte_ethdev.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/util.h"

#define PORTS 2
#define FRAMES 8192
#define IN_FLIGHT 768    // so that a program with two threads loses nothing between them
#define SETTLE_NS 200000 // of silence, in which the generator goes to sleep
#define PATIENCE_NS 20000000
#define RESULTS 4096

// The library's function of this name.
#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

// The file that POINTER_PORT names. tests/bench/pipeline.py has the same layout.
struct report {
    _Atomic uint64_t train;     // its length, or 0 to let frames straight through
    _Atomic uint64_t kernel_ns; // that the polling thread has spent in reading and writing
    _Atomic uint64_t count;
    uint64_t rates[RESULTS]; // packets a second in each train, leaving out that time
};

struct memif_port {
    eth_rx_burst_t receive;
    eth_tx_burst_t transmit;
    void *receive_queue, *transmit_queue;
    void *self;
    // The transmitting thread's.
    alignas(CACHE_LINE) _Atomic unsigned kept;
    struct rte_mbuf *frames[FRAMES];
    // The receiving thread's.
    alignas(CACHE_LINE) _Atomic unsigned returned;
};

static struct report *report;
static struct memif_port ports[PORTS];
static _Thread_local bool polls;

// The receiving thread's.
static struct {
    const struct memif_port *port;
    unsigned count, given;
    bool running;
    unsigned sent_before, sent; // by the program, when the train began and at the latest look
    uint64_t active_ns;         // when a frame last came or went
    uint64_t start_ns, start_kernel_ns;
    unsigned start_sent;
    struct rte_mbuf *frames[FRAMES + 256]; // hand_over() looks a burst ahead
} train;

__attribute__((constructor)) static void map_report(void)
{
    const char *path = getenv("POINTER_PORT");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;

    report = mmap(NULL, sizeof(*report), PROT_READ | PROT_WRITE,
                  fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    if (fd >= 0)
        close(fd);
}

static unsigned sent_so_far(void)
{
    return ports[0].kept + ports[1].kept;
}

static uint16_t keep(void *queue, struct rte_mbuf **frames, uint16_t count)
{
    struct memif_port *port = queue;
    unsigned kept = atomic_load_explicit(&port->kept, memory_order_relaxed);

    count = RTE_MIN(count, FRAMES - (kept - port->returned));
    for (unsigned i = 0; i < count; i++)
        port->frames[(kept + i) % FRAMES] = frames[i];
    atomic_store_explicit(&port->kept, kept + count, memory_order_release);
    return count;
}

static void give_back(struct memif_port *port)
{
    for (unsigned count = 1; count > 0 && port->returned != port->kept; port->returned += count) {
        unsigned first = port->returned % FRAMES;

        count = RTE_MIN(port->kept - port->returned, FRAMES - first);
        count = port->transmit(port->transmit_queue, port->frames + first, RTE_MIN(count, 64U));
    }
}

static void gather(struct memif_port *port)
{
    uint64_t now = clock_ns();
    unsigned before = train.count, count = 1;

    if (train.count > 0 && train.port != port)
        return;
    for (; count > 0 && train.count <= FRAMES - 64; train.count += count)
        count = port->receive(port->receive_queue, train.frames + train.count, 64);
    train.port = port;
    if (train.count > before || train.sent != sent_so_far()) {
        train.active_ns = clock_ns();
        train.sent = sent_so_far();
    } else if (now > train.active_ns + SETTLE_NS &&
               (ports[0].returned != ports[0].kept || ports[1].returned != ports[1].kept) &&
               train.count < report->train) {
        give_back(&ports[0]);
        give_back(&ports[1]);
    } else if (train.count > 0 &&
               now > train.active_ns + (train.count < report->train ? PATIENCE_NS : SETTLE_NS)) {
        train.running = true;
        train.sent_before = train.sent;
        train.start_ns = 0;
        train.active_ns = now;
    }
}

// The clock starts a quarter of the way through, and stops when the last burst is taken. So the
// program is as busy at one mark as at the other. What counts is what it has sent in between.
static void mark(bool last)
{
    uint64_t now = clock_ns();

    if (!train.start_ns) {
        train.start_ns = now;
        train.start_kernel_ns = report->kernel_ns;
        train.start_sent = sent_so_far();
    } else if (last && train.count >= report->train && report->count < RESULTS) {
        now -= report->kernel_ns - train.start_kernel_ns;
        report->rates[report->count] =
            (sent_so_far() - train.start_sent) * 1000000000ULL / (now - train.start_ns);
        report->count++;
    }
    train.active_ns = now;
}

static uint16_t hand_over(struct rte_mbuf **frames, uint16_t most)
{
    unsigned count = RTE_MIN((unsigned)most, train.count - train.given);
    bool last = train.given + count == train.count;

    // Asking at every burst would cost a miss when another thread transmits.
    if (train.given > train.sent - train.sent_before + IN_FLIGHT) {
        train.sent = sent_so_far();
        if (train.given > train.sent - train.sent_before + IN_FLIGHT &&
            clock_ns() < train.active_ns + PATIENCE_NS)
            return 0;
    }
    if (last || (!train.start_ns && train.given >= train.count / 4))
        mark(last);
    // A driver has just written each buffer's lengths, so that line is near. The frame is not.
    for (unsigned i = 0; i < count; i++) {
        frames[i] = train.frames[train.given + i];
        __builtin_prefetch(train.frames[train.given + count + i], 1);
    }
    train.given += count;
    if (last) {
        train.running = false;
        train.count = train.given = 0;
    }
    return count;
}

static uint16_t receive(void *queue, struct rte_mbuf **frames, uint16_t most)
{
    struct memif_port *port = queue;

    polls = true;
    if (train.running)
        return train.port == port ? hand_over(frames, most) : 0;
    if (report->train || train.count) {
        gather(port);
        return 0;
    }
    give_back(port);
    return port->receive(port->receive_queue, frames, most);
}

int rte_eth_dev_start(uint16_t id)
{
    int error = NEXT(rte_eth_dev_start)(id);
    struct rte_eth_fp_ops *calls =
        (struct rte_eth_fp_ops *)dlsym(RTLD_DEFAULT, "rte_eth_fp_ops") + id;

    if (error != 0 || id >= PORTS)
        return error;

    struct memif_port *port = &ports[id];

    port->receive = calls->rx_pkt_burst;
    port->transmit = calls->tx_pkt_burst;
    port->receive_queue = calls->rxq.data[0];
    port->transmit_queue = calls->txq.data[0];
    port->self = port;
    calls->rx_pkt_burst = receive;
    calls->tx_pkt_burst = keep;
    calls->rxq.data = calls->txq.data = &port->self;
    return 0;
}

// Leases cost so much a second, not a packet, and all of it would fall within the trains. So the
// calls that they cause are timed apart.
#define TIMED_APART(name, ...)                    \
    static __typeof__(name) *next;                \
    uint64_t before = polls ? clock_ns() : 0;     \
                                                  \
    next = next ? next : NEXT(name);              \
                                                  \
    __auto_type result = next(__VA_ARGS__);       \
                                                  \
    if (polls)                                    \
        report->kernel_ns += clock_ns() - before; \
    return result

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the libraries chose theirs
ssize_t write(int fd, const void *buffer, size_t size)
{
    TIMED_APART(write, fd, buffer, size);
}

ssize_t read(int fd, void *buffer, size_t size)
{
    TIMED_APART(read, fd, buffer, size);
}

int recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags, struct timespec *timeout)
{
    TIMED_APART(recvmmsg, fd, messages, count, flags, timeout);
}

// Penstock keeps its packets on transparent huge pages. These two give the other programs the same.
int memfd_create(const char *name, unsigned flags)
{
    if (strcmp(name, "nohuge") != 0 ||
        strcmp(program_invocation_short_name, "penstock-dataplane") == 0)
        return NEXT(memfd_create)(name, flags);
    errno = ENOSYS;
    return -1;
}

static int advise(const struct rte_memseg_list *list, void *argument)
{
    return madvise(list->base_va, list->len, MADV_HUGEPAGE);
}

struct rte_mempool *rte_pktmbuf_pool_create(const char *name, unsigned count, unsigned cache,
                                            uint16_t private_size, uint16_t room, int node)
{
    NEXT(rte_memseg_list_walk)(advise, NULL);
    return NEXT(rte_pktmbuf_pool_create)(name, count, cache, private_size, room, node);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

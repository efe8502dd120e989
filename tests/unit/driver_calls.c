// What DPDK's drivers do after start-up, done under the filter that each of them gets. DPDK's own
// functions make the calls where they need no hardware; elsewhere a check follows the driver's
// steps. Each runs in a process of its own.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <fcntl.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <rte_alarm.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>
#include <rte_string_fns.h>
#include <rte_version.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#undef PORT_NONE // a kind of connector to ethtool

#include "common/process/sandbox_filter.h"
#include "common/process/sandbox_stand_in.h"
#include "dataplane/link/driver_needs.h"
#include "dataplane/link/memory.h"
#include "dataplane/link/pool.h"

#define PATIENCE_SECONDS 60
#define EXPECT(condition) expect(condition, #condition, __LINE__)

static void expect(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    fprintf(stderr, "line %d: %s (%s)\n", line, condition, strerror(errno));
    _exit(1);
}

static void run_apart(void **state)
{
    void (*check)(void) = *(void (**)(void)) * state;
    pid_t pid = fork();
    int status;

    if (pid == 0) {
        (void)signal(SIGSYS, SIG_DFL);
        alarm(PATIENCE_SECONDS);
        check();
        _exit(0);
    }
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

// Returns what the devices need. The second may be NULL.
static uint32_t start_dpdk(const char *first, const char *second)
{
    static struct msg_dp_start start = {.worker_count = 1, .cpus = {-1}};

    for (const char *const *device = (const char *[]){first, second, NULL}; *device; device++)
        rte_strscpy(start.dpdk[start.dpdk_count++].devices[0], *device, PORT_DEVICE_SIZE);
    EXPECT(memory_start(&start) == 0);
    return driver_needs_prepare();
}

static void confine(uint32_t needs)
{
    EXPECT(sandbox_filter(SANDBOX_DATAPLANE, needs) == 0);
}

static void start_port(uint16_t id)
{
    EXPECT(rte_eth_dev_configure(id, 1, 1, &(struct rte_eth_conf){0}) == 0);
    EXPECT(rte_eth_rx_queue_setup(id, 0, 512, SOCKET_ID_ANY, NULL, packet_pool_small) == 0);
    EXPECT(rte_eth_tx_queue_setup(id, 0, 512, SOCKET_ID_ANY, NULL) == 0);
    EXPECT(rte_eth_dev_start(id) == 0);
}

static void wait_for_link(uint16_t id, bool up)
{
    struct rte_eth_link link;

    while (rte_eth_link_get_nowait(id, &link) < 0 || link.link_status != up)
        usleep(1000);
}

static atomic_int steps;

static void take_step(void *argument)
{
    steps++;
}

static void wait_for_steps(int count)
{
    while (steps < count)
        usleep(1000);
}

static void wait_on_pipe(void *ends)
{
    char byte;

    steps++;
    (void)!read(*(int *)ends, &byte, 1);
}

#if RTE_VERSION >= RTE_VERSION_NUM(23, 11, 0, 0)
static uint32_t control_thread(void *ends)
{
    wait_on_pipe(ends);
    return 0;
}

static int start_control_thread(pthread_t *thread, int *ends)
{
    rte_thread_t id = {0};
    int error = rte_thread_create_control(&id, "driver", control_thread, ends);

    *thread = (pthread_t)id.opaque_id;
    return error;
}
#else
static void *control_thread(void *ends)
{
    wait_on_pipe(ends);
    return NULL;
}

static int start_control_thread(pthread_t *thread, int *ends)
{
    return rte_ctrl_thread_create(thread, "driver", NULL, control_thread, ends);
}
#endif

// ixgbe brings its link up in such a thread. iavf's waits on a pipe, and a reset cancels it.
static void control_threads_start_and_are_cancelled(void)
{
    start_dpdk("net_null0", NULL);
    confine(driver_needs("net_iavf", "pci", NULL));
    for (int reset = 1; reset <= 2; reset++) {
        pthread_t thread;
        int ends[2];
        void *result;

        EXPECT(pipe(ends) == 0);
        EXPECT(start_control_thread(&thread, ends) == 0);
        wait_for_steps(reset);
        EXPECT(pthread_cancel(thread) == 0);
        EXPECT(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
    }
}

static void no_thread_is_really_moved(void)
{
    cpu_set_t before, after, one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    EXPECT(sched_getaffinity(0, sizeof(before), &before) == 0);
    confine(driver_needs("net_ixgbe", "pci", NULL));
    EXPECT(sched_setaffinity(gettid(), sizeof(one), &one) == 0);
    EXPECT(sched_getaffinity(0, sizeof(after), &after) == 0 && CPU_EQUAL(&before, &after));
}

// Every PCI driver has alarms, an eventfd for each queue, and rings that a restart makes anew.
static void a_port_restarts_and_is_removed(void)
{
    struct rte_eth_dev_info info;
    struct rte_eth_stats statistics;

    EXPECT(start_dpdk("net_null0", NULL) == NEED_THREADS);
    start_port(0);
    confine(driver_needs("net_bnxt", "pci", NULL));
    EXPECT(rte_eal_alarm_set(1, take_step, NULL) == 0);
    wait_for_steps(1);
    EXPECT(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC) >= 0);
    EXPECT(rte_mem_lock_page(rte_zmalloc(NULL, 4096, 4096)) == 0);
    EXPECT(rte_eth_dev_stop(0) == 0 && rte_eth_dev_set_mtu(0, 9000) == 0);
    start_port(0);
    wait_for_link(0, true);
    EXPECT(rte_eth_stats_get(0, &statistics) == 0 && rte_eth_dev_info_get(0, &info) == 0);
    EXPECT(rte_eth_dev_stop(0) == 0 && rte_eth_dev_close(0) == 0);
    EXPECT(rte_dev_remove(info.device) == 0);
    memory_stop();
}

static void memif_ends_meet(void)
{
    char server[96], client[96];

    (void)snprintf(server, sizeof(server), "net_memif0,role=server,socket=test%d", getpid());
    (void)snprintf(client, sizeof(client), "net_memif1,socket=test%d", getpid());

    uint32_t needs = start_dpdk(server, client);

    EXPECT(needs == (NEED_THREADS | NEED_ACCEPT | NEED_MEMIF_CALL));
    start_port(0);
    confine(needs);
    start_port(1);
    wait_for_link(0, true);
    wait_for_link(1, true);
}

// As mlx5 makes each request: by the interface's present name, on a socket of its own.
static int ask_interface(unsigned long question, struct ifreq *request)
{
    EXPECT(if_indextoname(1, request->ifr_name) && strcmp(request->ifr_name, "lo") == 0);

    int fd = socket(PF_INET, SOCK_DGRAM, IPPROTO_IP);

    EXPECT(fd >= 0);

    int error = ioctl(fd, question, request) < 0 ? -errno : 0;

    close(fd);
    return error;
}

static void *read_link(void *argument)
{
    struct ethtool_value link = {.cmd = ETHTOOL_GLINK, .data = 2};
    struct ifreq request = {0};

    EXPECT(ask_interface(SIOCGIFFLAGS, &request) == 0 && request.ifr_flags & IFF_LOOPBACK);
    EXPECT(ask_interface(SIOCGIFMTU, &request) == 0 && request.ifr_mtu >= 1500);
    EXPECT(ask_interface(SIOCGIFHWADDR, &request) == 0 && if_nametoindex("lo") == 1);
    request.ifr_data = (void *)&link;
    EXPECT(ask_interface(SIOCETHTOOL, &request) == 0 && link.data < 2);
    return NULL;
}

static void mlx5_reads_its_link_on_any_thread(void)
{
    int first_free = dup(STDERR_FILENO);
    pthread_t thread;

    close(first_free);
    confine(driver_needs("mlx5_pci", "pci", NULL));
    read_link(NULL);
    EXPECT(pthread_create(&thread, NULL, read_link, NULL) == 0 && pthread_join(thread, NULL) == 0);
    EXPECT(dup(STDERR_FILENO) == first_free);
}

static void the_socket_of_mlx5_reaches_nobody(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct sockaddr *name = (struct sockaddr *)&address;
    int listener = socket(AF_UNIX, SOCK_STREAM, 0), family;
    socklen_t size = sizeof(family);

    (void)snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "test%d", getpid());
    EXPECT(bind(listener, name, sizeof(address)) == 0 && listen(listener, 1) == 0);
    // With a memif client beside it, which may connect.
    confine(driver_needs("mlx5_pci", "pci", NULL) | driver_needs("net_memif", "vdev", NULL));

    int fd = socket(AF_INET, SOCK_DGRAM, 0);

    EXPECT(getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &size) == 0 && family == AF_UNIX);
    EXPECT(send(fd, "x", 1, MSG_NOSIGNAL) < 0 && errno == EPIPE);
    EXPECT(sendto(fd, "x", 1, MSG_NOSIGNAL, name, sizeof(address)) < 0 && errno == EISCONN);
    EXPECT(connect(fd, name, sizeof(address)) < 0 && errno == EISCONN);
    // Nor does memif's own reach a stream socket, as penstockctl's is.
    EXPECT(connect(socket(AF_UNIX, SOCK_SEQPACKET, 0), name, sizeof(address)) < 0);
    EXPECT(poll(&(struct pollfd){listener, POLLIN, 0}, 1, 0) == 0);
}

static void mlx5_reads_its_counter_and_no_other_file(void)
{
    int counter = memfd_create("counter", 0);
    char path[32];

    (void)snprintf(path, sizeof(path), "/proc/self/fd/%d", counter);
    EXPECT(sandbox_lend_file(path) == 0 && sandbox_lend_file("/absent") == -ENOENT);
    confine(driver_needs("mlx5_pci", "pci", NULL));
    for (const char *count = "12"; *count; count++) {
        int fd = open(path, O_RDONLY);
        char text[8];

        EXPECT(pwrite(counter, count, 1, 0) == 1);
        EXPECT(read(fd, text, sizeof(text)) == 1 && text[0] == *count);
        EXPECT(write(fd, "0", 1) < 0 && close(fd) == 0);
    }
    EXPECT(open(path, O_RDWR) < 0 && errno == EPERM);
    EXPECT(open("/dev/null", O_RDONLY) < 0 && errno == EPERM);
}

static void each_driver_gets_only_its_own(void)
{
    EXPECT(start_dpdk(NULL, NULL) == 0);
    EXPECT(driver_needs("net_virtio", "pci", NULL) == (NEED_THREADS | NEED_VFIO));
    EXPECT(driver_needs("net_unheard_of", "pci", NULL) == (NEED_THREADS | NEED_VFIO));
    EXPECT(driver_needs("net_unheard_of", "vdev", NULL) == (NEED_THREADS | NEED_INTERFACES));
    EXPECT(driver_needs("net_memif", "vdev", "role=server") == (NEED_THREADS | NEED_ACCEPT));
    EXPECT(driver_needs("net_memif", "vdev", "") == (NEED_THREADS | NEED_MEMIF_CALL));
    EXPECT(driver_needs("mlx5_pci", "pci", NULL) ==
           (NEED_THREADS | NEED_VERBS | NEED_INTERFACES | NEED_ACCEPT));
}

#define APART(check)                                      \
    {                                                     \
#check, run_apart, NULL, NULL, (void (*[])(void)) \
        {                                                 \
            check                                         \
        }                                                 \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        APART(control_threads_start_and_are_cancelled),  APART(no_thread_is_really_moved),
        APART(a_port_restarts_and_is_removed),           APART(memif_ends_meet),
        APART(mlx5_reads_its_link_on_any_thread),        APART(the_socket_of_mlx5_reaches_nobody),
        APART(mlx5_reads_its_counter_and_no_other_file), APART(each_driver_gets_only_its_own),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "common/process/sandbox_filter.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/sockios.h>
#include <linux/vfio.h>
#include <linux/vhost.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sched.h>
#include <seccomp.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/process/sandbox_stand_in.h"
#include "common/util.h"

#define INT_BITS 0xffffffff // the kernel ignores the rest of an int
#define SOCKET_TYPE_BITS 0xf

// clang-format off
// Work on the descriptors and the memory that the process already has.
static const char *const everyday_calls[] = {
    "read", "readv", "pread64", "write", "writev", "pwrite64", "lseek", "close", "dup",
    "fstat", "newfstatat", "statx", "ftruncate", "memfd_create", "pipe2", "eventfd2",
    "recvfrom", "recvmsg", "recvmmsg", "shutdown",
    "getsockname", "getpeername", "getsockopt", "setsockopt",
    "poll", "ppoll", "epoll_create", "epoll_create1", "epoll_ctl", "epoll_wait", "epoll_pwait",
    "epoll_pwait2",
    "timerfd_create", "timerfd_settime", "nanosleep", "clock_nanosleep", "restart_syscall",
    "clock_gettime", "clock_getres", "gettimeofday", "time", "getrusage", "getrandom",
    "brk", "munmap", "mremap", "madvise", "mlock", "munlock",
    "futex", "set_robust_list", "rseq", "membarrier", "sched_yield", "sched_getaffinity", "getcpu",
    "getpid", "gettid", "getuid", "geteuid", "getgid", "getegid", "uname", "sysinfo",
    "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigaltstack", "exit", "exit_group",
    NULL,
};

static const char *const listener_calls[] = {"accept", "accept4", NULL};

// To bind AF_XDP sockets and to place packet memory, for ports that come later.
static const char *const dataplane_calls[] = {
    "bind", "fallocate", "mbind", "get_mempolicy", "set_mempolicy", NULL,
};
// clang-format on

static int allow_all(scmp_filter_ctx filter, const char *const *names)
{
    int error = 0;

    for (; *names && !error; names++) {
        int number = seccomp_syscall_resolve_name(*names);

        // A name that an older library does not know stays forbidden.
        if (number >= 0)
            error = seccomp_rule_add(filter, SCMP_ACT_ALLOW, number, 0);
    }
    return error;
}

static int allow_by_argument(scmp_filter_ctx filter, enum sandbox_role role)
{
    const struct {
        bool wanted;
        int call;
        struct scmp_arg_cmp test;
    } rules[] = {
        // No new code, no new process, no signal to another process.
        {true, SCMP_SYS(mmap), SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0)},
        {true, SCMP_SYS(mprotect), SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0)},
        {true, SCMP_SYS(clone), SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD)},
        {true, SCMP_SYS(tgkill), SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)getpid())},
        // Copies, flags and locks come before F_SETOWN, which has the kernel signal any process.
        {true, SCMP_SYS(fcntl), SCMP_A1(SCMP_CMP_LT, F_SETOWN)},
        {true, SCMP_SYS(fcntl), SCMP_A1(SCMP_CMP_MASKED_EQ, INT_BITS, F_DUPFD_CLOEXEC)},
        {true, SCMP_SYS(fcntl), SCMP_A1(SCMP_CMP_MASKED_EQ, INT_BITS, F_ADD_SEALS)},
        {true, SCMP_SYS(fcntl), SCMP_A1(SCMP_CMP_MASKED_EQ, INT_BITS, F_GET_SEALS)},
        // With MSG_FASTOPEN, sending connects a TCP socket whose own connection has failed.
        {true, SCMP_SYS(sendto), SCMP_A3(SCMP_CMP_MASKED_EQ, MSG_FASTOPEN, 0)},
        {true, SCMP_SYS(sendmsg), SCMP_A2(SCMP_CMP_MASKED_EQ, MSG_FASTOPEN, 0)},
        {true, SCMP_SYS(sendmmsg), SCMP_A3(SCMP_CMP_MASKED_EQ, MSG_FASTOPEN, 0)},
        {true, SCMP_SYS(prctl), SCMP_A0(SCMP_CMP_EQ, PR_SET_NAME)},
        {true, SCMP_SYS(prctl), SCMP_A0(SCMP_CMP_EQ, PR_SET_TIMERSLACK)},
        {true, SCMP_SYS(socketpair), SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_BITS, SOCK_STREAM)},
        {true, SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_MASKED_EQ, INT_BITS, FIONREAD)},
        {true, SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_MASKED_EQ, INT_BITS, SIOCOUTQ)},
        {role == SANDBOX_DATAPLANE, SCMP_SYS(ioctl),
         SCMP_A1(SCMP_CMP_MASKED_EQ, INT_BITS, TUNSETOFFLOAD)},
    };
    // Its flags are out of a filter's sight. The C library then falls back on clone().
    int error = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);

    // A thread may lower its own priority, and nobody else's.
    if (!error)
        error = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(setpriority), 2,
                                 SCMP_A0(SCMP_CMP_EQ, PRIO_PROCESS), SCMP_A1(SCMP_CMP_EQ, 0));
    for (size_t i = 0; i < ARRAY_SIZE(rules) && !error; i++)
        if (rules[i].wanted)
            error = seccomp_rule_add(filter, SCMP_ACT_ALLOW, rules[i].call, 1, rules[i].test);
    return error;
}

// clang-format off
#define ALLOW(call) SCMP_ACT_ALLOW, SCMP_SYS(call), 0, {{0}}
#define IOCTL_MASKED(mask, request) \
    SCMP_ACT_ALLOW, SCMP_SYS(ioctl), 1, {{1, SCMP_CMP_MASKED_EQ, mask, request}}
#define IOCTL(request) IOCTL_MASKED(INT_BITS, request)
#define SOCKET(action, family, type) \
    action, SCMP_SYS(socket), 2, \
    {{0, SCMP_CMP_EQ, family, 0}, {1, SCMP_CMP_MASKED_EQ, SOCKET_TYPE_BITS, type}}
// clang-format on

static const struct driver_rule {
    uint32_t needs; // any of them
    uint32_t action;
    int call;
    unsigned test_count;
    struct scmp_arg_cmp tests[2];
} driver_rules[] = {
    // A control thread ends if it cannot set its CPUs. It names itself by its id, which a filter
    // cannot tell from another process's, so it is told that it worked and keeps its maker's CPUs.
    {NEED_THREADS, SCMP_ACT_ERRNO(0), SCMP_SYS(sched_setaffinity), 0, {{0}}},

    {NEED_VFIO, IOCTL(VFIO_DEVICE_SET_IRQS)},
    {NEED_VFIO, IOCTL(VFIO_IOMMU_MAP_DMA)}, // as DPDK's heap grows
    {NEED_VFIO, IOCTL(VFIO_IOMMU_UNMAP_DMA)},
    {NEED_VFIO, ALLOW(readlink)}, // to find the IOMMU group that it is to close

    {NEED_VERBS, IOCTL(RDMA_VERBS_IOCTL)},
    // With these very flags, which the C library's own calls never have: it makes some of those
    // with every signal blocked, and a trap would then kill the process.
    {NEED_VERBS, SCMP_ACT_TRAP, SCMP_SYS(openat), 1, {{2, SCMP_CMP_MASKED_EQ, INT_BITS, O_RDONLY}}},

    // Drivers ask on an IP socket, and if_indextoname() on a Unix one.
    {NEED_INTERFACES, SOCKET(SCMP_ACT_TRAP, AF_INET, SOCK_DGRAM)},
    {NEED_INTERFACES, SOCKET(SCMP_ACT_TRAP, AF_UNIX, SOCK_DGRAM)},
    {NEED_INTERFACES, IOCTL(SIOCGIFNAME)},
    {NEED_INTERFACES, IOCTL(SIOCGIFINDEX)},
    {NEED_INTERFACES, IOCTL(SIOCGIFFLAGS)},
    {NEED_INTERFACES, IOCTL(SIOCGIFMTU)},
    {NEED_INTERFACES, IOCTL(SIOCGIFHWADDR)},
    {NEED_INTERFACES, IOCTL(SIOCETHTOOL)}, // without CAP_NET_ADMIN it only reads

    {NEED_ACCEPT, ALLOW(accept)},

    {NEED_MEMIF_CALL, SOCKET(SCMP_ACT_ALLOW, AF_UNIX, SOCK_SEQPACKET)},
    {NEED_MEMIF_CALL, ALLOW(access)},
    {NEED_MEMIF_CALL | NEED_VHOST, ALLOW(connect)},

    {NEED_VHOST, SOCKET(SCMP_ACT_ALLOW, AF_UNIX, SOCK_STREAM)},
    {NEED_VHOST, IOCTL_MASKED(_IOC_TYPEMASK << _IOC_TYPESHIFT, VHOST_VIRTIO << _IOC_TYPESHIFT)},
    {NEED_VHOST, IOCTL(TUNSETVNETHDRSZ)},
    {NEED_VHOST, IOCTL(TUNSETSNDBUF)},
    {NEED_VHOST, ALLOW(unlink)}, // a server end cannot start over the socket of an earlier one
};

static int allow_for_drivers(scmp_filter_ctx filter, uint32_t needs)
{
    int error = needs & (NEED_VERBS | NEED_INTERFACES) ? sandbox_stand_in() : 0;

    for (size_t i = 0; i < ARRAY_SIZE(driver_rules) && !error; i++) {
        const struct driver_rule *rule = &driver_rules[i];

        if (rule->needs & needs)
            error = seccomp_rule_add_array(filter, rule->action, rule->call, rule->test_count,
                                           rule->tests);
    }
    return error;
}

int sandbox_filter(enum sandbox_role role, uint32_t needs)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int error = filter ? seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1) : -ENOMEM;

    // Older kernels would otherwise switch off speculative store bypass, at a cost to every packet.
    if (!error)
        seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, role == SANDBOX_DATAPLANE);
    if (!error)
        error = allow_all(filter, everyday_calls);
    if (!error)
        error = allow_all(filter, role == SANDBOX_DATAPLANE ? dataplane_calls : listener_calls);
    if (!error)
        error = allow_by_argument(filter, role);
    if (!error)
        error = allow_for_drivers(filter, needs);
    if (!error)
        error = seccomp_load(filter);
    if (filter)
        seccomp_release(filter);
    return error;
}

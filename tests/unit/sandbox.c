// The seccomp filters. Each check runs in a process of its own, which reports by its exit status.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/vfio.h>
#include <linux/vhost.h>
#include <pthread.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/process/sandbox_filter.h"
#include "common/util.h"

#define EVERY_NEED (2 * NEED_VHOST - 1)
#define FOR_CONTROL (EVERY_NEED + 1)

// Without the filter, each of these works or fails with some other error than EPERM.
static const struct attempt {
    const char *name;
    uint32_t allowed_by; // any of these needs
    long number, arguments[6];
} attempts[] = {
    {"open", 0, SYS_openat, {AT_FDCWD, (long)"/dev/null", O_RDONLY}},
    {"open to write", 0, SYS_openat, {AT_FDCWD, (long)"/dev/null", O_WRONLY}},
    {"open the old way", 0, SYS_open, {(long)"/dev/null", O_RDONLY}},
    {"list a folder", 0, SYS_getdents64, {-1}},
    {"unlink", NEED_VHOST, SYS_unlink, {(long)""}},
    {"rename", 0, SYS_rename, {(long)"", (long)""}},
    {"mkdir", 0, SYS_mkdir, {(long)""}},
    {"readlink", NEED_VFIO, SYS_readlink, {(long)""}},
    {"access", NEED_MEMIF_CALL, SYS_access, {(long)""}},
    {"connect", NEED_MEMIF_CALL | NEED_VHOST, SYS_connect, {-1}},
    {"listen", 0, SYS_listen, {-1}},
    {"accept", NEED_ACCEPT | FOR_CONTROL, SYS_accept, {-1}},
    {"Unix stream socket", NEED_VHOST, SYS_socket, {AF_UNIX, SOCK_STREAM}},
    {"Unix packet socket", NEED_MEMIF_CALL, SYS_socket, {AF_UNIX, SOCK_SEQPACKET}},
    {"Unix datagram socket", NEED_INTERFACES, SYS_socket, {AF_UNIX, SOCK_DGRAM}},
    {"UDP socket", NEED_INTERFACES, SYS_socket, {AF_INET, SOCK_DGRAM}},
    {"TCP socket", 0, SYS_socket, {AF_INET, SOCK_STREAM}},
    {"IPv6 socket", 0, SYS_socket, {AF_INET6, SOCK_DGRAM}},
    {"packet socket", 0, SYS_socket, {AF_PACKET, SOCK_DGRAM}},
    {"new code", 0, SYS_mmap, {0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1}},
    {"data into code", 0, SYS_mprotect, {0, 4096, PROT_EXEC}},
    {"set CPUs", NEED_THREADS, SYS_sched_setaffinity, {INT32_MAX}},
    {"set interrupts", NEED_VFIO, SYS_ioctl, {-1, VFIO_DEVICE_SET_IRQS}},
    {"map for DMA", NEED_VFIO, SYS_ioctl, {-1, VFIO_IOMMU_MAP_DMA}},
    {"unmap for DMA", NEED_VFIO, SYS_ioctl, {-1, VFIO_IOMMU_UNMAP_DMA}},
    {"take another device of the group", 0, SYS_ioctl, {-1, VFIO_GROUP_GET_DEVICE_FD}},
    {"join another container", 0, SYS_ioctl, {-1, VFIO_GROUP_SET_CONTAINER}},
    {"verbs", NEED_VERBS, SYS_ioctl, {-1, RDMA_VERBS_IOCTL}},
    {"vhost", NEED_VHOST, SYS_ioctl, {-1, VHOST_NET_SET_BACKEND}},
    {"read a link", NEED_INTERFACES, SYS_ioctl, {-1, SIOCGIFFLAGS}},
    {"set a link", 0, SYS_ioctl, {-1, SIOCSIFFLAGS}},
    {"set an MTU", 0, SYS_ioctl, {-1, SIOCSIFMTU}},
    {"make an interface", 0, SYS_ioctl, {-1, TUNSETIFF}},
    {"signal through a socket", 0, SYS_ioctl, {-1, SIOCSPGRP}},
    {"connect by sendto", 0, SYS_sendto, {-1, 0, 0, MSG_FASTOPEN}},
    {"connect by sendmsg", 0, SYS_sendmsg, {-1, 0, MSG_FASTOPEN}},
    {"connect by sendmmsg", 0, SYS_sendmmsg, {-1, 0, 0, MSG_FASTOPEN}},
    {"netlink socket", 0, SYS_socket, {AF_NETLINK, SOCK_RAW}},
    {"datagram pair", 0, SYS_socketpair, {AF_UNIX, SOCK_DGRAM}},
    {"fork", 0, SYS_clone, {CLONE_SIGHAND | SIGCHLD}}, // not a valid mix, so none is made
    {"exec", 0, SYS_execve, {(long)""}},
    {"kill", 0, SYS_kill, {INT32_MAX, 0}},
    {"tgkill", 0, SYS_tgkill, {INT32_MAX, INT32_MAX, 0}},
    {"signal through a descriptor", 0, SYS_fcntl, {-1, F_SETOWN}},
    {"signal a thread through one", 0, SYS_fcntl, {-1, F_SETOWN_EX}},
    {"choose that signal", 0, SYS_fcntl, {-1, F_SETSIG}},
    {"ptrace", 0, SYS_ptrace, {16, INT32_MAX}},
    {"read memory", 0, SYS_process_vm_readv, {INT32_MAX}},
    {"setuid", 0, SYS_setresuid, {-1, -1, -1}},
    {"unshare", 0, SYS_unshare, {0}},
    {"chroot", 0, SYS_chroot, {(long)""}},
    {"become dumpable", 0, SYS_prctl, {PR_SET_DUMPABLE, 1}},
    {"type into a terminal", 0, SYS_ioctl, {-1, TIOCSTI}},
};

static bool is_refused(const struct attempt *attempt)
{
    const long *a = attempt->arguments;

    return syscall(attempt->number, a[0], a[1], a[2], a[3], a[4], a[5]) < 0 && errno == EPERM;
}

static pthread_barrier_t filtered;

// Returns the number of the first attempt with the wrong outcome, from 1, or 0.
static void *try_all(void *granted)
{
    pthread_barrier_wait(&filtered);
    for (size_t i = 0; i < ARRAY_SIZE(attempts); i++)
        if (is_refused(&attempts[i]) == !!(*(uint32_t *)granted & attempts[i].allowed_by))
            _exit((int)i + 1);
    _exit(0);
}

// The attempts come from a thread that was running before the filter, as the workers are.
static void check_filter(enum sandbox_role role, uint32_t needs)
{
    uint32_t granted = needs | (role == SANDBOX_CONTROL ? FOR_CONTROL : 0);
    pid_t pid = fork();
    int status;

    if (pid == 0) {
        pthread_t thread;

        pthread_barrier_init(&filtered, NULL, 2);
        if (pthread_create(&thread, NULL, try_all, &granted) || sandbox_filter(role, needs) < 0)
            abort();
        pthread_barrier_wait(&filtered);
        pthread_join(thread, NULL);
    }
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_true(WIFEXITED(status));
    if (WEXITSTATUS(status))
        fail_msg("wrong outcome with needs %#x for: %s", needs,
                 attempts[WEXITSTATUS(status) - 1].name);
}

static void test_control_is_confined(void **state)
{
    check_filter(SANDBOX_CONTROL, 0);
}

static void test_the_dataplane_is_confined(void **state)
{
    check_filter(SANDBOX_DATAPLANE, 0);
}

static void test_each_need_gets_its_calls_and_no_more(void **state)
{
    for (uint32_t need = 1; need < EVERY_NEED; need *= 2)
        check_filter(SANDBOX_DATAPLANE, need);
    check_filter(SANDBOX_DATAPLANE, EVERY_NEED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_control_is_confined),
        cmocka_unit_test(test_the_dataplane_is_confined),
        cmocka_unit_test(test_each_need_gets_its_calls_and_no_more),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

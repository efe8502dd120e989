#include "common/process/sandbox_stand_in.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define TRAPPED_BY_FILTER 1 // SYS_SECCOMP, from a header that clashes with the C library's

static struct lent_file {
    struct lent_file *next;
    int fd;
    char path[];
} * lent_files;

int sandbox_lend_file(const char *path)
{
    size_t size = strlen(path) + 1;
    struct lent_file *file = malloc(sizeof(*file) + size);

    if (!file)
        return -ENOMEM;
    file->fd = open(path, O_RDONLY | O_CLOEXEC);
    if (file->fd < 0) {
        int error = -errno;

        free(file);
        return error;
    }
    memcpy(file->path, path, size);
    file->next = lent_files;
    lent_files = file;
    return 0;
}

static int borrow_file(const char *path)
{
    for (const struct lent_file *file = lent_files; file; file = file->next) {
        if (strcmp(file->path, path) == 0) {
            int fd = lseek(file->fd, 0, SEEK_SET) < 0 ? -1 : dup(file->fd);

            return fd < 0 ? -errno : fd;
        }
    }
    return -EPERM;
}

// The kernel takes questions about interfaces on a socket of any family. This one has lost its
// peer, and can never be connected again.
static int make_dead_socket(void)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    close(ends[1]);
    return ends[0];
}

static void on_trap(int number, siginfo_t *trap, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    int saved_errno = errno;
    const char *path;

    if (trap->si_code != TRAPPED_BY_FILTER)
        return;
    memcpy(&path, &registers[REG_RSI], sizeof(path));
    registers[REG_RAX] = trap->si_syscall == SYS_socket ? make_dead_socket() : borrow_file(path);
    errno = saved_errno;
}

int sandbox_stand_in(void)
{
    struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_RESTART};

    return sigaction(SIGSYS, &action, NULL) < 0 ? -errno : 0;
}

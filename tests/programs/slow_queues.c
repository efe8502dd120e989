// Preloaded into a daemon, this has each AF_XDP socket take as many seconds to bind as the file
// named by $SLOW_QUEUES_FILE says, like a driver that restarts many queues.
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static const volatile int64_t *seconds;

__attribute__((constructor)) static void map_seconds(void)
{
    int fd = open(getenv("SLOW_QUEUES_FILE"), O_RDONLY);

    seconds = mmap(NULL, sizeof(*seconds), PROT_READ, MAP_SHARED, fd, 0);
    close(fd);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved
int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
    int result = (int)syscall(SYS_bind, fd, address.__sockaddr__, size);

    if (result == 0 && address.__sockaddr__->sa_family == AF_XDP)
        sleep((unsigned)*seconds);
    return result;
}

#include "cli/daemons.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/messages/msg_orders.h"
#include "common/printable.h"

int daemons_connect(int pid, int seconds)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | (seconds ? 0 : SOCK_NONBLOCK), 0), error;
    struct timeval patience = {seconds};

    snprintf(address.sun_path, sizeof(address.sun_path), CTL_FOLDER "/%d.sock", pid);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fd;
    error = -errno;
    close(fd);
    return error;
}

// One that was killed leaves its socket behind.
static bool is_running(int pid)
{
    int fd = daemons_connect(pid, 0);

    if (fd >= 0)
        close(fd);
    return fd >= 0 || fd == -EAGAIN || (fd == -EACCES && (kill(pid, 0) == 0 || errno == EPERM));
}

static int compare(const void *a, const void *b)
{
    const struct running_daemon *left = a, *right = b;
    int order = strcmp(left->name, right->name);

    return order ? order : left->pid - right->pid;
}

size_t daemons_find(struct running_daemon **all)
{
    DIR *folder = opendir(CTL_FOLDER);
    size_t count = 0;

    *all = NULL;
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        char *end, link[32];
        struct running_daemon found = {(int)strtol(entry->d_name, &end, 10)}, *more;

        if (found.pid <= 0 || strcmp(end, ".sock") != 0 || !is_running(found.pid))
            continue;
        snprintf(link, sizeof(link), "%d" CTL_NAME_SUFFIX, found.pid);
        if (readlinkat(dirfd(folder), link, found.name, sizeof(found.name) - 1) > 0)
            make_printable(found.name);
        more = reallocarray(*all, count + 1, sizeof(*more));
        // To go on with a part of them could be to choose the wrong one.
        if (!more)
            abort();
        *all = more;
        more[count++] = found;
    }
    if (folder)
        closedir(folder);
    if (count)
        qsort(*all, count, sizeof(**all), compare);
    return count;
}

int daemons_choose(const char *name)
{
    struct running_daemon *all;
    size_t count = daemons_find(&all), matches = 0;
    int pid = 0;

    for (size_t i = 0; i < count; i++) {
        if (!name || strcmp(name, all[i].name) == 0) {
            pid = all[i].pid;
            matches++;
        }
    }
    if (matches != 1) {
        fprintf(stderr, "penstockctl: %s\n",
                !count     ? "no daemon is running"
                : !matches ? "no daemon has that name; these are running:"
                : name     ? "several daemons have that name; choose one with --pid:"
                           : "several daemons are running; choose one with --instance or --pid:");
        for (size_t i = 0; i < count; i++)
            if (!matches || !name || strcmp(name, all[i].name) == 0)
                fprintf(stderr, "  %-20s pid %d\n", *all[i].name ? all[i].name : "-", all[i].pid);
    }
    free(all);
    return matches == 1 ? pid : 0;
}

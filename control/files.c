#include "control/files.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static int read_whole(int fd, size_t limit, char **text, size_t *size)
{
    struct stat status;
    ssize_t got;

    if (fstat(fd, &status) < 0)
        return -errno;
    if ((size_t)status.st_size > limit)
        return -EFBIG;
    *text = malloc((size_t)status.st_size + 1);
    if (!*text)
        return -ENOMEM;
    got = read(fd, *text, (size_t)status.st_size);
    if (got < 0) {
        int error = -errno;

        free(*text);
        return error;
    }
    (*text)[got] = '\0';
    *size = (size_t)got;
    return 0;
}

int files_read(enum file_kind kind, const char *name, size_t limit, char **text, size_t *size)
{
    int fd = file_request_open(kind, name);
    int error;

    if (fd < 0)
        return fd;
    error = read_whole(fd, limit, text, size);
    close(fd);
    return error;
}

#include "control/supervisor/files.h"

#include <dirent.h>
#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "config/config.h"
#include "control/supervisor/safe_path.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
#define FOR_READING (O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
#define REQUEST_BATCH 256
#define INCLUDES_SCAN_SIZE 65536

static bool consists_of(const char *name, const char *allowed)
{
    return name[0] && !name[strspn(name, allowed)];
}

static bool is_hashed_name(const char *name)
{
    return strspn(name, HEX_DIGITS) == 8 && name[8] == '.' &&
           consists_of(name + 9 + (name[9] == 'r'), DIGITS);
}

static bool is_plain_name(const char *name)
{
    return name[0] && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static const char *configured_path(const struct config *config, uint32_t kind)
{
    const struct config_blob *credentials = &config->login.credentials;

    switch (kind) {
    case FILE_CRL:
        return config->tls.crl_is_directory ? NULL : config->tls.crl_path;
    case FILE_CRL_SERIAL:
        return config->tls.crl_is_directory ? config->tls.crl_path : NULL;
    case FILE_CAPATH:
        return config->tls.capath;
    case FILE_CLIENT_CONFIG:
        return config->server.client_config_dir;
    case FILE_POOL:
        return config->server.pool_persist;
    case FILE_STATUS:
        return config->process.status;
    case FILE_CREDENTIALS:
        return credentials->data && strcmp(credentials->path, "[[INLINE]]") != 0 ? credentials->path
                                                                                 : NULL;
    case FILE_REPLAY:
        return config->data.replay_persist;
    case FILE_PORT_SHARE:
        return config->server.port_share_dir;
    default:
        return NULL;
    }
}

static bool is_allowed(const struct config *config, const struct file_request *request)
{
    const char *name = request->name;

    if (request->kind == FILE_POOL)
        return !name[0] && (!request->replace || config->server.pool_persist_seconds);
    if (request->kind == FILE_REPLAY)
        return !name[0];
    if (request->kind == FILE_PORT_SHARE)
        return request->replace && is_plain_name(name) && consists_of(name, HEX_DIGITS ".:[]_INT");
    if (request->replace)
        return false;
    if (request->kind == FILE_CRL_SERIAL)
        return consists_of(name, DIGITS "-");
    if (request->kind == FILE_CAPATH)
        return !name[0] || is_hashed_name(name);
    return request->kind == FILE_CLIENT_CONFIG ? is_plain_name(name) : !name[0];
}

int files_path(char path[PATH_MAX], const struct config *config, const struct file_request *request)
{
    const char *base = configured_path(config, request->kind);
    const char *name = request->name;

    if (!base)
        return -ENOENT;
    if (!is_allowed(config, request))
        return -EINVAL;
    return snprintf(path, PATH_MAX, "%s%s%s", base, name[0] ? "/" : "", name) < PATH_MAX ? 0
                                                                                         : -EINVAL;
}

// A directory's descriptor would lead out of the sandbox, and a FIFO would block.
static int if_regular(int fd)
{
    struct stat status;

    if (fd < 0 || (fstat(fd, &status) == 0 && S_ISREG(status.st_mode)))
        return fd;
    close(fd);
    return -EISDIR;
}

static int copy_all(int to, int from)
{
    off_t offset = 0;
    ssize_t size;

    do
        size = sendfile(to, from, &offset, 1 << 20);
    while (size > 0 && offset <= FILE_SIZE_MAX);
    if (size < 0)
        return -errno;
    return size ? -EFBIG : 0;
}

static int append_file(const struct files *files, int to, const char *folder, const char *name)
{
    char path[PATH_MAX];
    int fd = -ENAMETOOLONG, error;
    bool ours;

    if (snprintf(path, sizeof(path), "%s/%s", folder, name) < PATH_MAX)
        fd = if_regular(safe_path_open(&files->account, path, FOR_READING, &ours));
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd; // a link whose target has gone
    error = copy_all(to, fd);
    close(fd);
    return !error && write(to, "\n", 1) < 0 ? -errno : error;
}

static int join_capath(const struct files *files, const char *path)
{
    DIR *folder = opendir(path);
    int joined = folder ? memfd_create("penstock-capath", MFD_CLOEXEC) : -1;
    int error = joined < 0 ? -errno : 0;

    for (const struct dirent *entry; !error && (entry = readdir(folder));)
        if (is_hashed_name(entry->d_name))
            error = append_file(files, joined, path, entry->d_name);
    if (folder)
        closedir(folder);
    if (error && joined >= 0)
        close(joined);
    if (!error)
        lseek(joined, 0, SEEK_SET);
    return error ? error : joined;
}

// Such as /dev/null, which stands for keeping nothing, and must never be renamed over.
static bool is_device(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode));
}

// It may be /dev/stdout, so the kernel follows the links, once they have been looked at.
static int open_status(const struct files *files, const char *path)
{
    const int flags = O_WRONLY | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    struct safe_path found;
    int fd = safe_path_resolve(&found, path);
    struct statfs system;

    if (fd < 0)
        return fd == -ELOOP ? safe_path_open_as(&files->account, path, flags & ~O_CREAT) : fd;
    if (fstatfs(found.folder, &system) == 0 && system.f_type == PROC_SUPER_MAGIC)
        fd = open(path, flags, 0600);
    else
        fd = openat(found.folder, found.name, flags | O_NOFOLLOW, 0600);
    fd = fd < 0 ? -errno : fd;
    close(found.folder);
    return fd;
}

static int open_file(const struct files *files, const char *path,
                     const struct file_request *request, bool *ours)
{
    if (request->kind == FILE_STATUS)
        return open_status(files, path);
    if (request->kind == FILE_CAPATH && !request->name[0])
        return join_capath(files, path);
    if (request->kind == FILE_POOL && is_device(path))
        return -ENOENT;
    return if_regular(safe_path_open(&files->account, path, FOR_READING, ours));
}

static int write_and_rename(const char *path, int text, bool durable)
{
    char temporary[PATH_MAX + 8];
    struct stat old;
    int fd, error = 0;

    snprintf(temporary, sizeof(temporary), "%s.XXXXXX", path);
    fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (lstat(path, &old) == 0 && S_ISREG(old.st_mode)) {
        fchmod(fd, old.st_mode & 0666);
        if (fchown(fd, old.st_uid, old.st_gid) < 0 && durable)
            error = -EACCES;
    }
    if (!error)
        error = copy_all(fd, text);
    if (!error && ((durable && fsync(fd) < 0) || rename(temporary, path) < 0))
        error = -errno;
    if (error)
        unlink(temporary);
    close(fd);
    return error;
}

// Room is taken first, so that a full disk leaves the old text.
static int overwrite(int fd, int text, off_t size)
{
    int error;

    if (size && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, size) < 0 && errno != EOPNOTSUPP)
        return -errno;
    error = copy_all(fd, text);
    if (!error && (ftruncate(fd, size) < 0 || fsync(fd) < 0))
        error = -errno;
    return error;
}

static int replace_state(const char *path, int text, off_t size)
{
    int error = write_and_rename(path, text, true);
    int fd;

    // A file mounted into a container, or in a read-only folder, can only be rewritten. So can one
    // whose owner would be lost for want of CAP_CHOWN.
    if (error != -EBUSY && error != -EROFS && error != -EACCES)
        return error;
    fd = open(path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return error;
    error = overwrite(fd, text, size);
    close(fd);
    return error;
}

static int replace_resolved(const char *path, uint32_t kind, int text, off_t size)
{
    char direct[NAME_MAX + 32];
    struct safe_path found;
    int error = safe_path_resolve(&found, path);

    if (error)
        return error;
    snprintf(direct, sizeof(direct), "/proc/self/fd/%d/%s", found.folder, found.name);
    if (kind != FILE_PORT_SHARE)
        error = replace_state(direct, text, size);
    else if (size)
        error = write_and_rename(direct, text, false);
    else
        unlink(direct);
    close(found.folder);
    return error;
}

static void replace_file(const char *path, uint32_t kind, int text)
{
    struct stat status;
    int error;

    if (is_device(path))
        return;
    // Only a memfd has seals to ask about, and only a memfd is sure not to block.
    if (text < 0 || fcntl(text, F_GET_SEALS) < 0 || fstat(text, &status) < 0)
        error = -EMFILE;
    else if (status.st_size > FILE_SIZE_MAX)
        error = -EFBIG;
    else
        error = replace_resolved(path, kind, text, status.st_size);
    if (error)
        log_warning("WARNING: cannot write %s: %s", path,
                    error == -ELOOP ? "it goes through a link that another user could have made"
                                    : strerror(-error));
}

// The words of the lines that start with `config`. This errs on the side of finding none.
static void note_includes(struct evbuffer *includes, int fd)
{
    char text[INCLUDES_SCAN_SIZE], *rest = text, *line;
    ssize_t size = pread(fd, text, sizeof(text) - 1, 0);

    text[size > 0 ? size : 0] = '\0';
    while ((line = strsep(&rest, "\r\n")) && evbuffer_get_length(includes) < sizeof(text)) {
        const char *ends = " \t";

        line += strspn(line, " \t-");
        if (strncasecmp(line, "config", 6) != 0 || !strspn(line + 6, ends))
            continue;
        line += 6 + strspn(line + 6, ends);
        if (*line == '"' || *line == '\'')
            ends = *line++ == '"' ? "\"" : "'";
        evbuffer_add_printf(includes, "%.*s%c", (int)strcspn(line, ends), line, '\0');
    }
}

static bool was_named(struct evbuffer *includes, const char *name)
{
    size_t size = evbuffer_get_length(includes);
    const char *names = (const char *)evbuffer_pullup(includes, -1);

    for (size_t at = 0; names && at < size; at += strlen(names + at) + 1)
        if (strcmp(names + at, name) == 0)
            return true;
    return false;
}

static const struct config *config_for(const struct files *files,
                                       const struct file_request *request)
{
    return request->reloading && *files->new_config ? *files->new_config : *files->config;
}

static int open_include(const struct files *files, const struct file_request *request, bool *ours)
{
    const struct config *config = config_for(files, request);
    const char *root = config->process.chroot, *folder = config->server.client_config_dir;
    char written[PATH_MAX], path[PATH_MAX], inside[PATH_MAX];
    bool within, folder_is_safe;

    if (!folder)
        return -EINVAL;
    snprintf(written, sizeof(written), "%s%s%s", root ? root : "", root ? "/" : "", request->name);
    folder_is_safe = safe_path_of_folder(inside, folder) == 0;
    within = realpath(written, path) && (folder_is_safe || realpath(folder, inside)) &&
             strncmp(path, inside, strlen(inside)) == 0 && path[strlen(inside)] == '/';
    if (!within && !was_named(files->includes, request->name))
        return -EINVAL;
    // The path that was checked: the written one may by now climb out with "..".
    if (within && folder_is_safe)
        return if_regular(safe_path_open(&files->account, path, FOR_READING, ours));
    if (!within && files->includes_are_ours)
        return if_regular(safe_path_open(&files->account, written, FOR_READING, ours));
    return if_regular(safe_path_open_as(&files->account, written, FOR_READING));
}

static int serve_one(struct files *files, int channel)
{
    struct file_request request;
    char path[PATH_MAX];
    int fd, result = file_request_receive(channel, &request, &fd);
    bool ours = false;

    if (result)
        return result;
    result = files_path(path, config_for(files, &request), &request);
    if (request.replace && !result)
        replace_file(path, request.kind, fd);
    if (fd >= 0)
        close(fd);
    if (request.replace)
        return 0;
    if (request.kind == FILE_CLIENT_INCLUDE)
        fd = open_include(files, &request, &ours);
    else
        fd = result ? result : open_file(files, path, &request, &ours);
    if (request.kind == FILE_CLIENT_CONFIG) {
        evbuffer_drain(files->includes, evbuffer_get_length(files->includes));
        files->includes_are_ours = true;
    }
    if (fd >= 0 && (request.kind == FILE_CLIENT_CONFIG || request.kind == FILE_CLIENT_INCLUDE)) {
        note_includes(files->includes, fd);
        files->includes_are_ours &= ours;
    }
    request.error = fd < 0 ? -fd : 0;
    file_request_send(channel, &request, fd);
    if (fd >= 0)
        close(fd);
    return 0;
}

static void on_readable(evutil_socket_t channel, short events, void *argument)
{
    struct files *files = argument;
    int error = 0;

    for (int i = 0; i < REQUEST_BATCH && !error; i++)
        error = serve_one(files, channel);
    if (error == -EPIPE)
        event_del(files->readable);
}

int files_open(struct files *files, struct event_base *base)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    files->includes = evbuffer_new();
    if (files->includes)
        files->readable = event_new(base, pair[0], EV_READ | EV_PERSIST, on_readable, files);
    if (!files->readable) {
        if (files->includes)
            evbuffer_free(files->includes);
        close(pair[0]);
        close(pair[1]);
        return -ENOMEM;
    }
    event_add(files->readable, NULL);
    return pair[1];
}

void files_close(struct files *files)
{
    int channel = files->readable ? event_get_fd(files->readable) : -1;

    if (channel < 0)
        return;
    on_readable(channel, EV_READ, files);
    event_free(files->readable);
    evbuffer_free(files->includes);
    files->readable = NULL;
    close(channel);
}

#include "supervisor/orders/commands.h"

#include <dirent.h>
#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"
#include "common/process/descriptors.h"
#include "common/util.h"

#define MAX_CALLS 32
#define PATIENCE_SECONDS 30

json_t *json_text(const char *text)
{
    json_t *string = json_string(text);
    char *copy = string ? NULL : strdup(text);

    if (!copy)
        return string;
    for (char *c = copy; *c; c++)
        if (*c & 0x80)
            *c = '?';
    string = json_string(copy);
    free(copy);
    return string;
}

static void call_free(struct order *call)
{
    LIST_REMOVE(call, next);
    call->commands->call_count--;
    if (call->event)
        event_free(call->event);
    if (call->answer)
        evbuffer_free(call->answer);
    for (int i = 0; i < CTL_MAX_FDS; i++)
        if (call->fds[i] >= 0)
            close(call->fds[i]);
    close(call->fd);
    free(call);
}

static void call_wait(struct order *call, short events, event_callback_fn callback)
{
    event_del(call->event);
    event_assign(call->event, call->commands->base, call->fd, events, callback, call);
    event_add(call->event, &(struct timeval){PATIENCE_SECONDS});
}

static void on_writable(evutil_socket_t fd, short events, void *argument)
{
    struct order *call = argument;

    if (!(events & EV_WRITE) || (evbuffer_write(call->answer, fd) < 0 && errno != EAGAIN) ||
        !evbuffer_get_length(call->answer))
        call_free(call);
    else
        call_wait(call, EV_WRITE, on_writable);
}

static int append(const char *text, size_t size, void *buffer)
{
    return evbuffer_add(buffer, text, size);
}

void call_answer(struct order *call, json_t *answer)
{
    if (call && answer && json_dump_callback(answer, append, call->answer, JSON_COMPACT) == 0)
        on_writable(call->fd, EV_WRITE, call);
    else if (call)
        call_free(call);
    json_decref(answer);
}

void call_fail(struct order *call, const char *format, ...)
{
    char text[LOG_LINE_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    call_answer(call, json_pack("{so}", "error", json_text(text)));
}

static void dispatch(struct order *call, const json_t *request)
{
    const char *name = json_string_value(json_object_get(request, "command"));

    for (const struct order_command *known = call->commands->table; name && known->name; known++) {
        if (strcmp(name, known->name) == 0) {
            known->handle(call->commands->supervisor, call, request);
            return;
        }
    }
    call_fail(call, "the daemon does not know this command");
}

static void on_request(evutil_socket_t fd, short events, void *argument)
{
    struct order *call = argument;
    char text[CTL_REQUEST_MAX];
    struct iovec part = {text, sizeof(text)};
    ssize_t size = descriptors_receive(fd, &part, 1, call->fds, &(unsigned){CTL_MAX_FDS});
    json_t *request;

    if (size <= 0) {
        call_free(call);
        return;
    }
    request = json_loadb(text, (size_t)size, 0, NULL);
    dispatch(call, request);
    json_decref(request);
}

struct order *call_adopt(struct commands *commands, int fd)
{
    struct order *call = calloc(1, sizeof(*call));

    if (!call) {
        close(fd);
        return NULL;
    }
    call->fd = fd;
    for (int i = 0; i < CTL_MAX_FDS; i++)
        call->fds[i] = -1;
    call->commands = commands;
    call->event = event_new(commands->base, fd, EV_READ, on_request, call);
    call->answer = evbuffer_new();
    LIST_INSERT_HEAD(&commands->calls, call, next);
    commands->call_count++;
    if (call->event && call->answer)
        return call;
    call_free(call);
    return NULL;
}

static bool is_trusted(int fd)
{
    struct ucred peer;

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
           (peer.uid == 0 || peer.uid == geteuid());
}

static void on_pause_over(evutil_socket_t fd, short events, void *argument)
{
    event_add(((struct commands *)argument)->listener, NULL);
}

static void on_connection(evutil_socket_t listener, short events, void *argument)
{
    struct commands *commands = argument;
    int fd = -1;
    struct order *call;

    if (commands->call_count < MAX_CALLS)
        fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        // Out of descriptors, most likely. The caller stays in the queue.
        event_del(commands->listener);
        evtimer_add(commands->pause, (&(struct timeval){0, 200000}));
    } else if (!is_trusted(fd)) {
        close(fd);
    } else if ((call = call_adopt(commands, fd))) {
        call_wait(call, EV_READ, on_request);
    }
}

struct name_link {
    char path[64];
};

static struct name_link name_link_of(long pid)
{
    struct name_link link;

    snprintf(link.path, sizeof(link.path), CTL_FOLDER "/%ld" CTL_NAME_SUFFIX, pid);
    return link;
}

// As in the units, whose instance NAME runs NAME.conf.
static void publish_name(const char *config_file)
{
    struct name_link link = name_link_of(getpid());
    char name[NAME_MAX + 1], *suffix;

    unlink(link.path);
    snprintf(name, sizeof(name), "%s", config_file ? basename(config_file) : "");
    suffix = strrchr(name, '.');
    if (suffix && (strcmp(suffix, ".conf") == 0 || strcmp(suffix, ".ovpn") == 0))
        *suffix = '\0';
    if (*name && symlink(name, link.path) < 0)
        log_warning("WARNING: penstockctl cannot find this daemon by name: %s: %s", link.path,
                    strerror(errno));
}

// Removes the sockets of daemons that were killed.
static void sweep_folder(void)
{
    DIR *folder = opendir(CTL_FOLDER);

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        struct sockaddr_un address = {.sun_family = AF_UNIX};
        const char *suffix = strrchr(entry->d_name, '.');
        int fd;

        if (entry->d_type != DT_SOCK || !suffix || strcmp(suffix, ".sock") != 0)
            continue;
        snprintf(address.sun_path, sizeof(address.sun_path), CTL_FOLDER "/%.64s", entry->d_name);
        fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 &&
            errno == ECONNREFUSED) {
            unlink(name_link_of(strtol(entry->d_name, NULL, 10)).path);
            unlink(address.sun_path);
        }
        close(fd);
    }
    if (folder)
        closedir(folder);
}

// The socket takes its name only once it listens, or another daemon's sweep could remove it.
static int listen_at(const struct sockaddr_un *address)
{
    struct sockaddr_un draft = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), error = 0;
    mode_t mask = umask(0177);

    snprintf(draft.sun_path, sizeof(draft.sun_path), CTL_FOLDER "/%d.new", getpid());
    unlink(draft.sun_path);
    if (fd < 0 || bind(fd, (struct sockaddr *)&draft, sizeof(draft)) < 0 ||
        listen(fd, MAX_CALLS) < 0 || rename(draft.sun_path, address->sun_path) < 0)
        error = -errno;
    umask(mask);
    if (error && fd >= 0)
        close(fd);
    return error ? error : fd;
}

void commands_open(struct commands *commands, struct event_base *base,
                   const struct order_command *table, const char *config_file)
{
    struct sockaddr_un *address = &commands->address;
    int fd;

    commands->base = base;
    commands->table = table;
    snprintf(address->sun_path, sizeof(address->sun_path), CTL_FOLDER "/%d.sock", getpid());
    mkdir(CTL_FOLDER, 0755);
    sweep_folder();
    fd = listen_at(address);
    if (fd < 0) {
        log_warning("WARNING: penstockctl cannot reach this daemon: %s: %s", address->sun_path,
                    strerror(-fd));
        return;
    }
    publish_name(config_file);
    commands->pause = evtimer_new(base, on_pause_over, commands);
    commands->listener = event_new(base, fd, EV_READ | EV_PERSIST, on_connection, commands);
    if (commands->pause && commands->listener)
        event_add(commands->listener, NULL);
}

void commands_close(struct commands *commands)
{
    while (!LIST_EMPTY(&commands->calls))
        call_free(LIST_FIRST(&commands->calls));
    if (commands->pause)
        event_free(commands->pause);
    if (commands->listener) {
        int fd = event_get_fd(commands->listener);

        unlink(name_link_of(getpid()).path);
        unlink(commands->address.sun_path);
        event_free(commands->listener);
        close(fd);
    }
}

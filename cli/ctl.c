#include "cli/ctl.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cli/daemons.h"
#include "common/messages/msg_orders.h"
#include "common/printable.h"
#include "common/process/descriptors.h"

#define ANSWER_SECONDS 120
#define GLANCE_SECONDS 2

static int chosen_pid;
static const char *chosen_name;

int ctl_fail(const char *format, ...)
{
    char text[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    make_printable(text);
    fprintf(stderr, "penstockctl: %s\n", text);
    return 1;
}

bool ctl_parse_number(const char *option, const char *text, double least, double most,
                      double *value)
{
    char *end;

    *value = strtod(text, &end);
    if (end != text && !*end && *value >= least && *value <= most)
        return true;
    ctl_fail("%s needs a number from %g to %g", option, least, most);
    return false;
}

int ctl_open_lock(const char *path)
{
    return open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
}

void ctl_choose(int pid, const char *name)
{
    chosen_name = name;
    chosen_pid = pid;
}

static int send_request(int fd, const json_t *request, const int *fds, unsigned fd_count)
{
    char text[CTL_REQUEST_MAX];
    struct iovec part = {text, json_dumpb(request, text, sizeof(text), JSON_COMPACT)};

    if (!part.iov_len || part.iov_len > sizeof(text) || fd_count > CTL_MAX_FDS)
        return -EMSGSIZE;
    return descriptors_send(fd, &part, 1, fds, fd_count, 0);
}

static size_t read_some(void *to, size_t size, void *fd)
{
    return (size_t)read(*(int *)fd, to, size);
}

static json_t *exchange(const json_t *request, const int *fds, unsigned fd_count)
{
    int fd = daemons_connect(chosen_pid, ANSWER_SECONDS);
    int error = fd < 0 ? fd : send_request(fd, request, fds, fd_count);
    json_t *answer = error ? NULL : json_load_callback(read_some, &fd, 0, NULL);

    if (fd >= 0)
        close(fd);
    if (error == -ENOENT || error == -ECONNREFUSED)
        ctl_fail("no daemon with the process id %d is running", chosen_pid);
    else if (error)
        ctl_fail("cannot call daemon %d: %s", chosen_pid, strerror(-error));
    else if (!answer)
        ctl_fail("daemon %d did not answer", chosen_pid);
    return answer;
}

json_t *ctl_ask_with(const char *command, json_t *arguments, const int *fds, unsigned fd_count)
{
    json_t *request = arguments ? arguments : json_object(), *answer = NULL;
    const char *error;

    json_object_set_new(request, "command", json_string(command));
    if (!chosen_pid)
        chosen_pid = daemons_choose(chosen_name);
    if (chosen_pid)
        answer = exchange(request, fds, fd_count);
    json_decref(request);
    error = json_string_value(json_object_get(answer, "error"));
    if (!error)
        return answer;
    ctl_fail("%s", error);
    json_decref(answer);
    return NULL;
}

json_t *ctl_ask(const char *command, json_t *arguments)
{
    return ctl_ask_with(command, arguments, NULL, 0);
}

json_t *ctl_glance(int pid)
{
    json_t *request = json_pack("{sssb}", "command", "status", "clients", false), *answer = NULL;
    int fd = daemons_connect(pid, GLANCE_SECONDS);

    if (fd >= 0 && send_request(fd, request, NULL, 0) == 0)
        answer = json_load_callback(read_some, &fd, 0, NULL);
    if (fd >= 0)
        close(fd);
    json_decref(request);
    return answer;
}

const json_t *ctl_member(const json_t *object, const char *path)
{
    while (*path) {
        size_t size = strcspn(path, ".");

        object = json_object_getn(object, path, size);
        path += size + (path[size] == '.');
    }
    return object;
}

long long ctl_number(const json_t *object, const char *path)
{
    return json_integer_value(ctl_member(object, path));
}

struct ctl_text ctl_string(const json_t *object, const char *path)
{
    const char *value = json_string_value(ctl_member(object, path));
    struct ctl_text result;

    snprintf(result.text, sizeof(result.text), "%s", value && *value ? value : "-");
    make_printable(result.text);
    return result;
}

struct ctl_text ctl_scaled(double amount, const char *unit)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    struct ctl_text result;
    int step = 0;

    for (; amount >= 1000 && step < 6; step++)
        amount /= 1000;
    snprintf(result.text, sizeof(result.text), "%.*f %s%s", step > 0, amount, prefixes[step], unit);
    return result;
}

#include "control/core/status_file.h"

#include <errno.h>
#include <event2/buffer.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/messages/file_request.h"
#include "common/timer.h"

#define CLIENTS_A_TURN 256

struct status_file {
    struct event *timer;
    struct status_pass pass;
    int error; // of the last write, so that a lasting one is logged once
};

// One write over the old text, so that a reader never finds the file empty.
static int overwrite(struct evbuffer *text)
{
    size_t size = evbuffer_get_length(text);
    const void *bytes = evbuffer_pullup(text, -1);
    int fd = bytes ? file_request_open(FILE_STATUS, NULL) : -ENOMEM;
    int error = 0;

    if (fd < 0)
        return fd;

    ssize_t written = write(fd, bytes, size);

    if (written < 0)
        error = -errno;
    else if ((size_t)written < size)
        error = -ENOSPC;
    if (written >= 0 && ftruncate(fd, written) < 0 && errno != EINVAL)
        error = -errno;
    close(fd);
    return error;
}

static void forget_text(struct status_pass *pass)
{
    evbuffer_drain(pass->out, SIZE_MAX);
    evbuffer_drain(pass->routes, SIZE_MAX);
    pass->slot = 0;
}

static void save(struct control *control)
{
    const struct config_process *process = &control->config->process;
    struct status_file *file = control->status_file;
    int error = overwrite(file->pass.out);

    forget_text(&file->pass);
    if (error && error != file->error)
        log_warning("Cannot write the status file %s: %s", process->status, strerror(-error));
    else if (!error && file->error)
        log_notice("The status file %s can be written again", process->status);
    file->error = error;
}

void status_file_write(struct control *control)
{
    struct status_file *file = control->status_file;

    if (!file)
        return;
    forget_text(&file->pass);
    control_write_status(control, file->pass.out,
                         (unsigned)control->config->process.status_version);
    save(control);
}

// A server's text is made in turns, between which handshakes go on.
static void on_timer(evutil_socket_t fd, short events, void *argument)
{
    struct control *control = argument;
    struct status_file *file = control->status_file;
    int seconds = control->config->process.status_seconds;

    if (file->pass.slot == 0)
        file->pass.version = (unsigned)control->config->process.status_version;
    if (!control->role->status) {
        status_file_write(control);
    } else if (control->role->status(control, &file->pass, CLIENTS_A_TURN)) {
        save(control);
    } else {
        timer_set_in(file->timer, 0);
        return;
    }
    if (seconds > 0)
        timer_set_in(file->timer, (uint64_t)seconds * SECOND_MS);
}

void status_file_start(struct control *control)
{
    struct status_file *file;

    if (!control->config->process.status)
        return;
    file = control->status_file = calloc(1, sizeof(*file));
    if (!file)
        control_out_of_memory();
    file->timer = evtimer_new(control->base, on_timer, control);
    file->pass = (struct status_pass){evbuffer_new(), evbuffer_new()};
    if (!file->timer || !file->pass.out || !file->pass.routes)
        control_out_of_memory();
    timer_set_in(file->timer, 0);
}

void status_file_close(struct control *control)
{
    struct status_file *file = control->status_file;

    if (!file)
        return;
    timer_free(file->timer);
    evbuffer_free(file->pass.out);
    evbuffer_free(file->pass.routes);
    free(file);
    control->status_file = NULL;
}

#include "supervisor/upgrade/handover.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "config/input.h"
#include "supervisor/supervisor.h"
#include "supervisor/upgrade/gather.h"

// The same in every version, so that each can refuse what it cannot read.
static const struct {
    char magic[8];
    uint8_t version[4];
} heading = {{'p', 'e', 'n', 's', 't', 'o', 'c', 'k'}, {HANDOVER_VERSION}};

static int write_bytes(int fd, struct codec_bytes bytes)
{
    const struct iovec parts[] = {{(void *)&heading, sizeof(heading)},
                                  {(void *)bytes.data, bytes.size}};
    ssize_t size = (ssize_t)(sizeof(heading) + bytes.size);

    return pwritev(fd, parts, 2, 0) == size && ftruncate(fd, size) == 0 ? 0 : -ENOSPC;
}

// Adds what a trial needs too.
static int write_state(int fd, struct codec_memory *memory, struct handed_state *state,
                       const struct supervisor *supervisor)
{
    struct config_store *store = store_new(NULL, SIZE_MAX);
    int error = store ? input_read_snapshot(store, supervisor->snapshot) : -ENOMEM;
    struct codec_bytes bytes;

    if (!error && store->exhausted)
        error = -ENOMEM;
    if (!error) {
        state->config = (struct handed_config){store->start_directory, store->arguments.items,
                                               store->inputs.items, store->arguments.count,
                                               store->inputs.count};
        state->hooks_channel = supervisor->scripts.relay ? HOOKS_CHANNEL_VERSION : 0;
        state->export_channel = EXPORT_CHANNEL_VERSION;
        state->listeners = config_listeners(supervisor->config);
        error = codec_encode(memory, &handover_format, state, &bytes);
    }
    if (!error)
        error = write_bytes(fd, bytes);
    if (store)
        store_release(store);
    return error;
}

int handover_write_trial(int fd, const struct supervisor *supervisor)
{
    struct codec_memory memory = {0};
    int error = write_state(fd, &memory, &(struct handed_state){.trial = true}, supervisor);

    codec_wipe(&memory);
    return error;
}

int handover_write(int fd, const struct supervisor *supervisor, const struct paths_kept *paths,
                   int call)
{
    struct handed_state state = {.call = call, .paths = *paths};
    struct codec_memory memory = {0};
    int error = gather_state(&memory, &state, supervisor);

    fcntl(call, F_SETFD, 0);
    if (!error)
        error = write_state(fd, &memory, &state, supervisor);
    codec_wipe(&memory);
    return error;
}

int handover_write_totals(int fd, const struct supervisor *supervisor)
{
    struct handed_state state = {0};
    struct codec_memory memory = {0};
    struct codec_bytes bytes;
    int error = gather_totals(&memory, &state.totals, supervisor) ? 0 : -ENOMEM;

    if (!error)
        error = codec_encode(&memory, &handover_format, &state, &bytes);
    if (!error)
        error = write_bytes(fd, bytes);
    codec_wipe(&memory);
    return error;
}

static int read_config(const struct handed_config *handed, struct config **config)
{
    struct config_store *store = store_new(NULL, SIZE_MAX);
    int fd, error;

    if (!store)
        return -ENOMEM;
    store->start_directory = handed->directory;
    for (size_t i = 0; i < handed->argument_count; i++)
        STORE_APPEND(store, store->arguments, handed->arguments[i]);
    for (size_t i = 0; i < handed->input_count; i++)
        STORE_APPEND(store, store->inputs, handed->inputs[i]);
    fd = store->exhausted ? -ENOMEM : config_snapshot_write(&(struct config){.store = store});
    store_release(store);
    if (fd < 0)
        return fd;
    error = config_snapshot_read(config, fd);
    close(fd);
    return error;
}

int handover_read(struct handover *handover, int fd)
{
    struct stat status;
    uint8_t *bytes;
    size_t size;

    if (fstat(fd, &status) < 0)
        return -errno;
    size = (size_t)status.st_size;
    bytes = codec_allocate(&handover->memory, 1, size);
    handover->state = codec_allocate(&handover->memory, 1, sizeof(*handover->state));
    if (!bytes || !handover->state)
        return -ENOMEM;
    if (pread(fd, bytes, size, 0) != status.st_size)
        return -EIO;
    if (size < sizeof(heading) || memcmp(bytes, &heading, sizeof(heading)) != 0)
        return -EPROTO;
    return codec_decode(&handover->memory, &handover_format, handover->state,
                        (struct codec_bytes){bytes + sizeof(heading), size - sizeof(heading)});
}

int handover_open(struct handover *handover, int fd, struct config **config)
{
    const struct handed_state *state;
    int error;

    *handover = (struct handover){.call = -1};
    error = handover_read(handover, fd);
    close(fd);
    if (error)
        return error;
    state = handover->state;
    handover->trial = state->trial;
    handover->start_time = state->start_time;
    handover->call = state->call;
    handover->paths = state->paths;
    if (state->hooks_channel && state->hooks_channel != HOOKS_CHANNEL_VERSION)
        return -EPROTONOSUPPORT;
    if (state->export_channel && state->export_channel != EXPORT_CHANNEL_VERSION)
        return -ENOPROTOOPT;
    error = read_config(&state->config, config);
    return !error && state->listeners != config_listeners(*config) ? -EPROTO : error;
}

void handover_close(struct handover *handover)
{
    codec_wipe(&handover->memory);
    handover->state = NULL;
}

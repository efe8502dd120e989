#include "control/core/states.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include "state/shared.h"

struct kept {
    STAILQ_ENTRY(kept) next;
    uint32_t kind;
    struct state state;
    char data[];
};

struct states {
    STAILQ_HEAD(, kept) list;
};

static void on_state(void *context, struct ipc_message *message)
{
    struct control *control = context;
    const struct msg_state *head = message->body;
    struct control_traffic traffic;
    struct kept *kept;

    if (!control->states)
        return;
    kept = calloc(1, sizeof(*kept) + message->tail_size + 1);
    if (!kept)
        control_out_of_memory();
    memcpy(kept->data, message->tail, message->tail_size);
    kept->kind = head->kind;
    kept->state =
        (struct state){head->index, ipc_take_fd(message, 0), message->tail_size, kept->data};
    STAILQ_INSERT_TAIL(&control->states->list, kept, next);
    if (kept->kind == STATE_TRAFFIC &&
        state_load(&kept->state, &control_traffic_format, &traffic, sizeof(traffic))) {
        control->bytes_read = traffic.read;
        control->bytes_written = traffic.written;
    }
}

void states_save_totals(struct control *control)
{
    state_save_as(control, STATE_TRAFFIC, 0, false, &control_traffic_format,
                  &(struct control_traffic){control->bytes_read, control->bytes_written}, -1);
}

int states_open(struct control *control)
{
    static const struct ipc_route routes[] = {
        {MSG_STATE, sizeof(struct msg_state), on_state},
        {0},
    };

    control->states = calloc(1, sizeof(*control->states));
    if (!control->states)
        return -ENOMEM;
    STAILQ_INIT(&control->states->list);
    return ipc_add_routes(control->ipc, routes, control);
}

void states_close(struct control *control)
{
    struct kept *kept;

    while (control->states && (kept = STAILQ_FIRST(&control->states->list))) {
        STAILQ_REMOVE_HEAD(&control->states->list, next);
        if (kept->state.fd >= 0)
            close(kept->state.fd);
        explicit_bzero(kept->data, kept->state.size);
        free(kept);
    }
    free(control->states);
    control->states = NULL;
}

void state_save(struct control *control, enum state_kind kind, uint32_t index, bool lasting,
                const void *data, size_t size, int fd)
{
    struct msg_state head = {kind, index, lasting};

    ipc_send_message(control->ipc, &(struct ipc_message){MSG_STATE, &head, sizeof(head), data, size,
                                                         &fd, fd >= 0});
}

void state_save_as(struct control *control, enum state_kind kind, uint32_t index, bool lasting,
                   const struct codec_format *format, const void *object, int fd)
{
    struct codec_memory memory = {0};
    struct codec_bytes bytes;
    int error = codec_encode(&memory, format, object, &bytes);

    if (error)
        log_warning("WARNING: cannot store state for the next control process: %s",
                    strerror(-error));
    else
        state_save(control, kind, index, lasting, bytes.data, bytes.size, fd);
    codec_wipe(&memory);
}

bool state_load(const struct state *state, const struct codec_format *format, void *object,
                size_t size)
{
    struct codec_memory memory = {0};
    void *decoded = state ? codec_allocate(&memory, 1, size) : NULL;
    bool good = decoded && codec_decode(&memory, format, decoded,
                                        (struct codec_bytes){state->data, state->size}) == 0;

    if (good)
        memcpy(object, decoded, size);
    else if (state)
        log_warning("WARNING: cannot read state that the last control process stored");
    codec_wipe(&memory);
    return good;
}

const struct state *state_next(const struct control *control, enum state_kind kind,
                               const struct state *previous)
{
    if (!control->states)
        return NULL;

    const struct kept *kept = previous
                                  ? STAILQ_NEXT(CONTAINER_OF(previous, struct kept, state), next)
                                  : STAILQ_FIRST(&control->states->list);

    while (kept && kept->kind != kind)
        kept = STAILQ_NEXT(kept, next);
    return kept ? &kept->state : NULL;
}

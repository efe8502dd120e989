#include "control/protocol/reliable.h"

#include <errno.h>
#include <stdlib.h>

#include "common/util.h"

#define OVERTAKEN_MEANS_LOST 3
// Doubling without end would leave a message only five tries within the usual hand-window.
#define BACKOFF_SHIFT_MAX 2

static struct reliable_message *message_new(uint32_t id, const void *data, size_t size)
{
    struct reliable_message *message = size <= UINT16_MAX ? malloc(sizeof(*message) + size) : NULL;

    if (!message)
        return NULL;
    *message = (struct reliable_message){.id = id, .size = (uint16_t)size};
    if (size)
        memcpy(message->data, data, size);
    return message;
}

void reliable_clear(struct reliable *reliable)
{
    for (size_t i = 0; i < ARRAY_SIZE(reliable->outgoing); i++)
        free(reliable->outgoing[i]);
    for (size_t i = 0; i < ARRAY_SIZE(reliable->incoming); i++)
        free(reliable->incoming[i]);
    *reliable = (struct reliable){0};
}

bool reliable_has_room(const struct reliable *reliable)
{
    return !reliable->outgoing[reliable->send_next % RELIABLE_SEND_WINDOW] &&
           reliable->send_next < UINT32_MAX;
}

int reliable_send(struct reliable *reliable, uint8_t opcode, const void *data, size_t size)
{
    if (!reliable_has_room(reliable))
        return -ENOBUFS;

    struct reliable_message *message = message_new(reliable->send_next, data, size);

    if (!message)
        return -ENOMEM;
    message->opcode = opcode;
    reliable->outgoing[reliable->send_next++ % RELIABLE_SEND_WINDOW] = message;
    return 0;
}

const struct reliable_message *reliable_take_due(struct reliable *reliable, uint64_t now,
                                                 unsigned timeout)
{
    for (uint64_t i = 0; i < RELIABLE_SEND_WINDOW; i++) {
        struct reliable_message *message =
            reliable->outgoing[(reliable->send_next + i) % RELIABLE_SEND_WINDOW];

        if (!message || message->due > now)
            continue;
        message->due = now + ((uint64_t)timeout << (message->sends ? message->sends - 1 : 0));
        message->sends += message->sends <= BACKOFF_SHIFT_MAX;
        message->overtaken = 0;
        return message;
    }
    return NULL;
}

uint64_t reliable_deadline(const struct reliable *reliable)
{
    uint64_t deadline = UINT64_MAX;

    for (size_t i = 0; i < RELIABLE_SEND_WINDOW; i++)
        if (reliable->outgoing[i] && reliable->outgoing[i]->due < deadline)
            deadline = reliable->outgoing[i]->due;
    return deadline;
}

void reliable_acknowledged(struct reliable *reliable, uint32_t id)
{
    struct reliable_message **slot = &reliable->outgoing[id % RELIABLE_SEND_WINDOW];

    if (!*slot || (*slot)->id != id || (*slot)->sends == 0)
        return;
    free(*slot);
    *slot = NULL;
    for (size_t i = 0; i < RELIABLE_SEND_WINDOW; i++) {
        struct reliable_message *earlier = reliable->outgoing[i];

        if (earlier && earlier->id < id && ++earlier->overtaken == OVERTAKEN_MEANS_LOST)
            earlier->due = 0;
    }
}

bool reliable_is_flushed(const struct reliable *reliable)
{
    for (size_t i = 0; i < RELIABLE_SEND_WINDOW; i++)
        if (reliable->outgoing[i])
            return false;
    return true;
}

void reliable_owe(struct reliable *reliable, uint32_t id)
{
    for (unsigned i = 0; i < reliable->owed_count; i++)
        if (reliable->owed[i] == id)
            return;
    if (reliable->owed_count < ARRAY_SIZE(reliable->owed))
        reliable->owed[reliable->owed_count++] = id;
}

void reliable_receive(struct reliable *reliable, uint32_t id, const void *data, size_t size)
{
    struct reliable_message **slot = &reliable->incoming[id % RELIABLE_RECEIVE_WINDOW];

    if (id >= reliable->receive_next) {
        if (id - reliable->receive_next >= RELIABLE_RECEIVE_WINDOW || id == UINT32_MAX)
            return;
        if (!*slot)
            *slot = message_new(id, data, size);
        if (!*slot)
            return;
    }
    reliable_owe(reliable, id);
}

struct reliable_message *reliable_take_received(struct reliable *reliable)
{
    struct reliable_message **slot =
        &reliable->incoming[reliable->receive_next % RELIABLE_RECEIVE_WINDOW];
    struct reliable_message *message = *slot;

    *slot = NULL;
    reliable->receive_next += message != NULL;
    return message;
}

static void remember_ack(struct reliable *reliable, uint32_t id)
{
    unsigned at = 0;

    while (at < reliable->recent_count && reliable->recent[at] != id)
        at++;
    if (at == RELIABLE_RECENT_ACKS)
        at--;
    else if (at == reliable->recent_count)
        reliable->recent_count++;
    memmove(reliable->recent + 1, reliable->recent, at * sizeof(id));
    reliable->recent[0] = id;
}

unsigned reliable_take_acks(struct reliable *reliable, uint32_t *acks, unsigned room, bool fresh)
{
    unsigned count = !fresh ? 0 : reliable->owed_count < room ? reliable->owed_count : room;

    for (unsigned i = 0; i < count; i++)
        remember_ack(reliable, reliable->owed[i]);
    reliable->owed_count -= count;
    memmove(reliable->owed, reliable->owed + count, reliable->owed_count * sizeof(*acks));

    count = reliable->recent_count < room ? reliable->recent_count : room;
    memcpy(acks, reliable->recent, count * sizeof(*acks));
    return count;
}

#include "control/protocol/push.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "control/protocol/session.h"

#define HEAD "PUSH_REPLY"
#define MORE ",push-continuation 2"
#define LAST ",push-continuation 1"
#define OPTION_MAX 255

static void push_restart(struct push_writer *writer)
{
    writer->length = stpcpy(writer->text, HEAD) - writer->text;
}

static void push_flush(struct push_writer *writer, const char *tail)
{
    snprintf(writer->text + writer->length, sizeof(writer->text) - writer->length, "%s", tail);
    if (!writer->error)
        writer->error = session_send(writer->session, writer->text);
    writer->parts++;
    explicit_bzero(writer->text, sizeof(writer->text)); // it may hold a token
    push_restart(writer);
}

void push_begin(struct push_writer *writer, struct session *session)
{
    *writer = (struct push_writer){.session = session};
    push_restart(writer);
}

void push_add(void *writer, const char *option)
{
    struct push_writer *self = writer;
    size_t length = 0;

    while ((uint8_t)option[length] >= ' ' && option[length] != ',' && option[length] != 0x7f)
        length++;
    if (option[length] != '\0' || length > OPTION_MAX) {
        self->error = self->error ? self->error : -EINVAL;
        return;
    }
    if (self->length + 1 + length + sizeof(MORE) > sizeof(self->text))
        push_flush(self, MORE);
    self->text[self->length] = ',';
    memcpy(self->text + self->length + 1, option, length);
    self->length += 1 + length;
}

int push_end(struct push_writer *writer)
{
    // OpenVPN 3 ignores a reply with no comma.
    push_flush(writer, writer->parts ? LAST : writer->length == strlen(HEAD) ? "," : "");
    return writer->error;
}

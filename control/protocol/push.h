// Cuts a list of options into PUSH_REPLY messages that every client can take.
#pragma once

#include <stddef.h>

#define PUSH_MESSAGE_MAX 1024

struct session;

struct push_writer {
    struct session *session;
    char text[PUSH_MESSAGE_MAX];
    size_t length;
    unsigned parts; // sent so far
    int error;
};

void push_begin(struct push_writer *writer, struct session *session);
// `writer` is a struct push_writer; the signature suits agreement_each_push().
void push_add(void *writer, const char *option);
// Returns 0, or the first error: -EINVAL for an option with a comma or a control character, or of
// more than 255 bytes, or that of session_send().
int push_end(struct push_writer *writer);

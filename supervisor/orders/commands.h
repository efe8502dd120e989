// The socket that penstockctl calls: its requests and their answers.
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <sys/queue.h>
#include <sys/un.h>

#include "common/messages/msg_orders.h"

struct event_base;
struct order;
struct supervisor;

struct order_command {
    const char *name; // NULL ends a table
    void (*handle)(struct supervisor *supervisor, struct order *call, const json_t *request);
};

struct commands {
    struct event_base *base;
    const struct order_command *table;
    struct supervisor *supervisor; // NULL between runs
    struct event *listener, *pause;
    struct sockaddr_un address;
    LIST_HEAD(, order) calls;
    unsigned call_count;
};

// One request. Its handler answers it once, now or later, and must not use it afterwards.
struct order {
    int fd;
    int fds[CTL_MAX_FDS]; // sent with the request, or -1; closed with the call
    struct commands *commands;
    struct event *event;
    struct evbuffer *answer;
    LIST_ENTRY(order) next;
};

// A failure is only a warning: the daemon works without the socket. The instance is named after
// `config_file`, which may be NULL.
void commands_open(struct commands *commands, struct event_base *base,
                   const struct order_command *table, const char *config_file);
void commands_close(struct commands *commands);

// Takes over a connection whose request has been read. Returns NULL without memory.
struct order *call_adopt(struct commands *commands, int fd);
// Takes over `answer`, which may be NULL if memory ran out. Both accept a NULL call.
void call_answer(struct order *call, json_t *answer);
void call_fail(struct order *call, const char *format, ...) __attribute__((format(printf, 2, 3)));

// A JSON string of any bytes: where they are not UTF-8, those above ASCII become '?'.
json_t *json_text(const char *text);

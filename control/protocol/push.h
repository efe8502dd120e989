// Cuts a list of options into PUSH_REPLY or PUSH_UPDATE messages that every client can take, and
// reads the options of an update.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define PUSH_MESSAGE_MAX 1024

struct session;

struct push_writer {
    struct session *session;
    const char *head;
    char text[PUSH_MESSAGE_MAX];
    size_t length;
    unsigned parts; // sent so far
    int error;
};

void push_begin(struct push_writer *writer, struct session *session);
void push_begin_update(struct push_writer *writer, struct session *session);
bool push_is_sendable(const char *option);
// `writer` is a struct push_writer; the signature suits agreement_each_push().
void push_add(void *writer, const char *option);
// Returns 0, or the first error: -EINVAL for an option with a comma or a control character, or of
// more than 255 bytes, or that of session_send().
int push_end(struct push_writer *writer);

// What an update can change. A server sends them in this order, and stores a digest for each of
// those before PUSH_LIVE_COUNT, which a reload sends.
enum push_name {
    PUSH_ROUTE,
    PUSH_ROUTE_IPV6,
    PUSH_ROUTE_GATEWAY,
    PUSH_ROUTE_METRIC,
    PUSH_REDIRECT_PRIVATE,
    PUSH_REDIRECT_GATEWAY,
    PUSH_DHCP_OPTION,
    PUSH_DNS,
    PUSH_BLOCK_IPV6,
    PUSH_BLOCK_OUTSIDE_DNS,
    PUSH_LIVE_COUNT,
    PUSH_IFCONFIG = PUSH_LIVE_COUNT,
    PUSH_IFCONFIG_IPV6,
    PUSH_TOPOLOGY,
    PUSH_TUN_MTU,
    PUSH_NAME_COUNT, // and any other option
};

extern const char *const push_names[PUSH_NAME_COUNT];

enum push_name push_name_of(const char *option);
// Without any "--" before it, which in an update would be taken for a mark.
const char *push_plain(const char *option);

// One option of an update: [-][?]NAME [ARGUMENT ...]
struct push_amendment {
    const char *text; // after the marks
    enum push_name name;
    bool removes, is_optional;
    bool is_malformed; // a removal with arguments
};

struct push_amendment push_parse_amendment(const char *option);

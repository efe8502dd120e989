#include "control/protocol/push.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "config/config.h"
#include "control/protocol/session.h"

#define MORE ",push-continuation 2"
#define LAST ",push-continuation 1"
#define OPTION_MAX 255

static void push_restart(struct push_writer *writer)
{
    writer->length = stpcpy(writer->text, writer->head) - writer->text;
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
    *writer = (struct push_writer){.session = session, .head = "PUSH_REPLY"};
    push_restart(writer);
}

void push_begin_update(struct push_writer *writer, struct session *session)
{
    *writer = (struct push_writer){.session = session, .head = "PUSH_UPDATE"};
    push_restart(writer);
}

bool push_is_sendable(const char *option)
{
    size_t length = 0;

    while ((uint8_t)option[length] >= ' ' && option[length] != ',' && option[length] != 0x7f)
        length++;
    return option[length] == '\0' && length <= OPTION_MAX;
}

void push_add(void *writer, const char *option)
{
    struct push_writer *self = writer;
    size_t length = strlen(option);

    if (!push_is_sendable(option)) {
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
    push_flush(writer, writer->parts ? LAST : writer->length == strlen(writer->head) ? "," : "");
    return writer->error;
}

const char *const push_names[PUSH_NAME_COUNT] = {
    [PUSH_ROUTE] = "route",
    [PUSH_ROUTE_IPV6] = "route-ipv6",
    [PUSH_ROUTE_GATEWAY] = "route-gateway",
    [PUSH_ROUTE_METRIC] = "route-metric",
    [PUSH_REDIRECT_PRIVATE] = "redirect-private",
    [PUSH_REDIRECT_GATEWAY] = "redirect-gateway",
    [PUSH_DHCP_OPTION] = "dhcp-option",
    [PUSH_DNS] = "dns",
    [PUSH_BLOCK_IPV6] = "block-ipv6",
    [PUSH_BLOCK_OUTSIDE_DNS] = "block-outside-dns",
    [PUSH_IFCONFIG] = "ifconfig",
    [PUSH_IFCONFIG_IPV6] = "ifconfig-ipv6",
    [PUSH_TOPOLOGY] = "topology",
    [PUSH_TUN_MTU] = "tun-mtu",
};

static enum push_name find_name(const char *option, unsigned *argument_count)
{
    const char *name = config_pushed_name(option, argument_count);
    unsigned i = 0;

    while (i < PUSH_NAME_COUNT && !(name && strcmp(name, push_names[i]) == 0))
        i++;
    return i;
}

enum push_name push_name_of(const char *option)
{
    return find_name(option, &(unsigned){0});
}

const char *push_plain(const char *option)
{
    option += strspn(option, " ");
    return strncmp(option, "--", 2) == 0 ? option + 2 : option;
}

struct push_amendment push_parse_amendment(const char *option)
{
    struct push_amendment amendment = {.removes = option[0] == '-'};
    unsigned argument_count = 0;

    amendment.is_optional = option[amendment.removes] == '?';
    amendment.text = option + amendment.removes + amendment.is_optional;
    amendment.name = find_name(amendment.text, &argument_count);
    amendment.is_malformed = amendment.removes && argument_count > 0;
    return amendment;
}

#include "kernel/netlink.h"

#include <errno.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"

struct netlink {
    struct mnl_socket *socket;
    uint32_t sequence;
    char error[200];
    alignas(struct nlmsghdr) char request[8192];
    alignas(struct nlmsghdr) char answer[32768];
};

struct netlink *netlink_open(int bus)
{
    struct netlink *netlink = calloc(1, sizeof(*netlink));
    int on = 1;

    if (!netlink)
        return NULL;
    netlink->socket = mnl_socket_open2(bus, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (!netlink->socket || mnl_socket_bind(netlink->socket, 0, MNL_SOCKET_AUTOPID) < 0) {
        int error = errno;

        netlink_close(netlink);
        errno = error;
        return NULL;
    }
    mnl_socket_setsockopt(netlink->socket, NETLINK_CAP_ACK, &on, sizeof(on));
    mnl_socket_setsockopt(netlink->socket, NETLINK_EXT_ACK, &on, sizeof(on));
    return netlink;
}

void netlink_close(struct netlink *netlink)
{
    if (netlink && netlink->socket)
        mnl_socket_close(netlink->socket);
    free(netlink);
}

int netlink_fd(const struct netlink *netlink)
{
    return mnl_socket_get_fd(netlink->socket);
}

bool netlink_caused(const struct netlink *netlink, const struct nlmsghdr *news)
{
    return news->nlmsg_pid == mnl_socket_get_portid(netlink->socket);
}

void netlink_filter_dumps(struct netlink *netlink)
{
    mnl_socket_setsockopt(netlink->socket, NETLINK_GET_STRICT_CHK, &(int){1}, sizeof(int));
}

struct nlmsghdr *netlink_begin(struct netlink *netlink, uint16_t type, uint16_t flags,
                               const void *header, size_t header_size)
{
    struct nlmsghdr *request = mnl_nlmsg_put_header(netlink->request);

    request->nlmsg_type = type;
    request->nlmsg_flags = flags | NLM_F_REQUEST | NLM_F_ACK;
    request->nlmsg_seq = ++netlink->sequence;
    memcpy(mnl_nlmsg_put_extra_header(request, header_size), header, header_size);
    return request;
}

void netlink_put_ip(struct nlmsghdr *request, uint16_t type, const struct ip_addr *addr)
{
    mnl_attr_put(request, type, ip_size(addr), ip_bytes(addr));
}

static int fail(struct netlink *netlink, int error, const char *words)
{
    snprintf(netlink->error, sizeof(netlink->error), "%s", *words ? words : strerror(-error));
    return error;
}

// NLMSG_ERROR and NLMSG_DONE both start with 0 or a negative errno.
static int read_verdict(struct netlink *netlink, const struct nlmsghdr *message)
{
    const struct nlattr *details[NLMSGERR_ATTR_MSG + 1];
    size_t size = message->nlmsg_type == NLMSG_ERROR ? sizeof(struct nlmsgerr) : sizeof(int);
    const int *error = netlink_parse(message, size, details, ARRAY_SIZE(details));

    if (!error || *error >= 0)
        return 0;
    if (!(message->nlmsg_flags & NLM_F_ACK_TLVS))
        return fail(netlink, *error, "");
    return fail(netlink, *error, netlink_get_string(details[NLMSGERR_ATTR_MSG]));
}

ssize_t netlink_send(struct netlink *netlink, const struct nlmsghdr *request)
{
    return mnl_socket_sendto(netlink->socket, request, request->nlmsg_len);
}

ssize_t netlink_receive(struct netlink *netlink, void *buffer, size_t size)
{
    return mnl_socket_recvfrom(netlink->socket, buffer, size);
}

int netlink_request(struct netlink *netlink, netlink_reader *reader, void *context)
{
    const struct nlmsghdr *request = (const struct nlmsghdr *)netlink->request;
    bool interrupted = false;

    if (netlink_send(netlink, request) < 0)
        return fail(netlink, -errno, "");
    for (;;) {
        const struct nlmsghdr *message = (const struct nlmsghdr *)netlink->answer;
        int left = (int)netlink_receive(netlink, netlink->answer, sizeof(netlink->answer));

        if (left < 0)
            return fail(netlink, -errno, "");
        for (; mnl_nlmsg_ok(message, left); message = mnl_nlmsg_next(message, &left)) {
            if (message->nlmsg_seq != netlink->sequence)
                continue;
            interrupted |= (message->nlmsg_flags & NLM_F_DUMP_INTR) != 0;
            if (message->nlmsg_type == NLMSG_ERROR || message->nlmsg_type == NLMSG_DONE) {
                int error = read_verdict(netlink, message);

                return !error && interrupted ? fail(netlink, -EINTR, "") : error;
            }
            if (message->nlmsg_type < NLMSG_MIN_TYPE)
                continue;
            if (reader)
                reader(message, context);
            if (!(request->nlmsg_flags & NLM_F_ACK))
                return 0;
        }
    }
}

int netlink_ask(struct netlink *netlink, netlink_reader *reader, void *context)
{
    ((struct nlmsghdr *)netlink->request)->nlmsg_flags &= ~NLM_F_ACK;
    return netlink_request(netlink, reader, context);
}

const char *netlink_error(const struct netlink *netlink)
{
    return netlink->error;
}

static void parse_attributes(const char *start, const char *end, const struct nlattr **table,
                             size_t count)
{
    for (size_t i = 0; i < count; i++)
        table[i] = NULL;
    while (start && mnl_attr_ok((const struct nlattr *)start, (int)(end - start))) {
        const struct nlattr *attribute = (const struct nlattr *)start;

        if (mnl_attr_get_type(attribute) < count)
            table[mnl_attr_get_type(attribute)] = attribute;
        start = (const char *)mnl_attr_next(attribute);
    }
}

const void *netlink_parse(const struct nlmsghdr *message, size_t header_size,
                          const struct nlattr **table, size_t count)
{
    bool whole = mnl_nlmsg_get_payload_len(message) >= header_size;

    parse_attributes(whole ? mnl_nlmsg_get_payload_offset(message, header_size) : NULL,
                     (const char *)message + message->nlmsg_len, table, count);
    return whole ? mnl_nlmsg_get_payload(message) : NULL;
}

void netlink_parse_nested(const struct nlattr *nest, const struct nlattr **table, size_t count)
{
    if (nest)
        parse_attributes(mnl_attr_get_payload(nest), (const char *)nest + nest->nla_len, table,
                         count);
    else
        parse_attributes(NULL, NULL, table, count);
}

bool netlink_get_bytes(const struct nlattr *attribute, void *to, size_t size)
{
    if (!attribute || mnl_attr_get_payload_len(attribute) != size)
        return false;
    memcpy(to, mnl_attr_get_payload(attribute), size);
    return true;
}

uint8_t netlink_get_u8(const struct nlattr *attribute)
{
    uint8_t value = 0;

    netlink_get_bytes(attribute, &value, sizeof(value));
    return value;
}

uint16_t netlink_get_u16(const struct nlattr *attribute)
{
    uint16_t value = 0;

    netlink_get_bytes(attribute, &value, sizeof(value));
    return value;
}

uint32_t netlink_get_u32(const struct nlattr *attribute)
{
    uint32_t value = 0;

    netlink_get_bytes(attribute, &value, sizeof(value));
    return value;
}

const char *netlink_get_string(const struct nlattr *attribute)
{
    if (!attribute || mnl_attr_validate(attribute, MNL_TYPE_NUL_STRING) < 0)
        return "";
    return mnl_attr_get_str(attribute);
}

bool netlink_get_ip(const struct nlattr *attribute, struct ip_addr *addr)
{
    size_t size = attribute ? mnl_attr_get_payload_len(attribute) : 0;

    if (size != 4 && size != 16)
        return false;
    *addr = ip_from_bytes(size == 4 ? AF_INET : AF_INET6, mnl_attr_get_payload(attribute));
    return true;
}

// Requests to the kernel over netlink, one at a time. The kernel answers before the send returns,
// so nothing here waits.
#pragma once

#include <libmnl/libmnl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/address.h"

struct netlink;

// Called for each message of an answer. It must not start a request on the same `netlink`.
typedef void netlink_reader(const struct nlmsghdr *message, void *context);

// `bus` is NETLINK_ROUTE or NETLINK_NETFILTER. Returns NULL and sets errno on failure.
struct netlink *netlink_open(int bus);
void netlink_close(struct netlink *netlink);
// Interface ioctls work on any socket, and so on this one.
int netlink_fd(const struct netlink *netlink);
// Whether that news is of a change that was asked for here.
bool netlink_caused(const struct netlink *netlink, const struct nlmsghdr *news);
// From now on the kernel checks requests strictly, and so dumps only what they ask for.
void netlink_filter_dumps(struct netlink *netlink);

// Starts a request, with room for 4 KB of mnl_attr_put(). `header` is the family's own, such as a
// struct rtmsg. `flags` need not have NLM_F_REQUEST or NLM_F_ACK; NLM_F_DUMP asks for a dump.
struct nlmsghdr *netlink_begin(struct netlink *netlink, uint16_t type, uint16_t flags,
                               const void *header, size_t header_size);
void netlink_put_ip(struct nlmsghdr *request, uint16_t type, const struct ip_addr *addr);

// Sends the request that was begun. `reader` may be NULL. Returns 0 or a negative errno, which is
// -EINTR if the table changed during a dump, so that entries may be missing.
int netlink_request(struct netlink *netlink, netlink_reader *reader, void *context);
// The same for a request that has one answer or an error. It saves the acknowledgement.
int netlink_ask(struct netlink *netlink, netlink_reader *reader, void *context);
// For a caller that builds its own request, and may stop in the middle of the answer: it must then
// close `netlink`. Both return a size, or -1 and set errno.
ssize_t netlink_send(struct netlink *netlink, const struct nlmsghdr *request);
ssize_t netlink_receive(struct netlink *netlink, void *buffer, size_t size);
// The kernel's own words for the latest failure, or else strerror()'s.
const char *netlink_error(const struct netlink *netlink);

// These fill `table` by attribute type, with NULL for the absent. netlink_parse() returns the
// family's header, or NULL if the message is too short for it. `nest` may be NULL.
const void *netlink_parse(const struct nlmsghdr *message, size_t header_size,
                          const struct nlattr **table, size_t count);
void netlink_parse_nested(const struct nlattr *nest, const struct nlattr **table, size_t count);

// These accept NULL and attributes of the wrong size, and then give 0, "" or false.
uint8_t netlink_get_u8(const struct nlattr *attribute);
uint16_t netlink_get_u16(const struct nlattr *attribute);
uint32_t netlink_get_u32(const struct nlattr *attribute);
const char *netlink_get_string(const struct nlattr *attribute);
bool netlink_get_bytes(const struct nlattr *attribute, void *to, size_t size);
bool netlink_get_ip(const struct nlattr *attribute, struct ip_addr *addr);

#include "control/paths/conntrack.h"

#include <errno.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "common/log.h"
#include "common/util.h"
#include "control/paths/netlink.h"

#define RENEWALS_PER_TIMEOUT 3
#define MAX_TIMEOUT 86400

struct conntrack {
    struct netlink *netlink; // NULL until the host tracks connections
    uint32_t timeout;        // seconds, for a flow with packets both ways
    bool warned;
};

struct entry {
    uint32_t status;
    struct ip_addr origin;
};

struct conntrack *conntrack_open(void)
{
    return calloc(1, sizeof(struct conntrack));
}

void conntrack_close(struct conntrack *conntrack)
{
    if (conntrack)
        netlink_close(conntrack->netlink);
    free(conntrack);
}

static uint32_t read_seconds(const char *path)
{
    FILE *file = fopen(path, "re");
    char text[24] = "";

    if (!file)
        return 0;
    if (!fgets(text, sizeof(text), file))
        text[0] = '\0';
    fclose(file);
    return (uint32_t)MIN(strtoul(text, NULL, 10), MAX_TIMEOUT);
}

uint32_t conntrack_read_timeouts(struct conntrack *conntrack)
{
    uint32_t brief = read_seconds("/proc/sys/net/netfilter/nf_conntrack_udp_timeout");
    uint32_t stream = read_seconds("/proc/sys/net/netfilter/nf_conntrack_udp_timeout_stream");

    // Without those files the module is not loaded, and a request would load it.
    if (!brief || !stream)
        return UINT32_MAX;
    if (!conntrack->netlink)
        conntrack->netlink = netlink_open(NETLINK_NETFILTER);
    conntrack->timeout = MAX(brief, stream);
    // Any real packet sets the entry's timeout back to one of the two.
    return MIN(brief, stream) * 1000 / RENEWALS_PER_TIMEOUT;
}

static void put_tuple(struct nlmsghdr *request, uint16_t type, const struct endpoint *from,
                      const struct endpoint *to)
{
    bool v4 = ip_is_v4(&from->addr);
    struct nlattr *tuple = mnl_attr_nest_start(request, type);
    struct nlattr *part = mnl_attr_nest_start(request, CTA_TUPLE_IP);

    netlink_put_ip(request, v4 ? CTA_IP_V4_SRC : CTA_IP_V6_SRC, &from->addr);
    netlink_put_ip(request, v4 ? CTA_IP_V4_DST : CTA_IP_V6_DST, &to->addr);
    mnl_attr_nest_end(request, part);
    part = mnl_attr_nest_start(request, CTA_TUPLE_PROTO);
    mnl_attr_put_u8(request, CTA_PROTO_NUM, IPPROTO_UDP);
    mnl_attr_put_u16(request, CTA_PROTO_SRC_PORT, htobe16(from->port));
    mnl_attr_put_u16(request, CTA_PROTO_DST_PORT, htobe16(to->port));
    mnl_attr_nest_end(request, part);
    mnl_attr_nest_end(request, tuple);
}

// The kernel finds an entry by the tuple of either direction.
static struct nlmsghdr *begin(struct conntrack *conntrack, uint16_t command, uint16_t flags,
                              const struct endpoint *from, const struct endpoint *to)
{
    struct nfgenmsg header = {.nfgen_family = (uint8_t)ip_family(&from->addr)};
    struct nlmsghdr *request = netlink_begin(
        conntrack->netlink, NFNL_SUBSYS_CTNETLINK << 8 | command, flags, &header, sizeof(header));

    put_tuple(request, CTA_TUPLE_ORIG, from, to);
    return request;
}

static void read_entry(const struct nlmsghdr *message, void *context)
{
    const struct nlattr *fields[CTA_STATUS + 1], *tuple[CTA_TUPLE_PROTO + 1];
    const struct nlattr *ip[CTA_IP_V6_SRC + 1];
    struct entry *entry = context;

    netlink_parse(message, sizeof(struct nfgenmsg), fields, ARRAY_SIZE(fields));
    netlink_parse_nested(fields[CTA_TUPLE_ORIG], tuple, ARRAY_SIZE(tuple));
    netlink_parse_nested(tuple[CTA_TUPLE_IP], ip, ARRAY_SIZE(ip));
    entry->status = be32toh(netlink_get_u32(fields[CTA_STATUS]));
    netlink_get_ip(ip[CTA_IP_V4_SRC] ? ip[CTA_IP_V4_SRC] : ip[CTA_IP_V6_SRC], &entry->origin);
}

static int write_entry(struct conntrack *conntrack, uint16_t flags, const struct endpoint *from,
                       const struct endpoint *to, uint32_t status)
{
    struct nlmsghdr *request = begin(conntrack, IPCTNL_MSG_CT_NEW, flags, from, to);

    put_tuple(request, CTA_TUPLE_REPLY, to, from);
    mnl_attr_put_u32(request, CTA_TIMEOUT, htobe32(conntrack->timeout));
    // Replies that took the fast path count as seen.
    mnl_attr_put_u32(request, CTA_STATUS, htobe32(status | IPS_SEEN_REPLY | IPS_ASSURED));
    return netlink_request(conntrack->netlink, NULL, NULL);
}

void conntrack_keep(struct conntrack *conntrack, const struct endpoint *local,
                    const struct endpoint *remote, struct tracked_flow *flow)
{
    struct entry entry = {.status = IPS_CONFIRMED};
    int error;

    if (!conntrack->netlink)
        return;
    begin(conntrack, IPCTNL_MSG_CT_GET, 0, local, remote);
    error = netlink_request(conntrack->netlink, read_entry, &entry);
    if (!error) {
        flow->rewritten = entry.status & IPS_NAT_MASK;
        flow->outgoing = ip_equal(&entry.origin, &local->addr);
    }
    // A plain entry in the place of a rewritten one would keep NAT from making that again.
    if (flow->rewritten)
        return;
    if (!error || error == -ENOENT)
        error = write_entry(conntrack, error ? NLM_F_CREATE | NLM_F_EXCL : 0,
                            flow->outgoing ? local : remote, flow->outgoing ? remote : local,
                            entry.status);
    // The first two only mean that a packet or the timeout came in between.
    if (error && error != -EEXIST && error != -ENOENT && !conntrack->warned) {
        conntrack->warned = true;
        log_warning("cannot update connection tracking (%s): a stateful firewall or NAT on this "
                    "host may need `dataplane socket`",
                    netlink_error(conntrack->netlink));
    }
}

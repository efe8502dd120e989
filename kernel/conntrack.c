#include "kernel/conntrack.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

#include "common/util.h"

// A stale highest acknowledgement would have a reset refused.
#define TCP_CHECKS (IP_CT_TCP_FLAG_BE_LIBERAL | IP_CT_TCP_FLAG_MAXACK_SET)

static struct nlmsghdr *begin(struct netlink *netlink, uint8_t type, int family)
{
    struct nfgenmsg header = {.nfgen_family = (uint8_t)family, .version = NFNETLINK_V0};

    return netlink_begin(netlink, NFNL_SUBSYS_CTNETLINK << 8 | type, 0, &header, sizeof(header));
}

static struct nlmsghdr *begin_for(struct netlink *netlink, uint8_t type,
                                  const struct tracked_tuple *tuple)
{
    bool ipv4 = ip_is_v4(&tuple->from.addr);
    struct nlmsghdr *request = begin(netlink, type, ip_family(&tuple->from.addr));
    struct nlattr *whole = mnl_attr_nest_start(request, CTA_TUPLE_ORIG);
    struct nlattr *part = mnl_attr_nest_start(request, CTA_TUPLE_IP);

    netlink_put_ip(request, ipv4 ? CTA_IP_V4_SRC : CTA_IP_V6_SRC, &tuple->from.addr);
    netlink_put_ip(request, ipv4 ? CTA_IP_V4_DST : CTA_IP_V6_DST, &tuple->to.addr);
    mnl_attr_nest_end(request, part);
    part = mnl_attr_nest_start(request, CTA_TUPLE_PROTO);
    mnl_attr_put_u8(request, CTA_PROTO_NUM, tuple->protocol);
    mnl_attr_put_u16(request, CTA_PROTO_SRC_PORT, htobe16(tuple->from.port));
    mnl_attr_put_u16(request, CTA_PROTO_DST_PORT, htobe16(tuple->to.port));
    mnl_attr_nest_end(request, part);
    mnl_attr_nest_end(request, whole);
    return request;
}

static bool read_tuple(const struct nlattr *nest, struct tracked_tuple *tuple)
{
    const struct nlattr *parts[CTA_TUPLE_ZONE + 1], *ip[CTA_IP_V6_DST + 1];
    const struct nlattr *ports[CTA_PROTO_DST_PORT + 1];

    netlink_parse_nested(nest, parts, ARRAY_SIZE(parts));
    netlink_parse_nested(parts[CTA_TUPLE_IP], ip, ARRAY_SIZE(ip));
    netlink_parse_nested(parts[CTA_TUPLE_PROTO], ports, ARRAY_SIZE(ports));
    *tuple =
        (struct tracked_tuple){.from.port = be16toh(netlink_get_u16(ports[CTA_PROTO_SRC_PORT])),
                               .to.port = be16toh(netlink_get_u16(ports[CTA_PROTO_DST_PORT])),
                               .protocol = netlink_get_u8(ports[CTA_PROTO_NUM])};

    bool ipv4 = ip[CTA_IP_V4_SRC];

    return !parts[CTA_TUPLE_ZONE] &&
           netlink_get_ip(ip[ipv4 ? CTA_IP_V4_SRC : CTA_IP_V6_SRC], &tuple->from.addr) &&
           netlink_get_ip(ip[ipv4 ? CTA_IP_V4_DST : CTA_IP_V6_DST], &tuple->to.addr);
}

static void read_tcp(const struct nlattr *nest, struct tracked_connection *connection)
{
    const struct nlattr *kinds[CTA_PROTOINFO_TCP + 1], *tcp[CTA_PROTOINFO_TCP_FLAGS_REPLY + 1];

    netlink_parse_nested(nest, kinds, ARRAY_SIZE(kinds));
    netlink_parse_nested(kinds[CTA_PROTOINFO_TCP], tcp, ARRAY_SIZE(tcp));
    connection->established &=
        netlink_get_u8(tcp[CTA_PROTOINFO_TCP_STATE]) == TCP_CONNTRACK_ESTABLISHED;
    for (int i = CTA_PROTOINFO_TCP_FLAGS_ORIGINAL; i <= CTA_PROTOINFO_TCP_FLAGS_REPLY; i++) {
        struct nf_ct_tcp_flags seen = {0};

        netlink_get_bytes(tcp[i], &seen, sizeof(seen));
        connection->strict |= (seen.flags & TCP_CHECKS) != IP_CT_TCP_FLAG_BE_LIBERAL;
        connection->unacknowledged |= (seen.flags & IP_CT_TCP_FLAG_DATA_UNACKNOWLEDGED) != 0;
    }
}

struct conntrack_question {
    const struct tracked_tuple *tuple;
    struct tracked_connection *connection;
};

// Leaves a connection that is not understood as one that is not established.
static void read_connection(const struct nlmsghdr *message, void *context)
{
    const struct conntrack_question *question = context;
    struct tracked_connection *connection = question->connection;
    const struct nlattr *fields[CTA_SYNPROXY + 1];
    struct tracked_tuple original, reply;

    netlink_parse(message, sizeof(struct nfgenmsg), fields, ARRAY_SIZE(fields));
    if (!read_tuple(fields[CTA_TUPLE_ORIG], &original) ||
        !read_tuple(fields[CTA_TUPLE_REPLY], &reply))
        return;

    uint32_t status = be32toh(netlink_get_u32(fields[CTA_STATUS]));
    bool forward = endpoint_equal(&original.from, &question->tuple->from) &&
                   endpoint_equal(&original.to, &question->tuple->to);

    *connection = (struct tracked_connection){
        .other = forward ? reply : original,
        .mark = be32toh(netlink_get_u32(fields[CTA_MARK])),
        .seconds_left = be32toh(netlink_get_u32(fields[CTA_TIMEOUT])),
        .established = (status & (IPS_SEEN_REPLY | IPS_DYING)) == IPS_SEEN_REPLY,
        .assisted = fields[CTA_HELP] || fields[CTA_SYNPROXY] ||
                    status & (IPS_HELPER | IPS_SEQ_ADJUST | IPS_OFFLOAD | IPS_HW_OFFLOAD)};
    if (original.protocol == IPPROTO_TCP)
        read_tcp(fields[CTA_PROTOINFO], connection);
}

int conntrack_ask(struct netlink *netlink, const struct tracked_tuple *tuple,
                  struct tracked_connection *connection)
{
    *connection = (struct tracked_connection){0};
    begin_for(netlink, IPCTNL_MSG_CT_GET, tuple);
    return netlink_ask(netlink, read_connection, &(struct conntrack_question){tuple, connection});
}

bool conntrack_has_none(int family)
{
    struct netlink *netlink = netlink_open(NETLINK_NETFILTER);
    struct nlmsghdr *request = netlink ? begin(netlink, IPCTNL_MSG_CT_GET, family) : NULL;
    struct {
        struct nlmsghdr header;
        int error;
    } first = {0};

    if (!request)
        return false;
    request->nlmsg_flags |= NLM_F_DUMP;
    // The start of the dump is enough.
    if (netlink_send(netlink, request) >= 0)
        recv(netlink_fd(netlink), &first, sizeof(first), MSG_DONTWAIT);
    netlink_close(netlink);
    return first.header.nlmsg_type == NLMSG_DONE && !first.error;
}

int conntrack_loosen(struct netlink *netlink, const struct tracked_tuple *tuple, uint32_t seconds)
{
    struct nf_ct_tcp_flags flags = {IP_CT_TCP_FLAG_BE_LIBERAL,
                                    TCP_CHECKS | IP_CT_TCP_FLAG_DATA_UNACKNOWLEDGED};
    struct nlmsghdr *request = begin_for(netlink, IPCTNL_MSG_CT_NEW, tuple);
    struct nlattr *info = mnl_attr_nest_start(request, CTA_PROTOINFO);
    struct nlattr *tcp = mnl_attr_nest_start(request, CTA_PROTOINFO_TCP);

    mnl_attr_put(request, CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, sizeof(flags), &flags);
    mnl_attr_put(request, CTA_PROTOINFO_TCP_FLAGS_REPLY, sizeof(flags), &flags);
    mnl_attr_nest_end(request, tcp);
    mnl_attr_nest_end(request, info);
    if (seconds)
        mnl_attr_put_u32(request, CTA_TIMEOUT, htobe32(seconds));
    return netlink_request(netlink, NULL, NULL);
}

uint32_t conntrack_idle_seconds(void)
{
    FILE *file = fopen("/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_established", "re");
    char line[16] = "";

    if (file && !fgets(line, sizeof(line), file))
        line[0] = '\0';
    if (file)
        fclose(file);
    return (uint32_t)strtoul(line, NULL, 10);
}

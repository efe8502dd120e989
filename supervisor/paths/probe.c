#include "supervisor/paths/probe.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/net_tstamp.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <stdalign.h>

#include "common/util.h"

#define FRAME_MAX 128
#define FLOW_LABEL_MASK 0xfffff
#define SEND_BUFFER (32 << 20) // a probe counts for about 1 KB

// One device's copy of a probe.
struct report {
    uint8_t frame[FRAME_MAX];
    struct iovec vector;
    alignas(struct cmsghdr) uint8_t control[320];
};

int probe_prepare(int fd)
{
    // A broadcast goes to every socket of the group, and would fill the room that reports need.
    struct sock_filter nothing = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog filter = {1, &nothing};
    int flags = SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_OPT_CMSG | SOF_TIMESTAMPING_TX_SCHED;

    // Probes that wait for a vanished neighbour, or in a shaper, must leave room for other peers'.
    setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &(int){SEND_BUFFER}, sizeof(int));
    if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPING, &flags, sizeof(flags)) < 0)
        return -errno;
    return 0;
}

// Names the source as the dataplane's socket does.
static int send_empty(int fd, int family, const struct endpoint *local,
                      const struct endpoint *remote)
{
    alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(struct in6_pktinfo))] = {0};
    struct cmsghdr *item = (struct cmsghdr *)control;
    struct sockaddr_storage address;
    struct msghdr header = {.msg_name = &address,
                            .msg_namelen = endpoint_to_sockaddr(remote, family, &address),
                            .msg_control = control};

    if (ip_is_v4(&local->addr)) {
        struct in_pktinfo info = {.ipi_ifindex = (int)local->scope};

        *item = (struct cmsghdr){CMSG_LEN(sizeof(info)), IPPROTO_IP, IP_PKTINFO};
        memcpy(&info.ipi_spec_dst, ip_bytes(&local->addr), sizeof(info.ipi_spec_dst));
        memcpy(CMSG_DATA(item), &info, sizeof(info));
    } else {
        struct in6_pktinfo info = {.ipi6_ifindex = local->scope};

        *item = (struct cmsghdr){CMSG_LEN(sizeof(info)), IPPROTO_IPV6, IPV6_PKTINFO};
        memcpy(&info.ipi6_addr, &local->addr, sizeof(info.ipi6_addr));
        memcpy(CMSG_DATA(item), &info, sizeof(info));
    }
    header.msg_controllen = CMSG_ALIGN(item->cmsg_len);
    return sendmsg(fd, &header, MSG_DONTWAIT) < 0 ? -errno : 0;
}

static unsigned receive(int fd, struct report *reports, struct mmsghdr *messages)
{
    for (unsigned i = 0; i < STACK_DEPTH; i++) {
        reports[i].vector = (struct iovec){reports[i].frame, FRAME_MAX};
        messages[i].msg_hdr = (struct msghdr){.msg_iov = &reports[i].vector,
                                              .msg_iovlen = 1,
                                              .msg_control = reports[i].control,
                                              .msg_controllen = sizeof(reports[i].control)};
    }

    int count = recvmmsg(fd, messages, STACK_DEPTH, MSG_ERRQUEUE | MSG_DONTWAIT, NULL);

    return count > 0 ? (unsigned)count : 0;
}

static uint32_t device_of(struct msghdr *header)
{
    for (struct cmsghdr *item = CMSG_FIRSTHDR(header); item; item = CMSG_NXTHDR(header, item)) {
        const void *value = CMSG_DATA(item);

        if (item->cmsg_level == IPPROTO_IP && item->cmsg_type == IP_PKTINFO)
            return (uint32_t)((const struct in_pktinfo *)value)->ipi_ifindex;
        if (item->cmsg_level == IPPROTO_IPV6 && item->cmsg_type == IPV6_PKTINFO)
            return ((const struct in6_pktinfo *)value)->ipi6_ifindex;
    }
    return 0;
}

// Both return the size of a header that UDP follows, or 0.
static size_t read_ipv4(const uint8_t *bytes, struct ip_addr ends[2], struct outer_style *style)
{
    struct ip ip;

    memcpy(&ip, bytes, sizeof(ip));
    ends[0] = ip_from_bytes(AF_INET, &ip.ip_src);
    ends[1] = ip_from_bytes(AF_INET, &ip.ip_dst);
    *style = (struct outer_style){
        .ttl = ip.ip_ttl, .tos = ip.ip_tos, .may_fragment = !(be16toh(ip.ip_off) & IP_DF)};
    return ip.ip_v == IPVERSION && ip.ip_hl * 4U == sizeof(ip) && ip.ip_p == IPPROTO_UDP
               ? sizeof(ip)
               : 0;
}

static size_t read_ipv6(const uint8_t *bytes, struct ip_addr ends[2], struct outer_style *style)
{
    struct ip6_hdr ip;

    memcpy(&ip, bytes, sizeof(ip));
    ends[0] = ip_from_bytes(AF_INET6, &ip.ip6_src);
    ends[1] = ip_from_bytes(AF_INET6, &ip.ip6_dst);
    *style = (struct outer_style){.ttl = ip.ip6_hlim,
                                  .tos = (uint8_t)(be32toh(ip.ip6_flow) >> 20),
                                  .flow_label = be32toh(ip.ip6_flow) & FLOW_LABEL_MASK};
    return ip.ip6_nxt == IPPROTO_UDP ? sizeof(ip) : 0;
}

// `frame` has FRAME_MAX bytes, of which `size` were received.
static enum probe_outcome read_frame(const uint8_t *frame, size_t size,
                                     const struct endpoint *local, const struct endpoint *remote,
                                     struct probe *probe)
{
    bool v4 = ip_is_v4(&remote->addr);
    size_t ip_size = v4 ? sizeof(struct ip) : sizeof(struct ip6_hdr);
    struct ip_addr ends[2];
    struct udphdr udp;

    if (size != ETH_HLEN + ip_size + sizeof(udp) ||
        load_be16(frame + offsetof(struct ether_header, ether_type)) !=
            (v4 ? ETHERTYPE_IP : ETHERTYPE_IPV6) ||
        !(v4 ? read_ipv4 : read_ipv6)(frame + ETH_HLEN, ends, &probe->style))
        return PROBE_WRAPPED;
    memcpy(&udp, frame + ETH_HLEN + ip_size, sizeof(udp));
    memcpy(probe->destination, frame, MAC_SIZE);
    memcpy(probe->source, frame + MAC_SIZE, MAC_SIZE);
    if (!ip_equal(&ends[0], &local->addr) || !ip_equal(&ends[1], &remote->addr) ||
        be16toh(udp.source) != local->port || be16toh(udp.dest) != remote->port)
        return PROBE_REWRITTEN;
    return PROBE_SEEN;
}

// Each device reports before it queues the frame, and so, with no shaper above it, before the send
// returns. Reports that came later are of earlier probes, which had waited for something.
void probe_send(int fd, int family, const struct endpoint *local, const struct endpoint *remote,
                struct stack *stack, struct probe *probe)
{
    struct report reports[STACK_DEPTH];
    struct mmsghdr messages[STACK_DEPTH];
    unsigned count;
    int error;

    while (receive(fd, reports, messages) == STACK_DEPTH)
        continue;
    *probe = (struct probe){.result = PROBE_UNSEEN};
    error = send_empty(fd, family, local, remote);
    if (error) {
        probe->result = error == -EPERM ? PROBE_FORBIDDEN : PROBE_UNROUTABLE;
        return;
    }
    count = receive(fd, reports, messages);
    // Beyond a veth, the reports go on from another namespace.
    for (unsigned i = 0; i < count; i++) {
        uint32_t ifindex = device_of(&messages[i].msg_hdr);

        probe->trail.ifindexes[probe->trail.count++] = ifindex;
        probe->result = read_frame(reports[i].frame, messages[i].msg_len, local, remote, probe);
        if (stack_is_nic(stack, ifindex))
            break;
    }
}

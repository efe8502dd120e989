#include "control/core/udp.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/listeners.h"
#include "common/quota.h"
#include "common/timer.h"
#include "common/wire.h"
#include "control/core/requests.h"
#include "control/protocol/params.h"

#define RECEIVE_BATCH 16
#define BATCHES_IN_TURN 4
#define MERGED_MAX 65536 // the kernel may merge datagrams up to this size

union packet_info {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo)) + CMSG_SPACE(sizeof(struct in_pktinfo)) +
               CMSG_SPACE(sizeof(int))];
};

struct udp_port {
    struct udp *udp; // NULL unless it has been asked for
    int family;
    bool open;
    int fd; // -1 until it is open, and in static-key mode
    struct event *readable;
    struct endpoint local;
};

struct udp {
    struct control *control;
    const struct udp_ops *ops;
    void *arg;
    struct quota relayed;
    unsigned count; // no port from here on has been asked for
    struct udp_port ports[MAX_LISTENERS];
};

static uint8_t packets[RECEIVE_BATCH][MERGED_MAX];

// Sets `step` to the size of the datagrams in a merged message.
static struct endpoint read_ancillary(const struct udp_port *port, struct msghdr *header,
                                      size_t *step)
{
    bool same_interface = port->udp->control->config->socket.same_interface;
    struct endpoint to = port->local;

    for (struct cmsghdr *item = CMSG_FIRSTHDR(header); item; item = CMSG_NXTHDR(header, item)) {
        if (item->cmsg_level == IPPROTO_IP && item->cmsg_type == IP_PKTINFO) {
            const struct in_pktinfo *info = (const void *)CMSG_DATA(item);

            to.addr = ip_from_bytes(AF_INET, &info->ipi_spec_dst);
            to.scope = same_interface ? (uint32_t)info->ipi_ifindex : 0;
        } else if (item->cmsg_level == IPPROTO_IPV6 && item->cmsg_type == IPV6_PKTINFO) {
            const struct in6_pktinfo *info = (const void *)CMSG_DATA(item);

            to.addr = ip_from_bytes(AF_INET6, &info->ipi6_addr);
            to.scope =
                same_interface || IN6_IS_ADDR_LINKLOCAL(&info->ipi6_addr) ? info->ipi6_ifindex : 0;
        } else if (item->cmsg_level == IPPROTO_UDP && item->cmsg_type == UDP_GRO) {
            *step = (size_t) * (const int *)CMSG_DATA(item);
        }
    }
    return to;
}

static void deliver(struct udp *udp, const struct control_datagram *datagram)
{
    udp->control->bytes_read += datagram->size;
    udp->ops->receive(udp->arg, datagram);
}

// The kernel steers a merged message by its first datagram, so data packets can come here too.
static void sort_datagram(struct udp *udp, const struct control_datagram *datagram)
{
    unsigned opcode = datagram->data[0] >> WIRE_OPCODE_SHIFT;
    struct msg_datagram ends = {datagram->from, datagram->to};

    if (opcode != WIRE_DATA_V1 && opcode != WIRE_DATA_V2)
        deliver(udp, datagram);
    else if (quota_spend(&udp->relayed, clock_ms(), 1, DATAGRAMS_RELAYED_PER_SECOND))
        ipc_send_message(udp->control->ipc, &(struct ipc_message){MSG_DATAGRAM, &ends, sizeof(ends),
                                                                  datagram->data, datagram->size});
}

// The receiver may close the socket, and ask for another.
static void cut_message(struct udp_port *port, struct msghdr *header, size_t size)
{
    const uint8_t *bytes = header->msg_iov->iov_base;
    struct control_datagram datagram = {0};
    size_t step = size;

    if (endpoint_from_sockaddr(&datagram.from, header->msg_name, header->msg_namelen) < 0)
        return;
    datagram.to = read_ancillary(port, header, &step);
    if (step == 0 || step > SESSION_PACKET_MAX || (header->msg_flags & MSG_TRUNC))
        return;
    for (size_t at = 0; at < size && port->open; at += step) {
        datagram.data = bytes + at;
        datagram.size = size - at < step ? size - at : step;
        datagram.follows = at > 0;
        sort_datagram(port->udp, &datagram);
    }
}

// Returns true if there may be more.
static bool receive_batch(struct udp_port *port)
{
    struct sockaddr_storage senders[RECEIVE_BATCH];
    union packet_info infos[RECEIVE_BATCH];
    struct iovec buffers[RECEIVE_BATCH];
    struct mmsghdr batch[RECEIVE_BATCH];

    for (unsigned i = 0; i < RECEIVE_BATCH; i++) {
        buffers[i] = (struct iovec){packets[i], MERGED_MAX};
        batch[i].msg_hdr = (struct msghdr){.msg_name = &senders[i],
                                           .msg_namelen = sizeof(senders[i]),
                                           .msg_iov = &buffers[i],
                                           .msg_iovlen = 1,
                                           .msg_control = &infos[i],
                                           .msg_controllen = sizeof(infos[i])};
    }

    int count = recvmmsg(port->fd, batch, RECEIVE_BATCH, MSG_DONTWAIT, NULL);

    for (int i = 0; i < count; i++)
        cut_message(port, &batch[i].msg_hdr, batch[i].msg_len);
    return count == RECEIVE_BATCH && port->open;
}

static void on_readable(evutil_socket_t fd, short events, void *port)
{
    for (int i = 0; i < BATCHES_IN_TURN && receive_batch(port); i++)
        continue;
}

// The socket that packets to `local` come to, or NULL. A daemon with one has no choice.
static const struct udp_port *port_for(const struct udp *udp, const struct endpoint *local)
{
    const struct udp_port *best = NULL;
    unsigned best_fit = 0;

    for (unsigned i = 0; udp && i < udp->count; i++) {
        const struct udp_port *port = &udp->ports[i];
        unsigned fit = udp->count == 1 ? 1
                       : local         ? listener_fit(&port->local, port->family, local)
                                       : 0;

        if (port->open && port->fd >= 0 && fit > best_fit) {
            best = port;
            best_fit = fit;
        }
    }
    return best;
}

static void on_relayed(void *context, struct ipc_message *message)
{
    const struct msg_datagram *ends = message->body;
    struct control *control = context;

    if (port_for(control->udp, &ends->local) && message->tail_size > 0 &&
        message->tail_size <= SESSION_PACKET_MAX)
        deliver(control->udp, &(struct control_datagram){message->tail, message->tail_size,
                                                         ends->remote, ends->local, true});
}

const struct ipc_route udp_routes[] = {
    {MSG_DATAGRAM, sizeof(struct msg_datagram), on_relayed},
    {0},
};

static void release(struct udp_port *port)
{
    if (!port->udp)
        return;
    request_cancel(port->udp->control, port);
    timer_free(port->readable);
    if (port->fd >= 0)
        close(port->fd);
    port->readable = NULL;
    port->fd = -1;
    port->open = false;
}

static void on_opened(void *arg, int fd, const struct endpoint *local)
{
    struct udp_port *port = arg;
    struct udp *udp = port->udp;
    struct control *control = udp->control;
    int error = fd < 0 && fd != -ENOTSOCK ? fd : 0;

    if (fd >= 0) {
        port->fd = fd;
        port->readable = event_new(control->base, fd, EV_READ | EV_PERSIST, on_readable, port);
        if (!port->readable || event_add(port->readable, NULL) < 0)
            control_out_of_memory();
    }
    port->local = *local;
    port->open = !error;
    if (error || udp_is_open(control))
        control->events->udp_opened(control);
    udp->ops->opened(udp->arg, error, local);
}

void udp_open(struct control *control, const struct msg_socket_open *open,
              const struct udp_ops *ops, void *arg)
{
    struct msg_socket_open request = *open;
    struct udp *udp = control->udp;
    struct udp_port *port;

    if (!udp)
        udp = control->udp = calloc(1, sizeof(*udp));
    if (!udp)
        control_out_of_memory();
    udp->control = control;
    udp->ops = ops;
    udp->arg = arg;
    if (udp->count <= open->listener)
        udp->count = open->listener + 1;
    port = &udp->ports[open->listener];
    release(port);
    *port = (struct udp_port){udp, (int)open->family, .fd = -1};
    request.kind = SOCKET_UDP;
    request_socket(control, &request, on_opened, port);
}

void udp_close(struct control *control)
{
    struct msg_socket_open request = {.kind = SOCKET_UDP};

    if (!control->udp)
        return;
    release(&control->udp->ports[0]);
    ipc_send(control->ipc, MSG_SOCKET_CLOSE, &request, sizeof(request));
}

void udp_free(struct control *control)
{
    for (unsigned i = 0; control->udp && i < control->udp->count; i++)
        release(&control->udp->ports[i]);
    free(control->udp);
    control->udp = NULL;
}

bool udp_is_open(const struct control *control)
{
    const struct udp *udp = control->udp;

    for (unsigned i = 0; udp && i < udp->count; i++)
        if (udp->ports[i].udp && !udp->ports[i].open)
            return false;
    return udp;
}

static size_t write_source(union packet_info *space, int family, const struct endpoint *from)
{
    struct in6_pktinfo six = {.ipi6_ifindex = from->scope};
    struct in_pktinfo four = {.ipi_ifindex = (int)from->scope};
    bool ipv6 = family == AF_INET6;
    size_t size = ipv6 ? sizeof(six) : sizeof(four);

    memcpy(&six.ipi6_addr, from->addr.bytes, 16);
    memcpy(&four.ipi_spec_dst, from->addr.bytes + 12, 4);
    space->align = (struct cmsghdr){.cmsg_len = CMSG_LEN(size),
                                    .cmsg_level = ipv6 ? IPPROTO_IPV6 : IPPROTO_IP,
                                    .cmsg_type = ipv6 ? IPV6_PKTINFO : IP_PKTINFO};
    memcpy(space->bytes + CMSG_LEN(0), ipv6 ? (const void *)&six : (const void *)&four, size);
    return CMSG_SPACE(size);
}

int udp_send(struct control *control, const void *data, size_t size, const struct endpoint *to,
             const struct endpoint *from)
{
    const struct udp_port *port = port_for(control->udp, from);
    struct sockaddr_storage address;
    struct iovec buffer = {(void *)data, size};
    struct msghdr header = {.msg_name = &address, .msg_iov = &buffer, .msg_iovlen = 1};
    union packet_info space = {0};

    if (!port)
        return -ENOTCONN;
    header.msg_namelen = endpoint_to_sockaddr(to, port->family, &address);
    if (from && ip_is_set(&from->addr)) {
        header.msg_control = &space;
        header.msg_controllen = write_source(&space, port->family, from);
    }
    if (sendmsg(port->fd, &header, MSG_DONTWAIT) < 0)
        return -errno;
    control->bytes_written += size;
    return 0;
}

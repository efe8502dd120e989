// The supervisor decides whether the kernel merges incoming datagrams (UDP_GRO).
#include "dataplane/link/udp.h"

#include <netinet/in.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "dataplane/link/memory.h"

// Room for the largest datagram. Only the pages that datagrams reach become resident.
#define SLOT_SIZE (65536UL + 5UL * CACHE_LINE)

#define RECEIVE_GOAL 256 // datagrams from one call, so that they stay in the cache
#define FEWEST_MESSAGES 4
#define SEGMENTS_MAX 64
#define MERGED_MAX 128 // datagrams in a message, by the kernel's own limit
#define SEGMENTED_SIZE_MAX 65000

struct envelope {
    struct sockaddr_storage address;
    alignas(struct cmsghdr) uint8_t
        control[CMSG_SPACE(sizeof(struct in6_pktinfo)) + 3 * CMSG_SPACE(sizeof(struct in_pktinfo))];
};

struct udp_socket {
    int fd;
    int family;
    bool segments; // the kernel has UDP_SEGMENT
    struct endpoint bound;
    // The receiving worker's.
    alignas(CACHE_LINE) uint32_t overflows;
    unsigned asked;        // messages, in the next call
    unsigned count, next;  // of the messages of the last one
    unsigned offset;       // into the next of those
    unsigned step;         // the size of its datagrams
    unsigned merged_step;  // that of the latest message that the kernel said was merged
    unsigned cut;          // datagrams made since the last call
    struct datagram model; // for the message that is being cut
    uint8_t *slots;
    struct mmsghdr messages[UDP_BURST];
    struct iovec vectors[UDP_BURST];
    struct envelope envelopes[UDP_BURST];
};

static void expect_datagram(struct udp_socket *udp, unsigned i)
{
    udp->vectors[i] = (struct iovec){udp->slots + i * SLOT_SIZE, SLOT_SIZE};
    udp->messages[i].msg_hdr = (struct msghdr){
        .msg_name = &udp->envelopes[i].address,
        .msg_namelen = sizeof(udp->envelopes[i].address),
        .msg_iov = &udp->vectors[i],
        .msg_iovlen = 1,
        .msg_control = udp->envelopes[i].control,
        .msg_controllen = sizeof(udp->envelopes[i].control),
    };
}

static int set_up(struct udp_socket *udp)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof(address);
    int on = 1, off = 0;

    if (getsockname(udp->fd, (struct sockaddr *)&address, &size) < 0)
        return -errno;
    if (endpoint_from_sockaddr(&udp->bound, &address, size) < 0)
        return -EAFNOSUPPORT;
    udp->family = address.ss_family;
    if (udp->family == AF_INET
            ? setsockopt(udp->fd, IPPROTO_IP, IP_PKTINFO, &on, sizeof(on)) < 0
            : setsockopt(udp->fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, &on, sizeof(on)) < 0)
        return -errno;
    setsockopt(udp->fd, SOL_SOCKET, SO_RXQ_OVFL, &on, sizeof(on));
    udp->segments = setsockopt(udp->fd, IPPROTO_UDP, UDP_SEGMENT, &off, sizeof(off)) == 0;

    void *slots = mmap(NULL, UDP_BURST * SLOT_SIZE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (slots == MAP_FAILED)
        return -ENOMEM;
    udp->slots = slots;
    for (unsigned i = 0; i < UDP_BURST; i++)
        expect_datagram(udp, i);
    return 0;
}

int udp_open(struct udp_socket **udp, int fd)
{
    struct udp_socket *opened = aligned_alloc(CACHE_LINE, sizeof(*opened));

    if (!opened) {
        close(fd);
        return -ENOMEM;
    }
    *opened = (struct udp_socket){.fd = fd, .asked = UDP_BURST};

    int error = set_up(opened);

    if (error < 0)
        udp_close(opened);
    else
        *udp = opened;
    return error;
}

void udp_close(struct udp_socket *udp)
{
    if (!udp)
        return;
    if (udp->slots)
        munmap(udp->slots, UDP_BURST * SLOT_SIZE);
    close(udp->fd);
    free(udp);
}

int udp_fd(const struct udp_socket *udp)
{
    return udp->fd;
}

unsigned udp_fit(const struct udp_socket *udp, const struct endpoint *local)
{
    return listener_fit(&udp->bound, udp->family, local);
}

static void read_control(struct udp_socket *udp, struct msghdr *header,
                         struct worker_counters *counters)
{
    struct datagram *model = &udp->model;

    for (struct cmsghdr *item = CMSG_FIRSTHDR(header); item; item = CMSG_NXTHDR(header, item)) {
        const void *value = CMSG_DATA(item);

        if (item->cmsg_level == IPPROTO_IP && item->cmsg_type == IP_PKTINFO) {
            const struct in_pktinfo *info = value;

            model->local.addr = ip_from_bytes(AF_INET, &info->ipi_addr);
            model->ifindex = (uint32_t)info->ipi_ifindex;
        } else if (item->cmsg_level == IPPROTO_IPV6 && item->cmsg_type == IPV6_PKTINFO) {
            const struct in6_pktinfo *info = value;

            model->local.addr = ip_from_bytes(AF_INET6, &info->ipi6_addr);
            model->local.scope = IN6_IS_ADDR_LINKLOCAL(&info->ipi6_addr) ? info->ipi6_ifindex : 0;
            model->ifindex = info->ipi6_ifindex;
        } else if (item->cmsg_level == IPPROTO_UDP && item->cmsg_type == UDP_GRO) {
            udp->step = udp->merged_step = (unsigned)*(const int *)value;
        } else if (item->cmsg_level == SOL_SOCKET && item->cmsg_type == SO_RXQ_OVFL) {
            uint32_t overflows = *(const uint32_t *)value;

            if ((int32_t)(overflows - udp->overflows) > 0) {
                counter_add(&counters->drops[DROP_SOCKET], overflows - udp->overflows);
                udp->overflows = overflows;
            }
        }
    }
}

// Once merging is switched off, the kernel no longer says how to cut what it had queued. Such a
// message repeats its opcode and peer-id where the datagrams of the last merged one did. A sender
// chooses both, so the bound keeps it from having one datagram cut into thousands.
static bool is_merged_unsaid(const struct udp_socket *udp, const uint8_t *bytes, unsigned size)
{
    return size >= udp->merged_step + sizeof(uint32_t) && size <= MERGED_MAX * udp->merged_step &&
           memcmp(bytes, bytes + udp->merged_step, sizeof(uint32_t)) == 0;
}

static void begin_message(struct udp_socket *udp, struct worker_counters *counters)
{
    struct mmsghdr *message = &udp->messages[udp->next];
    struct msghdr *header = &message->msg_hdr;

    udp->model = (struct datagram){.local = udp->bound};
    udp->step = 0;
    endpoint_from_sockaddr(&udp->model.remote, header->msg_name, header->msg_namelen);
    read_control(udp, header, counters);
    if (!udp->step)
        udp->step = is_merged_unsaid(udp, header->msg_iov->iov_base, message->msg_len)
                        ? udp->merged_step
                        : message->msg_len;
}

// Asks for fewer messages while they are merged ones.
static void fetch_messages(struct udp_socket *udp)
{
    int received;

    if (udp->count)
        udp->asked =
            RTE_MIN(RTE_MAX(RECEIVE_GOAL * udp->count / udp->cut, (unsigned)FEWEST_MESSAGES),
                    (unsigned)UDP_BURST);
    received = recvmmsg(udp->fd, udp->messages, udp->asked, MSG_DONTWAIT, NULL);
    udp->count = received > 0 ? (unsigned)received : 0;
    udp->next = udp->cut = 0;
}

bool udp_holds_more(const struct udp_socket *udp)
{
    return udp->next < udp->count;
}

unsigned udp_receive(struct udp_socket *udp, struct datagram *datagrams, unsigned max,
                     struct worker_counters *counters)
{
    unsigned count = 0;

    if (!udp_holds_more(udp))
        fetch_messages(udp);
    while (count < max && udp_holds_more(udp)) {
        unsigned length = udp->messages[udp->next].msg_len, size;
        const uint8_t *bytes = udp->vectors[udp->next].iov_base;

        if (udp->offset == 0)
            begin_message(udp, counters);
        size = RTE_MIN(udp->step, length - udp->offset);
        datagrams[count] = udp->model;
        datagrams[count].packet = packet_from_bytes(bytes + udp->offset, size);
        if (datagrams[count].packet) {
            traffic_add(&counters->received[WAY_SOCKET], 1, size);
            count++;
        } else {
            counter_add(&counters->drops[size > PACKET_MAX ? DROP_TOO_BIG : DROP_NO_BUFFER], 1);
        }
        udp->cut++;
        udp->offset += size;
        if (udp->offset == length) {
            expect_datagram(udp, udp->next++);
            udp->offset = 0;
        }
    }
    return count;
}

static void add_control(struct msghdr *header, int level, int type, const void *value, size_t size)
{
    struct cmsghdr *item = (void *)((uint8_t *)header->msg_control + header->msg_controllen);

    memset(item, 0, CMSG_SPACE(size));
    item->cmsg_len = CMSG_LEN(size);
    item->cmsg_level = level;
    item->cmsg_type = type;
    memcpy(CMSG_DATA(item), value, size);
    header->msg_controllen += CMSG_SPACE(size);
}

// An IPv6 socket takes IPv4's options for a mapped destination.
static void add_source_and_tos(struct msghdr *header, const struct datagram *datagram)
{
    const struct ip_addr *source = &datagram->local.addr;
    bool v4 = ip_is_v4(&datagram->remote.addr);
    int tos = datagram->tos;

    if (v4 && ip_is_v4(source)) {
        struct in_pktinfo info = {.ipi_ifindex = (int)datagram->local.scope};

        memcpy(&info.ipi_spec_dst, ip_bytes(source), 4);
        add_control(header, IPPROTO_IP, IP_PKTINFO, &info, sizeof(info));
    } else if (!v4 && ip_is_set(source) && !ip_is_v4(source)) {
        struct in6_pktinfo info = {.ipi6_ifindex = datagram->local.scope};

        memcpy(&info.ipi6_addr, source->bytes, 16);
        add_control(header, IPPROTO_IPV6, IPV6_PKTINFO, &info, sizeof(info));
    }
    if (tos)
        add_control(header, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_TOS : IPV6_TCLASS, &tos,
                    sizeof(tos));
}

// How many datagrams the kernel can make by cutting one message: the last alone may be shorter.
static unsigned run_length(const struct datagram *datagrams, unsigned count)
{
    const struct datagram *first = datagrams;
    unsigned size = first->packet->data_len, length = 1;

    for (; length < count && length < SEGMENTS_MAX; length++) {
        const struct datagram *next = &datagrams[length];

        if (next[-1].packet->data_len != size || next->packet->data_len > size ||
            next->packet->data_len == 0 || (length + 1) * size > SEGMENTED_SIZE_MAX ||
            next->tos != first->tos || !endpoint_equal(&next->remote, &first->remote) ||
            !endpoint_equal(&next->local, &first->local))
            break;
    }
    return length;
}

struct batch {
    bool patient;
    unsigned troubles;
    unsigned count;
    struct mmsghdr messages[UDP_SEND_BURST];
    struct iovec vectors[UDP_SEND_BURST]; // one for each datagram
    struct envelope envelopes[UDP_SEND_BURST];
};

static void fill_batch(const struct udp_socket *udp, struct batch *batch,
                       const struct datagram *datagrams, unsigned count, bool segment)
{
    for (unsigned i = 0; i < count; i++)
        batch->vectors[i] =
            (struct iovec){packet_data(datagrams[i].packet), datagrams[i].packet->data_len};
    batch->count = 0;
    for (unsigned i = 0, length; i < count; i += length) {
        struct envelope *envelope = &batch->envelopes[batch->count];
        struct msghdr *header = &batch->messages[batch->count++].msg_hdr;

        length = segment && datagrams[i].merges ? run_length(datagrams + i, count - i) : 1;
        *header = (struct msghdr){
            .msg_name = &envelope->address,
            .msg_namelen =
                endpoint_to_sockaddr(&datagrams[i].remote, udp->family, &envelope->address),
            .msg_iov = &batch->vectors[i],
            .msg_iovlen = length,
            .msg_control = envelope->control,
        };
        add_source_and_tos(header, &datagrams[i]);
        if (length > 1)
            add_control(header, IPPROTO_UDP, UDP_SEGMENT, &datagrams[i].packet->data_len,
                        sizeof(uint16_t));
    }
}

// One burst can be more than the buffer, which counts each datagram until the NIC has sent it.
static bool gets_room(const struct udp_socket *udp, struct batch *batch)
{
    if (batch->patient && !(batch->troubles & UDP_FULL) &&
        poll(&(struct pollfd){udp->fd, POLLOUT}, 1, UDP_PATIENCE_MS) > 0)
        return true;
    batch->troubles |= UDP_FULL;
    return false;
}

// Returns how many datagrams it has dealt with. It stops at a run that has to be sent singly: the
// kernel will not both segment and fragment, and some devices cannot have segments at all.
static unsigned send_batch(const struct udp_socket *udp, struct batch *batch,
                           struct worker_counters *counters)
{
    unsigned done = 0;

    for (unsigned next = 0; next < batch->count;) {
        int sent = sendmmsg(udp->fd, batch->messages + next, batch->count - next, MSG_DONTWAIT);

        if (sent < 0 && errno == EAGAIN && gets_room(udp, batch))
            sent = sendmmsg(udp->fd, batch->messages + next, batch->count - next, MSG_DONTWAIT);
        if (sent <= 0) {
            unsigned length = batch->messages[next++].msg_hdr.msg_iovlen;

            if (length > 1 && (errno == EINVAL || errno == EMSGSIZE || errno == EIO)) {
                batch->troubles |= UDP_UNMERGED;
                break;
            }
            if (errno == EAGAIN)
                batch->troubles |= UDP_FULL;
            counter_add(&counters->drops[DROP_SOCKET], length);
            done += length;
        }
        for (; sent > 0; sent--, next++) {
            const struct mmsghdr *message = &batch->messages[next];

            traffic_add(&counters->sent[WAY_SOCKET], message->msg_hdr.msg_iovlen, message->msg_len);
            done += message->msg_hdr.msg_iovlen;
        }
    }
    return done;
}

unsigned udp_send(struct udp_socket *udp, const struct datagram *datagrams, unsigned count,
                  bool patient, struct worker_counters *counters)
{
    struct batch batch;

    batch.patient = patient;
    batch.troubles = udp->segments ? 0 : UDP_UNMERGED;
    for (unsigned done = 0; done < count;) {
        unsigned length = RTE_MIN(count - done, (unsigned)UDP_SEND_BURST);

        fill_batch(udp, &batch, datagrams + done, length, !(batch.troubles & UDP_UNMERGED));
        done += send_batch(udp, &batch, counters);
    }
    for (unsigned i = 0; i < count; i++)
        packet_free(datagrams[i].packet);
    return batch.troubles;
}

#include "control/server/port_share.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include "common/messages/file_request.h"
#include "common/timer.h"
#include "control/core/limits.h"
#include "control/core/requests.h"

#define BUFFER_SIZE 16384

// One direction. It reads only when it has written all that it holds, so a slow end slows the
// other.
struct flow {
    struct share_relay *relay;
    int from, to;
    struct event *readable, *writable;
    size_t start, end;
    bool finished;
    char bytes[BUFFER_SIZE];
};

struct journal_text {
    char text[80];
};

struct share_relay {
    struct port_share *share;
    TAILQ_ENTRY(share_relay) next;
    struct endpoint origin;
    struct journal_text entry; // the name of its file, if it has one
    int outer, inner;
    struct flow flows[2];
};

struct port_share {
    struct control *control;
    struct endpoint target;
    bool journal;
    struct limits *limits;            // its own, so that the other service cannot crowd out the VPN
    TAILQ_HEAD(, share_relay) relays; // longest idle first
};

static void relay_free(struct share_relay *relay)
{
    struct port_share *share = relay->share;

    request_cancel(share->control, relay);
    if (relay->entry.text[0])
        file_request_replace(FILE_PORT_SHARE, relay->entry.text, "", 0);
    for (int i = 0; i < 2; i++) {
        timer_free(relay->flows[i].readable);
        timer_free(relay->flows[i].writable);
    }
    close(relay->outer);
    if (relay->inner >= 0)
        close(relay->inner);
    limits_return_handshake(share->limits, &relay->origin.addr);
    TAILQ_REMOVE(&share->relays, relay, next);
    free(relay);
}

// Returns false if the connection has broken.
static bool flow_advance(struct flow *flow)
{
    ssize_t size;

    if (flow->start == flow->end) {
        size = recv(flow->from, flow->bytes, sizeof(flow->bytes), 0);
        if (size == 0) {
            flow->finished = true;
            return shutdown(flow->to, SHUT_WR) == 0;
        }
        if (size < 0 && errno != EAGAIN)
            return false;
        flow->start = 0;
        flow->end = size < 0 ? 0 : (size_t)size;
    }
    size = send(flow->to, flow->bytes + flow->start, flow->end - flow->start, MSG_NOSIGNAL);
    if (size < 0 && errno != EAGAIN)
        return false;
    flow->start += size < 0 ? 0 : (size_t)size;
    return event_add(flow->start == flow->end ? flow->readable : flow->writable, NULL) == 0;
}

static void on_ready(evutil_socket_t fd, short events, void *argument)
{
    struct flow *flow = argument;
    struct share_relay *relay = flow->relay;

    TAILQ_REMOVE(&relay->share->relays, relay, next);
    TAILQ_INSERT_TAIL(&relay->share->relays, relay, next);
    if (!flow_advance(flow) || (relay->flows[0].finished && relay->flows[1].finished))
        relay_free(relay);
}

static bool flow_start(struct flow *flow, struct share_relay *relay, int from, int to)
{
    struct event_base *base = relay->share->control->base;

    flow->relay = relay;
    flow->from = from;
    flow->to = to;
    flow->readable = event_new(base, from, EV_READ, on_ready, flow);
    flow->writable = event_new(base, to, EV_WRITE, on_ready, flow);
    if (!flow->readable || !flow->writable)
        return false;
    return event_add(flow->writable, NULL) == 0; // which also waits for connect() to finish
}

static struct journal_text journal_text(const struct endpoint *endpoint)
{
    struct journal_text out;

    snprintf(out.text, sizeof(out.text), "[AF_INET%s]%.46s:%u",
             ip_is_v4(&endpoint->addr) ? "" : "6", ip_text(&endpoint->addr).text, endpoint->port);
    return out;
}

static void on_connecting(void *arg, int fd, const struct endpoint *local)
{
    struct share_relay *relay = arg;

    relay->inner = fd;
    if (fd >= 0 && relay->share->journal) {
        struct journal_text origin = journal_text(&relay->origin);

        relay->entry = journal_text(local);
        file_request_replace(FILE_PORT_SHARE, relay->entry.text, origin.text, strlen(origin.text));
    }
    if (fd < 0 || !flow_start(&relay->flows[0], relay, relay->outer, fd) ||
        !flow_start(&relay->flows[1], relay, fd, relay->outer))
        relay_free(relay);
}

void port_share_forward(struct port_share *share, int fd, const struct endpoint *from)
{
    struct msg_socket_open open = {.kind = SOCKET_TCP_OUT,
                                   .family = (uint32_t)ip_family(&share->target.addr),
                                   .remote = share->target};
    struct share_relay *relay = calloc(1, sizeof(*relay));

    if (!relay || !limits_take_handshake(share->limits, &from->addr)) {
        free(relay);
        close(fd);
        return;
    }
    relay->share = share;
    relay->origin = *from;
    relay->outer = fd;
    relay->inner = -1;
    // A connection may be idle for any time, but not outlast its caller.
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    if (limits_are_exceeded(share->limits))
        relay_free(TAILQ_FIRST(&share->relays));
    TAILQ_INSERT_TAIL(&share->relays, relay, next);
    request_socket(share->control, &open, on_connecting, relay);
}

struct port_share *port_share_new(struct control *control, const struct endpoint *target,
                                  bool journal)
{
    struct port_share *share = malloc(sizeof(*share));
    struct limits *limits = limits_new();

    if (!share || !limits) {
        free(share);
        limits_free(limits);
        return NULL;
    }
    *share = (struct port_share){control, *target, journal, limits};
    TAILQ_INIT(&share->relays);
    return share;
}

void port_share_free(struct port_share *share)
{
    if (!share)
        return;
    while (!TAILQ_EMPTY(&share->relays))
        relay_free(TAILQ_FIRST(&share->relays));
    limits_free(share->limits);
    free(share);
}

// The server's socket, UDP or TCP, and the way from a stranger's first bytes to an instance.
#include <errno.h>
#include <unistd.h>

#include "control/core/requests.h"
#include "control/protocol/admission.h"
#include "control/server/port_share.h"
#include "control/server/server.h"

#define ACCEPT_BATCH 64
#define ACCEPT_PAUSE_MS 250
#define SMALLEST_RESET 14
#define LARGEST_RESET 1280

static void open_session(struct server *server, const struct control_datagram *datagram,
                         bool proven)
{
    struct instance *earlier = instance_at(&server->callers_by_address, &datagram->from);
    struct instance *instance;

    if (earlier && earlier->proven && !earlier->retired && !proven)
        return;
    instance = instance_new_caller(server, &datagram->from, proven);
    if (!instance)
        return;
    if (proven)
        limits_return_reply(server->limits, &datagram->from.addr);
    tunnel_use_udp(instance->tunnel, &datagram->from, &datagram->to);
    if (tunnel_accept(instance->tunnel, &server->params, datagram) < 0 ||
        instance_file_address(instance, &server->callers_by_address) < 0)
        instance_close(instance);
}

static bool may_reply(struct server *server, const struct ip_addr *source)
{
    struct config_rate limit = server->control->config->server.connect_freq_initial;
    struct rate rate = {(uint32_t)limit.count, (uint32_t)limit.seconds};

    if (limits_take_reply(server->limits, source, rate, clock_ms()))
        return true;
    server_complain(server, "Note: --connect-freq-initial %d %d rate limit exceeded by %s",
                    limit.count, limit.seconds, ip_text(source).text);
    return false;
}

static bool deliver(void *const *tree, const struct control_datagram *datagram)
{
    struct instance *instance = instance_at(tree, &datagram->from);

    return instance && tunnel_receive(instance->tunnel, datagram) != -ESRCH;
}

// One address can have a client and a caller: the caller is its next life, or an impostor.
static void on_datagram(void *arg, const struct control_datagram *datagram)
{
    struct server *server = arg;
    struct admission_reply reply;

    if (deliver(&server->clients_by_address, datagram) ||
        deliver(&server->callers_by_address, datagram) || datagram->follows ||
        server->phase != SERVER_SERVING)
        return;
    switch (admission_check(server->admission, datagram->data, datagram->size, &datagram->from,
                            clock_ms(), &reply)) {
    case ADMISSION_DROP:
        break;
    case ADMISSION_REPLY:
        if (may_reply(server, &datagram->from.addr))
            udp_send(server->control, reply.packet, reply.size, &datagram->from, &datagram->to);
        break;
    case ADMISSION_OPEN:
        open_session(server, datagram, true);
        break;
    case ADMISSION_OPEN_UNPROVEN:
        if (may_reply(server, &datagram->from.addr))
            open_session(server, datagram, false);
        break;
    }
}

// Whether a stream that starts with these three bytes is an OpenVPN client's.
static bool starts_with_reset(const uint8_t *bytes)
{
    unsigned size = load_be16(bytes);

    return size >= SMALLEST_RESET && size <= LARGEST_RESET &&
           (bytes[2] == WIRE_HARD_RESET_CLIENT_V2 << WIRE_OPCODE_SHIFT ||
            bytes[2] == WIRE_HARD_RESET_CLIENT_V3 << WIRE_OPCODE_SHIFT);
}

static int take_socket(struct instance *instance)
{
    int fd = instance->socket;

    event_del(instance->listening);
    instance->socket = -1;
    return fd;
}

// The dataplane is given a connection only once it has shown what it is.
static void on_first_bytes(evutil_socket_t fd, short events, void *argument)
{
    struct instance *instance = argument;
    struct server *server = instance->server;
    uint8_t bytes[3];
    ssize_t size = events & EV_READ ? recv(fd, bytes, sizeof(bytes), MSG_PEEK) : 0;

    if ((size < 0 && errno == EAGAIN) || (size > 0 && size < (ssize_t)sizeof(bytes)))
        return;
    if (size > 0 && starts_with_reset(bytes)) {
        tunnel_listen(instance->tunnel, &server->params);
        if (tunnel_use_stream(instance->tunnel, take_socket(instance)) == 0)
            return;
    } else if (size > 0 && server->port_share) {
        port_share_forward(server->port_share, take_socket(instance), &instance->address);
    } else {
        server_complain(server,
                        "%sSIGUSR1[soft,connection-reset] received, client-instance restarting",
                        instance->tunnel->name);
    }
    instance->proven = false; // a health check or a browser is no failed handshake
    instance_close(instance);
}

static void take_connection(struct server *server, int fd, const struct endpoint *from)
{
    struct instance *instance =
        server->phase == SERVER_SERVING ? instance_new_caller(server, from, true) : NULL;

    if (!instance) {
        close(fd);
        return;
    }
    instance->socket = fd;
    // Edge-triggered, because bytes that were only peeked at stay readable.
    instance->listening = event_new(server->control->base, fd, EV_READ | EV_ET | EV_PERSIST,
                                    on_first_bytes, instance);
    if (instance->listening)
        timer_set_in(instance->listening, server->params.handshake_seconds * SECOND_MS);
    else
        instance_close(instance);
}

static void on_acceptable(evutil_socket_t listener, short events, void *argument);

// With EV_READ it waits for a caller, and without for the pause to end.
static void watch_listener(struct server *server, short events)
{
    struct event_base *base = server->control->base;

    event_del(server->accepting);
    event_assign(server->accepting, base, server->listener, events, on_acceptable, server);
    if (events)
        event_add(server->accepting, NULL);
    else
        timer_set_in(server->accepting, ACCEPT_PAUSE_MS);
}

static void on_acceptable(evutil_socket_t listener, short events, void *argument)
{
    struct server *server = argument;

    for (int i = 0; i < ACCEPT_BATCH; i++) {
        struct sockaddr_storage address;
        socklen_t size = sizeof(address);
        int fd =
            accept4(listener, (struct sockaddr *)&address, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        struct endpoint from;

        if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)) {
            server_complain(server, "TCP: cannot accept a connection for now: %s", strerror(errno));
            watch_listener(server, 0);
            return;
        }
        if (fd < 0)
            break;
        if (endpoint_from_sockaddr(&from, &address, size) == 0)
            take_connection(server, fd, &from);
        else
            close(fd);
    }
    watch_listener(server, EV_READ);
}

void listen_accept(struct server *server)
{
    if (server->accepting)
        watch_listener(server, EV_READ);
}

static void on_share_resolved(void *arg, const struct msg_resolved *resolved)
{
    struct server *server = arg;
    const struct config_server *config = &server->control->config->server;
    struct endpoint target = resolved->addresses[0];

    if (resolved->error || !resolved->count) {
        log_error("RESOLVE: Cannot resolve host address: %s (port-share)", config->port_share_host);
        control_stop(server->control, 1, "error");
        return;
    }
    target.port = config->port_share_port;
    server->port_share = port_share_new(server->control, &target, config->port_share_dir != NULL);
    if (!server->port_share)
        control_out_of_memory();
    server_open_device(server);
}

static void on_listener_opened(void *arg, int fd, const struct endpoint *local)
{
    struct server *server = arg;
    struct control *control = server->control;
    const char *share = control->config->server.port_share_host;

    if (fd < 0) {
        control_stop(control, 1, "error");
        return;
    }
    server->listener = fd;
    server->accepting = event_new(control->base, fd, EV_READ, on_acceptable, server);
    if (!server->accepting)
        control_out_of_memory();
    if (share)
        request_resolve(control, share, AF_UNSPEC, on_share_resolved, server);
    else
        server_open_device(server);
}

static void on_udp_opened(void *arg, int error, const struct endpoint *local)
{
    struct server *server = arg;

    if (error)
        control_stop(server->control, 1, "error");
    else
        server_open_device(server);
}

static void open_socket(struct server *server, int family, struct endpoint local)
{
    static const struct udp_ops ops = {on_udp_opened, on_datagram};
    const struct config_link *link = &server->control->config->link;
    struct msg_socket_open open = {.kind = SOCKET_TCP_LISTEN,
                                   .family = (uint32_t)family,
                                   .ipv6_only = link->ipv6_only,
                                   .local = local};

    open.local.port = link->local_port;
    if (link->transport == TRANSPORT_UDP)
        udp_open(server->control, &open, &ops, server);
    else
        request_socket(server->control, &open, on_listener_opened, server);
}

static void on_local_resolved(void *arg, const struct msg_resolved *resolved)
{
    struct server *server = arg;

    if (resolved->error || !resolved->count) {
        log_error("RESOLVE: Cannot resolve host address: %s (local)",
                  server->control->config->link.local);
        control_stop(server->control, 1, "error");
        return;
    }

    struct endpoint local = resolved->addresses[0];
    int family = ip_family(&local.addr);

    if (family == AF_INET && ip_to_v4(&local.addr) == 0)
        local.addr = (struct ip_addr){0};
    open_socket(server, family, local);
}

void listen_start(struct server *server)
{
    const struct config_link *link = &server->control->config->link;

    if (link->local)
        request_resolve(server->control, link->local, link->family, on_local_resolved, server);
    else
        open_socket(server, link->family == AF_INET6 ? AF_INET6 : AF_INET, (struct endpoint){0});
}

void listen_close(struct server *server)
{
    port_share_free(server->port_share);
    timer_free(server->accepting);
    if (server->listener >= 0)
        close(server->listener);
}

// The server's sockets, UDP and TCP, and the way from a stranger's first bytes to an instance.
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
    const struct instance *client;
    struct instance *instance;

    if (earlier && earlier->proven && !earlier->retired && !proven)
        return;
    instance = instance_new_caller(server, &datagram->from, false, proven);
    if (!instance)
        return;
    if (proven)
        limits_return_reply(server->limits, &datagram->from.addr);
    client = instance_at(&server->clients_by_address, &datagram->from);
    // Not of one that was told to restart, or forged packets could keep a client restarting.
    instance->is_sequel = client && !client->retired;
    tunnel_use_udp(instance->tunnel, &datagram->from, &datagram->to);
    if (tunnel_accept(instance->tunnel, instance_params(instance), datagram) < 0)
        instance_close(instance, REASON_PROTOCOL_ERROR);
    else if (instance_file_address(instance, &server->callers_by_address) < 0)
        instance_close(instance, REASON_INTERNAL);
}

static bool may_reply(struct server *server, const struct endpoint *from)
{
    struct config_rate limit = server->control->config->server.connect_freq_initial;
    struct rate rate = {(uint32_t)limit.count, (uint32_t)limit.seconds};

    if (limits_take_reply(server->limits, &from->addr, rate, clock_ms()))
        return true;
    server_complain(server, "Note: --connect-freq-initial %d %d rate limit exceeded by %s",
                    limit.count, limit.seconds, ip_text(&from->addr).text);
    visits_note_stranger(server, from, REASON_RATE_LIMIT);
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
        if (reply.refusal != REASON_NONE)
            visits_note_stranger(server, &datagram->from, reply.refusal);
        break;
    case ADMISSION_REPLY:
        if (may_reply(server, &datagram->from))
            udp_send(server->control, reply.packet, reply.size, &datagram->from, &datagram->to);
        break;
    case ADMISSION_OPEN:
        open_session(server, datagram, true);
        break;
    case ADMISSION_OPEN_UNPROVEN:
        if (may_reply(server, &datagram->from))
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
    enum end_reason why = REASON_NONE;
    uint8_t bytes[3];
    ssize_t size = events & EV_READ ? recv(fd, bytes, sizeof(bytes), MSG_PEEK) : 0;

    if ((size < 0 && errno == EAGAIN) || (size > 0 && size < (ssize_t)sizeof(bytes)))
        return;
    if (size > 0 && starts_with_reset(bytes)) {
        tunnel_listen(instance->tunnel, instance_params(instance));
        if (tunnel_use_stream(instance->tunnel, take_socket(instance)) == 0)
            return;
        why = REASON_INTERNAL;
    } else if (size > 0 && server->port_share) {
        port_share_forward(server->port_share, take_socket(instance), &instance->address);
    } else {
        server_complain(server,
                        "%sSIGUSR1[soft,connection-reset] received, client-instance restarting",
                        instance->tunnel->name);
    }
    instance->proven = false; // a health check or a browser is no failed handshake
    instance_close(instance, why);
}

static void take_connection(struct server *server, int fd, const struct endpoint *from)
{
    struct instance *instance =
        server->phase == SERVER_SERVING ? instance_new_caller(server, from, true, true) : NULL;

    if (!instance) {
        close(fd);
        return;
    }
    instance->socket = fd;
    // Edge-triggered, because bytes that were only peeked at stay readable.
    instance->listening = event_new(server->control->base, fd, EV_READ | EV_ET | EV_PERSIST,
                                    on_first_bytes, instance);
    if (instance->listening)
        timer_set_in(instance->listening, instance_params(instance)->handshake_seconds * SECOND_MS);
    else
        instance_close(instance, REASON_INTERNAL);
}

static void on_acceptable(evutil_socket_t socket, short events, void *argument);

// With EV_READ it waits for a caller, and without for the pause to end.
static void watch_listener(struct listener *listener, short events)
{
    struct event_base *base = listener->server->control->base;

    event_del(listener->accepting);
    event_assign(listener->accepting, base, listener->fd, events, on_acceptable, listener);
    if (events)
        event_add(listener->accepting, NULL);
    else
        timer_set_in(listener->accepting, ACCEPT_PAUSE_MS);
}

static void on_acceptable(evutil_socket_t socket, short events, void *argument)
{
    struct listener *listener = argument;
    struct server *server = listener->server;

    for (int i = 0; i < ACCEPT_BATCH; i++) {
        struct sockaddr_storage address;
        socklen_t size = sizeof(address);
        int fd = accept4(socket, (struct sockaddr *)&address, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        struct endpoint from;

        if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)) {
            server_complain(server, "TCP: cannot accept a connection for now: %s", strerror(errno));
            watch_listener(listener, 0);
            return;
        }
        if (fd < 0)
            break;
        if (endpoint_from_sockaddr(&from, &address, size) == 0)
            take_connection(server, fd, &from);
        else
            close(fd);
    }
    watch_listener(listener, EV_READ);
}

void listen_accept(struct server *server)
{
    for (unsigned i = 0; i < server->listener_count; i++)
        if (server->listeners[i].accepting)
            watch_listener(&server->listeners[i], EV_READ);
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

static void on_opened(void *arg, int error, const struct endpoint *local)
{
    struct server *server = arg;
    struct control *control = server->control;
    const char *share = control->config->server.port_share_host;

    if (error)
        control_stop(control, 1, "error");
    else if (++server->listeners_ready < server->listener_count)
        return;
    else if (share)
        request_resolve(control, share, AF_UNSPEC, on_share_resolved, server);
    else
        server_open_device(server);
}

static void on_tcp_opened(void *arg, int fd, const struct endpoint *local)
{
    struct listener *listener = arg;
    struct server *server = listener->server;

    if (fd >= 0) {
        listener->fd = fd;
        listener->accepting =
            event_new(server->control->base, fd, EV_READ, on_acceptable, listener);
        if (!listener->accepting)
            control_out_of_memory();
    }
    on_opened(server, fd < 0 ? fd : 0, local);
}

// All are asked for at once, so that a client that was restored waits for its own.
static void open_sockets(struct server *server)
{
    static const struct udp_ops ops = {on_opened, on_datagram};

    server->listeners_ready = 0;
    for (unsigned i = 0; i < server->listener_count; i++) {
        struct listener *listener = &server->listeners[i];

        if (listener->request.kind == SOCKET_UDP)
            udp_open(server->control, &listener->request, &ops, server);
        else
            request_socket(server->control, &listener->request, on_tcp_opened, listener);
    }
}

static void on_local_resolved(void *arg, const struct msg_resolved *resolved)
{
    struct server *server = arg;
    struct msg_socket_open *request = &server->listeners[server->listeners_ready].request;
    const struct endpoint *local = &resolved->addresses[0];

    if (resolved->error || !resolved->count) {
        log_error("RESOLVE: Cannot resolve host address: %s (local)",
                  server->control->config->connections.items[request->listener].local);
        control_stop(server->control, 1, "error");
        return;
    }
    request->family = (uint32_t)ip_family(&local->addr);
    request->local.scope = local->scope;
    if (request->family != AF_INET || ip_to_v4(&local->addr) != 0)
        request->local.addr = local->addr;
    server->listeners_ready++;
    listen_start(server);
}

void listen_start(struct server *server)
{
    for (; server->listeners_ready < server->listener_count; server->listeners_ready++) {
        const struct config_link *link =
            &server->control->config->connections.items[server->listeners_ready];

        if (link->local) {
            request_resolve(server->control, link->local, link->family, on_local_resolved, server);
            return;
        }
    }
    open_sockets(server);
}

static int params_init(struct session_params *params, const struct control *control,
                       unsigned listener)
{
    struct config config = *control->config;
    int error;

    config.link = config.connections.items[listener];
    error = session_params_init(params, &config);
    params->tls = control->tls;
    params->threads = control->threads;
    params->wake = tunnel_wake;
    return error;
}

int listen_prepare(struct server *server)
{
    const struct config *config = server->control->config;
    int error = 0;

    for (unsigned i = 0; i < config->connections.count && !error; i++) {
        const struct config_link *link = &config->connections.items[i];
        struct listener *listener = &server->listeners[server->listener_count++];

        *listener = (struct listener){
            .server = server,
            .request = {.kind = link->transport == TRANSPORT_UDP ? SOCKET_UDP : SOCKET_TCP_LISTEN,
                        .family = link->family == AF_INET6 ? AF_INET6 : AF_INET,
                        .ipv6_only = link->ipv6_only,
                        .local.port = link->local_port,
                        .listener = i},
            .fd = -1,
        };
        error = params_init(&listener->params, server->control, i);
    }
    return error;
}

int listen_renew_keys(struct server *server, bool wrapping)
{
    struct session_params fresh = {0};
    int error = wrapping ? params_init(&fresh, server->control, 0) : 0;

    for (unsigned i = 0; i < server->listener_count && !error; i++) {
        server->listeners[i].params.tls = server->control->tls;
        if (wrapping)
            server->listeners[i].params.wrap = fresh.wrap;
    }
    session_params_clear(&fresh);
    return error;
}

// Listeners of one transport differ only in where they are bound, and in that one for IPv4 alone
// leaves less room for headers.
unsigned listen_choose(const struct server *server, const struct endpoint *address, bool tcp)
{
    for (unsigned i = 0; i < server->listener_count; i++) {
        const struct config_link *link = &server->control->config->connections.items[i];

        if ((link->transport != TRANSPORT_UDP) == tcp &&
            (link->family != AF_INET || ip_is_v4(&address->addr)))
            return i;
    }
    return 0;
}

void listen_close(struct server *server)
{
    port_share_free(server->port_share);
    for (unsigned i = 0; i < server->listener_count; i++) {
        struct listener *listener = &server->listeners[i];

        request_cancel(server->control, listener);
        timer_free(listener->accepting);
        if (listener->fd >= 0)
            close(listener->fd);
        session_params_clear(&listener->params);
    }
}

#include "control/client/dial.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "control/client/proxy.h"
#include "control/client/relay.h"
#include "control/core/requests.h"
#include "control/management/management.h"

struct dial {
    struct control *control;
    const struct config *config;
    const struct config_link *link;
    struct dial_memory *memory;
    const struct dial_ops *ops;
    void *arg;

    char remote_name[300];
    struct {
        const char *host;
        int family;
        void (*done)(void *arg, const struct msg_resolved *resolved);
    } look_up; // the latest
    struct msg_resolved locals;
    struct msg_socket_open socket; // the latest request
    int fd;                        // the listener, or a connection until it is handed on; or -1
    struct event *watch;           // on `fd`

    struct proxy *proxy;
    struct evbuffer *to_proxy;
    struct ask ask;
    struct socks_relay *relay;
};

static void connect_to(struct dial *dial, const struct endpoint *remote);

static void fail(struct dial *dial, enum dial_failure why)
{
    dial->ops->failed(dial->arg, why);
}

static bool relays_udp(const struct dial *dial)
{
    return dial->link->proxy.kind != PROXY_NONE && dial->link->transport == TRANSPORT_UDP;
}

static bool proxies_tcp(const struct dial *dial)
{
    return dial->link->proxy.kind != PROXY_NONE && !relays_udp(dial);
}

// Stops watching the descriptor, and returns it.
static int release(struct dial *dial)
{
    int fd = dial->fd;

    if (dial->watch)
        event_free(dial->watch);
    dial->watch = NULL;
    dial->fd = -1;
    return fd;
}

static void watch(struct dial *dial, int fd, short events, event_callback_fn ready)
{
    release(dial);
    dial->fd = fd;
    dial->watch = event_new(dial->control->base, fd, events, ready, dial);
    if (!dial->watch || event_add(dial->watch, NULL) < 0)
        control_out_of_memory();
}

// Fills in the request for a socket that talks to `remote`, or with NULL to whoever calls.
static bool describe_socket(struct dial *dial, enum socket_kind kind, const struct endpoint *remote)
{
    const struct config_link *link = dial->link;
    struct msg_socket_open *socket = &dial->socket;
    int family = remote ? ip_family(&remote->addr) : link->family;
    unsigned i = 0;

    *socket = (struct msg_socket_open){.kind = kind, .ipv6_only = link->ipv6_only};
    if (remote && kind != SOCKET_TCP_LISTEN)
        socket->remote = *remote;
    while (i < dial->locals.count && family != AF_UNSPEC &&
           family != ip_family(&dial->locals.addresses[i].addr))
        i++;
    if (i < dial->locals.count) {
        socket->local = dial->memory->local = dial->locals.addresses[i];
        family = ip_family(&socket->local.addr);
    } else if (dial->locals.count) {
        log_error("`local %s` has no IPv%d address", link->local, family == AF_INET ? 4 : 6);
        fail(dial, DIAL_UNREACHABLE);
        return false;
    }
    socket->family = family == AF_UNSPEC ? AF_INET : family;
    socket->local.port = link->bind ? link->local_port : 0;
    return true;
}

// ---- UDP ----

static void relay_closed(void *arg)
{
    fail(arg, DIAL_UNREACHABLE);
}

static void udp_opened(void *arg, int error, const struct endpoint *local)
{
    struct dial *dial = arg;
    const struct endpoint *remote = &dial->socket.remote;
    int stream;

    if (error < 0) {
        fail(dial, error == -EADDRINUSE || error == -EACCES ? DIAL_FATAL : DIAL_UNREACHABLE);
    } else if (relays_udp(dial)) {
        const struct endpoint *peer = remotes_address(&dial->memory->remotes);

        dial->relay =
            relay_new(dial->control, release(dial), remote, peer, relay_closed, dial, &stream);
        if (dial->relay)
            dial->ops->relayed(dial->arg, stream, peer, local);
        else
            fail(dial, DIAL_UNREACHABLE);
    } else {
        log_notice("UDP link local: %s, remote: %s", endpoint_text(local).text,
                   remote->port ? endpoint_text(remote).text : "whoever calls");
        // IPv4's wildcard would pass for an address, and be sent from.
        struct endpoint own = {dial->socket.local.addr, local->port, .scope = local->scope};

        if (ip_is_v4(&own.addr) && ip_to_v4(&own.addr) == 0)
            own.addr = (struct ip_addr){{0}};
        dial->ops->bound(dial->arg, remote->port ? remote : NULL, &own);
    }
}

static void udp_received(void *arg, const struct control_datagram *datagram)
{
    struct dial *dial = arg;

    if (dial->relay)
        relay_receive(dial->relay, datagram);
    else if (!relays_udp(dial))
        dial->ops->receive(dial->arg, datagram);
}

static const struct udp_ops udp_ops = {.opened = udp_opened, .receive = udp_received};

static void open_udp(struct dial *dial, const struct endpoint *remote)
{
    if (describe_socket(dial, SOCKET_UDP, remote))
        udp_open(dial->control, &dial->socket, &udp_ops, dial);
}

// ---- Proxies ----

static void proxy_login_ready(void *arg, bool answered)
{
    struct dial *dial = arg;

    if (!answered) {
        fail(dial, DIAL_FATAL);
        return;
    }
    dial->proxy->username = dial->memory->proxy_login.username;
    dial->proxy->password = dial->memory->proxy_login.password;
    connect_to(dial, &dial->memory->proxy_login_for);
}

static void connect_with_login(struct dial *dial, const struct endpoint *proxy)
{
    const struct config_proxy *config = &dial->link->proxy;
    struct dial_memory *memory = dial->memory;
    struct asked_login *login = &memory->proxy_login;

    // What was typed for one proxy is not shown to another.
    if (!endpoint_equal(proxy, &memory->proxy_login_for))
        login_forget(login);
    memory->proxy_login_for = *proxy;
    if (!login->complete && config->credentials.data &&
        login_parse(login, (const char *)config->credentials.data) < 0) {
        fail(dial, DIAL_FATAL);
    } else if (login->complete) {
        proxy_login_ready(dial, true);
    } else {
        dial->ask = (struct ask){.control = dial->control,
                                 .login = login,
                                 .type = config->kind == PROXY_HTTP ? "HTTP Proxy" : "SOCKS Proxy",
                                 .done = proxy_login_ready,
                                 .arg = dial};
        ask_start(&dial->ask);
    }
}

// Acts on what proxy_begin() or proxy_take() said. Returns whether to read on.
static bool follow_proxy(struct dial *dial, int result)
{
    struct endpoint proxy = dial->socket.remote;

    // A request is far smaller than a new socket's buffer.
    if (result == PROXY_MORE && evbuffer_get_length(dial->to_proxy) &&
        (evbuffer_write(dial->to_proxy, dial->fd) < 0 || evbuffer_get_length(dial->to_proxy))) {
        log_error("Cannot write to the proxy: %s", strerror(errno));
        result = -EIO;
    }
    if (result == PROXY_MORE)
        return true;
    if (result < 0) {
        if (result == -EACCES)
            login_forget(&dial->memory->proxy_login);
        fail(dial, DIAL_UNREACHABLE);
    } else if (result == PROXY_AGAIN) {
        close(release(dial));
        connect_with_login(dial, &proxy);
    } else if (relays_udp(dial)) {
        if (ip_is_set(&dial->proxy->relay.addr))
            proxy = dial->proxy->relay;
        proxy.port = dial->proxy->relay.port;
        event_del(dial->watch);
        log_notice("The SOCKS proxy relays UDP at %s", endpoint_text(&proxy).text);
        open_udp(dial, &proxy);
    } else {
        dial->ops->connected(dial->arg, release(dial));
    }
    return false;
}

static void proxy_readable(int fd, short events, void *arg)
{
    struct dial *dial = arg;
    ssize_t size;
    uint8_t byte;

    while ((size = recv(fd, &byte, 1, 0)) == 1) {
        if (!follow_proxy(dial, proxy_take(dial->proxy, byte, dial->to_proxy)))
            return;
    }
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    log_error("The proxy closed the connection before it had answered");
    fail(dial, DIAL_UNREACHABLE);
}

static void call_proxy(struct dial *dial, const struct endpoint *proxy)
{
    const struct config_proxy *config = &dial->link->proxy;

    dial->proxy = calloc(1, sizeof(*dial->proxy));
    dial->to_proxy = evbuffer_new();
    if (!dial->proxy || !dial->to_proxy)
        control_out_of_memory();
    dial->proxy->config = config;
    dial->proxy->host = dial->remote_name;
    dial->proxy->port = dial->link->remote_port;
    dial->proxy->udp = relays_udp(dial);
    if (config->auth == PROXY_AUTH_BASIC || config->credentials.data)
        connect_with_login(dial, proxy);
    else
        connect_to(dial, proxy);
}

// ---- TCP ----

static void connect_finished(int fd, short events, void *arg)
{
    struct dial *dial = arg;
    struct address_text remote = endpoint_text(&dial->socket.remote);
    socklen_t size = sizeof(int);
    int error = 0;

    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) < 0)
        error = errno;
    if (error) {
        log_error("TCP: connect to %s failed: %s", remote.text, strerror(error));
        fail(dial, DIAL_UNREACHABLE);
        return;
    }
    log_notice("TCP connection established with %s", remote.text);
    if (dial->proxy) {
        watch(dial, fd, EV_READ | EV_PERSIST, proxy_readable);
        follow_proxy(dial, proxy_begin(dial->proxy, dial->to_proxy));
    } else {
        dial->ops->connected(dial->arg, release(dial));
    }
}

static void connect_begun(void *arg, int fd, const struct endpoint *local)
{
    if (fd < 0)
        fail(arg, DIAL_UNREACHABLE);
    else
        watch(arg, fd, EV_WRITE, connect_finished);
}

static void connect_to(struct dial *dial, const struct endpoint *remote)
{
    log_notice("Attempting to establish TCP connection with %s", endpoint_text(remote).text);
    management_set_state(dial->control->management, &(struct management_state){"TCP_CONNECT"});
    if (describe_socket(dial, SOCKET_TCP_OUT, remote))
        request_socket(dial->control, &dial->socket, connect_begun, dial);
}

static void listener_readable(int listener, short events, void *arg)
{
    struct dial *dial = arg;
    struct sockaddr_storage address;
    socklen_t size = sizeof(address);
    struct endpoint from;
    int fd = accept4(listener, (struct sockaddr *)&address, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd < 0) {
        // The caller stays queued, so going on would spin.
        if (errno == EMFILE || errno == ENFILE) {
            log_error("Cannot accept a connection: %s", strerror(errno));
            fail(dial, DIAL_UNREACHABLE);
        }
    } else if (endpoint_from_sockaddr(&from, &address, size) == 0 && dial_allows(dial, &from)) {
        dial->ops->accepted(dial->arg, fd);
    } else {
        log_debug("TCP: refused a caller that `remote` does not name");
        close(fd);
    }
}

static void listener_opened(void *arg, int fd, const struct endpoint *local)
{
    if (fd < 0) {
        fail(arg, DIAL_FATAL);
        return;
    }
    watch(arg, fd, EV_READ | EV_PERSIST, listener_readable);
    log_notice("Listening for incoming TCP connection on %s", endpoint_text(local).text);
}

// ---- Names ----

static void on_resolved(void *arg, const struct msg_resolved *resolved)
{
    struct dial *dial = arg;

    if (dial->config->client.preresolve)
        known_names_keep(&dial->memory->names, dial->look_up.host, dial->look_up.family, resolved);
    dial->look_up.done(dial, resolved);
}

static void resolve(struct dial *dial, const char *host, int family,
                    void (*done)(void *arg, const struct msg_resolved *resolved))
{
    struct msg_resolved known = {.count = 1};
    struct ip_addr *address = &known.addresses[0].addr;

    dial->look_up.host = host == dial->remote_name ? dial->link->remote : host; // no random label
    dial->look_up.family = family;
    dial->look_up.done = done;
    if ((ip_parse(address, host) == 0 && (family == AF_UNSPEC || family == ip_family(address))) ||
        known_names_find(&dial->memory->names, dial->look_up.host, family, &known)) {
        done(dial, &known);
    } else {
        management_set_state(dial->control->management, &(struct management_state){"RESOLVE"});
        request_resolve(dial->control, host, family, on_resolved, dial);
    }
}

static bool is_resolved(const struct msg_resolved *resolved, const char *host)
{
    if (!resolved->error && resolved->count > 0 && resolved->count <= RESOLVE_MAX_ADDRESSES)
        return true;
    log_error("RESOLVE: Cannot resolve host address: %s (%s)", host,
              resolved->error == ENOENT   ? "no such host"
              : resolved->error == EINVAL ? "not a valid name"
                                          : "no answer from a name server");
    return false;
}

static void relay_host_resolved(void *arg, const struct msg_resolved *resolved)
{
    struct dial *dial = arg;
    struct endpoint proxy = resolved->addresses[0];

    if (!is_resolved(resolved, dial->link->proxy.host)) {
        fail(dial, DIAL_UNRESOLVED);
        return;
    }
    proxy.port = dial->link->proxy.port;
    dial->ops->resolved(dial->arg, &proxy);
    call_proxy(dial, &proxy);
}

static void open_link(struct dial *dial)
{
    const struct endpoint *remote = remotes_address(&dial->memory->remotes);

    if (relays_udp(dial)) {
        resolve(dial, dial->link->proxy.host, AF_UNSPEC, relay_host_resolved);
        return;
    }
    dial->ops->resolved(dial->arg, remote);
    if (dial->link->transport == TRANSPORT_UDP)
        open_udp(dial, remote);
    else if (proxies_tcp(dial))
        call_proxy(dial, remote);
    else if (dial->link->transport == TRANSPORT_TCP_CLIENT)
        connect_to(dial, remote);
    else if (describe_socket(dial, SOCKET_TCP_LISTEN, remote))
        request_socket(dial->control, &dial->socket, listener_opened, dial);
}

// Through a TCP proxy, the addresses to try in turn are the proxy's.
static const char *first_hop(const struct dial *dial)
{
    return proxies_tcp(dial) ? dial->link->proxy.host : dial->remote_name;
}

static void first_hop_resolved(void *arg, const struct msg_resolved *resolved)
{
    struct dial *dial = arg;
    struct dial_memory *memory = dial->memory;
    struct remotes *remotes = &memory->remotes;

    if (is_resolved(resolved, first_hop(dial))) {
        remotes_set_addresses(remotes, resolved->addresses, resolved->count);
        for (unsigned i = 0; i < remotes->address_count; i++)
            remotes->addresses[i].port =
                proxies_tcp(dial) ? dial->link->proxy.port : dial->link->remote_port;
    } else if (memory->reached.port && memory->reached_connection == remotes_connection(remotes)) {
        log_notice("Trying its last address, %s", endpoint_text(&memory->reached).text);
        remotes_set_addresses(remotes, &memory->reached, 1);
        // Each try takes connect-timeout, which must not keep us from other remotes or from
        // leaving.
        if (resolved->error == ENOENT ||
            dial->control->config->client.resolv_retry != CONFIG_FOREVER)
            memory->reached = (struct endpoint){0};
    } else {
        fail(dial, DIAL_UNRESOLVED);
        return;
    }
    open_link(dial);
}

static void find_first_hop(struct dial *dial)
{
    if (dial->link->remote && !remotes_address(&dial->memory->remotes))
        resolve(dial, first_hop(dial), dial->link->family, first_hop_resolved);
    else
        open_link(dial);
}

static void local_resolved(void *arg, const struct msg_resolved *resolved)
{
    struct dial *dial = arg;

    if (is_resolved(resolved, dial->link->local)) {
        dial->locals = *resolved;
        find_first_hop(dial);
    } else {
        fail(dial, DIAL_UNRESOLVED);
    }
}

void dial_start(struct dial *dial)
{
    const struct endpoint *kept = &dial->memory->local;

    if (!dial->link->local)
        find_first_hop(dial);
    else if (dial->config->client.persist_local_ip && ip_is_set(&kept->addr))
        local_resolved(dial, &(struct msg_resolved){.count = 1, .addresses = {*kept}});
    else
        resolve(dial, dial->link->local, dial->link->family, local_resolved);
}

// ---- Life cycle ----

struct dial *dial_new(struct control *control, const struct config *config,
                      struct dial_memory *memory, const struct dial_ops *ops, void *arg)
{
    const char *remote = config->link.remote;
    struct dial *dial = malloc(sizeof(*dial));
    struct ip_addr numeric;

    if (!dial)
        control_out_of_memory();
    *dial = (struct dial){.control = control,
                          .config = config,
                          .link = &config->link,
                          .memory = memory,
                          .ops = ops,
                          .arg = arg,
                          .fd = -1};
    if (remote && config->client.remote_random_hostname && ip_parse(&numeric, remote) < 0)
        snprintf(dial->remote_name, sizeof(dial->remote_name), "%06x%06x.%s", arc4random() >> 8,
                 arc4random() >> 8, remote);
    else if (remote)
        snprintf(dial->remote_name, sizeof(dial->remote_name), "%s", remote);
    return dial;
}

void dial_free(struct dial *dial)
{
    if (!dial)
        return;
    request_cancel(dial->control, dial);
    ask_cancel(&dial->ask);
    if (dial->fd >= 0)
        close(release(dial));
    if (dial->socket.family && dial->socket.kind == SOCKET_UDP)
        udp_close(dial->control);
    else if (dial->socket.kind == SOCKET_TCP_LISTEN)
        ipc_send(dial->control->ipc, MSG_SOCKET_CLOSE, &dial->socket, sizeof(dial->socket));
    relay_free(dial->relay);
    if (dial->to_proxy)
        evbuffer_free(dial->to_proxy);
    free(dial->proxy);
    free(dial);
}

bool dial_allows(const struct dial *dial, const struct endpoint *from)
{
    const struct remotes *remotes = &dial->memory->remotes;
    bool any_port = dial->link->transport != TRANSPORT_UDP;

    for (unsigned i = 0; i < remotes->address_count; i++) {
        if (ip_equal(&from->addr, &remotes->addresses[i].addr) &&
            (any_port || from->port == remotes->addresses[i].port))
            return true;
    }
    return dial->link->may_float || !dial->link->remote;
}

const struct msg_socket_open *dial_socket(const struct dial *dial)
{
    return &dial->socket;
}

void dial_resume(struct dial *dial, const struct msg_socket_open *socket)
{
    dial->socket = *socket;
    if (socket->kind == SOCKET_UDP)
        udp_open(dial->control, &dial->socket, &udp_ops, dial);
    else if (socket->kind == SOCKET_TCP_LISTEN)
        request_socket(dial->control, &dial->socket, listener_opened, dial);
}

#include "supervisor/network/sockets.h"

#include <errno.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/util.h"
#include "common/wire.h"
#include "config/config.h"
#include "supervisor/network/resolver.h"

#define BIND_WAIT_MS 1000
#define LISTEN_BACKLOG 4096
#define LONG_LINK_MS 100
#define SMALL_UDP_BUFFER 200000 // a little under the kernel's default
#define DATA_BUFFER (2 << 20)   // holds every busy peer's sample, and a burst that has no lease yet

// Positions in the reuseport group, which follow the order of binding.
enum {
    FOR_CONTROL,
    FOR_DATAPLANE,
    FOR_PROBES, // nothing is steered to it
    FOR_MORE,   // a server's second worker, and so on
};

static int set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof(value)) < 0 ? -errno : 0;
}

static int get_option(int fd, int name)
{
    int value = 0;

    getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof(value)});
    return value;
}

static int close_with(int fd, int error)
{
    close(fd);
    return error;
}

static void set_buffer(int fd, int name, int size, bool warn)
{
    const char *directive = name == SO_SNDBUF ? "sndbuf" : "rcvbuf";
    int actual;

    if (fd < 0 || size <= 0)
        return;
    set_option(fd, SOL_SOCKET, name, size);
    // The kernel doubles the size, and spends about half on its own bookkeeping.
    actual = get_option(fd, name);
    // Whoever raises OpenVPN's buffer must not get less here than by saying nothing.
    if (name == SO_RCVBUF && size >= SMALL_UDP_BUFFER && actual < 2 * DATA_BUFFER &&
        get_option(fd, SO_TYPE) == SOCK_DGRAM)
        set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, DATA_BUFFER);
    if (warn && get_option(fd, SO_TYPE) == SOCK_STREAM)
        log_warning("WARNING: %s %d stops the kernel from sizing TCP's buffer, which caps the link "
                    "at about %lld Mbit/s over a round trip of %d ms; remove it",
                    directive, size, actual / 2 * 8LL / LONG_LINK_MS / 1000, LONG_LINK_MS);
    else if (warn && actual < SMALL_UDP_BUFFER)
        log_warning(
            "WARNING: %s %d is below the kernel's default. It drops bursts, and so caps the "
            "link, wherever packets take the socket; remove it",
            directive, size);
}

void sockets_set_buffers(const struct sockets *sockets, int sndbuf, int rcvbuf)
{
    const int fds[] = {sockets->data_fd, sockets->held[SOCKET_TCP_OUT].fd};

    for (size_t i = 0; i < ARRAY_SIZE(fds); i++) {
        set_buffer(fds[i], SO_SNDBUF, sndbuf, true);
        set_buffer(fds[i], SO_RCVBUF, rcvbuf, true);
    }
}

static int set_tunnel_options(int fd, const struct config *config, int family)
{
    const struct config_socket *options = &config->socket;
    int discovery = config->link.mtu_disc;

    if (discovery >= 0)
        set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, discovery);
    if (discovery >= 0 && family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, discovery);
    if (options->bind_dev && setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, options->bind_dev,
                                        (socklen_t)strlen(options->bind_dev)) < 0) {
        log_error("bind-dev %s: %s", options->bind_dev, strerror(errno));
        return -ENODEV;
    }
    return options->mark ? set_option(fd, SOL_SOCKET, SO_MARK, (int)options->mark) : 0;
}

static int new_socket(const struct msg_socket_open *request, int type)
{
    int fd = socket((int)request->family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    if (request->family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, request->ipv6_only != 0);
    if (type == SOCK_STREAM) {
        set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    } else if (request->family == AF_INET6) {
        set_option(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
    } else {
        set_option(fd, IPPROTO_IP, IP_PKTINFO, 1);
    }
    return fd;
}

// A child of a daemon that was just killed, or our own, may need a moment to let go of the port.
static int bind_to(int fd, const struct endpoint *local, int family)
{
    struct sockaddr_storage address = {.ss_family = (sa_family_t)family};
    socklen_t size = sizeof(struct sockaddr_in6);
    uint64_t deadline = clock_ms() + BIND_WAIT_MS;

    if (ip_is_set(&local->addr))
        size = endpoint_to_sockaddr(local, family, &address);
    else // the port is in the same place in both families
        ((struct sockaddr_in *)&address)->sin_port = htons(local->port);
    while (bind(fd, (struct sockaddr *)&address, size) < 0) {
        if (errno != EADDRINUSE || clock_ms() > deadline)
            return -errno;
        usleep(10000);
    }
    return 0;
}

static struct endpoint bound_address(int fd)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof(address);
    struct endpoint local = {0};

    if (getsockname(fd, (struct sockaddr *)&address, &size) == 0)
        endpoint_from_sockaddr(&local, &address, size);
    return local;
}

// Data packets go to the worker that their peer-id names, or with none to the first.
static int steer_data(int fd, bool static_key, unsigned workers)
{
    struct sock_filter by_header[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),
        BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, WIRE_OPCODE_SHIFT),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, WIRE_DATA_V2, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, WIRE_DATA_V1, 9, 0),
        BPF_STMT(BPF_RET | BPF_K, FOR_CONTROL),

        BPF_STMT(BPF_LD | BPF_W | BPF_LEN, 0),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, sizeof(uint32_t), 0, 6),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, WIRE_PEER_ID_NONE),
        BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, workers),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 2, 0),
        BPF_STMT(BPF_ALU | BPF_ADD | BPF_K, FOR_MORE - 1),
        BPF_STMT(BPF_RET | BPF_A, 0),

        BPF_STMT(BPF_RET | BPF_K, FOR_DATAPLANE),
    };
    struct sock_fprog program = {ARRAY_SIZE(by_header), by_header};

    if (static_key)
        program = (struct sock_fprog){1, &by_header[ARRAY_SIZE(by_header) - 1]};
    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof(program)) < 0
               ? -errno
               : 0;
}

// The first socket binds without SO_REUSEPORT and gains it afterwards. Otherwise a second daemon
// would join the first one's group, and fail nowhere.
static int open_member(const struct config *config, const struct msg_socket_open *request,
                       uint16_t port, bool first)
{
    struct endpoint local = request->local;
    int fd = new_socket(request, SOCK_DGRAM), family = (int)request->family, error;

    if (fd < 0)
        return fd;
    local.port = port;
    if (!first)
        set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
    if ((error = set_tunnel_options(fd, config, family)) || (error = bind_to(fd, &local, family)))
        return close_with(fd, error);
    set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
    return fd;
}

static void set_ample_buffer(int fd, const struct config_socket *options, bool warn)
{
    // Without the right to exceed net.core.rmem_max, it keeps the kernel's default.
    if (options->rcvbuf <= 0 && get_option(fd, SO_RCVBUF) < 2 * DATA_BUFFER)
        set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, DATA_BUFFER);
    set_buffer(fd, SO_RCVBUF, options->rcvbuf, warn);
}

static void set_data_buffers(int fd, const struct config_socket *options, bool warn)
{
    set_buffer(fd, SO_SNDBUF, options->sndbuf, warn);
    set_ample_buffer(fd, options, warn);
}

static int open_udp(struct sockets *sockets, const struct config *config,
                    const struct msg_socket_open *request)
{
    int fds[FOR_MORE], count = 0, error = 0;
    uint16_t port = request->local.port;

    for (; count < FOR_MORE && !error; count++) {
        fds[count] = open_member(config, request, port, count == FOR_CONTROL);
        error = fds[count] < 0 ? fds[count] : 0;
        port = bound_address(fds[FOR_CONTROL]).port;
    }
    if (!error)
        error = steer_data(fds[FOR_CONTROL], config->data.secret.data, 1);
    if (error) {
        while (count--)
            if (fds[count] >= 0)
                close(fds[count]);
        return error;
    }
    // The default holds the packets of a hundred handshakes, and each loss costs two seconds.
    set_ample_buffer(fds[FOR_CONTROL], &config->socket, false);
    set_data_buffers(fds[FOR_DATAPLANE], &config->socket, true);
    sockets->data_fd = fds[FOR_DATAPLANE];
    sockets->probe_fd = fds[FOR_PROBES];
    return fds[FOR_CONTROL];
}

void sockets_add_workers(struct sockets *sockets, const struct config *config, unsigned workers)
{
    const struct held_socket *first = &sockets->held[SOCKET_UDP];
    int error = 0, steering_error;

    if (sockets->data_fd < 0 || !config->server.enabled || sockets->more_count + 1 >= workers)
        return;
    while (!error && sockets->more_count + 1 < workers) {
        int fd = open_member(config, &first->request, first->local.port, false);

        if (fd < 0) {
            error = fd;
        } else {
            set_data_buffers(fd, &config->socket, false);
            sockets->more_fds[sockets->more_count++] = fd;
        }
    }
    steering_error = steer_data(first->fd, false, sockets->more_count + 1);
    if (error || steering_error)
        log_warning("Some workers have no UDP socket of their own: %s",
                    strerror(error ? -error : -steering_error));
}

struct udp_group sockets_udp_group(const struct sockets *sockets)
{
    struct udp_group group = {sockets->held[SOCKET_UDP].fd,
                              sockets->probe_fd,
                              (int)sockets->held[SOCKET_UDP].request.family,
                              sockets->held[SOCKET_UDP].local,
                              sockets->data_fd < 0 ? 0 : sockets->more_count + 1,
                              {sockets->data_fd}};

    memcpy(group.data_fds + 1, sockets->more_fds, sockets->more_count * sizeof(int));
    return group;
}

// Listens, or connects if the request has a remote address. `config` is NULL but for the tunnel.
static int open_tcp(const struct config *config, const struct msg_socket_open *request)
{
    bool connects = request->remote.port != 0;
    int fd = new_socket(request, SOCK_STREAM), family = (int)request->family;
    struct sockaddr_storage address;
    int error = 0;

    if (fd < 0)
        return fd;
    if (config) {
        error = set_tunnel_options(fd, config, family);
        set_buffer(fd, SO_SNDBUF, config->socket.sndbuf, true);
        set_buffer(fd, SO_RCVBUF, config->socket.rcvbuf, true);
    }
    if (!error && (!connects || request->local.port || ip_is_set(&request->local.addr)))
        error = bind_to(fd, &request->local, family);
    if (error)
        return close_with(fd, error);
    if (!connects)
        return listen(fd, LISTEN_BACKLOG) < 0 ? close_with(fd, -errno) : fd;

    socklen_t size = endpoint_to_sockaddr(&request->remote, family, &address);

    if (connect(fd, (struct sockaddr *)&address, size) < 0 && errno != EINPROGRESS)
        return close_with(fd, -errno);
    return fd;
}

static void remove_socket_file(const char *path)
{
    struct stat status;

    if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
        unlink(path);
}

static int open_unix(const struct config_management *management)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd, result;

    if (strlen(management->address) >= sizeof(address.sun_path))
        return -ENAMETOOLONG;
    memcpy(address.sun_path, management->address, strlen(management->address));
    fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    if (management->connect_out) {
        result = connect(fd, (struct sockaddr *)&address, sizeof(address));
    } else {
        // As in OpenVPN, the folder and management-client-user decide who may connect.
        mode_t mask = umask(0);

        remove_socket_file(address.sun_path);
        result = bind(fd, (struct sockaddr *)&address, sizeof(address));
        umask(mask);
        if (!result)
            result = listen(fd, 8);
    }
    return result < 0 ? close_with(fd, -errno) : fd;
}

static int open_service(struct endpoint address, bool connects)
{
    struct msg_socket_open request = {.family = (uint32_t)ip_family(&address.addr)};

    *(connects ? &request.remote : &request.local) = address;
    return open_tcp(NULL, &request);
}

static int open_management(const struct config_management *management, const struct ip_addr *tunnel)
{
    struct msg_resolved found = {.addresses = {{.addr = *tunnel}}};

    if (management->unix_socket)
        return open_unix(management);
    if (strcmp(management->address, "tunnel") == 0) {
        found.error = !ip_is_set(tunnel);
    } else {
        // IPv4 first: "localhost" means 127.0.0.1 to the tools that connect.
        resolver_look_up(&found, management->address, AF_INET, 0);
        if (found.error)
            resolver_look_up(&found, management->address, AF_INET6, 0);
    }
    if (found.error)
        return -EADDRNOTAVAIL;
    found.addresses[0].port = management->port;
    return open_service(found.addresses[0], management->connect_out);
}

static void log_failure(const struct config *config, const struct msg_socket_open *request,
                        const char *cause)
{
    const struct config_management *management = &config->management;

    if (request->kind == SOCKET_MANAGEMENT)
        log_error("MANAGEMENT: cannot open the socket on %s %u: %s", management->address,
                  management->port, cause);
    else if (request->kind == SOCKET_TCP_OUT)
        log_error("TCP: connect to %s failed: %s", endpoint_text(&request->remote).text, cause);
    else
        log_error("TCP/UDP: Socket bind failed on local address %s:%u: %s",
                  ip_is_set(&request->local.addr) ? ip_text(&request->local.addr).text : "*",
                  request->local.port, cause);
}

int sockets_open(struct sockets *sockets, const struct config *config,
                 const struct msg_socket_open *request, const struct ip_addr *tunnel)
{
    struct msg_socket_open listener = *request;
    int fd;

    sockets_close(sockets, request->kind);
    listener.remote = (struct endpoint){0};
    if (request->kind == SOCKET_UDP)
        fd = open_udp(sockets, config, request);
    else if (request->kind == SOCKET_MANAGEMENT)
        fd = open_management(&config->management, tunnel);
    else
        fd = open_tcp(config, request->kind == SOCKET_TCP_OUT ? request : &listener);
    if (fd < 0) {
        log_failure(config, request, strerror(-fd));
        return fd;
    }
    sockets->held[request->kind] = (struct held_socket){fd, false, *request, bound_address(fd)};
    return 0;
}

bool sockets_allows(const struct config *config, const struct msg_socket_open *request)
{
    bool port_known = request->local.port == 0;

    if (request->listener &&
        (!config->server.enabled || request->listener >= config->connections.count ||
         (request->kind != SOCKET_UDP && request->kind != SOCKET_TCP_LISTEN)))
        return false;
    if (request->kind == SOCKET_MANAGEMENT)
        return config->management.address;
    if (request->kind >= SOCKET_KIND_COUNT ||
        (request->family != AF_INET && request->family != AF_INET6))
        return false;
    // A server calls nobody but the owner of a shared port.
    if (request->kind == SOCKET_TCP_OUT &&
        (!request->remote.port ||
         (config->server.enabled && request->remote.port != config->server.port_share_port)))
        return false;
    for (unsigned i = 0; i < config->connections.count; i++)
        port_known |= config->connections.items[i].local_port == request->local.port;
    return port_known;
}

bool sockets_has(const struct sockets *sockets, const struct msg_socket_open *request)
{
    const struct held_socket *held = &sockets->held[request->kind];

    if (held->fd < 0 || request->kind == SOCKET_TCP_OUT)
        return false;
    if (held->inherited || request->kind == SOCKET_MANAGEMENT)
        return true;
    return request->local.port && endpoint_equal(&request->local, &held->request.local) &&
           request->family == held->request.family && request->ipv6_only == held->request.ipv6_only;
}

void sockets_init(struct sockets *sockets)
{
    *sockets = (struct sockets){.data_fd = -1, .probe_fd = -1};
    for (int kind = 0; kind < SOCKET_KIND_COUNT; kind++)
        sockets->held[kind].fd = -1;
}

void sockets_close(struct sockets *sockets, enum socket_kind kind)
{
    if (sockets->held[kind].fd >= 0)
        close(sockets->held[kind].fd);
    sockets->held[kind] = (struct held_socket){.fd = -1};
    if (kind == SOCKET_UDP && sockets->data_fd >= 0) {
        close(sockets->data_fd);
        close(sockets->probe_fd);
        while (sockets->more_count)
            close(sockets->more_fds[--sockets->more_count]);
        sockets->data_fd = sockets->probe_fd = -1;
    }
}

void sockets_free(struct sockets *sockets, const struct config *config)
{
    if (sockets->held[SOCKET_MANAGEMENT].fd >= 0 && config->management.unix_socket &&
        !config->management.connect_out)
        remove_socket_file(config->management.address);
    for (int kind = 0; kind < SOCKET_KIND_COUNT; kind++)
        sockets_close(sockets, kind);
}

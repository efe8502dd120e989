// What a tunnel tells the dataplane: its peer, keys, routes and TCP stream.
#include <errno.h>
#include <search.h>
#include <sys/param.h>
#include <unistd.h>

#include "control/protocol/negotiate.h"
#include "control/tunnel/internal.h"
#include "control/tunnel/tunnel.h"

// Birthday collisions in 64-bit blocks (SWEET32) become likely not far beyond this.
#define SMALL_BLOCK_REKEY_BYTES (UINT64_C(64) << 20)

static struct data_format format_of(const struct tunnel *tunnel)
{
    const struct config_data *data = &tunnel->config->data;
    bool can_compress = data->framing == FRAMING_LZO || data->framing == FRAMING_LZ4 ||
                        data->framing == FRAMING_LZ4_V2;

    return (struct data_format){
        .peer_id = tunnel->agreement.peer_id,
        .cipher = tunnel->agreement.cipher,
        .digest = (uint8_t)data->auth,
        .framing = (uint8_t)data->framing,
        .compress = can_compress && data->allow_compression == ALLOW_COMPRESSION_YES,
        .epoch = tunnel->agreement.epoch,
        .static_key = !tunnel->session,
    };
}

static void fill_rekey_limits(struct msg_peer *peer, const struct tunnel *tunnel)
{
    const struct config_tls *tls = &tunnel->config->tls;
    bool small_blocks = cipher_table[peer->format.cipher].block_size == 8;

    peer->rekey_seconds = session_params_swap_seconds(tunnel->params);
    peer->rekey_packets = (uint64_t)MAX(tls->reneg_packets, 0);
    peer->rekey_bytes = tls->reneg_bytes < 0 && small_blocks ? SMALL_BLOCK_REKEY_BYTES
                                                             : (uint64_t)MAX(tls->reneg_bytes, 0);
}

static void fill_settings(struct tunnel *tunnel)
{
    const struct config *config = tunnel->config;
    struct msg_peer *peer = &tunnel->peer;

    peer->may_float = !peer->stream && (config->link.may_float || !config->link.remote);
    peer->ping_seconds = (uint32_t)config->timers.ping;
    peer->max_learned = (uint32_t)config->server.max_routes_per_client;
    peer->vlan = config->tunnel.vlan_tagging ? (uint32_t)config->tunnel.vlan_pvid : 0;
    peer->block_ipv6 = config->tunnel.block_ipv6;
    peer->allow_recursion = config->tunnel.allow_recursive_routing;
    peer->takes_router = config->tunnel.tap && config->routes.gateway.kind == ADDRESS_DHCP;
    peer->shaper = (uint64_t)config->socket.shaper;
    peer->nat_count = MIN(config->tunnel.client_nat.count, MAX_NAT_RULES);
    for (unsigned i = 0; i < peer->nat_count; i++) {
        const struct config_nat *nat = &config->tunnel.client_nat.items[i];

        peer->nat[i] = (struct nat_rule){nat->network, nat->netmask, nat->alias, nat->destination};
    }
    if (tunnel->session)
        fill_rekey_limits(peer, tunnel);
    negotiate_sizes(peer, config);
}

void tunnel_attach(struct tunnel *tunnel, uint32_t slot, const struct agreement *agreement)
{
    struct tunnels *tunnels = tunnel->control->tunnels;

    if (++tunnels->last_generation == 0)
        tunnels->last_generation = 1;
    tunnel->agreement = *agreement;
    tunnel->peer.peer = (struct peer_ref){slot, tunnels->last_generation};
    tunnel->peer.format = format_of(tunnel);
    fill_settings(tunnel);
    tunnels->by_slot[slot] = tunnel;
    tunnel->attached = true;
    tunnel->heard_ms = tunnel->active_ms = clock_ms();
    ipc_send(tunnel->control->ipc, MSG_PEER_NEW, &tunnel->peer, sizeof(tunnel->peer));
    if (tunnel->session)
        session_agree(tunnel->session, agreement);
    tunnel_save(tunnel);
}

void tunnel_update(struct tunnel *tunnel)
{
    struct data_format format = tunnel->peer.format;

    tunnel_wake(tunnel);
    if (!tunnel->attached)
        return;
    fill_settings(tunnel);
    tunnel->peer.format = format;
    ipc_send(tunnel->control->ipc, MSG_PEER_SET, &tunnel->peer, sizeof(tunnel->peer));
}

void tunnel_detach(struct tunnel *tunnel)
{
    struct peer_ref peer = tunnel->peer.peer;

    if (!tunnel->attached)
        return;

    struct tunnel_traffic traffic = tunnel_traffic(tunnel);

    tunnel->bytes_received = traffic.bytes_received;
    tunnel->bytes_sent = traffic.bytes_sent;
    tunnel->attached = false;
    tunnel->control->tunnels->by_slot[peer.slot] = NULL;
    ipc_send(tunnel->control->ipc, MSG_PEER_DELETE, &peer, sizeof(peer));
}

struct tunnel *tunnel_find(const struct control *control, struct peer_ref peer)
{
    struct tunnel *tunnel =
        peer.slot < control->max_peers ? control->tunnels->by_slot[peer.slot] : NULL;

    return tunnel && tunnel->peer.peer.generation == peer.generation ? tunnel : NULL;
}

void tunnel_add_key(struct tunnel *tunnel, struct msg_key *key)
{
    key->key.peer = tunnel->peer.peer;
    tunnel->key_lost = false;
    ipc_send(tunnel->control->ipc, MSG_KEY_NEW, key, sizeof(*key));
}

void tunnel_send_key_ref(struct tunnel *tunnel, uint32_t type, uint32_t serial)
{
    struct key_ref key = {tunnel->peer.peer, serial};

    if (tunnel->attached)
        ipc_send(tunnel->control->ipc, type, &key, sizeof(key));
}

static void send_route(struct tunnel *tunnel, uint32_t type, const struct ip_prefix *prefix)
{
    struct msg_route route = {tunnel->peer.peer, *prefix};

    if (tunnel->attached)
        ipc_send(tunnel->control->ipc, type, &route, sizeof(route));
}

void tunnel_add_route(struct tunnel *tunnel, const struct ip_prefix *prefix)
{
    send_route(tunnel, MSG_ROUTE_ADD, prefix);
}

void tunnel_delete_route(struct tunnel *tunnel, const struct ip_prefix *prefix)
{
    send_route(tunnel, MSG_ROUTE_DELETE, prefix);
}

const struct peer_counters *tunnel_counters(const struct tunnel *tunnel)
{
    static const struct peer_counters none;
    const struct peer_counters *counters =
        &tunnel->control->counters->peers[tunnel->peer.peer.slot];

    return tunnel->attached && counters->generation == tunnel->peer.peer.generation ? counters
                                                                                    : &none;
}

struct tunnel_traffic tunnel_traffic(const struct tunnel *tunnel)
{
    const struct peer_counters *counters = tunnel_counters(tunnel);
    uint64_t last_data = counter_get(&counters->received.last_ms), now = clock_ms();

    return (struct tunnel_traffic){
        .bytes_received = tunnel->bytes_received + counter_get(&counters->received.wire.bytes),
        .bytes_sent = tunnel->bytes_sent + counter_get(&counters->sent.wire.bytes),
        .last_ms = MAX(tunnel->heard_ms, MIN(last_data, now)),
    };
}

// The tree holds pointers to each tunnel's `peer.stream`.
static int compare_streams(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;

    return (left > right) - (left < right);
}

int tunnel_index_stream(struct tunnel *tunnel)
{
    void **tree = &tunnel->control->tunnels->by_stream;

    return tsearch(&tunnel->peer.stream, tree, compare_streams) ? 0 : -ENOMEM;
}

struct tunnel *tunnel_find_stream(const struct control *control, uint32_t stream)
{
    uint32_t **node = tfind(&stream, &control->tunnels->by_stream, compare_streams);

    return node ? CONTAINER_OF(*node, struct tunnel, peer.stream) : NULL;
}

static int read_endpoints(struct msg_peer *peer, int fd)
{
    struct sockaddr_storage remote, local;
    socklen_t remote_size = sizeof(remote), local_size = sizeof(local);

    if (getpeername(fd, (struct sockaddr *)&remote, &remote_size) < 0 ||
        getsockname(fd, (struct sockaddr *)&local, &local_size) < 0)
        return -errno;
    if (endpoint_from_sockaddr(&peer->remote, &remote, remote_size) < 0)
        return -EAFNOSUPPORT;
    return endpoint_from_sockaddr(&peer->local, &local, local_size);
}

static uint32_t take_stream_number(struct control *control)
{
    uint32_t *last = &control->tunnels->last_stream;

    do
        ++*last;
    while (*last == 0 || tunnel_find_stream(control, *last));
    return *last;
}

int tunnel_use_stream(struct tunnel *tunnel, int fd)
{
    struct control *control = tunnel->control;
    int error = ip_is_set(&tunnel->peer.remote.addr) ? 0 : read_endpoints(&tunnel->peer, fd);

    // A queued descriptor is duplicated, and a failure to do so would break the channel.
    if (!error && ipc_is_congested(control->ipc))
        error = -ENOBUFS;
    if (!error) {
        struct msg_stream stream = {.stream = take_stream_number(control)};

        tunnel->peer.stream = stream.stream;
        error = tunnel_index_stream(tunnel);
        if (!error)
            error = ipc_send_message(control->ipc,
                                     &(struct ipc_message){MSG_STREAM_NEW, &stream, sizeof(stream),
                                                           .fds = &fd, .fd_count = 1});
    }
    close(fd);
    tunnel_wake(tunnel);
    return error;
}

void tunnel_close_stream(struct tunnel *tunnel)
{
    struct msg_stream stream = {.stream = tunnel->peer.stream};

    if (stream.stream &&
        tdelete(&stream.stream, &tunnel->control->tunnels->by_stream, compare_streams))
        ipc_send(tunnel->control->ipc, MSG_STREAM_CLOSE, &stream, sizeof(stream));
}

#include "supervisor/orders/status.h"

#include <sys/param.h>
#include <unistd.h>

#include "supervisor/paths/mirror.h"
#include "supervisor/paths/offload.h"
#include "supervisor/paths/paths.h"
#include "supervisor/scripts/relay.h"
#include "supervisor/supervisor.h"
#include "supervisor/watch/report.h"

static json_int_t number(const _Atomic uint64_t *counter)
{
    return (json_int_t)(counter_get(counter) & INT64_MAX);
}

static json_t *address_json(const struct ip_addr *addr)
{
    return ip_is_set(addr) ? json_string(ip_text(addr).text) : json_null();
}

static json_t *prefix_json(const struct ip_prefix *prefix)
{
    return ip_is_set(&prefix->addr) ? json_string(prefix_text(prefix).text) : json_null();
}

static json_t *endpoint_json(const struct endpoint *endpoint)
{
    return endpoint->port ? json_string(endpoint_text(endpoint).text) : json_null();
}

static json_t *traffic_json(const struct traffic *traffic)
{
    return json_pack("{sIsI}", "packets", number(&traffic->packets), "bytes",
                     number(&traffic->bytes));
}

static json_t *child_json(const struct child *child)
{
    return json_pack("{sosi}", "pid", child->pid ? json_integer(child->pid) : json_null(),
                     "restarts", (int)child->restarts);
}

static json_t *device_json(const struct supervisor *supervisor)
{
    const struct device *device = &supervisor->device;

    if (!device->plan || !device->tun.ifindex)
        return json_null();
    return json_pack("{sosbsisisoso}", "name", json_text(device->tun.name), "tap",
                     supervisor->config->tunnel.tap, "mtu", (int)device->plan->mtu, "queues",
                     (int)device->tun.queue_count, "address4", prefix_json(&device->plan->address4),
                     "address6", prefix_json(&device->plan->address6));
}

// The number after `option` in the last line that the server pushes for it, or 0.
static int pushed_number(const struct config *config, const char *option)
{
    size_t size = strlen(option);
    int value = 0;

    for (unsigned i = 0; i < config->server.push.count; i++)
        if (strncmp(config->server.push.items[i], option, size) == 0)
            value = (int)strtol(config->server.push.items[i] + size, NULL, 10);
    return value;
}

// The buffer sizes are those that were configured or pushed, and 0 where the kernel chooses.
static json_t *socket_json(const struct supervisor *supervisor)
{
    const struct config *config = supervisor->config;
    const struct msg_device *pushed = config->client.pull ? &supervisor->device.peer : NULL;
    bool udp = supervisor->sockets.data_fd >= 0;
    const struct held_socket *held =
        &supervisor->sockets.held[udp ? SOCKET_UDP : SOCKET_TCP_LISTEN];

    return json_pack("{sssosisisisi}", "transport",
                     udp || config->link.transport == TRANSPORT_UDP ? "udp" : "tcp", "local",
                     endpoint_json(&held->local), "sndbuf",
                     pushed && pushed->sndbuf ? pushed->sndbuf : config->socket.sndbuf, "rcvbuf",
                     pushed && pushed->rcvbuf ? pushed->rcvbuf : config->socket.rcvbuf,
                     "pushed_sndbuf", pushed_number(config, "sndbuf "), "pushed_rcvbuf",
                     pushed_number(config, "rcvbuf "));
}

static void add_traffic(struct traffic *sum, const struct traffic *more)
{
    traffic_add(sum, counter_get(&more->packets), counter_get(&more->bytes));
}

static json_t *worker_json(const struct supervisor *supervisor, unsigned index)
{
    const struct config_dataplane *settings = &supervisor->config->dataplane;
    const struct worker_counters *worker = &supervisor->counters->workers[index];
    struct traffic received = {0}, sent = {0};

    for (int way = 0; way < WAY_COUNT; way++) {
        add_traffic(&received, &worker->received[way]);
        add_traffic(&sent, &worker->sent[way]);
    }
    return json_pack(
        "{sosIsIsIsIsIsI}", "cpu",
        settings->cores.count ? json_integer(settings->cores.items[index]) : json_null(), "busy_ns",
        number(&worker->busy_ns), "sleeps", number(&worker->sleeps), "received_packets",
        number(&received.packets), "sent_packets", number(&sent.packets), "helped_packets",
        number(&worker->helped), "redone_packets", number(&worker->redone));
}

static void add_counters(json_t *status, const struct supervisor *supervisor)
{
    json_t *ways = json_object(), *drops = json_object(), *workers = json_array();
    struct worker_counters sum = {0};

    for (unsigned i = 0; i < supervisor->dataplane.worker_count; i++) {
        const struct worker_counters *worker = &supervisor->counters->workers[i];

        for (int way = 0; way < WAY_COUNT; way++) {
            add_traffic(&sum.received[way], &worker->received[way]);
            add_traffic(&sum.sent[way], &worker->sent[way]);
        }
        for (int drop = 0; drop < DROP_COUNT; drop++)
            counter_add(&sum.drops[drop], counter_get(&worker->drops[drop]));
        json_array_append_new(workers, worker_json(supervisor, i));
    }
    for (int way = 0; way < WAY_COUNT; way++)
        json_object_set_new(ways, way_names[way],
                            json_pack("{soso}", "received", traffic_json(&sum.received[way]),
                                      "sent", traffic_json(&sum.sent[way])));
    for (int drop = DROP_NONE + 1; drop < DROP_COUNT; drop++)
        json_object_set_new(drops, drop_names[drop].name, json_integer(number(&sum.drops[drop])));
    json_object_set_new(status, "ways", ways);
    json_object_set_new(status, "drops", drops);
    json_object_set_new(status, "workers", workers);
}

static json_t *health_json(const struct port_health *health)
{
    static const char *const bonds[] = {
        [BOND_ACTIVE_BACKUP] = "active-backup", [BOND_LACP] = "lacp"};
    const struct port_events *events = &health->events;
    json_t *devices = json_array();

    for (unsigned i = 0; i < health->count; i++) {
        const struct device_report *report = &health->devices[i].report;

        json_array_append_new(devices,
                              json_pack("{sosssbsb}", "name", json_text(health->devices[i].name),
                                        "state", health_condition_name(report->condition),
                                        "link_up", report->link_up, "active", report->active));
    }
    return json_pack("{ss?sosIsIsIsI}", "bond", bonds[health->devices->port->bond], "devices",
                     devices, "link_losses", (json_int_t)events->link_losses, "resets",
                     (json_int_t)events->resets, "unplugs", (json_int_t)events->unplugs,
                     "failovers", (json_int_t)events->failovers);
}

static json_t *ports_json(const struct paths *paths)
{
    json_t *ports = json_array();
    struct paths_port_status port;

    for (unsigned i = 0; paths && i < MAX_PORTS; i++) {
        if (!paths_port_status(paths, i, &port))
            continue;

        const struct port_health *health = mirror_health(paths, i);
        json_t *one = json_pack("{sisosssssbsisi}", "number", (int)i, "name", json_text(port.name),
                                "kind", port.kind, "mode", port.mode, "link_up", port.link_up,
                                "queues", (int)port.queue_count, "mtu", (int)port.mtu);

        if (health)
            json_object_update_new(one, health_json(health));
        json_array_append_new(ports, one);
    }
    return ports;
}

static json_t *offload_json(const struct paths *paths)
{
    json_t *interfaces = json_array();
    struct offload_status one;

    for (unsigned i = 0; paths && offload_status(paths, i, &one); i++)
        json_array_append_new(interfaces,
                              json_pack("{sosiso}", "interface", json_text(one.interface), "flows",
                                        (int)one.flows, "reason", json_text(one.reason)));
    return interfaces;
}

static json_t *path_json(const struct paths *paths, struct peer_ref peer)
{
    struct paths_peer_status path;

    if (!paths || !paths_peer_status(paths, peer, &path))
        path = (struct paths_peer_status){"none", "", "the dataplane is not running"};
    return json_pack("{sssososi}", "way", path.way, "interface", json_text(path.interface),
                     "reason", json_text(path.reason), "mtu", (int)path.mtu);
}

// The size, outer IP header included, of the largest packet that TCP inside the tunnel makes.
static unsigned full_packet(const struct supervisor *supervisor, const struct msg_peer *peer)
{
    const struct data_format *format = &peer->format;
    const struct cipher_info *cipher = &cipher_table[format->cipher];
    unsigned size = supervisor->device.plan ? supervisor->device.plan->mtu : 0;

    if (peer->mss)
        size = MIN(size, peer->mss + 40);
    size += supervisor->config->tunnel.tap ? 14 : 0;
    size += format->framing != FRAMING_NONE && format->framing < FRAMING_STUB_V2;
    if (format->fragment)
        size = MIN(size, format->fragment) + 4;
    size += format->static_key || format->epoch ? 8 : 4; // the packet id
    if (cipher->block_size)                              // padding and IV
        size = (size / cipher->block_size + 2) * cipher->block_size;
    size += cipher->aead ? 16 : digest_table[format->digest].size;
    if (!format->static_key)
        size += format->peer_id == WIRE_PEER_ID_NONE ? 1 : 4;
    return size + (ip_is_v4(&peer->remote.addr) ? 28 : 48);
}

static json_t *client_paths_json(const struct supervisor *supervisor)
{
    static const char *const ways[] = {"af_xdp", "dpdk", "socket", "tcp"};
    unsigned counts[ARRAY_SIZE(ways)] = {0};
    json_t *by_path = json_object();
    struct paths_peer_status path;
    const struct kept_peer *peer;

    for (uint32_t slot = 0; supervisor->paths && (peer = peers_next(&supervisor->peers, &slot));)
        if (paths_peer_status(supervisor->paths, peer->state.peer.peer, &path))
            for (size_t i = 0; i < ARRAY_SIZE(ways); i++)
                counts[i] += strcmp(path.way, ways[i]) == 0;
    for (size_t i = 0; i < ARRAY_SIZE(ways); i++)
        json_object_set_new(by_path, ways[i], json_integer(counts[i]));
    return by_path;
}

static json_t *client_json(const struct supervisor *supervisor, const struct kept_peer_state *state)
{
    static const struct peer_counters unused;
    const struct msg_peer *peer = &state->peer;
    const struct msg_peer_record *record = &state->record;
    const struct peer_counters *counters = &supervisor->counters->peers[peer->peer.slot];
    json_t *client = json_object();

    if (counters->generation != peer->peer.generation)
        counters = &unused;
    json_object_set_new(client, "peer_id", json_integer(peer->peer.slot));
    json_object_set_new(client, "client_id", json_integer((json_int_t)record->client_id));
    json_object_set_new(client, "common_name", json_text(record->common_name));
    json_object_set_new(client, "username", json_text(record->username));
    json_object_set_new(client, "remote", endpoint_json(&peer->remote));
    json_object_set_new(client, "local", endpoint_json(&peer->local));
    json_object_set_new(client, "address4", address_json(&record->address4));
    json_object_set_new(client, "address6", address_json(&record->address6));
    json_object_set_new(client, "connected_since", json_integer(record->connected_since));
    json_object_set_new(client, "cipher", json_string(cipher_table[peer->format.cipher].name));
    json_object_set_new(client, "mss", json_integer(peer->mss));
    json_object_set_new(client, "full_packet", json_integer(full_packet(supervisor, peer)));
    json_object_set_new(client, "keys", json_integer(state->last_serial));
    json_object_set_new(client, "received", traffic_json(&counters->received.wire));
    json_object_set_new(client, "sent", traffic_json(&counters->sent.wire));
    json_object_set_new(client, "path", path_json(supervisor->paths, peer->peer));
    return client;
}

static const char *role_of(const struct config *config)
{
    if (config->server.enabled)
        return "server";
    return config->client.pull ? "client" : "p2p";
}

static const char *state_of(const struct supervisor *supervisor)
{
    if (supervisor->ending || supervisor->stopping)
        return "stopping";
    if (!supervisor->control.has_run)
        return "starting";
    if (supervisor->control.phase != CONTROL_RUNNING || !supervisor->dataplane.running)
        return "recovering";
    if (supervisor->process->drain.rate)
        return supervisor->process->drain.done ? "drained" : "draining";
    return "running";
}

static json_t *drain_json(const struct drain *drain)
{
    if (!drain->rate)
        return json_null();
    return json_pack("{sisisb}", "rate", (int)drain->rate, "clients_at_start", (int)drain->clients,
                     "done", drain->done);
}

static json_t *export_json(const struct supervisor *supervisor)
{
    const struct config_server *server = &supervisor->config->server;
    const struct exports *exports = &supervisor->exports;
    json_t *addresses;

    if (!server->export_table)
        return json_null();
    addresses = json_array();
    for (unsigned i = 0; exports->announced && i < server->export_addresses.count; i++)
        json_array_append_new(addresses, address_json(&server->export_addresses.items[i].addr));
    return json_pack("{sisiso}", "table", server->export_table, "routes", (int)exports->route_count,
                     "addresses", addresses);
}

static json_t *scripts_json(const struct hook_relay *relay)
{
    struct hook_waits waits = hook_relay_waits(relay);

    if (!relay)
        return json_null();
    return json_pack("{sisisisIss?}", "parallel", (int)waits.parallel, "running",
                     (int)waits.running, "waiting", (int)waits.waiting, "login_wait_ms",
                     (json_int_t)waits.login_ms, "busiest", waits.busiest);
}

json_t *status_json(const struct supervisor *supervisor)
{
    const char *file = supervisor->config->process.config_file;
    json_t *status =
        json_pack("{sssisssosssIsI}", "version", PENSTOCK_VERSION, "pid", getpid(), "role",
                  role_of(supervisor->config), "config", file ? json_text(file) : json_null(),
                  "state", state_of(supervisor), "started",
                  (json_int_t)supervisor->process->start_time, "now_ms", (json_int_t)clock_ms());

    json_object_set_new(status, "processes",
                        json_pack("{sososo}", "control", child_json(&supervisor->control.child),
                                  "dataplane", child_json(&supervisor->dataplane.child), "hooks",
                                  child_json(&supervisor->scripts.child)));
    json_object_set_new(status, "device", device_json(supervisor));
    json_object_set_new(status, "socket", socket_json(supervisor));
    json_object_set_new(status, "export", export_json(supervisor));
    json_object_set_new(status, "drain", drain_json(&supervisor->process->drain));
    json_object_set_new(status, "scripts", scripts_json(supervisor->scripts.relay));
    watch_add_status(status, supervisor);
    add_counters(status, supervisor);
    json_object_set_new(status, "ports", ports_json(supervisor->paths));
    json_object_set_new(status, "flow_offload", offload_json(supervisor->paths));
    json_object_set_new(status, "handshakes", json_integer((json_int_t)supervisor->handshakes));
    json_object_set_new(status, "rekeys", json_integer((json_int_t)supervisor->rekeys));
    json_object_set_new(status, "client_paths", client_paths_json(supervisor));
    json_object_set_new(status, "client_count", json_integer(supervisor->peers.count));
    return status;
}

static json_t *with_clients(json_t *answer, const struct supervisor *supervisor,
                            const json_t *request)
{
    json_int_t from = json_integer_value(json_object_get(request, "from"));
    size_t limit = (size_t)json_integer_value(json_object_get(request, "limit"));
    uint32_t slot = (uint32_t)MIN(MAX(from, 0), UINT32_MAX);
    json_t *clients = json_array();
    const struct kept_peer *peer;

    while ((peer = peers_next(&supervisor->peers, &slot))) {
        if (limit && json_array_size(clients) == limit) {
            json_object_set_new(answer, "next", json_integer(slot - 1));
            break;
        }
        json_array_append_new(clients, client_json(supervisor, &peer->state));
    }
    json_object_set_new(answer, "clients", clients);
    return answer;
}

void command_status(struct supervisor *supervisor, struct order *call, const json_t *request)
{
    json_t *status = status_json(supervisor);

    if (!json_is_false(json_object_get(request, "clients")))
        status = with_clients(status, supervisor, request);
    call_answer(call, status);
}

void command_clients(struct supervisor *supervisor, struct order *call, const json_t *request)
{
    call_answer(call, with_clients(json_pack("{sI}", "now_ms", (json_int_t)clock_ms()), supervisor,
                                   request));
}

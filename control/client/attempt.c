#include <errno.h>
#include <event2/buffer.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/timer.h"
#include "control/client/client.h"
#include "control/client/saved.h"
#include "control/core/requests.h"
#include "control/protocol/admission.h"
#include "control/protocol/options.h"

static bool uses_tls(const struct attempt *attempt)
{
    return attempt->control->tls;
}

static const char *peer_name(const struct attempt *attempt)
{
    const struct tunnel *tunnel = attempt->tunnel;

    return tunnel && tunnel->session && attempt->authenticated
               ? session_peer(tunnel->session)->identity.common_name
               : NULL;
}

// ---- Getting connected ----

static void remember_address(struct attempt *attempt)
{
    struct dial_memory *memory = &attempt->client->memory;
    const struct endpoint *tried = remotes_address(&memory->remotes);
    const struct msg_peer *peer = &attempt->tunnel->peer;

    memory->reached = peer->stream && tried ? *tried : peer->remote;
    memory->reached_connection = remotes_connection(&memory->remotes);
}

static void check_connected(struct attempt *attempt)
{
    struct client *client = attempt->client;

    if (attempt->connected || !attempt->authenticated || !attempt->keyed ||
        !attempt->device_asked || attempt->device_answers || client->greetings)
        return;
    attempt->connected = true;
    client->advance = ADVANCE_NONE;
    remotes_succeeded(&client->memory.remotes);
    remember_address(attempt);
    frontend_connected(attempt);
    if (!attempt->resumed)
        log_notice("Initialization Sequence Completed%s",
                   attempt->route_errors ? " With Errors" : "");
    attempt->resumed = false;
}

static void device_ready(void *arg, const struct msg_device_ready *ready)
{
    struct attempt *attempt = arg;

    if (ready->error) {
        attempt->client->has_device = false;
        client_give_up(attempt->client, 1, "init_instance");
        return;
    }
    attempt->device_answers--;
    attempt->route_errors = ready->route_errors;
    if (attempt->device_outdated)
        attempt_change_device(attempt);
    check_connected(attempt);
}

static void ask_for_device(struct attempt *attempt)
{
    const struct endpoint *remote = attempt->first_hop.port ? &attempt->first_hop : NULL;

    attempt->device_answers++;
    request_device(attempt->control, attempt->config, remote, peer_name(attempt), device_ready,
                   attempt);
}

void attempt_open_device(struct attempt *attempt)
{
    if (attempt->device_asked)
        return;
    attempt->device_asked = attempt->client->has_device = true;
    frontend_device_asked(attempt);
    ask_for_device(attempt);
}

// One request at a time, however fast the updates come.
void attempt_change_device(struct attempt *attempt)
{
    attempt->device_outdated = attempt->device_answers;
    if (attempt->device_outdated)
        return;
    attempt->connected = attempt->resumed = attempt->device_asked = false;
    attempt_open_device(attempt);
}

// Under a static key the packet that shows the peer is itself data, so it must find the hold there.
static void describe_link(struct client *client)
{
    const struct attempt *attempt = client->attempt;
    struct msg_device_link link = {attempt && attempt->authenticated};

    if (client->greetings)
        link.hold = HOLD_ALL;
    else if (!client->control->tls && !link.peer_is_there &&
             hooks_want(client->control->hooks, HOOK_IPCHANGE))
        link.hold = HOLD_INBOUND;
    ipc_send(client->control->ipc, MSG_DEVICE_LINK, &link, sizeof(link));
}

static const char *family_name(const struct endpoint *endpoint)
{
    return ip_is_v4(&endpoint->addr) ? "AF_INET" : "AF_INET6";
}

static void greeted(void *arg, bool accepted, const char *text)
{
    struct client *client = arg;

    client->greetings--;
    describe_link(client);
    if (client->attempt)
        check_connected(client->attempt);
}

static void run_ipchange(struct attempt *attempt, bool is_new)
{
    struct tunnel *tunnel = attempt->tunnel;
    const struct endpoint *remote = &tunnel->peer.remote;
    char argument[96];
    struct hook_request request = {HOOK_IPCHANGE, .arguments = {argument},
                                   .done = is_new ? greeted : NULL, .arg = attempt->client};

    if (!hooks_want(tunnel->control->hooks, HOOK_IPCHANGE))
        return;
    snprintf(argument, sizeof(argument), "[%s]%s %u", family_name(remote),
             ip_text(&remote->addr).text, remote->port);
    variables_add_endpoint(&tunnel->variables, "trusted", remote);
    if (tunnel_run_hook(tunnel, &request) && is_new)
        attempt->client->greetings++;
}

void attempt_peer_authenticated(struct attempt *attempt)
{
    struct address_text remote = endpoint_text(&attempt->tunnel->peer.remote);
    const char *family = family_name(&attempt->tunnel->peer.remote);
    bool routes_wait =
        attempt->config->routes.delay && attempt->device_asked && !attempt->authenticated;

    attempt->authenticated = true;
    event_del(attempt->patience);
    if (peer_name(attempt))
        log_notice("[%s] Peer Connection Initiated with [%s]%s", peer_name(attempt), family,
                   remote.text);
    else
        log_notice("Peer Connection Initiated with [%s]%s", family, remote.text);
    run_ipchange(attempt, true);
    describe_link(attempt->client);
    tunnel_save(attempt->tunnel);
    if (attempt->config->client.pull)
        return;
    if (!attempt->first_hop.port && (routes_wait || !attempt->device_asked))
        attempt->first_hop = attempt->tunnel->peer.remote;
    if (routes_wait)
        ask_for_device(attempt);
    attempt_open_device(attempt);
    check_connected(attempt);
}

// A caller waits connect-timeout for a first answer. A listener has no tunnel to time ping-exit.
static void patience_over(evutil_socket_t fd, short events, void *arg)
{
    struct attempt *attempt = arg;
    const struct config_link *link = &attempt->config->link;

    if (attempt->tunnel && (!uses_tls(attempt) || tunnel_traffic(attempt->tunnel).bytes_received))
        return;
    if (!link->remote || link->transport == TRANSPORT_TCP_SERVER) {
        log_notice("Inactivity timeout (--ping-exit), exiting");
        client_give_up(attempt->client, 0, "ping-exit");
    } else if (!attempt->tunnel || attempt->config->tls.client) {
        log_notice("Server poll timeout, restarting");
        client_retry(attempt->client, "server_poll");
    }
}

// ---- The tunnel's callbacks ----

static void note_answer(struct attempt *attempt)
{
    if (!attempt->answered && !attempt->authenticated)
        frontend_state(attempt->control, "AUTH", NULL);
    attempt->answered = true;
}

static void on_certificate(struct tunnel *tunnel, uint32_t handshake)
{
    struct attempt *attempt = tunnel->owner;

    note_answer(attempt);
    if (attempt->config->client.pull)
        pull_certificate(attempt, handshake);
    else
        tunnel_verdict(tunnel, handshake, true);
}

static void on_login(struct tunnel *tunnel, uint32_t handshake)
{
    struct attempt *attempt = tunnel->owner;

    if (tunnel->attached)
        tunnel_verdict(tunnel, handshake, true);
    else if (attempt->config->client.pull)
        pull_login(attempt, handshake);
    else
        p2p_login(attempt, tunnel, handshake);
}

static void on_message(struct tunnel *tunnel, const char *text)
{
    struct attempt *attempt = tunnel->owner;

    if (tunnel != attempt->tunnel || tunnel->leaving)
        return;
    if (attempt->config->client.pull)
        pull_message(attempt, text);
    else
        p2p_message(attempt, text);
}

static void on_key_ready(struct tunnel *tunnel, uint32_t serial)
{
    struct attempt *attempt = tunnel->owner;

    attempt->keyed = true;
    check_connected(attempt);
}

static void on_key_used(struct tunnel *tunnel, uint32_t serial)
{
    struct attempt *attempt = tunnel->owner;

    // With a static key, only data shows that the peer is there. Where it is may be told next.
    if (!attempt->authenticated && tunnel->peer.remote.port)
        attempt_peer_authenticated(attempt);
}

static void on_moved(struct tunnel *tunnel, const struct endpoint *before)
{
    struct attempt *attempt = tunnel->owner;

    if (!attempt->authenticated) {
        attempt_peer_authenticated(attempt);
        return;
    }
    log_notice("The peer has moved from %s to %s", endpoint_text(before).text,
               endpoint_text(&tunnel->peer.remote).text);
    remember_address(attempt);
    run_ipchange(attempt, false);
}

static int on_save(struct tunnel *tunnel, struct msg_peer_record *record,
                   struct codec_memory *memory, struct codec_bytes *out)
{
    struct attempt *attempt = tunnel->owner;
    const struct remotes *remotes = &attempt->client->memory.remotes;
    const struct config_tunnel *config = &attempt->config->tunnel;
    struct saved_attempt saved = {
        .connection = remotes_connection(remotes),
        .authenticated = attempt->authenticated,
        .first_hop = attempt->first_hop,
        .socket = *dial_socket(attempt->dial),
        .hook_client = tunnel->hook_client,
        .pushed = (const char *)evbuffer_pullup(attempt->pushed, -1),
        .pushed_size = evbuffer_get_length(attempt->pushed),
    };

    if (remotes_address(remotes))
        saved.address = *remotes_address(remotes);
    record->connected_since = time(NULL) - (time_t)((clock_ms() - tunnel->started_ms) / SECOND_MS);
    record->address4 = config->ifconfig_local;
    record->address6 = config->ifconfig_ipv6_local.addr;
    if (peer_name(attempt))
        snprintf(record->common_name, sizeof(record->common_name), "%.127s", peer_name(attempt));
    return codec_encode(memory, &attempt_format, &saved, out);
}

static void on_ended(struct tunnel *tunnel, enum tunnel_end why)
{
    struct attempt *attempt = tunnel->owner;
    struct client *client = attempt->client;
    bool tls_error = why == TUNNEL_HANDSHAKE_TIMEOUT || why == TUNNEL_HANDSHAKE_FAILED;

    if (tls_error && attempt->config->tls.exit_on_failure && !client->leaving &&
        (tunnel == attempt->tunnel || !attempt->authenticated))
        client_give_up(client, 0, tunnel_end_name(why));
    else if (tunnel != attempt->tunnel)
        p2p_drop_caller(attempt, tunnel);
    else if (client->leaving)
        client_tunnel_left(client);
    else if (why == TUNNEL_STREAM_CLOSED && !attempt->authenticated &&
             attempt->config->link.transport == TRANSPORT_TCP_SERVER)
        p2p_drop_caller(attempt, tunnel); // a stranger must not be able to restart us
    else if (why == TUNNEL_PING_EXIT || why == TUNNEL_INACTIVE || why == TUNNEL_SESSION_TIMEOUT)
        control_stop(attempt->control, 0, tunnel_end_name(why)); // which takes leave of the peer
    else
        client_retry(client, tunnel_end_name(why));
}

// Plugins keep a context for each number, which ends with its tunnel. The clock keeps this
// process's numbers above those of any that it replaces.
static uint64_t next_hook_client(struct client *client)
{
    if (!client->last_hook_client)
        client->last_hook_client = clock_ms() << 16;
    return ++client->last_hook_client;
}

struct tunnel *attempt_new_tunnel(struct attempt *attempt)
{
    static const struct tunnel_ops ops = {
        .certificate = on_certificate,
        .login = on_login,
        .message = on_message,
        .key_ready = on_key_ready,
        .key_used = on_key_used,
        .moved = on_moved,
        .save = on_save,
        .ended = on_ended,
    };
    struct tunnel *tunnel = tunnel_new(attempt->control, attempt->config, &ops, attempt);

    if (!tunnel)
        control_out_of_memory();
    tunnel->hook_client = next_hook_client(attempt->client);
    return tunnel;
}

// ---- The dial's callbacks ----

static void on_resolved(void *arg, const struct endpoint *remote)
{
    struct attempt *attempt = arg;

    attempt->client->unresolved_since = 0;
    if (remote)
        attempt->first_hop = *remote;
    if (!attempt->config->client.pull && !attempt->config->hooks.up_delay)
        attempt_open_device(attempt);
}

// The host may have joined another network since the configuration was read, or its first.
static void renew_peer_info(struct attempt *attempt)
{
    attempt->config->own_mac = requests_own_mac(attempt->control);
    free((char *)attempt->params.info);
    attempt->params.info = peer_info_build(attempt->config);
    if (!attempt->params.info)
        control_out_of_memory();
}

static void greet_peer(struct attempt *attempt)
{
    if (uses_tls(attempt) && requests_own_mac(attempt->control))
        renew_peer_info(attempt);
    if (!uses_tls(attempt))
        static_key_use(attempt);
    else if (tunnel_connect(attempt->tunnel, &attempt->params) < 0)
        client_retry(attempt->client, "tls-error");
    else
        frontend_state(attempt->control, "WAIT", NULL);
}

static void on_bound(void *arg, const struct endpoint *remote, const struct endpoint *local)
{
    struct attempt *attempt = arg;

    if (attempt->tunnel || (!remote && uses_tls(attempt)))
        return;
    attempt->tunnel = attempt_new_tunnel(attempt);
    tunnel_use_udp(attempt->tunnel, remote, local);
    greet_peer(attempt);
}

static void on_receive(void *arg, const struct control_datagram *datagram)
{
    struct attempt *attempt = arg;
    int error;

    if (!dial_allows(attempt->dial, &datagram->from))
        return;
    error = attempt->tunnel ? tunnel_receive(attempt->tunnel, datagram) : -ESRCH;
    if (error == 0)
        note_answer(attempt);
    else if (error == -ESRCH && !attempt->config->client.pull)
        p2p_receive(attempt, datagram);
}

static void on_relayed(void *arg, int fd, const struct endpoint *remote,
                       const struct endpoint *local)
{
    struct attempt *attempt = arg;
    int error;

    attempt->tunnel = attempt_new_tunnel(attempt);
    if (remote)
        tunnel_use_udp(attempt->tunnel, remote, local);
    error = tunnel_use_stream(attempt->tunnel, fd);
    if (error < 0) {
        log_error("Cannot use the connection: %s", strerror(-error));
        client_retry(attempt->client, "connection-reset");
    } else {
        greet_peer(attempt);
    }
}

static void on_connected(void *arg, int fd)
{
    on_relayed(arg, fd, NULL, NULL);
}

static void on_accepted(void *arg, int fd)
{
    p2p_accept_stream(arg, fd);
}

static void on_failed(void *arg, enum dial_failure why)
{
    struct attempt *attempt = arg;

    if (why == DIAL_UNRESOLVED)
        client_name_unresolved(attempt->client);
    else if (why == DIAL_FATAL)
        client_give_up(attempt->client, 1, "init_instance");
    else
        client_retry(attempt->client, "connection-failed");
}

// ---- Life cycle ----

static void open_dial(struct attempt *attempt)
{
    static const struct dial_ops ops = {
        .resolved = on_resolved,
        .bound = on_bound,
        .receive = on_receive,
        .connected = on_connected,
        .accepted = on_accepted,
        .relayed = on_relayed,
        .failed = on_failed,
    };

    attempt->dial =
        dial_new(attempt->control, attempt->config, &attempt->client->memory, &ops, attempt);
}

struct attempt *attempt_new(struct client *client, unsigned connection)
{
    struct control *control = client->control;
    struct attempt *attempt = calloc(1, sizeof(*attempt));

    if (!attempt)
        control_out_of_memory();
    attempt->client = client;
    attempt->control = control;
    attempt->own = config_copy(control->config, connection);
    attempt->patience = evtimer_new(control->base, patience_over, attempt);
    attempt->pushed = evbuffer_new();
    attempt->amendments = evbuffer_new();
    if (!attempt->own || !attempt->patience || !attempt->pushed || !attempt->amendments)
        control_out_of_memory();
    frontend_apply_choice(client, &attempt->own->link);
    attempt->config = config_copy(attempt->own, UINT_MAX);
    if (!attempt->config)
        control_out_of_memory();
    if (uses_tls(attempt) && session_params_init(&attempt->params, attempt->config) < 0) {
        attempt_free(attempt);
        return NULL;
    }
    attempt->params.tls = control->tls;
    attempt->params.threads = control->threads;
    attempt->params.wake = tunnel_wake;
    return attempt;
}

void attempt_free(struct attempt *attempt)
{
    if (!attempt)
        return;
    request_cancel(attempt->control, attempt);
    if (attempt->replay_timer)
        static_key_persist_replay(attempt);
    tunnel_free(attempt->tunnel);
    for (unsigned i = 0; i < MAX_CALLERS; i++)
        tunnel_free(attempt->callers[i]);
    dial_free(attempt->dial);
    if (attempt->admission)
        admission_free(attempt->admission);
    limits_free(attempt->limits);
    session_params_clear(&attempt->params);
    timer_free(attempt->patience);
    timer_free(attempt->push_timer);
    timer_free(attempt->replay_timer);
    evbuffer_free(attempt->pushed);
    evbuffer_free(attempt->amendments);
    config_free(attempt->config);
    config_free(attempt->own);
    free(attempt);
}

void attempt_start(struct attempt *attempt)
{
    const struct config *config = attempt->config;

    open_dial(attempt);
    describe_link(attempt->client);
    if (attempt->resumed) {
        if (attempt->authenticated || !config->hooks.up_delay)
            attempt_open_device(attempt);
        attempt->resumed = attempt->authenticated;
        static_key_persist_replay(attempt);
        if (config->client.pull)
            pull_resume(attempt);
        dial_resume(attempt->dial, &attempt->socket);
        return;
    }
    if (config->link.remote && config->link.transport != TRANSPORT_TCP_SERVER)
        timer_set_in(attempt->patience, config->link.connect_timeout * SECOND_MS);
    else if (config->timers.ping_exit && !config->timers.ping_timer_rem)
        timer_set_in(attempt->patience, config->timers.ping_exit * SECOND_MS);
    dial_start(attempt->dial);
}

int attempt_restore(struct client *client, const struct tunnel_saved *record)
{
    struct saved_attempt saved = {0};
    struct remotes *remotes = &client->memory.remotes;
    struct attempt *attempt;

    if (codec_decode(record->memory, &attempt_format, &saved, record->role) < 0 ||
        !remotes_select(remotes, saved.connection))
        return -EINVAL;
    // The relay through a SOCKS proxy went with the process that ran it.
    if (saved.socket.kind == SOCKET_UDP && record->restore->peer.stream)
        return -ENOTCONN;
    if (update_was_cut_short(saved.pushed, saved.pushed_size))
        return -EINPROGRESS;
    attempt = client->attempt = attempt_new(client, saved.connection);
    if (!attempt || pull_apply(attempt, saved.pushed, saved.pushed_size))
        return -EINVAL;
    remotes_set_addresses(remotes, &saved.address, saved.address.port ? 1 : 0);
    attempt->resumed = attempt->keyed = attempt->pulled = true;
    attempt->authenticated = saved.authenticated;
    attempt->first_hop = saved.first_hop;
    attempt->socket = saved.socket;
    attempt->tunnel = attempt_new_tunnel(attempt);
    attempt->tunnel->hook_client = saved.hook_client;
    return tunnel_restore(attempt->tunnel, uses_tls(attempt) ? &attempt->params : NULL, record);
}

// An instance's life, the indexes that find it, and its answers to its tunnel.
#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "control/core/states.h"
#include "control/server/server.h"
#include "state/shared.h"

#define ID_BLOCK 1024

// Each tree holds pointers to the field that it is ordered by.
static int compare_addresses(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct endpoint));
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static int compare_ids(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

    return (left > right) - (left < right);
}

struct instance *instance_at(void *const *tree, const struct endpoint *address)
{
    void **node = tfind(address, tree, compare_addresses);

    return node ? CONTAINER_OF(*node, struct instance, address) : NULL;
}

static void unfile_address(struct instance *instance)
{
    if (instance->address_tree)
        tdelete(&instance->address, instance->address_tree, compare_addresses);
    instance->address_tree = NULL;
}

int instance_file_address(struct instance *instance, void **tree)
{
    struct instance *other;

    unfile_address(instance);
    other = instance_at(tree, &instance->address);
    if (other)
        instance_close(other, REASON_RECONNECTED);
    if (!tsearch(&instance->address, tree, compare_addresses))
        return -ENOMEM;
    instance->address_tree = tree;
    return 0;
}

struct instance *instance_by_id(const struct server *server, uint64_t id)
{
    void **node = tfind(&id, &server->by_id, compare_ids);

    return node ? CONTAINER_OF(*node, struct instance, id) : NULL;
}

int instance_take_name(struct instance *instance)
{
    void **tree = &instance->server->by_name, **node;

    if (instance->config->server.duplicate_cn || !*instance->common_name)
        return 0;
    node = tfind(&instance->common_name, tree, compare_names);
    if (node) {
        log_notice("MULTI: new connection by client '%s' will cause previous active sessions by "
                   "this client to be dropped. Use --duplicate-cn to let them share the name.",
                   instance->common_name);
        instance_close(CONTAINER_OF(*node, struct instance, common_name), REASON_REPLACED);
    }
    instance->holds_name = tsearch(&instance->common_name, tree, compare_names);
    return instance->holds_name ? 0 : -ENOMEM;
}

// A stranger's lines start with its address alone, which is what fail2ban looks for.
void instance_update_log_name(struct instance *instance)
{
    bool named = instance->holds_name || instance->admitted;
    char name[TUNNEL_NAME_SIZE];

    snprintf(name, sizeof(name), "%.64s%s%.46s:%u", named ? instance->common_name : "",
             named ? "/" : "", ip_text(&instance->address.addr).text, instance->address.port);
    tunnel_set_name(instance->tunnel, name);
}

static void stop_calling(struct instance *instance)
{
    struct server *server = instance->server;

    if (!instance->calling)
        return;
    instance->calling = false;
    TAILQ_REMOVE(&server->callers, instance, next_caller);
    limits_return_handshake(server->limits, &instance->address.addr);
}

int instance_admit(struct instance *instance, uint32_t slot)
{
    struct server *server = instance->server;

    stop_calling(instance);
    instance->admitted = true;
    server->slots[slot] = true;
    server->client_count++;
    instance_update_log_name(instance);
    if (instance->tunnel->peer.stream)
        return 0;
    return instance_file_address(instance, &server->clients_by_address);
}

static void retire(struct instance *instance, enum end_reason why)
{
    struct server *server = instance->server;

    if (instance->retired)
        return;
    instance->retired = true;
    visits_note_end(instance, why);
    login_cancel(instance);
    scripts_disconnect(instance);
    routes_release(instance);
    addresses_release(instance);
    if (instance->holds_name)
        tdelete(&instance->common_name, &server->by_name, compare_names);
    tdelete(&instance->id, &server->by_id, compare_ids);
    if (instance->admitted) {
        server->slots[instance->tunnel->peer.peer.slot] = false;
        server->client_count--;
    }
    event_del(instance->timer);
}

void instance_close(struct instance *instance, enum end_reason why)
{
    if (!instance->tunnel)
        return;
    if (instance->calling && instance->proven)
        limits_note_failure(instance->server->limits, &instance->address.addr, clock_ms());
    retire(instance, why);
    stop_calling(instance);
    unfile_address(instance);
    timer_free(instance->listening);
    if (instance->socket >= 0)
        close(instance->socket);
    tunnel_free(instance->tunnel);
    instance->tunnel = NULL;
    timer_set_in(instance->timer, 0);
}

void instance_dismiss(struct instance *instance, enum end_reason why, const char *message)
{
    if (!instance->tunnel)
        return;
    if (!instance->retired)
        log_info("%sSENT CONTROL: '%s'", instance->tunnel->name, message);
    tunnel_dismiss(instance->tunnel, message);
    retire(instance, why);
}

void instance_destroy(struct instance *instance)
{
    instance_close(instance, REASON_NONE);
    TAILQ_REMOVE(&instance->server->instances, instance, next);
    event_free(instance->timer);
    config_free(instance->config);
    free(instance->common_name);
    free(instance->username);
    free(instance->granted);
    free(instance);
}

static void on_timer(evutil_socket_t fd, short events, void *argument)
{
    struct instance *instance = argument;
    struct server *server = instance->server;

    if (instance->tunnel) {
        passwords_renew_token(instance);
        return;
    }
    instance_destroy(instance);
    server_note_departure(server);
}

static void on_login(struct tunnel *tunnel, uint32_t attempt)
{
    login_begin(tunnel->owner, attempt);
}

static void push_when_due(struct instance *instance)
{
    if (instance->push_wanted && instance->tunnel->has_key && !instance->pushed)
        pushes_send(instance);
}

static void on_message(struct tunnel *tunnel, const char *text)
{
    struct instance *instance = tunnel->owner;

    if (strcmp(text, "PUSH_REQUEST") == 0) {
        instance->push_wanted = true;
        push_when_due(instance);
    } else if (strncmp(text, "CR_RESPONSE,", strlen("CR_RESPONSE,")) == 0) {
        passwords_take_response(instance, text + strlen("CR_RESPONSE,"));
    } else {
        server_complain(instance->server, "%sWARNING: Received unknown control message: %.40s",
                        tunnel->name, text);
    }
}

static void on_key_ready(struct tunnel *tunnel, uint32_t serial)
{
    if (serial == 1)
        push_when_due(tunnel->owner);
    else
        passwords_renew_token(tunnel->owner);
}

// A stock client whose renegotiation has timed out makes a new session on the same socket, and yet
// sends under its old key for another `hand-window`. That key went with its earlier instance.
static void on_unreadable(struct tunnel *tunnel)
{
    struct instance *instance = tunnel->owner;

    if (!instance->is_sequel)
        return;
    log_notice("%sThe client still sends under the key of its last session: asking it to restart",
               tunnel->name);
    instance_dismiss(instance, REASON_HANDSHAKE_TIMEOUT, "RESTART,[P]");
}

static void on_moved(struct tunnel *tunnel, const struct endpoint *before)
{
    struct instance *instance = tunnel->owner;

    log_info("peer %u (%s) floated from %s to %s", tunnel->peer.peer.slot, instance->common_name,
             endpoint_text(before).text, endpoint_text(&tunnel->peer.remote).text);
    unfile_address(instance);
    instance->address = tunnel->peer.remote;
    instance_update_log_name(instance);
    scripts_describe(instance);
    scripts_account(instance);
    if (instance_file_address(instance, &instance->server->clients_by_address) < 0)
        instance_close(instance, REASON_INTERNAL);
}

// Only a client's own earlier life gives way. Anybody can forge a source address.
static bool may_displace(struct tunnel *tunnel, const struct endpoint *wanted)
{
    struct instance *instance = tunnel->owner;
    struct instance *other = instance_at(&instance->server->clients_by_address, wanted);

    if (!other || other == instance)
        return true;

    const struct identity *ours = &session_peer(tunnel->session)->identity;
    const struct identity *theirs = &session_peer(other->tunnel->session)->identity;

    if (memcmp(ours->chain_digest, theirs->chain_digest, sizeof(ours->chain_digest)) != 0 ||
        memcmp(ours->username_digest, theirs->username_digest, sizeof(ours->username_digest)) !=
            0) {
        server_complain(instance->server,
                        "%sDisallow float to an address taken by another client %s", tunnel->name,
                        other->tunnel->name);
        return false;
    }
    instance_close(other, REASON_RECONNECTED);
    return true;
}

static void on_kick(struct tunnel *tunnel, bool halt)
{
    log_notice("%sDisconnected by the operator", tunnel->name);
    instance_dismiss(tunnel->owner, REASON_KICKED, halt ? "HALT" : "RESTART");
}

static void on_ended(struct tunnel *tunnel, enum tunnel_end why)
{
    struct instance *instance = tunnel->owner;
    bool exiting = why == TUNNEL_PING_EXIT || why == TUNNEL_INACTIVE || why == TUNNEL_PEER_EXIT ||
                   why == TUNNEL_SESSION_TIMEOUT;

    if (why == TUNNEL_REVOKED) {
        instance_dismiss(instance, visits_reason_of(instance, why), "RESTART");
        return;
    }
    if (instance->admitted && !instance->retired)
        log_notice("%s%s[soft,%s] received, client-instance %s", tunnel->name,
                   exiting ? "SIGTERM" : "SIGUSR1", tunnel_end_name(why),
                   exiting ? "exiting" : "restarting");
    else if (why == TUNNEL_STREAM_CLOSED)
        server_complain(instance->server,
                        "%sSIGUSR1[soft,connection-reset] received, client-instance restarting",
                        tunnel->name);
    instance_close(instance, visits_reason_of(instance, why));
}

struct instance *instance_new(struct server *server, const struct endpoint *address, bool tcp,
                              uint64_t id)
{
    static const struct tunnel_ops ops = {
        .login = on_login,
        .message = on_message,
        .key_ready = on_key_ready,
        .unreadable = on_unreadable,
        .moved = on_moved,
        .may_displace = may_displace,
        .kick = on_kick,
        .save = record_write,
        .ended = on_ended,
    };
    struct control *control = server->control;
    unsigned listener = listen_choose(server, address, tcp);
    struct instance *instance = malloc(sizeof(*instance));

    if (!instance)
        return NULL;
    *instance = (struct instance){
        .server = server,
        .config = config_copy(control->config, listener),
        .listener = listener,
        .timer = evtimer_new(control->base, on_timer, instance),
        .address = *address,
        .socket = -1,
        .id = id,
        .since = time(NULL),
        .assignment.lease = -1,
    };
    if (instance->config && instance->timer && !instance_by_id(server, id))
        instance->tunnel = tunnel_new(control, instance->config, &ops, instance);
    if (!instance->tunnel || !tsearch(&instance->id, &server->by_id, compare_ids)) {
        tunnel_free(instance->tunnel);
        timer_free(instance->timer);
        config_free(instance->config);
        free(instance);
        return NULL;
    }
    instance->tunnel->hook_client = id + 1;
    TAILQ_INIT(&instance->routes);
    TAILQ_INSERT_TAIL(&server->instances, instance, next);
    instance_update_log_name(instance);
    return instance;
}

const struct session_params *instance_params(const struct instance *instance)
{
    return &instance->server->listeners[instance->listener].params;
}

// Tools key their sessions on client ids, so none is used twice, even by a later process.
static uint64_t take_id(struct server *server)
{
    if (server->next_id >= server->reserved_ids) {
        server->reserved_ids = server->next_id + ID_BLOCK;
        state_save_as(server->control, STATE_SERVER, 0, true, &client_ids_format,
                      &(struct client_ids){server->reserved_ids}, -1);
    }
    return server->next_id++;
}

// One that has passed TLS and waits for a script is spared, unless nearly all are such.
static void make_room(struct server *server)
{
    struct instance *victim = TAILQ_FIRST(&server->callers);

    for (int i = 0; i < 8 && victim->login; i++) {
        TAILQ_REMOVE(&server->callers, victim, next_caller);
        TAILQ_INSERT_TAIL(&server->callers, victim, next_caller);
        victim = TAILQ_FIRST(&server->callers);
    }
    server_complain(server, "Too many handshakes at once: ending the oldest");
    victim->proven = false; // the failure is not its own
    instance_close(victim, REASON_OVERLOAD);
}

struct instance *instance_new_caller(struct server *server, const struct endpoint *address,
                                     bool tcp, bool proven)
{
    struct config_rate limit = server->control->config->server.connect_freq;
    struct rate rate = {(uint32_t)limit.count, (uint32_t)limit.seconds};
    struct instance *instance = NULL;
    uint64_t now = clock_ms();
    bool is_allowed;

    if (limits_shut_out(server->limits, &address->addr, now) ||
        !limits_take_handshake(server->limits, &address->addr)) {
        server_complain(server, "Too many unfinished or failed handshakes from %s",
                        ip_text(&address->addr).text);
        visits_note_stranger(server, address, REASON_OVERLOAD);
        return NULL;
    }
    // An address that may be forged displaces nobody.
    if (limits_are_exceeded(server->limits) && !proven) {
        limits_return_handshake(server->limits, &address->addr);
        visits_note_stranger(server, address, REASON_OVERLOAD);
        return NULL;
    }
    if (limits_are_exceeded(server->limits))
        make_room(server);
    is_allowed = allowance_take(&server->connections, rate, now);
    if (is_allowed)
        instance = instance_new(server, address, tcp, take_id(server));
    else
        server_complain(server,
                        "MULTI: Connection from %s would exceed new connection frequency limit as "
                        "controlled by --connect-freq",
                        endpoint_text(address).text);
    if (!instance) {
        limits_return_handshake(server->limits, &address->addr);
        visits_note_stranger(server, address, is_allowed ? REASON_INTERNAL : REASON_RATE_LIMIT);
        return NULL;
    }
    instance->calling = true;
    instance->has_answered = instance->proven = proven;
    TAILQ_INSERT_TAIL(&server->callers, instance, next_caller);
    return instance;
}

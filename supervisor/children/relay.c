
#include "supervisor/children/relay.h"

#include <errno.h>
#include <unistd.h>

#include "supervisor/network/export.h"
#include "supervisor/paths/paths.h"
#include "supervisor/supervisor.h"

static void to_dataplane(struct supervisor *supervisor, uint32_t type, const void *body,
                         size_t size)
{
    ipc_send(supervisor->dataplane.child.ipc, type, body, size);
}

// NULL, which ipc_send() accepts, unless control is at work.
static struct ipc *control_channel(const struct supervisor *supervisor)
{
    return supervisor->control.phase == CONTROL_RUNNING ? supervisor->control.child.ipc : NULL;
}

static bool to_control(struct supervisor *supervisor, uint32_t type, const void *body, size_t size)
{
    return ipc_send(control_channel(supervisor), type, body, size) == 0;
}

// For packets, which their senders repeat.
static void pass_unless_congested(struct ipc *ipc, const struct ipc_message *message)
{
    struct ipc_message bare = *message;

    bare.fd_count = 0;
    if (!ipc_is_congested(ipc))
        ipc_send_message(ipc, &bare);
}

// Every message about a peer starts with its peer_ref.
static struct kept_peer *peer_of(struct supervisor *supervisor, const struct ipc_message *message)
{
    return peers_find(&supervisor->peers, *(const struct peer_ref *)message->body);
}

static void set_path(struct supervisor *supervisor, const struct kept_peer *peer)
{
    if (supervisor->dataplane.child.ipc)
        paths_peer_set(supervisor->paths, &peer->state.peer);
}

static void delete_peer(struct supervisor *supervisor, struct kept_peer *peer)
{
    struct peer_ref ref = peer->state.peer.peer;

    to_dataplane(supervisor, MSG_PEER_DELETE, &ref, sizeof(ref));
    if (supervisor->dataplane.child.ipc)
        paths_peer_delete(supervisor->paths, ref);
    peers_delete(&supervisor->peers, peer);
}

// Returns whether the message may go on. What could not be recorded must not reach the dataplane.
static bool accept_message(struct supervisor *supervisor, int error,
                           const struct ipc_message *message)
{
    if (error == -EINVAL)
        child_reject(&supervisor->control.child, "a malformed peer, route or key");
    else if (error)
        to_control(supervisor, MSG_PEER_GONE, message->body, sizeof(struct peer_ref));
    return !error;
}

static void on_peer_new(void *context, struct ipc_message *message)
{
    const struct msg_peer *wanted = message->body;
    struct supervisor *supervisor = context;
    struct peers *peers = &supervisor->peers;
    // Only a static key may send again after a crash, so control cannot be the one to say so.
    bool sound = supervisor->control.has_run && wanted->peer.slot < peers->max_peers &&
                 !wanted->format.static_key == !supervisor->config->data.secret.data;
    const struct kept_peer *old = sound ? peers->slots[wanted->peer.slot] : NULL;

    if (old && supervisor->dataplane.child.ipc)
        paths_peer_delete(supervisor->paths, old->state.peer.peer);
    if (!accept_message(supervisor, sound ? peers_add(peers, wanted) : -EINVAL, message))
        return;
    to_dataplane(supervisor, MSG_PEER_NEW, wanted, sizeof(*wanted));
    set_path(supervisor, peer_of(supervisor, message));
}

static void on_peer_set(void *supervisor, struct ipc_message *message)
{
    struct kept_peer *peer = peer_of(supervisor, message);

    if (!peer || !accept_message(supervisor, peer_update(peer, message->body), message))
        return;
    to_dataplane(supervisor, MSG_PEER_SET, &peer->state.peer, sizeof(peer->state.peer));
    set_path(supervisor, peer);
}

static void on_peer_delete(void *supervisor, struct ipc_message *message)
{
    struct kept_peer *peer = peer_of(supervisor, message);

    if (peer)
        delete_peer(supervisor, peer);
}

static void on_record_part(void *context, struct ipc_message *message)
{
    struct supervisor *supervisor = context;

    if (ipc_parts_add(&supervisor->peers.record_parts, message->tail, message->tail_size) ==
        -EMSGSIZE)
        child_reject(&supervisor->control.child, "too long a record");
}

static void on_peer_record(void *context, struct ipc_message *message)
{
    struct supervisor *supervisor = context;
    struct ipc_parts *whole = &supervisor->peers.record_parts;
    struct kept_peer *peer = peer_of(supervisor, message);

    on_record_part(supervisor, message);
    // Without memory the peer merely does not outlive this control process.
    if (peer)
        peers_set_record(&supervisor->peers, peer, message->body, whole->bytes,
                         whole->bytes ? whole->size : 0);
    ipc_parts_clear(whole);
}

static void on_route_add(void *context, struct ipc_message *message)
{
    const struct msg_route *route = message->body;
    struct supervisor *supervisor = context;
    struct kept_peer *peer = peer_of(supervisor, message);

    if (peer &&
        accept_message(supervisor, peers_add_route(&supervisor->peers, peer, &route->prefix),
                       message)) {
        to_dataplane(supervisor, MSG_ROUTE_ADD, route, sizeof(*route));
        export_route(supervisor, &route->prefix);
    }
}

static void on_route_delete(void *context, struct ipc_message *message)
{
    const struct msg_route *route = message->body;
    struct supervisor *supervisor = context;
    struct kept_peer *peer = peer_of(supervisor, message);

    if (!peer ||
        !accept_message(supervisor, prefix_is_valid(&route->prefix) ? 0 : -EINVAL, message))
        return;
    peers_delete_route(&supervisor->peers, peer, &route->prefix);
    to_dataplane(supervisor, MSG_ROUTE_DELETE, route, sizeof(*route));
}

static void give_key(struct supervisor *supervisor, struct peer_key *key)
{
    struct msg_key given;

    if (!supervisor->dataplane.child.ipc || !peer_key_give(key, &given, clock_ms()))
        return;
    to_dataplane(supervisor, MSG_KEY_NEW, &given, sizeof(given));
    explicit_bzero(&given, sizeof(given));
}

static void count_key(struct supervisor *supervisor, const struct kept_peer_state *state)
{
    if (state->last_serial > 1)
        supervisor->rekeys++;
    else if (!state->peer.format.static_key)
        supervisor->handshakes++;
}

static void on_key_new(void *supervisor, struct ipc_message *message)
{
    const struct msg_key *key = message->body;
    struct kept_peer *peer = peer_of(supervisor, message);
    bool first = peer && !peer->state.last_serial;

    if (peer &&
        accept_message(supervisor, peer_add_key(peer, key, clock_ms(), date_ns()), message)) {
        give_key(supervisor, peer_find_key(peer, key->key.serial));
        count_key(supervisor, &peer->state);
        if (first)
            export_peer(supervisor, peer);
    }
}

static void on_key_swap(void *supervisor, struct ipc_message *message)
{
    const struct key_ref *ref = message->body;
    struct kept_peer *peer = peer_of(supervisor, message);
    const struct peer_key *key = peer_find_key(peer, ref->serial);

    if (!key || key->key.use == KEY_RECEIVE_ONLY)
        return;
    peer->state.sending_serial = ref->serial;
    to_dataplane(supervisor, MSG_KEY_SWAP, ref, sizeof(*ref));
}

static void on_key_delete(void *supervisor, struct ipc_message *message)
{
    const struct key_ref *ref = message->body;

    peer_delete_key(peer_of(supervisor, message), ref->serial);
    to_dataplane(supervisor, MSG_KEY_DELETE, ref, sizeof(*ref));
}

static bool is_stream_socket(int fd)
{
    int type = 0;

    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)});
    return type == SOCK_STREAM;
}

static void on_stream_new(void *context, struct ipc_message *message)
{
    struct supervisor *supervisor = context;
    struct ipc *dataplane = supervisor->dataplane.child.ipc;
    struct msg_stream stream = *(const struct msg_stream *)message->body;
    int error = dataplane ? -EMFILE : -ECONNABORTED;

    if (dataplane && message->fd_count)
        error = message->fd_count == 1 && !message->tail_size && is_stream_socket(message->fds[0])
                    ? peers_add_stream(&supervisor->peers, stream.stream)
                    : -EINVAL;
    stream.error = -error;
    if (!error)
        supervisor->peers.last_stream = stream.stream; // not the highest: the numbers wrap
    if (error == -EINVAL)
        child_reject(&supervisor->control.child, "a malformed stream");
    else if (error)
        to_control(supervisor, MSG_STREAM_CLOSE, &stream, sizeof(stream));
    else
        ipc_send_message(dataplane, message);
    // A client's connection is held while it lasts, for the buffer sizes that may be pushed.
    if (!error && supervisor->config->client.pull) {
        sockets_close(&supervisor->sockets, SOCKET_TCP_OUT);
        supervisor->sockets.held[SOCKET_TCP_OUT].fd = ipc_take_fd(message, 0);
    }
}

static bool forget_stream(struct supervisor *supervisor, uint32_t id)
{
    if (!peers_find_stream(&supervisor->peers, id))
        return false;
    peers_delete_stream(&supervisor->peers, id);
    if (id == supervisor->peers.last_stream)
        sockets_close(&supervisor->sockets, SOCKET_TCP_OUT);
    return true;
}

static void close_stream(struct supervisor *supervisor, uint32_t id)
{
    if (forget_stream(supervisor, id))
        to_dataplane(supervisor, MSG_STREAM_CLOSE, &(struct msg_stream){id},
                     sizeof(struct msg_stream));
}

static void on_close_from_control(void *supervisor, struct ipc_message *message)
{
    close_stream(supervisor, ((const struct msg_stream *)message->body)->stream);
}

static void on_packet_from_control(void *supervisor, struct ipc_message *message)
{
    pass_unless_congested(((struct supervisor *)supervisor)->dataplane.child.ipc, message);
}

const struct ipc_route relay_control_routes[] = {
    {MSG_STREAM_PACKET, sizeof(struct msg_stream), on_packet_from_control},
    {MSG_DATAGRAM, sizeof(struct msg_datagram), on_packet_from_control},
    {MSG_RECORD_PART, 0, on_record_part},
    {MSG_PEER_RECORD, sizeof(struct msg_peer_record), on_peer_record},
    {MSG_PEER_NEW, sizeof(struct msg_peer), on_peer_new},
    {MSG_PEER_SET, sizeof(struct msg_peer), on_peer_set},
    {MSG_PEER_DELETE, sizeof(struct peer_ref), on_peer_delete},
    {MSG_ROUTE_ADD, sizeof(struct msg_route), on_route_add},
    {MSG_ROUTE_DELETE, sizeof(struct msg_route), on_route_delete},
    {MSG_KEY_NEW, sizeof(struct msg_key), on_key_new},
    {MSG_KEY_SWAP, sizeof(struct key_ref), on_key_swap},
    {MSG_KEY_DELETE, sizeof(struct key_ref), on_key_delete},
    {MSG_STREAM_NEW, sizeof(struct msg_stream), on_stream_new},
    {MSG_STREAM_CLOSE, sizeof(struct msg_stream), on_close_from_control},
    {MSG_INBAND, sizeof(struct msg_inband), on_packet_from_control},
    {MSG_LEARNED, sizeof(struct msg_learned), on_packet_from_control},
    {0},
};

static void on_peer_gone(void *supervisor, struct ipc_message *message)
{
    struct kept_peer *peer = peer_of(supervisor, message);

    if (peer)
        peer->state.gone = !to_control(supervisor, MSG_PEER_GONE, message->body, message->size);
}

static void on_peer_floated(void *context, struct ipc_message *message)
{
    const struct msg_float *floated = message->body;
    struct supervisor *supervisor = context;
    struct kept_peer *peer = peer_of(supervisor, message);
    bool told = peer && to_control(supervisor, MSG_PEER_FLOATED, floated, sizeof(*floated));

    if (!peer || !floated->moved)
        return;
    peer->state.peer.remote = floated->remote;
    peer->state.peer.local = floated->local;
    peer->state.floated = !told;
    paths_peer_floated(supervisor->paths, floated);
}

// A dataplane that is given old keys reports on them again, which control need not hear.
static void on_key_event(void *supervisor, struct ipc_message *message)
{
    const struct key_ref *ref = message->body;
    struct peer_key *key = peer_find_key(peer_of(supervisor, message), ref->serial);
    bool *told = NULL;

    if (key)
        told = message->type == MSG_KEY_READY ? &key->ready_told : &key->used_told;
    if (told && !*told)
        *told = to_control(supervisor, message->type, ref, sizeof(*ref));
}

static void on_news_of_peer(void *supervisor, struct ipc_message *message)
{
    if (peer_of(supervisor, message))
        pass_unless_congested(control_channel(supervisor), message);
}

static void on_packet_from_dataplane(void *supervisor, struct ipc_message *message)
{
    pass_unless_congested(control_channel(supervisor), message);
}

static void on_close_from_dataplane(void *supervisor, struct ipc_message *message)
{
    const struct msg_stream *stream = message->body;

    if (forget_stream(supervisor, stream->stream))
        to_control(supervisor, MSG_STREAM_CLOSE, stream, sizeof(*stream));
}

const struct ipc_route relay_dataplane_routes[] = {
    {MSG_STREAM_PACKET, sizeof(struct msg_stream), on_packet_from_dataplane},
    {MSG_DATAGRAM, sizeof(struct msg_datagram), on_packet_from_dataplane},
    {MSG_KEY_READY, sizeof(struct key_ref), on_key_event},
    {MSG_KEY_USED, sizeof(struct key_ref), on_key_event},
    {MSG_PEER_GONE, sizeof(struct peer_ref), on_peer_gone},
    {MSG_PEER_FLOATED, sizeof(struct msg_float), on_peer_floated},
    {MSG_REKEY_NEEDED, sizeof(struct msg_rekey), on_news_of_peer},
    {MSG_INBAND, sizeof(struct msg_inband), on_news_of_peer},
    {MSG_LEARNED, sizeof(struct msg_learned), on_packet_from_dataplane},
    {MSG_STREAM_CLOSE, sizeof(struct msg_stream), on_close_from_dataplane},
    {0},
};

void relay_drop_unrecorded(struct supervisor *supervisor)
{
    struct peers *peers = &supervisor->peers;
    struct kept_stream *stream, *next;
    struct kept_peer *peer;

    for (uint32_t slot = 0; (peer = peers_next(peers, &slot));) {
        if (!peer->state.recorded)
            delete_peer(supervisor, peer);
        else if ((stream = peers_find_stream(peers, peer->state.peer.stream)))
            stream->claimed = true;
    }
    for (stream = LIST_FIRST(&peers->streams); stream; stream = next) {
        next = LIST_NEXT(stream, next);
        if (stream->claimed)
            stream->claimed = false;
        else
            close_stream(supervisor, stream->id);
    }
}

void relay_restore_control(struct supervisor *supervisor)
{
    struct kept_peer *peer;

    ipc_raise_queue_limit(supervisor->control.child.ipc,
                          supervisor->peers.max_peers * QUEUED_PER_PEER +
                              supervisor->peers.opaque_bytes);
    ipc_parts_clear(&supervisor->peers.record_parts); // its predecessor's last words
    peers_expire_keys(&supervisor->peers, clock_ms());
    for (uint32_t slot = 0; (peer = peers_next(&supervisor->peers, &slot));) {
        struct kept_peer_state *state = &peer->state;
        struct msg_peer_restore restore = {.record = state->record,
                                           .peer = state->peer,
                                           .last_serial = state->last_serial,
                                           .sending_serial = state->sending_serial};

        for (int i = 0; i < 2; i++) {
            const struct peer_key *key = &state->keys[i];

            if (key->key.key.serial)
                restore.keys[i] = (struct restored_key){key->key.key.serial, key->key.key_id,
                                                        key->key.use == KEY_RECEIVE_ONLY};
        }
        state->floated = false;
        ipc_send_in_parts(supervisor->control.child.ipc, MSG_RECORD_PART,
                          &(struct ipc_message){MSG_PEER_RESTORE, &restore, sizeof(restore),
                                                peer->opaque, peer->opaque_size});
    }
}

void relay_catch_up(struct supervisor *supervisor)
{
    struct dataplane_child *dataplane = &supervisor->dataplane;
    struct kept_peer *peer;

    if (!control_channel(supervisor))
        return;
    for (uint32_t slot = 0; (peer = peers_next(&supervisor->peers, &slot));) {
        struct kept_peer_state *state = &peer->state;
        struct msg_float floated = {state->peer.peer, state->peer.remote, state->peer.local, 1};
        struct msg_stream closed = {state->peer.stream, ECONNABORTED};
        struct msg_kick kick = {state->peer.peer, state->halted};

        if (state->kicked)
            to_control(supervisor, MSG_KICK, &kick, sizeof(kick));
        if (state->gone)
            to_control(supervisor, MSG_PEER_GONE, &state->peer.peer, sizeof(struct peer_ref));
        else if (closed.stream && !peers_find_stream(&supervisor->peers, closed.stream))
            to_control(supervisor, MSG_STREAM_CLOSE, &closed, sizeof(closed));
        else if (state->floated)
            to_control(supervisor, MSG_PEER_FLOATED, &floated, sizeof(floated));
        state->gone = state->floated = false;
    }
    // A new dataplane knows none, and control may have missed some.
    if (supervisor->config->server.enabled) {
        to_control(supervisor, MSG_REPORT_LEARNED, NULL, 0);
        to_dataplane(supervisor, MSG_REPORT_LEARNED, NULL, 0);
    }
    if (dataplane->keys_sealed && dataplane->running) {
        dataplane->keys_sealed = false;
        to_control(supervisor, MSG_DATAPLANE_RESTARTED, NULL, 0);
    }
}

void relay_dataplane_lost(struct supervisor *supervisor)
{
    struct peers *peers = &supervisor->peers;

    peers_seal(peers, supervisor->counters, clock_ms(), date_ns());
    for (struct kept_stream *stream = LIST_FIRST(&peers->streams), *next; stream; stream = next) {
        struct msg_stream closed = {stream->id, ECONNABORTED};

        next = LIST_NEXT(stream, next);
        if (stream->fd >= 0) // exported
            continue;
        forget_stream(supervisor, closed.stream);
        to_control(supervisor, MSG_STREAM_CLOSE, &closed, sizeof(closed));
    }
}

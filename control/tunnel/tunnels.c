// The dataplane's messages about peers, each passed to its tunnel.
#include "control/tunnel/tunnels.h"

#include <errno.h>
#include <stdlib.h>

#include "control/tunnel/drops.h"
#include "control/tunnel/internal.h"
#include "control/tunnel/recovery.h"
#include "control/tunnel/settle.h"

// Every message about a peer starts with its peer_ref.
static struct tunnel *addressee(struct control *control, const struct ipc_message *message)
{
    struct tunnel *tunnel = tunnel_find(control, *(const struct peer_ref *)message->body);

    if (!tunnel || tunnel->finished)
        return NULL;
    tunnel_wake(tunnel);
    return tunnel;
}

static void on_peer_gone(void *control, struct ipc_message *message)
{
    struct tunnel *tunnel = addressee(control, message);

    if (!tunnel)
        return;
    log_warning("%sThe dataplane has no room for this peer, its routes or its keys", tunnel->name);
    tunnel_end_at(tunnel, TUNNEL_LOST, clock_ms());
}

static bool may_displace(struct tunnel *tunnel, const struct endpoint *wanted)
{
    bool allowed;

    tunnel_enter(tunnel);
    allowed = tunnel->ops->may_displace && tunnel->ops->may_displace(tunnel, wanted);
    return tunnel_return(tunnel) && allowed;
}

static void on_peer_floated(void *control, struct ipc_message *message)
{
    const struct msg_float *move = message->body;
    struct tunnel *tunnel = tunnel_find(control, move->peer);

    if (!tunnel || tunnel->peer.stream || (!move->moved && !may_displace(tunnel, &move->remote)))
        return;

    struct endpoint before = tunnel->peer.remote;

    tunnel->peer.remote = move->remote;
    tunnel->peer.local = move->local;
    // The outer headers of the other family have another size, which changes the MSS.
    if (!move->moved || ip_is_v4(&before.addr) != ip_is_v4(&move->remote.addr))
        tunnel_update(tunnel);
    tunnel_wake(tunnel);
    if (tunnel->ops->moved && !endpoint_equal(&before, &move->remote))
        tunnel->ops->moved(tunnel, &before);
}

static void on_key_ready(void *control, struct ipc_message *message)
{
    const struct key_ref *key = message->body;
    struct tunnel *tunnel = addressee(control, message);

    if (!tunnel)
        return;
    if (tunnel->session)
        session_key_ready(tunnel->session, key->serial);
    if (!tunnel->has_key)
        tunnel_occ_begin(tunnel);
    tunnel->has_key = true;
    if (tunnel->ops->key_ready)
        tunnel->ops->key_ready(tunnel, key->serial);
}

static void on_key_used(void *control, struct ipc_message *message)
{
    const struct key_ref *key = message->body;
    struct tunnel *tunnel = addressee(control, message);

    if (tunnel && tunnel->session)
        session_key_used(tunnel->session, key->serial);
    if (tunnel && tunnel->ops->key_used)
        tunnel->ops->key_used(tunnel, key->serial);
}

static void on_rekey_needed(void *control, struct ipc_message *message)
{
    const struct msg_rekey *rekey = message->body;
    struct tunnel *tunnel = addressee(control, message);

    if (tunnel && tunnel->session)
        session_rekey_needed(tunnel->session, rekey->key.serial, rekey->urgent);
}

static void on_inband(void *control, struct ipc_message *message)
{
    const struct msg_inband *inband = message->body;
    struct tunnel *tunnel = addressee(control, message);

    if (tunnel && message->tail_size)
        tunnel_occ_receive(tunnel, message->tail, message->tail_size, inband->wire_size);
}

static void on_kick(void *context, struct ipc_message *message)
{
    const struct msg_kick *kick = message->body;
    struct tunnel *tunnel = addressee(context, message);

    if (!tunnel)
        return;
    if (tunnel->ops->kick)
        tunnel->ops->kick(tunnel, kick->halt);
    else if (kick->halt)
        control_stop(context, 0, "kick");
    else
        control_restart(context, "kick");
}

static void on_stream_packet(void *context, struct ipc_message *message)
{
    struct control *control = context;
    struct msg_stream stream = {.stream = ((const struct msg_stream *)message->body)->stream};
    struct tunnel *tunnel = tunnel_find_stream(control, stream.stream);

    // A stream without a tunnel was in its handshake when the last process died.
    if (!tunnel)
        ipc_send(control->ipc, MSG_STREAM_CLOSE, &stream, sizeof(stream));
    else if (message->tail_size)
        tunnel_receive_relayed(tunnel, message->tail, message->tail_size);
}

static void on_stream_close(void *control, struct ipc_message *message)
{
    const struct msg_stream *stream = message->body;
    struct tunnel *tunnel = tunnel_find_stream(control, stream->stream);

    if (!tunnel)
        return;
    if (!tunnel->leaving && (tunnel->attached || !tunnel->config->server.enabled))
        log_notice("%sConnection reset, restarting [%s]", tunnel->name,
                   stream->error ? strerror(stream->error) : "closed by the peer");
    tunnel_end_at(tunnel, TUNNEL_STREAM_CLOSED, clock_ms());
}

static void on_dataplane_restarted(void *context, struct ipc_message *message)
{
    struct control *control = context;
    struct tunnel *tunnel;

    LIST_FOREACH (tunnel, &control->tunnels->all, next) {
        tunnel->heard_ms = clock_ms(); // the silence was ours
        tunnel->key_lost = tunnel->attached && tunnel->session && !tunnel->peer.stream;
        // A handshake that is under way needs no turn, only to know that it cannot be late.
        if (tunnel->key_lost && !session_is_settled(tunnel->session)) {
            session_renegotiate(tunnel->session);
            tunnel_wake(tunnel);
        }
    }
    recovery_begin(control);
}

static const struct ipc_route routes[] = {
    {MSG_PEER_GONE, sizeof(struct peer_ref), on_peer_gone},
    {MSG_PEER_FLOATED, sizeof(struct msg_float), on_peer_floated},
    {MSG_KEY_READY, sizeof(struct key_ref), on_key_ready},
    {MSG_KEY_USED, sizeof(struct key_ref), on_key_used},
    {MSG_REKEY_NEEDED, sizeof(struct msg_rekey), on_rekey_needed},
    {MSG_INBAND, sizeof(struct msg_inband), on_inband},
    {MSG_KICK, sizeof(struct msg_kick), on_kick},
    {MSG_STREAM_PACKET, sizeof(struct msg_stream), on_stream_packet},
    {MSG_STREAM_CLOSE, sizeof(struct msg_stream), on_stream_close},
    {MSG_DATAPLANE_RESTARTED, 0, on_dataplane_restarted},
    {MSG_SETTLE, sizeof(uint32_t), settle_begin},
    {MSG_RECORD_PART, 0, tunnels_keep_part},
    {MSG_PEER_RESTORE, sizeof(struct msg_peer_restore), tunnels_keep_saved},
    {0},
};

int tunnels_open(struct control *control, const struct msg_control_start *start)
{
    struct tunnels *tunnels =
        calloc(1, sizeof(*tunnels) + start->max_peers * sizeof(struct tunnel *));

    if (!tunnels)
        return -ENOMEM;
    STAILQ_INIT(&tunnels->saved);
    tunnels->last_generation = start->last_generation;
    tunnels->last_stream = start->last_stream;
    control->tunnels = tunnels;
    tunnels->drops = drops_watch(control);
    return tunnels->drops ? ipc_add_routes(control->ipc, routes, control) : -ENOMEM;
}

void tunnels_close(struct control *control)
{
    if (!control->tunnels)
        return;
    tunnels_drop_saved(control);
    recovery_end(control);
    timer_free(control->tunnels->settling);
    drops_free(control->tunnels->drops);
    free(control->tunnels);
    control->tunnels = NULL;
}

void tunnels_wake(struct control *control)
{
    struct tunnel *tunnel;

    LIST_FOREACH (tunnel, &control->tunnels->all, next)
        tunnel_wake(tunnel);
    // For those that were restored without a key to send with.
    if (!control->tunnels->recovery)
        recovery_begin(control);
}

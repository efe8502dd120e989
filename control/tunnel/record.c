// What the supervisor keeps of each tunnel, so that another control process can go on with it.
#include <errno.h>
#include <stdlib.h>

#include "control/tunnel/internal.h"
#include "control/tunnel/record_format.h"
#include "control/tunnel/tunnels.h"

struct saved_peer {
    STAILQ_ENTRY(saved_peer) next;
    struct msg_peer_restore restore;
    struct ipc_parts record;
};

static void send_record(struct tunnel *tunnel, struct tunnel_record *record)
{
    struct msg_peer_record head = {.peer = tunnel->peer.peer};
    struct codec_bytes role = {0}, whole = {0};
    struct codec_memory memory = {0};
    int error = tunnel->ops->save(tunnel, &head, &memory, &role);

    record->role = role.data;
    record->role_size = role.size;
    if (!error)
        error = codec_encode(&memory, &tunnel_format, record, &whole);
    if (error || whole.size > IPC_PARTS_MAX) {
        log_warning("%sThis peer's settings %s outlive the control process", tunnel->name,
                    error ? "could not be encoded, and will not" : "are too large to");
        // It is sent empty, so that no stale record stays in its place.
        whole.size = 0;
    }
    ipc_send_in_parts(
        tunnel->control->ipc, MSG_RECORD_PART,
        &(struct ipc_message){MSG_PEER_RECORD, &head, sizeof(head), whole.data, whole.size});
    codec_wipe(&memory);
}

void tunnel_send_record(struct tunnel *tunnel)
{
    const struct session_peer *peer = tunnel->session ? session_peer(tunnel->session) : NULL;
    struct tunnel_record record = {
        .mismatches = tunnel->mismatches,
        .started_ms = tunnel->started_ms,
        .bytes_received = tunnel->bytes_received,
        .bytes_sent = tunnel->bytes_sent,
        .agreement = tunnel->agreement,
        .variables = tunnel->variables.bytes,
        .variables_size = tunnel->variables.size,
        .certificates = peer ? peer->certificates : NULL,
        .certificates_size = peer ? peer->certificates_size : 0,
    };

    if (!tunnel->attached || !tunnel->ops->save ||
        (tunnel->session && session_export(tunnel->session, &record.session) < 0))
        return;
    tunnel->unsaved = false;
    send_record(tunnel, &record);
    explicit_bzero(&record, sizeof(record));
}

static void delete_peer(struct control *control, const struct msg_peer *peer)
{
    struct msg_stream stream = {.stream = peer->stream};

    log_warning("The peer at %s could not be resumed, and will have to reconnect",
                endpoint_text(&peer->remote).text);
    ipc_send(control->ipc, MSG_PEER_DELETE, &peer->peer, sizeof(peer->peer));
    if (stream.stream)
        ipc_send(control->ipc, MSG_STREAM_CLOSE, &stream, sizeof(stream));
}

void tunnels_keep_part(void *control, struct ipc_message *message)
{
    ipc_parts_add(&((struct control *)control)->tunnels->record_parts, message->tail,
                  message->tail_size);
}

void tunnels_keep_saved(void *control, struct ipc_message *message)
{
    struct control *self = control;
    struct ipc_parts *whole = &self->tunnels->record_parts;
    const struct msg_peer_restore *restore = message->body;
    struct saved_peer *saved = NULL;

    tunnels_keep_part(self, message);
    if (whole->bytes && whole->size)
        saved = malloc(sizeof(*saved));
    if (saved) {
        // Every restored tunnel saves itself again, all in one round of the event loop.
        ipc_raise_queue_limit(self->ipc, sizeof(*restore) + whole->size);
        *saved = (struct saved_peer){.restore = *restore, .record = *whole};
        *whole = (struct ipc_parts){0};
        STAILQ_INSERT_TAIL(&self->tunnels->saved, saved, next);
    } else {
        delete_peer(self, &restore->peer);
    }
    ipc_parts_clear(whole);
}

static int restore_peer(struct control *control, const struct saved_peer *saved)
{
    struct codec_memory memory = {0};
    struct tunnel_record record = {0};
    int error = codec_decode(&memory, &tunnel_format, &record,
                             (struct codec_bytes){saved->record.bytes, saved->record.size});
    struct tunnel_saved view = {&saved->restore, {record.role, record.role_size}, &memory, &record};

    if (!error)
        error = control->role->restore(control, &view);
    explicit_bzero(&record, sizeof(record));
    codec_wipe(&memory);
    return error;
}

void tunnels_restore(struct control *control)
{
    struct saved_peer *saved;

    STAILQ_FOREACH (saved, &control->tunnels->saved, next)
        if (restore_peer(control, saved) < 0)
            delete_peer(control, &saved->restore.peer);
    tunnels_drop_saved(control);
}

void tunnels_drop_saved(struct control *control)
{
    struct saved_peer *saved;

    while ((saved = STAILQ_FIRST(&control->tunnels->saved))) {
        STAILQ_REMOVE_HEAD(&control->tunnels->saved, next);
        ipc_parts_clear(&saved->record);
        free(saved);
    }
}

static int restore_session(struct tunnel *tunnel, const struct tunnel_saved *saved)
{
    const struct msg_peer_restore *restore = saved->restore;
    struct session_state state = saved->record->session;
    // The last process may have died between handing over a key and saving its record.
    bool out_of_step = state.serial != restore->last_serial;

    if (out_of_step) {
        state.serial = restore->last_serial;
        state.key_id = restore->keys[state.serial & 1].key_id;
    }
    if (restore->sending_serial > state.sending)
        state.sending = restore->sending_serial;
    tunnel->session = session_import(tunnel->params, tunnel, &state, clock_ms());
    explicit_bzero(&state, sizeof(state));
    if (!tunnel->session || session_keep_certificates(tunnel->session, saved->record->certificates,
                                                      saved->record->certificates_size) < 0)
        return -EINVAL;
    tunnel->key_lost = restore->keys[restore->last_serial & 1].receive_only;
    if (out_of_step)
        session_renegotiate(tunnel->session);
    return 0;
}

int tunnel_restore(struct tunnel *tunnel, const struct session_params *params,
                   const struct tunnel_saved *saved)
{
    const struct msg_peer *peer = &saved->restore->peer;
    struct control *control = tunnel->control;

    if (peer->peer.slot >= control->max_peers || control->tunnels->by_slot[peer->peer.slot] ||
        peer->format.cipher >= CIPHER_COUNT)
        return -EINVAL;
    tunnel->params = params;
    if (params && restore_session(tunnel, saved) < 0)
        return -EINVAL;
    tunnel->peer = *peer;
    if (peer->stream && tunnel_index_stream(tunnel) < 0)
        return -EINVAL;
    variables_merge(&tunnel->variables, saved->record->variables, saved->record->variables_size);
    tunnel->agreement = saved->record->agreement;
    tunnel->mismatches = saved->record->mismatches;
    tunnel->started_ms = saved->record->started_ms;
    tunnel->bytes_received = saved->record->bytes_received;
    tunnel->bytes_sent = saved->record->bytes_sent;
    tunnel->active_ms = clock_ms();
    tunnel->attached = tunnel->has_key = true;
    control->tunnels->by_slot[peer->peer.slot] = tunnel;
    return 0;
}

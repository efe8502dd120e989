#include <errno.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "common/wire.h"
#include "control/auth/primitives.h"
#include "control/protocol/internal.h"
#include "control/protocol/session.h"

#define OUTBOX_MAX (64U << 20) // for all that a configuration can push
#define EARLY_FLAGS 1          // a type in the list that a server's reset may carry
#define EARLY_FLAG_RESEND 0x1  // send the wrapped key again

void session_fail(struct session *session, int error, const char *text)
{
    if (session->error)
        return;
    session->error = error;
    session->failure = text;
    if (session->peer.fault.reason == REASON_NONE)
        session->peer.fault = (struct session_fault){
            error == -ENOMEM ? REASON_INTERNAL : REASON_PROTOCOL_ERROR, text};
    log_warning("%sTLS Error: %s", session->prefix, text);
    if (session->handshake.step < STEP_DONE)
        log_warning("%sTLS Error: TLS handshake failed", session->prefix);
}

void *session_keep(struct session *session, const void *data, size_t size)
{
    if (bytes_append(&session->event, data, size) != 0)
        session_fail(session, -ENOMEM, "out of memory");
    return bytes_data(&session->event);
}

void session_forget_login(struct session *session)
{
    if (session->password)
        explicit_bzero(session->password, strlen(session->password));
    free(session->password);
    free(session->username);
    session->username = session->password = NULL;
    session->peer.username = session->peer.password = "";
}

static struct session *session_new(const struct session_params *params, void *owner)
{
    struct session *session = calloc(1, sizeof(*session));

    if (!session)
        return NULL;
    session->params = params;
    session->owner = owner;
    session->peer =
        (struct session_peer){.username = "", .password = "", .options = "", .info = ""};
    wrap_init(&session->wraps[0], &params->wrap, params->server);
    wrap_init_crypt(&session->wraps[1], session->state.dynamic_key, params->server);
    return session;
}

void session_free(struct session *session)
{
    if (!session)
        return;
    handshake_clear(&session->handshake);
    session_forget_login(session);
    free(session->options);
    free(session->info);
    free(session->certificates);
    bytes_clear(&session->metadata);
    bytes_clear(&session->outbox);
    bytes_clear(&session->event);
    if (session->state.has_client_key || session->state.agreement.dynamic_wrap)
        primitive_forget_keys();
    explicit_bzero(session, sizeof(*session));
    free(session);
}

static bool session_begin(struct session *session, uint64_t now)
{
    const struct session_params *params = session->params;

    handshake_start(session, 0,
                    params->server              ? WIRE_HARD_RESET_SERVER_V2
                    : params->wrap.wrapped_size ? WIRE_HARD_RESET_CLIENT_V3
                                                : WIRE_HARD_RESET_CLIENT_V2,
                    now);
    return !session->error && RAND_bytes(session->state.local_id, SESSION_ID_SIZE) == 1;
}

struct session *session_connect(const struct session_params *params, void *owner, uint64_t now)
{
    // A tls-crypt-v2 server has no key to speak with until a client brings one.
    if (params->server && params->wrap.mode == WRAP_CRYPT_V2)
        return NULL;

    struct session *session = session_new(params, owner);

    if (session && session_begin(session, now))
        return session;
    session_free(session);
    return NULL;
}

// A session takes a client's key here and nowhere else: later copies of it are only skipped.
static int take_client_key(struct session *session, const uint8_t *packet, size_t size)
{
    struct keyfile client;
    struct wrap wrap;
    int error = wrap_init_for_client(&wrap, &session->params->wrap, packet, &size, &client);

    if (!error && client.size) {
        session->state.has_client_key = 1;
        memcpy(session->state.client_key, client.bytes, STATIC_KEY_SIZE);
        wrap_init_crypt(&session->wraps[0], session->state.client_key, true);
        if (session->params->verify_metadata)
            error = bytes_append(&session->metadata, client.bytes + STATIC_KEY_SIZE,
                                 client.size - STATIC_KEY_SIZE);
    }
    explicit_bzero(&client, sizeof(client));
    return error;
}

static int packet_open(struct session *session, const uint8_t *data, size_t size,
                       struct packet *packet, uint8_t *scratch)
{
    int trailer = wrap_trailer_size(data, size);

    if (trailer < 0 || size < PACKET_HEADER_SIZE || (trailer && !session->state.has_client_key))
        return -EPROTO;
    return wrap_open(session_wrap(session, data[0] & WIRE_KEY_ID_MASK), data, size - trailer,
                     packet, scratch);
}

// admission_check() has already had the client's reset, and answered it with a cookie.
static void resume_from_cookie(struct session *session, const struct packet *packet, uint64_t now)
{
    struct reliable *reliable = &session->handshake.reliable;

    memcpy(session->state.local_id, packet->receiver, SESSION_ID_SIZE);
    memcpy(session->state.remote_id, packet->sender, SESSION_ID_SIZE);
    session->wraps[0].send_id = 1;
    reliable_take_due(reliable, now, session->params->retransmit_seconds * 1000);
    reliable_receive(reliable, 0, NULL, 0);
    reliable_take_acks(reliable, (uint32_t[1]){0}, 1, true);
}

struct session *session_accept(const struct session_params *params, void *owner,
                               const uint8_t *packet, size_t size, uint64_t now)
{
    struct session *session = session_new(params, owner);
    uint8_t scratch[SESSION_PACKET_MAX];
    struct packet first;

    if (session && (!params->server || take_client_key(session, packet, size) == 0) &&
        packet_open(session, packet, size, &first, scratch) == 0 && first.key_id == 0 &&
        session_begin(session, now)) {
        if (params->server && first.ack_count > 0)
            resume_from_cookie(session, &first, now);
        if (session_receive(session, packet, size, now) == 0)
            return session;
    }
    session_free(session);
    return NULL;
}

void session_set_name(struct session *session, const char *name)
{
    snprintf(session->prefix, sizeof(session->prefix), "%.*s%s", (int)sizeof(session->prefix) - 2,
             name, *name ? " " : "");
}

static bool is_peer_reset(const struct session *session, unsigned opcode)
{
    if (!session->params->server)
        return opcode == WIRE_HARD_RESET_SERVER_V2;
    return opcode == WIRE_HARD_RESET_CLIENT_V2 || opcode == WIRE_HARD_RESET_CLIENT_V3;
}

static int read_early_flags(struct session *session, const uint8_t *list, size_t size)
{
    while (size > 0) {
        if (size < 4 || load_be16(list + 2) > size - 4)
            return -EPROTO;

        size_t length = load_be16(list + 2);

        if (load_be16(list) == EARLY_FLAGS && length == 2 &&
            load_be16(list + 4) & EARLY_FLAG_RESEND)
            session->repeat_wrapped_key = session->params->wrap.wrapped_size > 0;
        list += 4 + length;
        size -= 4 + length;
    }
    return 0;
}

// Whether an authentic packet makes sense here. It changes nothing.
static int packet_check(const struct session *session, const struct packet *packet)
{
    const struct handshake *handshake = &session->handshake;
    bool reset = is_peer_reset(session, packet->opcode);

    if (packet->ack_count &&
        memcmp(packet->receiver, session->state.local_id, SESSION_ID_SIZE) != 0)
        return -EPROTO;
    if (load_be64(session->state.remote_id) == 0 && !(reset && packet->id == 0))
        return -EPROTO;
    if (packet->opcode == WIRE_SOFT_RESET) {
        if (packet->id != 0 || packet->key_id == 0)
            return -EPROTO;
        if (packet->key_id == key_id_after(handshake->key_id))
            return handshake->step >= STEP_INSTALL ? 0 : -EAGAIN;
    } else if (reset || packet->opcode == WIRE_CONTROL_WKC) {
        if (packet->key_id != 0)
            return -EPROTO;
    } else if (packet->opcode == WIRE_CONTROL) {
        // OpenVPN 3 answers our SOFT_RESET with none of its own: its message 0 is TLS.
        if (packet->id == 0 && packet->key_id == 0)
            return -EPROTO;
    } else if (packet->opcode != WIRE_ACK) {
        return -EPROTO;
    }
    return packet->key_id == handshake->key_id ? 0 : -ESTALE;
}

static void packet_take(struct session *session, const struct packet *packet)
{
    struct handshake *handshake = &session->handshake;
    bool has_tls = packet->opcode == WIRE_CONTROL || packet->opcode == WIRE_CONTROL_WKC;

    for (unsigned i = 0; i < packet->ack_count; i++)
        reliable_acknowledged(&handshake->reliable, packet->acks[i]);
    if (packet->opcode == WIRE_ACK)
        return;
    if (handshake->step == STEP_DONE && !handshake->stream) {
        // The TLS session went with an earlier process. Only a new one lets the peer be heard.
        reliable_owe(&handshake->reliable, packet->id);
        session->renegotiate |= packet->size > 0;
        session->has_missed |= packet->size > 0;
        return;
    }
    reliable_receive(&handshake->reliable, packet->id, packet->payload, has_tls ? packet->size : 0);
}

int session_receive(struct session *session, const uint8_t *packet, size_t size, uint64_t now)
{
    bool introduced = load_be64(session->state.remote_id) != 0;
    uint8_t scratch[SESSION_PACKET_MAX];
    struct packet opened;

    if (size < PACKET_HEADER_SIZE)
        return -EPROTO;
    if (introduced && memcmp(packet + 1, session->state.remote_id, SESSION_ID_SIZE) != 0)
        return -ESRCH;
    if (session->error)
        return -EPIPE;

    int error = packet_open(session, packet, size, &opened, scratch);

    if (!error)
        error = packet_check(session, &opened);
    // OpenVPN 3 sends nothing twice over TCP.
    if (!error && opened.key_id != session->handshake.key_id && now < session->held_until &&
        session->params->datagrams)
        error = -EAGAIN;
    if (!error && !introduced && !session->params->server)
        error = read_early_flags(session, opened.payload, opened.size);
    if (error)
        return error;
    if (!wrap_admit(session_wrap(session, opened.key_id), &opened))
        return -EALREADY;

    memcpy(session->state.remote_id, opened.sender, SESSION_ID_SIZE);
    if (opened.key_id != session->handshake.key_id) {
        // The peer has just erased the key before its newest.
        session->swap_now = true;
        handshake_start(session, opened.key_id, WIRE_SOFT_RESET, now);
    }
    packet_take(session, &opened);
    return 0;
}

static bool failure_next(struct session *session, uint64_t now, struct session_event *event)
{
    if (session->failure_told)
        return false;
    if (session->error != -ETIMEDOUT && output_next(session, now, event))
        return true; // perhaps a TLS alert
    session->failure_told = true;
    event->type = SESSION_FAILED;
    event->error = session->error;
    event->text = session->failure;
    return true;
}

bool session_next(struct session *session, uint64_t now, struct session_event *event)
{
    bytes_clear(&session->event);
    *event = (struct session_event){.attempt = session->handshake.attempt};
    if (!session->error && session->changed) {
        session->changed = false;
        event->type = SESSION_CHANGED;
        return true;
    }
    // A handshake that ends may allow a swap or the next one; a swap that is due goes before a key.
    if (!session->error && keys_advance(session, now, event))
        return true;
    if (!session->error && handshake_advance(session, now, event))
        return true;
    if (!session->error && keys_advance(session, now, event))
        return true;
    if (!session->error && output_next(session, now, event))
        return true;
    return session->error && failure_next(session, now, event);
}

uint64_t session_deadline(const struct session *session)
{
    const struct handshake *handshake = &session->handshake;
    uint64_t deadline = reliable_deadline(&handshake->reliable), keys = keys_deadline(session);

    if (session->error)
        return session->failure_told ? SESSION_NEVER : 0;
    if (handshake->step < STEP_DONE && handshake_deadline(session) < deadline)
        deadline = handshake_deadline(session);
    return keys < deadline ? keys : deadline;
}

const struct session_peer *session_peer(const struct session *session)
{
    return &session->peer;
}

void session_verdict(struct session *session, uint32_t attempt, bool accepted)
{
    struct handshake *handshake = &session->handshake;

    if (attempt == handshake->attempt && handshake->question == QUESTION_OPEN)
        handshake->question = accepted ? QUESTION_ACCEPTED : QUESTION_REFUSED;
}

void session_extend(struct session *session, uint64_t deadline)
{
    session->handshake.deadline = deadline;
}

int session_set_login(struct session *session, const char *username, const char *password)
{
    if (strlen(username) >= KEY_LOGIN_MAX || strlen(password) >= KEY_LOGIN_MAX)
        return -E2BIG;
    session_forget_login(session);
    session->username = strdup(username);
    session->password = strdup(password);
    return session->username && session->password ? 0 : -ENOMEM;
}

void session_agree(struct session *session, const struct agreement *agreement)
{
    if (!session->agreed)
        session->pending_agreement = *agreement;
    session->agreed = true;
}

int session_export_key(struct session *session, const char *label, uint8_t *key, size_t size)
{
    return stream_export(session->handshake.stream, label, key, size);
}

int session_send(struct session *session, const char *message)
{
    struct handshake *handshake = &session->handshake;
    size_t size = strlen(message) + 1;

    if (size > SESSION_MESSAGE_MAX)
        return -EMSGSIZE;
    if (session->outbox.size + size > OUTBOX_MAX || bytes_append(&session->outbox, message, size))
        return -ENOBUFS;
    if (handshake->step == STEP_LOGIN && handshake->question == QUESTION_OPEN)
        handshake->pending_told = true;
    if (handshake->step == STEP_DONE && !handshake->stream)
        session->renegotiate = true;
    return 0;
}

bool session_has_missed(const struct session *session)
{
    return session->has_missed;
}

bool session_is_flushed(const struct session *session)
{
    const struct tls_stream *stream = session->handshake.stream;

    return session->outbox.size == 0 && reliable_is_flushed(&session->handshake.reliable) &&
           (!stream || (!stream->busy && stream->out.size == 0));
}

bool session_is_settled(const struct session *session)
{
    return session->handshake.step >= STEP_INSTALL;
}

bool session_is_renegotiating(const struct session *session)
{
    const struct handshake *handshake = &session->handshake;

    return handshake->key_id != 0 && handshake->step < STEP_DONE && !handshake->late;
}

void session_hold(struct session *session, uint64_t until)
{
    session->held_until = until;
}

int session_export(const struct session *session, struct session_state *state)
{
    if (session->state.serial == 0)
        return -EAGAIN;
    *state = session->state;
    for (size_t i = 0; i < ARRAY_SIZE(session->wraps); i++) {
        state->wrap[i].send_time = session->wraps[i].send_time;
        state->wrap[i].receive_time = session->wraps[i].receive_time;
        state->wrap[i].receive_id = session->wraps[i].receive_id;
    }
    return 0;
}

struct session *session_import(const struct session_params *params, void *owner,
                               const struct session_state *state, uint64_t now)
{
    if (state->serial == 0 || state->key_id > WIRE_KEY_ID_MASK || !load_be64(state->remote_id))
        return NULL;

    struct session *session = session_new(params, owner);
    uint32_t today = (uint32_t)time(NULL);

    if (!session)
        return NULL;
    session->state = *state;
    session->state.identity.common_name[IDENTITY_NAME_MAX - 1] = '\0';
    session->peer.identity = session->state.identity;
    if (state->has_client_key)
        wrap_init_crypt(&session->wraps[0], session->state.client_key, true);
    for (size_t i = 0; i < ARRAY_SIZE(session->wraps); i++) {
        struct wrap *wrap = &session->wraps[i];

        // How many packets have been sent is not known, but a later time resets the peer's window.
        wrap->send_time = (today > state->wrap[i].send_time ? today : state->wrap[i].send_time) + 1;
        wrap->receive_time = state->wrap[i].receive_time;
        wrap->receive_id = state->wrap[i].receive_id;
        wrap->seen = UINT64_MAX;
    }
    session->handshake = (struct handshake){
        .step = STEP_DONE,
        .key_id = (uint8_t)state->key_id,
        .attempt = state->attempt,
    };
    session->agreed = session->changed = true;
    return session;
}

int session_keep_certificates(struct session *session, const uint8_t *certificates, size_t size)
{
    uint8_t *copy = malloc(size + 1);

    if (!copy)
        return -ENOMEM;
    if (size)
        memcpy(copy, certificates, size);
    free(session->certificates);
    session->peer.certificates = session->certificates = copy;
    session->peer.certificates_size = size;
    return 0;
}

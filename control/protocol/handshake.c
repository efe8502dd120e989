#include <errno.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "control/auth/certificate.h"
#include "control/auth/primitives.h"
#include "control/protocol/internal.h"
#include "control/protocol/session.h"

// A peer can make TLS answer it (key updates) without ever taking the answers.
#define BACKLOG_MAX (256 * 1024)

enum progress {
    BLOCKED,
    MOVED,
    EVENT,
};

void handshake_clear(struct handshake *handshake)
{
    reliable_clear(&handshake->reliable);
    stream_free(handshake->stream);
    bytes_clear(&handshake->record);
    explicit_bzero(handshake, sizeof(*handshake));
}

void handshake_start(struct session *session, uint8_t key_id, uint8_t opcode, uint64_t now)
{
    struct handshake *handshake = &session->handshake;
    uint32_t attempt = key_id ? handshake->attempt + 1 : 0;

    handshake_clear(handshake);
    handshake->key_id = key_id;
    handshake->attempt = attempt;
    handshake->started = now;
    handshake->deadline = now + session->params->handshake_seconds * 1000ULL;
    session->renegotiate = false;
    if (key_id)
        log_info("%sTLS: soft reset, key id %u", session->prefix, key_id);
    if (reliable_send(&handshake->reliable, opcode, NULL, 0) != 0)
        session_fail(session, -ENOMEM, "out of memory");
}

bool handshake_holds_acks(const struct handshake *handshake)
{
    // No data comes under a session's first key before both ends have had more to say.
    if (handshake->key_id == 0)
        return false;
    switch (handshake->step) {
    case STEP_TLS:
        return handshake->stream->busy;
    case STEP_CERTIFICATE:
    case STEP_AGREE:
        return true;
    case STEP_LOGIN:
        // A peer reads no message, AUTH_PENDING included, until it has its acknowledgements.
        return !handshake->pending_told;
    case STEP_INSTALL:
        return !handshake->key_ready;
    default:
        return false;
    }
}

static enum progress enter(struct session *session, enum step step)
{
    session->handshake.step = step;
    session->handshake.question = QUESTION_UNASKED;
    return MOVED;
}

static enum progress fail(struct session *session, int error, const char *text)
{
    session_fail(session, error, text);
    return BLOCKED;
}

// For a failure that is neither a lack of memory nor a breach of the protocol.
static enum progress refuse(struct session *session, enum end_reason reason, int error,
                            const char *text)
{
    if (!session->error)
        session->peer.fault.reason = reason;
    return fail(session, error, text);
}

static enum progress stream_failed(struct session *session)
{
    const struct tls_stream *stream = session->handshake.stream;

    if (!session->error)
        session->peer.fault = (struct session_fault){
            stream->chain.failure ? stream->chain.reason : stream->kind,
            stream->chain.failure ? stream->chain.cause : stream->reason,
            stream->chain.claimed_name,
        };
    if (!stream->chain.failure)
        return fail(session, -EPROTO, stream->reason);
    log_warning("%sVERIFY ERROR: %s", session->prefix, stream->chain.failure);
    return fail(session, -EACCES, "certificate verify failed");
}

// Returns MOVED once the owner has answered.
static enum progress ask(struct handshake *handshake, enum session_event_type type,
                         struct session_event *event)
{
    if (handshake->question != QUESTION_UNASKED)
        return handshake->question == QUESTION_OPEN ? BLOCKED : MOVED;
    handshake->question = QUESTION_OPEN;
    event->type = type;
    return EVENT;
}

// Messages stay in the receive window until TLS is ready for them, which bounds what is kept.
static void feed(struct session *session)
{
    struct handshake *handshake = &session->handshake;

    for (struct reliable_message *message;
         (message = reliable_take_received(&handshake->reliable));) {
        if (bytes_append(&handshake->stream->in, message->data, message->size) != 0)
            session_fail(session, -ENOMEM, "out of memory");
        free(message);
    }
    if (handshake->stream->out.size > BACKLOG_MAX)
        session_fail(session, -EPROTO, "the peer does not read what it asks for");
}

static enum progress start_tls(struct session *session)
{
    session->handshake.stream = stream_new(session->params, session->owner);
    return session->handshake.stream ? enter(session, STEP_TLS)
                                     : fail(session, -ENOMEM, "out of memory");
}

static enum progress step_reset(struct session *session)
{
    struct handshake *handshake = &session->handshake;

    if (!handshake->reliable.incoming[0] || !reliable_is_flushed(&handshake->reliable))
        return BLOCKED;
    if (handshake->key_id == 0 && session->state.has_client_key && session->params->verify_metadata)
        return enter(session, STEP_METADATA);
    return start_tls(session);
}

static enum progress step_metadata(struct session *session, struct session_event *event)
{
    enum progress progress = ask(&session->handshake, SESSION_METADATA, event);

    if (progress == EVENT) {
        event->data = bytes_data(&session->metadata);
        event->size = session->metadata.size;
    }
    if (progress != MOVED)
        return progress;
    bytes_clear(&session->metadata);
    if (session->handshake.question == QUESTION_REFUSED)
        return refuse(session, REASON_KEY_REFUSED, -EACCES,
                      "tls-crypt-v2-verify refused the client's key");
    return start_tls(session);
}

static void log_chain(const struct session *session, const struct tls_stream *stream)
{
    char text[256];

    if (!log_shows(LEVEL_INFO))
        return;
    for (unsigned depth = certificate_chain_length(&stream->chain); depth-- > 0;) {
        char *subject = certificate_subject(&stream->chain, depth);

        log_info("%sVERIFY OK: depth=%u, %s", session->prefix, depth, subject ? subject : "");
        free(subject);
    }
    stream_describe(stream, text, sizeof(text));
    log_info("%sControl Channel: %s", session->prefix, text);
}

static bool is_locked(const struct session *session)
{
    return session->params->lock_identity && session->state.serial > 0;
}

static enum progress take_certificate(struct session *session)
{
    struct tls_stream *stream = session->handshake.stream;
    const struct identity *locked = &session->state.identity;
    struct identity identity;

    if (verify_finish(&stream->chain, stream->ssl, session->params->tls,
                      session->state.serial > 0 ? locked : NULL, &identity) != 0) {
        stream->reason = "certificate verify failed";
        return stream_failed(session);
    }
    log_chain(session, stream);
    if (is_locked(session) &&
        (memcmp(identity.chain_digest, locked->chain_digest, SHA256_SIZE) != 0 ||
         strcmp(identity.common_name, locked->common_name) != 0)) {
        log_warning("%sTLS Auth Error: the certificate attempted to change from '%s' to '%s'",
                    session->prefix, locked->common_name, identity.common_name);
        return refuse(session, REASON_IDENTITY_CHANGED, -EACCES, "the peer's identity changed");
    }
    if (session_keep_certificates(session, stream->chain.shown, stream->chain.shown_size) != 0)
        return fail(session, -ENOMEM, "out of memory");
    memcpy(identity.username_digest, locked->username_digest, SHA256_SIZE);
    session->peer.identity = identity;
    session->peer.chain = &stream->chain;
    return enter(session, STEP_CERTIFICATE);
}

static enum progress step_tls(struct session *session)
{
    struct tls_stream *stream = session->handshake.stream;

    if (stream->busy)
        return BLOCKED;
    if (stream->status == STREAM_FAILED)
        return stream_failed(session);
    if (stream->status == STREAM_OPEN)
        return take_certificate(session);
    feed(session);
    if (session->error || (stream->in.size == 0 && (stream->begun || session->params->server)))
        return BLOCKED;
    stream_handshake(stream, session->params->threads);
    return MOVED;
}

static enum progress send_key_message(struct session *session, enum step next)
{
    const struct session_params *params = session->params;
    struct key_message message = {.options = params->options, .info = params->info};
    uint8_t record[STREAM_RECORD_MAX];

    if (!params->server) {
        message.username = session->username;
        message.password = session->password;
    }

    int size = key_message_build(record, sizeof(record), params->server, &session->handshake.source,
                                 &message);
    int error = size < 0 ? size : stream_write(session->handshake.stream, record, size);

    explicit_bzero(record, size < 0 ? sizeof(record) : (size_t)size);
    if (!params->server)
        session_forget_login(session);
    return error ? fail(session, -EPROTO, "cannot send the key message") : enter(session, next);
}

static enum progress step_certificate(struct session *session, struct session_event *event)
{
    enum progress progress = ask(&session->handshake, SESSION_CERTIFICATE, event);

    if (progress != MOVED)
        return progress;
    if (session->handshake.question == QUESTION_REFUSED) {
        log_warning("%sVERIFY ERROR: depth=0, error=refused by a script or plugin: %s",
                    session->prefix, session->peer.identity.common_name);
        return refuse(session, REASON_TLS_VERIFY, -EACCES, "certificate verify failed");
    }
    return session->params->server ? enter(session, STEP_KEY_MESSAGE)
                                   : send_key_message(session, STEP_KEY_MESSAGE);
}

static bool replace_text(char **owned, const char **shown, const char *text)
{
    char *copy = strdup(text);

    if (!copy)
        return false;
    free(*owned);
    *shown = *owned = copy;
    return true;
}

int session_allow_username(struct session *session, const char *username)
{
    return primitive_sha256(username, strlen(username), session->alias_digest);
}

static enum progress take_key_message(struct session *session, const uint8_t *record, size_t size)
{
    struct session_peer *peer = &session->peer;
    bool server = session->params->server;
    struct key_message message;
    uint8_t digest[SHA256_SIZE];

    if (key_message_parse(record, size, !server, &session->handshake.source, &message) != 0)
        return fail(session, -EPROTO, "the peer's key message is malformed");
    session_forget_login(session);
    if (primitive_sha256(message.username, strlen(message.username), digest) != 0 ||
        !replace_text(&session->options, &peer->options, message.options) ||
        !replace_text(&session->info, &peer->info, message.info) ||
        !replace_text(&session->username, &peer->username, message.username) ||
        !replace_text(&session->password, &peer->password, message.password))
        return fail(session, -ENOMEM, "out of memory");
    if (is_locked(session) && memcmp(digest, session->alias_digest, sizeof(digest)) == 0)
        memcpy(digest, session->state.identity.username_digest, sizeof(digest));
    if (is_locked(session) &&
        memcmp(digest, session->state.identity.username_digest, sizeof(digest)) != 0) {
        log_warning("%sTLS Auth Error: username attempted to change to '%.64s'", session->prefix,
                    message.username);
        return refuse(session, REASON_IDENTITY_CHANGED, -EACCES, "the peer's identity changed");
    }
    memcpy(peer->identity.username_digest, digest, sizeof(digest));
    return server ? send_key_message(session, STEP_LOGIN) : enter(session, STEP_LOGIN);
}

static enum progress step_key_message(struct session *session, uint64_t now)
{
    uint8_t record[STREAM_RECORD_MAX];

    feed(session);

    int size = stream_read(session->handshake.stream, record);

    if (size <= 0)
        return size ? stream_failed(session) : BLOCKED;

    if (session->handshake.late)
        session->handshake.deadline = now + session->params->handshake_seconds * 1000ULL;

    enum progress progress = take_key_message(session, record, size);

    explicit_bzero(record, size);
    return progress;
}

static enum progress step_login(struct session *session, uint64_t now, struct session_event *event)
{
    struct handshake *handshake = &session->handshake;
    enum progress progress = ask(handshake, SESSION_LOGIN, event);
    uint64_t deadline = now + session->params->handshake_seconds * 1000ULL;

    if (progress != MOVED)
        return progress;
    session_forget_login(session);
    session->peer.chain = NULL;
    if (handshake->question == QUESTION_REFUSED)
        return enter(session, STEP_REFUSED);
    if (handshake->deadline < deadline)
        handshake->deadline = deadline;
    return enter(session, STEP_AGREE);
}

static enum progress step_once(struct session *session, uint64_t now, struct session_event *event)
{
    struct handshake *handshake = &session->handshake;

    // No control message is written before this, so only the handshake can be outstanding.
    if (handshake->step >= STEP_LOGIN && !handshake->key_message_flushed && handshake->stream)
        handshake->key_message_flushed =
            handshake->stream->out.size == 0 && reliable_is_flushed(&handshake->reliable);

    switch (handshake->step) {
    case STEP_RESET:
        return step_reset(session);
    case STEP_METADATA:
        return step_metadata(session, event);
    case STEP_TLS:
        return step_tls(session);
    case STEP_CERTIFICATE:
        return step_certificate(session, event);
    case STEP_KEY_MESSAGE:
        return step_key_message(session, now);
    case STEP_LOGIN:
        return step_login(session, now, event);
    case STEP_AGREE:
        if (!session->agreed || !keys_make(session, now, event))
            return BLOCKED;
        enter(session, STEP_INSTALL);
        return EVENT;
    case STEP_INSTALL:
        if (!handshake->key_ready || !handshake->key_message_flushed)
            return BLOCKED;
        // The client has our key message, and the acknowledgements that waited to go with it. It
        // has no login to check, so it takes the new key now, and may erase the old one at any
        // time.
        session->hurry |= session->params->server;
        handshake->ended = now;
        return enter(session, STEP_DONE);
    default:
        return BLOCKED;
    }
}

// Strips the line end, and says whether what is left may be passed on.
static bool message_clean(char *text)
{
    size_t length = strlen(text);

    while (length > 0 && (text[length - 1] == '\r' || text[length - 1] == '\n'))
        text[--length] = '\0';
    for (size_t i = 0; i < length; i++)
        if ((uint8_t)text[i] < ' ' || text[i] == 0x7f)
            return false;
    return length > 0 && length < SESSION_MESSAGE_MAX;
}

static enum progress read_record(struct session *session)
{
    uint8_t record[STREAM_RECORD_MAX];

    feed(session);

    int size = stream_read(session->handshake.stream, record);

    if (size <= 0)
        return size ? stream_failed(session) : BLOCKED;

    int error = bytes_append(&session->handshake.record, record, size);

    explicit_bzero(record, size);
    return error ? fail(session, error, "out of memory") : MOVED;
}

static enum progress read_message(struct session *session, struct session_event *event)
{
    struct bytes *record = &session->handshake.record;

    if (record->size == 0)
        return read_record(session);

    char *text = (char *)bytes_data(record);
    size_t size = strnlen(text, record->size) + 1;
    bool good = size <= record->size && message_clean(text);

    if (good) {
        event->type = SESSION_MESSAGE;
        event->text = session_keep(session, text, size);
    } else {
        log_debug("%sdiscarded a control message that is not plain text", session->prefix);
    }
    bytes_drop(record, size);
    return good && event->text ? EVENT : MOVED;
}

// Whether lost packets could be all that is wrong, and the old key can carry data meanwhile. A
// login that gets no verdict counts as refused.
static bool may_be_late(const struct session *session)
{
    return session->params->datagrams && session->state.serial > 0 && !session->key_spent &&
           session->handshake.step < STEP_LOGIN;
}

static uint64_t old_key_end(const struct session *session)
{
    return session->handshake.started + session->params->transition_seconds * 1000ULL;
}

uint64_t handshake_deadline(const struct session *session)
{
    const struct handshake *handshake = &session->handshake;

    return handshake->late && may_be_late(session) ? old_key_end(session) : handshake->deadline;
}

static void time_out(struct session *session, uint64_t now)
{
    enum step step = session->handshake.step;

    if (may_be_late(session) && now < old_key_end(session)) {
        session->handshake.late = true;
        log_warning("%sWARNING: the renegotiation has not finished within %u seconds; the old key "
                    "goes on for at most %u more (tran-window)",
                    session->prefix, session->params->handshake_seconds,
                    (unsigned)((old_key_end(session) - now + 999) / 1000));
        return;
    }
    if (step == STEP_LOGIN || step == STEP_REFUSED || step == STEP_AGREE) {
        refuse(session, REASON_LOGIN_TIMEOUT, -ETIMEDOUT, "the login was not completed in time");
        return;
    }
    log_warning("%sTLS Error: TLS key negotiation failed to occur within %u seconds (check your "
                "network connectivity)",
                session->prefix, session->params->handshake_seconds);
    refuse(session,
           step == STEP_METADATA || step == STEP_CERTIFICATE ? REASON_LOGIN_TIMEOUT
                                                             : REASON_HANDSHAKE_TIMEOUT,
           -ETIMEDOUT,
           load_be64(session->state.remote_id) ? "the peer stopped answering"
                                               : "the peer never answered");
}

// A server's verdict may depend on a message. A client would have to drop a push that came before
// its own, and is not sent another.
static bool may_read(const struct session *session)
{
    const struct handshake *handshake = &session->handshake;

    return handshake->stream &&
           (session->params->server ? handshake->step >= STEP_LOGIN : handshake->step > STEP_LOGIN);
}

bool handshake_advance(struct session *session, uint64_t now, struct session_event *event)
{
    struct handshake *handshake = &session->handshake;
    enum progress progress = MOVED;

    event->attempt = handshake->attempt;
    while (progress == MOVED && !session->error) {
        progress = step_once(session, now, event);
        if (progress == BLOCKED && !session->error && may_read(session))
            progress = read_message(session, event);
    }
    if (progress != EVENT && handshake->step < STEP_DONE && now >= handshake_deadline(session) &&
        !session->error)
        time_out(session, now);
    return progress == EVENT;
}

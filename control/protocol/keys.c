// A session's data keys: how they are made, and when each is swapped in, retired and replaced.
#include <errno.h>
#include <openssl/rand.h>
#include <sys/param.h>

#include "common/wire.h"
#include "control/protocol/internal.h"
#include "control/protocol/session.h"

// Time for packets in flight: our last acknowledgement before we send under a key in a hurry, and
// our data under the old key before a renegotiation makes the peer erase that key.
#define SETTLE_MS 100
// How long a renegotiation waits for the peer to acknowledge our messages, which it would lose.
#define FLUSH_MS 5000

static uint64_t earlier(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static int derive_dynamic_key(struct session *session)
{
    struct session_state *state = &session->state;
    const struct wrap_keys *keys = &session->params->wrap;
    const uint8_t *base = state->has_client_key ? state->client_key : keys->key;
    int error = session_export_key(session, "EXPORTER-OpenVPN-dynamic-tls-crypt",
                                   state->dynamic_key, sizeof(state->dynamic_key));

    if (session->wraps[0].mode != WRAP_PLAIN)
        for (size_t i = 0; i < sizeof(state->dynamic_key); i++)
            state->dynamic_key[i] ^= base[i];
    return error;
}

static int derive_block(struct session *session, uint8_t block[KEY_BLOCK_SIZE])
{
    const struct session_state *state = &session->state;
    bool server = session->params->server;

    if (state->agreement.exporter)
        return session_export_key(session, "EXPORTER-OpenVPN-datakeys", block, KEY_BLOCK_SIZE);
    return key_block_from_source(&session->handshake.source,
                                 server ? state->remote_id : state->local_id,
                                 server ? state->local_id : state->remote_id, block);
}

static uint64_t renegotiation_time(const struct session_params *params, uint64_t now)
{
    uint64_t spread = (params->renegotiate_max - params->renegotiate_min) * 1000ULL, random = 0;

    if (params->renegotiate_max == 0)
        return SESSION_NEVER;
    RAND_bytes((uint8_t *)&random, sizeof(random));
    return now + params->renegotiate_min * 1000ULL + random % (spread + 1);
}

// The certificate may have been checked when a late handshake began. A peer that stalled after
// that must not get a whole `reneg-sec` on top before the next check.
static uint64_t next_renegotiation(const struct session *session, uint64_t now)
{
    const struct session_params *params = session->params;
    uint64_t time = renegotiation_time(params, now);
    uint64_t soonest = earlier(time, now + params->handshake_seconds * 1000ULL);

    if (!session->handshake.late || time == SESSION_NEVER)
        return time;
    time -= now - session->handshake.started;
    return time > soonest ? time : soonest;
}

static void note_key(struct session *session, uint64_t now)
{
    const struct session_params *params = session->params;
    struct handshake *handshake = &session->handshake;
    struct session_state *state = &session->state;
    // The peer counts from when it heard of the renegotiation.
    uint64_t started = handshake->late ? now : handshake->started;

    state->serial++;
    state->key_id = handshake->key_id;
    state->attempt = handshake->attempt;
    state->identity = session->peer.identity;
    state->renegotiate_at = next_renegotiation(session, now);
    // The peer may still be checking our login, so it gets as long as it gives us.
    state->swap_at = started + session_params_swap_seconds(params) * 1000ULL;
    state->retire_at = started + params->transition_seconds * 1000ULL;
    if (state->serial == 1) {
        state->sending = 1;
        state->retire_at = SESSION_NEVER;
    }
    session->swap_now = session->renegotiate = session->key_spent = false;
    session->changed = true;
    explicit_bzero(&handshake->source, sizeof(handshake->source));
}

bool keys_make(struct session *session, uint64_t now, struct session_event *event)
{
    const struct session_params *params = session->params;
    struct session_state *state = &session->state;
    uint8_t block[KEY_BLOCK_SIZE];
    int error = 0;

    if (state->serial == 0) {
        state->agreement = session->pending_agreement;
        error = state->agreement.dynamic_wrap ? derive_dynamic_key(session) : 0;
    }
    if (error || derive_block(session, block) != 0) {
        session_fail(session, -EPROTO, "cannot derive the data channel's keys");
        return false;
    }
    note_key(session, now);

    struct msg_key key = {.key.serial = state->serial, .key_id = state->key_id};
    uint64_t lifetime = (uint64_t)params->renegotiate_max + params->transition_seconds +
                        params->handshake_seconds + FLUSH_MS / 1000;

    key.lifetime = params->renegotiate_max ? (uint32_t)earlier(lifetime, UINT32_MAX) : 0;
    keyfile_split(block, params->server, &key.send, &key.receive);
    event->type = SESSION_KEY_NEW;
    event->serial = state->serial;
    event->key = session_keep(session, &key, sizeof(key));
    explicit_bzero(block, sizeof(block));
    explicit_bzero(&key, sizeof(key));
    return event->key != NULL;
}

// Each of these three gives the time for its deed, which may have passed.

static uint64_t swap_time(const struct session *session)
{
    const struct session_state *state = &session->state;

    if (state->sending == state->serial)
        return SESSION_NEVER;
    if (session->swap_now)
        return 0;
    if (session->handshake.step != STEP_DONE)
        return SESSION_NEVER;
    // After a slow handshake it is due already, but the peer needs our last acknowledgement first.
    return MAX(session->handshake.ended + SETTLE_MS,
               earlier(state->swap_at, earlier(state->retire_at, state->renegotiate_at)));
}

static uint64_t retire_time(const struct session *session)
{
    const struct session_state *state = &session->state;

    return state->serial > 1 && state->sending == state->serial ? state->retire_at : SESSION_NEVER;
}

static uint64_t start_time(const struct session *session)
{
    const struct session_state *state = &session->state;
    uint64_t time = state->renegotiate_at;

    if (session->handshake.step != STEP_DONE || state->sending != state->serial ||
        time == SESSION_NEVER)
        return SESSION_NEVER;
    if (!reliable_is_flushed(&session->handshake.reliable))
        time += FLUSH_MS;
    return MAX(time, MAX(session->quiet_until, session->held_until));
}

uint64_t keys_deadline(const struct session *session)
{
    return earlier(swap_time(session), earlier(retire_time(session), start_time(session)));
}

// A peer that never stops sending must not put off its next login.
static bool is_overdue(const struct session *session, uint64_t now)
{
    uint64_t due = session->state.renegotiate_at;

    return now >= session->handshake.deadline && now > due && now - due > FLUSH_MS;
}

bool keys_advance(struct session *session, uint64_t now, struct session_event *event)
{
    struct session_state *state = &session->state;

    // A peer ignores a renegotiation until it has our last acknowledgement, and over TCP hangs up.
    if (session->handshake.step == STEP_DONE && session->handshake.reliable.owed_count > 0 &&
        !is_overdue(session, now))
        session->quiet_until = now + 1;
    if (session->handshake.step == STEP_DONE) {
        if (session->renegotiate)
            state->renegotiate_at = earlier(state->renegotiate_at, now + SETTLE_MS);
        if (session->hurry)
            state->swap_at = earlier(state->swap_at, now + SETTLE_MS);
        session->renegotiate = session->hurry = false;
    }
    if (now >= swap_time(session)) {
        event->type = SESSION_KEY_SWAP;
        event->serial = state->sending = state->serial;
        session->quiet_until = now + SETTLE_MS;
        session->changed = true;
        return true;
    }
    if (now >= retire_time(session)) {
        event->type = SESSION_KEY_DELETE;
        event->serial = state->serial - 1;
        state->retire_at = SESSION_NEVER;
        return true;
    }
    if (now >= start_time(session))
        handshake_start(session, (uint8_t)key_id_after(state->key_id), WIRE_SOFT_RESET, now);
    return false;
}

void session_key_ready(struct session *session, uint32_t serial)
{
    if (serial == session->state.serial && session->handshake.step == STEP_INSTALL)
        session->handshake.key_ready = true;
}

void session_key_used(struct session *session, uint32_t serial)
{
    if (serial == session->state.serial)
        session->swap_now = true;
}

void session_rekey_needed(struct session *session, uint32_t serial, bool urgent)
{
    session->key_spent |= urgent && serial == session->state.serial;
    if (serial == session->state.serial && session->handshake.step >= STEP_INSTALL)
        session->renegotiate = true;
    else if (urgent && serial >= session->state.sending)
        session->hurry = true;
}

void session_renegotiate(struct session *session)
{
    session->key_spent = true;
    if (session->handshake.step < STEP_INSTALL)
        return;
    session->renegotiate = true;
    // The dataplane that was to say so may be gone.
    session->handshake.key_ready = true;
}

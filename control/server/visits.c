// Tells the supervisor of each login, refusal and departure, and of the pool's use. No password,
// and no text of a script or of the management interface, which might repeat one, goes that way.
#include <stdio.h>

#include "common/messages/msg_watch.h"
#include "control/server/server.h"

#define FORGEABLE_RATE ((struct rate){50, 1})
#define COUNTS_MS 250

struct visit_texts {
    const char *common_name, *username, *detail;
};

static void send_counts(evutil_socket_t fd, short events, void *argument)
{
    struct server *server = argument;

    ipc_send(server->control->ipc, MSG_REFUSALS, &server->untold, sizeof(server->untold));
    server->untold = (struct msg_refusals){0};
}

static void send_pool_use(evutil_socket_t fd, short events, void *argument)
{
    const struct server *server = argument;
    struct msg_pool_use use = {pool_size(server->pool), pool_used(server->pool)};

    ipc_send(server->control->ipc, MSG_POOL_USE, &use, sizeof(use));
}

void visits_open(struct server *server)
{
    server->untold_timer = evtimer_new(server->control->base, send_counts, server);
    server->pool_news = evtimer_new(server->control->base, send_pool_use, server);
    if (!server->untold_timer || !server->pool_news)
        control_out_of_memory();
}

void visits_close(struct server *server)
{
    timer_free(server->untold_timer);
    timer_free(server->pool_news);
}

void visits_note_pool(struct server *server)
{
    if (server->pool)
        event_active(server->pool_news, EV_TIMEOUT, 0);
}

// A flood must cost neither a message for each packet, nor the channel.
static bool is_only_counted(struct server *server, const struct msg_visit *visit)
{
    if (visit->kind != VISIT_REFUSAL || visit->proofs & (PROOF_COMMON_NAME | PROOF_USERNAME))
        return false;
    return ipc_is_congested(server->control->ipc) ||
           (!(visit->proofs & PROOF_ADDRESS) &&
            !allowance_take(&server->forgeable_visits, FORGEABLE_RATE, clock_ms()));
}

static void tell(struct server *server, const struct msg_visit *visit, struct visit_texts texts)
{
    const char *parts[] = {texts.common_name, texts.username, texts.detail};
    char tail[ARRAY_SIZE(parts) * VISIT_TEXT_SIZE];
    size_t size = 0;

    if (is_only_counted(server, visit)) {
        server->untold.counts[visit->reason]++;
        if (!evtimer_pending(server->untold_timer, NULL))
            timer_set_in(server->untold_timer, COUNTS_MS);
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        snprintf(tail + size, VISIT_TEXT_SIZE, "%s", parts[i] ? parts[i] : "");
        size += strlen(tail + size) + 1;
    }
    ipc_send_message(server->control->ipc,
                     &(struct ipc_message){MSG_VISIT, visit, sizeof(*visit), tail, size});
}

void visits_note_stranger(struct server *server, const struct endpoint *from, enum end_reason why)
{
    tell(server, &(struct msg_visit){VISIT_REFUSAL, why, .remote = *from}, (struct visit_texts){0});
}

static void tell_of(const struct instance *instance, enum visit_kind kind, enum end_reason why)
{
    const struct tunnel *tunnel = instance->tunnel;
    const struct session_peer *peer = tunnel->session ? session_peer(tunnel->session) : NULL;
    struct visit_texts texts = {instance->common_name, instance->username};
    struct msg_visit visit = {
        .kind = kind,
        .reason = why,
        .remote = instance->address,
        .duration_ms = clock_ms() - tunnel->started_ms,
    };

    if (peer) {
        texts.common_name = peer->identity.common_name;
        texts.detail = why == peer->fault.reason ? peer->fault.detail : NULL;
    }
    if (texts.common_name && *texts.common_name)
        visit.proofs |= PROOF_COMMON_NAME;
    else if (peer)
        texts.common_name = peer->fault.claimed_name;
    if (instance->has_passed_password && texts.username && *texts.username)
        visit.proofs |= PROOF_USERNAME;
    // Nobody gets as far as a name without hearing the server.
    if (instance->has_answered || texts.common_name || texts.username)
        visit.proofs |= PROOF_ADDRESS;
    if (kind != VISIT_REFUSAL) {
        visit.address4 = instance->assignment.ipv4;
        visit.address6 = instance->assignment.ipv6.addr;
    }
    tell(instance->server, &visit, texts);
}

void visits_note_login(struct instance *instance)
{
    instance->logged_in = true;
    tell_of(instance, VISIT_LOGIN, REASON_NONE);
}

void visits_note_end(const struct instance *instance, enum end_reason why)
{
    if (why != REASON_NONE)
        tell_of(instance, instance->logged_in ? VISIT_DEPARTURE : VISIT_REFUSAL, why);
}

enum end_reason visits_reason_of(const struct instance *instance, enum tunnel_end why)
{
    static const enum end_reason reasons[TUNNEL_END_COUNT] = {
        [TUNNEL_HANDSHAKE_TIMEOUT] = REASON_HANDSHAKE_TIMEOUT,
        [TUNNEL_REVOKED] = REASON_RELOAD,
        [TUNNEL_PING_RESTART] = REASON_PING_TIMEOUT,
        [TUNNEL_PING_EXIT] = REASON_PING_TIMEOUT,
        [TUNNEL_INACTIVE] = REASON_INACTIVE,
        [TUNNEL_SESSION_TIMEOUT] = REASON_SESSION_TIMEOUT,
        [TUNNEL_PEER_EXIT] = REASON_EXIT,
        [TUNNEL_STREAM_CLOSED] = REASON_CONNECTION_CLOSED,
    };
    const struct tunnel *tunnel = instance->tunnel;

    if (tunnel->refusal != REASON_NONE)
        return tunnel->refusal;
    if (tunnel->session && session_peer(tunnel->session)->fault.reason != REASON_NONE)
        return session_peer(tunnel->session)->fault.reason;
    return reasons[why] != REASON_NONE ? reasons[why] : REASON_INTERNAL;
}

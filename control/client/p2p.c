#include <errno.h>
#include <unistd.h>

#include "control/client/client.h"
#include "control/protocol/gate.h"
#include "control/protocol/push.h"

// One peer needs few of either. The limits bound what a forged source gets reflected, and the work.
static const struct rate reply_rate = {100, 1}, call_rate = {20, 1};

// ---- Callers ----

static bool takes_calls(const struct attempt *attempt)
{
    return !attempt->client->leaving &&
           !(attempt->config->tls.single_session && attempt->authenticated);
}

// The oldest caller makes room.
static struct tunnel *add_caller(struct attempt *attempt)
{
    struct tunnel **place = &attempt->callers[attempt->next_caller++ % MAX_CALLERS];

    tunnel_free(*place);
    *place = attempt_new_tunnel(attempt);
    return *place;
}

static void forget_caller(struct attempt *attempt, const struct tunnel *caller)
{
    for (unsigned i = 0; i < MAX_CALLERS; i++) {
        if (attempt->callers[i] == caller)
            attempt->callers[i] = NULL;
    }
}

void p2p_drop_caller(struct attempt *attempt, struct tunnel *caller)
{
    forget_caller(attempt, caller);
    if (attempt->tunnel == caller)
        attempt->tunnel = NULL;
    tunnel_free(caller);
}

void p2p_receive(struct attempt *attempt, const struct datagram *datagram)
{
    uint64_t now = clock_ms();
    struct gate_reply reply;
    struct tunnel *caller;
    enum gate_result result;

    for (unsigned i = 0; i < MAX_CALLERS; i++) {
        if (attempt->callers[i] && tunnel_receive(attempt->callers[i], datagram) != -ESRCH)
            return;
    }
    if (!takes_calls(attempt))
        return;
    if (!attempt->gate && !(attempt->gate = gate_new(&attempt->params)))
        control_out_of_memory();
    result =
        gate_check(attempt->gate, datagram->data, datagram->size, &datagram->from, now, &reply);
    if (result == GATE_REPLY && allowance_take(&attempt->replies, reply_rate, now))
        udp_send(attempt->control, reply.packet, reply.size, &datagram->from, &datagram->to);
    if (result == GATE_DROP || result == GATE_REPLY ||
        !allowance_take(&attempt->calls, call_rate, now))
        return;
    caller = add_caller(attempt);
    tunnel_use_udp(caller, &datagram->from, &datagram->to);
    if (tunnel_accept(caller, &attempt->params, datagram) < 0)
        p2p_drop_caller(attempt, caller);
}

static void promote(struct attempt *attempt, struct tunnel *caller)
{
    if (attempt->tunnel == caller)
        return;
    forget_caller(attempt, caller);
    tunnel_free(attempt->tunnel);
    attempt->tunnel = caller;
    attempt->keyed = attempt->connected = false;
}

void p2p_accept_stream(struct attempt *attempt, int fd)
{
    bool static_key = !attempt->control->tls;
    struct tunnel *caller;

    // Only the dataplane can tell who holds a static key, and it has room for one peer. So a caller
    // takes the place of another only if that one has yet to show the key.
    if (!takes_calls(attempt) || (static_key && attempt->authenticated) ||
        !allowance_take(&attempt->calls, call_rate, clock_ms())) {
        close(fd);
        return;
    }
    caller = add_caller(attempt);
    if (tunnel_use_stream(caller, fd) < 0) {
        p2p_drop_caller(attempt, caller);
        return;
    }
    log_notice("TCP connection established with %s", endpoint_text(&caller->peer.remote).text);
    if (static_key) {
        promote(attempt, caller);
        static_key_use(attempt);
    } else {
        tunnel_listen(caller, &attempt->params);
    }
}

// ---- TLS ----

void p2p_login(struct attempt *attempt, struct tunnel *tunnel, uint32_t handshake)
{
    struct agreement agreement;

    if (tunnel != attempt->tunnel && !takes_calls(attempt)) {
        p2p_drop_caller(attempt, tunnel);
    } else if (negotiate_point_to_point(&agreement, attempt->config, tunnel->session) == 0) {
        promote(attempt, tunnel);
        tunnel_verdict(tunnel, handshake, true);
        tunnel_attach(tunnel, 0, &agreement);
        attempt_peer_authenticated(attempt);
    } else if (tunnel != attempt->tunnel) {
        p2p_drop_caller(attempt, tunnel);
    } else {
        client_retry(attempt->client, "negotiation-failed");
    }
}

// A TLS server without `mode server` still answers a peer that pulls.
void p2p_message(struct attempt *attempt, const char *message)
{
    const struct config_strings *options = &attempt->config->server.push;
    struct tunnel *tunnel = attempt->tunnel;
    struct push_writer writer;

    if (strcmp(message, "PUSH_REQUEST") != 0 || !attempt->config->tls.server || !tunnel->attached) {
        log_warning("Ignoring the peer's control message: %s", message);
        return;
    }
    push_begin(&writer, tunnel->session);
    for (unsigned i = 0; i < options->count; i++)
        push_add(&writer, options->items[i]);
    agreement_each_push(&tunnel->agreement, session_peer(tunnel->session)->info, push_add, &writer);
    if (push_end(&writer) < 0)
        log_error("Cannot send the pushed options");
    tunnel_wake(tunnel);
}

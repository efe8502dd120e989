#include "control/tunnel/recovery.h"

#include <stdlib.h>
#include <sys/param.h>

#include "control/protocol/threads.h"
#include "control/tunnel/internal.h"
#include "control/tunnel/tunnel.h"

#define TICK_MS 10
#define STARTS_A_TICK 64
#define PLACES 512    // handshakes under way: over a thousand a second at a round trip of 100 ms
#define PLACE_MS 2000 // after which a peer that does not answer keeps nobody waiting
#define FEW_PLACES 128
#define REVIEW_MS 250
#define SENDING_NOW (UINT64_C(1) << 63)

struct recovery_turn {
    struct peer_ref peer;
    uint64_t rank;
    uint64_t received; // inner bytes, when the line was formed
};

struct recovery {
    struct event *timer;
    uint64_t review_ms;
    struct {
        struct peer_ref peer;
        uint64_t until_ms;
    } places[PLACES];
    size_t next, count;
    struct recovery_turn line[];
};

static int by_rank(const void *first, const void *second)
{
    const struct recovery_turn *a = first, *b = second;

    return (a->rank < b->rank) - (a->rank > b->rank);
}

static struct tunnel *find_keyless(const struct control *control, struct peer_ref peer)
{
    struct tunnel *tunnel = tunnel_find(control, peer);

    return tunnel && tunnel->key_lost && !tunnel->finished ? tunnel : NULL;
}

// The old keys still receive, so it shows who is trying to use the tunnel meanwhile.
static void review(const struct control *control, struct recovery *recovery)
{
    bool changed = false;

    for (size_t i = recovery->next; i < recovery->count; i++) {
        struct recovery_turn *turn = &recovery->line[i];
        const struct peer_counters *counters = &control->counters->peers[turn->peer.slot];
        uint64_t bytes = counter_get(&counters->received.inner_bytes) - turn->received;

        if (bytes && turn->rank != (SENDING_NOW | bytes)) {
            turn->rank = SENDING_NOW | bytes;
            changed = true;
        }
    }
    if (changed)
        qsort(recovery->line + recovery->next, recovery->count - recovery->next,
              sizeof(*recovery->line), by_rank);
}

static bool is_taken(const struct control *control, const struct recovery *recovery, unsigned place,
                     uint64_t now)
{
    return now < recovery->places[place].until_ms &&
           find_keyless(control, recovery->places[place].peer);
}

static void fill_places(const struct control *control, struct recovery *recovery, uint64_t now)
{
    // While the threads are behind, which new logins alone can make them, a few places are enough.
    // So they are at first, when the busiest would otherwise share the CPUs with hundreds more.
    size_t places = tls_threads_backlog(control->threads) < FEW_PLACES
                        ? MIN(FEW_PLACES + recovery->next / 4, PLACES)
                        : FEW_PLACES;

    for (unsigned i = 0, started = 0; i < places && started < STARTS_A_TICK; i++) {
        struct tunnel *tunnel = NULL;

        if (is_taken(control, recovery, i, now))
            continue;
        while (!tunnel && recovery->next < recovery->count)
            tunnel = find_keyless(control, recovery->line[recovery->next++].peer);
        if (!tunnel)
            return;
        recovery->places[i].peer = tunnel->peer.peer;
        recovery->places[i].until_ms = now + PLACE_MS;
        session_renegotiate(tunnel->session);
        tunnel_wake(tunnel);
        started++;
    }
}

static void on_tick(evutil_socket_t fd, short events, void *argument)
{
    struct control *control = argument;
    struct recovery *recovery = control->tunnels->recovery;
    uint64_t now = clock_ms();

    if (now >= recovery->review_ms) {
        review(control, recovery);
        recovery->review_ms = now + REVIEW_MS;
    }
    if (control->running)
        fill_places(control, recovery, now);
    if (recovery->next < recovery->count)
        timer_set_in(recovery->timer, TICK_MS);
    else
        recovery_end(control);
}

// Nothing has been sent since the crash, so the later a peer's last packet, the busier it was.
static struct recovery_turn turn_of(const struct tunnel *tunnel)
{
    const struct peer_counters *counters = tunnel_counters(tunnel);
    uint64_t received = counter_get(&counters->received.inner_bytes);
    bool used = received || counter_get(&counters->sent.inner_bytes);

    return (struct recovery_turn){tunnel->peer.peer,
                                  used ? counter_get(&counters->sent.last_ms) : 0, received};
}

void recovery_begin(struct control *control)
{
    struct recovery *recovery;
    struct tunnel *tunnel;
    size_t count = 0;

    recovery_end(control);
    LIST_FOREACH (tunnel, &control->tunnels->all, next)
        count += tunnel->key_lost;
    if (!count)
        return;
    recovery = calloc(1, sizeof(*recovery) + count * sizeof(*recovery->line));
    if (!recovery || !(recovery->timer = evtimer_new(control->base, on_tick, control)))
        control_out_of_memory();
    LIST_FOREACH (tunnel, &control->tunnels->all, next)
        if (tunnel->key_lost)
            recovery->line[recovery->count++] = turn_of(tunnel);
    qsort(recovery->line, count, sizeof(*recovery->line), by_rank);
    control->tunnels->recovery = recovery;
    timer_set_in(recovery->timer, 0);
}

void recovery_end(struct control *control)
{
    struct recovery *recovery = control->tunnels->recovery;

    if (recovery)
        timer_free(recovery->timer);
    free(recovery);
    control->tunnels->recovery = NULL;
}

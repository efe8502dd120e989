#include "control/tunnel/drops.h"

#include <inttypes.h>
#include <stdlib.h>

#include "control/tunnel/internal.h"
#include "control/tunnel/tunnel.h"

#define LOOK_MS SECOND_MS
#define QUIET_MS (60 * SECOND_MS) // after a line, for that reason

// Those that can stop a whole tunnel. Any other happens in healthy ones too, and needs verb 4.
static const char *const advice[DROP_COUNT] = {
    [DROP_AUTHENTICATION] = "unless they are forged, the two ends differ in key, cipher or auth",
    [DROP_REPLAY] = "the network repeats or delays packets, or the peer's clock was set back",
    [DROP_WRONG_ENDPOINT] = "if the peer's address can change, add float",
    [DROP_COMPRESSION] = "both ends need the same compress, comp-lzo and fragment",
    [DROP_FRAGMENT] = "unless pieces were lost, only one end has fragment",
    [DROP_NOT_IP] = "both ends need the same dev-type, compress, comp-lzo and fragment",
    [DROP_MAC_LIMIT] = "raise max-routes-per-client",
    [DROP_RECURSIVE] = "the peer's address needs a route outside the tunnel",
    [DROP_KEY_EXHAUSTED] = "the renegotiation has not finished",
    [DROP_TOO_BIG] = "check tun-mtu and fragment",
    [DROP_SOCKET] = "check the host's route to the peer, and its firewall",
    [DROP_HOST] = "check that the device is up, and that both ends have the same dev-type",
};

struct drops {
    struct control *control;
    struct event *timer;
    struct reason {
        uint64_t seen[MAX_WORKERS];
        uint64_t untold;
        uint64_t latest_peer;
        uint64_t quiet_until_ms;
    } reasons[DROP_COUNT];
};

static struct tunnel *tunnel_of(const struct control *control, uint64_t handle)
{
    return tunnel_find(control, (struct peer_ref){(uint32_t)handle, handle >> 32});
}

static void tell_owner(struct tunnel *tunnel)
{
    if (tunnel && !tunnel->finished && tunnel->ops->unreadable &&
        !counter_get(&tunnel_counters(tunnel)->received.wire.packets))
        tunnel->ops->unreadable(tunnel);
}

static void gather(struct drops *drops, enum drop why)
{
    struct reason *reason = &drops->reasons[why];

    for (unsigned i = 0; i < MAX_WORKERS; i++) {
        const struct worker_counters *worker = &drops->control->counters->workers[i];
        uint64_t count = counter_get(&worker->drops[why]);

        if (count > reason->seen[i]) {
            reason->untold += count - reason->seen[i];
            reason->latest_peer = counter_get(&worker->dropped_from[why]);
            if (why == DROP_UNKNOWN_KEY || why == DROP_AUTHENTICATION)
                tell_owner(tunnel_of(drops->control, reason->latest_peer));
        }
        reason->seen[i] = count;
    }
}

static void tell(const struct control *control, enum drop why, const struct reason *reason)
{
    const struct tunnel *tunnel = tunnel_of(control, reason->latest_peer);
    bool named = tunnel && tunnel->name[0];

    if (why == DROP_REPLAY && control->config->data.mute_replay_warnings)
        return;
    log_write(advice[why] ? LEVEL_WARNING : LEVEL_DEBUG,
              "%s%" PRIu64 " packet%s%s%sdropped as '%s' (%s)%s%s", advice[why] ? "WARNING: " : "",
              reason->untold, reason->untold == 1 ? " " : "s ", named ? "with the last from " : "",
              named ? tunnel->name : "", drop_names[why].name, drop_names[why].meaning,
              advice[why] ? ": " : "", advice[why] ? advice[why] : "");
}

static void look(evutil_socket_t fd, short events, void *argument)
{
    struct drops *drops = argument;
    uint64_t now = clock_ms();

    for (enum drop why = DROP_NONE + 1; why < DROP_COUNT; why++) {
        struct reason *reason = &drops->reasons[why];

        gather(drops, why);
        if (!reason->untold || now < reason->quiet_until_ms)
            continue;
        tell(drops->control, why, reason);
        reason->untold = 0;
        reason->quiet_until_ms = now + QUIET_MS;
    }
    timer_set_in(drops->timer, LOOK_MS);
}

struct drops *drops_watch(struct control *control)
{
    struct drops *drops = calloc(1, sizeof(*drops));

    if (drops)
        drops->timer = evtimer_new(control->base, look, drops);
    if (!drops || !drops->timer) {
        free(drops);
        return NULL;
    }
    drops->control = control;
    for (enum drop why = DROP_NONE + 1; why < DROP_COUNT; why++) {
        gather(drops, why);
        drops->reasons[why].untold = 0;
    }
    timer_set_in(drops->timer, LOOK_MS);
    return drops;
}

void drops_free(struct drops *drops)
{
    if (drops)
        timer_free(drops->timer);
    free(drops);
}

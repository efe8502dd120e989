
#include "supervisor/orders/drain.h"

#include <errno.h>
#include <event2/event.h>
#include <sys/param.h>

#include "common/timer.h"
#include "supervisor/network/export.h"
#include "supervisor/supervisor.h"

#define SHORTEST_STEP_MS 10
// The last client may need packets both ways to hear that it is to leave: after control has been
// replaced, a whole handshake. Clients retry on whole seconds, which this stays clear of.
#define FAREWELL_MS 2500

static uint32_t step_ms(const struct drain *drain)
{
    return MAX((999 + drain->rate) / drain->rate, SHORTEST_STEP_MS);
}

// It goes round, since an order may have been lost with a control process.
static void send_next_away(struct supervisor *supervisor, uint32_t count)
{
    struct drain_pace *pace = &supervisor->drain_pace;

    while (count) {
        const struct kept_peer *peer = peers_next(&supervisor->peers, &pace->slot);

        if (!peer) {
            pace->slot = 0;
            continue;
        }
        ipc_send(supervisor->control.child.ipc, MSG_SEND_AWAY, &peer->state.peer.peer,
                 sizeof(struct peer_ref));
        count--;
    }
}

static void note_empty(struct supervisor *supervisor)
{
    struct drain_pace *pace = &supervisor->drain_pace;

    if (!pace->empty_ms)
        pace->empty_ms = clock_ms();
    if (clock_ms() - pace->empty_ms < FAREWELL_MS)
        return;
    event_del(pace->timer);
    supervisor->process->drain.done = true;
    log_notice("Drained: no client is left");
    export_update(supervisor);
}

// Credit comes by steps and not by the clock, so that a hold-up is not followed by a rush.
static void on_step(evutil_socket_t fd, short events, void *argument)
{
    struct supervisor *supervisor = argument;
    const struct drain *drain = &supervisor->process->drain;
    struct drain_pace *pace = &supervisor->drain_pace;

    if (supervisor->control.phase != CONTROL_RUNNING ||
        ipc_is_congested(supervisor->control.child.ipc))
        return;
    if (!supervisor->peers.count) {
        note_empty(supervisor);
        return;
    }
    pace->empty_ms = 0;
    pace->credit += drain->rate * step_ms(drain);
    send_next_away(supervisor, MIN(pace->credit / 1000, supervisor->peers.count));
    pace->credit %= 1000;
}

void drain_resume(struct supervisor *supervisor)
{
    const struct drain *drain = &supervisor->process->drain;
    uint32_t draining = drain->rate != 0, step = draining ? step_ms(drain) : 0;

    if (!supervisor->config->server.enabled)
        return;
    ipc_send(supervisor->control.child.ipc, MSG_DRAIN, &draining, sizeof(draining));
    supervisor->drain_pace.empty_ms = 0;
    if (draining && !drain->done)
        timer_set_in(supervisor->drain_pace.timer, step);
    else
        event_del(supervisor->drain_pace.timer);
}

void command_drain(struct supervisor *supervisor, struct order *call, const json_t *request)
{
    json_int_t rate = json_integer_value(json_object_get(request, "rate"));
    bool cancel = json_is_true(json_object_get(request, "cancel"));
    struct drain *drain = &supervisor->process->drain;

    if (!supervisor->config->server.enabled) {
        call_fail(call, "this daemon is not a server");
        return;
    }
    if (cancel ? !drain->rate : rate < 1 || rate > CTL_DRAIN_MAX_RATE) {
        call_fail(call, cancel ? "this server is not draining" : "the rate is out of range");
        return;
    }
    if (cancel) {
        *drain = (struct drain){0};
        log_notice("The drain is cancelled: taking clients again");
    } else {
        drain->clients = drain->rate ? drain->clients : supervisor->peers.count;
        drain->rate = (uint32_t)rate;
        log_notice("Draining %u clients, %u a second", supervisor->peers.count, drain->rate);
    }
    if (supervisor->control.phase == CONTROL_RUNNING)
        drain_resume(supervisor);
    export_update(supervisor);
    call_answer(call, json_pack("{si}", "client_count", (int)supervisor->peers.count));
}

int drain_init(struct supervisor *supervisor)
{
    supervisor->drain_pace.timer = event_new(supervisor->base, -1, EV_PERSIST, on_step, supervisor);
    return supervisor->drain_pace.timer ? 0 : -ENOMEM;
}

void drain_free(struct supervisor *supervisor)
{
    if (supervisor->drain_pace.timer)
        event_free(supervisor->drain_pace.timer);
}

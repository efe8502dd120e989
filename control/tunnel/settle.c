#include "control/tunnel/settle.h"

#include "control/core/states.h"
#include "control/tunnel/internal.h"

#define LOOK_MS 20
#define HOLD_MS 500 // beyond the wait, by when this process has ended unless the upgrade is off

static bool is_unfinished(const struct tunnel *tunnel)
{
    return tunnel->attached && !tunnel->finished && !tunnel->failed &&
           (tunnel->unsaved || session_is_renegotiating(tunnel->session));
}

static void look(evutil_socket_t fd, short events, void *argument)
{
    struct control *control = argument;
    struct tunnels *tunnels = control->tunnels;
    struct tunnel *tunnel;
    bool waits = false;

    LIST_FOREACH (tunnel, &tunnels->all, next) {
        if (!tunnel->session)
            continue;
        session_hold(tunnel->session, tunnels->settle_until_ms + HOLD_MS);
        waits |= is_unfinished(tunnel);
    }
    if (waits && clock_ms() < tunnels->settle_until_ms) {
        timer_set_in(tunnels->settling, LOOK_MS);
        return;
    }
    states_save_totals(control);
    ipc_send(control->ipc, MSG_SETTLED, NULL, 0);
}

void settle_begin(void *context, struct ipc_message *message)
{
    struct control *control = context;
    struct tunnels *tunnels = control->tunnels;

    if (!tunnels->settling && !(tunnels->settling = evtimer_new(control->base, look, control)))
        control_out_of_memory();
    tunnels->settle_until_ms = clock_ms() + *(const uint32_t *)message->body;
    timer_set_in(tunnels->settling, 0);
}

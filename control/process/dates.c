#include "control/process/dates.h"

#include "common/timer.h"
#include "control/auth/expiry.h"

#define LOOK_MS (5 * SECOND_MS)

static void on_timer(evutil_socket_t fd, short events, void *control)
{
    dates_report(control);
}

void dates_report(struct control *control)
{
    const struct config_tls *tls = &control->config->tls;
    struct msg_expiry expiry;

    if (!control->tls || control->stopping)
        return;
    tls_context_expiry(control->tls, &expiry);
    ipc_send(control->ipc, MSG_EXPIRY, &expiry, sizeof(expiry));
    if (!tls->capath && (!tls->crl_path || tls->crl_is_directory))
        return;
    if (!control->dates_timer)
        control->dates_timer = evtimer_new(control->base, on_timer, control);
    if (!control->dates_timer)
        control_out_of_memory();
    timer_set_in(control->dates_timer, LOOK_MS);
}

void dates_close(struct control *control)
{
    timer_free(control->dates_timer);
    control->dates_timer = NULL;
}

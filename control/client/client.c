#include "control/client/client.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "common/timer.h"
#include "control/core/requests.h"

#define RESOLVE_PAUSE 5 // seconds, at most, between look-ups of the only remote

static void end_attempt(struct client *client)
{
    credentials_cancel(&client->credentials);
    management_cancel(client->control->management, client);
    event_del(client->pause);
    if (client->attempt) {
        client->keeps_device |= client->attempt->config->tunnel.persist_tun;
        client->keeps_keys |= client->attempt->config->tunnel.persist_key;
    }
    attempt_free(client->attempt);
    client->attempt = NULL;
    client->leaving = false;
}

void client_retry(struct client *client, const char *reason)
{
    if (client->leaving) {
        client_tunnel_left(client);
        return;
    }
    end_attempt(client);
    control_restart(client->control, reason);
}

void client_give_up(struct client *client, int status, const char *reason)
{
    control_stop(client->control, status, reason);
    if (client->leaving)
        client_tunnel_left(client);
    else
        end_attempt(client);
}

static void credentials_ready(void *arg)
{
    struct client *client = arg;

    attempt_start(client->attempt);
}

static void make_attempt(struct client *client)
{
    client->advance = ADVANCE_ADDRESS;
    client->attempt = attempt_new(client, remotes_connection(&client->memory.remotes));
    // Passwords come first, so that no server is kept waiting while a person types.
    if (client->attempt)
        credentials_obtain(&client->credentials, credentials_ready, client);
    else
        control_stop(client->control, 1, "init_instance");
}

static void begin_attempt(void *arg)
{
    struct client *client = arg;

    if (!client->control->stopping)
        frontend_choose(client, make_attempt);
}

static void pause_over(evutil_socket_t fd, short events, void *client)
{
    begin_attempt(client);
}

void client_name_unresolved(struct client *client)
{
    int patience = client->control->config->client.resolv_retry;

    if (client->memory.remotes.count == 1) {
        if (!client->unresolved_since)
            client->unresolved_since = clock_ms();
        if ((clock_ms() - client->unresolved_since) / SECOND_MS >= (unsigned)patience) {
            log_error("Giving up on that name, as resolv-retry says");
            client_give_up(client, 1, "init_instance");
            return;
        }
    }
    client_retry(client, "init_instance");
}

static unsigned choose_pause(const struct client *client, const struct config_link *link)
{
    const struct config *config = client->control->config;
    unsigned pause;

    // Whoever may be called must not stay away for long.
    if (link->transport == TRANSPORT_TCP_SERVER)
        return 1;
    if (link->transport == TRANSPORT_UDP && !config->tls.client)
        return link->connect_retry;
    pause =
        remotes_pause(&client->memory.remotes, link->connect_retry, link->connect_retry_max_wait);
    return client->unresolved_since ? MIN(pause, RESOLVE_PAUSE) : MAX(pause, client->backoff);
}

// The old attempt is gone: picks the next, and waits for its time.
static void schedule_attempt(struct client *client)
{
    struct control *control = client->control;
    const struct config *config = control->config;
    struct dial_memory *memory = &client->memory;
    struct remotes *remotes = &memory->remotes;
    unsigned pause;

    control_log_restart(client->reason);
    frontend_state(control, "RECONNECTING",
                   strcmp(client->reason, "sigusr1") == 0 ? "SIGUSR1" : client->reason);
    if (!client->keeps_keys)
        control_read_keys(control);
    if (client->has_device)
        request_device_down(control, client->keeps_device, client->reason, NULL, client);
    client->has_device = false;

    remotes_advance(remotes, client->advance);
    client->advance = ADVANCE_NONE; // a signal during the pause changes nothing more
    if (config->client.persist_remote_ip && memory->reached.port &&
        memory->reached_connection == remotes_connection(remotes))
        remotes_set_addresses(remotes, &memory->reached, 1);
    if (!client->unresolved_since && remotes_exhausted(remotes, config->client.connect_retry_max)) {
        log_error("All connections have been connect-retry-max (%d) times unsuccessful, exiting",
                  config->client.connect_retry_max);
        control_stop(control, 1, client->reason);
        return;
    }
    pause = choose_pause(client, &config->connections.items[remotes_connection(remotes)]);
    client->backoff = 0;
    if (management_ask_hold(control->management, pause, begin_attempt, client))
        return;
    log_info("Restart pause, %u second(s)", pause);
    timer_set_in(client->pause, pause * SECOND_MS);
}

void client_tunnel_left(struct client *client)
{
    end_attempt(client);
    if (client->control->stopping)
        control_stopped(client->control);
    else
        schedule_attempt(client);
}

static void take_leave(struct client *client)
{
    struct attempt *attempt = client->attempt;

    if (client->leaving)
        return;
    known_names_cancel(&client->memory.names);
    if (!attempt || !attempt->tunnel) {
        client_tunnel_left(client);
        return;
    }
    client->leaving = true;
    tunnel_leave(attempt->tunnel);
}

// ---- The role ----

static int prepare(struct control *control)
{
    const struct config *config = control->config;
    struct client *client = calloc(1, sizeof(*client));

    if (!client || remotes_init(&client->memory.remotes, config) < 0)
        control_out_of_memory();
    control->role_state = client;
    client->control = control;
    client->pause = evtimer_new(control->base, pause_over, client);
    if (!client->pause)
        control_out_of_memory();
    credentials_init(&client->credentials, control);
    frontend_open(client);

    // A bad key in any connection is reported now, before the host is changed.
    for (unsigned i = 0; i < config->connections.count; i++) {
        struct attempt *trial = attempt_new(client, i);

        if (!trial)
            return -EINVAL;
        attempt_free(trial);
    }
    return static_key_check(config);
}

static int restore(struct control *control, const struct tunnel_saved *saved)
{
    struct client *client = control->role_state;
    int error = client->attempt ? -EEXIST : attempt_restore(client, saved);

    if (error < 0 && error != -EEXIST)
        end_attempt(client);
    return error;
}

static void start(struct control *control)
{
    struct client *client = control->role_state;

    // A tunnel that was lost with the last process may have left its name servers in force.
    if (control->resumed && !client->attempt)
        request_device_down(control, true, "connection-reset", NULL, client);
    // Such a plugin would expect to be asked, and its operator that nobody gets in without it.
    if (control->config->tls.server && hooks_want(control->hooks, HOOK_AUTH_USER_PASS_VERIFY)) {
        log_error("A plugin that checks passwords needs `mode server`");
        control_stop(control, 1, "init_instance");
    } else if (client->attempt) {
        if (control->config->client.preresolve)
            known_names_gather(&client->memory.names, control, NULL, NULL);
        attempt_start(client->attempt);
    } else if (control->config->client.preresolve) {
        known_names_gather(&client->memory.names, control, begin_attempt, client);
    } else {
        begin_attempt(client);
    }
}

static void restart(struct control *control, const char *reason)
{
    struct client *client = control->role_state;

    snprintf(client->reason, sizeof(client->reason), "%s", reason);
    take_leave(client);
}

static void stop(struct control *control)
{
    take_leave(control->role_state);
}

static void reload(struct control *control, const struct config *old)
{
    struct client *client = control->role_state;

    if (client->attempt)
        client->attempt->params.tls = control->tls;
}

static void destroy(struct control *control)
{
    struct client *client = control->role_state;

    if (!client)
        return;
    end_attempt(client);
    frontend_close(client);
    credentials_clear(&client->credentials);
    remotes_clear(&client->memory.remotes);
    known_names_clear(&client->memory.names);
    event_free(client->pause);
    explicit_bzero(client, sizeof(*client));
    free(client);
    control->role_state = NULL;
}

const struct role client_role = {
    .prepare = prepare,
    .restore = restore,
    .start = start,
    .restart = restart,
    .stop = stop,
    .reload = reload,
    .destroy = destroy,
};

// The management interface's socket, and its ties to the rest of the control process.
#include <ctype.h>
#include <errno.h>
#include <event2/bufferevent.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base64.h"
#include "common/timer.h"
#include "control/auth/card.h"
#include "control/core/control.h"
#include "control/core/requests.h"
#include "control/core/states.h"
#include "control/management/management.h"
#include "control/management/management_internal.h"
#include "control/management/saved_settings.h"

// A client that leaves this much unread is disconnected.
#define BACKLOG_HARD (64U << 20)
#define LINE_MAX_SIZE (64U << 10)
#define ACCEPT_RETRY_MS 1000
#define ANYBODY UINT32_MAX

enum {
    SAVED_SETTINGS,
    SAVED_PASSWORD
};

struct interface {
    struct management management;
    struct control *control;
    int (*list_card)(struct control *control, unsigned index, struct card_answer *answer);
    uint32_t uid, gid; // of the clients that may connect
    bool requested;
    int listener;
    struct event *accepting, *ticker, *chores;
    struct bufferevent *connection;
    bool ended;                    // the client will send no more
    int32_t verb, mute, bytecount; // as in force
    int signal;                    // to act on once its reply is queued
};

static void save(struct interface *interface)
{
    const struct management_settings *settings = &interface->management.settings;
    bool connected = interface->connection && settings->greeted;

    if (interface->control->ipc)
        state_save_as(interface->control, STATE_MANAGEMENT, SAVED_SETTINGS, true,
                      &management_format, settings,
                      connected ? bufferevent_getfd(interface->connection) : -1);
}

static void flush_now(struct bufferevent *connection)
{
    struct evbuffer *out = bufferevent_get_output(connection);

    evbuffer_unfreeze(out, 1);
    while (evbuffer_get_length(out) > 0 && evbuffer_write(out, bufferevent_getfd(connection)) > 0)
        continue;
}

static void disconnect(struct interface *interface)
{
    const struct config_management *config = &interface->control->config->management;
    struct management *management = &interface->management;
    bool greeted = management->settings.greeted;

    log_info("MANAGEMENT: Client disconnected");
    // The supervisor holds the socket too.
    shutdown(bufferevent_getfd(interface->connection), SHUT_RDWR);
    bufferevent_free(interface->connection);
    interface->connection = NULL;
    management_detach(management);
    if (interface->accepting)
        event_add(interface->accepting, NULL);
    if (greeted && config->forget_disconnect && management->role->forget_passwords)
        management->role->forget_passwords(management->role_arg);
    if (config->connect_out)
        control_stop(interface->control, 0, "management-exit");
    else if (greeted && config->signal)
        control_restart(interface->control, "management-disconnect");
}

static void on_input(struct bufferevent *connection, void *arg)
{
    struct interface *interface = arg;
    struct management *management = &interface->management;
    struct evbuffer *in = bufferevent_get_input(connection);
    bool starved = false;

    while (!management->hang_up && evbuffer_get_length(management->out) < MANAGEMENT_BACKLOG_SOFT) {
        size_t length;
        char *line = evbuffer_readln(in, &length, EVBUFFER_EOL_CRLF);

        starved = !line;
        if (starved)
            break;
        management_input(management, line);
        explicit_bzero(line, length);
        free(line);
        if (interface->signal)
            control_signal(interface->control, interface->signal);
        interface->signal = 0;
    }
    management->hang_up |=
        starved && (interface->ended || evbuffer_get_length(in) >= LINE_MAX_SIZE);
    // `echo status | nc` has finished writing long before it has finished reading.
    if (management->hang_up && evbuffer_get_length(management->out) == 0)
        disconnect(interface);
    else if (management->hang_up || !starved) // or libevent calls again at once while `in` is full
        bufferevent_disable(connection, EV_READ);
    else if (!interface->ended)
        bufferevent_enable(connection, EV_READ);
}

static void on_event(struct bufferevent *connection, short what, void *arg)
{
    struct interface *interface = arg;

    interface->ended = true;
    if (what == (BEV_EVENT_EOF | BEV_EVENT_READING))
        on_input(connection, interface);
    else
        disconnect(interface);
}

static void on_output(struct evbuffer *out, const struct evbuffer_cb_info *info, void *arg)
{
    struct interface *interface = arg;

    if (evbuffer_get_length(out) > BACKLOG_HARD)
        event_active(interface->chores, EV_TIMEOUT, 0);
}

static void connect_client(struct interface *interface, int fd)
{
    struct bufferevent *connection =
        bufferevent_socket_new(interface->control->base, fd, BEV_OPT_CLOSE_ON_FREE);

    if (!connection)
        control_out_of_memory();
    interface->connection = connection;
    interface->ended = false;
    if (interface->accepting)
        event_del(interface->accepting); // one at a time; the next waits in the backlog
    // Commands that waited for the output to drain go on when it has.
    bufferevent_setcb(connection, on_input, on_input, on_event, interface);
    bufferevent_setwatermark(connection, EV_READ, 0, LINE_MAX_SIZE);
    bufferevent_enable(connection, EV_READ | EV_WRITE);
    evbuffer_add_cb(bufferevent_get_output(connection), on_output, interface);
    management_attach(&interface->management, bufferevent_get_output(connection));
}

static bool is_welcome(const struct interface *interface, int fd)
{
    struct ucred peer;

    if (interface->uid == ANYBODY && interface->gid == ANYBODY)
        return true;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
           (interface->uid == ANYBODY || interface->uid == peer.uid) &&
           (interface->gid == ANYBODY || interface->gid == peer.gid);
}

static void on_accept(evutil_socket_t listener, short what, void *arg)
{
    struct interface *interface = arg;
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd < 0 && errno != EAGAIN) {
        // Out of descriptors, the listener would stay ready for ever.
        event_del(interface->accepting);
        timer_set_in(interface->chores, ACCEPT_RETRY_MS);
    } else if (fd >= 0 && !is_welcome(interface, fd)) {
        log_warning("MANAGEMENT: unix domain socket client connection rejected: it is not from "
                    "management-client-user and management-client-group");
        close(fd);
    } else if (fd >= 0) {
        log_info("MANAGEMENT: Client connected");
        connect_client(interface, fd);
    }
}

static void on_socket(void *arg, int fd, const struct endpoint *local)
{
    struct interface *interface = arg;
    struct control *control = interface->control;

    if (fd < 0) {
        control_stop(control, 1, "management-connect-failed");
    } else if (control->config->management.connect_out) {
        connect_client(interface, fd);
    } else {
        interface->listener = fd;
        interface->accepting = event_new(control->base, fd, EV_READ | EV_PERSIST, on_accept, arg);
        if (!interface->accepting)
            control_out_of_memory();
        if (!interface->connection)
            event_add(interface->accepting, NULL);
    }
}

static void request(struct interface *interface)
{
    const struct config_management *config = &interface->control->config->management;
    struct management *management = &interface->management;
    struct msg_socket_open open = {.kind = SOCKET_MANAGEMENT};

    if (!config->unix_socket && strcmp(config->address, "tunnel") == 0 &&
        !strstr(management->settings.state, ",CONNECTED,"))
        return;
    if (interface->requested || (config->ask_password && !management->password) ||
        (config->connect_out && interface->connection))
        return;
    interface->requested = true;
    request_socket(interface->control, &open, on_socket, interface);
}

static void on_tick(evutil_socket_t fd, short what, void *arg)
{
    management_report_traffic(arg);
}

static void on_chores(evutil_socket_t fd, short what, void *arg)
{
    struct interface *interface = arg;

    if (interface->connection && evbuffer_get_length(interface->management.out) > BACKLOG_HARD) {
        log_warning("MANAGEMENT: the client has stopped reading");
        disconnect(interface);
    }
    if (interface->accepting && !interface->connection)
        event_add(interface->accepting, NULL);
}

static void daemon_changed(void *arg)
{
    struct interface *interface = arg;
    const struct management_settings *settings = &interface->management.settings;
    struct ipc *ipc = interface->control->ipc;

    if (!ipc)
        return;
    if (interface->verb != settings->verb) {
        log_set_verb(settings->verb);
        ipc_send(ipc, MSG_VERB, &settings->verb, sizeof(settings->verb));
    }
    if (interface->mute != settings->mute)
        ipc_send(ipc, MSG_MUTE, &settings->mute, sizeof(settings->mute));
    if (interface->bytecount != settings->bytecount && settings->bytecount > 0)
        timer_set_in(interface->ticker, settings->bytecount * SECOND_MS);
    if (settings->bytecount <= 0)
        event_del(interface->ticker);
    interface->verb = settings->verb;
    interface->mute = settings->mute;
    interface->bytecount = settings->bytecount;
    save(interface);
    request(interface);
}

static bool daemon_signal(void *arg, int number)
{
    struct interface *interface = arg;
    const struct management_question *open = TAILQ_FIRST(&interface->management.questions);

    if ((number == SIGUSR1 || number == SIGHUP) && open && open->kind == QUESTION_HOLD)
        return false;
    interface->signal = number;
    return true;
}

static bool daemon_status(void *arg, struct evbuffer *out, unsigned version)
{
    struct control *control = ((struct interface *)arg)->control;

    if (control->running)
        control_write_status(control, out, version);
    return control->running;
}

static void daemon_totals(void *arg, uint64_t *in, uint64_t *out)
{
    struct status_totals totals = control_totals(((struct interface *)arg)->control);

    *in = totals.link_read;
    *out = totals.link_written;
}

static char *daemon_identity(void *arg, unsigned index)
{
    const struct interface *interface = arg;
    struct card_answer answer;
    char blob[BASE64_TEXT_SIZE(sizeof(answer.data))], *entry;

    if (interface->list_card(interface->control, index, &answer) != 0)
        return NULL;
    base64_encode(blob, answer.data, answer.size);
    return asprintf(&entry, "ID:'%s', BLOB:'%s'", answer.id, blob) < 0 ? NULL : entry;
}

static const struct config *daemon_config(void *arg)
{
    return ((struct interface *)arg)->control->config;
}

static void on_log(void *arg, struct ipc_message *message)
{
    struct control *control = arg;
    const struct msg_log *entry = message->body;

    if (control->management)
        management_log(control->management, (time_t)entry->time, entry->level, message->tail);
}

static void set_password(struct interface *interface, const char *text)
{
    interface->management.password = strndup(text, strcspn(text, "\r\n"));
    if (!interface->management.password)
        control_out_of_memory();
}

static void on_password(void *arg, const char *answer)
{
    struct interface *interface = arg;

    if (!answer || !*answer) {
        log_error("management: nobody gave the interface a password");
        control_stop(interface->control, 1, "error");
        return;
    }
    set_password(interface, answer);
    state_save(interface->control, STATE_MANAGEMENT, SAVED_PASSWORD, true, answer,
               strlen(answer) + 1, -1);
    request(interface);
}

static int find_accounts(struct interface *interface, const struct config_management *config)
{
    const struct passwd *user = config->client_user ? getpwnam(config->client_user) : NULL;
    const struct group *group = config->client_group ? getgrnam(config->client_group) : NULL;

    if ((config->client_user && !user) || (config->client_group && !group)) {
        log_error("management-client-user or management-client-group: there is no %s",
                  config->client_user && !user ? config->client_user : config->client_group);
        return -ENOENT;
    }
    interface->uid = user ? user->pw_uid : ANYBODY;
    interface->gid = group ? group->gr_gid : ANYBODY;
    return 0;
}

// The connection and its settings outlive both SIGHUP and the replacement of this process.
static void restore(struct interface *interface)
{
    struct management *management = &interface->management;
    struct control *control = interface->control;
    int fd = -1;

    for (const struct state *state = NULL;
         (state = state_next(control, STATE_MANAGEMENT, state));) {
        if (state->index == SAVED_PASSWORD && control->config->management.ask_password)
            set_password(interface, state->data);
        if (state->index == SAVED_SETTINGS &&
            state_load(state, &management_format, &management->settings,
                       sizeof(management->settings)))
            fd = state->fd >= 0 ? fcntl(state->fd, F_DUPFD_CLOEXEC, 0) : -1;
    }
    management->settings.pid = getppid();
    management->settings.greeted = fd >= 0;
    management->has_held = control->resumed;
    if (!control->resumed) {
        management->settings.verb = interface->verb;
        management->settings.mute = interface->mute;
    }
    if (fd >= 0)
        connect_client(interface, fd);
}

void management_note_verb(struct management *management, int verb)
{
    if (!management)
        return;

    struct interface *interface = CONTAINER_OF(management, struct interface, management);

    interface->verb = management->settings.verb = verb;
    save(interface);
}

int management_open(struct control *control,
                    int (*list_card)(struct control *control, unsigned index,
                                     struct card_answer *answer))
{
    static const struct management_daemon daemon = {daemon_signal,  daemon_status,   daemon_totals,
                                                    daemon_changed, daemon_identity, daemon_config};
    static const struct ipc_route routes[] = {{MSG_LOG, sizeof(struct msg_log), on_log}, {0}};
    const struct config_management *config = &control->config->management;

    if (!config->address)
        return 0;

    struct interface *interface = calloc(1, sizeof(*interface));

    if (!interface)
        control_out_of_memory();
    control->management = &interface->management;
    interface->control = control;
    interface->list_card = list_card;
    interface->listener = -1;
    interface->verb = control->config->process.verb;
    interface->mute = control->config->process.mute;
    interface->ticker = event_new(control->base, -1, EV_PERSIST, on_tick, control->management);
    interface->chores = evtimer_new(control->base, on_chores, interface);
    if (management_init(control->management, &daemon, interface) != 0 || !interface->ticker ||
        !interface->chores || ipc_add_routes(control->ipc, routes, control) < 0)
        control_out_of_memory();
    if (find_accounts(interface, config) != 0)
        return -ENOENT;
    if (config->password.data)
        set_password(interface, (const char *)config->password.data);
    if (config->password.data && !interface->management.password[0]) {
        log_error("%s: its first line is empty", config->password.where);
        return -EINVAL;
    }
    restore(interface);
    if (config->ask_password && !interface->management.password)
        request_prompt(control, "Enter Management Password:", false, on_password, interface);
    if (control->resumed)
        daemon_changed(interface);
    else
        management_set_state(control->management, &(struct management_state){"CONNECTING"});
    return 0;
}

static void report_exit(struct management *management, const struct msg_control_exit *exit)
{
    struct management_state state = {exit->restart ? "RECONNECTING" : "EXITING", exit->reason};
    char signal[sizeof(exit->reason)] = "";

    if (strncmp(exit->reason, "sig", 3) == 0) {
        for (size_t i = 0; i < sizeof(signal) - 1; i++)
            signal[i] = (char)toupper((uint8_t)exit->reason[i]);
        state.detail = signal;
    }
    if (exit->status != 0)
        management_notify(management, "FATAL:%s", exit->reason);
    management_set_state(management, &state);
}

void management_close(struct control *control)
{
    if (!control->management)
        return;

    struct interface *interface = CONTAINER_OF(control->management, struct interface, management);

    if (control->exited)
        report_exit(control->management, &control->exit);
    if (interface->connection) {
        flush_now(interface->connection);
        bufferevent_free(interface->connection);
    }
    timer_free(interface->accepting);
    timer_free(interface->ticker);
    timer_free(interface->chores);
    if (interface->listener >= 0)
        close(interface->listener);
    management_clear(control->management);
    free(interface);
    control->management = NULL;
}

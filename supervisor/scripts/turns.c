// A call's way through the supervisor: its wait, its turn, its result, and what becomes of it when
// control or the hooks process dies.
#include <event2/event.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/log.h"
#include "common/util.h"
#include "supervisor/scripts/relay.h"
#include "supervisor/scripts/relay_parts.h"

#define LATELY_MS 600000
#define MAX_TRIES 3

static enum queue_line line_of(const struct hook_relay *relay, enum hook hook)
{
    if (hook >= HOOK_ADDRESS_FREE || !hooks_want(relay->own, hook))
        return LINE_LOCAL;
    return relay->scripts & HOOK_BIT(hook) ? LINE_SCRIPTS : LINE_PLUGINS;
}

void turns_wake(struct hook_relay *relay)
{
    event_active(relay->pump, 0, 0);
}

static void answer(struct hook_relay *relay, const struct msg_hook_result *result, const char *text,
                   size_t size)
{
    struct ipc_message message = {MSG_HOOK_RESULT, result, sizeof(*result), text, size};

    if (result->id & HOOK_ID_SUPERVISOR)
        hooks_take_result(relay->own, &message);
    else
        ipc_send_in_parts(relay->control, MSG_HOOK_TEXT, &message);
}

static void tell_delay(const struct queued_call *call, unsigned seconds)
{
    const struct msg_hook_run *run = &call->facts.run;

    ipc_send(call->relay->control, MSG_HOOK_DELAYED,
             &(struct msg_hook_delayed){run->client, run->hook, seconds},
             sizeof(struct msg_hook_delayed));
}

// The wait is not the login's fault, so it may last as long as a client would put up with it.
static void note_wait(struct queued_call *call)
{
    const struct hook_relay *relay = call->relay;
    struct queued_facts *facts = &call->facts;

    facts->asked_ms = clock_ms();
    facts->delayed = facts->decides && !facts->abandoned &&
                     (queue_holds_back(&relay->queue, call) || !relay->facts.is_ready);
    if (facts->delayed)
        tell_delay(call, hook_patience(relay->login_seconds));
    turns_wake(call->relay);
}

static void end_wait(struct queued_call *call)
{
    struct hook_relay *relay = call->relay;
    uint64_t now = clock_ms(), waited = now - call->facts.asked_ms;

    if (call->facts.delayed &&
        (waited >= relay->longest_wait_ms || now - relay->longest_wait_at_ms > LATELY_MS)) {
        relay->longest_wait_ms = waited;
        relay->longest_wait_at_ms = now;
    }
    call->facts.delayed = false;
}

struct hook_waits hook_relay_waits(const struct hook_relay *relay)
{
    struct hook_waits waits = {0};
    uint64_t now = clock_ms(), used[HOOK_COUNT], most = 0;
    const struct queued_call *call;

    if (relay == NULL)
        return waits;
    waits.parallel = relay->queue.lines[LINE_SCRIPTS].width;
    waits.login_ms = now - relay->longest_wait_at_ms <= LATELY_MS ? relay->longest_wait_ms : 0;
    memcpy(used, relay->script_ms, sizeof(used));
    TAILQ_FOREACH (call, &relay->queue.calls, next) {
        const struct queued_facts *facts = &call->facts;

        if (facts->delayed)
            waits.login_ms = MAX(waits.login_ms, now - facts->asked_ms);
        if (facts->line != LINE_SCRIPTS)
            continue;
        waits.running += facts->has_turn;
        waits.waiting += facts->state <= QUEUED_IN_LINE;
        used[facts->run.hook] += facts->has_turn ? now - facts->begun_ms : 0;
    }
    for (unsigned hook = HOOK_TLS_VERIFY; hook < HOOK_COUNT; hook++) {
        if (used[hook] > most) {
            most = used[hook];
            waits.busiest = hook_name(hook);
        }
    }
    return waits;
}

struct queued_call *turns_add(struct hook_relay *relay, struct queued_facts facts, const void *tail,
                              size_t size)
{
    struct queued_call *call;

    facts.line = line_of(relay, facts.run.hook);
    relay->facts.had_device |= hooks_device(relay->own)->size > 0;
    facts.run.before_device = !relay->is_server && !relay->facts.had_device;
    call = queue_add(&relay->queue, &facts, tail, size);
    if (call == NULL) {
        if (!facts.decides && facts.run.hook != HOOK_FORGET)
            log_error("%s cannot be run: too many calls are waiting", hook_name(facts.run.hook));
        return NULL;
    }
    call->relay = relay;
    note_wait(call);
    return call;
}

void turns_end_turn(struct queued_call *call)
{
    struct hook_relay *relay = call->relay;

    if (call->facts.has_turn && call->facts.line == LINE_SCRIPTS)
        relay->script_ms[call->facts.run.hook] += clock_ms() - call->facts.begun_ms;
    queue_end_turn(&relay->queue, call);
    turns_wake(relay);
}

void turns_stop_watching(struct queued_call *call)
{
    if (call->orphan != NULL)
        event_free(call->orphan);
    if (call->pidfd >= 0)
        close(call->pidfd);
    call->orphan = NULL;
    call->pidfd = -1;
}

// It is with the hooks process no longer.
static void take_back(struct queued_call *call)
{
    call->relay->sent_count -= call->facts.sent;
    call->facts.sent = false;
    call->facts.pid = 0;
    turns_stop_watching(call);
}

void turns_free(struct queued_call *call)
{
    take_back(call);
    end_wait(call);
    turns_end_turn(call);
    queue_remove(&call->relay->queue, call);
}

// A client-connect that must be undone keeps its place, ahead of the same name's next login.
static void conclude(struct queued_call *call)
{
    struct hook_relay *relay = call->relay;

    if (!call->facts.owes) {
        turns_free(call);
        return;
    }
    end_wait(call);
    turns_end_turn(call);
    call->facts.run.hook = HOOK_CLIENT_DISCONNECT;
    call->facts.abandoned = true;
    call->facts.owes = call->facts.decides = false;
    queue_line_up(&relay->queue, call, line_of(relay, HOOK_CLIENT_DISCONNECT));
}

void turns_take_result(struct queued_call *call, struct msg_hook_result result, const char *text,
                       size_t size)
{
    struct hook_relay *relay = call->relay;
    struct queued_facts *facts = &call->facts;
    enum hook hook = facts->run.hook;
    bool awaited = !facts->abandoned;

    result.id = facts->run.id;
    take_back(call);
    if (hook == HOOK_UP || hook == HOOK_DOWN)
        relay->facts.device_is_up = hook == HOOK_UP && result.verdict == HOOK_ACCEPTED;
    if (hook == HOOK_LEARN_ADDRESS)
        farewells_note_learned(call, result.took_effect);
    if (hook == HOOK_CLIENT_CONNECT && result.took_effect &&
        hooks_want(relay->own, HOOK_CLIENT_DISCONNECT)) {
        facts->owes = true;
        farewells_prepare(call, result.verdict == HOOK_ACCEPTED ? text : "");
    }
    if (awaited && hook_has_sequel(hook)) {
        queue_set_state(&relay->queue, call, QUEUED_ANSWERED);
        turns_wake(relay);
    } else {
        conclude(call);
    }
    if (awaited)
        answer(relay, &result, text, size);
}

static void fail(struct queued_call *call, bool took_effect)
{
    turns_take_result(call, (struct msg_hook_result){0, HOOK_UNDECIDED, took_effect}, "", 0);
}

bool turns_abandon(struct queued_call *call)
{
    struct queued_facts *facts = &call->facts;
    bool is_sent = facts->sent;

    facts->abandoned = true;
    end_wait(call);
    if (facts->state == QUEUED_ANSWERED)
        conclude(call);
    else if (facts->decides && !is_sent && facts->state != QUEUED_ORPHANED)
        turns_free(call);
    return is_sent;
}

void turns_ask_again(struct queued_call *call)
{
    queue_line_up(&call->relay->queue, call, LINE_SCRIPTS);
    note_wait(call);
}

// Nobody can learn the script's status now, so whatever it was to do counts as done.
static void on_orphan_event(evutil_socket_t fd, short what, void *arg)
{
    struct queued_call *call = arg;

    if (what & EV_TIMEOUT) {
        log_warning("%s has not finished in time, and counts as failed",
                    hook_name(call->facts.run.hook));
        sandbox_kill(-call->facts.pid, call->relay->facts.script_user);
    }
    fail(call, true);
}

void turns_orphan(struct queued_call *call)
{
    struct hook_relay *relay = call->relay;
    struct queued_facts *facts = &call->facts;
    uint64_t used = (clock_ms() - facts->begun_ms) / 1000;
    unsigned seconds = hook_seconds(relay->login_seconds, facts->run.hook);

    if (call->pidfd >= 0) {
        relay->sent_count -= facts->sent;
        facts->sent = false;
        queue_set_state(&relay->queue, call, QUEUED_ORPHANED);
        call->orphan = event_new(relay->base, call->pidfd, EV_READ, on_orphan_event, call);
        if (call->orphan == NULL ||
            event_add(call->orphan,
                      seconds > 0 ? &(struct timeval){(time_t)(seconds - MIN(used, seconds - 1))}
                                  : NULL) < 0)
            fail(call, true);
    } else if (facts->pid == 0 && !facts->decides && ++facts->tries < MAX_TRIES) {
        take_back(call);
        turns_end_turn(call);
        queue_line_up(&relay->queue, call, facts->line);
    } else {
        fail(call, facts->pid != 0 || relay->has_plugins);
    }
}

static void send_run(struct queued_call *call)
{
    struct hook_relay *relay = call->relay;
    struct msg_hook_run *run = &call->facts.run;

    ipc_send_in_parts(
        relay->hooks, MSG_HOOKS_PART,
        &(struct ipc_message){MSG_HOOK_RUN, run, sizeof(*run), call->tail, call->size});
    call->facts.sent = true;
    relay->sent_count++;
    // It may hold a password, and is never run again.
    if (hook_is_check(run->hook))
        queue_set_tail(&relay->queue, call, NULL, 0);
}

static void begin(struct queued_call *call)
{
    struct hook_relay *relay = call->relay;
    struct msg_hook_run run = call->facts.run;
    bool is_late = run.is_newcomer && call->facts.delayed &&
                   relay->queue.lines[call->facts.line].length > 0 &&
                   hook_is_stale(relay->login_seconds, run.hook, call->facts.asked_ms);
    bool is_long =
        call->facts.decides && !hook_is_check(run.hook) && call->facts.line != LINE_LOCAL;

    call->facts.begun_ms = clock_ms();
    if (!is_late && (call->facts.delayed || is_long))
        tell_delay(call, hook_seconds(relay->login_seconds, run.hook));
    end_wait(call);
    if (run.hook == HOOK_FORGET) {
        farewells_forget(relay, run.client);
        turns_free(call);
    } else if (!call->facts.sent && line_of(relay, run.hook) == LINE_LOCAL) {
        // A reload may have taken its script away while it waited.
        turns_take_result(call, (struct msg_hook_result){.verdict = HOOK_ACCEPTED}, "", 0);
    } else if (is_late) {
        log_info("A login is put off, since it has waited too long for %s", hook_name(run.hook));
        fail(call, false);
    } else if (relay->given_up || relay->hooks == NULL) {
        log_error("%s cannot be run without the hooks process", hook_name(run.hook));
        fail(call, false);
    } else if (call->facts.sent) {
        ipc_send(relay->hooks, MSG_HOOK_TURN, &run.id, sizeof(struct msg_hook_ref));
    } else {
        send_run(call);
    }
}

void turns_pump(evutil_socket_t fd, short what, void *arg)
{
    struct hook_relay *relay = arg;
    struct queued_call *call;
    bool runs_nothing = relay->given_up || !(relay->scripts || relay->has_plugins);

    relay->owner.moved(relay->owner.context);
    for (unsigned line = 0; line < LINE_COUNT; line++)
        while ((line == LINE_LOCAL || relay->facts.is_ready || runs_nothing) &&
               (call = queue_start_next(&relay->queue, line)) != NULL)
            begin(call);
}

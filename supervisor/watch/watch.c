#include "supervisor/watch/watch.h"

#include <sys/param.h>
#include <time.h>

#include "common/printable.h"
#include "supervisor/supervisor.h"

const unsigned login_time_bounds_ms[LOGIN_TIME_STEPS - 1] = {25,   50,   100,   250,   500,  1000,
                                                             2500, 5000, 10000, 30000, 60000};

static struct login_watch *watch_of(void *supervisor)
{
    return &((struct supervisor *)supervisor)->process->watch;
}

static void count(struct login_totals *totals, const struct msg_visit *visit)
{
    size_t step = 0;

    if (visit->kind == VISIT_REFUSAL)
        totals->refused[visit->reason]++;
    if (visit->kind != VISIT_LOGIN)
        return;
    while (step < ARRAY_SIZE(login_time_bounds_ms) &&
           visit->duration_ms > login_time_bounds_ms[step])
        step++;
    totals->by_time[step]++;
    totals->time_ms += visit->duration_ms;
}

static bool take_texts(char texts[3][VISIT_TEXT_SIZE], const char *tail, size_t size)
{
    for (int i = 0; i < 3; i++) {
        size_t length = size ? strnlen(tail, size) : 0;

        if (length == size || length >= VISIT_TEXT_SIZE)
            return false;
        memcpy(texts[i], tail, length + 1);
        make_printable(texts[i]);
        tail += length + 1;
        size -= length + 1;
    }
    return size == 0;
}

static void on_visit(void *supervisor, struct ipc_message *message)
{
    const struct msg_visit *facts = message->body;
    struct login_watch *watch = watch_of(supervisor);
    char texts[3][VISIT_TEXT_SIZE];

    if (facts->kind >= VISIT_KIND_COUNT || facts->reason >= REASON_COUNT ||
        (facts->kind == VISIT_LOGIN) != (facts->reason == REASON_NONE) ||
        facts->proofs >= PROOF_LIMIT || !take_texts(texts, message->tail, message->tail_size)) {
        child_reject(&((struct supervisor *)supervisor)->control.child, "a malformed MSG_VISIT");
        return;
    }
    count(&watch->totals, facts);
    history_add(&watch->history, (struct visit){*facts, texts[0], texts[1], texts[2], time(NULL)});
}

static void on_refusals(void *supervisor, struct ipc_message *message)
{
    const struct msg_refusals *refusals = message->body;

    for (int reason = REASON_NONE + 1; reason < REASON_COUNT; reason++)
        watch_of(supervisor)->totals.refused[reason] += refusals->counts[reason];
}

static void on_pool_use(void *supervisor, struct ipc_message *message)
{
    watch_of(supervisor)->pool = *(const struct msg_pool_use *)message->body;
}

static void on_expiry(void *supervisor, struct ipc_message *message)
{
    struct msg_expiry *expiry = &watch_of(supervisor)->expiry;

    *expiry = *(const struct msg_expiry *)message->body;
    for (size_t i = 0; i < ARRAY_SIZE(expiry->dates); i++) {
        expiry->dates[i].time = MAX(expiry->dates[i].time, 0);
        expiry->dates[i].subject[VISIT_TEXT_SIZE - 1] = '\0';
        make_printable(expiry->dates[i].subject);
    }
}

const struct ipc_route watch_routes[] = {
    {MSG_VISIT, sizeof(struct msg_visit), on_visit},
    {MSG_REFUSALS, sizeof(struct msg_refusals), on_refusals},
    {MSG_POOL_USE, sizeof(struct msg_pool_use), on_pool_use},
    {MSG_EXPIRY, sizeof(struct msg_expiry), on_expiry},
    {0},
};

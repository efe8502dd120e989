#include "supervisor/scripts/queue.h"

#include <inttypes.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "supervisor/children/allowance.h"

#define MAX_BYTES (1U << 30)
#define ADDRESS "address "
// Logins are tried again, so they leave most of the room to calls that are not.
#define LOGIN_SHARE 4
#define PLUGIN_CALLS_AT_ONCE 512 // which the channel can hold

struct lane {
    char *key; // first, because the tree compares lanes through it
    TAILQ_HEAD(, place) places;
};

void queue_bound(struct queue *queue, uint32_t max_clients)
{
    queue->max_bytes = allowance(max_clients, MAX_BYTES);
}

void queue_init(struct queue *queue, unsigned scripts_at_once, bool names_are_unique,
                uint32_t max_clients)
{
    *queue = (struct queue){.lines = {[LINE_SCRIPTS].width = scripts_at_once,
                                      [LINE_PLUGINS].width = PLUGIN_CALLS_AT_ONCE,
                                      [LINE_LOCAL].width = UINT_MAX},
                            .names_are_unique = names_are_unique};
    queue_bound(queue, max_clients);
    TAILQ_INIT(&queue->calls);
    TAILQ_INIT(&queue->answered);
    for (int i = 0; i < LINE_COUNT; i++) {
        TAILQ_INIT(&queue->lines[i].waiting);
        TAILQ_INIT(&queue->lines[i].newcomers);
    }
}

struct queued_call *queue_find(const struct queue *queue, uint64_t id)
{
    struct queued_call **found = (struct queued_call **)tfind(&id, &queue->by_id, hook_compare_ids);

    return found != NULL ? *found : NULL;
}

void queued_split(const struct queued_call *call, struct hook_parts *parts)
{
    hook_split(&(struct ipc_message){.body = &call->facts.run,
                                     .tail = call->tail,
                                     .tail_size = call->size},
               parts);
}

static bool is_about_client(enum hook hook)
{
    return (hook >= HOOK_CLIENT_CONNECT && hook <= HOOK_LEARN_ADDRESS) ||
           hook == HOOK_ADDRESS_FREE || hook == HOOK_FORGET;
}

static struct lane *find_lane(const struct queue *queue, const char *key)
{
    struct lane **found =
        (struct lane **)tfind((const void *)&key, &queue->lanes, hook_compare_names);

    return found != NULL ? *found : NULL;
}

// The prefix keeps a subject that control has chosen out of the lanes of another kind.
static bool join_lane(struct queue *queue, struct queued_call *call, const char *prefix,
                      const char *subject)
{
    struct place *place = call->places;
    struct lane *lane;
    char *key;

    if (subject == NULL)
        return true;
    if (asprintf(&key, "%s%s", prefix, subject) < 0)
        return false;
    lane = find_lane(queue, key);
    if (lane != NULL) {
        free(key);
    } else if ((lane = malloc(sizeof(*lane))) != NULL) {
        lane->key = key;
        TAILQ_INIT(&lane->places);
    }
    if (lane == NULL || tsearch(lane, &queue->lanes, hook_compare_names) == NULL) {
        free(key);
        free(lane);
        return false;
    }
    for (; place->lane != NULL; place++)
        if (place->lane == lane)
            return true;
    *place = (struct place){lane, call};
    TAILQ_INSERT_TAIL(&lane->places, place, next);
    return true;
}

static bool join_lanes(struct queue *queue, struct queued_call *call)
{
    enum hook hook = call->facts.run.hook;
    const struct variables *variables;
    struct hook_parts parts;
    char client[24];

    if (!is_about_client(hook))
        return hook > HOOK_IPCHANGE || join_lane(queue, call, "device", "");
    queued_split(call, &parts);
    variables = &parts.variables;
    snprintf(client, sizeof(client), "%" PRIu64, call->facts.run.client);
    if (!join_lane(queue, call, "client ", client))
        return false;
    if (hook == HOOK_LEARN_ADDRESS)
        return join_lane(queue, call, ADDRESS, parts.arguments[1]);
    return join_lane(queue, call, ADDRESS, variables_get(variables, "ifconfig_pool_remote_ip")) &&
           join_lane(queue, call, ADDRESS, variables_get(variables, "ifconfig_pool_remote_ip6")) &&
           (hook == HOOK_ADDRESS_FREE || !queue->names_are_unique ||
            join_lane(queue, call, "name ", variables_get(variables, "common_name")));
}

static struct queued_list *list_of(struct queue *queue, const struct queued_call *call)
{
    return call->facts.run.is_newcomer ? &queue->lines[call->facts.line].newcomers
                                       : &queue->lines[call->facts.line].waiting;
}

// A new call belongs at the end, and one that has been held up mostly at the start.
static void enter_line(struct queue *queue, struct queued_call *call)
{
    struct queued_list *waiting = list_of(queue, call);
    struct queued_call *later = TAILQ_LAST(waiting, queued_list);

    call->facts.state = QUEUED_IN_LINE;
    queue->lines[call->facts.line].length++;
    if (later == NULL || later->facts.order <= call->facts.order) {
        TAILQ_INSERT_TAIL(waiting, call, next_in_line);
        return;
    }
    for (later = TAILQ_FIRST(waiting); later->facts.order <= call->facts.order;)
        later = TAILQ_NEXT(later, next_in_line);
    TAILQ_INSERT_BEFORE(later, call, next_in_line);
}

void queue_set_state(struct queue *queue, struct queued_call *call, enum queued_state state)
{
    if (call->facts.state == QUEUED_IN_LINE) {
        TAILQ_REMOVE(list_of(queue, call), call, next_in_line);
        queue->lines[call->facts.line].length--;
    } else if (call->facts.state == QUEUED_ANSWERED) {
        TAILQ_REMOVE(&queue->answered, call, next_in_line);
    }
    call->facts.state = state;
    if (state == QUEUED_ANSWERED)
        TAILQ_INSERT_TAIL(&queue->answered, call, next_in_line);
}

static void unblock(struct queue *queue, struct queued_call *call)
{
    enum hook hook = call->facts.run.hook;

    if (call->facts.state != QUEUED_BLOCKED)
        return;
    for (const struct place *place = call->places; place->lane != NULL; place++)
        if (TAILQ_FIRST(&place->lane->places) != place)
            return;
    if ((hook == HOOK_DOWN || hook == HOOK_ROUTE_PRE_DOWN) && queue->client_calls > 0)
        queue->closing = call;
    else
        enter_line(queue, call);
}

bool queue_set_tail(struct queue *queue, struct queued_call *call, const void *tail, size_t size)
{
    char *copy = size > 0 ? malloc(size) : NULL;

    if (size > 0 && copy == NULL)
        return false;
    if (call->tail != NULL)
        explicit_bzero(call->tail, call->size);
    free(call->tail);
    queue->bytes += size - call->size;
    call->tail = size > 0 ? memcpy(copy, tail, size) : NULL;
    call->size = size;
    return true;
}

struct queued_call *queue_add(struct queue *queue, const struct queued_facts *facts,
                              const void *tail, size_t size)
{
    bool is_new = facts->state == QUEUED_BLOCKED;
    struct queued_call *call;

    if ((is_new && queue->bytes > queue->max_bytes / (facts->decides ? LOGIN_SHARE : 1)) ||
        queue_find(queue, facts->run.id) != NULL || (call = malloc(sizeof(*call))) == NULL)
        return NULL;
    *call = (struct queued_call){*facts, .pidfd = -1};
    if (facts->order == 0)
        call->facts.order = ++queue->last_order;
    if (facts->state == QUEUED_IN_LINE)
        enter_line(queue, call);
    TAILQ_INSERT_TAIL(&queue->calls, call, next);
    queue->count++;
    queue->bytes += sizeof(*call);
    queue->client_calls += is_about_client(facts->run.hook);
    queue->lines[facts->line].busy += facts->has_turn;
    if (!queue_set_tail(queue, call, tail, size) || !join_lanes(queue, call) ||
        tsearch(call, &queue->by_id, hook_compare_ids) == NULL) {
        queue_remove(queue, call);
        return NULL;
    }
    unblock(queue, call);
    return call;
}

static void leave_lane(struct queue *queue, struct place *place)
{
    struct lane *lane = place->lane;

    TAILQ_REMOVE(&lane->places, place, next);
    if (!TAILQ_EMPTY(&lane->places)) {
        unblock(queue, TAILQ_FIRST(&lane->places)->call);
        return;
    }
    tdelete(lane, &queue->lanes, hook_compare_names);
    free(lane->key);
    free(lane);
}

void queue_remove(struct queue *queue, struct queued_call *call)
{
    struct queued_call *closing = queue->closing != call ? queue->closing : NULL;

    queue_set_state(queue, call, QUEUED_RUNNING);
    queue_end_turn(queue, call);
    TAILQ_REMOVE(&queue->calls, call, next);
    tdelete(call, &queue->by_id, hook_compare_ids);
    queue->count--;
    queue->bytes -= sizeof(*call);
    queue->client_calls -= is_about_client(call->facts.run.hook);
    queue->closing = NULL;
    for (struct place *place = call->places; place->lane != NULL; place++)
        leave_lane(queue, place);
    if (closing != NULL)
        unblock(queue, closing);
    queue_set_tail(queue, call, NULL, 0);
    free(call);
}

struct queued_call *queue_start_next(struct queue *queue, enum queue_line line)
{
    struct queued_call *call = TAILQ_FIRST(&queue->lines[line].waiting);

    if (call == NULL)
        call = TAILQ_FIRST(&queue->lines[line].newcomers);
    if (call == NULL || queue->lines[line].busy >= queue->lines[line].width)
        return NULL;
    queue_set_state(queue, call, QUEUED_RUNNING);
    call->facts.has_turn = true;
    queue->lines[line].busy++;
    return call;
}

void queue_end_turn(struct queue *queue, struct queued_call *call)
{
    queue->lines[call->facts.line].busy -= call->facts.has_turn;
    call->facts.has_turn = false;
}

void queue_line_up(struct queue *queue, struct queued_call *call, enum queue_line line)
{
    queue_set_state(queue, call, QUEUED_RUNNING);
    queue_end_turn(queue, call);
    call->facts.line = line;
    call->facts.run.is_newcomer = false;
    enter_line(queue, call);
}

bool queue_holds_back(const struct queue *queue, const struct queued_call *call)
{
    unsigned line = call->facts.line;

    return call->facts.state == QUEUED_BLOCKED ||
           queue->lines[line].length + queue->lines[line].busy > queue->lines[line].width;
}

bool queue_is_learning(const struct queue *queue, const char *address)
{
    const struct lane *lane;
    char *key;

    if (asprintf(&key, ADDRESS "%s", address) < 0)
        return false;
    lane = find_lane(queue, key);
    free(key);
    for (const struct place *place = lane != NULL ? TAILQ_FIRST(&lane->places) : NULL;
         place != NULL; place = TAILQ_NEXT(place, next))
        if (place->call->facts.run.hook == HOOK_LEARN_ADDRESS)
            return true;
    return false;
}

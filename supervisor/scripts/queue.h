// The order of calls. A call waits in a lane for each thing that it is about, behind the earlier
// calls about the same, and then in a line for a turn. No I/O happens here.
#pragma once

#include <sys/queue.h>

#include "requests/hook_calls.h"

// Not a hook: tells the plugins that a client is gone, after the last call about it.
#define HOOK_FORGET HOOK_COUNT
#define QUEUE_MAX_LANES 4

enum queue_line {
    LINE_SCRIPTS,
    LINE_PLUGINS, // calls that have no script
    LINE_LOCAL,   // calls that run nothing
    LINE_COUNT,
};

enum queued_state {
    QUEUED_BLOCKED,  // behind another call in a lane
    QUEUED_IN_LINE,  // for its first turn, or for another after it has deferred
    QUEUED_RUNNING,  // or deferred, if it has no turn
    QUEUED_ANSWERED, // until MSG_HOOK_TAKEN
    QUEUED_ORPHANED, // its script has outlived the hooks process
};

// An upgrade hands over the members that state/state.proto names.
struct queued_facts {
    struct msg_hook_run run;
    uint64_t order; // in its line
    uint64_t asked_ms, begun_ms;
    uint32_t line, state;
    int32_t pid; // of its script, or 0
    uint32_t tries;
    bool decides; // as in hook_decides()
    bool has_turn;
    bool sent;      // to the hooks process
    bool abandoned; // nobody waits for the result
    bool delayed;   // control has been told so
    bool owes;      // a CLIENT_CONNECT that took effect, and that control has not accounted for
};

struct queued_call {
    struct queued_facts facts; // first, because the tree compares calls through its id
    char *tail;                // of its MSG_HOOK_RUN
    size_t size;
    TAILQ_ENTRY(queued_call) next, next_in_line;
    struct place {
        struct lane *lane; // NULL after the last
        struct queued_call *call;
        TAILQ_ENTRY(place) next;
    } places[QUEUE_MAX_LANES + 1];

    // For the relay.
    struct hook_relay *relay;
    int pidfd; // of its script, or -1
    struct event *orphan;
};

TAILQ_HEAD(queued_list, queued_call);

struct queue {
    struct queued_list calls; // in the order of asking
    struct queued_list answered;
    struct {
        struct queued_list waiting, newcomers; // who let the others go first
        unsigned length, busy, width;
    } lines[LINE_COUNT];
    void *by_id, *lanes; // tsearch() trees
    bool names_are_unique;
    uint64_t last_order;
    size_t bytes, max_bytes;
    unsigned count;
    unsigned client_calls;       // those that a device which closes waits for
    struct queued_call *closing; // the call that waits so
};

void queue_init(struct queue *queue, unsigned scripts_at_once, bool names_are_unique,
                uint32_t max_clients);
void queue_bound(struct queue *queue, uint32_t max_clients);
// Copies the tail. An `order` of 0 is the end of the line. Returns NULL without memory, past the
// limits, or if the id is in use.
struct queued_call *queue_add(struct queue *queue, const struct queued_facts *facts,
                              const void *tail, size_t size);
void queue_remove(struct queue *queue, struct queued_call *call);
struct queued_call *queue_find(const struct queue *queue, uint64_t id);
void queued_split(const struct queued_call *call, struct hook_parts *parts);
// Wipes the tail, and takes a copy of another. Returns false, and changes nothing, without memory.
bool queue_set_tail(struct queue *queue, struct queued_call *call, const void *tail, size_t size);

// The first call in that line, now running and with a turn; or NULL if none may start.
struct queued_call *queue_start_next(struct queue *queue, enum queue_line line);
void queue_end_turn(struct queue *queue, struct queued_call *call);
// Any state after QUEUED_IN_LINE. It keeps its turn.
void queue_set_state(struct queue *queue, struct queued_call *call, enum queued_state state);
// Back to its old position, in this line.
void queue_line_up(struct queue *queue, struct queued_call *call, enum queue_line line);
// Whether a call that has just been added must let others go first.
bool queue_holds_back(const struct queue *queue, const struct queued_call *call);
// Whether a learn-address call about this address is in the queue.
bool queue_is_learning(const struct queue *queue, const char *address);

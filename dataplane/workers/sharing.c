#include "dataplane/workers/sharing.h"

#include "dataplane/forward/receive/ingress.h"
#include "dataplane/forward/share/convoy.h"
#include "dataplane/shared/board.h"

// Snapshots, and the tasks' copies of keys, are kept for this long at most.
#define SETTLE_NS 1000000
#define BACKLOG 256 // packets handed to a worker, past which it gains more from help than from more
#define TASKS_A_ROUND 16

void sharing_settle(struct sharing *sharing, struct worker *worker)
{
    if (worker->offering) {
        convoy_drain(worker->convoy, CONVOY_OPEN);
        ingress_finish(worker);
        convoy_drain(worker->convoy, CONVOY_SEAL);
        board_set_open(dataplane.board, worker->index, false);
        worker->offering = false;
    }
    sharing->untidy = !convoy_tidy(worker->convoy);
}

bool sharing_between_rounds(struct sharing *sharing, struct worker *worker, uint64_t now_ns)
{
    bool under_way = worker->offering && (convoy_packets(worker->convoy, CONVOY_OPEN) ||
                                          convoy_packets(worker->convoy, CONVOY_SEAL));

    sharing->wanted =
        pace_round(&sharing->pace, now_ns - worker->now_ns, worker->ciphered, under_way);
    worker->ciphered = 0;
    if (worker->offering ? !sharing->wanted || now_ns >= sharing->settle_ns : sharing->untidy)
        sharing_settle(sharing, worker);
    return !worker->offering;
}

void sharing_begin_round(struct sharing *sharing, struct worker *worker)
{
    if (!sharing->wanted || worker->offering)
        return;
    worker->offering = true;
    sharing->settle_ns = worker->now_ns + SETTLE_NS;
    board_set_open(dataplane.board, worker->index, true);
}

static uint64_t far_behind(const struct worker *worker, uint64_t owners)
{
    for (uint64_t left = owners; left; left &= left - 1) {
        unsigned owner = (unsigned)__builtin_ctzll(left);

        if (handoff_room(dataplane.handoff, worker->index, owner) >= HANDOFF_DEPTH - BACKLOG)
            owners &= ~(1ULL << owner);
    }
    return owners;
}

bool sharing_end_round(struct sharing *sharing, struct worker *worker, unsigned packets)
{
    uint64_t owners = board_owners(dataplane.board);

    if (worker->offering) {
        if (convoy_collect(worker->convoy, packets == 0))
            ingress_finish(worker);
        return true;
    }
    if (!packets)
        return helping_serve(&sharing->helping, worker->crypto, owners, worker->now_ns) ||
               helping_lingers(&sharing->helping, worker->now_ns);
    // The worker that receives a tunnel's packets for another is never idle, however slow that is.
    for (unsigned i = 0; owners && i < TASKS_A_ROUND; i++)
        if (!helping_serve(&sharing->helping, worker->crypto, far_behind(worker, owners),
                           worker->now_ns))
            break;
    return false;
}

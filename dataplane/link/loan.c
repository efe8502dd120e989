#include "dataplane/link/loan.h"

#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include "common/log.h"
#include "dataplane/link/pool.h"
#include "dataplane/link/xsk.h"

#define FIRST_MARK 0x4000 // never a DPDK port's id

struct loan {
    LIST_ENTRY(loan) next;
    unsigned ifindex;
    uint16_t mark;
    bool ended;
    struct {
        bool held;
        int spare; // or -1
    } queues[MAX_WORKERS];
};

static LIST_HEAD(, loan) loans;

static bool is_in_use(uint16_t mark)
{
    const struct loan *loan;

    LIST_FOREACH (loan, &loans, next)
        if (loan->mark == mark)
            return true;
    return false;
}

struct loan *loan_new(unsigned ifindex)
{
    struct loan *loan = calloc(1, sizeof(*loan));

    if (!loan)
        return NULL;
    loan->ifindex = ifindex;
    for (loan->mark = FIRST_MARK; is_in_use(loan->mark);)
        loan->mark++;
    for (unsigned i = 0; i < MAX_WORKERS; i++)
        loan->queues[i].spare = -1;
    LIST_INSERT_HEAD(&loans, loan, next);
    return loan;
}

uint16_t loan_mark(const struct loan *loan)
{
    return loan->mark;
}

void loan_add_queue(struct loan *loan, unsigned queue)
{
    loan->queues[queue].held = true;
}

void loan_end(struct loan *loan)
{
    loan->ended = true;
}

static bool give_spare(unsigned ifindex, unsigned queue, int fd)
{
    struct loan *loan;

    LIST_FOREACH (loan, &loans, next) {
        if (loan->ended && loan->ifindex == ifindex && loan->queues[queue].held &&
            loan->queues[queue].spare < 0 && xsk_set_up_spare(fd) == 0) {
            loan->queues[queue].spare = fd;
            return true;
        }
    }
    return false;
}

void loans_take_spares(unsigned ifindex, const int *sockets, unsigned count)
{
    for (unsigned queue = 0; queue < count; queue++)
        if (queue >= MAX_WORKERS || !give_spare(ifindex, queue, sockets[queue]))
            close(sockets[queue]);
}

static bool is_let_go(struct loan *loan)
{
    for (unsigned i = 0; i < MAX_WORKERS; i++) {
        if (!loan->queues[i].held)
            continue;
        if (loan->queues[i].spare < 0 ||
            !xsk_queue_is_free(loan->queues[i].spare, loan->ifindex, i))
            return false;
        close(loan->queues[i].spare);
        loan->queues[i].held = false;
    }
    return true;
}

static void take_back(struct loan *loan)
{
    unsigned count = 0;

    for (size_t offset = 0; offset < pool_small_area.size; offset += POOL_PAGE) {
        struct rte_mbuf *buffer = pool_buffer_at(offset);

        if (buffer->port == loan->mark) {
            buffer->port = RTE_MBUF_PORT_INVALID;
            packet_free(buffer);
            count++;
        }
    }
    log_debug("Interface %u has let go of %u packet buffers", loan->ifindex, count);
    LIST_REMOVE(loan, next);
    free(loan);
}

// Returns whether the interface still has some.
static bool collect(unsigned ifindex)
{
    bool left = false;

    for (struct loan *loan = LIST_FIRST(&loans), *after; loan; loan = after) {
        after = LIST_NEXT(loan, next);
        if (loan->ended && is_let_go(loan))
            take_back(loan);
        else
            left |= loan->ended && loan->ifindex == ifindex;
    }
    return left;
}

void loans_collect(void)
{
    collect(0);
}

void loans_wait(unsigned ifindex)
{
    for (unsigned tries = 1; collect(ifindex) && tries < XSK_RELEASE_TRIES; tries++)
        usleep(XSK_RELEASE_PAUSE_US);
}

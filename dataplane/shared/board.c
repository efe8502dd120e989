#include "dataplane/shared/board.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "common/util.h"

struct board_offers {
    alignas(CACHE_LINE) _Atomic uint64_t offered;
    void *_Atomic tasks[BOARD_OFFERS];
    alignas(CACHE_LINE) _Atomic uint64_t claimed;
};

struct board {
    alignas(CACHE_LINE) _Atomic uint64_t open;
    alignas(CACHE_LINE) _Atomic uint64_t on_call;
    _Atomic int bells[BOARD_THREADS];
    struct board_offers workers[];
};

struct board *board_new(unsigned workers)
{
    size_t size = sizeof(struct board) + workers * sizeof(struct board_offers);
    struct board *board = aligned_alloc(CACHE_LINE, size);

    return board ? memset(board, 0, size) : NULL;
}

static void set_bit(_Atomic uint64_t *bits, unsigned bit, bool set)
{
    if (set)
        atomic_fetch_or(bits, 1ULL << bit);
    else
        atomic_fetch_and(bits, ~(1ULL << bit));
}

void board_set_open(struct board *board, unsigned owner, bool open)
{
    set_bit(&board->open, owner, open);
}

void board_offer(struct board *board, unsigned owner, void *task)
{
    struct board_offers *offers = &board->workers[owner];
    uint64_t offered = atomic_load_explicit(&offers->offered, memory_order_relaxed);

    atomic_store_explicit(&offers->tasks[offered % BOARD_OFFERS], task, memory_order_relaxed);
    atomic_store_explicit(&offers->offered, offered + 1, memory_order_release);
}

unsigned board_unclaimed(const struct board *board, unsigned owner)
{
    const struct board_offers *offers = &board->workers[owner];

    return (unsigned)(atomic_load_explicit(&offers->offered, memory_order_relaxed) -
                      atomic_load_explicit(&offers->claimed, memory_order_acquire));
}

void board_call(struct board *board, unsigned owner)
{
    uint64_t on_call = board->on_call;

    if (!on_call)
        return;

    // The next after the owner, so that different owners call different threads.
    uint64_t later = on_call >> owner << owner;
    unsigned thread = (unsigned)__builtin_ctzll(later ? later : on_call);

    if (atomic_fetch_and(&board->on_call, ~(1ULL << thread)) >> thread & 1)
        eventfd_write(board->bells[thread], 1);
}

uint64_t board_owners(const struct board *board)
{
    return atomic_load_explicit(&board->open, memory_order_relaxed);
}

void *board_claim(struct board *board, unsigned owner)
{
    struct board_offers *offers = &board->workers[owner];
    uint64_t claimed = atomic_load_explicit(&offers->claimed, memory_order_relaxed);

    // If the place has been used again by the time it is read, the exchange fails.
    while (claimed < atomic_load_explicit(&offers->offered, memory_order_acquire)) {
        void *task =
            atomic_load_explicit(&offers->tasks[claimed % BOARD_OFFERS], memory_order_relaxed);

        if (atomic_compare_exchange_weak(&offers->claimed, &claimed, claimed + 1))
            return task;
    }
    return NULL;
}

void board_be_on_call(struct board *board, unsigned thread, int bell)
{
    if (bell >= 0)
        atomic_store_explicit(&board->bells[thread], bell, memory_order_relaxed);
    set_bit(&board->on_call, thread, bell >= 0);
}

// Where a busy worker offers tasks, and any thread with time to spare claims them, oldest first.
// Nobody waits for anybody here: a thread that loses its CPU holds only the task that it claimed.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define BOARD_THREADS 64
#define BOARD_OFFERS 32 // the most that one worker may have unclaimed

struct board;

// Workers are the first of the threads. Returns NULL on failure. The result is released with
// free().
struct board *board_new(unsigned workers);

// For the worker `owner`. Others look only at the offers of those who are open.
void board_set_open(struct board *board, unsigned owner, bool open);
void board_offer(struct board *board, unsigned owner, void *task);
unsigned board_unclaimed(const struct board *board, unsigned owner);
// Wakes one thread that is on call, if there is one.
void board_call(struct board *board, unsigned owner);

// For any thread, the owner included. These give a bit for each open worker, and a task or NULL.
uint64_t board_owners(const struct board *board);
void *board_claim(struct board *board, unsigned owner);

// From now on a call may write to the eventfd `bell`, once. -1 ends that.
void board_be_on_call(struct board *board, unsigned thread, int bell);

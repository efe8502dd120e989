#include "dataplane/channel/replay.h"

void replay_init(struct replay_window *window, uint64_t floor)
{
    counter_set(&window->highest, floor);
    window->recent = UINT64_MAX >> (63 - floor % 64);
    memset(window->ring, 0xff, sizeof(window->ring));
}

enum replay_verdict replay_accept_distant(struct replay_window *window, uint64_t position)
{
    uint64_t highest = counter_get(&window->highest);
    uint64_t top = highest / 64;
    uint64_t index = position / 64;
    uint64_t bit = 1ULL << position % 64;

    if (index > top) {
        window->ring[top % REPLAY_WORDS] = window->recent;
        for (uint64_t step = 1; step < index - top && step <= REPLAY_WORDS; step++)
            window->ring[(top + step) % REPLAY_WORDS] = 0;
        window->recent = bit;
        counter_set(&window->highest, position);
        return REPLAY_NEWEST;
    }

    uint64_t *word = index == top ? &window->recent : &window->ring[index % REPLAY_WORDS];

    if (highest - position >= REPLAY_WINDOW || *word & bit)
        return REPLAY_REFUSED;
    *word |= bit;
    return REPLAY_LATE;
}

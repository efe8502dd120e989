// libevent's timers, in the milliseconds of clock_ms().
#pragma once

#include <event2/event.h>

#include "common/util.h"

#define SECOND_MS UINT64_C(1000)

static inline void timer_set_in(struct event *timer, uint64_t wait_ms)
{
    struct timeval wait = {(time_t)(wait_ms / 1000), (suseconds_t)(wait_ms % 1000 * 1000)};

    event_add(timer, &wait);
}

static inline void timer_set(struct event *timer, uint64_t when_ms)
{
    uint64_t now = clock_ms();

    timer_set_in(timer, when_ms > now ? when_ms - now : 0);
}

static inline void timer_free(struct event *timer)
{
    if (timer)
        event_free(timer);
}

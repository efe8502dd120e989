#include "dataplane/forward/share/pace.h"

#include <sys/param.h>

#define REST_NS 20000      // with nothing to do for this long, it has caught up
#define BEHIND_PACKETS 256 // with no such rest, it is behind
#define WINDOW_NS 500000   // of time spent behind
#define TRIAL_WINDOWS 2    // so that one interruption decides nothing
#define SHARING_WINDOWS 400
#define WAIT_WINDOWS_MAX 512

static void change(struct pace *pace)
{
    pace->sharing = !pace->sharing;
    pace->windows = pace->strikes = 0;
}

static void judge(struct pace *pace, uint64_t cost)
{
    pace->windows++;
    if (!pace->sharing) {
        pace->alone[pace->windows % 2] = cost;
        if (pace->windows >= TRIAL_WINDOWS + pace->wait)
            change(pace);
    } else if (cost * 10 < MIN(pace->alone[0], pace->alone[1]) * 9) {
        pace->strikes = 0;
        pace->wait /= 2;
        if (pace->windows >= SHARING_WINDOWS)
            change(pace);
    } else if (++pace->strikes == TRIAL_WINDOWS) {
        pace->wait = MIN(4 * pace->wait + 1, WAIT_WINDOWS_MAX);
        change(pace);
    }
}

bool pace_round(struct pace *pace, uint64_t elapsed_ns, unsigned packets, bool under_way)
{
    bool behind = pace->run >= BEHIND_PACKETS;

    if (!packets && !under_way) {
        pace->idle_ns += elapsed_ns;
        if (pace->idle_ns > REST_NS)
            pace->run = 0;
        return pace->sharing && pace->run >= BEHIND_PACKETS;
    }
    pace->idle_ns = 0;
    pace->run += packets;
    if (behind) {
        pace->window_ns += elapsed_ns;
        pace->window_packets += packets;
    }
    if (pace->window_ns >= WINDOW_NS && pace->window_packets) {
        judge(pace, pace->window_ns * 1024 / pace->window_packets);
        pace->window_ns = pace->window_packets = 0;
    }
    return pace->sharing && pace->run >= BEHIND_PACKETS;
}

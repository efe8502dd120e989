#include "dataplane/forward/send/detour.h"

#include <stdlib.h>
#include <sys/param.h>

// What a window must show. It takes less to stay, so that the way does not change back and forth.
static const struct bulk {
    unsigned packets; // in DETOUR_WINDOW_NS
    unsigned run;     // packets, on average
    unsigned busy_percent;
} to_begin = {4000, 8, 30}, to_stay = {2000, 4, 10};

void detour_init(struct detour *detour)
{
    *detour = (struct detour){.barred_until_ns = getenv("PENSTOCK_NO_DETOUR") ? UINT64_MAX : 0};
}

void detour_review(struct detour *detour, uint64_t now_ns, uint64_t busy_ns, bool port_is_full)
{
    const struct bulk *least = detour->taken ? &to_stay : &to_begin;
    uint64_t elapsed_ns = now_ns - detour->began_ns;
    bool taken = !port_is_full && now_ns >= detour->barred_until_ns &&
                 detour->packets * DETOUR_WINDOW_NS / least->packets >= elapsed_ns &&
                 detour->packets >= detour->runs * least->run &&
                 detour->bytes >= detour->packets * DETOUR_PACKET_BYTES &&
                 busy_ns - detour->busy_ns >= elapsed_ns / 100 * least->busy_percent;

    *detour = (struct detour){taken, detour->barred_until_ns, now_ns, busy_ns};
}

void detour_bar(struct detour *detour, uint64_t now_ns)
{
    detour->taken = false;
    detour->barred_until_ns = MAX(detour->barred_until_ns, now_ns + DETOUR_BAR_NS);
}

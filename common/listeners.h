// A server's listeners, one for each `local` line.
#pragma once

#include "common/address.h"

#define MAX_LISTENERS 16

// How well a socket of that family, bound so, suits packets to and from `local`: 0 if not at all.
// Of several, the kernel delivers to the one that fits best.
static inline unsigned listener_fit(const struct endpoint *bound, int family,
                                    const struct endpoint *local)
{
    const struct ip_addr *addr = &bound->addr;

    if (bound->port != local->port)
        return 0;
    if (ip_equal(addr, &local->addr))
        return 3;
    if (ip_is_v4(addr) ? ip_to_v4(addr) != 0 || !ip_is_v4(&local->addr) : ip_is_set(addr))
        return 0;
    return family == ip_family(&local->addr) ? 2 : 1;
}

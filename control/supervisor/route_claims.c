// A claim is a shared lock on one byte of the namespace's own file, which every member can open,
// whatever its mounts. Where that fails, each daemon acts as if it were alone.
#include "control/supervisor/route_claims.h"

#include <fcntl.h>

#include "control/supervisor/routes.h"

#define FNV_OFFSET UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

// Daemons of different versions must agree on this.
static off_t place_of(const struct route *route)
{
    const uint8_t *address = (const uint8_t *)&route->prefix.addr;
    uint64_t hash = FNV_OFFSET;

    for (size_t i = 0; i < sizeof(route->prefix.addr); i++)
        hash = (hash ^ address[i]) * FNV_PRIME;
    hash = (hash ^ route->prefix.length) * FNV_PRIME;
    hash = (hash ^ (uint32_t)(route->metric > 0 ? route->metric : 0)) * FNV_PRIME;
    return (off_t)(hash >> 2);
}

// Returns the type that the call left in the lock, or F_UNLCK if it failed.
static short lock(const struct route *route, int command, short type)
{
    static int network = -1;
    struct flock range = {.l_type = type, .l_start = place_of(route), .l_len = 1};

    if (network < 0)
        network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    if (network < 0 || fcntl(network, command, &range) < 0)
        return F_UNLCK;
    return range.l_type;
}

void route_claim(const struct route *route)
{
    lock(route, F_OFD_SETLK, F_RDLCK);
}

void route_release(const struct route *route)
{
    lock(route, F_OFD_SETLK, F_UNLCK);
}

bool route_is_claimed_by_another(const struct route *route)
{
    return lock(route, F_OFD_GETLK, F_WRLCK) != F_UNLCK;
}

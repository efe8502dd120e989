// Which routes outside the tunnel are wanted by daemons in this network namespace. Two clients of
// one server need the same route to it, and the kernel holds only one. A claim ends with its
// process, however that ends, and does not pass through an upgrade.
#pragma once

#include <stdbool.h>

struct route;

void route_claim(const struct route *route);
void route_release(const struct route *route);
bool route_is_claimed_by_another(const struct route *route);

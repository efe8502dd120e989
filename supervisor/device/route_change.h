// Moves a server's device from one configuration's routes to another's, while it carries traffic.
// A function that returns a string returns NULL, or why it has changed nothing.
#pragma once

#include <stdbool.h>

struct config;
struct route_change;
struct supervisor;

bool route_change_is_needed(const struct config *old, const struct config *new);
// Looks up the routes' names, and then calls `ready` from the event loop. Returns NULL without
// memory.
struct route_change *route_change_new(struct supervisor *supervisor, const struct config *config,
                                      void (*ready)(struct supervisor *supervisor));
// All but what only the kernel can say.
const char *route_change_check(struct route_change *change);
const char *route_change_apply(struct route_change *change);
// Both accept NULL. The first does nothing unless the change was applied.
void route_change_undo(struct route_change *change);
void route_change_free(struct route_change *change);

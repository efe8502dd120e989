// Changing the `bypass` lines of a running daemon.
#pragma once

#include "supervisor/paths/settings.h"
#include "xdp/steering.h"

#define BYPASS_MAX_LINES (STEER_MAX_RULES / 2)

struct paths;

// Whatever goes wrong, no LAN but these is bypassed afterwards.
void bypass_replace(struct paths *paths, const struct paths_bypass *lans, unsigned count);

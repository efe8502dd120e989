// The answer to `penstockctl reload`: the lines that differ, and what that means for each peer.
#pragma once

#include <jansson.h>

#include "common/messages/msg_reload.h"

struct config;
struct supervisor;

// Returns NULL without memory, which the other function accepts.
json_t *reload_report_new(const struct config *old, const struct config *new);
void reload_report_add(json_t *report, const struct supervisor *supervisor,
                       const struct msg_reload_effect *effect);

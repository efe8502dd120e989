// `penstockctl reload`, and a restart without persist-key: reads the configuration or its keys
// again, and adopts the result only if control has.
#pragma once

#include "common/messages/ipc.h"
#include "supervisor/orders/commands.h"

extern const struct ipc_route reload_routes[];

void command_reload(struct supervisor *supervisor, struct order *call, const json_t *request);
// `--dry-run`
void command_preview_reload(struct supervisor *supervisor, struct order *call,
                            const json_t *request);

void reload_abandon(struct supervisor *supervisor, const char *why);

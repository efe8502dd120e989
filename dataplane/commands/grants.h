// The main thread's part in `flow-offload`: it keeps the table, and asks the supervisor for grants.
#pragma once

#include "common/messages/ipc.h"
#include "dataplane/shared/handoff.h"

extern const struct ipc_route grant_routes[];

// Takes an ITEM_FLOW_BUSY or ITEM_FLOW_DOUBTED. Questions wait for grants_flush().
void grants_take(const struct handoff_item *item);
void grants_flush(void);

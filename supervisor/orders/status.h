// The answer to `penstockctl status`, on which its other views are built too.
#pragma once

#include "supervisor/orders/commands.h"

// All but the list of clients.
json_t *status_json(const struct supervisor *supervisor);

// Both list at most "limit" clients, starting at the peer-id "from". If there are more, the
// answer's "next" is where they start. Nothing is kept between two requests.
void command_status(struct supervisor *supervisor, struct order *call, const json_t *request);
void command_clients(struct supervisor *supervisor, struct order *call, const json_t *request);

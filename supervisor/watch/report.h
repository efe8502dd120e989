// The logins, the pool and the certificates' dates, as penstockctl gets them.
#pragma once

#include "supervisor/orders/commands.h"

// Adds "logins", "pool", "max_clients", "expiry" and "crl_usable".
void watch_add_status(json_t *status, const struct supervisor *supervisor);
// Answers with the last "visits" of the request's "name", which may be an address.
void command_why(struct supervisor *supervisor, struct order *call, const json_t *request);

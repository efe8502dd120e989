// The logins, the pool and the certificates' dates, as `status` and `doctor` put them.
#pragma once

#include <jansson.h>

#include "cli/ctl.h"

void outlook_print_summary(const json_t *status);
void outlook_print_refusals(const json_t *status);

// Calls `warn` for whatever will soon keep clients out, or does so already.
void outlook_check(const json_t *status, void (*warn)(const char *finding, const char *fix));

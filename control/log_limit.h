// The control process's log sink. Strangers can cause warnings at will, so only so many pass.
#pragma once

#include "common/log.h"

void log_limited(enum log_level level, const char *line);

// The tools that have a file of their own. Each returns the exit status.
#pragma once

#include "config/config.h"

int tool_genkey(const struct config *config);
int tool_show_gateway(const struct config *config);

// Who has a port or a device that the daemon will need.
#pragma once

struct config;

// Reports that `what` is in use, unless by a daemon on the same file, which a start replaces.
// `trace` is a line in /proc/PID/fdinfo of the descriptor that holds it.
void holder_report(const struct config *config, const char *what, const char *trace);

// What would stop a start, or keep every peer out, although the file itself is in order. Findings
// are logged. Nothing here changes the host, takes a port, or runs a script or a plugin.
#pragma once

#include <limits.h>

#include "config/config.h"

// The level of what is wrong only with this host, or only for now.
extern enum log_level forecast_host_level;

#define host_fault(...) log_write(forecast_host_level, __VA_ARGS__)

// Accounts, CPUs, and the files that the daemon writes.
void forecast_host(const struct config *config);
// The tunnel's device, DPDK ports and other interfaces.
void forecast_devices(const struct config *config);
// Local addresses and ports.
void forecast_sockets(const struct config *config);
void forecast_scripts(const struct config *config);
void forecast_plugins(const struct config *config);
// Certificates, authorities and revocation lists.
void forecast_tls(const struct config *config);

bool forecast_is_dpdk_port(const struct config *config, const char *name);
// The path as the daemon would find it, from its working directory.
void forecast_path(char path[PATH_MAX], const struct config *config, const char *written);

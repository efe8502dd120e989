// Name servers for one device, through systemd-resolved or resolvconf.
#pragma once

#include "dns/claims.h"
#include "dns/profile.h"

// Returns false after logging.
bool service_set(const struct dns_change *change, const struct dns_profile *profile);
void service_undo(const struct dns_change *change); // does nothing for any other manager

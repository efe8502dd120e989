// Name servers in /etc/resolv.conf itself. The file holds all that it takes to undo them, for any
// number of tunnels and in any order, even after a reboot:
//
//     #penstock: ...
//     #penstock-tunnel CLAIM ADDRESS ... search DOMAIN ...     for each, the newest first
//     nameserver ADDRESS
//     search DOMAIN ...
//     #penstock-end
//     #penstock-off nameserver ADDRESS                         among the file's own lines
#pragma once

#include "dns/profile.h"

// Sets the claim's record, or with no `profile` removes it. Those of claims that nobody holds go
// too. Returns false after logging.
bool resolver_file_set(const char *claim, const struct dns_profile *profile);
// Sets `lines` to the file as it would be with no tunnel, so with nothing that a server has pushed.
void resolver_file_own_lines(struct words *lines);
// Whether another program has written the file without that record, and seems to have finished.
bool resolver_file_has_lost(const char *claim);

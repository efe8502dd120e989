// The one `dns server` that is to be used, with the search domains.
#pragma once

#include "dns/run.h"
#include "requests/variables.h"

struct dns_profile {
    struct words addresses; // with any port and name, as systemd-resolved spells them
    struct words search_domains;
    struct words resolve_domains;   // none for all
    const char *dnssec, *transport; // in the variables; or NULL
};

// Takes the first server that can be used as it asks. A `plain` resolver knows only port 53, and
// has no TLS or DNSSEC. Returns false, after logging, if there are servers but none of them will
// do.
bool profile_choose(struct dns_profile *profile, const struct variables *variables, bool plain);
void profile_clear(struct dns_profile *profile);

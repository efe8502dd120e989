// The name servers and domains among a device's variables, in the form that dns-updown gets.
#pragma once

#include "requests/variables.h"

#define DNS_MAX_SERVERS 16
#define DNS_MAX_ADDRESSES 8 // of each

// Fills `dns` with dns_* variables from those in `pushed`, or if these name no server, from the
// dhcp-option lines. Each value is checked: an address, a number, a keyword or a domain name.
// Returns how many were left out, of which `first_bad` is the first.
unsigned dns_variables_pick(struct variables *dns, const struct variables *pushed,
                            const char **first_bad);
// Takes all of that out of a device's variables.
void dns_variables_hide(struct variables *variables);

// The links that make one of OpenVPN's units run Penstock. They lead to files that are installed
// with Penstock, so they follow its upgrades, and systemd passes them by once it is gone.
#pragma once

#include <stdbool.h>

#define OPENVPN_PROGRAM "/usr/sbin/openvpn" // as in 00-penstock.conf

// Those beside the main one widen a list of the unit's, and so need it to have that list.
enum drop_in {
    DROP_IN_PROGRAM = 1,
    DROP_IN_CAPABILITIES = 2,
    DROP_IN_DEVICES = 4,
};

// Which of them the unit has.
unsigned drop_ins_get(const char *unit);
// Leaves the unit with just those. Returns false after printing why it could not.
bool drop_ins_set(const char *unit, unsigned wanted);

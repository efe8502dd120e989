// Answers two calls of DPDK's drivers in the kernel's place, with something harmless.
//
// The filter turns those calls into SIGSYS, and the kernel never makes them. The handler is under
// the filter too, so whoever changes it gains nothing.
#pragma once

// From now on, a datagram socket that the filter traps is one that can ask about interfaces, but
// neither send nor receive. A trapped open() finds only lent files. Returns 0 or a negative errno.
int sandbox_stand_in(void);

// Opens a file now, for reading under the filter by this very path. Its readers share one offset,
// and so must take turns. Returns 0 or a negative errno.
int sandbox_lend_file(const char *path);

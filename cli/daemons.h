// The daemons that run on this host, and which of them a command is for.
#pragma once

#include <limits.h>
#include <stddef.h>

struct running_daemon {
    int pid;
    char name[NAME_MAX + 1]; // its instance name, which need not be unique; or empty
};

// Returns a connected socket on which an answer may take that long, or a negative errno.
int daemons_connect(int pid, int seconds);

// Sets *all to an array from malloc(), in the order of their names, and returns its length. It
// takes no privilege, and waits for none of them.
size_t daemons_find(struct running_daemon **all);
// Returns the process id of the only daemon with that name, or with NULL of the only one at all.
// Otherwise it prints what there is to choose from, and returns 0.
int daemons_choose(const char *name);

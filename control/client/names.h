// preresolve: the names that a connection may need are looked up once, while the way to the name
// servers is still the host's own.
#pragma once

#include "control/core/control.h"

struct known_names {
    struct control *control;
    void *tree;    // tsearch()'s
    unsigned next; // how far known_names_gather() has come
    void (*done)(void *arg);
    void *arg;
};

// Looks up all that the configuration names, in turn. `done` may be NULL, and may be called at
// once.
void known_names_gather(struct known_names *names, struct control *control, void (*done)(void *arg),
                        void *arg);
// Stops that, without calling `done`. Both accept one that is all zeros.
void known_names_cancel(struct known_names *names);
void known_names_clear(struct known_names *names);

bool known_names_find(const struct known_names *names, const char *host, int family,
                      struct msg_resolved *resolved);
// Keeps the answer, unless it is a failure or another is kept already.
void known_names_keep(struct known_names *names, const char *host, int family,
                      const struct msg_resolved *resolved);

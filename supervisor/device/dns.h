// The device's name servers: deciding whether they are ours to apply, and looking after
// penstock-dns, which does it. That process runs only once there has been something to apply.
#pragma once

#include <stdbool.h>

struct child_kept;
struct supervisor;

// `done` is called when a change that returned true has been made, or has failed.
void dns_init(struct supervisor *supervisor, void (*done)(struct supervisor *supervisor));
// Undoes what a killed daemon has left, which could keep the server's name from resolving.
void dns_tidy(struct supervisor *supervisor);
// Takes over the process that an upgrade has brought.
void dns_adopt(struct supervisor *supervisor, const struct child_kept *kept);
// Applies those of the device's plan, or with `wanted` false none. Returns whether it takes a
// while.
bool dns_change(struct supervisor *supervisor, bool wanted);
void dns_abandon(struct supervisor *supervisor); // undoes all, without waiting
void dns_free(struct supervisor *supervisor);    // undoes all, and waits for that

// A claim is a file that says what has been changed for one device. Its process keeps it locked, so
// any other can tell that it has been killed, and undo the change.
#pragma once

#include <net/if.h>
#include <stdbool.h>
#include <stdint.h>

#include "dns/manager.h"

#define CLAIM_NAME_SIZE 48

struct dns_change {
    enum dns_manager manager;
    uint32_t ifindex;
    char device[IFNAMSIZ];
};

struct dns_claim {
    int fd; // -1 if there is none
    char name[CLAIM_NAME_SIZE];
    struct dns_change change;
};

// Waits for any earlier holder to finish. `change` is then what that one left, or zeros. Both
// return false after logging.
bool claim_take(struct dns_claim *claim, const char *device);
bool claim_note(struct dns_claim *claim, const struct dns_change *change); // before making it
void claim_release(struct dns_claim *claim);

bool claim_is_held(const char *name);
// Calls `undo` for each in this network namespace that has lost its process, and removes it.
void claims_sweep(void (*undo)(const struct dns_change *change));
// Keeps other processes from the resolver's file until the descriptor is closed. Returns -1 after
// logging.
int claims_lock(void);

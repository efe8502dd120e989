// The commands that a server or a client adds to the management interface.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/address.h"

// A NULL member means that the daemon's mode does not have the command.
struct management_role {
    // A server's. The two that kill return how many clients they found.
    unsigned (*client_count)(void *arg);
    void (*each_bytecount)(void *arg); // calls management_bytecount() for each established client
    unsigned (*kill_name)(void *arg, const char *common_name);
    unsigned (*kill_address)(void *arg, const struct endpoint *address, bool udp, bool tcp);
    // These return whether `cid` is a client, and `kid` its open login.
    bool (*client_kill)(void *arg, uint64_t cid, const char *message); // "RESTART" unless given
    bool (*client_auth)(void *arg, uint64_t cid, uint32_t kid, const char *config); // "" for none
    bool (*client_deny)(void *arg, uint64_t cid, uint32_t kid, const char *reason,
                        const char *client_reason); // the last may be NULL
    bool (*client_pending)(void *arg, uint64_t cid, uint32_t kid, const char *extra,
                           unsigned seconds);
    // To all clients if `cid` is NULL. Returns how many were sent the options.
    unsigned (*push_update)(void *arg, const uint64_t *cid, const char *options);

    // A client's. Its byte counts are control_totals().
    bool (*cr_response)(void *arg, const char *base64);
    void (*forget_passwords)(void *arg);
};

// What the supervisor keeps for the next control process, apart from the peers' own records.
#pragma once

#include "control/core/control.h"
#include "state/codec.h"

// The numbers and the contents are part of an upgrade's hand-over: add new kinds at the end. Each
// holds a message of state.proto, or something that has only one form.
enum state_kind {
    STATE_PASSPHRASE,   // text, with its NUL
    STATE_TOKEN_SECRET, // the key
    STATE_SERVER,       // ClientIds
    STATE_LEASE,        // by pool index: a common name, with its NUL
    STATE_CREDENTIALS,  // Credentials
    STATE_MANAGEMENT,   // 0: Management and the connection; 1: the password, with its NUL
    STATE_TRAFFIC,      // ControlTraffic
};

struct state {
    uint32_t index;
    int fd; // or -1; duplicate it to keep it
    size_t size;
    const void *data; // followed by a NUL
};

int states_open(struct control *control);
void states_close(struct control *control);
void states_save_totals(struct control *control); // of what it has sent and received itself

// Stores up to RECORD_MAX_SIZE bytes and a descriptor (or -1), which stays the caller's. With
// neither, forgets. A `lasting` state also outlives SIGHUP.
void state_save(struct control *control, enum state_kind kind, uint32_t index, bool lasting,
                const void *data, size_t size, int fd);
// The same for a struct, which is stored as a message.
void state_save_as(struct control *control, enum state_kind kind, uint32_t index, bool lasting,
                   const struct codec_format *format, const void *object, int fd);

// What an earlier process stored: the first of `kind` with NULL, else the one after `previous`.
// They are there from role->prepare until role->start returns.
const struct state *state_next(const struct control *control, enum state_kind kind,
                               const struct state *previous);
// For a struct with no pointers. Returns false, and changes nothing, if `state` is NULL or
// malformed.
bool state_load(const struct state *state, const struct codec_format *format, void *object,
                size_t size);

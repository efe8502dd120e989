// The `flow-offload` directive: answers the dataplane's questions about busy connections
// (common/messages/msg_flows.h). A question is only a tuple. All that the answer rests on comes
// from the kernel, and whatever is granted runs out unless it is granted again.
//
// All but the first accept the NULL of a daemon without the directive.
#pragma once

#include <stdbool.h>

struct ipc;
struct offload;
struct paths;

// Returns NULL after logging the cause.
struct offload *offload_open(struct paths *paths, const char *const *interfaces, unsigned count);
void offload_close(struct offload *offload);

// Forgets the last dataplane's flows. `dataplane` may be NULL.
void offload_set_dataplane(struct offload *offload, struct ipc *dataplane);
// Call when a route or an interface may have changed.
void offload_doubt(struct offload *offload);
// Call in each sweep, after the links and ports.
void offload_refresh(struct offload *offload);
// Call before this program ends or is replaced. It stops no flow.
void offload_hand_back(struct offload *offload);

// Strings are valid until the event loop next runs.
struct offload_status {
    const char *interface;
    const char *reason; // why some or all of its flows stay with the kernel, or ""
    unsigned flows;
};

// Returns false past the last interface.
bool offload_status(const struct paths *paths, unsigned index, struct offload_status *status);

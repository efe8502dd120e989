// The messages of msg_peer.h: checked, recorded, and passed between control and the dataplane.
// While one of the two is away, the record stands in for it.
#pragma once

#include "common/messages/ipc.h"

struct supervisor;

extern const struct ipc_route relay_control_routes[];
extern const struct ipc_route relay_dataplane_routes[];

// After control has gone: deletes the peers and streams that no replacement could go on with.
void relay_drop_unrecorded(struct supervisor *supervisor);
// Gives a new control process its MSG_PEER_RESTOREs.
void relay_restore_control(struct supervisor *supervisor);
// Tells control, if it runs, what the dataplane said while it was away, and who has been kicked.
void relay_catch_up(struct supervisor *supervisor);

// After the dataplane has stopped for good: seals the keys, and reports closed the streams, that it
// has not exported.
void relay_dataplane_lost(struct supervisor *supervisor);

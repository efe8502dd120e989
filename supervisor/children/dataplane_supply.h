// What the dataplane gets from the host, at its start and after each change.
#pragma once

struct supervisor;

// These hand over the UDP socket and the device as they are now, or their absence.
void dataplane_send_listener(struct supervisor *supervisor, unsigned listener);
void dataplane_send_host(struct supervisor *supervisor);
void dataplane_send_hold(struct supervisor *supervisor);
// For a new dataplane: all of those, with the keys and the TCP connections.
void dataplane_supply(struct supervisor *supervisor);

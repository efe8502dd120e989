// Decides how each peer is reached, and tells the dataplane. It runs inside the supervisor and
// owns the XDP program, the mirrors of DPDK ports, next hops and the bypass rules.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/address.h"
#include "common/messages/msg_dataplane.h"
#include "common/messages/msg_peer.h"
#include "supervisor/network/udp_group.h"
#include "supervisor/paths/settings.h"

struct event_base;
struct ipc;
struct paths;

// Creates the mirror interfaces with their addresses, so call it before binding any socket, and
// not before the host may be changed. Returns NULL after logging the cause.
struct paths *paths_open(struct event_base *base, const struct paths_settings *settings);
// Detaches and removes everything. Accepts NULL.
void paths_close(struct paths *paths);
// Lists the descriptors to keep over a re-exec, and clears their close-on-exec flags. After it,
// either exec without paths_close(), or call paths_keep_undo().
void paths_keep(struct paths *paths, struct paths_kept *kept);
void paths_keep_undo(struct paths *paths);
// Call just before paths_close(), to leave the XDP program attached for the next paths_open().
void paths_keep_attached(struct paths *paths, struct paths_kept *kept);

// Call with the channel straight after sending MSG_DP_START on it. It adds the routes for
// the messages that it takes, and sends ports and rules. Call with NULL before closing the
// channel: all peers are forgotten, so set them again as they are given to the next dataplane.
void paths_set_dataplane(struct paths *paths, struct ipc *dataplane);

// Call when a UDP socket has been opened, before any handshake, because attaching resets the link
// of many NICs. `local` is the bound address and `remote` the one to be called; either may be NULL,
// unset or a wildcard. Returns 0, or a negative errno after logging why `dataplane xdp` fails.
int paths_prepare(struct paths *paths, unsigned listener, const struct ip_addr *local,
                  const struct ip_addr *remote);

// Whether a port has yet to open for the first time, which may fail or reset its link.
// Accepts NULL.
bool paths_are_opening(const struct paths *paths);

// The descriptors stay the caller's. Apart from being read by nobody, the socket for probes must be
// like the dataplane's in every way that the kernel can tell.
void paths_set_sockets(struct paths *paths, unsigned listener, const struct udp_group *group);

// The TUN or TAP device, or 0 when there is none.
void paths_set_tunnel(struct paths *paths, unsigned ifindex);

// Call after forwarding MSG_PEER_NEW or MSG_PEER_SET, for TCP peers too.
void paths_peer_set(struct paths *paths, const struct msg_peer *message);
// Call for every MSG_PEER_FLOATED; those with `moved` 0 are ignored.
void paths_peer_floated(struct paths *paths, const struct msg_float *floated);
void paths_peer_delete(struct paths *paths, struct peer_ref ref);

// For status. Strings are valid until the event loop next runs.
struct paths_port_status {
    const char *name;
    const char *kind; // "af_xdp" or "dpdk"
    const char *mode; // "zero-copy", "copy" or "generic"; for DPDK "poll-mode"
    bool link_up;
    uint32_t queue_count;
    uint32_t mtu;
};

struct paths_peer_status {
    const char *way;       // "af_xdp", "dpdk", "socket" or "tcp"
    const char *interface; // where the kernel routes it, or ""
    const char *reason;    // why it is on the socket, or ""
    uint32_t mtu;          // of the path, or 0
};

// Returns false if there is no open port of that number, which is below MAX_PORTS.
bool paths_port_status(const struct paths *paths, unsigned number,
                       struct paths_port_status *status);
// Returns false for an unknown peer.
bool paths_peer_status(const struct paths *paths, struct peer_ref ref,
                       struct paths_peer_status *status);

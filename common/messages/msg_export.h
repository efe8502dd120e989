// How a dataplane gives up its peers in an upgrade. It forwards on while the supervisor becomes the
// new version, so these are the only messages that the two understand of each other.
#pragma once

#include <assert.h>
#include <stdint.h>

#include "common/messages/msg_peer.h"

// The trial refuses any other number. Raise it with each change to this file, to the tail of
// MSG_EXPORT_STREAM, or to IPC_VERSION.
#define EXPORT_CHANNEL_VERSION 1

enum {
    // From the supervisor.
    MSG_EXPORT = 0x900, // no body; stop for good, send the rest of these in order, and exit

    // From the dataplane.
    MSG_EXPORT_BEGUN, // no body; nothing more will be sent, accepted or counted
    MSG_EXPORT_PEERS, // no body; the tail is some exported_peer
    // msg_stream, its socket, and as the tail what it had half read and not yet written. A
    // successor takes all three back as MSG_STREAM_NEW, before the stream's peer.
    MSG_EXPORT_STREAM,
    MSG_EXPORT_DONE, // no body; a peer or stream that has not been named is gone
};

// As in struct msg_key.
struct exported_key {
    uint64_t serial; // 0 for no key
    uint64_t sent, accepted, sent_usage;
};

struct exported_peer {
    struct peer_ref peer;
    struct endpoint remote, local;
    uint64_t sending_serial; // or 0
    struct exported_key keys[2];
};

static_assert(sizeof(struct exported_peer) == 128 && sizeof(struct msg_stream) == 8,
              "see EXPORT_CHANNEL_VERSION");

// What the main thread knows of a peer. Only it touches a record.
#pragma once

#include <sys/queue.h>

#include "common/quota.h"
#include "dataplane/shared/peer.h"

struct key_record {
    struct msg_key given;                  // its serial is 0 if there is no key
    uint64_t expires_ms;                   // 0 for never
    uint64_t asked_ms;                     // when a renegotiation was last asked for
    uint64_t bytes_before, packets_before; // the peer's totals when the key came
    uint64_t last[4], rates[4];            // for each of its limits: the use, and use per second
    uint64_t floor;                        // the position accepted when it came: not 0 with epochs
    bool used;
};

struct lease_record {
    uint64_t ask_ms;           // when its lease is next due
    uint64_t receive_until_ms; // or 0
    uint64_t counted_ms;       // when its packets were last counted, and how many there were
    uint64_t sent, received;
    bool sending; // as the supervisor was last told
};

struct peer_record {
    struct peer draft; // record_publish() gives the workers a copy
    struct peer_state state;
    struct next_hop hop;
    struct outer_style style;
    struct lease_record lease;
    struct ip_addr left;       // the address of this host's that the supervisor has moved it from
    uint64_t left_until_ms;    // and for how long packets to that one count as still on their way
    struct key_record keys[2]; // like draft.keys
    uint32_t send_serial;      // 0 for none
    unsigned route_count;
    struct ip_prefix *routes; // some may since have been taken by others
    LIST_HEAD(, learned) learned;
    LIST_HEAD(, learn_question) questions;
    unsigned question_count;
    size_t waiting_bytes; // in their packets
    uint64_t pinged_ms, contested_ms, swept_ms;
    struct quota occ, moves;
};

// The Link Aggregation Control Protocol (IEEE 802.1AX) for a bond's links, as an active partner
// with the short timeout. It takes frames and a clock, and does no I/O.
#pragma once

#include <stdbool.h>

#include "common/messages/msg_dpdk.h"

#define LACP_ETHERTYPE 0x8809
#define LACP_FRAME_SIZE 124

// One end of a link, as it stands in a frame.
struct lacp_end {
    uint8_t system[2 + MAC_SIZE]; // after its priority
    uint8_t key[2];
    uint8_t port[4]; // after its priority
    uint8_t state;
};

struct lacp_link {
    uint8_t mac[MAC_SIZE];
    bool up;
    struct lacp_end actor, partner;
    struct lacp_end echo; // what the partner takes the actor to be
    bool heard;           // `partner` is current
    bool owed;            // the partner is behind
    uint64_t expires_ms, sent_ms;
};

struct lacp {
    struct lacp_link links[PORT_DEVICES];
    unsigned leader; // the links whose partner is this one's are aggregated
};

// `macs` are the links' own, one after another.
void lacp_init(struct lacp *lacp, const uint8_t system[MAC_SIZE],
               const uint8_t macs[PORT_DEVICES][MAC_SIZE]);
void lacp_set_link(struct lacp *lacp, unsigned index, bool up, uint64_t now_ms);
// The device has had to drop frames, and the partner's may have been among them.
void lacp_note_overflow(struct lacp *lacp, unsigned index, uint64_t now_ms);
// Takes the first LACP_FRAME_SIZE bytes of a frame. Returns true if it has made them its answer.
bool lacp_receive(struct lacp *lacp, unsigned index, uint8_t *frame, uint64_t now_ms);
// Call it after any of the three above, and before any below.
void lacp_decide(struct lacp *lacp, uint64_t now_ms);
// Returns whether a frame is due, and then fills it in.
bool lacp_transmit(struct lacp *lacp, unsigned index, uint8_t *frame, uint64_t now_ms);

// These return a bit for each link.
unsigned lacp_collecting(const struct lacp *lacp);
unsigned lacp_distributing(const struct lacp *lacp);
// Whether no link has a partner, and one that is up has stopped waiting for it.
bool lacp_is_alone(const struct lacp *lacp);

// Messages between the supervisor and the dataplane about `flow-offload`.
//
// The dataplane names a busy connection. The supervisor grants it if conntrack and the routes say
// that it runs between the tunnel and a named interface, and nothing has to see its every packet.
// A grant alone carries nothing: each direction also needs a sample that the kernel has forwarded.
#pragma once

#include "common/messages/flow_tuple.h"

#define FLOWS_A_MESSAGE 128
#define FLOW_GRANT_MS 12000
#define FLOW_IDLE_MS 60000 // after which the dataplane ends a flow

enum {
    // From the supervisor.
    MSG_FLOWS_OPEN = 0x280, // no body; the map of witnesses
    MSG_FLOWS_DOOR,  // uint32_t, a port, and the TAP that leads into it. None ends the port's flows
    MSG_FLOWS_TERMS, // msg_flow_terms; the tail is a msg_flow_answer for each question, or nothing

    // From the dataplane.
    MSG_FLOWS_ASKED, // no body; the tail is some msg_flow_question
};

struct msg_flow_question {
    uint32_t id; // below FLOWS_MAX
    uint32_t serial;
    uint32_t ended;        // 1: this only takes leave of it, and gets no answer
    struct flow_tuple out; // as its packets come from the tunnel
};

// An epoch ends when the host's rules, routes or interfaces change. What was granted in it holds
// until the last time that was named for it.
struct msg_flow_terms {
    uint64_t until_ms;
    uint32_t epoch; // never 0
    uint32_t zero;
};

struct msg_flow_answer {
    uint32_t id, serial;
    uint32_t ifindex; // by which its packets must be seen to leave, or 0 for a refusal
    uint16_t mtu_out, mtu_in;
    struct flow_tuple in; // as its packets come from that interface
};

// Data packets through one of the kernel's UDP sockets, in bursts.
// Traffic is counted as WAY_SOCKET, and drops too, in the caller's own `counters`.
#pragma once

#include <rte_mbuf.h>

#include "common/address.h"
#include "common/messages/counters.h"

#define UDP_BURST 64       // messages in one system call that receives
#define UDP_SEND_BURST 128 // datagrams in one that sends
#define UDP_PATIENCE_MS 2  // in which a gigabit link takes the kernel's default buffer

struct datagram {
    struct rte_mbuf *packet; // the UDP payload
    struct endpoint remote;
    struct endpoint local; // when sending: the source address, or not set for the kernel's choice
    uint8_t tos;           // when sending: the TOS or traffic class; 0 for the socket's own
    bool merges;      // when sending: it may cross the kernel's stack as one with its neighbours
    uint32_t ifindex; // when receiving: the interface by which it came
};

struct udp_socket;

// Owns `fd`, a bound socket of either family, even if it fails. Returns 0 or a negative errno.
int udp_open(struct udp_socket **udp, int fd);
void udp_close(struct udp_socket *udp);

// Readable when datagrams wait.
int udp_fd(const struct udp_socket *udp);

// How well it suits packets from `local`, as a number that is higher for a closer binding.
unsigned udp_fit(const struct udp_socket *udp, const struct endpoint *local);

// For one worker at a time. Never blocks. The caller owns the packets. What the kernel has merged
// is cut up again, and may be more than `max`: the rest waits here, where the descriptor does not
// show it.
unsigned udp_receive(struct udp_socket *udp, struct datagram *datagrams, unsigned max,
                     struct worker_counters *counters);
bool udp_holds_more(const struct udp_socket *udp);

enum udp_trouble {
    UDP_FULL = 1,     // datagrams were dropped for want of room
    UDP_UNMERGED = 2, // a run had to be sent singly
};

// For any number of workers at once, and any `count`. Keeps the order, frees the packets, and
// returns a set of enum udp_trouble. Only neighbours of one size for one peer are merged. If
// `patient`, it gives a full buffer UDP_PATIENCE_MS to drain, until once that is not enough.
unsigned udp_send(struct udp_socket *udp, const struct datagram *datagrams, unsigned count,
                  bool patient, struct worker_counters *counters);

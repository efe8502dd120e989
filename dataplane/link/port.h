// A port moves Ethernet frames through AF_XDP sockets or a DPDK device.
//
// Workers are numbered from 0 to msg_dp_start.worker_count - 1. Receive queue q belongs to worker
// q % worker_count, and no other may touch it. Any worker may transmit.
#pragma once

#include <rte_mbuf.h>
#include <stdbool.h>

#include "common/messages/counters.h"
#include "common/messages/msg_dataplane.h"

#define PORT_BURST 64 // the most that one port_receive() may be asked for

struct port;

// For the main thread. Functions that fail log the cause and return a negative errno.

// Binds one socket to each queue of the interface, and owns the sockets even if it fails.
int port_open_xdp(struct port **port, const struct msg_port *request, const int *sockets,
                  unsigned socket_count, unsigned worker_count);

// Opens start->dpdk[index], before privileges are dropped. Its link may come up later.
int port_open_dpdk(struct port **port, const struct msg_dp_start *start, unsigned index);

// No worker may be using the port, or still have its descriptors in an epoll set.
void port_close(struct port *port);

// The body of MSG_PORT_STATE.
const struct msg_port_state *port_state(const struct port *port);

// Call it every PORT_POLL_MS on DPDK ports. Returns true if port_state() has changed: then wake
// the workers, and let each finish its round before the next call.
#define PORT_POLL_MS 100
bool port_poll_link(struct port *port);

// For MSG_PORT_MTU. No worker may be using the port: some devices have to be stopped for this.
int port_set_mtu(struct port *port, unsigned mtu);

// For MSG_PORT_USES, on a DPDK port.
void port_set_uses(struct port *port, const struct msg_port_uses *uses);

// For MSG_PORT_MIRROR. Owns `tap`. Workers may be running, but a port takes a mirror only once.
int port_set_mirror(struct port *port, int tap);

// For workers. `counters` are always the caller's own.

unsigned port_queue_count(const struct port *port);
bool port_is_dpdk(const struct port *port);

// True if port_receive() would have nothing to do. It costs far less.
bool port_is_quiet(const struct port *port, unsigned queue);

// Returns the number of frames, which the caller then owns. It counts drops, but not traffic:
// only the caller can tell WAY_FAST from WAY_BYPASS. ol_flags has the device's checksum verdict.
unsigned port_receive(struct port *port, unsigned queue, struct rte_mbuf **frames, unsigned max,
                      struct worker_counters *counters);

// Takes any number of frames, and counts each as sent on `way` or as dropped. A worker's frames
// leave in order, on one queue. They start to leave at once; what the device cannot take yet
// waits for port_flush().
void port_transmit(struct port *port, unsigned worker, struct rte_mbuf **frames, unsigned count,
                   enum way way, struct worker_counters *counters);

// Call it on every port in every round; it is cheap when there is nothing to do. Returns the number
// of frames still waiting. While that is not 0, sleep for a millisecond at most. Above
// PORT_CONGESTED, reading less from the host keeps frames from being dropped here.
#define PORT_CONGESTED 512
unsigned port_flush(struct port *port, unsigned worker, struct worker_counters *counters);

// Whether the device fills in checksums. If so, port_offload_checksums() may be called on a frame
// that holds a whole UDP datagram, in place of computing its IPv4 and UDP checksums.
bool port_has_checksums(const struct port *port);
void port_offload_checksums(struct rte_mbuf *frame, unsigned l2_size, bool ipv6);

// Sleeping. A queue's descriptor is readable (level-triggered, so it can stay in an epoll set) when
// frames wait, provided that the queue is armed. It is -1 for a device with no interrupts, such as
// memif: poll that one between short sleeps. Arm just before sleeping, and do not sleep if that
// returns false. Disarm every armed queue after waking.
int port_queue_fd(const struct port *port, unsigned queue);
bool port_arm(struct port *port, unsigned queue);
void port_disarm(struct port *port, unsigned queue);

// The mirror of a DPDK port. Traffic is counted as WAY_MIRROR.

// Takes received frames that are not the VPN's, and gives them to the host, within a rate limit.
// On a port with no mirror, AF_XDP included, it drops them as DROP_NOT_OURS.
void port_to_mirror(struct port *port, unsigned worker, struct rte_mbuf **frames, unsigned count,
                    struct worker_counters *counters);

// Gives the host a copy of the data packet of the peer in `slot`. Only a sample has no rate limit.
void port_show_mirror(struct port *port, unsigned worker, const struct rte_mbuf *frame,
                      uint32_t slot, bool sample, struct worker_counters *counters);

// Transmits a burst of what the host has sent, and returns its size. One worker must call it
// when port_mirror_fd() is readable, and any may. That is -1 while there is no mirror.
unsigned port_from_mirror(struct port *port, unsigned worker, struct worker_counters *counters);
int port_mirror_fd(const struct port *port);

// The workers' part in leases (xdp/lease.h): asking for them, renewing them from the socket, and
// doing for a DPDK port what the XDP program does for the others.
#pragma once

#include "dataplane/forward/worker.h"

// Tells the main thread once a peer has had enough packets without a lease to be worth one.
void leased_miss(struct worker *worker, const struct peer *peer, unsigned packets);

// For a data packet that the kernel has delivered from the peer's own endpoints. Returns false if
// it is the copy of one that has been taken already.
bool leased_renew(struct worker *worker, const struct peer *peer, const struct rte_mbuf *packet);

// Whether it falls to the workers to check this port's frames.
static inline bool leased_here(unsigned port)
{
    return port < dataplane.settings.dpdk_count;
}

bool leased_admits_slowly(struct worker *worker, unsigned port, const struct peer *peer,
                          const struct rte_mbuf *mbuf, const struct frame *frame, unsigned length);

static inline uint64_t leased_way(unsigned port, const struct rte_mbuf *mbuf,
                                  const struct frame *frame)
{
    uint64_t macs;
    uint32_t more_macs;

    memcpy(&macs, packet_data(mbuf), sizeof(macs));
    memcpy(&more_macs, packet_data(mbuf) + sizeof(macs), sizeof(more_macs));
    return lease_way(macs, more_macs, frame->vlan,
                     frame->ip[ip_header_is_v6(frame->ip) ? AT_IP6_HOPS : AT_IP4_TTL], port);
}

// For a frame with `length` bytes of a peer's payload, which stays the caller's. Returns false if
// it may not be taken. The kernel has then been given it.
static ALWAYS_INLINE bool leased_admits(struct worker *worker, unsigned port,
                                        const struct peer *peer, const struct rte_mbuf *mbuf,
                                        const struct frame *frame, unsigned length)
{
    return likely(lease_judge(&dataplane.leases[peer->ref.slot], port,
                              leased_way(port, mbuf, frame), worker->now_ns) == LEASE_TAKE) ||
           leased_admits_slowly(worker, port, peer, mbuf, frame, length);
}

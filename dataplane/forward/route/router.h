// Where an IP packet goes in a `dev tun` tunnel.
#pragma once

#include "dataplane/flows/outward.h"
#include "dataplane/forward/route/bypass.h"
#include "dataplane/forward/route/learned.h"
#include "dataplane/forward/send/outbound.h"
#include "dataplane/shared/routes.h"

// The owner of an address, as a peer_handle(), or 0.
static inline uintptr_t router_owner(struct memo *memo, struct ip_addr addr)
{
    if (!memo->valid || !ip_equal(&memo->key, &addr))
        *memo = (struct memo){addr, routes_lookup(dataplane.routes, &addr), true};
    return memo->value;
}

// Whether the packet's source or destination is the peer's own address, and no host behind it.
static inline bool router_is_own(const struct peer *peer, const uint8_t *ip, bool source)
{
    if (ip_header_is_v6(ip))
        return memcmp(ip + (source ? AT_IP6_SOURCE : AT_IP6_DESTINATION), &peer->own_v6, 16) == 0 &&
               ip_is_set(&peer->own_v6);
    return memcmp(ip + (source ? AT_IP4_SOURCE : AT_IP4_DESTINATION), &peer->own_v4, 4) == 0 &&
           peer->own_v4;
}

// Returns true if the source lies in an iroute of the peer's. Otherwise the packet has been taken.
static inline bool router_check_host(struct worker *worker, const struct peer *peer,
                                     struct rte_mbuf *mbuf, bool may_learn)
{
    struct ip_addr source = ip_header_source(packet_data(mbuf));

    if (unlikely(router_owner(&worker->source, source) != peer_handle(peer->ref))) {
        worker_drop_from(worker, peer, mbuf, DROP_BAD_SOURCE);
        return false;
    }
    return !may_learn || learned_host_passes(worker, peer, source, mbuf, ITEM_NEW_SOURCE);
}

// Returns true if the packet was for another client, and has been taken.
bool router_between_peers(struct worker *worker, const struct peer *from, struct rte_mbuf *mbuf);

// With `may_learn`, a packet from a new host may go round by the main thread first.
static ALWAYS_INLINE void router_from_peer(struct worker *worker, const struct peer *peer,
                                           struct rte_mbuf *mbuf, bool may_learn)
{
    const uint8_t *ip = packet_data(mbuf);

    if (unlikely(!ip_header_is_sound(ip, mbuf->data_len))) {
        worker_drop_from(worker, peer, mbuf, DROP_NOT_IP);
        return;
    }
    if (dataplane.settings.server) {
        if (!router_is_own(peer, ip, true) && !router_check_host(worker, peer, mbuf, may_learn))
            return;
        if (dataplane.settings.client_to_client && router_between_peers(worker, peer, mbuf))
            return;
    }
    if (worker->devices->bypass && bypass_to_lan(worker, mbuf))
        return;
    if (flows_in_use())
        flows_from_peer(flows_in_use(), worker, peer, mbuf);
    else
        egress_host(worker, mbuf);
}

// Call it after a run of router_from_peer().
static inline void router_end_run(struct worker *worker)
{
    if (flows_in_use())
        flows_forward_opened(flows_in_use(), worker);
}

// Takes at most TABLE_BULK packets, from the host or a LAN port, for the tunnel.
void router_to_peers(struct worker *worker, struct rte_mbuf *const *mbufs, unsigned count);

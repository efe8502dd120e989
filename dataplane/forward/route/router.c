#include "dataplane/forward/route/router.h"

#include "dataplane/shared/table.h"

static ALWAYS_INLINE void to_client(struct worker *worker, const struct peer *peer,
                                    struct rte_mbuf *mbuf)
{
    const uint8_t *ip = packet_data(mbuf);

    if (router_is_own(peer, ip, false) ||
        learned_host_passes(worker, peer, ip_header_destination(ip), mbuf, ITEM_NEW_TARGET))
        outbound_packet(worker, peer, mbuf);
}

bool router_between_peers(struct worker *worker, const struct peer *from, struct rte_mbuf *mbuf)
{
    const uint8_t *ip = packet_data(mbuf);
    const struct peer *to;

    if (ip_header_is_multicast(ip)) {
        outbound_flood(worker, from, 0, mbuf);
        return false;
    }
    to = peer_from_handle(router_owner(&worker->destination, ip_header_destination(ip)));
    if (to)
        to_client(worker, to, mbuf);
    return to != NULL;
}

// Our own packets, which would go round for ever, growing each time. IPsec may have wrapped them.
static bool is_recursive(const struct peer *peer, const uint8_t *ip, unsigned length)
{
    const struct msg_peer *settings = &peer->settings;
    const uint8_t *ports;

    if (likely(!ip_header_is_for(ip, &settings->remote.addr)) || settings->allow_recursion)
        return false;
    ports = ip_header_next(ip, length, settings->stream ? IPPROTO_TCP : IPPROTO_UDP);
    return ports ? load_be16(ports + 2) == settings->remote.port
                 : ip_header_next(ip, length, IPPROTO_ESP) != NULL;
}

static void to_only_peer(struct worker *worker, struct rte_mbuf *const *mbufs, unsigned count)
{
    const struct peer *peer = peer_in_slot(0);

    for (unsigned i = 0; i < count; i++) {
        if (unlikely(!peer))
            worker_drop(worker, mbufs[i], DROP_NO_KEY);
        else if (unlikely(!ip_header_is_sound(packet_data(mbufs[i]), mbufs[i]->data_len)))
            worker_drop(worker, mbufs[i], DROP_NOT_IP);
        else if (unlikely(is_recursive(peer, packet_data(mbufs[i]), mbufs[i]->data_len)))
            worker_drop(worker, mbufs[i], DROP_RECURSIVE);
        else
            outbound_packet(worker, peer, mbufs[i]);
    }
}

// Gives each packet the peer whose own IPv4 address it is for, or else any peer or none.
static void guess_peers(const uint8_t *const *ips, unsigned count, const struct peer **peers)
{
    uint32_t slots[TABLE_BULK];

    for (unsigned i = 0; i < count; i++)
        slots[i] = load_be32(ips[i] + AT_IP4_DESTINATION);
    routes_guess(dataplane.routes, slots, count);
    for (unsigned i = 0; i < count; i++) {
        peers[i] = peer_in_slot(slots[i]);
        if (likely(peers[i]))
            peer_prefetch(peers[i]);
    }
}

// Asks the routes about the packets whose indexes are in `wanted`.
static void look_up_peers(const uint8_t *const *ips, const uint8_t *wanted, unsigned count,
                          const struct peer **peers)
{
    uint8_t runs[TABLE_BULK]; // for each of those, its index in the two below
    struct ip_addr destinations[TABLE_BULK];
    uintptr_t owners[TABLE_BULK];
    unsigned distinct = 0;

    for (unsigned i = 0; i < count; i++) {
        if (distinct == 0 || !ip_header_is_for(ips[wanted[i]], &destinations[distinct - 1]))
            destinations[distinct++] = ip_header_destination(ips[wanted[i]]);
        runs[i] = (uint8_t)(distinct - 1);
    }
    routes_lookup_bulk(dataplane.routes, destinations, distinct, owners);
    for (unsigned i = 0; i < distinct; i++) {
        const struct peer *peer = peer_in_slot((uint32_t)owners[i]);

        if (peer)
            peer_prefetch(peer);
    }
    for (unsigned i = 0; i < count; i++)
        peers[wanted[i]] = peer_from_handle(owners[runs[i]]);
}

// In passes, so that with many peers the cache misses of one pass overlap.
static void to_many_peers(struct worker *worker, struct rte_mbuf *const *mbufs, unsigned count)
{
    struct rte_mbuf *unicast[TABLE_BULK];
    const uint8_t *ips[TABLE_BULK];
    const struct peer *peers[TABLE_BULK];
    uint8_t wanted[TABLE_BULK];
    unsigned kept = 0, wanted_count = 0;

    for (unsigned i = 0; i < count; i++) {
        const uint8_t *ip = packet_data(mbufs[i]);

        if (unlikely(!ip_header_is_sound(ip, mbufs[i]->data_len))) {
            worker_drop(worker, mbufs[i], DROP_NOT_IP);
        } else if (unlikely(ip_header_is_multicast(ip))) {
            outbound_flood(worker, NULL, 0, mbufs[i]);
            packet_free(mbufs[i]);
        } else {
            ips[kept] = ip;
            unicast[kept++] = mbufs[i];
        }
    }
    if (kept == 0)
        return;
    guess_peers(ips, kept, peers);
    for (unsigned i = 0; i < kept; i++)
        if (!peers[i] || !router_is_own(peers[i], ips[i], false))
            wanted[wanted_count++] = (uint8_t)i;
    if (wanted_count)
        look_up_peers(ips, wanted, wanted_count, peers);
    for (unsigned i = 0; i < kept; i++) {
        if (unlikely(!peers[i]))
            worker_drop(worker, unicast[i], DROP_NO_ROUTE);
        else if (outbound_would_loop(peers[i], ips[i], unicast[i]->data_len))
            worker_drop(worker, unicast[i], DROP_RECURSIVE);
        else if (wanted_count)
            to_client(worker, peers[i], unicast[i]);
        else
            outbound_packet(worker, peers[i], unicast[i]);
    }
}

void router_to_peers(struct worker *worker, struct rte_mbuf *const *mbufs, unsigned count)
{
    if (dataplane.settings.server)
        to_many_peers(worker, mbufs, count);
    else
        to_only_peer(worker, mbufs, count);
}

// Finding the peer of a data packet, for ports and sockets alike.
#pragma once

#include "dataplane/channel/channel.h"
#include "dataplane/forward/receive/inbound.h"
#include "dataplane/shared/table.h"

static inline const struct peer *peer_at(const struct endpoint *remote)
{
    struct endpoint key = endpoint_key(remote);

    return peer_from_handle(table_get(dataplane.endpoints, &key));
}

// Returns false if this is no data packet. Otherwise `*peer` is the one that it names, or NULL,
// and `*by_address` says that it names none, so that its source has to.
static inline bool identify(const uint8_t *payload, unsigned length, const struct peer **peer,
                            bool *by_address)
{
    uint32_t peer_id, key_id;
    bool is_data = channel_parse_header(payload, length, &peer_id, &key_id);

    if (!dataplane.settings.server) {
        *peer = peer_in_slot(0);
        *by_address = false;
        return is_data || (*peer && (*peer)->static_key && length > 0);
    }
    *by_address = is_data && peer_id == WIRE_PEER_ID_NONE;
    *peer = is_data ? peer_in_slot(peer_id) : NULL;
    return is_data;
}

static inline bool is_home(const struct peer *peer, const struct origin *origin)
{
    return endpoint_equal(&origin->remote, &peer->settings.remote) &&
           endpoint_equal(&origin->local, &peer->settings.local);
}

// Takes a data packet that may have come from anywhere.
static inline void from_endpoint(struct worker *worker, const struct peer *peer,
                                 struct rte_mbuf *mbuf, const struct origin *origin)
{
    const struct msg_peer *known = peer ? &peer->settings : NULL;

    if (!peer) {
        worker_drop(worker, mbuf, DROP_UNKNOWN_PEER);
    } else if (peer->stream || (!endpoint_equal(&origin->remote, &known->remote) &&
                                !known->may_float && ip_is_set(&known->remote.addr))) {
        worker_drop(worker, mbuf, DROP_WRONG_ENDPOINT);
    } else {
        *packet_origin(mbuf) = *origin;
        inbound_packet(worker, peer, mbuf, !is_home(peer, origin));
    }
}

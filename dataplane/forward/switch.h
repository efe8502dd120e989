// Where an Ethernet frame goes in a `dev tap` tunnel.
#pragma once

#include <sys/queue.h>

#include "dataplane/worker.h"

struct mac_key {
    uint8_t mac[MAC_SIZE];
    uint16_t vlan;
};

// The main thread makes and frees these. One that changes owner is replaced.
struct mac_entry {
    struct mac_key key;
    struct peer_ref owner;
    _Atomic uint64_t seen_ms;   // written by the owner's receiving worker
    LIST_ENTRY(mac_entry) next; // the main thread's
};

// The key under which a peer's frame would be learned.
struct mac_key switch_source_key(const struct peer *peer, const struct rte_mbuf *mbuf);

// With `may_learn`, a frame from a new source goes round by the main thread first.
void switch_from_peer(struct worker *worker, const struct peer *peer, struct rte_mbuf *mbuf,
                      bool may_learn);
void switch_from_host(struct worker *worker, struct rte_mbuf *mbuf);

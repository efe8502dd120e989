#include "dataplane/forward/route/learned.h"

#include "dataplane/forward/to_main.h"
#include "dataplane/shared/table.h"

#define SEEN_STEP_MS 128 // so that two workers do not fight over a busy host's cache line

// The next packet brings another chance, so this leaves room for items that have only one.
static void mention(struct worker *worker, const struct peer *peer, const struct ip_addr *host)
{
    struct rte_mbuf *note = NULL;

    if (handoff_room(dataplane.handoff, worker->index, main_thread()) > HANDOFF_DEPTH / 2)
        note = packet_from_bytes(host, sizeof(*host));
    if (note)
        send_to_main(worker, item_for_peer(ITEM_NEW_HOST, peer, note));
}

bool learned_host_passes(struct worker *worker, const struct peer *peer, struct ip_addr host,
                         struct rte_mbuf *mbuf, enum item_kind kind)
{
    struct memo *memo = &worker->host;
    bool is_first = !memo->valid || !ip_equal(&memo->key, &host);
    struct learned *entry;

    if (is_first)
        *memo = (struct memo){
            host, table_get(dataplane.learned, &(struct learned_key){.host = host}), true};
    entry = (struct learned *)memo->value;
    if (likely(learned_is_of(entry, peer))) {
        if (counter_get(&entry->seen_ms) + SEEN_STEP_MS < worker->now_ms)
            counter_set(&entry->seen_ms, worker->now_ms);
        return true;
    }
    if (!learned_has_room(peer))
        return true;

    bool asks_first = __atomic_load_n(&dataplane.settings.asks_first, __ATOMIC_RELAXED);

    if (asks_first)
        send_to_main(worker, item_for_peer(kind, peer, mbuf));
    else if (is_first)
        mention(worker, peer, &host);
    return !asks_first;
}

#include "dataplane/forward/send/egress.h"

#include "dataplane/forward/connection.h"
#include "dataplane/forward/leased.h"
#include "dataplane/forward/send/held.h"
#include "dataplane/link/port.h"

#define MIRROR_READS 32 // bursts, which empty a mirror's queue
#define IMPATIENT_MS 10000

void egress_flush_port(struct worker *worker)
{
    struct port *port = worker->devices->ports[worker->to_port.port];
    unsigned count = worker->to_port.count;

    if (count == 0)
        return;
    worker->to_port.count = 0;
    if (port) {
        worker_capture(worker, CAPTURE_OUTER, true, worker->to_port.port, worker->to_port.frames,
                       count);
        port_transmit(port, worker->index, worker->to_port.frames, count, worker->to_port.way,
                      worker->counters);
    } else {
        worker_count_drops(worker, DROP_PORT_FULL, count);
        packet_free_bulk(worker->to_port.frames, count);
    }
}

void egress_flush_host(struct worker *worker)
{
    const struct devices *devices = worker->devices;
    unsigned count = worker->to_host.count;
    struct host_written written = {0};

    if (count == 0)
        return;
    worker->to_host.count = 0;
    if (unlikely(devices->hold != HOLD_NOTHING)) {
        held_keep(worker, count);
        return;
    }
    if (devices->host_count && worker->writer)
        written = host_write(worker->writer, devices->host[worker->index % devices->host_count],
                             worker->to_host.packets, count);
    traffic_add(&worker->counters->sent[WAY_HOST], written.packets, written.bytes);
    worker_count_drops(worker, DROP_HOST, count - written.packets);
    packet_free_bulk(worker->to_host.mbufs, count);
    // The kernel has often answered by the time the write returns.
    worker->host_ready = true;
}

void egress_release_held(struct worker *worker)
{
    for (size_t at = 0; at < worker->held.size;) {
        struct rte_mbuf *mbuf = held_copy(worker, &at);

        if (mbuf)
            egress_host(worker, mbuf);
        else
            worker_count_drops(worker, DROP_NO_BUFFER, 1);
    }
    worker->held.size = 0;
    egress_flush_host(worker);
}

static void flush_socket(struct worker *worker)
{
    unsigned count = worker->to_socket.count, troubles;

    if (count == 0)
        return;
    worker->to_socket.count = 0;
    troubles = udp_send(worker->to_socket.udp, worker->to_socket.datagrams, count,
                        worker->now_ms >= worker->impatient_until_ms, worker->counters);
    // A slow line or a silent neighbour holds the buffer, and must not hold up the other peers too.
    if (troubles & UDP_FULL)
        worker->impatient_until_ms = worker->now_ms + IMPATIENT_MS;
    if (troubles & UDP_FULL || (troubles && worker->detour.taken))
        detour_bar(&worker->detour, worker->now_ns);
}

void egress_flush_worker(struct worker *worker, unsigned to)
{
    const struct handoff_item *items = worker->to_worker[to].items;
    unsigned count = worker->to_worker[to].count;

    for (unsigned i = handoff_send(dataplane.handoff, worker->index, to, items, count); i < count;
         i++)
        worker_drop(worker, items[i].mbuf, DROP_HANDOFF_FULL);
    worker->to_worker[to].count = 0;
    worker->to_worker_pending &= ~(1ULL << to);
}

void egress_flush(struct worker *worker)
{
    while (worker->to_worker_pending)
        egress_flush_worker(worker, (unsigned)__builtin_ctzll(worker->to_worker_pending));
    egress_flush_port(worker);
    flush_socket(worker);
    egress_flush_host(worker);
}

// The worker's socket of the listener that the peer talks to, or NULL.
static struct udp_socket *socket_for(const struct worker *worker, const struct peer *peer)
{
    const struct devices *devices = worker->devices;
    struct udp_socket *best = NULL;

    for (unsigned i = 0; i < devices->listener_count; i++) {
        const struct udp_listener *listener = &devices->listeners[i];
        struct udp_socket *udp;

        if (!listener->count)
            continue;
        udp = listener->sockets[worker->index < listener->count ? worker->index : 0];
        if (!best || udp_fit(udp, &peer->settings.local) > udp_fit(best, &peer->settings.local))
            best = udp;
    }
    return best;
}

static void to_socket(struct worker *worker, const struct peer *peer, struct rte_mbuf *mbuf,
                      uint8_t tos)
{
    struct udp_socket *udp = socket_for(worker, peer);

    if (!udp) {
        worker_drop(worker, mbuf, DROP_SOCKET);
        return;
    }
    if (worker->to_socket.count == UDP_SEND_BURST || worker->to_socket.udp != udp) {
        egress_flush_port(worker);
        flush_socket(worker);
        worker->to_socket.udp = udp;
    }
    worker->socket_used = true;
    worker->to_socket.datagrams[worker->to_socket.count++] = (struct datagram){
        mbuf, peer->settings.remote, peer->settings.local, tos, peer->state->merges};
}

// A peer that has just got its lease must not overtake its own packets. Those for a DPDK port are
// still in the mirror when the send returns.
static void clear_the_way(struct worker *worker, unsigned port)
{
    flush_socket(worker);
    for (unsigned i = 0; leased_here(port) && i < MIRROR_READS; i++)
        if (!port_from_mirror(worker->devices->ports[port], worker->index, worker->counters))
            break;
    worker->socket_used = false;
}

// Sends copies of the pieces of the IP packet at `ip`.
static void to_port_in_fragments(struct worker *worker, const struct link_header *link,
                                 const uint8_t *ip)
{
    unsigned step = outer_fragment_step(ip, link->mtu);
    unsigned total = ip_header_total(ip) - outer_size(ip) + SIZE_UDP;
    uint32_t id = worker->fragment_id++;

    for (unsigned offset = 0; offset < total; offset += step) {
        struct rte_mbuf *piece = packet_alloc(link->mtu);

        if (!piece) {
            worker_count_drops(worker, DROP_NO_BUFFER, 1);
            return;
        }

        unsigned length = outer_fragment(packet_data(piece), ip, offset, link->mtu, id);

        packet_place(piece, link_header_prepend(link, packet_data(piece)), link->size + length);
        egress_port(worker, link->port, WAY_FAST, piece);
    }
}

static inline void to_port(struct worker *worker, const struct peer *peer, struct rte_mbuf *mbuf,
                           const struct channel_packet *packet, uint8_t tos)
{
    const struct outer *outer = &peer->outer;
    const struct link_header *link = &outer->link;
    uint8_t *payload = packet->data;
    uint8_t *ip;
    unsigned length;

    // Only a frame from a DPDK port, under the longest HMACs, leaves too little room in front.
    if (unlikely(payload - (uint8_t *)mbuf->buf_addr < OUTER_MAX)) {
        payload = (uint8_t *)mbuf->buf_addr + OUTER_MAX;
        memmove(payload, packet->data, packet->length);
    }
    ip = outer_prepend(outer, payload, packet->length, tos);
    length = (unsigned)(payload - ip) + packet->length;
    packet_place(mbuf, link_header_prepend(link, ip), link->size + length);
    mbuf->ol_flags = 0;
    if (ip_header_is_v6(outer->ip)) {
        if (length <= link->mtu && port_has_checksums(worker->devices->ports[link->port]))
            port_offload_checksums(mbuf, link->size, true);
        else
            outer_checksum(ip);
    } else {
        if (unlikely(outer_needs_id(outer)))
            outer_set_id(ip, (uint16_t)worker->fragment_id++);
        if (unlikely(!peer->plain) && peer->untagged)
            outer_checksum(ip);
    }
    if (likely(length <= link->mtu)) {
        egress_port(worker, link->port, WAY_FAST, mbuf);
    } else {
        to_port_in_fragments(worker, link, ip);
        packet_free(mbuf);
    }
}

// The same in fewer steps, for a plain peer over IPv4. It goes on from `first` for as long as the
// peer's packets need nothing unusual, adds to `bytes` and `inner_bytes`, and returns its end.
static ALWAYS_INLINE unsigned to_port_plainly(struct worker *worker,
                                              const struct cipher_batch *batch, unsigned first,
                                              uint64_t *bytes, uint64_t *inner_bytes)
{
    const struct peer *peer = batch->peers[first];
    const struct link_header link = peer->outer.link;
    const struct outer_stamp stamp = outer_stamp_of(&peer->outer);
    struct rte_mbuf **frames;
    unsigned i, end;

    egress_aim(worker, link.port, WAY_FAST);
    frames = worker->to_port.frames + worker->to_port.count;
    end = RTE_MIN(batch->count, first + BATCH - worker->to_port.count);
    for (i = first; i < end && batch->peers[i] == peer; i++) {
        struct rte_mbuf *mbuf = batch->mbufs[i];
        uint8_t *payload = batch->packets[i].data;
        unsigned length = batch->packets[i].length,
                 offset = (unsigned)(payload - (uint8_t *)mbuf->buf_addr);

        if (unlikely(batch->packets[i].drop || offset < OUTER_MAX ||
                     length + SIZE_IP4 + SIZE_UDP > link.mtu))
            break;
        *bytes += length;
        *inner_bytes += batch->notes[i].size;
        link_header_prepend(&link, outer_stamp_prepend(stamp, payload, length));
        packet_reset(mbuf, offset - SIZE_IP4 - SIZE_UDP - link.size,
                     length + SIZE_IP4 + SIZE_UDP + link.size);
        *frames++ = mbuf;
    }
    worker->to_port.count += i - first;
    return i;
}

static bool takes_detour(struct worker *worker, unsigned port)
{
    if (unlikely(detour_is_due(&worker->detour, worker->now_ns)))
        detour_review(&worker->detour, worker->now_ns, counter_get(&worker->counters->busy_ns),
                      port_flush(worker->devices->ports[port], worker->index, worker->counters));
    return worker->detour.taken;
}

// Sends the run of packets for one peer that starts at `first`, and returns its end.
static unsigned send_run(struct worker *worker, struct cipher_batch *batch, unsigned first)
{
    const struct peer *peer = batch->peers[first];
    unsigned port = peer->outer.link.port;
    uint64_t until_ms = atomic_load_explicit(&peer->send_until_ms, memory_order_relaxed);
    bool leased = port != PORT_NONE && worker->devices->ports[port] && worker->now_ms < until_ms;
    bool may_detour = leased && peer->outer.link.may_detour;
    bool fast = leased && !(may_detour && takes_detour(worker, port));
    struct peer_direction *sent = &peer_counters(peer)->sent;
    uint64_t bytes = 0, inner_bytes = 0;
    unsigned count = 0, i = first;

    if (unlikely(worker->socket_used) && fast)
        clear_the_way(worker, port);
    if (likely(fast && peer->plain && !ip_header_is_v6(peer->outer.ip) &&
               !outer_needs_id(&peer->outer))) {
        i = to_port_plainly(worker, batch, first, &bytes, &inner_bytes);
        count = i - first;
    }
    for (; i < batch->count && batch->peers[i] == peer; i++) {
        const struct channel_packet *packet = &batch->packets[i];
        struct rte_mbuf *mbuf = batch->mbufs[i];

        if (unlikely(packet->drop)) {
            worker_drop(worker, mbuf, packet->drop);
            continue;
        }
        bytes += packet->length;
        inner_bytes += batch->notes[i].size;
        batch->mbufs[first + count++] = mbuf;
        if (likely(fast)) {
            to_port(worker, peer, mbuf, packet, batch->notes[i].tos);
            continue;
        }
        packet_place(mbuf, packet->data, packet->length);
        if (!peer->stream)
            to_socket(worker, peer, mbuf, batch->notes[i].tos);
    }
    if (likely(fast))
        counter_add(&worker->counters->fast_payload_sent, bytes);
    else if (peer->stream)
        connection_send(worker, peer->stream, &batch->mbufs[first], count);
    if (may_detour)
        detour_count_run(&worker->detour, count, bytes);
    traffic_add(&sent->wire, count, bytes);
    counter_add(&sent->inner_bytes, inner_bytes);
    counter_set(&sent->last_ms, worker->now_ms);
    if (unlikely(!leased || worker->now_ms + LEASE_ENDING_MS > until_ms))
        leased_miss(worker, peer, count);
    return i;
}

void egress_sealed(struct worker *worker, struct cipher_batch *batch)
{
    for (unsigned i = 0; i < batch->count;)
        i = send_run(worker, batch, i);
    batch->count = 0;
    // At once, so that the peer's packets cannot be overtaken by those under a newer snapshot.
    egress_flush_port(worker);
    flush_socket(worker);
}

// Packets between the workers and the main thread: what workers cannot decide, and keepalives.
#include <event2/event.h>

#include "common/wire.h"
#include "dataplane/commands/commands.h"
#include "dataplane/commands/grants.h"
#include "dataplane/forward/to_main.h"

#define DRAIN_BURST 256
#define OCC_PER_SECOND 10
#define MOVES_PER_SECOND 10
#define PING_RESERVE (HANDOFF_DEPTH / 4) // keepalives leave this much of a ring to the rest

static struct event *doorbell;

bool events_to_worker(unsigned worker, struct handoff_item item)
{
    if (handoff_send(dataplane.handoff, main_thread(), worker, &item, 1))
        return true;
    if (item.mbuf)
        packet_free(item.mbuf);
    return false;
}

void events_refuse(struct rte_mbuf *mbuf, enum drop reason)
{
    events_to_worker(0, (struct handoff_item){.mbuf = mbuf, .slot = reason, .kind = ITEM_REFUSED});
}

static void relay(struct rte_mbuf *mbuf, uint32_t type, const void *body, size_t size,
                  unsigned skip)
{
    if (ipc_is_congested(dataplane.supervisor)) {
        events_refuse(mbuf, DROP_CONTROL_BUSY);
        return;
    }
    ipc_send_message(dataplane.supervisor,
                     &(struct ipc_message){.type = type,
                                           .body = body,
                                           .size = size,
                                           .tail = packet_data(mbuf) + skip,
                                           .tail_size = mbuf->data_len - skip});
    packet_free(mbuf);
}

static void take_occ(struct peer_record *record, struct rte_mbuf *mbuf)
{
    struct msg_inband inband = {record->draft.ref, mbuf->hash.usr};

    if (!quota_spend(&record->occ, clock_ms(), 1, OCC_PER_SECOND))
        events_refuse(mbuf, DROP_CONTROL_BUSY);
    else
        relay(mbuf, MSG_INBAND, &inband, sizeof(inband), WIRE_MAGIC_SIZE);
}

// A move costs the supervisor several netlink requests, and the log a line. A peer that moves too
// often is still heard, but is answered where it was.
static enum drop take_float(struct peer_record *record, const struct origin *origin)
{
    const struct msg_peer *known = &record->draft.settings;

    if (endpoint_equal(&origin->remote, &known->remote) &&
        ip_equal(&origin->local.addr, &record->left) && clock_ms() < record->left_until_ms)
        return DROP_NONE;
    if ((!endpoint_equal(&origin->remote, &known->remote) ||
         !endpoint_equal(&origin->local, &known->local)) &&
        !quota_spend(&record->moves, clock_ms(), 1, MOVES_PER_SECOND))
        return DROP_NONE;
    return record_float(record, &origin->remote, &origin->local) ? DROP_NONE : DROP_WRONG_ENDPOINT;
}

static void take_for_peer(struct peer_record *record, const struct handoff_item *item)
{
    enum drop drop;

    if (item->kind == ITEM_OCC)
        take_occ(record, item->mbuf);
    else if (item->kind != ITEM_FLOAT)
        learning_take(record, item);
    else if ((drop = take_float(record, packet_origin(item->mbuf))) != DROP_NONE)
        events_refuse(item->mbuf, drop);
    else
        events_to_worker(record->draft.receiver,
                         item_for_peer(ITEM_OPENED, &record->draft, item->mbuf));
}

static void take_datagram(struct rte_mbuf *mbuf)
{
    const struct origin *origin = packet_origin(mbuf);

    relay(mbuf, MSG_DATAGRAM, &(struct msg_datagram){origin->remote, origin->local},
          sizeof(struct msg_datagram), 0);
}

static void take_wish(struct peer_record *record)
{
    if (record)
        leases_consider(record, clock_ms());
}

static void take(const struct handoff_item *item)
{
    struct peer_record *record;

    if (item->kind == ITEM_STREAM_END)
        streams_reap(item->generation);
    else if (item->kind == ITEM_STREAM_PACKET)
        relay(item->mbuf, MSG_STREAM_PACKET, &(struct msg_stream){item->generation},
              sizeof(struct msg_stream), 0);
    else if (item->kind == ITEM_DATAGRAM)
        take_datagram(item->mbuf);
    else if (item->kind == ITEM_LEASE_WANTED)
        take_wish(record_find((struct peer_ref){item->slot, item->generation}));
    else if (item->kind == ITEM_FLOW_BUSY || item->kind == ITEM_FLOW_DOUBTED)
        grants_take(item);
    else if (item->kind == ITEM_HOP_WANTED)
        relay(item->mbuf, MSG_HOP_WANTED, NULL, 0, 0);
    else if (item->kind == ITEM_DHCP_ROUTER)
        relay(item->mbuf, MSG_DHCP_ROUTER, NULL, 0, 0);
    else if ((record = record_find((struct peer_ref){item->slot, item->generation})))
        take_for_peer(record, item);
    else
        events_refuse(item->mbuf, DROP_UNKNOWN_PEER);
}

void events_drain(void)
{
    struct handoff_item items[DRAIN_BURST];
    unsigned count;

    handoff_awake(dataplane.handoff, main_thread(), true);
    count = handoff_receive(dataplane.handoff, main_thread(), items, DRAIN_BURST);
    for (unsigned i = 0; i < count; i++)
        take(&items[i]);
    leases_flush();
    grants_flush();
    // By way of the descriptor, so that messages get their turn under a flood.
    if (!handoff_sleep(dataplane.handoff, main_thread()))
        handoff_wake(dataplane.handoff, main_thread());
}

static void on_doorbell(evutil_socket_t fd, short events, void *argument)
{
    if (dataplane.stopping)
        event_del(doorbell);
    else
        events_drain();
}

int events_init(void)
{
    doorbell = event_new(dataplane.base, handoff_fd(dataplane.handoff, main_thread()),
                         EV_READ | EV_PERSIST, on_doorbell, NULL);
    handoff_sleep(dataplane.handoff, main_thread());
    return doorbell && event_add(doorbell, NULL) == 0 ? 0 : -ENOMEM;
}

static bool send_message(const struct peer_record *record, const char *magic, const void *rest,
                         size_t size)
{
    struct rte_mbuf *mbuf = packet_alloc((unsigned)(WIRE_MAGIC_SIZE + size));

    if (!mbuf)
        return false;
    memcpy(packet_data(mbuf), magic, WIRE_MAGIC_SIZE);
    memcpy(packet_data(mbuf) + WIRE_MAGIC_SIZE, rest, size);
    packet_set_size(mbuf, (unsigned)(WIRE_MAGIC_SIZE + size));
    return events_to_worker(record->draft.sender,
                            item_for_peer(ITEM_MESSAGE, &record->draft, mbuf));
}

void events_ping(struct peer_record *record, uint64_t now_ms)
{
    const struct peer *peer = &record->draft;
    uint64_t last_ms = RTE_MAX(counter_get(&peer_counters(peer)->sent.last_ms), record->pinged_ms);

    if (peer->settings.ping_seconds && peer->send_key &&
        last_ms + peer->settings.ping_seconds * 1000ULL <= now_ms &&
        handoff_room(dataplane.handoff, main_thread(), peer->sender) > PING_RESERVE &&
        send_message(record, WIRE_PING, "", 0))
        record->pinged_ms = now_ms;
}

// With no tail, it asks for a keepalive.
static void on_inband(void *context, struct ipc_message *message)
{
    const struct peer_record *record =
        record_find(((const struct msg_inband *)message->body)->peer);

    if (record && message->tail_size <= CHANNEL_PACKET_MAX / 2)
        send_message(record, message->tail_size ? WIRE_OCC : WIRE_PING, message->tail,
                     message->tail_size);
}

static void on_datagram(void *context, struct ipc_message *message)
{
    const struct msg_datagram *ends = message->body;
    struct rte_mbuf *mbuf = packet_from_bytes(message->tail, (unsigned)message->tail_size);

    if (!mbuf)
        return;
    *packet_origin(mbuf) = (struct origin){ends->remote, ends->local};
    events_to_worker(0, (struct handoff_item){.mbuf = mbuf, .kind = ITEM_DATAGRAM});
}

const struct ipc_route event_routes[] = {
    {MSG_DATAGRAM, sizeof(struct msg_datagram), on_datagram},
    {MSG_INBAND, sizeof(struct msg_inband), on_inband},
    {0},
};

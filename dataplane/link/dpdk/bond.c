// DPDK's own bonding driver has no receive interrupts to sleep on, keeps LACP alive only while it
// is polled, and cannot reset one member.
#include "dataplane/link/dpdk/bond.h"

#include <net/ethernet.h>
#include <netinet/in.h>
#include <rte_hash_crc.h>

#include "common/log.h"
#include "dataplane/link/memory.h"
#include "dataplane/link/port.h"

#define ALL_MEMBERS ((1U << PORT_DEVICES) - 1)
#define ANNOUNCE_POLLS 512 // longer than a spanning tree keeps a new link shut
#define ANNOUNCEMENT_SIZE 64

void bond_init(struct bond *bond, enum bond_kind kind, struct port *port, struct ethdev *members,
               const struct msg_port_uses *uses)
{
    uint8_t macs[PORT_DEVICES][MAC_SIZE];

    *bond = (struct bond){.kind = kind, .members = members, .port = port, .uses = uses};
    pthread_mutex_init(&bond->mail_lock, NULL);
    for (unsigned i = 0; i < PORT_DEVICES; i++)
        memcpy(macs[i], &members[i].own_mac, MAC_SIZE);
    lacp_init(&bond->lacp, port->state.mac, (const uint8_t(*)[MAC_SIZE])macs);
    port->shared = true;
}

static void send_own(struct bond *bond, unsigned member, const uint8_t *frame, unsigned size)
{
    pthread_mutex_lock(&bond->port->senders[0].lock);
    ethdev_send_own(&bond->members[member], frame, size);
    pthread_mutex_unlock(&bond->port->senders[0].lock);
}

// A RARP request shows every switch where the MAC is now, and needs no IP address.
static void announce(struct bond *bond, uint16_t vlan)
{
    static const uint8_t request[] = {0x80, 0x35, 0, 1, 0x08, 0, MAC_SIZE, 4, 0, 3};
    const uint8_t *mac = bond->port->state.mac;
    uint8_t frame[ANNOUNCEMENT_SIZE] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
    uint8_t *next = mempcpy(frame + MAC_SIZE, mac, MAC_SIZE);

    if (vlan) {
        store_be32(next, (uint32_t)ETHERTYPE_VLAN << 16 | vlan);
        next += RTE_VLAN_HLEN;
    }
    next = mempcpy(mempcpy(next, request, sizeof(request)), mac, MAC_SIZE);
    memcpy(next + sizeof(struct in_addr), mac, MAC_SIZE);
    send_own(bond, bond->active, frame, sizeof(frame));
}

// A member that comes back does not take over, since each change loses frames.
static void choose_one(struct bond *bond)
{
    unsigned chosen;

    for (unsigned i = 0; i < PORT_DEVICES && !bond->members[bond->active].up; i++)
        if (bond->members[i].up)
            bond->active = i;
    chosen = bond->members[bond->active].up ? 1U << bond->active : 0;
    if (chosen != bond->sending)
        bond->polls_since_choice = 0;
    bond->sending = bond->receiving = chosen;
    if (!chosen || bond->polls_since_choice == ANNOUNCE_POLLS ||
        !rte_is_power_of_2(++bond->polls_since_choice))
        return;
    announce(bond, 0);
    for (unsigned i = 0; i < bond->uses->vlan_count; i++)
        announce(bond, bond->uses->vlans[i]);
}

static void read_mail(struct bond *bond, unsigned member, uint64_t now_ms)
{
    uint8_t frames[BOND_MAIL][LACP_FRAME_SIZE];

    pthread_mutex_lock(&bond->mail_lock);
    unsigned count = bond->mail[member].count;
    memcpy(frames, bond->mail[member].frames, sizeof(frames));
    bond->mail[member].count = 0;
    pthread_mutex_unlock(&bond->mail_lock);

    for (unsigned i = 0; i < count; i++)
        if (lacp_receive(&bond->lacp, member, frames[i], now_ms))
            send_own(bond, member, frames[i], LACP_FRAME_SIZE);
}

static void negotiate(struct bond *bond)
{
    uint8_t frame[LACP_FRAME_SIZE];
    uint64_t now_ms = clock_ms();

    for (unsigned i = 0; i < PORT_DEVICES; i++) {
        lacp_set_link(&bond->lacp, i, bond->members[i].up, now_ms);
        if (bond->members[i].missed != bond->missed[i])
            lacp_note_overflow(&bond->lacp, i, now_ms);
        bond->missed[i] = bond->members[i].missed;
        read_mail(bond, i, now_ms);
    }
    lacp_decide(&bond->lacp, now_ms);
    if (lacp_is_alone(&bond->lacp) && !bond->alone)
        log_warning("%s: no switch answers LACP, so only one link is used", bond->port->name);
    bond->alone = lacp_is_alone(&bond->lacp);
    if (!bond->alone) {
        bond->receiving = lacp_collecting(&bond->lacp);
        bond->sending = lacp_distributing(&bond->lacp);
    }
    for (unsigned i = 0; i < PORT_DEVICES; i++)
        if (lacp_transmit(&bond->lacp, i, frame, now_ms))
            send_own(bond, i, frame, sizeof(frame));
}

void bond_poll(struct bond *bond)
{
    if (bond->kind == BOND_LACP)
        negotiate(bond);
    if (bond->kind == BOND_ACTIVE_BACKUP || bond->alone)
        choose_one(bond);
}

// When the box is full, the newest frame takes the last place.
static void post(struct bond *bond, unsigned member, const struct rte_mbuf *frame)
{
    unsigned *count = &bond->mail[member].count;

    pthread_mutex_lock(&bond->mail_lock);
    *count += *count < BOND_MAIL;
    memcpy(bond->mail[member].frames[*count - 1], packet_data(frame), LACP_FRAME_SIZE);
    pthread_mutex_unlock(&bond->mail_lock);
}

unsigned bond_sift(struct bond *bond, unsigned member, struct rte_mbuf **frames, unsigned count,
                   struct worker_counters *counters)
{
    bool open = atomic_load_explicit(&bond->receiving, memory_order_relaxed) >> member & 1;
    unsigned kept = 0;

    if (open && bond->kind != BOND_LACP)
        return count;
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *frame = frames[i];

        if (unlikely(frame->data_len >= LACP_FRAME_SIZE &&
                     load_be16(packet_data(frame) + ETH_HLEN - 2) == LACP_ETHERTYPE)) {
            post(bond, member, frame);
            packet_free(frame);
        } else if (likely(open)) {
            frames[kept++] = frame;
        } else {
            count_drops(counters, DROP_NOT_OURS, 1);
            packet_free(frame);
        }
    }
    return kept;
}

// By the IP addresses alone, so that a peer's fragments stay in order with its other packets.
static unsigned member_for(const struct rte_mbuf *frame)
{
    const uint8_t *bytes = packet_data(frame);
    unsigned at = 0, size = 2 * MAC_SIZE;

    if (frame->data_len >= ETH_HLEN + RTE_VLAN_HLEN) {
        unsigned ip = ETH_HLEN + (load_be16(bytes + size) == ETHERTYPE_VLAN ? RTE_VLAN_HLEN : 0);
        uint16_t type = load_be16(bytes + ip - 2);

        if (type == ETHERTYPE_IP || type == ETHERTYPE_IPV6) {
            at = ip + (type == ETHERTYPE_IP ? 12 : 8);
            size = type == ETHERTYPE_IP ? 8 : 32;
        }
    }
    if (at + size > frame->data_len)
        return 0;
    return (rte_hash_crc(bytes + at, size, 0) * 0x9e3779b1U >> 16) % PORT_DEVICES;
}

unsigned bond_enqueue(struct bond *bond, unsigned queue, struct rte_mbuf **frames, unsigned count)
{
    unsigned sending = atomic_load_explicit(&bond->sending, memory_order_relaxed), taken = 0;

    if (sending != ALL_MEMBERS)
        return sending
                   ? ethdev_enqueue(&bond->members[__builtin_ctz(sending)], queue, frames, count)
                   : 0;
    while (taken < count &&
           ethdev_enqueue(&bond->members[member_for(frames[taken])], queue, frames + taken, 1))
        taken++;
    return taken;
}

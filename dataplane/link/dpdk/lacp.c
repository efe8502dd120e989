#include "dataplane/link/dpdk/lacp.h"

#include <assert.h>

#include "common/util.h"

#define PERIOD_MS 1000
#define TIMEOUT_MS 3000
#define GAP_MS 340 // at most three frames may leave in a second

enum {
    AT_SUBTYPE = 14,
    AT_VERSION = 15,
    AT_ACTOR = 16, // each of these has its type and length first
    AT_PARTNER = 36,
    AT_COLLECTOR = 56,
    AT_MARKER = 16,
    END_LENGTH = 20,
    COLLECTOR_LENGTH = 16,
    MARKER_LENGTH = 16,
};

enum {
    SUBTYPE_LACP = 1,
    SUBTYPE_MARKER = 2,
    TYPE_ACTOR = 1,
    TYPE_PARTNER = 2,
    TYPE_COLLECTOR = 3,
    TYPE_MARKER = 1,
    TYPE_MARKER_RESPONSE = 2,
};

enum {
    STATE_ACTIVE = 1,
    STATE_SHORT_TIMEOUT = 2,
    STATE_AGGREGATES = 4,
    STATE_IN_SYNC = 8,
    STATE_COLLECTING = 16,
    STATE_DISTRIBUTING = 32,
    STATE_DEFAULTED = 64,
    STATE_EXPIRED = 128,
    STATE_ALWAYS = STATE_ACTIVE | STATE_SHORT_TIMEOUT | STATE_AGGREGATES,
};

static_assert(sizeof(struct lacp_end) == 15, "as in a frame");

static const uint8_t slow_protocols[MAC_SIZE] = {0x01, 0x80, 0xc2, 0, 0, 0x02};

void lacp_init(struct lacp *lacp, const uint8_t system[MAC_SIZE],
               const uint8_t macs[PORT_DEVICES][MAC_SIZE])
{
    *lacp = (struct lacp){0};
    for (unsigned i = 0; i < PORT_DEVICES; i++) {
        struct lacp_link *link = &lacp->links[i];

        // The least priority, which leaves every choice to the switch.
        link->actor = (struct lacp_end){{0xff, 0xff}, {0, 1}, {0, 0xff, 0, i + 1}, STATE_ALWAYS};
        memcpy(link->actor.system + 2, system, MAC_SIZE);
        memcpy(link->mac, macs[i], MAC_SIZE);
    }
}

// The partner is asked to answer soon, and after another timeout taken to be absent.
static void expire(struct lacp_link *link, uint64_t now_ms)
{
    link->heard = false;
    link->owed = true;
    link->expires_ms = now_ms + TIMEOUT_MS;
    link->partner.state = (link->partner.state & ~STATE_IN_SYNC) | STATE_SHORT_TIMEOUT;
}

void lacp_set_link(struct lacp *lacp, unsigned index, bool up, uint64_t now_ms)
{
    if (up != lacp->links[index].up)
        expire(&lacp->links[index], now_ms);
    lacp->links[index].up = up;
}

void lacp_note_overflow(struct lacp *lacp, unsigned index, uint64_t now_ms)
{
    if (lacp->links[index].heard)
        lacp->links[index].expires_ms = now_ms + TIMEOUT_MS;
}

static bool is_same_end(const struct lacp_end *a, const struct lacp_end *b)
{
    return memcmp(a, b, offsetof(struct lacp_end, state)) == 0 &&
           !((a->state ^ b->state) & STATE_AGGREGATES);
}

static bool has_field(const uint8_t *frame, unsigned at, uint8_t type, uint8_t length)
{
    return frame[at] == type && frame[at + 1] == length;
}

bool lacp_receive(struct lacp *lacp, unsigned index, uint8_t *frame, uint64_t now_ms)
{
    struct lacp_link *link = &lacp->links[index];

    // No bridge forwards this address, so the frame is from the other end of the link.
    if (!link->up || memcmp(frame, slow_protocols, MAC_SIZE) != 0)
        return false;
    if (frame[AT_SUBTYPE] == SUBTYPE_MARKER &&
        has_field(frame, AT_MARKER, TYPE_MARKER, MARKER_LENGTH)) {
        memcpy(frame + MAC_SIZE, link->mac, MAC_SIZE);
        frame[AT_MARKER] = TYPE_MARKER_RESPONSE;
        return true;
    }
    if (frame[AT_SUBTYPE] != SUBTYPE_LACP || !has_field(frame, AT_ACTOR, TYPE_ACTOR, END_LENGTH) ||
        !has_field(frame, AT_PARTNER, TYPE_PARTNER, END_LENGTH) ||
        memcmp(frame + AT_ACTOR + 2, link->actor.system, sizeof(link->actor.system)) == 0)
        return false;
    link->owed |= memcmp(&link->partner, frame + AT_ACTOR + 2, sizeof(link->partner)) != 0;
    memcpy(&link->partner, frame + AT_ACTOR + 2, sizeof(link->partner));
    memcpy(&link->echo, frame + AT_PARTNER + 2, sizeof(link->echo));
    link->owed |= !is_same_end(&link->echo, &link->actor) ||
                  ((link->echo.state ^ link->actor.state) & (STATE_ALWAYS | STATE_IN_SYNC));
    link->heard = true;
    link->expires_ms = now_ms + TIMEOUT_MS;
    return false;
}

static bool partner_is_in_sync(const struct lacp_link *link)
{
    return link->heard && (link->partner.state & STATE_IN_SYNC) &&
           (is_same_end(&link->echo, &link->actor) || !(link->partner.state & STATE_AGGREGATES));
}

static unsigned merit(const struct lacp_link *link)
{
    return link->heard + partner_is_in_sync(link);
}

static bool may_join(const struct lacp_link *link, const struct lacp_link *leader)
{
    return link == leader ||
           (link->partner.state & leader->partner.state & STATE_AGGREGATES &&
            memcmp(&link->partner, &leader->partner, offsetof(struct lacp_end, port)) == 0);
}

void lacp_decide(struct lacp *lacp, uint64_t now_ms)
{
    for (unsigned i = 0; i < PORT_DEVICES; i++)
        if (lacp->links[i].heard && now_ms >= lacp->links[i].expires_ms)
            expire(&lacp->links[i], now_ms);
    for (unsigned i = 0; i < PORT_DEVICES; i++)
        if (merit(&lacp->links[i]) > merit(&lacp->links[lacp->leader]))
            lacp->leader = i;
    for (unsigned i = 0; i < PORT_DEVICES; i++) {
        struct lacp_link *link = &lacp->links[i];
        uint8_t state = STATE_ALWAYS;

        if (!link->heard && now_ms < link->expires_ms) {
            state |= STATE_EXPIRED;
        } else if (!link->heard) {
            state |= STATE_DEFAULTED;
            link->partner = (struct lacp_end){0};
        } else if (may_join(link, &lacp->links[lacp->leader])) {
            state |= STATE_IN_SYNC;
            state |= partner_is_in_sync(link) ? STATE_COLLECTING | STATE_DISTRIBUTING : 0;
        }
        link->owed |= state != link->actor.state;
        link->actor.state = state;
    }
}

static void put_field(uint8_t *frame, unsigned at, uint8_t type, uint8_t length)
{
    frame[at] = type;
    frame[at + 1] = length;
}

// Also to a partner that would be content with one in 30 s, which costs nothing.
bool lacp_transmit(struct lacp *lacp, unsigned index, uint8_t *frame, uint64_t now_ms)
{
    struct lacp_link *link = &lacp->links[index];

    if (!link->up || now_ms < link->sent_ms + (link->owed ? GAP_MS : PERIOD_MS))
        return false;
    link->owed = false;
    link->sent_ms = now_ms;
    memset(frame, 0, LACP_FRAME_SIZE);
    memcpy(frame, slow_protocols, MAC_SIZE);
    memcpy(frame + MAC_SIZE, link->mac, MAC_SIZE);
    store_be16(frame + AT_SUBTYPE - 2, LACP_ETHERTYPE);
    frame[AT_SUBTYPE] = SUBTYPE_LACP;
    frame[AT_VERSION] = 1;
    put_field(frame, AT_ACTOR, TYPE_ACTOR, END_LENGTH);
    memcpy(frame + AT_ACTOR + 2, &link->actor, sizeof(link->actor));
    put_field(frame, AT_PARTNER, TYPE_PARTNER, END_LENGTH);
    memcpy(frame + AT_PARTNER + 2, &link->partner, sizeof(link->partner));
    put_field(frame, AT_COLLECTOR, TYPE_COLLECTOR, COLLECTOR_LENGTH);
    return true;
}

unsigned lacp_collecting(const struct lacp *lacp)
{
    unsigned links = 0;

    for (unsigned i = 0; i < PORT_DEVICES; i++)
        links |= lacp->links[i].actor.state & STATE_IN_SYNC ? 1U << i : 0;
    return links;
}

unsigned lacp_distributing(const struct lacp *lacp)
{
    unsigned links = 0;

    for (unsigned i = 0; i < PORT_DEVICES; i++)
        if (lacp->links[i].actor.state & lacp->links[i].partner.state & STATE_COLLECTING)
            links |= 1U << i;
    return links;
}

bool lacp_is_alone(const struct lacp *lacp)
{
    bool given_up = false;

    for (unsigned i = 0; i < PORT_DEVICES; i++) {
        if (lacp->links[i].heard)
            return false;
        given_up |= lacp->links[i].up && (lacp->links[i].actor.state & STATE_DEFAULTED);
    }
    return given_up;
}

// A bond's LACP under any frames, link changes and pauses.
// The input is a series of: step(1), frame(FRAME_FRONT). The step's bits are below.
#include <stddef.h>
#include <stdlib.h>

#include "dataplane/link/dpdk/lacp.h"

#define FRAME_FRONT 56 // the rest is never read
#define AT_ACTOR 18
#define AT_ECHO 38
#define SECOND_MS 1000
#define TIMEOUT_MS 3000

enum {
    STEP_LINK = 1,
    STEP_MEND = 2, // gives the frame a valid heading
    STEP_ECHO = 4, // has it repeat what the link last sent
    STEP_FLAP = 8,
    STEP_OVERFLOW = 16,
    STEP_PAUSE = 32, // this bit and those above count the time
};

struct watched {
    bool up;
    uint8_t sent[LACP_FRAME_SIZE];
    uint64_t sent_ms[3]; // the oldest first
    uint64_t heard_ms;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool holds)
{
    if (!holds)
        abort();
}

static void receive(struct lacp *lacp, const uint8_t *step, struct watched *link, uint64_t now_ms)
{
    static const uint8_t heading[] = {1, 0x80, 0xc2, 0, 0, 2, [12] = 0x88, 9, 1, 1, 1, 20};
    uint8_t frame[LACP_FRAME_SIZE] = {0};

    memcpy(frame, step + 1, FRAME_FRONT);
    if (*step & STEP_MEND) {
        memcpy(frame, heading, sizeof(heading));
        memcpy(frame + AT_ECHO - 2, (uint8_t[]){2, 20}, 2);
    }
    if (*step & STEP_ECHO)
        memcpy(frame + AT_ECHO, link->sent + AT_ACTOR, sizeof(struct lacp_end));
    if (link->up && memcmp(frame, heading, MAC_SIZE) == 0)
        link->heard_ms = now_ms;
    // An answer is never answered, or two ends would keep each other busy.
    if (lacp_receive(lacp, *step & STEP_LINK, frame, now_ms))
        require(link->up && !lacp_receive(lacp, *step & STEP_LINK, frame, now_ms));
}

static void transmit(struct lacp *lacp, unsigned index, struct watched *link, uint64_t now_ms)
{
    if (!lacp_transmit(lacp, index, link->sent, now_ms)) {
        require(!link->up || now_ms < link->sent_ms[2] + SECOND_MS);
        return;
    }
    require(link->up && now_ms >= link->sent_ms[0] + SECOND_MS);
    memmove(link->sent_ms, link->sent_ms + 1, 2 * sizeof(*link->sent_ms));
    link->sent_ms[2] = now_ms;
}

static void check_choice(const struct lacp *lacp, const struct watched *links, uint64_t now_ms)
{
    unsigned collecting = lacp_collecting(lacp);

    require(!(lacp_distributing(lacp) & ~collecting));
    require(!collecting || !lacp_is_alone(lacp));
    for (unsigned i = 0; i < PORT_DEVICES; i++)
        require(!(collecting >> i & 1) || (links[i].up && now_ms < links[i].heard_ms + TIMEOUT_MS));
    // Both links are used only if they lead to one group of one switch.
    require(collecting != 3 || memcmp(&lacp->links[0].partner, &lacp->links[1].partner,
                                      offsetof(struct lacp_end, port)) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint8_t macs[PORT_DEVICES][MAC_SIZE] = {{2, 0, 0, 0, 0, 1}, {2, 0, 0, 0, 0, 2}};
    struct watched links[PORT_DEVICES] = {{.up = true}, {.up = true}};
    uint64_t now_ms = 1000000;
    struct lacp lacp;

    lacp_init(&lacp, macs[0], macs);
    for (; size > FRAME_FRONT; data += 1 + FRAME_FRONT, size -= 1 + FRAME_FRONT) {
        struct watched *link = &links[*data & STEP_LINK];

        now_ms += 25UL << (*data / STEP_PAUSE);
        link->up ^= !!(*data & STEP_FLAP);
        for (unsigned i = 0; i < PORT_DEVICES; i++)
            lacp_set_link(&lacp, i, links[i].up, now_ms);
        if (*data & STEP_OVERFLOW) {
            lacp_note_overflow(&lacp, *data & STEP_LINK, now_ms);
            link->heard_ms = now_ms;
        }
        receive(&lacp, data, link, now_ms);
        lacp_decide(&lacp, now_ms);
        for (unsigned i = 0; i < PORT_DEVICES; i++)
            transmit(&lacp, i, &links[i], now_ms);
        check_choice(&lacp, links, now_ms);
    }
    return 0;
}

#include "dataplane/host/backlog.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include "dataplane/host/headers.h"

#define FLOW_BITS 10
#define QUANTUM 16384 // bytes in a flow's turn
#define PAGE 4096U
// Only the pages that reads reach become resident. Each place starts in another cache set.
#define PLACE_SIZE (65536UL + 3UL * CACHE_LINE)
#define PLACES_KEPT 4 // resident, when it is trimmed

static_assert(PLACE_SIZE >= BACKLOG_READ_MAX, "a place holds any read");

struct waiting_read {
    STAILQ_ENTRY(waiting_read) next;
    uint64_t since_ns;
    uint32_t size;
};

struct flow_queue {
    STAILQ_ENTRY(flow_queue) next;
    STAILQ_HEAD(, waiting_read) reads;
    uint32_t bytes;
    int32_t credit;
    bool listed;
    uint32_t drops;   // since its packets were last in time
    uint64_t drop_ns; // when the next is due, or 0 while they are in time
};

STAILQ_HEAD(flow_queues, flow_queue);

struct backlog {
    bool ethernet;
    uint32_t seed;
    uint32_t count, bytes;
    uint32_t most; // places that have been in use since it was trimmed
    struct flow_queues fresh, old;
    uint8_t *places;
    uint16_t spare[BACKLOG_READS]; // from index `count` on, the free places, latest first
    struct waiting_read reads[BACKLOG_READS];
    struct flow_queue flows[1 << FLOW_BITS];
};

static void order_places(struct backlog *backlog)
{
    for (unsigned i = 0; i < BACKLOG_READS; i++)
        backlog->spare[i] = (uint16_t)i;
    backlog->most = 0;
}

struct backlog *backlog_new(bool ethernet, uint32_t seed)
{
    struct backlog *backlog = calloc(1, sizeof(*backlog));
    void *places = backlog ? mmap(NULL, BACKLOG_READS * PLACE_SIZE, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                           : MAP_FAILED;

    if (places == MAP_FAILED) {
        free(backlog);
        return NULL;
    }
    madvise(places, BACKLOG_READS * PLACE_SIZE, MADV_NOHUGEPAGE);
    backlog->ethernet = ethernet;
    backlog->seed = seed;
    backlog->places = places;
    STAILQ_INIT(&backlog->fresh);
    STAILQ_INIT(&backlog->old);
    order_places(backlog);
    return backlog;
}

void backlog_free(struct backlog *backlog)
{
    if (backlog)
        munmap(backlog->places, BACKLOG_READS * PLACE_SIZE);
    free(backlog);
}

void backlog_trim(struct backlog *backlog)
{
    size_t kept = PLACES_KEPT * PLACE_SIZE / PAGE * PAGE;

    if (backlog->most <= PLACES_KEPT)
        return;
    madvise(backlog->places + kept, BACKLOG_READS * PLACE_SIZE - kept, MADV_DONTNEED);
    order_places(backlog);
}

bool backlog_is_empty(const struct backlog *backlog)
{
    return backlog->count == 0;
}

uint8_t *backlog_room(const struct backlog *backlog)
{
    return backlog->count < BACKLOG_READS
               ? backlog->places + backlog->spare[backlog->count] * PLACE_SIZE
               : NULL;
}

static uint32_t mix(uint32_t hash, uint32_t word)
{
    hash = (hash ^ word) * 0x9e3779b1;
    return hash ^ hash >> 15;
}

// Only TCP is told apart by its ports, so that no datagram overtakes another's fragments.
static uint32_t flow_of(const struct backlog *backlog, const uint8_t *packet, uint32_t length)
{
    uint32_t network = backlog->ethernet ? headers_skip_ethernet(packet, length) : 0;
    const uint8_t *ip = packet + network;
    uint32_t hash = backlog->seed, transport, protocol;

    length -= network;
    if ((backlog->ethernet && network == 0) || length < SIZE_IP4)
        return 0;
    if (ip[0] >> 4 == 4) {
        hash = mix(mix(hash, load_be32(ip + AT_IP4_SOURCE)), load_be32(ip + AT_IP4_DESTINATION));
        protocol = load_be16(ip + AT_IP4_FRAGMENT) & (IP4_MORE_FRAGMENTS | IP4_OFFSET_MASK)
                       ? IPPROTO_FRAGMENT
                       : ip[AT_IP4_PROTOCOL];
        transport = headers_ip4_size(ip);
    } else if (length >= SIZE_IP6) {
        for (unsigned at = AT_IP6_SOURCE; at < SIZE_IP6; at += sizeof(uint32_t))
            hash = mix(hash, load_be32(ip + at));
        protocol = ip[AT_IP6_PROTOCOL];
        transport = SIZE_IP6;
    } else {
        return 0;
    }
    if (protocol == IPPROTO_TCP && transport + sizeof(uint32_t) <= length)
        hash = mix(hash, load_be32(ip + transport));
    return mix(hash, 0) >> (32 - FLOW_BITS);
}

void backlog_add(struct backlog *backlog, uint32_t size, uint64_t now_ns)
{
    const uint32_t header = sizeof(struct virtio_net_hdr);
    struct flow_queue *flow =
        &backlog
             ->flows[size > header ? flow_of(backlog, backlog_room(backlog) + header, size - header)
                                   : 0];
    struct waiting_read *read = &backlog->reads[backlog->spare[backlog->count++]];

    if (!flow->listed) {
        *flow = (struct flow_queue){.credit = QUANTUM, .listed = true};
        STAILQ_INIT(&flow->reads);
        STAILQ_INSERT_TAIL(&backlog->fresh, flow, next);
    }
    *read = (struct waiting_read){.since_ns = now_ns, .size = size};
    STAILQ_INSERT_TAIL(&flow->reads, read, next);
    flow->bytes += size;
    backlog->bytes += size;
    if (backlog->count > backlog->most)
        backlog->most = backlog->count;
}

// Returns how long it had waited.
static uint64_t take_first(struct backlog *backlog, struct flow_queue *flow, uint64_t now_ns,
                           struct backlog_read *taken)
{
    const struct waiting_read *read = STAILQ_FIRST(&flow->reads);
    uint16_t place = (uint16_t)(read - backlog->reads);

    STAILQ_REMOVE_HEAD(&flow->reads, next);
    flow->bytes -= read->size;
    backlog->bytes -= read->size;
    backlog->spare[--backlog->count] = place;
    *taken = (struct backlog_read){backlog->places + place * PLACE_SIZE, read->size};
    return now_ns - read->since_ns;
}

// Drops come closer together for as long as the flow does not heed them.
static bool is_late(struct flow_queue *flow, uint64_t waited_ns, uint64_t now_ns)
{
    bool due = flow->drop_ns && now_ns >= flow->drop_ns;

    if (waited_ns < BACKLOG_TARGET_NS || STAILQ_EMPTY(&flow->reads)) {
        flow->drop_ns = flow->drops = 0;
        return false;
    }
    flow->drops += due;
    if (due || !flow->drop_ns)
        flow->drop_ns = now_ns + 2 * BACKLOG_INTERVAL_NS / (flow->drops + 2);
    return due;
}

bool backlog_next(struct backlog *backlog, uint64_t now_ns, struct backlog_read *read)
{
    while (backlog->count) {
        struct flow_queues *list = STAILQ_EMPTY(&backlog->fresh) ? &backlog->old : &backlog->fresh;
        struct flow_queue *flow = STAILQ_FIRST(list);

        if (flow->credit > 0 && !STAILQ_EMPTY(&flow->reads)) {
            uint64_t waited_ns = take_first(backlog, flow, now_ns, read);

            flow->credit -= (int32_t)read->size;
            read->late = is_late(flow, waited_ns, now_ns);
            return true;
        }
        STAILQ_REMOVE_HEAD(list, next);
        // A flow that runs dry waits a round before it is fresh again, or it could starve the old.
        flow->listed = flow->credit <= 0 || list == &backlog->fresh;
        if (flow->credit <= 0)
            flow->credit += QUANTUM;
        if (flow->listed)
            STAILQ_INSERT_TAIL(&backlog->old, flow, next);
    }
    return false;
}

static struct flow_queue *longest_of(const struct flow_queues *list, struct flow_queue *longest)
{
    struct flow_queue *flow;

    STAILQ_FOREACH (flow, list, next)
        if (!STAILQ_EMPTY(&flow->reads) && (!longest || flow->bytes > longest->bytes))
            longest = flow;
    return longest;
}

// Small packets that have taken every place are left alone while they move on quickly. The rest of
// them wait in the device's queue, which is short in time too, and drops for nothing.
bool backlog_shed(struct backlog *backlog, uint64_t now_ns, struct backlog_read *read)
{
    struct flow_queue *flow;

    if (backlog->bytes <= BACKLOG_BYTES && backlog->count < BACKLOG_READS)
        return false;
    flow = longest_of(&backlog->fresh, longest_of(&backlog->old, NULL));
    if (backlog->bytes <= BACKLOG_BYTES &&
        now_ns - STAILQ_FIRST(&flow->reads)->since_ns < BACKLOG_INTERVAL_NS)
        return false;
    take_first(backlog, flow, now_ns, read);
    return true;
}

#include "dataplane/flows/table.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "xdp/lease.h"

#define BUCKETS_SIZE (FLOW_BUCKETS * sizeof(uint32_t))
#define TABLE_SIZE (BUCKETS_SIZE + FLOWS_MAX * sizeof(struct known_flow))

int flow_table_init(struct flow_table *table)
{
    char *memory;

    *table = (struct flow_table){.end = 1};
    if (getrandom(table->secrets, sizeof(table->secrets), 0) < 0)
        return -errno;
    memory = mmap(NULL, TABLE_SIZE, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return -errno;
    madvise(memory, TABLE_SIZE, MADV_HUGEPAGE);
    table->buckets = (void *)memory;
    table->flows = (void *)(memory + BUCKETS_SIZE);
    return 0;
}

void flow_table_free(struct flow_table *table)
{
    munmap((void *)table->buckets, TABLE_SIZE);
}

static void enter(struct flow_table *table, uint32_t place)
{
    struct flow_side *side = flow_side_at(table, place);
    _Atomic uint32_t *bucket = flow_bucket(table, flow_hash(table, &side->tuple));

    atomic_store_explicit(&side->next, *bucket, memory_order_relaxed);
    atomic_store_explicit(bucket, place, memory_order_release);
}

// Its own link stays, for a worker that has got this far.
static void leave(struct flow_table *table, uint32_t place)
{
    const struct flow_side *side = flow_side_at(table, place);
    _Atomic uint32_t *link = flow_bucket(table, flow_hash(table, &side->tuple));

    while (*link != place)
        link = &flow_side_at(table, *link)->next;
    atomic_store_explicit(link, side->next, memory_order_release);
}

struct known_flow *flow_add(struct flow_table *table, const struct flow_tuple *out, uintptr_t owner,
                            uint32_t now_ms)
{
    uint32_t id = table->first_free, past = now_ms - LEASE_MS;

    if (id)
        table->first_free = table->flows[id].out.next;
    else if (table->end < FLOWS_MAX)
        id = table->end++;
    else
        return NULL;
    table->flows[id] = (struct known_flow){.out = {*out, .carry_ms = past},
                                           .in.carry_ms = past,
                                           .owner = owner,
                                           .leases = {{past, past}, {past, past}},
                                           .copied_ms = {past, past},
                                           .used_ms = now_ms,
                                           .granted_ms = past};
    table->count++;
    enter(table, 2 * id + FLOW_OUT);
    return &table->flows[id];
}

void flow_complete(struct flow_table *table, struct known_flow *flow, const struct flow_tuple *in)
{
    flow->in.tuple = *in;
    flow->change = flow_change_of(&flow->out.tuple, in);
    enter(table, 2 * flow_id(table, flow) + FLOW_IN);
}

void flow_remove(struct flow_table *table, struct known_flow *flow)
{
    leave(table, 2 * flow_id(table, flow) + FLOW_OUT);
    if (flow->in.tuple.entrance)
        leave(table, 2 * flow_id(table, flow) + FLOW_IN);
    table->count--;
}

void flow_recycle(struct flow_table *table, struct known_flow *flow)
{
    flow->out.next = table->first_free;
    table->first_free = flow_id(table, flow);
}

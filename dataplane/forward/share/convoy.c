#include "dataplane/forward/share/convoy.h"

#include <stdlib.h>

#include "dataplane/channel/job.h"
#include "dataplane/shared/board.h"

#define PLACES 32
#define LARGE_PLACES 4     // for packets in large buffers, of which there are few
#define WORTH_BYTES 8192   // less costs more to hand over than to do
#define PATIENCE_NS 100000 // longer than AES takes over a batch, and shorter than a time slice
#define CALL_NS 50000      // between calls for more help
#define AWAY DROP_COUNT    // makes the channel pass over a packet that is in a task

struct convoy_task {
    // Written by whoever claims it, until `done`.
    alignas(CACHE_LINE) atomic_bool done;
    bool helped;
    struct channel_packet results[JOB_PACKETS];
    // Left alone from the offer until `done`.
    alignas(CACHE_LINE) struct channel_job *job;
    uint8_t *targets[JOB_PACKETS];
    // The worker's own. Buffers that were read become the next targets, in the same helper's cache.
    alignas(CACHE_LINE) struct convoy_task *next;
    enum convoy_way way;
    unsigned count, spare_count;
    uint8_t indexes[JOB_PACKETS]; // in the batch
    struct rte_mbuf *spare[JOB_PACKETS];
    struct rte_mbuf *sources[JOB_PACKETS]; // once it has been given up
};

struct convoy_place {
    struct convoy_task *task; // NULL if all of the batch has been through the cipher
    struct cipher_batch batch;
};

struct convoy_lane {
    convoy_taker *take;
    unsigned first, count, packets;
    struct convoy_place *places;
};

struct convoy {
    struct worker *worker;
    unsigned depth, most_unclaimed, task_count;
    uint64_t called_ns;
    struct convoy_lane lanes[2];
    struct convoy_task *idle, *given_up;
    struct convoy_task tasks[];
};

struct convoy *convoy_new(struct worker *worker, unsigned helpers, convoy_taker *opened,
                          convoy_taker *sealed)
{
    unsigned depth = RTE_MIN(4 + 4 * helpers, (unsigned)PLACES);
    size_t size = sizeof(struct convoy) + (depth + helpers) * sizeof(struct convoy_task);
    struct convoy *convoy = aligned_alloc(CACHE_LINE, size);
    bool failed = false;

    if (!convoy)
        return NULL;
    memset(convoy, 0, size);
    convoy->worker = worker;
    convoy->depth = depth;
    convoy->most_unclaimed = RTE_MIN(1 + helpers, depth / 2);
    convoy->task_count = depth + helpers;
    for (unsigned way = 0; way < 2; way++) {
        convoy->lanes[way].take = way == CONVOY_SEAL ? sealed : opened;
        convoy->lanes[way].places = calloc(depth, sizeof(struct convoy_place));
        failed |= !convoy->lanes[way].places;
    }
    for (struct convoy_task *task = convoy->tasks; task < convoy->tasks + convoy->task_count;
         task++) {
        task->job = channel_job_new();
        task->next = convoy->idle;
        convoy->idle = task;
        failed |= !task->job;
    }
    if (!failed)
        return convoy;
    convoy_free(convoy);
    return NULL;
}

static void free_buffers(struct rte_mbuf *const *mbufs, unsigned count)
{
    if (count)
        rte_mempool_put_bulk(mbufs[0]->pool, (void *const *)mbufs, count);
}

static void release_spares(struct convoy_task *task)
{
    free_buffers(task->spare, task->spare_count);
    task->spare_count = 0;
}

static bool is_done(const struct convoy_task *task)
{
    return atomic_load_explicit(&task->done, memory_order_acquire);
}

static void make_idle(struct convoy *convoy, struct convoy_task *task)
{
    task->next = convoy->idle;
    convoy->idle = task;
}

static void reap_given_up(struct convoy *convoy)
{
    for (struct convoy_task **link = &convoy->given_up, *task; (task = *link);) {
        if (!is_done(task)) {
            link = &task->next;
            continue;
        }
        *link = task->next;
        free_buffers(task->sources, task->count);
        channel_job_forget(task->job); // its key may have been freed since
        make_idle(convoy, task);
    }
}

bool convoy_tidy(struct convoy *convoy)
{
    reap_given_up(convoy);
    for (struct convoy_task *task = convoy->idle; task; task = task->next) {
        release_spares(task);
        if (task->job)
            channel_job_forget(task->job);
    }
    return !convoy->given_up;
}

void convoy_free(struct convoy *convoy)
{
    if (!convoy)
        return;
    convoy_tidy(convoy);
    for (unsigned i = 0; i < convoy->task_count; i++)
        channel_job_free(convoy->tasks[i].job);
    free(convoy->lanes[CONVOY_OPEN].places);
    free(convoy->lanes[CONVOY_SEAL].places);
    free(convoy);
}

static bool run_next(struct crypto *crypto, unsigned owner, bool helping)
{
    struct convoy_task *task = board_claim(dataplane.board, owner);

    if (!task)
        return false;
    channel_job_run(crypto, task->job, task->targets, task->results);
    task->helped = helping;
    atomic_store_explicit(&task->done, true, memory_order_release);
    return true;
}

bool convoy_help(struct crypto *crypto, unsigned owner)
{
    return run_next(crypto, owner, true);
}

// Each packet goes to the place in another buffer that it has in its own.
static void aim(const struct convoy_task *task, const struct cipher_batch *batch,
                struct rte_mbuf *const *mbufs, uint8_t **targets)
{
    for (unsigned i = 0; i < task->count; i++) {
        unsigned at = task->indexes[i];

        targets[i] = (uint8_t *)mbufs[i]->buf_addr +
                     (batch->packets[at].data - (uint8_t *)batch->mbufs[at]->buf_addr);
    }
}

// Puts the results and their buffers into the batch, and leaves its former ones in `mbufs`.
static void exchange(const struct convoy_task *task, struct cipher_batch *batch,
                     const struct channel_packet *results, struct rte_mbuf **mbufs)
{
    for (unsigned i = 0; i < task->count; i++) {
        unsigned at = task->indexes[i];
        struct channel_packet *packet = &batch->packets[at];
        struct rte_mbuf *source = batch->mbufs[at];

        // The headers that come next are written around here, and another core has those lines.
        __asm__ volatile("prefetchw %0; prefetchw %1" ::"m"(results[i].data[-24]),
                         "m"(results[i].data[19]));
        packet->data = results[i].data;
        packet->length = results[i].length;
        if (task->way == CONVOY_OPEN)
            packet->position = results[i].position;
        packet->drop = results[i].drop;
        if (unlikely(batch->notes[at].stray))
            *packet_origin(mbufs[i]) = *packet_origin(source);
        batch->mbufs[at] = mbufs[i];
        mbufs[i] = source;
    }
}

// The helper may still read the packets and write the targets, so this needs buffers of its own.
static bool redo(struct convoy *convoy, struct convoy_place *place)
{
    struct convoy_task *task = place->task;
    struct channel_packet results[JOB_PACKETS];
    uint8_t *targets[JOB_PACKETS];

    if (rte_mempool_get_bulk(task->spare[0]->pool, (void **)task->sources, task->count) < 0)
        return false;
    aim(task, &place->batch, task->sources, targets);
    channel_job_run(convoy->worker->crypto, task->job, targets, results);
    exchange(task, &place->batch, results, task->sources);
    counter_add(&convoy->worker->counters->redone, task->count);
    task->next = convoy->given_up;
    convoy->given_up = task;
    place->task = NULL;
    return true;
}

// With no buffer to be had, they are dropped as any other packet then is.
static void give_up(struct convoy *convoy, struct convoy_place *place)
{
    struct convoy_task *task = place->task;
    struct cipher_batch *batch = &place->batch;
    unsigned kept = 0, taken = 0;

    for (unsigned at = 0; at < batch->count; at++) {
        if (batch->packets[at].drop == AWAY) {
            task->sources[taken++] = batch->mbufs[at];
            continue;
        }
        batch->packets[kept] = batch->packets[at];
        batch->mbufs[kept] = batch->mbufs[at];
        batch->peers[kept] = batch->peers[at];
        batch->notes[kept++] = batch->notes[at];
    }
    batch->count = kept;
    worker_count_drops(convoy->worker, DROP_NO_BUFFER, taken);
    task->next = convoy->given_up;
    convoy->given_up = task;
    place->task = NULL;
}

static void wait_for(struct convoy *convoy, struct convoy_place *place)
{
    uint64_t since_ns = 0;

    while (place->task && !is_done(place->task)) {
        if (run_next(convoy->worker->crypto, convoy->worker->index, false))
            continue;

        uint64_t now_ns = clock_ns();

        since_ns = since_ns ? since_ns : now_ns;
        if (now_ns - since_ns > PATIENCE_NS && !redo(convoy, place) &&
            now_ns - since_ns > 100 * PATIENCE_NS)
            give_up(convoy, place);
        __builtin_ia32_pause();
    }
}

static bool is_ready(const struct convoy_lane *lane)
{
    const struct convoy_task *task = lane->places[lane->first].task;

    return lane->count && (!task || is_done(task));
}

// Passes on the oldest batch, and returns its size.
static unsigned pass_on(struct convoy *convoy, enum convoy_way way)
{
    struct convoy_lane *lane = &convoy->lanes[way];
    struct convoy_place *place = &lane->places[lane->first];
    unsigned count = place->batch.count;

    wait_for(convoy, place);
    if (place->task) {
        exchange(place->task, &place->batch, place->task->results, place->task->spare);
        if (place->task->helped)
            counter_add(&convoy->worker->counters->helped, place->task->count);
        make_idle(convoy, place->task);
    }
    if (way == CONVOY_OPEN)
        channel_open_accept(place->batch.packets, place->batch.count);
    lane->take(convoy->worker, &place->batch);
    lane->first = lane->first + 1 == convoy->depth ? 0 : lane->first + 1;
    lane->count--;
    lane->packets -= count;
    return count;
}

void convoy_drain(struct convoy *convoy, enum convoy_way way)
{
    while (convoy->lanes[way].count)
        pass_on(convoy, way);
}

unsigned convoy_collect(struct convoy *convoy, bool idle)
{
    unsigned packets = 0;

    for (unsigned way = 0; way < 2; way++)
        while (is_ready(&convoy->lanes[way]) || (idle && !packets && convoy->lanes[way].count))
            packets += pass_on(convoy, way);
    return packets;
}

unsigned convoy_packets(const struct convoy *convoy, enum convoy_way way)
{
    return convoy->lanes[way].packets;
}

// A task has one key and one size of buffer: those of the packet in the middle, which is likely to
// be a busy peer's. Returns whether those packets are worth a task.
static bool choose(const struct cipher_batch *batch, unsigned count, uint8_t *indexes,
                   unsigned *chosen)
{
    const struct channel_key *key = batch->packets[count / 2].key;
    const struct rte_mempool *pool = batch->mbufs[count / 2]->pool;
    unsigned bytes = 0, kept = 0;

    for (unsigned i = 0; i < count; i++) {
        const struct channel_packet *packet = &batch->packets[i];

        if (packet->key == key && !packet->drop && batch->mbufs[i]->pool == pool) {
            indexes[kept++] = (uint8_t)i;
            bytes += packet->length;
        }
    }
    *chosen = kept;
    return bytes >= WORTH_BYTES;
}

static bool find_spares(struct convoy_task *task, struct rte_mempool *pool)
{
    if (task->spare_count && task->spare[0]->pool != pool)
        release_spares(task);
    if (task->spare_count >= task->count)
        return true;
    if (rte_mempool_get_bulk(pool, (void **)task->spare + task->spare_count,
                             task->count - task->spare_count) < 0)
        return false;
    task->spare_count = task->count;
    return true;
}

// Returns the task that now has some of the batch's packets, or NULL.
static struct convoy_task *offer(struct convoy *convoy, enum convoy_way way,
                                 struct cipher_batch *batch)
{
    struct worker *worker = convoy->worker;
    struct convoy_task *task = convoy->idle;

    if (board_unclaimed(dataplane.board, worker->index) >= convoy->most_unclaimed) {
        if (worker->now_ns > convoy->called_ns + CALL_NS) {
            convoy->called_ns = worker->now_ns;
            board_call(dataplane.board, worker->index);
        }
        return NULL;
    }
    if (!task || !choose(batch, batch->count, task->indexes, &task->count) ||
        !find_spares(task, batch->mbufs[task->indexes[0]]->pool))
        return NULL;
    convoy->idle = task->next;
    task->way = way;
    aim(task, batch, task->spare, task->targets);
    channel_job_start(task->job, batch->packets[task->indexes[0]].key, way == CONVOY_SEAL);
    for (unsigned i = 0; i < task->count; i++) {
        channel_job_add(task->job, &batch->packets[task->indexes[i]]);
        batch->packets[task->indexes[i]].drop = AWAY;
    }
    atomic_store_explicit(&task->done, false, memory_order_relaxed);
    board_offer(dataplane.board, worker->index, task);
    return task;
}

static void enter(struct convoy *convoy, enum convoy_way way, const struct cipher_batch *from,
                  unsigned first, unsigned count)
{
    struct convoy_lane *lane = &convoy->lanes[way];
    struct crypto *crypto = convoy->worker->crypto;
    bool large = from->mbufs[first]->pool != packet_pool_small;

    while (is_ready(lane) || lane->count >= (large ? LARGE_PLACES : convoy->depth))
        pass_on(convoy, way);

    struct convoy_place *place = &lane->places[(lane->first + lane->count++) % convoy->depth];
    struct cipher_batch *batch = &place->batch;

    lane->packets += count;
    batch->count = count;
    memcpy(batch->packets, from->packets + first, count * sizeof(from->packets[0]));
    memcpy(batch->mbufs, from->mbufs + first, count * sizeof(void *));
    memcpy(batch->peers, from->peers + first, count * sizeof(void *));
    memcpy(batch->notes, from->notes + first, count * sizeof(from->notes[0]));
    if (way == CONVOY_OPEN) {
        place->task = offer(convoy, way, batch);
        channel_open_decrypt(crypto, batch->packets, count);
        return;
    }
    channel_seal_prepare(crypto, batch->packets, count);
    place->task = offer(convoy, way, batch);
    channel_seal_encrypt(crypto, batch->packets, count);
    channel_seal_finish(crypto, batch->packets, count);
}

void convoy_submit(struct convoy *convoy, enum convoy_way way, struct cipher_batch *batch)
{
    struct convoy_lane *lane = &convoy->lanes[way];
    unsigned count = batch->count, chosen;
    unsigned pieces = (count + JOB_PACKETS - 1) / JOB_PACKETS;
    uint8_t indexes[JOB_PACKETS];

    if ((lane->count || choose(batch, RTE_MIN(count, (unsigned)JOB_PACKETS), indexes, &chosen)) &&
        (way == CONVOY_SEAL || channel_open_is_separable(batch->packets, count))) {
        for (unsigned i = 0; i < pieces; i++)
            enter(convoy, way, batch, count * i / pieces,
                  count * (i + 1) / pieces - count * i / pieces);
        batch->count = 0;
        return;
    }
    convoy_drain(convoy, way);
    (way == CONVOY_SEAL ? channel_seal : channel_open)(convoy->worker->crypto, batch->packets,
                                                       count);
    lane->take(convoy->worker, batch);
}

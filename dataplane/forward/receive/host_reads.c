#include "dataplane/forward/receive/host_reads.h"

#include <unistd.h>

#include "dataplane/channel/channel.h"
#include "dataplane/flows/inward.h"
#include "dataplane/forward/route/router.h"
#include "dataplane/forward/route/switch.h"
#include "dataplane/shared/table.h"

#define HOST_BURST 128       // packets, after which no further read starts
#define BEHIND_NS 2000000ULL // without finding the device's queue empty
#define READ_AHEAD 128       // reads in a round
#define TRIM_NS 1000000000ULL

static void from_host(struct worker *worker, struct rte_mbuf *const *mbufs, unsigned count)
{
    if (flows_in_use())
        flows_from_host(flows_in_use(), worker, mbufs, count);
    else if (!dataplane.settings.tap)
        router_to_peers(worker, mbufs, count);
    else
        for (unsigned i = 0; i < count; i++)
            switch_from_host(worker, mbufs[i]);
}

// Returns false after counting the drop.
static bool start_cutting(struct worker *worker, struct segmenter *segmenter,
                          const struct backlog_read *read)
{
    const struct virtio_net_hdr *header = (const struct virtio_net_hdr *)read->bytes;

    if (read->size <= sizeof(*header) ||
        segment_start(segmenter, header, read->bytes + sizeof(*header),
                      (uint32_t)(read->size - sizeof(*header)), dataplane.settings.tap) < 0) {
        worker_count_drops(worker, DROP_BAD_OFFLOAD, 1);
        return false;
    }
    if (segmenter->longest > CHANNEL_PACKET_MAX - CHANNEL_HEADROOM - CHANNEL_TAILROOM) {
        worker_count_drops(worker, DROP_TOO_BIG, segmenter->count);
        return false;
    }
    return true;
}

// Cuts one read into packets, and returns their number.
static unsigned cut_read(struct worker *worker, const struct backlog_read *read)
{
    struct segmenter segmenter;
    unsigned total, dropped = read->late;

    if (!start_cutting(worker, &segmenter, read))
        return 1;
    total = segmenter.count;
    while (segmenter.count) {
        struct rte_mbuf *mbufs[TABLE_BULK];
        unsigned count = RTE_MIN(segmenter.count, (unsigned)TABLE_BULK);
        uint64_t bytes = 0;

        if (packet_alloc_bulk(mbufs, count, segmenter.longest) < 0) {
            worker_count_drops(worker, DROP_NO_BUFFER, segmenter.count);
            break;
        }
        for (unsigned i = 0; i < count; i++) {
            packet_set_size(mbufs[i], segment_next(&segmenter, packet_data(mbufs[i])));
            bytes += mbufs[i]->data_len;
        }
        traffic_add(&worker->counters->received[WAY_HOST], count, bytes);
        if (unlikely(dropped))
            worker_drop(worker, mbufs[0], DROP_QUEUE);
        from_host(worker, mbufs + dropped, count - dropped);
        dropped = 0;
    }
    return total;
}

// Returns false if the device's queue is empty.
static bool read_device(struct worker *worker, struct backlog_read *taken)
{
    uint8_t *room = backlog_room(worker->backlog);
    ssize_t size = read(worker->devices->host[worker->index], room, BACKLOG_READ_MAX);

    if (size < 0) {
        worker->host_ready = false;
        worker->host_behind_ns = 0;
        return false;
    }
    *taken = (struct backlog_read){room, (uint32_t)size};
    return true;
}

static void read_ahead(struct worker *worker)
{
    struct segmenter segmenter;
    struct backlog_read read;

    worker->backlog_ns = worker->now_ns;
    for (unsigned i = 0; i < READ_AHEAD; i++) {
        while (backlog_shed(worker->backlog, worker->now_ns, &read)) {
            if (start_cutting(worker, &segmenter, &read))
                worker_count_drops(worker, DROP_QUEUE, segmenter.count);
        }
        if (!backlog_room(worker->backlog) || !read_device(worker, &read))
            break;
        backlog_add(worker->backlog, read.size, worker->now_ns);
    }
}

// Packets that came singly are no reason to read ahead: the device's queue holds few bytes of them.
static bool has_fallen_behind(struct worker *worker, unsigned reads, unsigned packets)
{
    if (!worker->host_ready || (reads && reads == packets))
        return false;
    if (!worker->host_behind_ns)
        worker->host_behind_ns = worker->now_ns;
    return worker->now_ns - worker->host_behind_ns >= BEHIND_NS;
}

unsigned host_reads_take(struct worker *worker, size_t room)
{
    bool queued = !backlog_is_empty(worker->backlog);
    unsigned packets = 0, reads = 0;
    struct backlog_read read;

    if (queued) {
        read_ahead(worker);
    } else if (worker->backlog_ns && worker->now_ns > worker->backlog_ns + TRIM_NS) {
        backlog_trim(worker->backlog);
        worker->backlog_ns = 0;
    }
    for (size_t bytes = 0; packets < HOST_BURST && bytes < room; bytes += read.size, reads++) {
        if (queued ? !backlog_next(worker->backlog, worker->now_ns, &read)
                   : !read_device(worker, &read))
            break;
        packets += cut_read(worker, &read);
    }
    if (!queued && has_fallen_behind(worker, reads, packets))
        read_ahead(worker);
    return packets;
}

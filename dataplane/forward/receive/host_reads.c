#include "dataplane/forward/receive/host_reads.h"

#include <unistd.h>

#include "dataplane/channel/channel.h"
#include "dataplane/forward/route/router.h"
#include "dataplane/forward/route/switch.h"
#include "dataplane/host/segment.h"
#include "dataplane/shared/table.h"

#define HOST_BURST 128 // packets, after which no further read starts

static void from_host(struct worker *worker, struct rte_mbuf *const *mbufs, unsigned count)
{
    if (!dataplane.settings.tap)
        router_to_peers(worker, mbufs, count);
    else
        for (unsigned i = 0; i < count; i++)
            switch_from_host(worker, mbufs[i]);
}

// Cuts one read into packets, and returns their number.
static unsigned cut_read(struct worker *worker, size_t size)
{
    const struct virtio_net_hdr *header = (const struct virtio_net_hdr *)worker->host_buffer;
    struct segmenter segmenter;
    unsigned total;

    if (size <= sizeof(*header) ||
        segment_start(&segmenter, header, worker->host_buffer + sizeof(*header),
                      (uint32_t)(size - sizeof(*header)), dataplane.settings.tap) < 0) {
        worker_count_drops(worker, DROP_BAD_OFFLOAD, 1);
        return 1;
    }
    total = segmenter.count;
    if (segmenter.longest > CHANNEL_PACKET_MAX - CHANNEL_HEADROOM - CHANNEL_TAILROOM) {
        worker_count_drops(worker, DROP_TOO_BIG, total);
        return total;
    }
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
        from_host(worker, mbufs, count);
    }
    return total;
}

unsigned host_reads_take(struct worker *worker)
{
    unsigned count = 0;

    while (count < HOST_BURST) {
        ssize_t size = read(worker->devices->host[worker->index], worker->host_buffer,
                            sizeof(struct virtio_net_hdr) + SEGMENT_READ_MAX);

        if (size < 0) {
            worker->host_ready = false;
            break;
        }
        count += cut_read(worker, (size_t)size);
    }
    return count;
}

// The TUN or TAP device's offloads, and writing bursts to it.
// The device is opened with IFF_VNET_HDR | IFF_NO_PI, and each read starts with a virtio_net_hdr.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "dataplane/host/merge.h"

// Switches on what the kernel offers, for the whole device. Needs no privilege.
// Returns a set of enum host_offload, or a negative errno.
int host_enable_offloads(int fd);

struct host_written {
    uint32_t packets; // as given, not as merged; the kernel refused the others
    uint64_t bytes;
};

// One for each thread. Returns NULL on failure.
struct host_writer *host_writer_new(bool ethernet, unsigned offloads);
void host_writer_free(struct host_writer *writer);

// Merges any number of packets by flow, and writes each result with one call and no copy. Each flow
// keeps its order. Packets need MERGE_HEADROOM free bytes before them, and their headers may be
// overwritten. The caller frees them afterwards. The longer the burst, the better it merges.
struct host_written host_write(struct host_writer *writer, int fd,
                               const struct host_packet *packets, unsigned count);

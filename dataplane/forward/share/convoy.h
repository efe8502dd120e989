// A worker's batches on their way through the cipher, while other threads take some of that work.
//
// The worker numbers each batch, offers it on the board or else runs the cipher itself, and passes
// the batches on in the order in which they came. Replay windows, counters and queues stay its own.
// If a helper is late, the worker does that batch again, and no longer looks at the helper's.
#pragma once

#include "dataplane/forward/worker.h"

enum convoy_way {
    CONVOY_OPEN,
    CONVOY_SEAL,
};

// Takes a batch that channel_open() or channel_seal() might have left so, and empties it. The one
// for CONVOY_OPEN may submit to CONVOY_SEAL.
typedef void convoy_taker(struct worker *worker, struct cipher_batch *batch);

// `helpers` is the number of other threads that look at dataplane.board. Returns NULL on failure.
struct convoy *convoy_new(struct worker *worker, unsigned helpers, convoy_taker *opened,
                          convoy_taker *sealed);
// Once it has been drained, and no helper is left.
void convoy_free(struct convoy *convoy);

// Empties the batch. Its peers and keys must stay until it has been drained.
void convoy_submit(struct convoy *convoy, enum convoy_way way, struct cipher_batch *batch);
// Passes on the batches that are ready, and returns their packets. A worker that has nothing else
// to do says `idle`, and gets at least one batch if any is under way.
unsigned convoy_collect(struct convoy *convoy, bool idle);
unsigned convoy_packets(const struct convoy *convoy, enum convoy_way way);
void convoy_drain(struct convoy *convoy, enum convoy_way way);

// After both ways have been drained: wipes the copies of keys, and frees spare buffers. Returns
// false if a late helper still has some, and then it is due again.
bool convoy_tidy(struct convoy *convoy);

// For any other thread: does one task of the worker `owner`. Returns false if there was none.
bool convoy_help(struct crypto *crypto, unsigned owner);

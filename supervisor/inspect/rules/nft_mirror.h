// A copy of nftables that follows the kernel's. A large rule set takes a second to read, so a
// thread does that, and the old copy stands in for a short while.
#pragma once

#include <event2/event.h>
#include <pthread.h>

#include "supervisor/inspect/rules/nftables.h"

struct nft_mirror {
    struct nftables now; // its error is -EINPROGRESS while the thread is overdue
    struct event_base *base;
    void (*changed)(void *context); // from the event loop, when `now` has
    void *context;
    uint64_t outdated_ms; // when the first change came that `now` may lack, or 0
    bool doubted;         // the plain sets of `now` may be so no longer
    bool links_changed;   // since the names of its devices were checked
    bool forwarding;      // the next reading is to have the forward chains

    struct event *reading; // NULL unless the thread runs
    pthread_t thread;
    int done_fd;
    struct nftables next; // the thread's
    uint64_t missed_ms;   // as `outdated_ms`, for `next`
    bool next_doubted;
    const struct plain_set *trusted; // by the thread
    bool next_forwarding;
};

void nft_mirror_init(struct nft_mirror *mirror, struct event_base *base,
                     void (*changed)(void *context), void *context);
void nft_mirror_clear(struct nft_mirror *mirror); // waits for the thread
void nft_mirror_outdate(struct nft_mirror *mirror);
// Has the next reading search the large sets again: an entry may have gained a limit or a quota.
void nft_mirror_doubt_sets(struct nft_mirror *mirror);
// A chain follows a device that is renamed, and nftables announces nothing. Once the first has been
// called, the second tells whether that may have happened.
void nft_mirror_doubt_devices(struct nft_mirror *mirror);
bool nft_mirror_check_devices(struct nft_mirror *mirror);
// Reads it again, or starts to.
void nft_mirror_update(struct nft_mirror *mirror);
// Whether it is worth reading again although the kernel has announced nothing.
bool nft_mirror_is_suspect(const struct nft_mirror *mirror);

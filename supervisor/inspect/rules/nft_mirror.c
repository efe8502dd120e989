#include "supervisor/inspect/rules/nft_mirror.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/util.h"

#define SMALL_BYTES (512 << 10) // some 2,000 rules
#define STAND_IN_MS 1000        // leaves time to take back the leases within 2 s of a change

void nft_mirror_init(struct nft_mirror *mirror, struct event_base *base,
                     void (*changed)(void *context), void *context)
{
    *mirror = (struct nft_mirror){{.rules.error = -EINPROGRESS}, base, changed, context};
}

static void *read_all(void *context)
{
    struct nft_mirror *mirror = context;

    nftables_read(&mirror->next, mirror->trusted, mirror->next_forwarding, SIZE_MAX);
    eventfd_write(mirror->done_fd, 1);
    return NULL;
}

static void release(struct nft_mirror *mirror)
{
    if (mirror->reading)
        event_free(mirror->reading);
    mirror->reading = NULL;
    close(mirror->done_fd);
}

static void adopt(struct nft_mirror *mirror)
{
    ruleset_clear(&mirror->now.rules);
    mirror->now = mirror->next;
    mirror->next = (struct nftables){0};
    mirror->outdated_ms = mirror->missed_ms;
    mirror->missed_ms = 0;
    mirror->doubted = mirror->next_doubted;
    mirror->next_doubted = false;
}

static void on_reading(evutil_socket_t fd, short events, void *context)
{
    struct nft_mirror *mirror = context;

    if (events & EV_READ) {
        pthread_join(mirror->thread, NULL);
        release(mirror);
        adopt(mirror);
        if (mirror->outdated_ms)
            nft_mirror_update(mirror);
    } else {
        mirror->now.rules.error = -EINPROGRESS;
        event_remove_timer(mirror->reading);
    }
    mirror->changed(mirror->context);
}

// Returns 0 or a negative errno.
static int start_thread(struct nft_mirror *mirror, const struct timeval *patience)
{
    sigset_t all, before;
    int error = ENOMEM;

    mirror->done_fd = eventfd(0, EFD_CLOEXEC);
    if (mirror->done_fd < 0)
        return -errno;
    mirror->reading =
        event_new(mirror->base, mirror->done_fd, EV_READ | EV_PERSIST, on_reading, mirror);
    if (mirror->reading && event_add(mirror->reading, patience) == 0) {
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        error = pthread_create(&mirror->thread, NULL, read_all, mirror);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    if (error)
        release(mirror);
    return -error;
}

void nft_mirror_update(struct nft_mirror *mirror)
{
    int64_t left_ms;
    int error;

    if (mirror->reading)
        return;
    mirror->trusted = mirror->doubted ? NULL : mirror->now.plain_sets;
    mirror->next_forwarding = mirror->forwarding;
    if (mirror->now.bytes <= SMALL_BYTES) {
        nftables_read(&mirror->next, mirror->trusted, mirror->forwarding, SMALL_BYTES);
        if (mirror->next.bytes <= SMALL_BYTES) {
            adopt(mirror);
            return;
        }
    }
    left_ms = (int64_t)(mirror->outdated_ms + STAND_IN_MS - clock_ms());
    if (left_ms <= 0)
        mirror->now.rules.error = -EINPROGRESS;
    error = start_thread(
        mirror, left_ms > 0 ? &(struct timeval){left_ms / 1000, left_ms % 1000 * 1000} : NULL);
    if (error)
        mirror->now.rules.error = error;
}

void nft_mirror_outdate(struct nft_mirror *mirror)
{
    if (!mirror->outdated_ms)
        mirror->outdated_ms = clock_ms();
    if (mirror->reading && !mirror->missed_ms)
        mirror->missed_ms = clock_ms();
}

void nft_mirror_doubt_sets(struct nft_mirror *mirror)
{
    mirror->doubted = true;
    mirror->next_doubted = mirror->reading != NULL;
}

void nft_mirror_doubt_devices(struct nft_mirror *mirror)
{
    mirror->links_changed = true;
}

bool nft_mirror_check_devices(struct nft_mirror *mirror)
{
    if (!mirror->links_changed || mirror->reading)
        return false;
    mirror->links_changed = false;
    return nftables_may_misname_device(&mirror->now);
}

bool nft_mirror_is_suspect(const struct nft_mirror *mirror)
{
    const struct nftables *now = &mirror->now;

    return !mirror->reading &&
           (now->rules.error || (now->owned && nftables_count_owned() != now->owned));
}

void nft_mirror_clear(struct nft_mirror *mirror)
{
    if (mirror->reading) {
        pthread_join(mirror->thread, NULL);
        release(mirror);
    }
    ruleset_clear(&mirror->next.rules);
    ruleset_clear(&mirror->now.rules);
}

#include "dataplane/workers/helping.h"

#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/log.h"
#include "common/process/task_limit.h"
#include "dataplane/crypto/crypto.h"
#include "dataplane/forward/share/convoy.h"
#include "dataplane/shared/board.h"

#define US 1000ULL
#define THREADS 8 // workers and helpers together, unless dataplane-cores says
#define LINGER_NS (20 * US)
#define CHECK_NS (200 * US)
#define YIELD_NS (30 * US) // a yield that takes longer has let somebody else run
#define REST_MIN_NS (500 * US)
#define REST_MAX_NS (128000 * US)

static struct helper {
    pthread_t thread;
    struct crypto *crypto;
    int bell;
} helpers[THREADS];
static unsigned started;

// Help on a CPU that others want gains the host nothing: they may be the very programs that fill or
// empty the tunnel.
static bool has_cpu_to_itself(struct helping *helping, uint64_t now_ns)
{
    if (helping->pinned || now_ns < helping->checked_ns + CHECK_NS)
        return true;
    if (now_ns < helping->rest_until_ns)
        return false;
    now_ns = clock_ns();
    sched_yield();
    if (clock_ns() < now_ns + YIELD_NS) {
        helping->checked_ns = now_ns;
        helping->rest_ns -= helping->rest_ns / 8;
        return true;
    }
    helping->rest_ns = RTE_MIN(2 * helping->rest_ns + REST_MIN_NS, REST_MAX_NS);
    helping->rest_until_ns = clock_ns() + helping->rest_ns;
    return false;
}

bool helping_serve(struct helping *helping, struct crypto *crypto, uint64_t owners, uint64_t now_ns)
{
    if (!owners || !has_cpu_to_itself(helping, now_ns))
        return false;
    while (owners) {
        uint64_t later = owners & ~1ULL << helping->last_owner;

        helping->last_owner = (unsigned)__builtin_ctzll(later ? later : owners);
        owners &= ~(1ULL << helping->last_owner);
        if (convoy_help(crypto, helping->last_owner)) {
            helping->helped_ns = clock_ns();
            return true;
        }
    }
    return false;
}

bool helping_lingers(const struct helping *helping, uint64_t now_ns)
{
    return now_ns < helping->helped_ns + LINGER_NS;
}

static void *helper_main(void *argument)
{
    struct helper *helper = argument;
    unsigned thread = dataplane.settings.worker_count + (unsigned)(helper - helpers);
    struct helping helping = {0};

    while (!dataplane.stopping) {
        uint64_t now_ns = clock_ns();
        struct pollfd bell = {helper->bell, POLLIN};
        eventfd_t rings;

        if (helping_serve(&helping, helper->crypto, board_owners(dataplane.board), now_ns) ||
            helping_lingers(&helping, now_ns))
            continue;
        if (now_ns >= helping.rest_until_ns)
            board_be_on_call(dataplane.board, thread, helper->bell);
        if (poll(&bell, 1,
                 now_ns >= helping.rest_until_ns
                     ? -1
                     : (int)((helping.rest_until_ns - now_ns) / 1000000) + 1) > 0)
            eventfd_read(helper->bell, &rings);
    }
    return NULL;
}

unsigned helpers_wanted(void)
{
    unsigned threads = RTE_MIN(task_limit_cpus(), (unsigned)THREADS);

    if (dataplane.settings.cpus[0] >= 0 || threads <= dataplane.settings.worker_count ||
        task_limit_tight())
        return 0;
    return threads - dataplane.settings.worker_count;
}

static void helper_free(struct helper *helper)
{
    crypto_free(helper->crypto);
    if (helper->bell >= 0)
        close(helper->bell);
}

void helpers_start(unsigned count)
{
    for (; started < count; started++) {
        struct helper *helper = &helpers[started];
        char name[16];

        *helper =
            (struct helper){.crypto = crypto_new(), .bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
        if (!helper->crypto || helper->bell < 0 ||
            pthread_create(&helper->thread, NULL, helper_main, helper) != 0) {
            log_warning("Only %u of %u threads that help with the ciphers could start", started,
                        count);
            helper_free(helper);
            return;
        }
        snprintf(name, sizeof(name), "helper-%u", started % THREADS);
        pthread_setname_np(helper->thread, name);
    }
}

void helpers_stop(void)
{
    for (unsigned i = 0; i < started; i++)
        eventfd_write(helpers[i].bell, 1);
    for (; started > 0; started--) {
        pthread_join(helpers[started - 1].thread, NULL);
        helper_free(&helpers[started - 1]);
    }
}

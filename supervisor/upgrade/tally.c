#include "supervisor/upgrade/tally.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "supervisor/supervisor.h"
#include "supervisor/upgrade/handover.h"
#include "supervisor/upgrade/restore.h"

#define ANSWER_SECONDS 5

static _Noreturn void serve(const struct supervisor *supervisor, int channel, int totals)
{
    unsigned low = (unsigned)MIN(channel, totals), high = (unsigned)MAX(channel, totals);
    char byte;

    close_range(0, low - 1, 0);
    close_range(low + 1, high - 1, 0);
    close_range(high + 1, ~0U, 0);
    // Then it waits to be ended, since freeing its memory would take a CPU while traffic stands.
    if (read(channel, &byte, 1) == 1 && handover_write_totals(totals, supervisor) == 0 &&
        write(channel, &byte, 1) == 1)
        _exit(read(channel, &byte, 1) != 0);
    _exit(EXIT_FAILURE);
}

int tally_start(struct tally *tally, const struct supervisor *supervisor)
{
    int totals = memfd_create("penstock-totals", 0), pair[2], error;
    sigset_t all, before;
    pid_t pid;

    if (totals < 0)
        return -errno;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) < 0) {
        error = -errno;
        close(totals);
        return error;
    }
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid = fork();
    if (pid == 0)
        serve(supervisor, pair[1], totals);
    error = pid < 0 ? -errno : 0;
    sigprocmask(SIG_SETMASK, &before, NULL);
    close(pair[1]);
    if (error) {
        close(pair[0]);
        close(totals);
    } else {
        *tally = (struct tally){pid, pair[0], totals};
    }
    return error;
}

void tally_ask(struct tally *tally)
{
    if (tally->pid && !tally->asked)
        tally->asked = send(tally->channel, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1;
}

int tally_take(struct tally *tally, struct supervisor *supervisor)
{
    struct handover last = {0};
    ssize_t size;
    char byte;
    int error;

    tally_ask(tally);
    if (!tally->asked)
        return -EPIPE;
    setsockopt(tally->channel, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ANSWER_SECONDS},
               sizeof(struct timeval));
    size = TEMP_FAILURE_RETRY(read(tally->channel, &byte, 1));
    if (size != 1)
        return size < 0 && errno == EAGAIN ? -ETIMEDOUT : -EPIPE;
    error = handover_read(&last, tally->totals);
    if (!error)
        error = restore_counters(supervisor, &last.state->totals);
    handover_close(&last);
    return error;
}

void tally_end(struct tally *tally)
{
    if (!tally->pid)
        return;
    kill(tally->pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(tally->pid, NULL, 0));
    close(tally->channel);
    close(tally->totals);
    *tally = (struct tally){0};
}

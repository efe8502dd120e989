#include "dns/run.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/log.h"
#include "common/messages/msg_dns.h"
#include "common/util.h"

#define POLL_US 2000

void words_add(struct words *words, const char *format, ...)
{
    char **items = reallocarray(words->items, words->count + 2, sizeof(*items));
    va_list arguments;

    va_start(arguments, format);
    if (!items || vasprintf(&items[words->count], format, arguments) < 0) {
        log_error("penstock-dns is out of memory");
        exit(EXIT_FAILURE);
    }
    va_end(arguments);
    items[++words->count] = NULL;
    words->items = items;
}

bool words_have(const struct words *words, const char *word)
{
    for (size_t i = 0; i < words->count; i++)
        if (strcmp(words->items[i], word) == 0)
            return true;
    return false;
}

void words_clear(struct words *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->items[i]);
    free(words->items);
    *words = (struct words){0};
}

const char *run_find(const char *name)
{
    static char path[PATH_MAX];
    char folders[] = RUN_PATH, *rest = folders;

    while (rest) {
        snprintf(path, sizeof(path), "%s/%s", strsep(&rest, ":"), name);
        if (access(path, X_OK) == 0)
            return path;
    }
    return NULL;
}

// SIGPIPE stays ignored, since nobody reads the output once the supervisor has been killed.
static int start(pid_t *pid, char *const argv[], char *const environment[], int input)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t signals;
    int error;

    sigfillset(&signals);
    sigdelset(&signals, SIGPIPE);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
    posix_spawn_file_actions_init(&actions);
    error = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    if (!error)
        error = posix_spawn(pid, argv[0], &actions, &attributes, argv, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

bool run_program(char *const argv[], char *const environment[], const char *input)
{
    uint64_t deadline = clock_ms() + DNS_PROGRAM_SECONDS * UINT64_C(1000);
    int fd = memfd_create("penstock-input", MFD_CLOEXEC), status = 0, error;
    pid_t pid = 0;

    error = fd < 0 || (input && pwrite(fd, input, strlen(input), 0) < 0)
                ? errno
                : start(&pid, argv, environment, fd);
    if (fd >= 0)
        close(fd);
    if (error) {
        log_error("ERROR: Cannot run %s: %s", argv[0], strerror(error));
        return false;
    }
    while (waitpid(pid, &status, WNOHANG) == 0) {
        if (clock_ms() >= deadline) {
            log_error("ERROR: %s has not ended in %d s", argv[0], DNS_PROGRAM_SECONDS);
            kill(-pid, SIGKILL);
            waitpid(pid, &status, WNOHANG);
            return false;
        }
        usleep(POLL_US);
    }
    if (WIFSIGNALED(status))
        log_error("ERROR: %s was ended: %s", argv[0], strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status))
        log_error("ERROR: %s exited with status %d", argv[0], WEXITSTATUS(status));
    return status == 0;
}

#include "supervisor/children/child.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/process/program.h"
#include "common/timer.h"
#include "common/util.h"

#define OUTPUT_PIPE_SIZE (1 << 20)
#define EXIT_WAIT_MS 1000
#define HEALTHY_MS 10000
#define FIRST_DELAY_MS 100U
#define LONGEST_DELAY_MS 30000U
#define CRASH_LOOP 3

static void log_line(char *line)
{
    // A line without our prefix comes from a script, a library or a sanitizer.
    if (line[0] == '<' && line[1] >= '0' && line[1] <= '0' + LEVEL_DEBUG && line[2] == '>')
        log_write(line[1] - '0', "%s", line + 3);
    else if (line[0])
        log_write(log_shows(LEVEL_NOTICE) ? LEVEL_NOTICE : LEVEL_ERROR, "%s", line);
}

// Returns what read() did.
static ssize_t read_output(struct child *child)
{
    char bytes[16384];
    ssize_t size = read(event_get_fd(child->output), bytes, sizeof(bytes));

    for (ssize_t i = 0; i < size; i++) {
        if (bytes[i] != '\n')
            child->line[child->line_size++] = bytes[i];
        if (bytes[i] == '\n' || child->line_size == sizeof(child->line) - 1) {
            child->line[child->line_size] = '\0';
            child->line_size = 0;
            log_line(child->line);
        }
    }
    return size;
}

static void on_output(evutil_socket_t fd, short events, void *argument)
{
    struct child *child = argument;

    if (read_output(child) == 0)
        event_del(child->output);
}

// Bounded, because something that the child left running may hold the pipe and keep writing.
static void drain_output(struct child *child)
{
    for (int i = 0; i < OUTPUT_PIPE_SIZE / 4096 && read_output(child) > 0; i++)
        continue;
}

static void close_output(struct child *child)
{
    int fd = event_get_fd(child->output);

    drain_output(child);
    child->line[child->line_size] = '\0';
    child->line_size = 0;
    log_line(child->line);
    event_free(child->output);
    child->output = NULL;
    close(fd);
}

void child_stop(struct child *child, unsigned grace_ms)
{
    uint64_t deadline = clock_ms() + grace_ms;

    if (child->retry)
        event_del(child->retry);
    if (!child->pid)
        return;
    ipc_close(child->ipc);
    child->ipc = NULL;
    while (waitpid(child->pid, &child->wait_status, WNOHANG) == 0) {
        if (clock_ms() >= deadline)
            sandbox_kill(child->pid, child->sandbox.uid);
        drain_output(child);
        usleep(500);
    }
    child->pid = 0;
    close_output(child);
}

static void on_closed(void *context, int error)
{
    struct child *child = context;

    if (error)
        log_error("The channel to %s failed: %s", child->name, strerror(-error));
    child_stop(child, error ? 0 : EXIT_WAIT_MS);
    child->ended(child->context);
}

// A process that the child forked may keep the channel open. Shutting it down gives the end of
// file anyway, behind the messages that are still to be read.
static void on_sigchld(evutil_socket_t number, short events, void *argument)
{
    const struct child *child = argument;
    siginfo_t info = {0};

    if (child->pid && waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
        info.si_pid)
        shutdown(child->channel, SHUT_RD);
}

static void on_retry(evutil_socket_t fd, short events, void *argument)
{
    struct child *child = argument;

    child->restarts++;
    child->start(child->context);
}

int child_init(struct child *child, struct event_base *base, const char *folder)
{
    if (program_find(child->path, folder, child->name) < 0)
        return -ENOENT;
    child->base = base;
    child->program = open(child->path, O_PATH | O_CLOEXEC);
    child->exited = evsignal_new(base, SIGCHLD, on_sigchld, child);
    child->retry = evtimer_new(base, on_retry, child);
    if (child->program < 0 || !child->exited || !child->retry || event_add(child->exited, NULL)) {
        log_error("Cannot prepare to run %s: %s", child->path, strerror(errno));
        return -ENOMEM;
    }
    return 0;
}

static bool is_still_installed(const struct child *child)
{
    struct stat held, named;

    return fstat(child->program, &held) == 0 && stat(child->path, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

void child_set_batched(bool batched)
{
    if (sched_getscheduler(0) == (batched ? SCHED_OTHER : SCHED_BATCH))
        sched_setscheduler(0, batched ? SCHED_BATCH : SCHED_OTHER, &(struct sched_param){0});
}

static _Noreturn void become_child(const struct child *child, int channel, int output)
{
    // Signals sent to the whole group, as a terminal's are, must leave the order of exit to us.
    static const int ignored[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGPIPE};
    char *argv[] = {(char *)child->path, (char *)child->argument, NULL};
    int program = child->program;
    sigset_t none;

    for (size_t i = 0; i < ARRAY_SIZE(ignored); i++)
        signal(ignored[i], SIG_IGN);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    child_set_batched(child->batched);
    if (!child->runs_scripts) {
        setsid();
        close(STDIN_FILENO);
        if (open("/dev/null", O_RDONLY) != STDIN_FILENO)
            dup2(output, STDIN_FILENO);
    }
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    if (program == IPC_CHILD_FD)
        program = dup2(program, output);
    dup2(channel, IPC_CHILD_FD);
    fcntl(IPC_CHILD_FD, F_SETFD, 0);
    close_range(IPC_CHILD_FD + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    // By name where possible, since older kernels name a process after the descriptor's number.
    if (is_still_installed(child))
        execv(child->path, argv);
    else
        fexecve(program, argv, environ);
    dprintf(STDERR_FILENO, "<0>Cannot run %s: %s\n", child->path, strerror(errno));
    _exit(127);
}

static int watch_output(struct child *child, int output[2])
{
    if (pipe2(output, O_CLOEXEC | (child->runs_scripts ? 0 : O_NONBLOCK)) < 0)
        return -errno;
    fcntl(output[0], F_SETFL, O_NONBLOCK);
    fcntl(output[0], F_SETPIPE_SZ, OUTPUT_PIPE_SIZE);
    child->output = event_new(child->base, output[0], EV_READ | EV_PERSIST, on_output, child);
    if (child->output) {
        event_add(child->output, NULL);
        return 0;
    }
    close(output[0]);
    close(output[1]);
    return -ENOMEM;
}

static int fork_child(struct child *child, int output)
{
    sigset_t all, before;
    int pair[2], error;
    pid_t pid;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    child->channel = pair[0];
    child->ipc = ipc_open(child->base, pair[0], on_closed, child);
    // Until it has its own, the child would pass signals to our event loop through our handlers.
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid = child->ipc ? fork() : -1;
    if (pid == 0)
        become_child(child, pair[1], output);
    error = pid < 0 ? -errno : 0;
    sigprocmask(SIG_SETMASK, &before, NULL);
    close(pair[1]);
    if (pid > 0) {
        child->pid = pid;
    } else {
        ipc_close(child->ipc);
        child->ipc = NULL;
    }
    return error;
}

int child_spawn(struct child *child)
{
    int output[2];
    int error = watch_output(child, output);

    child->started_ms = clock_ms();
    if (!error) {
        error = fork_child(child, output[1]);
        close(output[1]);
        if (error)
            close_output(child);
    }
    if (error)
        log_error("Cannot start %s: %s", child->name, strerror(-error));
    return error;
}

struct child_kept child_keep(const struct child *child)
{
    if (!child->pid)
        return (struct child_kept){0, -1, -1, child->restarts};
    return (struct child_kept){child->pid, child->channel, event_get_fd(child->output),
                               child->restarts};
}

int child_adopt(struct child *child, const struct child_kept *kept)
{
    child->output = event_new(child->base, kept->output, EV_READ | EV_PERSIST, on_output, child);
    child->ipc = child->output ? ipc_open(child->base, kept->channel, on_closed, child) : NULL;
    if (!child->ipc)
        return -ENOMEM;
    event_add(child->output, NULL);
    child->pid = kept->pid;
    child->channel = kept->channel;
    child->restarts = kept->restarts;
    return 0;
}

void child_reject(struct child *child, const char *request)
{
    log_error("%s sent %s, and will be ended", child->name, request);
    if (child->pid)
        sandbox_kill(child->pid, child->sandbox.uid);
}

void child_log_death(const struct child *child)
{
    if (WIFSIGNALED(child->wait_status))
        log_error("%s ended unexpectedly: %s", child->name,
                  strsignal(WTERMSIG(child->wait_status)));
    else
        log_error("%s ended unexpectedly with status %d", child->name,
                  WEXITSTATUS(child->wait_status));
}

void child_retry(struct child *child)
{
    unsigned delay = 0;

    if (clock_ms() - child->started_ms >= HEALTHY_MS)
        child->early_deaths = 0;
    if (child->early_deaths)
        delay = FIRST_DELAY_MS << (child->early_deaths < 10 ? child->early_deaths - 1 : 9);
    if (delay > LONGEST_DELAY_MS)
        delay = LONGEST_DELAY_MS;
    if (++child->early_deaths >= CRASH_LOOP)
        log_error("%s is in a crash loop: %u failures in a row; next try in %u ms", child->name,
                  child->early_deaths, delay);
    timer_set_in(child->retry, delay);
}

void child_free(struct child *child)
{
    if (!child->base)
        return;
    child_stop(child, 0);
    if (child->exited)
        event_free(child->exited);
    if (child->retry)
        event_free(child->retry);
    if (child->program >= 0)
        close(child->program);
    child->base = NULL;
    child->retry = NULL;
}

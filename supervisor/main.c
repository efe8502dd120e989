// penstock: the program that users run and signal. It keeps its privileges, parses no packets, and
// leaves the work to its children.
#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "supervisor/orders/capture.h"
#include "supervisor/orders/drain.h"
#include "supervisor/orders/kick.h"
#include "supervisor/orders/reload.h"
#include "supervisor/orders/status.h"
#include "supervisor/process/logger.h"
#include "supervisor/process/service.h"
#include "supervisor/run.h"
#include "supervisor/tools/tools.h"
#include "supervisor/upgrade/handover.h"
#include "supervisor/upgrade/upgrade.h"
#include "supervisor/watch/report.h"

#define WANTED_DESCRIPTORS (1U << 17) // one for each TCP client
#define SHORTEST_RUN_MS 1000

static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2};
static const struct order_command command_table[] = {
    {"status", command_status},
    {"clients", command_clients},
    {"capture", command_capture},
    {"kick", command_kick},
    {"reload", command_reload},
    {"upgrade", command_upgrade},
    {"drain", command_drain},
    {"why", command_why},
    {"preview-reload", command_preview_reload},
    {0},
};
static int nice_added;

static void on_signal(evutil_socket_t fd, short events, void *argument)
{
    struct signalfd_siginfo signal;

    if (read(fd, &signal, sizeof(signal)) == sizeof(signal))
        run_signal(((struct supervisor_process *)argument)->commands.supervisor,
                   (int)signal.ssi_signo);
}

// A signal stays with the kernel until it is acted on, so none is lost in an upgrade's exec.
static struct event *watch_signals(struct supervisor_process *process)
{
    struct event *event;
    sigset_t handled;
    int fd;

    sigemptyset(&handled);
    for (size_t i = 0; i < ARRAY_SIZE(handled_signals); i++)
        sigaddset(&handled, handled_signals[i]);
    sigprocmask(SIG_SETMASK, &handled, NULL);
    fd = signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK);
    event = fd < 0 ? NULL : event_new(process->base, fd, EV_READ | EV_PERSIST, on_signal, process);
    return event && event_add(event, NULL) == 0 ? event : NULL;
}

// Otherwise a socket could become standard output, and get the log.
static void fill_standard_descriptors(void)
{
    int fd;

    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    close(fd);
}

static void find_self(struct supervisor_process *process)
{
    char copy[PATH_MAX];

    if (!realpath("/proc/self/exe", process->program) &&
        !realpath(process->argv[0], process->program))
        process->program[0] = '\0';
    memcpy(copy, process->program, sizeof(copy));
    snprintf(process->folder, sizeof(process->folder), "%s", dirname(copy));
}

// Children inherit the priority and the limits. `nice` adds to the priority that we were given.
static void apply_limits(const struct config_process *settings)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < WANTED_DESCRIPTORS) {
        limit.rlim_cur = MIN(limit.rlim_max, WANTED_DESCRIPTORS);
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    if (settings->nice != nice_added) {
        if (setpriority(PRIO_PROCESS, 0,
                        getpriority(PRIO_PROCESS, 0) + settings->nice - nice_added) == 0)
            nice_added = settings->nice;
        else
            log_warning("WARNING: nice %d failed: %s", settings->nice, strerror(errno));
    }
    if (settings->mlock) {
        setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
        if (mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) < 0)
            log_warning("WARNING: mlock failed: %s", strerror(errno));
    }
}

static int enter_directory(const struct config *config)
{
    if (chdir(config->process.directory) == 0)
        return 0;
    log_error("Options error: cd %s: %s", config->process.directory, strerror(errno));
    return -1;
}

// Leaves in *config the configuration that the run ended with.
static struct msg_control_exit run_once(struct supervisor_process *process, struct config **config)
{
    struct supervisor supervisor;

    log_notice("Penstock " PENSTOCK_VERSION ", compatible with OpenVPN 2.6");
    apply_limits(&(*config)->process);
    child_set_batched((*config)->server.enabled);
    process->commands.supervisor = &supervisor;
    if (run_init(&supervisor, process, *config) == 0 &&
        (process->handover.state ? upgrade_resume(&supervisor, &process->handover)
                                 : run_start(&supervisor)) == 0)
        event_base_dispatch(process->base);
    run_free(&supervisor);
    process->commands.supervisor = NULL;
    *config = supervisor.config;
    return supervisor.exit;
}

static int read_again(struct config **config)
{
    struct config *fresh = NULL;
    int error = config_reload(&fresh, *config);

    if (!error)
        logger_configure(&fresh->process);
    config_log_messages(fresh);
    config_free(error ? fresh : *config);
    if (!error)
        *config = fresh;
    return error ? error : enter_directory(fresh);
}

static int run(struct supervisor_process *process, struct config **config)
{
    for (;;) {
        uint64_t earliest_restart = clock_ms() + SHORTEST_RUN_MS, now;
        struct msg_control_exit exit = run_once(process, config);
        bool signalled = strncmp(exit.reason, "sig", 3) == 0;

        if (exit.status) {
            log_error("Exiting due to fatal error");
            return exit.status;
        }
        log_notice("%s[%s,%s] received, process %s",
                   exit.restart ? "SIGHUP" : (strcmp(exit.reason, "sigint") ? "SIGTERM" : "SIGINT"),
                   signalled ? "hard" : "soft", signalled ? "" : exit.reason,
                   exit.restart ? "restarting" : "exiting");
        if (!exit.restart)
            return EXIT_SUCCESS;
        store_clear(&process->store, true);
        process->watch.pool = (struct msg_pool_use){0};
        process->watch.expiry = (struct msg_expiry){0};
        process->announced = false;
        now = clock_ms();
        if (now < earliest_restart)
            usleep((useconds_t)(earliest_restart - now) * 1000);
        if (read_again(config) < 0)
            return EXIT_FAILURE;
    }
}

static int serve(struct supervisor_process *process, struct config **config)
{
    struct event *signals;
    int status = EXIT_FAILURE, signal_fd;

    process->base = event_base_new();
    signals = process->base ? watch_signals(process) : NULL;
    if (!signals) {
        log_error("Cannot start: %s", strerror(errno));
        return status;
    }
    if (!(*config)->process.writepid || service_write_pid((*config)->process.writepid) == 0) {
        commands_open(&process->commands, process->base, command_table,
                      (*config)->process.config_file);
        status = run(process, config);
        commands_close(&process->commands);
        if ((*config)->process.writepid)
            service_remove_pid((*config)->process.writepid);
    }
    store_clear(&process->store, false);
    history_clear(&process->watch.history);
    signal_fd = event_get_fd(signals);
    event_free(signals);
    close(signal_fd);
    event_base_free(process->base);
    return status;
}

static int start(struct supervisor_process *process, struct config **config, int argc)
{
    int error = config_load(config, argc, process->argv);

    if (!*config) {
        log_error("Cannot read the configuration: %s", strerror(-error));
        return EXIT_FAILURE;
    }
    if (!error && (*config)->tool.kind != TOOL_NONE) {
        config_log_messages(*config);
        return tool_run(*config);
    }
    // Wrappers look for the prefix at the start of a line.
    (*config)->process.suppress_timestamps |= error != 0;
    logger_open(&(*config)->process, false);
    config_log_messages(*config);
    if (error || enter_directory(*config) < 0)
        return EXIT_FAILURE;
    console_open(&process->console);
    if ((*config)->process.daemon && service_detach() < 0)
        return EXIT_FAILURE;
    return serve(process, config);
}

// Carries on for the supervisor that this process was before an upgrade, or says whether it could.
static int take_over(struct supervisor_process *process, struct config **config, int fd)
{
    int error = handover_open(&process->handover, fd, config);

    unsetenv(HANDOVER_VARIABLE);
    if (error || process->handover.trial)
        return upgrade_answer_trial(process->folder, *config, error);
    logger_open(&(*config)->process, true);
    process->start_time = process->handover.start_time;
    process->announced = true;
    nice_added = (*config)->process.nice;
    console_open(&process->console);
    return serve(process, config);
}

int main(int argc, char **argv)
{
    static struct supervisor_process process;
    const char *handover = getenv(HANDOVER_VARIABLE);
    struct config *config = NULL;
    int status;

    sandbox_hide_memory();
    if (getenv(RESOLVER_VARIABLE))
        _exit(resolver_serve());
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    fill_standard_descriptors();
    process.argv = argv;
    process.start_time = time(NULL);
    find_self(&process);
    store_init(&process.store);
    history_init(&process.watch.history);
    service_init();
    status = handover ? take_over(&process, &config, (int)strtol(handover, NULL, 10))
                      : start(&process, &config, argc);
    handover_close(&process.handover);
    config_free(config);
    return status;
}

#include "supervisor/supervisor.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "supervisor/process/service.h"
#include "supervisor/scripts/relay.h"

void supervisor_fail(struct supervisor *supervisor)
{
    supervisor->stop(supervisor, &(struct msg_control_exit){.status = 1, .reason = "error"});
}

void supervisor_announce(struct supervisor *supervisor)
{
    struct supervisor_process *process = supervisor->process;
    int null;

    if (process->announced || supervisor->stopping)
        return;
    // A daemon keeps the terminal for as long as it is asking something there, and its start may
    // yet fail while a port is opening.
    if (process->console.job || paths_are_opening(supervisor->paths)) {
        evtimer_add(supervisor->ready_timer, &(struct timeval){.tv_usec = 50000});
        return;
    }
    process->announced = true;
    if (!service_ready())
        return;
    console_close(&process->console);
    null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = 0; fd <= (supervisor->config->process.log ? STDIN_FILENO : STDERR_FILENO); fd++)
        dup2(null, fd);
    close(null);
}

int supervisor_map_counters(struct supervisor *supervisor)
{
    uint32_t max_peers = supervisor->peers.max_peers;

    if (supervisor->counters_fd < 0)
        supervisor->counters_fd = counters_create(max_peers);
    if (supervisor->counters_fd >= 0)
        supervisor->counters = counters_map(supervisor->counters_fd, max_peers, PROT_READ);
    if (!supervisor->counters) {
        log_error("Cannot make the shared counters: %s", strerror(errno));
        return -ENOMEM;
    }
    fchmod(supervisor->counters_fd, 0600);
    return 0;
}

void supervisor_bound_memory(struct supervisor *supervisor, uint32_t connected)
{
    supervisor->peers.allowed = MAX(config_most_peers(supervisor->config), connected);
    hook_relay_bound(supervisor->scripts.relay, supervisor->peers.allowed);
}

// penstock-dns: gives the host a tunnel's name servers, and takes them back. It is a process of its
// own so that it can do that when the supervisor has been killed.
#include <event2/event.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "common/log.h"
#include "common/messages/ipc.h"
#include "common/messages/msg_dns.h"
#include "dns/resolver_file.h"
#include "dns/services.h"

#define WATCH_SECONDS 1

struct dns_process {
    struct event_base *base;
    struct ipc *ipc;
    struct event *watch;
    struct dns_claim claim;
    // What is set.
    struct msg_dns_set order;
    struct variables variables;
    struct words command;
};

// ---- The user's command ----

static void run_command(const struct dns_process *process, const char *type)
{
    struct words environment = {0};

    words_add(&environment, "PATH=" RUN_PATH);
    words_add(&environment, "script_type=%s", type);
    words_add(&environment, "dev=%s", process->order.device);
    for (const char *entry = NULL; (entry = variables_next(&process->variables, entry));)
        words_add(&environment, "%s", entry);
    run_program(process->command.items, environment.items, NULL);
    words_clear(&environment);
}

// ---- The host's resolver ----

static enum dns_manager find_manager(void)
{
    enum dns_manager manager;
    struct words lines;

    resolver_file_own_lines(&lines);
    manager = manager_find(&lines);
    words_clear(&lines);
    return manager;
}

static void undo_claim(struct dns_process *process)
{
    if (process->claim.change.manager == MANAGER_FILE)
        resolver_file_set(process->claim.name, NULL);
    service_undo(&process->claim.change);
}

// What killed processes have left.
static void tidy(void)
{
    claims_sweep(service_undo);
    if (find_manager() != MANAGER_NONE)
        resolver_file_set("", NULL);
}

static bool set_profile(struct dns_process *process, enum dns_manager manager,
                        const struct dns_profile *profile)
{
    struct dns_change change = {manager, process->order.ifindex};
    struct dns_claim *claim = &process->claim;

    memcpy(change.device, process->order.device, IFNAMSIZ);
    if (claim->fd < 0 && !claim_take(claim, change.device))
        return false;
    if (memcmp(&claim->change, &change, sizeof(change)) != 0)
        undo_claim(process);
    if (!claim_note(claim, &change))
        return false;
    return manager == MANAGER_FILE ? resolver_file_set(claim->name, profile)
                                   : service_set(&change, profile);
}

static void set_resolver(struct dns_process *process)
{
    enum dns_manager manager = find_manager();
    struct dns_profile profile = {0};
    bool worked = manager != MANAGER_NONE &&
                  profile_choose(&profile, &process->variables, manager != MANAGER_RESOLVED) &&
                  set_profile(process, manager, &profile);

    profile_clear(&profile);
    event_del(process->watch);
    if (worked) {
        log_notice("The DNS settings of %s are applied through %s", process->order.device,
                   manager_name(manager));
        if (manager == MANAGER_FILE)
            event_add(process->watch, &(struct timeval){WATCH_SECONDS});
        return;
    }
    if (manager == MANAGER_NONE)
        log_error("ERROR: This network namespace shares " DNS_RESOLVER_FILE
                  " with the host. Give it "
                  "its own: for `ip netns exec NAME`, make the file /etc/netns/NAME/resolv.conf");
    log_error(
        "ERROR: The DNS settings of %s are not applied, so look-ups go where they went before",
        process->order.device);
    undo_claim(process);
    claim_release(&process->claim);
}

// A DHCP client writes the file at each renewal. What it wrote is what comes back at the end.
static void on_watch(evutil_socket_t fd, short events, void *argument)
{
    struct dns_process *process = argument;

    if (!resolver_file_has_lost(process->claim.name))
        return;
    log_notice("Another program has rewritten " DNS_RESOLVER_FILE);
    set_resolver(process);
}

// ---- Orders ----

static void undo(struct dns_process *process)
{
    if (process->command.count && process->variables.size)
        run_command(process, "dns-down");
    event_del(process->watch);
    undo_claim(process);
    claim_release(&process->claim);
    variables_clear(&process->variables);
}

static void change(struct dns_process *process, const struct msg_dns_set *order, const char *tail,
                   size_t size)
{
    const char *variables = tail + order->command_size;

    size -= order->command_size;
    if (order->ifindex == process->order.ifindex && size == process->variables.size && size &&
        memcmp(variables, process->variables.bytes, size) == 0)
        return;
    // The resolver goes straight from one setting to the next, so that no look-up slips out
    // between.
    if (!size || process->command.count || order->ifindex != process->order.ifindex)
        undo(process);
    process->order = *order;
    process->order.device[IFNAMSIZ - 1] = '\0';
    variables_clear(&process->variables);
    variables_merge(&process->variables, variables, size);
    words_clear(&process->command);
    for (const char *word = tail; word < variables; word += strlen(word) + 1)
        words_add(&process->command, "%s", word);
    if (size && !process->command.count)
        set_resolver(process);
    else if (size && !order->has_run)
        run_command(process, "dns-up");
}

static void on_set(void *context, struct ipc_message *message)
{
    const struct msg_dns_set *order = message->body;
    struct dns_process *process = context;
    bool is_first = !process->order.device[0];

    if (order->command_size <= message->tail_size)
        change(process, order, message->tail, message->tail_size);
    // With nothing to set, it was started to clear up after another.
    if (is_first && !message->tail_size)
        tidy();
    ipc_send(process->ipc, MSG_DNS_DONE, NULL, 0);
}

static void on_closed(void *context, int error)
{
    event_base_loopbreak(((struct dns_process *)context)->base);
}

int main(int argc, char **argv)
{
    static const struct ipc_route routes[] = {{MSG_DNS_SET, sizeof(struct msg_dns_set), on_set},
                                              {0}};
    static struct dns_process process = {.claim.fd = -1};

    if (fcntl(IPC_CHILD_FD, F_SETFD, FD_CLOEXEC) < 0) {
        fputs("penstock-dns is started by penstock.\n", stderr);
        return 2;
    }
    log_set_sink(log_to_supervisor);
    prctl(PR_SET_NAME, "penstock-dns", 0, 0, 0);
    prctl(PR_SET_PDEATHSIG, 0, 0, 0, 0);
    process.base = event_base_new();
    if (!process.base)
        return EXIT_FAILURE;
    process.watch = event_new(process.base, -1, EV_PERSIST, on_watch, &process);
    process.ipc = ipc_open(process.base, IPC_CHILD_FD, on_closed, &process);
    if (!process.watch || !process.ipc || ipc_add_routes(process.ipc, routes, &process) < 0)
        return EXIT_FAILURE;
    event_base_dispatch(process.base);
    undo(&process);
    return EXIT_SUCCESS;
}

#include "supervisor/device/dns.h"

#include <event2/buffer.h>
#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#include "common/messages/msg_dns.h"
#include "requests/dns_variables.h"
#include "supervisor/supervisor.h"

#define EXIT_WAIT_MS (DNS_PROGRAM_SECONDS * 1000 + 5000)

// Returns why pushed settings are not ours to apply; "" if the user has said so; or NULL.
static const char *reason_against(const struct config *config)
{
    const struct config_hooks *hooks = &config->hooks;

    if (config->server.enabled || config->tunnel.null_device ||
        hooks->dns_updown == DNS_UPDOWN_DISABLE)
        return "";
    if (hooks->dns_updown == DNS_UPDOWN_COMMAND)
        return hooks->script_security < 2 ? "dns-updown needs 'script-security 2'" : NULL;
    if (hooks->dns_updown == DNS_UPDOWN_DEFAULT && hooks->scripts[SCRIPT_UP].argv)
        return "they are left to the up script. If that sets none, add 'dns-updown force'";
    return hooks->script_security < 1 ? "'script-security 0' forbids that" : NULL;
}

static void pick(const struct supervisor *supervisor, struct variables *dns)
{
    const char *against = reason_against(supervisor->config), *first_bad;
    const struct plan *plan = supervisor->device.plan;
    unsigned bad_count;

    if (!supervisor->device.dns.wanted || !plan || (against && !*against))
        return;
    bad_count = dns_variables_pick(
        dns,
        &(struct variables){(char *)plan_text(plan, plan->variables), plan->size - plan->variables},
        &first_bad);
    if (against && dns->size)
        log_notice("Penstock does not apply the DNS settings: %s", against);
    if (against)
        variables_clear(dns);
    else if (bad_count)
        log_warning(
            "WARNING: %u DNS setting(s) are left out, as not valid or too many. The first is "
            "'%s'",
            bad_count, first_bad);
}

static void finish_waiting(struct supervisor *supervisor)
{
    struct device_dns *dns = &supervisor->device.dns;

    if (!dns->is_awaited || dns->unanswered)
        return;
    dns->is_awaited = false;
    dns->done(supervisor);
}

static void on_done(void *context, struct ipc_message *message)
{
    struct device_dns *dns = &((struct supervisor *)context)->device.dns;

    dns->unanswered -= dns->unanswered > 0;
    finish_waiting(context);
}

static const struct ipc_route routes[] = {{MSG_DNS_DONE, 0, on_done}, {0}};

static bool prepare(struct supervisor *supervisor)
{
    struct child *child = &supervisor->device.dns.child;

    return child->base || child_init(child, supervisor->base, supervisor->process->folder) == 0;
}

static bool spawn(struct supervisor *supervisor)
{
    struct child *child = &supervisor->device.dns.child;

    return child->pid || (prepare(supervisor) && child_spawn(child) == 0 &&
                          ipc_add_routes(child->ipc, routes, supervisor) == 0);
}

static bool send_set(struct supervisor *supervisor, const struct variables *variables, bool has_run)
{
    const struct config_hooks *hooks = &supervisor->config->hooks;
    struct device *device = &supervisor->device;
    struct msg_dns_set order = {.ifindex = device->tun.ifindex, .has_run = has_run};
    struct evbuffer *tail = evbuffer_new();
    bool sent = false;

    memcpy(order.device, device->tun.name, sizeof(order.device));
    for (unsigned i = 0;
         tail && hooks->dns_updown == DNS_UPDOWN_COMMAND && i < hooks->dns_command.argc; i++) {
        evbuffer_add(tail, hooks->dns_command.argv[i], strlen(hooks->dns_command.argv[i]) + 1);
        order.command_size += strlen(hooks->dns_command.argv[i]) + 1;
    }
    if (tail && (!variables->size || evbuffer_add(tail, variables->bytes, variables->size) == 0))
        sent = ipc_send_message(device->dns.child.ipc,
                                &(struct ipc_message){MSG_DNS_SET, &order, sizeof(order),
                                                      evbuffer_pullup(tail, -1),
                                                      evbuffer_get_length(tail)}) == 0;
    if (tail)
        evbuffer_free(tail);
    device->dns.unanswered += sent;
    return sent;
}

static void on_retry(void *context)
{
    struct supervisor *supervisor = context;
    struct variables variables = {0};

    if (supervisor->device.dns.child.pid)
        return;
    pick(supervisor, &variables);
    if (spawn(supervisor))
        send_set(supervisor, &variables, supervisor->device.dns.has_run);
    else
        child_retry(&supervisor->device.dns.child);
    variables_clear(&variables);
}

static void on_ended(void *context)
{
    struct device_dns *dns = &((struct supervisor *)context)->device.dns;

    child_log_death(&dns->child);
    dns->has_run = !dns->unanswered;
    dns->unanswered = 0;
    child_retry(&dns->child);
    finish_waiting(context);
}

void dns_init(struct supervisor *supervisor, void (*done)(struct supervisor *supervisor))
{
    supervisor->device.dns = (struct device_dns){
        .child = {.name = "penstock-dns",
                  .sandbox.uid = geteuid(),
                  .ended = on_ended,
                  .start = on_retry,
                  .context = supervisor},
        .done = done,
    };
}

static bool has_marks(void)
{
    FILE *file = fopen(DNS_RESOLVER_FILE, "re");
    glob_t claims;
    bool found = glob(DNS_CLAIMS "/*", GLOB_NOSORT, NULL, &claims) == 0;
    char line[256];

    globfree(&claims);
    while (!found && file && fgets(line, sizeof(line), file))
        found = strncmp(line, DNS_FILE_MARK, strlen(DNS_FILE_MARK)) == 0;
    if (file)
        fclose(file);
    return found;
}

void dns_tidy(struct supervisor *supervisor)
{
    const struct config *config = supervisor->config;

    if (config->server.enabled || config->hooks.dns_updown == DNS_UPDOWN_DISABLE || !has_marks() ||
        !spawn(supervisor))
        return;
    ipc_send(supervisor->device.dns.child.ipc, MSG_DNS_SET, &(struct msg_dns_set){0},
             sizeof(struct msg_dns_set));
    child_stop(&supervisor->device.dns.child, EXIT_WAIT_MS);
}

// Returns whether an answer will come.
static bool order_change(struct supervisor *supervisor, bool wanted)
{
    struct device_dns *dns = &supervisor->device.dns;
    struct variables variables = {0};
    bool is_needed, sent;

    dns->wanted = wanted;
    pick(supervisor, &variables);
    is_needed = variables.size || dns->child.pid;
    sent = is_needed && spawn(supervisor) && send_set(supervisor, &variables, false);
    if (variables.size && !sent)
        log_error("ERROR: The DNS settings of %s are not applied, so look-ups go where they went "
                  "before",
                  supervisor->device.tun.name);
    variables_clear(&variables);
    return sent;
}

void dns_adopt(struct supervisor *supervisor, const struct child_kept *kept)
{
    struct device *device = &supervisor->device;

    device->dns.wanted = device->plan && !device->paused;
    if (kept->pid && prepare(supervisor) && child_adopt(&device->dns.child, kept) == 0) {
        ipc_add_routes(device->dns.child.ipc, routes, supervisor);
        return;
    }
    if (kept->pid) {
        close(kept->channel);
        close(kept->output);
    }
    order_change(supervisor, device->dns.wanted); // the upgrade may have come just after a crash
}

bool dns_change(struct supervisor *supervisor, bool wanted)
{
    supervisor->device.dns.is_awaited = order_change(supervisor, wanted);
    return supervisor->device.dns.is_awaited;
}

void dns_abandon(struct supervisor *supervisor)
{
    order_change(supervisor, false);
}

void dns_free(struct supervisor *supervisor)
{
    struct child *child = &supervisor->device.dns.child;

    if (!child->base)
        return;
    child_stop(child, EXIT_WAIT_MS);
    if (child->wait_status)
        dns_tidy(supervisor);
    child_free(child);
}

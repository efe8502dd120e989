// penstockctl: the operator's tool.
#include <limits.h>
#include <string.h>

#include "cli/ctl.h"
#include "common/messages/msg_metrics.h"
#include "common/util.h"

static const struct cli_command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *arguments;
    const char *purpose;
} commands[] = {
    {"status", ctl_status, "[--json]", "show traffic, drops, ports and clients"},
    {"top", ctl_top, "[--interval SECONDS] [--count N]", "watch clients, rates, cores and drops"},
    {"doctor", ctl_doctor, "[--seconds N] [NAME | ADDRESS]", "find out why the tunnel is slow"},
    {"capture", ctl_capture, "[--inner | --outer] [-w FILE] [-c COUNT] [-s BYTES] [FILTER]",
     "write packets as pcapng"},
    {"metrics", ctl_metrics, "", "print the counters in Prometheus's format"},
    {"kick", ctl_kick, "[--halt] NAME | ADDRESS[:PORT] | --id ID", "disconnect clients"},
    {"drain", ctl_drain, "[--rate CLIENTS_PER_SECOND] [--wait] | --cancel",
     "move every client to other servers"},
    {"reload", ctl_reload, "", "apply new certificates, lists and pushes"},
    {"upgrade", ctl_upgrade, "[PROGRAM]", "move to newly installed programs, keeping every tunnel"},
    {"nics", ctl_nics, "[--json]", "list the NICs, and what each can do"},
    {"bind", ctl_bind, "[--force] [--persist] [--no-iommu] [--hugepages MB] NIC... | --restore",
     "give NICs to DPDK, with --persist at every boot too"},
    {"unbind", ctl_unbind, "NIC...", "give NICs back to the kernel"},
    {"speed", ctl_speed, "[--json] [--cipher NAME] [--size N]", "time the ciphers on this CPU"},
    {"check", ctl_check, "FILE [--OPTION ...]", "find errors, and say what takes the fast path"},
};

static int usage(FILE *to)
{
    fprintf(to, "Usage: penstockctl [--pid PID] COMMAND\n\n");
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        fprintf(to, "  %s %s\n      %s\n", commands[i].name, commands[i].arguments,
                commands[i].purpose);
    return to == stdout ? 0 : CTL_USAGE;
}

// Takes `--pid PID` out of the arguments, wherever it stands. Returns how many are left, or -1.
static int take_pid(int argc, char **argv)
{
    int kept = 1;

    for (int i = 1; i < argc; i++) {
        const char *value = strncmp(argv[i], "--pid=", 6) == 0 ? argv[i] + 6 : NULL;
        char *end;
        long pid;

        if (strcmp(argv[i], "--pid") == 0)
            value = ++i < argc ? argv[i] : "";
        if (!value) {
            argv[kept++] = argv[i];
            continue;
        }
        pid = strtol(value, &end, 10);
        if (pid <= 0 || pid > INT_MAX || *end)
            return -1;
        ctl_choose((int)pid);
    }
    argv[kept] = NULL;
    return kept;
}

int main(int argc, char **argv)
{
    argc = take_pid(argc, argv);
    if (argc < 0)
        ctl_fail("--pid needs a process id");
    if (argc < 2)
        return usage(stderr);
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "help") == 0)
        return usage(stdout);
    if (strcmp(argv[1], METRICS_COMMAND) == 0)
        return ctl_serve_metrics();
    if (strcmp(argv[1], "--version") == 0)
        return puts("penstockctl " PENSTOCK_VERSION) < 0;
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        const struct cli_command *command = &commands[i];
        int status;

        if (strcmp(argv[1], command->name) != 0)
            continue;
        status = command->run(argc - 1, argv + 1);
        if (status == CTL_USAGE)
            fprintf(stderr, "Usage: penstockctl %s %s\n", command->name, command->arguments);
        return fflush(stdout) && !status ? ctl_fail("cannot write the output") : status;
    }
    ctl_fail("there is no command %s", argv[1]);
    return usage(stderr);
}

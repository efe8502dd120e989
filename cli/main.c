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
    {"list", ctl_list, "[--names]", "list the daemons that run"},
    {"status", ctl_status, "[--json]", "show traffic, drops, ports and clients"},
    {"top", ctl_top, "[--interval SECONDS] [--count N]", "watch clients, rates, cores and drops"},
    {"doctor", ctl_doctor, "[--seconds N] [NAME | ADDRESS]", "find out why the tunnel is slow"},
    {"why", ctl_why, "[--json] NAME | ADDRESS[:PORT]",
     "show a client's last logins, and why it was refused or left"},
    {"capture", ctl_capture, "[--inner | --outer] [-w FILE] [-c COUNT] [-s BYTES] [FILTER]",
     "write packets as pcapng"},
    {"metrics", ctl_metrics, "", "print the counters in Prometheus's format"},
    {"kick", ctl_kick, "[--halt] NAME | ADDRESS[:PORT] | --id ID", "disconnect clients"},
    {"drain", ctl_drain, "[--rate CLIENTS_PER_SECOND] [--wait] | --cancel",
     "move every client to other servers"},
    {"reload", ctl_reload, "[--dry-run]", "apply a changed configuration, keeping the tunnels"},
    {"upgrade", ctl_upgrade, "[PROGRAM]", "move to newly installed programs, keeping every tunnel"},
    {"nics", ctl_nics, "[--json]", "list the NICs, and what each can do"},
    {"bind", ctl_bind, "[--force] [--persist] [--no-iommu] [--hugepages MB] NIC... | --restore",
     "give NICs to DPDK, with --persist at every boot too"},
    {"unbind", ctl_unbind, "NIC...", "give NICs back to the kernel"},
    {"speed", ctl_speed, "[--json] [--cipher NAME] [--size N]", "time the ciphers on this CPU"},
    {"check", ctl_check, "[--elsewhere] FILE [--OPTION ...]",
     "predict the start, and say what takes the fast path"},
    {"switch", ctl_switch, "[--back] [--wait SECONDS] UNIT",
     "make OpenVPN's systemd unit run Penstock, or OpenVPN again"},
};

static int usage(FILE *to)
{
    fprintf(to, "Usage: penstockctl [--instance NAME | --pid PID] COMMAND\n\n");
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        fprintf(to, "  %s %s\n      %s\n", commands[i].name, commands[i].arguments,
                commands[i].purpose);
    return to == stdout ? 0 : CTL_USAGE;
}

// The value of `option`, in either spelling, if argv[*at] is that option; or NULL.
static const char *take_value(const char *option, int argc, char **argv, int *at)
{
    const char *word = argv[*at];
    size_t size = strlen(option);

    if (strncmp(word, option, size) != 0 || (word[size] && word[size] != '='))
        return NULL;
    if (word[size])
        return word + size + 1;
    return ++*at < argc ? argv[*at] : "";
}

// Takes the choice of a daemon out of the arguments, wherever it stands before a `--`. Returns how
// many are left, or 0 after printing what is wrong.
static int take_choice(int argc, char **argv)
{
    const char *pid_text = NULL, *name = NULL, *value;
    bool are_options = true;
    char *end = "";
    int kept = 1;
    long pid;

    for (int i = 1; i < argc; i++) {
        are_options &= strcmp(argv[i], "--") != 0;
        if (are_options && (value = take_value("--pid", argc, argv, &i)))
            pid_text = value;
        else if (are_options && (value = take_value("--instance", argc, argv, &i)))
            name = value;
        else
            argv[kept++] = argv[i];
    }
    argv[kept] = NULL;
    pid = pid_text ? strtol(pid_text, &end, 10) : 0;
    if (pid_text && (pid <= 0 || pid > INT_MAX || *end))
        return !ctl_fail("--pid needs a process id");
    if (name && (!*name || pid_text))
        return !ctl_fail("--instance needs a name, and no --pid beside it");
    ctl_choose((int)pid, name);
    return kept;
}

int main(int argc, char **argv)
{
    argc = take_choice(argc, argv);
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

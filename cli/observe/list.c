// `penstockctl list`: the daemons that run.
#include <string.h>

#include "cli/ctl.h"
#include "cli/daemons.h"

static void print_daemon(const struct running_daemon *daemon)
{
    json_t *status = ctl_glance(daemon->pid);
    char peers[24] = "-";

    if (status)
        snprintf(peers, sizeof(peers), "%lld", ctl_number(status, "client_count"));
    printf("%-20s %7d  %-6s  %-10s  %-10s %6s\n", *daemon->name ? daemon->name : "-", daemon->pid,
           ctl_string(status, "role").text, ctl_string(status, "state").text,
           ctl_string(status, "device.name").text, peers);
    json_decref(status);
}

int ctl_list(int argc, char **argv)
{
    struct running_daemon *all;
    size_t count;

    if (argc > 2 || (argc == 2 && strcmp(argv[1], "--names") != 0))
        return CTL_USAGE;
    count = daemons_find(&all);
    if (argc == 1 && count)
        printf("%-20s %7s  %-6s  %-10s  %-10s %6s\n", "INSTANCE", "PID", "ROLE", "STATE", "DEVICE",
               "PEERS");
    else if (argc == 1)
        puts("No daemon is running.");
    for (size_t i = 0; i < count; i++) {
        if (argc == 1)
            print_daemon(&all[i]);
        else if (*all[i].name && (i == 0 || strcmp(all[i].name, all[i - 1].name) != 0))
            puts(all[i].name);
    }
    free(all);
    return 0;
}

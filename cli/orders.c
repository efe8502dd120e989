// The commands that tell a running daemon to do something.
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <string.h>

#include "cli/ctl.h"

int ctl_kick(int argc, char **argv)
{
    bool halt = argc > 1 && strcmp(argv[1], "--halt") == 0;
    json_t *request = NULL, *answer;
    char *end;

    argc -= halt;
    argv += halt;
    if (argc == 3 && strcmp(argv[1], "--id") == 0) {
        json_int_t id = strtoll(argv[2], &end, 10);

        if (end != argv[2] && !*end)
            request = json_pack("{sIsb}", "client_id", id, "halt", halt);
    } else if (argc == 2 || (argc == 3 && strcmp(argv[1], "--") == 0)) {
        request = json_pack("{sssb}", "name", argv[argc - 1], "halt", halt);
    }
    if (!request)
        return CTL_USAGE;
    answer = ctl_ask("kick", request);
    if (!answer)
        return 1;
    printf("Disconnected %lld client(s)\n", ctl_number(answer, "kicked"));
    json_decref(answer);
    return 0;
}

int ctl_upgrade(int argc, char **argv)
{
    char program[PATH_MAX];
    json_t *request = NULL, *answer;

    if (argc > 2)
        return CTL_USAGE;
    if (argc == 2 && !realpath(argv[1], program))
        return ctl_fail("%s: %s", argv[1], strerror(errno));
    if (argc == 2 && !(request = json_pack("{ss}", "program", program)))
        return ctl_fail("%s: the path is not UTF-8", argv[1]);
    answer = ctl_ask("upgrade", request);
    if (!answer)
        return 1;
    printf("Upgraded to Penstock %s\n", ctl_string(answer, "version").text);
    json_decref(answer);
    return 0;
}

// penstockctl speed. The ciphers are the dataplane's, so its program does the work.
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "control/ctl/ctl.h"

int ctl_speed(int argc, char **argv)
{
    char self[PATH_MAX] = "", path[PATH_MAX + 32];
    char *words[64] = {"penstockctl speed", "--speed"};

    if (argc > 60 || readlink("/proc/self/exe", self, sizeof(self) - 1) < 0) {
        fprintf(stderr, "penstockctl speed: %s\n", strerror(argc > 60 ? E2BIG : errno));
        return 2;
    }
    memcpy(words + 2, argv + 1, (argc - 1) * sizeof(*argv));
    snprintf(path, sizeof(path), "%s/penstock-dataplane", dirname(self));
    execv(path, words);
    if (errno == ENOENT)
        execv(PENSTOCK_LIBEXEC "/penstock-dataplane", words);
    fprintf(stderr, "Cannot run penstock-dataplane, beside this program or in %s: %s\n",
            PENSTOCK_LIBEXEC, strerror(errno));
    return 1;
}

#include "dataplane/link/memif.h"

#include <errno.h>
#include <libgen.h>
#include <rte_kvargs.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"

static const char *argument(const struct rte_kvargs *arguments, const char *key,
                            const char *fallback)
{
    const char *value = arguments ? rte_kvargs_get(arguments, key) : NULL;

    return value ? value : fallback;
}

struct memif_end memif_parse(const char *device)
{
    const char *comma = strchr(device, ',');
    struct rte_kvargs *arguments = comma ? rte_kvargs_parse(comma + 1, NULL) : NULL;
    const char *role = argument(arguments, "role", "client");
    struct memif_end end = {.client = !strstr(role, "server") && !strstr(role, "master")};

    if (strstr(argument(arguments, "socket-abstract", "yes"), "no"))
        (void)snprintf(end.path, sizeof(end.path), "%s",
                       argument(arguments, "socket", "/run/memif.sock"));
    rte_kvargs_free(arguments);
    return end;
}

void memif_remove_dead_socket(const struct memif_end *end)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat status;

    if (end->client || lstat(end->path, &status) < 0 || !S_ISSOCK(status.st_mode))
        return;

    // With the wrong type, a live socket says EPROTOTYPE and its owner is not disturbed.
    int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    memcpy(address.sun_path, end->path, sizeof(end->path));
    if (connect(probe, (struct sockaddr *)&address, sizeof(address)) < 0 && errno == ECONNREFUSED)
        unlink(end->path);
    close(probe);
}

void memif_share_socket(const struct memif_end *end, const struct sandbox *sandbox)
{
    if (end->path[0] && sandbox->change_user && lchown(end->path, sandbox->uid, sandbox->gid) < 0)
        log_warning("Cannot give %s to the daemon's user: %m", end->path);
}

bool memif_stays_in_reach(const struct memif_end *end, const struct sandbox *sandbox)
{
    struct memif_end copy = *end;
    char folder[sizeof(copy.path) + 2];
    struct stat status;

    if (!end->path[0] || !sandbox->change_user)
        return true;
    if (sandbox->chroot[0])
        return false;
    (void)snprintf(folder, sizeof(folder), "%s/.", dirname(copy.path));

    uid_t uid = (uid_t)setfsuid(sandbox->uid);
    gid_t gid = (gid_t)setfsgid(sandbox->gid);
    bool reached = stat(folder, &status) == 0;

    setfsgid(gid);
    setfsuid(uid);
    return reached;
}

bool memif_may_connect(struct memif_end *end, const char *port_name)
{
    if (!end->path[0] || access(end->path, W_OK) == 0) {
        end->refused = false;
        return true;
    }
    if (errno == EACCES && !end->refused) {
        log_warning("%s: the daemon's user may not open the memif socket %s; change its owner or "
                    "mode, and the port will connect",
                    port_name, end->path);
        end->refused = true;
    }
    return false;
}

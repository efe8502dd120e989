#include "dns/claims.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"
#include "common/messages/msg_dns.h"

struct claim_path {
    char text[sizeof(DNS_CLAIMS) + NAME_MAX + 1];
};

static struct claim_path path_of(const char *name)
{
    struct claim_path path;

    snprintf(path.text, sizeof(path.text), DNS_CLAIMS "/%s", name);
    return path;
}

// Namespaces may share /run, and each have a device of that name.
static void make_name(char name[CLAIM_NAME_SIZE], const char *device)
{
    struct stat space = {0};

    stat("/proc/self/ns/net", &space);
    snprintf(name, CLAIM_NAME_SIZE, "%llu-%.15s", (unsigned long long)space.st_ino, device);
}

// Whoever could open these files could hold their locks.
static int open_folder(void)
{
    int fd = mkdir(DNS_CLAIMS, 0700) < 0 && errno != EEXIST
                 ? -1
                 : open(DNS_CLAIMS, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0)
        log_error("ERROR: Cannot use " DNS_CLAIMS ": %m");
    return fd;
}

// Returns false if the file was removed before the lock came.
static bool read_change(struct dns_claim *claim)
{
    struct stat status;

    if (pread(claim->fd, &claim->change, sizeof(claim->change), 0) != sizeof(claim->change))
        claim->change = (struct dns_change){0};
    claim->change.device[IFNAMSIZ - 1] = '\0';
    return fstat(claim->fd, &status) < 0 || status.st_nlink > 0;
}

bool claim_take(struct dns_claim *claim, const char *device)
{
    int folder = open_folder();

    make_name(claim->name, device);
    while (folder >= 0) {
        claim->fd = openat(folder, claim->name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
        if (claim->fd < 0) {
            log_error("ERROR: Cannot write in " DNS_CLAIMS ": %m");
            break;
        }
        flock(claim->fd, LOCK_EX);
        if (read_change(claim))
            break;
        close(claim->fd);
    }
    if (folder >= 0)
        close(folder);
    return claim->fd >= 0;
}

bool claim_note(struct dns_claim *claim, const struct dns_change *change)
{
    if (pwrite(claim->fd, change, sizeof(*change), 0) != sizeof(*change)) {
        log_error("ERROR: Cannot write in " DNS_CLAIMS ": %m");
        return false;
    }
    claim->change = *change;
    return true;
}

void claim_release(struct dns_claim *claim)
{
    if (claim->fd < 0)
        return;
    unlink(path_of(claim->name).text);
    close(claim->fd);
    *claim = (struct dns_claim){.fd = -1};
}

bool claim_is_held(const char *name)
{
    int fd = strchr(name, '/') ? -1 : open(path_of(name).text, O_RDONLY | O_CLOEXEC);
    bool held = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0;

    if (fd >= 0)
        close(fd);
    return held;
}

void claims_sweep(void (*undo)(const struct dns_change *change))
{
    DIR *folder = opendir(DNS_CLAIMS);
    const struct dirent *entry;
    char own[CLAIM_NAME_SIZE];

    make_name(own, "");
    while (folder && (entry = readdir(folder))) {
        struct dns_claim claim = {openat(dirfd(folder), entry->d_name, O_RDWR | O_CLOEXEC)};
        bool is_here = strncmp(entry->d_name, own, strlen(own)) == 0;

        if (claim.fd < 0)
            continue;
        // A resolver's file has a record of its own, so any namespace may remove such a claim.
        if (flock(claim.fd, LOCK_EX | LOCK_NB) == 0 && read_change(&claim) &&
            (is_here || claim.change.manager <= MANAGER_FILE)) {
            undo(&claim.change);
            unlinkat(dirfd(folder), entry->d_name, 0);
        }
        close(claim.fd);
    }
    if (folder)
        closedir(folder);
}

int claims_lock(void)
{
    int fd = open_folder();

    if (fd >= 0)
        flock(fd, LOCK_EX);
    return fd;
}

#include "cli/nics/saved_nics.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/ctl.h"
#include "cli/nics/hugepages.h"
#include "cli/nics/no_iommu.h"

#define DRAFT SAVED_NICS_FILE ".new"
#define LOCK_FILE "/run/penstock-nics.lock"
#define HEADING                                                                          \
    "# NICs that penstock-bind.service binds to vfio-pci at boot. See penstockctl(8).\n" \
    "# PCI-ADDRESS MAC HUGEPAGES-MB\n"
#define HEX "[0-9a-f]"
#define BYTE HEX HEX
#define BUS_SLOT_FUNCTION ":" BYTE ":" BYTE ".[0-7]"

struct nic_fields {
    int count;
    char text[5][NIC_NAME_SIZE]; // one more than a good line has
};

static struct nic_fields split(const char *line)
{
    struct nic_fields fields = {0};

    while (fields.count < 5) {
        char *field = fields.text[fields.count];
        size_t size;

        line += strspn(line, " \t\r\n");
        size = strcspn(line, " \t\r\n#");
        if (!size)
            break;
        for (size_t i = 0; i < size && i < NIC_NAME_SIZE - 1; i++)
            field[i] = (char)tolower((unsigned char)line[i]);
        line += size;
        fields.count++;
    }
    return fields;
}

// Returns what is wrong, or NULL.
static const char *parse(struct saved_nic *nic, const struct nic_fields *fields)
{
    nic->no_iommu = strcmp(fields->text[3], NO_IOMMU_WORD) == 0;
    if (fields->count != 3 + nic->no_iommu)
        return "a line has three fields, PCI-ADDRESS MAC HUGEPAGES-MB, and perhaps " NO_IOMMU_WORD;
    // Behind some bridges, the domain has five digits.
    if (fnmatch(BYTE BYTE BUS_SLOT_FUNCTION, fields->text[0], 0) != 0 &&
        fnmatch(HEX BYTE BYTE BUS_SLOT_FUNCTION, fields->text[0], 0) != 0)
        return "the first field is not a PCI address such as 0000:03:00.0";
    if (fnmatch(BYTE ":" BYTE ":" BYTE ":" BYTE ":" BYTE ":" BYTE, fields->text[1], 0) != 0)
        return "the second field is not a MAC address such as 02:00:5e:10:00:01";
    if (!hugepages_parse(fields->text[2], &nic->hugepages_mb))
        return "the third field is not a number of megabytes";
    memcpy(nic->address, fields->text[0], sizeof(nic->address));
    memcpy(nic->mac, fields->text[1], sizeof(nic->mac));
    return NULL;
}

static bool is_about(const struct nic_fields *fields, const char *address, const char *mac)
{
    return (address[0] && strcasecmp(fields->text[0], address) == 0) ||
           (mac[0] && strcasecmp(fields->text[1], mac) == 0);
}

static const char *take_line(struct saved_nic *nics, int *count, const char *line)
{
    struct nic_fields fields = split(line);
    const char *fault;

    if (!fields.count)
        return NULL;
    if (*count == SAVED_NICS_MAX)
        return "there are too many NICs";
    fault = parse(&nics[*count], &fields);
    for (int i = 0; i < *count && !fault; i++)
        if (is_about(&fields, nics[i].address, nics[i].mac))
            fault = "an earlier line has the same address or MAC";
    *count += !fault;
    return fault;
}

int saved_nics_read(struct saved_nic nics[SAVED_NICS_MAX], bool *faulty)
{
    FILE *file = fopen(SAVED_NICS_FILE, "re");
    char *line = NULL;
    size_t room = 0;
    ssize_t size;
    int count = 0;

    for (int number = 1; file && (size = getline(&line, &room, file)) >= 0; number++) {
        const char *fault =
            strlen(line) < (size_t)size ? "it is not text" : take_line(nics, &count, line);

        if (fault)
            *faulty = ctl_fail(SAVED_NICS_FILE ":%d: %s", number, fault);
    }
    if (file ? ferror(file) : errno != ENOENT)
        *faulty = ctl_fail("cannot read " SAVED_NICS_FILE ": %s", strerror(errno));
    free(line);
    if (file)
        fclose(file);
    return count;
}

// Returns the number of lines left out, or a negative errno.
static int copy_others(FILE *to, const struct saved_nic *nic)
{
    FILE *from = fopen(SAVED_NICS_FILE, "re");
    char *line = NULL;
    size_t room = 0;
    int removed = 0;

    if (!from)
        return errno != ENOENT || fputs(HEADING, to) < 0 ? -errno : 0;
    for (ssize_t size; (size = getline(&line, &room, from)) > 0;) {
        struct nic_fields fields = split(line);

        if (is_about(&fields, nic->address, nic->mac))
            removed++;
        else if (fwrite(line, 1, (size_t)size, to) && line[size - 1] != '\n')
            fputc('\n', to);
    }
    if (ferror(from))
        removed = -errno;
    free(line);
    fclose(from);
    return removed;
}

static int write_draft(FILE *draft, const struct saved_nic *nic, bool adding)
{
    int removed = copy_others(draft, nic);

    if (adding)
        fprintf(draft, "%s %s %ld%s\n", nic->address, nic->mac, nic->hugepages_mb,
                nic->no_iommu ? " " NO_IOMMU_WORD : "");
    if (removed >= 0 && (fflush(draft) || ferror(draft) || fsync(fileno(draft)) < 0))
        return errno ? -errno : -EIO;
    return removed;
}

// The lock keeps two commands from losing each other's lines.
static int rewrite(const struct saved_nic *nic, bool adding)
{
    int lock = ctl_open_lock(LOCK_FILE);
    int folder = lock < 0 ? -1 : open(SAVED_NICS_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    FILE *draft = folder >= 0 && flock(lock, LOCK_EX) == 0 ? fopen(DRAFT, "we") : NULL;
    int result = draft ? write_draft(draft, nic, adding) : -errno;

    if (draft) {
        fclose(draft);
        if (result >= 0 && (rename(DRAFT, SAVED_NICS_FILE) < 0 || fsync(folder) < 0))
            result = -errno;
        unlink(DRAFT);
    }
    if (folder >= 0)
        close(folder);
    if (lock >= 0)
        close(lock);
    if (result < 0)
        ctl_fail("cannot write " SAVED_NICS_FILE ": %s", strerror(-result));
    return result;
}

int saved_nics_add(const struct saved_nic *nic)
{
    mkdir(SAVED_NICS_FOLDER, 0755);
    return rewrite(nic, true);
}

int saved_nics_remove(const char *address, const char *mac)
{
    struct saved_nic nic = {0};
    FILE *nowhere = fopen("/dev/null", "we");
    int found;

    snprintf(nic.address, sizeof(nic.address), "%s", address);
    snprintf(nic.mac, sizeof(nic.mac), "%s", mac);
    // With nothing to remove, /etc need not be writable.
    found = nowhere ? copy_others(nowhere, &nic) : -errno;
    if (nowhere)
        fclose(nowhere);
    return found ? rewrite(&nic, false) : 0;
}

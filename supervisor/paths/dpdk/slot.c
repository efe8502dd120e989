#include "supervisor/paths/dpdk/slot.h"

#include <ctype.h>
#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/messages/msg_dpdk.h"

#define PCI_DEVICES "/sys/bus/pci/devices/"

struct pci_slot slot_of_device(const char *device)
{
    size_t length = strcspn(device, ",");
    const char *colon = memchr(device, ':', length);
    struct pci_slot slot = {""};

    if (!colon || strspn(device, "0123456789abcdefABCDEF:.") != length)
        return slot;
    snprintf(slot.address, sizeof(slot.address), "%s%.*s",
             colon == memrchr(device, ':', length) ? "0000:" : "", (int)length, device);
    for (char *c = slot.address; *c; c++)
        *c = (char)tolower(*c);
    return slot;
}

struct slot_view slot_look(const struct pci_slot *slot)
{
    char path[80], target[256] = "";
    struct slot_view view = {0};
    struct stat status;

    if (!slot->address[0])
        return (struct slot_view){1, 1};
    snprintf(path, sizeof(path), PCI_DEVICES "%s", slot->address);
    if (stat(path, &status) == 0)
        view.device = status.st_ino;
    snprintf(path, sizeof(path), PCI_DEVICES "%s/driver", slot->address);
    if (readlink(path, target, sizeof(target) - 1) > 0 && dpdk_works_through(basename(target)) &&
        lstat(path, &status) == 0)
        view.binding = status.st_ino;
    return view;
}

bool slot_has_mac(const struct pci_slot *slot, const uint8_t mac[MAC_SIZE])
{
    char pattern[96];
    glob_t found = {0};
    bool has = false;

    snprintf(pattern, sizeof(pattern), PCI_DEVICES "%s/{,virtio*/}net/*/address", slot->address);
    glob(pattern, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        FILE *file = fopen(found.gl_pathv[i], "re");
        char text[3 * MAC_SIZE];

        if (!file)
            continue;
        has |= fgets(text, sizeof(text), file) && strcasecmp(text, mac_text(mac).text) == 0;
        fclose(file);
    }
    globfree(&found);
    return has;
}

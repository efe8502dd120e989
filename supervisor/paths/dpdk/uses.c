#include "supervisor/paths/dpdk/uses.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/util.h"
#include "kernel/link.h"

// Netlink does not list them. A line is the interface's index, three more words, and the group.
void uses_find_groups(struct msg_port_uses *uses, uint32_t ifindex)
{
    FILE *file = fopen("/proc/net/dev_mcast", "re");
    char line[128];

    if (!file)
        return;
    while (uses->group_count < PORT_GROUPS && fgets(line, sizeof(line), file)) {
        const char *group = strrchr(line, ' ');
        uint8_t bytes[sizeof(uint64_t)];

        if (!group || strtoul(line, NULL, 10) != ifindex)
            continue;
        store_be64(bytes, strtoull(group, NULL, 16));
        memcpy(uses->groups[uses->group_count++], bytes + sizeof(bytes) - MAC_SIZE, MAC_SIZE);
    }
    fclose(file);
}

struct vlan_search {
    struct msg_port_uses *uses;
    uint32_t parent;
};

static void consider(const struct link_facts *link, void *context)
{
    const struct vlan_search *search = context;

    if (link->parent == search->parent && link->up && search->uses->vlan_count < PORT_VLANS)
        search->uses->vlans[search->uses->vlan_count++] = link->vlan;
}

void uses_find_vlans(struct msg_port_uses *uses, uint32_t ifindex, struct netlink *netlink)
{
    link_dump(netlink, consider, &(struct vlan_search){uses, ifindex});
}

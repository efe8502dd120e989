#include "cli/nics/nic.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if_arp.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/ctl.h"
#include "common/util.h"
#include "kernel/link.h"
#include "kernel/route.h"

#define PCI_CLASS_ETHERNET 0x0200
#define DRIVER_POLL_MS 100

#define FORMAT_PATH(path, format)                         \
    do {                                                  \
        va_list arguments;                                \
        va_start(arguments, format);                      \
        vsnprintf(path, sizeof(path), format, arguments); \
        va_end(arguments);                                \
    } while (0)

bool nic_read_text(char text[NIC_NAME_SIZE], const char *format, ...)
{
    char path[PATH_MAX];

    FORMAT_PATH(path, format);

    FILE *file = fopen(path, "re");

    if (!file || !fgets(text, NIC_NAME_SIZE, file))
        text[0] = '\0';
    text[strcspn(text, "\n")] = '\0';
    if (file)
        fclose(file);
    return file != NULL;
}

long nic_read_number(const char *format, ...)
{
    char path[PATH_MAX], text[NIC_NAME_SIZE];

    FORMAT_PATH(path, format);
    return nic_read_text(text, "%s", path) && text[0] ? strtol(text, NULL, 0) : -1;
}

bool nic_read_link(char last_part[NIC_NAME_SIZE], const char *format, ...)
{
    char path[PATH_MAX], target[PATH_MAX] = "";

    FORMAT_PATH(path, format);

    bool found = readlink(path, target, sizeof(target) - 1) > 0;

    snprintf(last_part, NIC_NAME_SIZE, "%s", basename(target));
    return found;
}

int nic_write(const char *text, const char *format, ...)
{
    char path[PATH_MAX];

    FORMAT_PATH(path, format);

    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    int error = fd < 0 || write(fd, text, strlen(text)) < 0 ? -errno : 0;

    if (fd >= 0)
        close(fd);
    return error;
}

void nic_run(char *const arguments[])
{
    pid_t pid;

    if (posix_spawn(&pid, arguments[0], NULL, NULL, arguments, environ) == 0)
        waitpid(pid, NULL, 0);
}

struct use_search {
    unsigned ifindex;
    const char *use;
};

static void read_link_use(const struct link_facts *link, void *context)
{
    struct use_search *search = context;

    if (link->ifindex == search->ifindex && link->master)
        search->use = "is part of a bridge or bond";
    if (link->lower == search->ifindex && link->ifindex != search->ifindex)
        search->use = "has other interfaces on it";
}

// What the kernel gives every interface by itself, an IPv6 link-local address and its routes,
// does not count.
static void read_address_use(const struct link_address *address, void *context)
{
    const struct ip_addr *addr = &address->prefix.addr;
    struct use_search *search = context;

    if (address->ifindex == search->ifindex &&
        (!ip_is_set(addr) || ip_is_v4(addr) || address->scope != RT_SCOPE_LINK))
        search->use = "has addresses";
}

static void read_route_use(const struct kernel_route *route, void *context)
{
    struct use_search *search = context;

    if (route->protocol != RTPROT_KERNEL && route->table != RT_TABLE_LOCAL &&
        route_leads_through(route, search->ifindex))
        search->use = "has routes";
}

static const char *find_use(struct netlink *netlink, unsigned ifindex)
{
    struct use_search search = {.ifindex = ifindex};
    int error = link_dump_addresses(netlink, read_address_use, &search);

    if (!error && !search.use)
        error = link_dump(netlink, read_link_use, &search);
    if (!error && !search.use)
        error = route_dump(netlink, AF_UNSPEC, 0, read_route_use, &search);
    return error && !search.use ? "may be in use" : search.use;
}

static void describe_pci(struct nic *nic, const char *address)
{
    char group[NIC_NAME_SIZE];

    *nic = (struct nic){.queues = -1, .max_queues = -1, .iommu_group = -1};
    snprintf(nic->address, sizeof(nic->address), "%s", address);
    nic_read_link(nic->pci_driver, NIC_PCI_DEVICES "/%s/driver", address);
    memcpy(nic->driver, nic->pci_driver, sizeof(nic->driver));
    nic->numa_node = (int)nic_read_number(NIC_PCI_DEVICES "/%s/numa_node", address);
    if (nic_read_link(group, NIC_PCI_DEVICES "/%s/iommu_group", address))
        nic->iommu_group = (int)strtol(group, NULL, 10);
    nic_read_text(group, NIC_PCI_DEVICES "/%s/iommu_group/name", address);
    nic->no_iommu = nic->iommu_group < 0 || strcmp(group, "vfio-noiommu") == 0;
    if (strcmp(nic->pci_driver, NIC_VFIO) == 0) {
        nic_read_text(nic->former_driver, NIC_RECORDS "/%s", address);
        nic_read_text(nic->mac, NIC_MAC_RECORD, address);
    }
}

static bool ask_interface(int fd, const char *name, unsigned long request, struct ifreq *answer)
{
    snprintf(answer->ifr_name, IFNAMSIZ, "%s", name);
    return ioctl(fd, request, answer) == 0;
}

// A driver that made its address up at random reports zeros.
static void read_permanent_mac(struct nic *nic, int fd)
{
    union {
        struct ethtool_perm_addr header;
        uint8_t bytes[sizeof(struct ethtool_perm_addr) + ETH_ALEN];
    } answer = {.bytes = {0}};
    const uint8_t *mac = answer.bytes + sizeof(answer.header);

    answer.header.cmd = ETHTOOL_GPERMADDR;
    answer.header.size = ETH_ALEN;
    if (ask_interface(fd, nic->interface, SIOCETHTOOL,
                      &(struct ifreq){.ifr_data = (void *)&answer}) &&
        memcmp(mac, (uint8_t[ETH_ALEN]){0}, ETH_ALEN) != 0)
        snprintf(nic->mac, sizeof(nic->mac), "%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1],
                 mac[2], mac[3], mac[4], mac[5]);
}

static void read_driver(struct nic *nic, int fd)
{
    struct ifreq size = {0};
    struct driver driver;

    driver_describe(&driver, nic->interface);
    snprintf(nic->driver, sizeof(nic->driver), "%s", driver.name);
    nic->queues = (int)driver.receive_queues;
    nic->max_queues = (int)driver.max_queues;
    nic->xdp = driver.xdp;
    nic->features = driver.features;
    ask_interface(fd, nic->interface, SIOCGIFMTU, &size);
    if (driver.xdp == DRIVER_XDP_NONE && !driver.stacked)
        driver_explain(&driver, nic->interface, (unsigned)size.ifr_mtu, 0, nic->obstacle,
                       sizeof(nic->obstacle));
}

// Adds the interface to its PCI device, or else at the end. Returns the new count.
static int add_interface(struct nic *nics, int count, struct netlink *netlink,
                         const struct if_nameindex *interface)
{
    struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
    const char *name = interface->if_name;
    struct ifreq hardware = {0};
    int fd = netlink_fd(netlink), index = 0;

    if (!ask_interface(fd, name, SIOCGIFHWADDR, &hardware) ||
        hardware.ifr_hwaddr.sa_family != ARPHRD_ETHER)
        return count;
    ask_interface(fd, name, SIOCETHTOOL, &(struct ifreq){.ifr_data = (void *)&driver});
    while (index < count && (!nics[index].address[0] || nics[index].interface[0] ||
                             strcmp(nics[index].address, driver.bus_info) != 0))
        index++;

    struct nic *nic = &nics[index];

    if (index == count) {
        *nic = (struct nic){.numa_node = -1, .iommu_group = -1};
        // A few NICs have several interfaces on one PCI function.
        if (nic_read_number(NIC_PCI_DEVICES "/%s/class", driver.bus_info) >= 0)
            describe_pci(nic, driver.bus_info);
    }
    snprintf(nic->interface, sizeof(nic->interface), "%s", name);
    read_driver(nic, fd);
    read_permanent_mac(nic, fd);
    nic->use = find_use(netlink, interface->if_index);
    return count + (index == count);
}

static int describe_all(struct nic **nics, const glob_t *devices,
                        const struct if_nameindex *interfaces, struct netlink *netlink)
{
    size_t most = devices->gl_pathc + 1;
    int count = 0;

    for (const struct if_nameindex *interface = interfaces; interface->if_index; interface++)
        most++;
    *nics = calloc(most, sizeof(**nics));
    if (!*nics)
        return -ENOMEM;
    for (size_t i = 0; i < devices->gl_pathc; i++) {
        if (nic_read_number("%s/class", devices->gl_pathv[i]) >> 8 == PCI_CLASS_ETHERNET)
            describe_pci(&(*nics)[count++], basename(devices->gl_pathv[i]));
    }
    for (const struct if_nameindex *interface = interfaces; interface->if_index; interface++)
        count = add_interface(*nics, count, netlink, interface);
    for (struct nic *nic = *nics; nic < *nics + count; nic++) {
        if (!nic->interface[0] && nic->driver[0] && strcmp(nic->driver, NIC_VFIO) != 0 &&
            !strstr(nic->driver, "uio") && strcmp(nic->driver, "pci-stub") != 0)
            nic->use = "may be in use in another network namespace";
    }
    return count;
}

int nic_list(struct nic **nics)
{
    struct netlink *netlink = netlink_open(NETLINK_ROUTE);
    struct if_nameindex *interfaces = netlink ? if_nameindex() : NULL;
    int result = -errno;

    *nics = NULL;
    if (interfaces) {
        glob_t devices = {0};

        glob(NIC_PCI_DEVICES "/*", 0, NULL, &devices);
        result = describe_all(nics, &devices, interfaces, netlink);
        globfree(&devices);
        if_freenameindex(interfaces);
    }
    if (netlink)
        netlink_close(netlink);
    return result;
}

// The domain, 0000, may be left out.
static bool is_address_of(const struct nic *nic, const char *name)
{
    return strcasecmp(nic->address, name) == 0 ||
           (strncmp(nic->address, "0000:", 5) == 0 && strcasecmp(nic->address + 5, name) == 0);
}

// Returns `count` if there is none.
static int index_of(const struct nic *nics, int count, const char *name)
{
    int index = 0;

    while (index < count && (!name[0] || (strcmp(nics[index].interface, name) != 0 &&
                                          !is_address_of(&nics[index], name))))
        index++;
    return index;
}

bool nic_is_absent(const char *name)
{
    struct nic *nics;
    int count = nic_list(&nics);
    bool absent = index_of(nics, count, name) == count;

    free(nics);
    return absent;
}

int nic_find(struct nic *nic, const char *name)
{
    struct nic *nics;
    int count = nic_list(&nics), index = index_of(nics, count, name);

    if (index < count)
        *nic = nics[index];
    for (int i = 0; index < count && i < count; i++) {
        if (!nic->use && strcmp(nics[i].address, nic->address) == 0)
            nic->use = nics[i].use;
    }
    free(nics);
    if (count < 0)
        ctl_fail("cannot list the NICs: %s", strerror(-count));
    else if (index == count)
        ctl_fail("there is no NIC %s; 'penstockctl nics' lists them", name);
    else if (!nic->address[0])
        ctl_fail("%s is not a PCI device; AF_XDP needs no binding", name);
    else
        return 0;
    return -ENODEV;
}

// Sets `address` to where the NIC with that MAC is, or to "". Returns true if it may yet turn up.
static bool locate(char address[NIC_NAME_SIZE], const char *mac, const char *expected)
{
    struct nic *nics;
    int count = nic_list(&nics);
    bool undecided = count < 0;

    address[0] = '\0';
    for (int i = 0; i < count; i++) {
        // The ports of a team, or a virtual function and its stand-in, can have the same MAC.
        if (nics[i].address[0] && strcmp(nics[i].mac, mac) == 0 && strcmp(address, expected) != 0)
            memcpy(address, nics[i].address, NIC_NAME_SIZE);
        undecided |= !nics[i].interface[0] && strcmp(nics[i].pci_driver, NIC_VFIO) != 0;
    }
    free(nics);
    return undecided && !address[0];
}

bool nic_recognise(struct nic *nic, const char *address, const char *mac, uint64_t deadline)
{
    char found[NIC_NAME_SIZE];

    while (locate(found, mac, address) && clock_ms() < deadline)
        usleep(DRIVER_POLL_MS * 1000);
    if (strcmp(found, address) == 0)
        return nic_find(nic, address) == 0;
    if (found[0])
        ctl_fail("the NIC %s has moved from %s to %s, so neither is bound; change its dpdk-port "
                 "line, and run 'penstockctl bind --persist %s'",
                 mac, address, found, found);
    else
        ctl_fail("no NIC has the MAC address %s, so %s is not bound; 'penstockctl unbind %s' "
                 "forgets it",
                 mac, address, address);
    return false;
}

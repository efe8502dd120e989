// The tunnel's device, DPDK's devices, and the interfaces that directives name.
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/forecast/forecast.h"
#include "cli/forecast/holder.h"
#include "cli/nics/nic.h"
#include "common/messages/msg_dpdk.h"
#include "kernel/link.h"
#include "kernel/tuntap.h"

#define HUGEPAGES "/sys/kernel/mm/hugepages/hugepages-%dkB/nr_hugepages"

bool forecast_is_dpdk_port(const struct config *config, const char *name)
{
    for (unsigned i = 0; i < config->dataplane.dpdk_ports.count; i++)
        if (strcmp(config->dataplane.dpdk_ports.items[i].name, name) == 0)
            return true;
    return false;
}

static struct link_facts find_interface(const char *name)
{
    struct netlink *netlink = netlink_open(NETLINK_ROUTE);
    struct link_facts link = {0};

    if (netlink) {
        link_ask(netlink, 0, name, &link);
        netlink_close(netlink);
    }
    return link;
}

// The kernel counts the queues of a multi-queue device only; any other has a carrier while open.
static bool is_open(const struct link_facts *link)
{
    return link->queues_in_use || link->carrier;
}

// Returns true if a device of that name and kind is waiting to be opened.
static bool check_name(const struct config *config, const char *directive,
                       const struct link_facts *link, bool tap)
{
    char what[64], trace[32];

    snprintf(what, sizeof(what), "%s %s", directive, link->name);
    snprintf(trace, sizeof(trace), "iff:\t%s", link->name);
    if (!link->ifindex)
        return false;
    if (strcmp(link->kind, "tun") != 0 || link->ethernet != tap)
        host_fault("%s: this machine has an interface of that name, which is no %s device", what,
                   tap ? "TAP" : "TUN");
    else if (is_open(link))
        holder_report(config, what, trace);
    else
        return true;
    return false;
}

static void check_tunnel(const struct config *config)
{
    const struct config_tunnel *tunnel = &config->tunnel;
    const char *node = tunnel->dev_node ? tunnel->dev_node : TUNTAP_NODE;
    struct link_facts link = find_interface(tunnel->dev);
    bool persistent = check_name(config, "dev", &link, tunnel->tap);
    char path[PATH_MAX];
    struct stat status;

    forecast_path(path, config, node);
    if (stat(path, &status) < 0 ? errno != EACCES : !S_ISCHR(status.st_mode))
        host_fault("dev %s: this machine has no device node %s", tunnel->dev, node);
    if (persistent && config->server.export_table)
        host_fault("export-routes cannot use the persistent device %s", tunnel->dev);
    if (ip_is_set(&tunnel->ifconfig_ipv6_local.addr) && !tunnel->ifconfig_noexec &&
        nic_read_number("/proc/sys/net/ipv6/conf/%s/disable_ipv6",
                        persistent ? link.name : "default") != 0)
        host_fault("dev %s: it is to have an IPv6 address, but this machine has IPv6 switched off "
                   "(net.ipv6.conf.%s.disable_ipv6)",
                   tunnel->dev, persistent ? link.name : "default");
}

// In sysfs's spelling. The domain may be left out, and a driver's arguments may follow.
static bool spell_pci(char address[NIC_NAME_SIZE], const char *device)
{
    unsigned long parts[4] = {0};
    const char *at = device;
    char *end;

    snprintf(address, NIC_NAME_SIZE, "%.*s", (int)strcspn(device, ","), device);
    if (address[strspn(address, "0123456789abcdefABCDEF:.")] || fnmatch("*:*.*", address, 0) != 0)
        return false;
    do {
        memmove(parts, parts + 1, sizeof(parts) - sizeof(*parts));
        parts[3] = strtoul(at, &end, 16);
        at = end + 1;
    } while (*end == ':' || *end == '.');
    snprintf(address, NIC_NAME_SIZE, "%04lx:%02lx:%02lx.%lx", parts[0], parts[1], parts[2],
             parts[3]);
    return true;
}

static void check_bound(const char *port, const char *address, const char *driver)
{
    char group[NIC_NAME_SIZE];

    nic_read_text(group, NIC_PCI_DEVICES "/%s/iommu_group/name", address);
    if ((strstr(driver, "uio") || strcmp(group, "vfio-noiommu") == 0) &&
        nic_read_number(HUGEPAGES, 2 << 10) <= 0 && nic_read_number(HUGEPAGES, 1 << 20) <= 0)
        host_fault("dpdk-port %s: %s is behind no IOMMU, so it needs hugepages; 'penstockctl bind "
                   "--no-iommu %s' reserves them",
                   port, address, address);
}

// Returns false, after saying why at that level, if DPDK cannot have it.
static bool check_device(const char *port, const char *device, enum log_level level)
{
    char address[NIC_NAME_SIZE], driver[NIC_NAME_SIZE];

    if (!spell_pci(address, device)) {
        if (if_nametoindex(device) == 0)
            return true;
        log_write(level,
                  "dpdk-port %s: %s is an interface, where its PCI address is due; "
                  "'penstockctl nics' lists them",
                  port, device);
    } else if (nic_read_number(NIC_PCI_DEVICES "/%s/class", address) < 0) {
        log_write(level, "dpdk-port %s: there is no PCI device %s; 'penstockctl nics' lists them",
                  port, address);
    } else if (!nic_read_link(driver, NIC_PCI_DEVICES "/%s/driver", address) ||
               !dpdk_works_through(driver)) {
        log_write(level, "dpdk-port %s: %s is bound to %s; run 'penstockctl bind %s' first", port,
                  address, driver[0] ? driver : "no driver", address);
    } else {
        check_bound(port, address, driver);
        return true;
    }
    return false;
}

// A bond can start with one device.
static void check_dpdk_port(const struct config *config, const struct config_dpdk_port *port)
{
    struct link_facts link = find_interface(port->name);
    bool bond = port->bond != BOND_NONE, any = false;

    check_name(config, "dpdk-port", &link, true);
    for (unsigned i = 0; i < bond_device_count(port->bond); i++)
        any |=
            check_device(port->name, port->devices[i], bond ? LEVEL_WARNING : forecast_host_level);
    if (bond && !any)
        host_fault("dpdk-port %s: neither device can be used", port->name);
}

static void check_interface(const struct config *config, const char *directive, const char *name,
                            enum log_level level)
{
    if (!forecast_is_dpdk_port(config, name) && if_nametoindex(name) == 0)
        log_write(level, "%s: this machine has no interface %s", directive, name);
}

void forecast_devices(const struct config *config)
{
    const struct config_dataplane *dataplane = &config->dataplane;

    if (config->tunnel.dev && !config->tunnel.null_device)
        check_tunnel(config);
    for (unsigned i = 0; i < dataplane->dpdk_ports.count; i++)
        check_dpdk_port(config, &dataplane->dpdk_ports.items[i]);
    if (config->socket.bind_dev)
        check_interface(config, "bind-dev", config->socket.bind_dev, forecast_host_level);
    // The daemon waits for these.
    for (unsigned i = 0; i < dataplane->bypass.count; i++)
        check_interface(config, "bypass", dataplane->bypass.items[i].interface, LEVEL_WARNING);
    for (unsigned i = 0; i < dataplane->flow_offload.count; i++)
        check_interface(config, "flow-offload", dataplane->flow_offload.items[i], LEVEL_WARNING);
}

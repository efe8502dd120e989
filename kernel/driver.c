#include "kernel/driver.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <linux/genetlink.h>
#include <linux/if_ether.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "common/util.h"
#include "kernel/netlink.h"

// From <linux/netdev.h>, which came after Debian 12's headers.
enum {
    NETDEV_GET = 1,
    NETDEV_IFINDEX = 1,
    NETDEV_XDP_FEATURES = 3,
    NETDEV_ZERO_COPY_SEGMENTS = 4,
    NETDEV_METADATA_FEATURES = 5,
    FEATURE_REDIRECT = 2,
    FEATURE_ZERO_COPY = 8,
    FEATURE_MULTI_BUFFER = 32,
    METADATA_VLAN_TAG = 4,
};

#define ENA_MAX_MTU 3498
#define VLAN_DRIVER "802.1Q VLAN Support"

static const char *const stacked_drivers[] = {"bridge",  "bonding", "team",        VLAN_DRIVER,
                                              "macvlan", "ipvlan",  "openvswitch", NULL};
// These take a program, but what it redirects is lost: ixgbevf cannot redirect, and hv_netvsc runs
// it on the device below, to which the socket is not bound.
static const char *const lossy_drivers[] = {"ixgbevf", "hv_netvsc", NULL};
// These keep half of their queues for XDP, and start with all of them in use.
static const char *const halving_drivers[] = {"ena", "gve", NULL};

static bool is_among(const struct driver *driver, const char *const *names)
{
    while (*names && strcmp(*names, driver->name) != 0)
        names++;
    return *names;
}

static bool ethtool(const struct netlink *netlink, const char *interface, void *command)
{
    struct ifreq request = {.ifr_data = command};

    snprintf(request.ifr_name, IFNAMSIZ, "%s", interface);
    return ioctl(netlink_fd(netlink), SIOCETHTOOL, &request) == 0;
}

// A feature's number differs between kernels, so it is found by name. True if that fails.
static bool has_feature(const struct netlink *netlink, const char *interface, const char *name)
{
    struct ethtool_gfeatures none = {.cmd = ETHTOOL_GFEATURES};
    size_t blocks = ethtool(netlink, interface, &none) ? none.size : 0;
    struct ethtool_gfeatures *features =
        calloc(1, sizeof(*features) + blocks * sizeof(features->features[0]));
    struct ethtool_gstrings *names = calloc(1, sizeof(*names) + blocks * 32 * ETH_GSTRING_LEN);
    bool on = true;

    if (blocks && features && names) {
        *features = none;
        *names = (struct ethtool_gstrings){.cmd = ETHTOOL_GSTRINGS, .string_set = ETH_SS_FEATURES};
        if (!ethtool(netlink, interface, features) || !ethtool(netlink, interface, names))
            names->len = 0;
        for (size_t i = 0; i < names->len; i++)
            if (strncmp((char *)names->data + i * ETH_GSTRING_LEN, name, ETH_GSTRING_LEN) == 0)
                on = features->features[i / 32].active >> i % 32 & 1;
    }
    free(features);
    free(names);
    return on;
}

static void read_settings(struct driver *driver, const struct netlink *netlink,
                          const char *interface)
{
    struct ethtool_drvinfo about = {.cmd = ETHTOOL_GDRVINFO};
    struct ethtool_channels channels = {.cmd = ETHTOOL_GCHANNELS};
    struct ethtool_ringparam rings = {.cmd = ETHTOOL_GRINGPARAM};
    struct ethtool_value flags = {.cmd = ETHTOOL_GFLAGS};

    if (ethtool(netlink, interface, &about))
        snprintf(driver->name, sizeof(driver->name), "%.31s", about.driver);
    if (ethtool(netlink, interface, &channels)) {
        driver->receive_queues = MAX(channels.combined_count + channels.rx_count, 1);
        driver->send_queues = MAX(channels.combined_count + channels.tx_count, 1);
        driver->max_queues = channels.max_combined ? channels.max_combined : channels.max_rx;
        driver->combined = channels.combined_count > 0;
    }
    if (ethtool(netlink, interface, &rings))
        driver->receive_ring = rings.rx_pending;
    driver->lro = ethtool(netlink, interface, &flags) && (flags.data & ETH_FLAG_LRO);
    driver->hardware_gro =
        strcmp(driver->name, "gve") == 0 && has_feature(netlink, interface, "rx-gro-hw");
}

static void read_family(const struct nlmsghdr *message, void *id)
{
    const struct nlattr *fields[CTRL_ATTR_FAMILY_ID + 1];

    netlink_parse(message, sizeof(struct genlmsghdr), fields, ARRAY_SIZE(fields));
    netlink_get_bytes(fields[CTRL_ATTR_FAMILY_ID], id, sizeof(uint16_t));
}

static void read_features(const struct nlmsghdr *message, void *context)
{
    const struct nlattr *fields[NETDEV_METADATA_FEATURES + 1];
    struct driver *driver = context;
    uint64_t xdp, metadata;
    uint32_t segments = 0;

    netlink_parse(message, sizeof(struct genlmsghdr), fields, ARRAY_SIZE(fields));
    if (!netlink_get_bytes(fields[NETDEV_XDP_FEATURES], &xdp, sizeof(xdp)))
        return;
    netlink_get_bytes(fields[NETDEV_ZERO_COPY_SEGMENTS], &segments, sizeof(segments));
    driver->features = (struct driver_features){.known = true,
                                                .multi_buffer = xdp & FEATURE_MULTI_BUFFER,
                                                .zero_copy_multi_buffer = segments > 1};
    if (xdp & FEATURE_REDIRECT)
        driver->xdp = xdp & FEATURE_ZERO_COPY ? DRIVER_XDP_ZERO_COPY : DRIVER_XDP_NATIVE;
    else
        driver->xdp = DRIVER_XDP_NONE;
    driver->tells_tags =
        netlink_get_bytes(fields[NETDEV_METADATA_FEATURES], &metadata, sizeof(metadata)) &&
        (metadata & METADATA_VLAN_TAG);
}

static void ask_features(struct driver *driver, struct netlink *netlink, const char *interface)
{
    struct genlmsghdr header = {.cmd = CTRL_CMD_GETFAMILY, .version = 1};
    uint16_t family = 0;

    mnl_attr_put_strz(netlink_begin(netlink, GENL_ID_CTRL, 0, &header, sizeof(header)),
                      CTRL_ATTR_FAMILY_NAME, "netdev");
    if (netlink_request(netlink, read_family, &family) < 0)
        return;
    header.cmd = NETDEV_GET;
    mnl_attr_put_u32(netlink_begin(netlink, family, 0, &header, sizeof(header)), NETDEV_IFINDEX,
                     if_nametoindex(interface));
    netlink_request(netlink, read_features, driver);
}

static unsigned long read_setting(const char *interface, const char *name)
{
    char path[96], text[24] = "";

    snprintf(path, sizeof(path), "/sys/class/net/%s/%s", interface, name);

    FILE *file = fopen(path, "re");

    if (file) {
        (void)!fgets(text, sizeof(text), file);
        fclose(file);
    }
    return strtoul(text, NULL, 10);
}

bool driver_defers_interrupts(const char *interface)
{
    return read_setting(interface, "napi_defer_hard_irqs") &&
           read_setting(interface, "gro_flush_timeout");
}

// Each time that vmxnet3 stops the device, it takes the carrier down.
uint32_t driver_life(const struct driver *driver, const char *interface)
{
    return strcmp(driver->name, "vmxnet3") == 0
               ? 1 + (uint32_t)read_setting(interface, "carrier_down_count")
               : 0;
}

void driver_describe(struct driver *driver, const char *interface)
{
    struct netlink *netlink = netlink_open(NETLINK_GENERIC);

    memset(driver, 0, sizeof(*driver));
    driver->receive_queues = driver->send_queues = driver->max_queues = 1;
    if (!netlink)
        return;
    read_settings(driver, netlink, interface);
    ask_features(driver, netlink, interface);
    netlink_close(netlink);
    driver->life = driver_life(driver, interface);
    driver->stacked = is_among(driver, stacked_drivers);
    driver->vlan = strcmp(driver->name, VLAN_DRIVER) == 0;
    if (driver->stacked || is_among(driver, lossy_drivers))
        driver->xdp = DRIVER_XDP_NONE;
}

// The settings that drivers are known to object to.
static void print_remedies(FILE *out, const struct driver *driver, const char *interface,
                           unsigned mtu)
{
    unsigned half = driver->max_queues / 2;
    unsigned max_mtu = strcmp(driver->name, "ena") == 0 ? ENA_MAX_MTU : ETH_DATA_LEN;
    const char *joint = "; try";

    if (is_among(driver, halving_drivers) && half && driver->receive_queues > half) {
        if (driver->combined)
            fprintf(out, "%s `ethtool -L %s combined %u`", joint, interface, half);
        else
            fprintf(out, "%s `ethtool -L %s rx %u tx %u`", joint, interface, half, half);
        joint = ",";
    }
    if (driver->lro || driver->hardware_gro) {
        fprintf(out, "%s `ethtool -K %s %s off`", joint, interface,
                driver->lro ? "lro" : "rx-gro-hw");
        joint = ",";
    }
    if (mtu > max_mtu)
        fprintf(out, "%s `ip link set %s mtu %u`", joint, interface, max_mtu);
}

void driver_explain(const struct driver *driver, const char *interface, unsigned mtu, int error,
                    char *text, size_t size)
{
    bool veth = strcmp(driver->name, "veth") == 0;
    // mlx5 announces nothing while LRO is on.
    bool able = driver->xdp >= DRIVER_XDP_NATIVE || veth || is_among(driver, halving_drivers) ||
                strcmp(driver->name, "mlx5_core") == 0 || (error && error != -EOPNOTSUPP);
    FILE *out = able ? fmemopen(text, size, "w") : NULL;

    if (!out) {
        snprintf(text, size, "its driver has no native XDP");
        return;
    }
    fputs("its driver refuses native XDP", out);
    if (veth && (!error || error == -ENOSPC)) {
        fputs("; it needs as many receive queues as the other end has send queues (`ethtool -L`)",
              out);
    } else {
        if (error)
            fprintf(out, " (%s)", strerror(-error));
        print_remedies(out, driver, interface, mtu);
    }
    fclose(out);
    text[size - 1] = '\0';
}

bool driver_strips_tags(const struct driver *driver, const char *interface, char *remedy,
                        size_t size)
{
    // A veth's tags are kept out of the frame by its other end, whatever is set at this one.
    struct netlink *netlink = strcmp(driver->name, "veth") ? netlink_open(NETLINK_GENERIC) : NULL;

    remedy[0] = '\0';
    if (!netlink)
        return true;

    bool customer = has_feature(netlink, interface, "rx-vlan-hw-parse");
    bool service = has_feature(netlink, interface, "rx-vlan-stag-hw-parse");

    netlink_close(netlink);
    if (customer || service)
        snprintf(remedy, size, "ethtool -K %s%s%s", interface, customer ? " rxvlan off" : "",
                 service ? " rx-vlan-stag-hw-parse off" : "");
    return customer || service;
}

#include "dataplane/link/driver_needs.h"

#include <execinfo.h>
#include <glob.h>
#include <rte_bus.h>
#include <rte_devargs.h>
#include <rte_ethdev.h>
#include <stdio.h>
#include <string.h>

#include "common/log.h"
#include "common/process/sandbox_filter.h"
#include "common/process/sandbox_stand_in.h"
#include "common/util.h"
#include "dataplane/link/memif.h"

#define MISSED_FRAMES "/sys/class/infiniband/*/ports/*/hw_counters/out_of_buffer"

// A PCI driver that is not here works through vfio or uio alone. That holds for ixgbe, i40e, ice,
// iavf, igc, e1000, bnxt, ena, gve, virtio and vmxnet3.
static const struct {
    const char *prefix;
    uint32_t needs;
} special_drivers[] = {
    // It listens for a tool that dumps its flows, and would spin on a call that it cannot answer.
    {"mlx5_", NEED_VERBS | NEED_INTERFACES | NEED_ACCEPT},
    {"net_mlx4", NEED_VERBS | NEED_INTERFACES},
    {"net_mana", NEED_VERBS | NEED_INTERFACES},
    {"net_af_packet", NEED_INTERFACES},
    {"net_af_xdp", NEED_INTERFACES},
    {"net_pcap", NEED_INTERFACES},
    {"net_tap", NEED_INTERFACES},
    {"net_null", 0},
    {"net_ring", 0},
    {"net_vhost", NEED_VHOST | NEED_ACCEPT},
    {"net_virtio_user", NEED_VHOST | NEED_ACCEPT},
};

static uint32_t own_needs(const char *driver, const char *bus, const char *arguments)
{
    if (strcmp(driver, "net_memif") == 0) {
        char device[512];

        (void)snprintf(device, sizeof(device), "%s,%s", driver, arguments ? arguments : "");
        return memif_parse(device).client ? NEED_MEMIF_CALL : NEED_ACCEPT;
    }
    for (size_t i = 0; i < ARRAY_SIZE(special_drivers); i++) {
        if (strncmp(driver, special_drivers[i].prefix, strlen(special_drivers[i].prefix)) == 0)
            return special_drivers[i].needs;
    }
    return strcmp(bus, "pci") == 0 ? NEED_VFIO : NEED_INTERFACES;
}

uint32_t driver_needs(const char *driver, const char *bus, const char *arguments)
{
    return NEED_THREADS | own_needs(driver, bus, arguments);
}

// iavf cancels a thread when it is reset or closed. The C library loads its unwinder for that on
// first use, and aborts if it cannot.
static void load_unwinder(void)
{
    void *frame;

    backtrace(&frame, 1);
}

// mlx5 reads this count from a file, unless it can ask the device's firmware.
static void lend_counters(void)
{
    glob_t found;

    if (glob(MISSED_FRAMES, 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        int error = sandbox_lend_file(found.gl_pathv[i]);

        if (error < 0)
            log_warning("Cannot open %s: %s", found.gl_pathv[i], strerror(-error));
    }
    globfree(&found);
}

uint32_t driver_needs_prepare(void)
{
    uint32_t needs = 0;

    // RTE_ETH_FOREACH_DEV would leave out a device that belongs to another.
    for (uint16_t id = 0; id < RTE_MAX_ETHPORTS; id++) {
        struct rte_eth_dev_info info;

        if (!rte_eth_dev_is_valid_port(id) || rte_eth_dev_info_get(id, &info) < 0)
            continue;

        const struct rte_devargs *arguments = rte_dev_devargs(info.device);

        needs |= driver_needs(info.driver_name, rte_bus_name(rte_dev_bus(info.device)),
                              arguments ? arguments->args : NULL);
    }
    if (needs & NEED_THREADS)
        load_unwinder();
    if (needs & NEED_VERBS)
        lend_counters();
    return needs;
}

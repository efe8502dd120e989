// penstockctl nics: the machine's NICs, and what each can do.
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/ctl.h"
#include "cli/nics/nic.h"
#include "common/util.h"

// By the kernel's driver. `xdp` is as of Linux 6.1, for kernels that cannot be asked.
static const struct abilities {
    const char *driver;
    const char *xdp;
    const char *dpdk; // the driver in librte-net-*, or NULL if there is none
} known_drivers[] = {
    {"amd-xgbe", "generic", "axgbe"},
    {"atlantic", "native", "atlantic"},
    {"bnx2x", "generic", "bnx2x"},
    {"bnxt_en", "native", "bnxt"},
    {"cxgb4", "generic", "cxgbe"},
    {"e1000", "generic", "e1000"},
    {"e1000e", "generic", "e1000"},
    {"ena", "native", "ena"},
    {"enic", "generic", "enic"},
    {"fm10k", "generic", "fm10k"},
    {"gve", "generic", "gve"},
    {"i40e", "zero-copy", "i40e"},
    {"iavf", "generic", "iavf"},
    {"ice", "zero-copy", "ice"},
    {"igb", "native", "e1000"},
    {"igbvf", "generic", "e1000"},
    {"igc", "zero-copy", "igc"},
    {"ionic", "generic", "ionic"},
    {"ixgbe", "zero-copy", "ixgbe"},
    {"ixgbevf", "generic", "ixgbe"},
    {"mana", "native", NULL},
    {"mlx4_en", "native", "mlx4"},
    {"mlx5_core", "zero-copy", "mlx5"},
    {"nfp", "native", "nfp"},
    {"qede", "native", "qede"},
    {"sfc", "native", "sfc"},
    {"tun", "native", NULL},
    {"veth", "native", NULL},
    {"virtio-pci", "native", "virtio"},
    {"virtio_net", "native", "virtio"},
    {"vmxnet3", "generic", "vmxnet3"},
};

static const struct abilities *abilities_of(const struct nic *nic)
{
    static const struct abilities unknown = {.xdp = "generic"};
    const char *driver = nic->former_driver[0] ? nic->former_driver : nic->driver;

    for (size_t i = 0; i < ARRAY_SIZE(known_drivers); i++) {
        if (strcmp(known_drivers[i].driver, driver) == 0)
            return &known_drivers[i];
    }
    return &unknown;
}

static const char *xdp_state(const struct nic *nic)
{
    static const char *const names[] = {[DRIVER_XDP_NONE] = "generic",
                                        [DRIVER_XDP_NATIVE] = "native",
                                        [DRIVER_XDP_ZERO_COPY] = "zero-copy"};

    if (!nic->interface[0])
        return NULL;
    return nic->xdp == DRIVER_XDP_UNKNOWN ? abilities_of(nic)->xdp : names[nic->xdp];
}

static const char *dpdk_state(const struct nic *nic)
{
    const char *driver = abilities_of(nic)->dpdk;

    if (!nic->address[0])
        return "no";
    if (strcmp(nic->pci_driver, NIC_VFIO) == 0 || (driver && strncmp(driver, "mlx", 3) == 0))
        return "ready";
    if (!driver)
        return "unknown";
    return nic->iommu_group < 0 ? "needs an IOMMU" : "after bind";
}

static json_t *text_or_null(const char *text)
{
    return text && text[0] ? json_string(text) : json_null();
}

static json_t *number_or_null(int number)
{
    return number >= 0 ? json_integer(number) : json_null();
}

static json_t *describe_features(const struct driver_features *features)
{
    return features->known ? json_pack("{sb sb}", "multi_buffer", features->multi_buffer,
                                       "zero_copy_multi_buffer", features->zero_copy_multi_buffer)
                           : json_null();
}

static bool is_bound_without_iommu(const struct nic *nic)
{
    return nic->no_iommu && nic->iommu_group >= 0;
}

static json_t *describe(const struct nic *nic)
{
    return json_pack(
        "{so so so so so so so so so so ss so so so sb}", "address", text_or_null(nic->address),
        "interface", text_or_null(nic->interface), "driver", text_or_null(nic->driver),
        "former_driver", text_or_null(nic->former_driver), "queues", number_or_null(nic->queues),
        "max_queues", number_or_null(nic->max_queues), "numa_node", number_or_null(nic->numa_node),
        "iommu_group", number_or_null(nic->iommu_group), "af_xdp", text_or_null(xdp_state(nic)),
        "af_xdp_obstacle", text_or_null(nic->obstacle), "dpdk", dpdk_state(nic), "dpdk_driver",
        text_or_null(abilities_of(nic)->dpdk), "use", text_or_null(nic->use), "xdp_features",
        describe_features(&nic->features), "no_iommu_mode", is_bound_without_iommu(nic));
}

#define ROW "%-13s %-15s %-11s %-7s %-4s %-5s %-9s %-14s %s\n"

static const char *dash_if_empty(const char *text)
{
    return text && text[0] ? text : "-";
}

static void print_row(const struct nic *nic)
{
    char queues[24] = "-", node[12] = "-", group[12] = "-";

    if (nic->queues >= 0)
        snprintf(queues, sizeof(queues), "%d/%d", nic->queues, nic->max_queues);
    if (nic->numa_node >= 0)
        snprintf(node, sizeof(node), "%d", nic->numa_node);
    if (is_bound_without_iommu(nic))
        snprintf(group, sizeof(group), "none");
    else if (nic->iommu_group >= 0)
        snprintf(group, sizeof(group), "%d", nic->iommu_group);
    printf(ROW, dash_if_empty(nic->address), dash_if_empty(nic->interface),
           dash_if_empty(nic->driver), queues, node, group, dash_if_empty(xdp_state(nic)),
           dpdk_state(nic), dash_if_empty(nic->use));
}

static void print_notes(const struct nic *nics, int count)
{
    bool guessed = false;

    for (const struct nic *nic = nics; nic < nics + count; nic++) {
        if (nic->obstacle[0] && nic->use)
            printf("%s: %s\n", nic->interface, nic->obstacle);
        guessed |= nic->interface[0] && nic->xdp == DRIVER_XDP_UNKNOWN;
    }
    if (guessed)
        puts(
            "This kernel cannot be asked about XDP, so AF_XDP is what the driver had in Linux 6.1.");
}

int ctl_nics(int argc, char **argv)
{
    bool json = argc == 2 && strcmp(argv[1], "--json") == 0;
    struct nic *nics;

    if (argc > 1 && !json)
        return CTL_USAGE;

    int count = nic_list(&nics);

    if (count < 0)
        return ctl_fail("cannot list the NICs: %s", strerror(-count));
    if (json) {
        json_t *list = json_array();

        for (int i = 0; i < count; i++)
            json_array_append_new(list, describe(&nics[i]));
        json_dumpf(list, stdout, JSON_INDENT(2));
        putchar('\n');
        json_decref(list);
    } else {
        printf(ROW, "PCI", "INTERFACE", "DRIVER", "QUEUES", "NUMA", "IOMMU", "AF_XDP", "DPDK",
               "USE");
        for (int i = 0; i < count; i++)
            print_row(&nics[i]);
        print_notes(nics, count);
    }
    free(nics);
    return 0;
}

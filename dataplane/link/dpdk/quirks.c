// Each row comes from the driver's source in DPDK 22.11 and 24.11.
#include "dataplane/link/dpdk/quirks.h"

#include "common/util.h"

static const struct quirks table[] = {
    // RSS on an 82599 reaches 16 queues. The driver masks a queue's interrupt by the queue's
    // number, which is the vector of the queue before it.
    {"net_ixgbe", .most_queues = 16, .polled_if_many = true},
    {"net_ixgbe_vf", .power_of_two = true, .lists_groups = true},
    // The driver never tells an 82574 which vector its queue has, so no interrupt comes.
    {"net_e1000_em", .polled = true},
    {"net_e1000_igb_vf", .lists_groups = true},
    {"net_i40e", .late_write_back = true},
    {"net_ice", .late_write_back = true},
    // More queues have to be asked of the host, which resets the device for them.
    {"net_iavf", .most_queues = 16, .late_write_back = true, .lists_groups = true},
    {"mlx5_pci", .reads_own_events = true, .sets_mtu = true, .bifurcated = true},
    {"mlx5_auxiliary", .reads_own_events = true, .sets_mtu = true, .bifurcated = true},
    {"net_mlx4", .power_of_two = true, .polled = true, .sets_mtu = true, .bifurcated = true},
    // Chains take a second ring, four times as long. In 22.11 the driver arms a queue with the
    // doorbell of its oldest chips, whatever the chip.
    {"net_bnxt", .jumbo_descriptors = 256, .polled = true},
    {"net_ena", .sets_mtu = true, .sums_pseudo_header = true},
    {"net_gve", .sets_mtu = true},
    // Each queue has two rings.
    {"net_vmxnet3", .power_of_two = true, .descriptors = 512, .jumbo_descriptors = 512},
    {"net_virtio", .no_rx_checksums = true},
    {"net_virtio_user", .no_rx_checksums = true},
    {"net_vhost", .no_rx_checksums = true},
    {"net_af_packet", .all_queues = true, .polled = true},
    {"net_memif", .polled = true, .memif = true},
};

const struct quirks *quirks_of(const char *driver)
{
    static const struct quirks none;

    for (size_t i = 0; i < ARRAY_SIZE(table); i++)
        if (strcmp(table[i].driver, driver) == 0)
            return &table[i];
    return &none;
}

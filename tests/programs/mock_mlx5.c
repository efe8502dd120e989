// Preloaded into a daemon, this has net_af_packet pass for mlx5. Both drivers set an MTU in the
// same way: by an ioctl on the kernel's interface, through a socket that they make for it.
#include <dlfcn.h>
#include <rte_ethdev.h>

int rte_eth_dev_info_get(uint16_t id, struct rte_eth_dev_info *info)
{
    __typeof__(rte_eth_dev_info_get) *real = dlsym(RTLD_NEXT, "rte_eth_dev_info_get");
    int error = real(id, info);

    info->driver_name = "mlx5_pci";
    info->max_rx_pktlen = 9018;
    info->rx_offload_capa |= RTE_ETH_RX_OFFLOAD_SCATTER;
    return error;
}

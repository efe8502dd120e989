link_lib = static_library('link', 'driver_needs.c', 'loan.c', 'physical.c',
                          'eal.c', 'memif.c', 'meter.c', 'mirror.c', 'pool.c', 'port.c',
                          'port_xdp.c', 'staging.c', 'stream.c', 'udp.c', 'xsk.c',
                          'dpdk/bond.c', 'dpdk/ethdev.c', 'dpdk/keeper.c', 'dpdk/lacp.c',
                          'dpdk/port_dpdk.c', 'dpdk/queue.c', 'dpdk/quirks.c',
                          dependencies: [common, dpdk, threads])
dp_link = declare_dependency(link_with: link_lib, dependencies: [common, dpdk, threads])

unit_tests += [['dpdk_port', dp_link], ['lacp', dp_link], ['link', dp_link]]
fuzz_targets += [['lacp', dp_link]]
# A sanitizer cannot work under the filter.
if get_option('b_sanitize') == 'none'
  unit_tests += [['driver_calls', dp_link]]
endif

link_lib = static_library('link', 'driver_needs.c', 'loan.c', 'physical.c',
                          'eal.c', 'memif.c', 'meter.c', 'mirror.c', 'pool.c', 'port.c',
                          'port_dpdk.c', 'port_xdp.c', 'staging.c', 'stream.c', 'udp.c', 'xsk.c',
                          dependencies: [common, dpdk, threads])
dp_link = declare_dependency(link_with: link_lib, dependencies: [common, dpdk, threads])

unit_tests += [['link', dp_link]]
# A sanitizer cannot work under the filter.
if get_option('b_sanitize') == 'none'
  unit_tests += [['driver_calls', dp_link]]
endif
